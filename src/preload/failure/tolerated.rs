//! Errors that the program may well expect. They are kept until it recovers or fails.

use std::ptr;
use std::sync::Mutex;

use super::facts::{self, Subject};
use super::need::{Need, simply_has_no_gpu};
use super::progress::Progress;
use super::{Failed, Incident, reporter};
use crate::cuda::error;
use crate::preload::fork::lock;
use crate::preload::guard;
use crate::preload::hooks::Hook;
use crate::preload::hooks::request::{CodeRequest, MemoryRequest, Request};
use crate::preload::recorder::Recorder;
use crate::preload::recorder::history::Site;
use crate::preload::state::State;
use crate::trace::{EarlierError, ErrorCode, Failure, Trigger, UnreportedError};

const KEPT: usize = 32;

/// The call that left behind the error which a later check returned.
type Origin = (&'static Hook, Site);

struct Entry {
    hook: &'static Hook,
    incident: Incident,
    need: Need,
    origin: Option<Origin>,
    /// When it was last returned.
    seen_at: Progress,
    /// The call only asked about code, and needed none.
    is_query: bool,
}

impl Entry {
    fn code(&self) -> i32 {
        self.incident.failure.error.code
    }

    /// Frameworks try these, and take another way when the answer is no.
    fn may_be_a_trial(&self) -> bool {
        self.is_query
            || self.origin.is_some()
            || matches!(
                self.code(),
                error::INVALID_VALUE
                    | error::INVALID_CONTEXT
                    | error::NOT_FOUND
                    | error::NOT_PERMITTED
                    | error::NOT_SUPPORTED
            )
    }

    /// The process as a whole got over it, although its own thread gave no sign of that.
    fn is_outlived(&self, state: &State, now: &Progress) -> bool {
        if error::is_startup(self.code()) {
            return self.need == Need::Asks && simply_has_no_gpu(self.code())
                || self.need <= Need::Looks && now.has_computed_since(&self.seen_at);
        }
        now.has_launched_since(&self.seen_at, state, self.incident.site.thread)
    }
}

#[derive(Default)]
pub struct Tolerated {
    /// Oldest first.
    entries: Mutex<Vec<Entry>>,
    /// The latest that was no trial. It stays, as its recovery may have been misjudged.
    latest: Mutex<Option<UnreportedError>>,
}

impl Tolerated {
    pub fn take(&self, code: i32) -> Option<Incident> {
        let mut entries = lock(&self.entries);
        let index = entries.iter().position(|entry| entry.code() == code)?;
        Some(entries.remove(index).incident)
    }

    pub fn latest(&self) -> Option<UnreportedError> {
        lock(&self.latest).clone()
    }

    /// The one most likely to have brought the process down: CUDA failing to start explains all
    /// that follows, and a failed allocation often comes back as some library's own error.
    pub fn take_likeliest(
        &self,
        state: &State,
        is_news: impl Fn(&Failure) -> bool,
    ) -> Option<Incident> {
        let now = Progress::now(state);
        let weight = |entry: &Entry| {
            (
                error::is_startup(entry.code()),
                entry.code() == error::OUT_OF_MEMORY,
            )
        };
        std::mem::take(&mut *lock(&self.entries))
            .into_iter()
            .filter(|entry| is_news(&entry.incident.failure) && !entry.is_outlived(state, &now))
            .max_by_key(weight)
            .map(|mut entry| {
                let code = entry.code();
                let earlier = entry.origin.map(|(hook, site)| earlier(hook, &site, code));
                entry.incident.failure.facts.earlier = earlier;
                entry.incident
            })
    }
}

/// The runtime keeps one last error for each thread. This is where it came from.
enum LastError {
    /// It has been reported, or is already being kept.
    Known(i32),
    Tolerated {
        hook: &'static Hook,
        code: i32,
        site: Site,
        since: Since,
    },
}

/// What the thread has done after an error.
#[derive(Clone, Copy, PartialEq)]
enum Since {
    Nothing,
    OtherWork,
    Launch,
}

#[derive(Default)]
pub struct ThreadErrors {
    pub call_saw_fault: bool,
    /// The last driver call that failed inside the present runtime call.
    pub inner: Option<Subject>,
    /// The last host function that the runtime could give no handle for.
    pub unresolved_kernel: usize,
    last: Option<LastError>,
    /// The thread may have entries in [`Tolerated`], or a last error that no launch has followed.
    outstanding: bool,
}

impl ThreadErrors {
    #[inline]
    pub fn begin_call(&mut self) {
        self.call_saw_fault = false;
        if self.inner.is_some() {
            self.inner = None;
        }
    }

    #[inline]
    pub fn any_outstanding(&self) -> bool {
        self.outstanding
    }

    pub fn reported(&mut self, code: i32) {
        self.last = Some(LastError::Known(code));
    }
}

/// Errors that frameworks provoke to learn something, and that say nothing about a later failure.
fn is_an_answer(failed: &Failed) -> bool {
    let is_peer_state = matches!(
        failed.code,
        error::PEER_ACCESS_ALREADY_ENABLED | error::PEER_ACCESS_NOT_ENABLED
    );
    is_peer_state || matches!(failed.request, Request::Probe) && !error::is_startup(failed.code)
}

pub fn tolerate(recorder: &mut Recorder, failed: &Failed) {
    let site = recorder.site();
    recorder.errors.last = Some(LastError::Tolerated {
        hook: failed.hook,
        code: failed.code,
        site: site.clone(),
        since: Since::Nothing,
    });
    recorder.errors.outstanding = true;
    if !is_an_answer(failed) {
        keep(recorder, failed, site, None);
    }
}

fn keep(recorder: &mut Recorder, failed: &Failed, site: Site, origin: Option<Origin>) {
    let state = recorder.state;
    let (seen_at, need) = (Progress::now(state), Need::of(failed, &site));
    // Once CUDA has failed to start every call says so. The first is kept, unless a later one
    // shows that the program needed a GPU and was not just looking for one.
    if error::is_startup(failed.code) {
        let mut entries = lock(&state.tolerated.entries);
        let is_as_good = |entry: &&mut Entry| entry.code() == failed.code && entry.need >= need;
        if let Some(entry) = entries.iter_mut().find(is_as_good) {
            entry.seen_at = seen_at;
            return;
        }
    }
    let incident = guard::heavy(|| {
        let incident = facts::incident(recorder, Trigger::ProcessFailed, failed, site);
        // NVML cannot be loaded safely at exit, which is when this would be reported.
        if error::is_startup(failed.code)
            && let Some(mut reporter) = reporter(state)
        {
            reporter.ask_nvml(&incident.failure);
        }
        incident
    });
    recorder.errors.outstanding = true;
    let mut entries = lock(&state.tolerated.entries);
    entries.retain(|entry| {
        entry.code() != failed.code
            || !error::is_startup(failed.code) && !ptr::eq(entry.hook, failed.hook)
    });
    if entries.len() == KEPT {
        entries.remove(0);
    }
    let entry = Entry {
        hook: failed.hook,
        incident,
        need,
        origin,
        seen_at,
        is_query: matches!(failed.request, Request::Code(CodeRequest::About { .. })),
    };
    if !entry.may_be_a_trial() {
        *lock(&state.tolerated.latest) = Some(UnreportedError {
            api: entry.incident.failure.api.clone(),
            code: failed.code,
        });
    }
    entries.push(entry);
}

/// A thread has recovered from an error when the same call then works, or it finds another way.
/// Waits and frees show nothing, because a failing program makes them too.
#[cold]
pub fn succeeded(recorder: &mut Recorder, hook: &'static Hook, request: &Request, queued: bool) {
    let allocates = matches!(
        request,
        Request::Memory(
            MemoryRequest::Allocate { .. }
                | MemoryRequest::AllocateRows { .. }
                | MemoryRequest::Reserve { .. }
        )
    );
    if matches!(request, Request::LastError { .. }) {
        // The slot is empty, so a later error in it has another source.
        recorder.errors.last = None;
        return;
    }
    let carries_on = allocates || queued;
    if let Some(LastError::Tolerated { since, .. }) = &mut recorder.errors.last
        && carries_on
        && *since == Since::Nothing
    {
        *since = Since::OtherWork;
    }
    let is_recovered = |entry: &Entry| {
        ptr::eq(entry.hook, hook)
            || allocates && entry.code() == error::OUT_OF_MEMORY
            || carries_on && entry.may_be_a_trial()
    };
    lock(&recorder.state.tolerated.entries)
        .retain(|entry| entry.incident.site.thread != recorder.thread || !is_recovered(entry));
}

/// A thread that goes on to launch has got past whatever went wrong.
#[cold]
pub fn launched(recorder: &mut Recorder) {
    if let Some(LastError::Tolerated { since, .. }) = &mut recorder.errors.last {
        *since = Since::Launch;
    }
    recorder.errors.outstanding = false;
    lock(&recorder.state.tolerated.entries)
        .retain(|entry| entry.incident.site.thread != recorder.thread);
}

/// `cudaGetLastError` or `cudaPeekAtLastError` has returned an error.
pub fn last_error(recorder: &mut Recorder, failed: &Failed, clears: bool) {
    match recorder.errors.last.take() {
        Some(LastError::Tolerated {
            hook,
            code,
            site,
            since: since @ (Since::OtherWork | Since::Launch),
        }) if code == failed.code => {
            if since == Since::Launch {
                resurfaced(recorder, failed, hook, &site);
            } else {
                // A program that has found another way may only be clearing the error.
                let own = recorder.site();
                keep(recorder, failed, own, Some((hook, site)));
            }
            recorder.errors.reported(code);
        }
        Some(known @ (LastError::Tolerated { code, .. } | LastError::Known(code)))
            if code == failed.code =>
        {
            recorder.errors.last = Some(known)
        }
        // It comes from a function that is not hooked, and that never reached the driver. Checking
        // and clearing is how frameworks probe, so only errors that no probe expects are kept.
        _ if matches!(
            failed.code,
            error::INVALID_VALUE | error::NOT_FOUND | error::NOT_PERMITTED | error::NOT_SUPPORTED
        ) || is_an_answer(failed) => {}
        _ => {
            let site = recorder.site();
            keep(recorder, failed, site, None);
        }
    }
    if clears {
        recorder.errors.last = None;
    }
}

fn resurfaced(recorder: &mut Recorder, failed: &Failed, origin: &'static Hook, origin_site: &Site) {
    let state = recorder.state;
    let Some(mut reporter) = reporter(state) else {
        return;
    };
    if !reporter.resurfaced.insert((origin.name, failed.code)) {
        return;
    }
    let site = recorder.site();
    guard::heavy(|| {
        let mut incident = facts::incident(recorder, Trigger::Resurfaced, failed, site);
        incident.failure.facts.earlier = Some(earlier(origin, origin_site, failed.code));
        reporter.publish(state, incident);
    });
}

fn earlier(origin: &Hook, site: &Site, code: i32) -> EarlierError {
    let name = error::name(code, origin.name).into();
    EarlierError {
        api: origin.api().into(),
        error: ErrorCode { code, name },
        call: site.call(),
    }
}
