//! Decides which errors are reported, and when.
//!
//! At once: a fault that kills a context, a refused launch, and a bad ordinal. Only if the process
//! then fails, or the error resurfaces: the rest. Never: the echoes of a dead context.

mod facts;
mod libraries;
mod need;
mod pointers;
mod progress;
mod publish;
pub mod suspects;
mod tolerated;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use libraries::silent_failure;
pub use publish::{Incident, Reporter, describe_process, reporter};
pub use tolerated::{ThreadErrors, Tolerated, launched, succeeded};

use super::hooks::request::{KernelLaunch, Registration, Request, Work};
use super::hooks::{Hook, Layer};
use super::recorder::Recorder;
use super::recorder::code::Code;
use super::recorder::contexts::Context;
use super::recorder::kernels::{Handles, Launchable};
use super::recorder::lane::Lane;
use super::{driver, guard};
use crate::cuda::error;
use crate::trace::{Attribution, Trigger};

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
    if context.map_or(reporter.has_seen_fault, |context| {
        context.is_dead.load(Relaxed)
    }) {
        return reporter.count_echo(state);
    }
    let site = recorder.failing_site();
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
        incident.failure.device = context.and_then(|context| context.device);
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
        reporter.publish(state, incident);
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
        Request::LastError { clears } => tolerated::last_error(recorder, &failed, clears),
        Request::Queue {
            stream,
            work: work @ (Work::Kernel(_) | Work::Graph(_)),
        } => {
            recorder.errors.reported(code);
            refused_launch(recorder, &failed, failed.hook.stream(stream), work);
        }
        Request::SelectDevice { ordinal } | Request::CreateContext { ordinal, .. }
            if is_bad_ordinal(&failed, ordinal) =>
        {
            recorder.errors.reported(code);
            bad_ordinal(recorder, &failed, ordinal);
        }
        Request::Register(Registration::Kernel { host_function, .. }) => {
            recorder.errors.unresolved_kernel = host_function;
            tolerated::tolerate(recorder, &failed);
        }
        _ => tolerated::tolerate(recorder, &failed),
    }
}

/// With no usable GPU, asking for device 0 is how a program finds that out before it falls back to
/// the CPU. Asking for any other names a particular GPU that is not there.
fn is_bad_ordinal(failed: &Failed, ordinal: i32) -> bool {
    failed.code == error::INVALID_DEVICE
        || failed.code == error::NO_DEVICE && ordinal != 0 && failed.hook.layer == Layer::Runtime
}

fn bad_ordinal(recorder: &mut Recorder, failed: &Failed, ordinal: i32) {
    let state = recorder.state;
    let Some(mut reporter) = reporter(state) else {
        return;
    };
    if reporter.bad_ordinals.insert(ordinal) {
        let site = recorder.failing_site();
        guard::heavy(|| {
            reporter.publish(
                state,
                facts::incident(recorder, Trigger::BadOrdinal, failed, site),
            )
        });
    }
}

fn refused_launch(recorder: &mut Recorder, failed: &Failed, stream: usize, work: Work) {
    let state = recorder.state;
    let kernel = if let Work::Kernel(launch) = work {
        // nvcc 13's stubs launch the null handle when they could not get their own.
        let handles = if failed.handles == Handles::default() {
            Handles {
                driver: 0,
                runtime: recorder.errors.unresolved_kernel,
            }
        } else {
            failed.handles
        };
        Some((recorder.kernel(handles), launch))
    } else {
        None
    };
    let Some(mut reporter) = reporter(state) else {
        return;
    };
    // When CUDA cannot start every launch fails alike, and none of them is to blame.
    let is_startup = error::is_startup(failed.code);
    let is_new = match kernel {
        Some((kernel, _)) if !is_startup => !kernel.was_reported.swap(true, Relaxed),
        _ => reporter.refusals.insert(failed.code),
    };
    if !is_new {
        return;
    }
    let site = recorder.failing_site();
    guard::heavy(|| {
        let earlier = if is_startup {
            state.tolerated.take(failed.code)
        } else {
            None
        };
        let mut incident = earlier
            .unwrap_or_else(|| facts::incident(recorder, Trigger::FailedLaunch, failed, site));
        incident.failure.trigger = Trigger::FailedLaunch;
        if let Some((kernel, launch)) = kernel.filter(|_| !is_startup) {
            let failure = &mut incident.failure;
            failure.suspects = vec![suspects::refused(
                state,
                kernel,
                &launch,
                stream,
                &incident.site,
                failure,
            )];
            failure.attribution = Attribution::Exact;
            failure.facts.code = None;
            failure.facts.kernel_limits =
                facts::kernel_limits(state, failed.handles.driver, failure.device);
        }
        reporter.publish(state, incident);
    });
}
