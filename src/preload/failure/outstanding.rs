//! The errors that the process has not been seen to get past, which all its threads share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use super::gpu_need::GpuNeed;
use super::last_error::Origin;
use super::progress::Progress;
use super::{Caller, Incident, Reports, publish};
use crate::preload::abi::hook::{Hook, Layer};
use crate::preload::abi::request::{MemoryRequest, Request};
use crate::preload::model::history::CallSite;
use crate::preload::model::kernels::Launchable;
use crate::preload::model::task::Job;
use crate::preload::stack::python::{self, StackId};
use crate::preload::sys::clock::Moment;
use crate::preload::sys::sync::lock;
use crate::survival::{Deed, Kind, OpenError, OpenErrors, Success};
use crate::trace::{Failure, UnreportedError};

/// Failures that are the same in all that matters have one id, and are recorded once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FailureId(u64);

impl FailureId {
    pub fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub struct Details {
    pub id: FailureId,
    /// Present until the failure is in the trace.
    pub unwritten: Option<Incident>,
    /// When it was last returned.
    pub seen_at: Progress,
    pub need: GpuNeed,
    /// The call that left behind the error which this one only fetched.
    pub origin: Option<Origin>,
}

impl Details {
    pub fn new(id: FailureId, unwritten: Option<Incident>) -> Self {
        Self {
            id,
            unwritten,
            seen_at: Progress::now(),
            need: GpuNeed::Uses,
            origin: None,
        }
    }
}

/// A launch that came straight after a refusal, and may have been its retry.
pub struct NextLaunch {
    pub stack: StackId,
    pub kernel: Option<&'static Launchable>,
}

#[derive(Default)]
pub struct Errors {
    pub open: OpenErrors<Details>,
    /// The trace on disk no longer says which of its failures are open.
    pub trace_is_stale: bool,
    /// Since the trace was written.
    pub next_launches: Vec<NextLaunch>,
    /// Refusals that came too fast to be written, and were then survived.
    pub never_written: u64,
    /// The latest tolerated error that was no trial. It stays, as its recovery may be misjudged.
    pub latest_tolerated: Option<UnreportedError>,
    /// The first call that showed CUDA not to have started, unless there simply is no GPU.
    pub start_failure: Option<Failure>,
    /// What destructors do after the verdict does not change it.
    pub has_ended: bool,
    /// In a notebook, errors from before this cannot explain the current cell.
    pub cell_started: Option<Moment>,
}

impl Errors {
    pub fn note_closed(&mut self, closed: Vec<Details>) {
        for details in closed {
            match details.unwritten {
                None => self.trace_is_stale = true,
                Some(incident) => self.never_written += u64::from(incident.is_due()),
            }
        }
    }

    pub fn close(&mut self, is_over: impl Fn(&OpenError, &Details) -> bool) {
        let closed = self.open.remove(is_over);
        self.note_closed(closed);
    }

    pub fn is_open(&self, id: FailureId) -> bool {
        self.open.iter().any(|(_, details)| details.id == id)
    }
}

/// An error of the calling thread, in the call at `site`.
pub fn error_at(site: &CallSite, kind: Kind, api: &Hook, code: i32) -> OpenError {
    let python = python::state(site.python);
    OpenError::new(kind, code, api.api(), site.thread, python)
        .for_waiting_thread(site.python.is_of_waiting_thread())
}

/// It takes the place of an earlier error with the same id.
pub fn open(reports: &Reports, error: OpenError, details: Details) {
    if error.turns_on_uncaught_exception() {
        python::exceptions::watch_for_uncaught();
    }
    let mut errors = lock(&reports.errors);
    let was_open = !errors.open.remove(|_, it| it.id == details.id).is_empty();
    errors.trace_is_stale |= !was_open && details.unwritten.is_none();
    let closed = errors.open.add(error, details);
    errors.note_closed(closed);
    for log in reports.state.threads.all() {
        log.must_show_successes.store(true, Relaxed);
    }
}

/// A failure that is already in the trace has been returned again.
pub fn reopen(caller: &mut Caller, id: FailureId, kind: Kind, api: &Hook, code: i32) {
    let reports = caller.reports;
    if !lock(&reports.errors).is_open(id) {
        let error = error_at(&caller.python_site(), kind, api, code);
        open(reports, error, Details::new(id, None));
    }
}

/// After any successful call, while the thread must show them.
#[cold]
pub fn succeeded(caller: &mut Caller, hook: &'static Hook, request: &Request, queued: bool) {
    // A runtime's device guard selects the old device again while an error passes through it.
    let is_fresh_choice = hook.layer == Layer::Driver || caller.last_context.is_none();
    let deed = match request {
        Request::LastError { .. } => return,
        Request::Memory(
            MemoryRequest::Allocate { .. }
            | MemoryRequest::AllocateRows { .. }
            | MemoryRequest::Reserve { .. },
        ) => Deed::Allocation,
        Request::SelectDevice { .. } | Request::CreateContext { .. } if is_fresh_choice => {
            Deed::Selection
        }
        _ if queued => Deed::OtherWork,
        _ => Deed::Other,
    };
    observe(caller, hook, deed, None);
}

/// The driver has accepted a launch, which has not yet been waited for.
#[cold]
pub fn launched(caller: &mut Caller, hook: &'static Hook, job: &Job) {
    let kernel = match job {
        Job::Kernel(kernel) => Some(*kernel),
        _ => None,
    };
    let device = caller.last_context.and_then(|context| context.device);
    observe(caller, hook, Deed::Launch { device }, kernel);
}

fn observe(
    caller: &mut Caller,
    hook: &'static Hook,
    deed: Deed,
    kernel: Option<&'static Launchable>,
) {
    const MOST_NEXT_LAUNCHES: usize = 64;
    let (reports, is_launch) = (caller.reports, matches!(deed, Deed::Launch { .. }));
    caller.last_errors.note(deed);
    let stack = caller.python_site().python;
    let python = python::state(stack);

    let mut errors = lock(&reports.errors);
    if errors.has_ended {
        return;
    }
    let success = Success {
        thread: caller.thread,
        api: hook.api(),
        deed,
        python,
        predecessors: &predecessors(caller, &errors, is_launch),
    };
    let closed = errors.open.observe(&success);
    if is_launch && !closed.is_empty() && errors.next_launches.len() < MOST_NEXT_LAUNCHES {
        errors.next_launches.push(NextLaunch { stack, kernel });
    }
    errors.note_closed(closed);
    let is_stale = errors.trace_is_stale;
    if is_launch && errors.open.is_empty() && !reports.state.large_memory.is_watching() {
        caller.log.must_show_successes.store(false, Relaxed);
    }
    drop(errors);
    if is_stale {
        publish::catch_up(reports);
    }
}

/// Threads that ended with an error open. Their siblings go on launching for a while even when the
/// job is lost, so only the main thread or a later one takes over from them.
fn predecessors(caller: &Caller, errors: &Errors, is_launch: bool) -> Vec<u32> {
    let reports = caller.reports;
    let takes_over = |since: Moment| caller.thread == reports.state.pid || caller.started > since;
    (errors.open.iter())
        .filter(|(error, _)| is_launch && error.thread != caller.thread)
        .filter(|(_, details)| takes_over(details.seen_at.time))
        .map(|(error, _)| error.thread)
        .filter(|thread| !reports.state.threads.is_alive(*thread))
        .collect()
}
