//! Decides which errors are reported, and when.
//!
//! At once: a fault that kills a context, a refused launch, and a bad ordinal. Only if the process
//! then fails, or the error resurfaces: the rest. Never: the echoes of a dead context.

pub mod call_log;
pub mod coverage;
mod ending;
mod facts;
mod gpu_need;
pub mod hang;
mod incident;
mod last_error;
mod libraries;
pub mod outstanding;
mod pace;
mod peers;
mod pointers;
mod progress;
mod publish;
pub mod receipt;
mod recorded;
mod refusals;
mod surroundings;
pub mod suspects;
mod tolerated;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use ending::conclude;
pub use incident::Incident;
pub use outstanding::{launched, succeeded};
pub use publish::{Reporter, catch_up, reporter};
pub use surroundings::describe_process;

use crate::cuda::error;
use crate::preload::abi::driver;
use crate::preload::abi::request::{KernelLaunch, Registration, Request, Work};
use crate::preload::hooks::Hook;
use crate::preload::model::code::Code;
use crate::preload::model::contexts::Context;
use crate::preload::model::kernels::{Handles, Launchable};
use crate::preload::model::lane::Lane;
use crate::preload::recorder::Recorder;
use crate::preload::sys::guard;
use crate::survival::Kind;
use crate::trace::{Attribution, Trigger};
use outstanding::{Details, FailureId};

/// What one thread remembers of its errors.
#[derive(Default)]
pub struct ThreadErrors {
    call_saw_fault: bool,
    /// The last driver call that failed inside the present runtime call.
    inner: Option<facts::Subject>,
    /// The last host function that the runtime could give no handle for.
    unresolved_kernel: usize,
    pub last: last_error::LastErrors,
}

impl ThreadErrors {
    #[inline]
    pub fn begin_call(&mut self) {
        self.call_saw_fault = false;
        if self.inner.is_some() {
            self.inner = None;
        }
    }
}

/// An error that kills a context.
pub struct Fault<'a> {
    /// The outermost call.
    pub hook: &'static Hook,
    pub code: i32,
    /// The context that gave the error, where that may not be the current one.
    pub context: Option<&'static Context>,
    /// The launch that is still on the stack, if it may have run.
    pub launch: Option<InFlight<'a>>,
}

/// A kernel launch whose arguments can still be read.
pub struct InFlight<'a> {
    pub kernel: &'static Launchable,
    pub launch: KernelLaunch,
    pub lane: &'a Lane,
    pub number: u64,
}

/// A call that returned an error.
pub struct Failed<'a> {
    pub hook: &'static Hook,
    /// The outermost call.
    pub api: &'static Hook,
    /// The address of the function that `hook` stood for.
    pub real: usize,
    pub request: &'a Request,
    pub code: i32,
    pub is_outermost: bool,
    pub handles: Handles,
    /// The image that it was loading.
    pub loaded: Option<Arc<Code>>,
}

/// Returns only when the trace is on disk, even if another thread is the one writing it: the caller
/// may be about to abort.
#[cold]
pub fn fault(recorder: &mut Recorder, fault: Fault) {
    // A fault passes through the driver's call and the runtime's, and counts once.
    if std::mem::replace(&mut recorder.errors.call_saw_fault, true) {
        return;
    }
    let state = recorder.state;
    let Some(mut reporter) = reporter(state) else {
        return;
    };
    let current = || driver::get().and_then(|driver| state.contexts.current(driver));
    let context = fault.context.or_else(current).or(recorder.last_context);
    let device = context.and_then(|context| context.device);
    if context.map_or(reporter.has_seen_fault, |context| {
        context.is_dead.load(Relaxed)
    }) {
        if let Some(id) = reporter.recorded.latest_fault(device) {
            outstanding::reopen(recorder, id, Kind::Fault { device }, fault.hook, fault.code);
        }
        return reporter.count_echo(state);
    }
    let site = recorder.site().with_whole_stack();
    guard::heavy(|| {
        let suspects = suspects::of_fault(state, context);
        // Some drivers let a fault kill the process's other contexts too.
        if reporter.has_seen_fault
            && suspects.is_empty()
            && state.contexts.all().iter().any(|other| {
                other.is_dead.load(Relaxed) && !context.is_some_and(|own| std::ptr::eq(own, *other))
            })
        {
            return reporter.count_echo(state);
        }
        reporter.has_seen_fault = true;
        let mut incident = Incident::new(
            state,
            Trigger::DeviceFault,
            Some(fault.hook),
            fault.code,
            site,
        );
        incident.failure.device = device;
        // Another thread's wait may have cleared this launch, and left one of its own.
        let own = fault
            .launch
            .filter(|own| suspects.include(own.lane, own.number));
        suspects.fill_in(state, &mut incident.failure);
        if let (Some(own), Attribution::Exact) = (own, incident.failure.attribution) {
            incident.failure.suspects[0].python_stack = incident.site.python_stack().frames;
            incident.failure.facts.pointers =
                pointers::in_launch(state, own.kernel, &own.launch, &incident.failure);
        }
        incident.failure.facts.driver_log = facts::driver_log();
        let id = FailureId::of(("fault", incident.failure.time_us));
        let kind = Kind::Fault {
            device: incident.failure.device,
        };
        let error = outstanding::error_at(&incident.site, kind, fault.hook, fault.code);
        outstanding::open(state, error, Details::new(id, Some(incident)));
        reporter.publish_open(state, |details| details.id == id);
    });
}

#[cold]
pub fn failed(recorder: &mut Recorder, failed: Failed) {
    let code = failed.code;
    if error::is_fatal(code) {
        return fault(
            recorder,
            Fault {
                hook: failed.api,
                code,
                context: None,
                launch: None,
            },
        );
    }
    // Exit handlers get this from a driver that has shut down.
    if code == error::DEINITIALIZED {
        return;
    }
    // A runtime tries things and recovers, so its own result decides. This may explain it.
    if !failed.is_outermost {
        recorder.errors.inner = Some(guard::heavy(|| facts::subject(recorder.state, &failed)));
        return;
    }
    match *failed.request {
        Request::LastError { clears } => last_error::fetched(recorder, &failed, clears),
        Request::Queue {
            stream,
            work: work @ (Work::Kernel(_) | Work::Graph(_)),
        } => refusals::refused_launch(recorder, &failed, failed.hook.stream(stream), work),
        Request::SelectDevice { ordinal } | Request::CreateContext { ordinal, .. }
            if refusals::is_bad_ordinal(&failed, ordinal) =>
        {
            refusals::bad_ordinal(recorder, &failed, ordinal)
        }
        Request::Register(Registration::Kernel { host_function, .. }) => {
            recorder.errors.unresolved_kernel = host_function;
            tolerated::tolerate(recorder, &failed);
        }
        _ => tolerated::tolerate(recorder, &failed),
    }
}
