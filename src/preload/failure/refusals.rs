//! Errors that are reported at once although the context lives: the program may ignore them, or be
//! killed before it can exit.

use super::last_error::Origin;
use super::outstanding::{self, Details, FailureId};
use super::{Failed, Incident, facts, publish, reporter, suspects, tolerated};
use crate::cuda::error;
use crate::preload::abi::request::Work;
use crate::preload::hooks::Layer;
use crate::preload::model::history::Site;
use crate::preload::model::kernels::Handles;
use crate::preload::recorder::Recorder;
use crate::preload::sys::guard;
use crate::survival::Kind;
use crate::trace::{Attribution, Trigger};

/// With no usable GPU, asking for device 0 is how a program finds that out before it falls back to
/// the CPU. Asking for any other names a particular GPU that is not there.
pub fn is_bad_ordinal(failed: &Failed, ordinal: i32) -> bool {
    failed.code == error::INVALID_DEVICE
        || failed.code == error::NO_DEVICE && ordinal != 0 && failed.hook.layer == Layer::Runtime
}

pub fn bad_ordinal(recorder: &mut Recorder, failed: &Failed, ordinal: i32) {
    let site = recorder.site();
    let id = FailureId::of(("ordinal", ordinal, site.python, &site.native));
    recorder.note_reported(failed, &site, id, Kind::BadOrdinal);
    report(
        recorder,
        failed,
        site,
        id,
        Kind::BadOrdinal,
        |recorder, site| facts::incident(recorder, Trigger::BadOrdinal, failed, site),
    );
}

pub fn refused_launch(recorder: &mut Recorder, failed: &Failed, stream: usize, work: Work) {
    let (state, code, site) = (recorder.state, failed.code, recorder.site());
    // When CUDA cannot start every launch fails alike, and none of them is to blame.
    let kernel = match work {
        Work::Kernel(launch) if !error::is_startup(code) => {
            Some((recorder.kernel(handles(recorder, failed)), launch))
        }
        _ => None,
    };
    let id = match kernel {
        Some((kernel, launch)) => {
            let shape = launch.shape;
            let shape =
                is_about_shape(code).then_some((shape.grid, shape.block, shape.shared_bytes));
            FailureId::of((code, kernel.number, shape, site.python, &site.native))
        }
        None if error::is_startup(code) => tolerated::id_of(failed),
        None => FailureId::of((code, site.python, &site.native)),
    };
    recorder.note_reported(failed, &site, id, Kind::RefusedLaunch);
    report(
        recorder,
        failed,
        site,
        id,
        Kind::RefusedLaunch,
        |recorder, site| {
            let first_sign = state
                .outstanding
                .lock()
                .open
                .remove(|_, it| it.id == id)
                .pop();
            let mut incident = (first_sign.and_then(|details| details.unwritten))
                .unwrap_or_else(|| facts::incident(recorder, Trigger::FailedLaunch, failed, site));
            let Incident { failure, site } = &mut incident;
            failure.trigger = Trigger::FailedLaunch;
            if let Some((kernel, launch)) = kernel {
                failure.suspects = vec![suspects::refused(
                    state, kernel, &launch, stream, site, failure,
                )];
                failure.attribution = Attribution::Exact;
                failure.facts.code = None;
                failure.facts.kernel_limits =
                    facts::kernel_limits(state, failed.handles.driver, failure.device);
            }
            incident
        },
    );
}

/// nvcc 13's stubs launch the null handle when they could not get their own.
fn handles(recorder: &Recorder, failed: &Failed) -> Handles {
    match failed.handles == Handles::default() {
        true => Handles {
            driver: 0,
            runtime: recorder.errors.unresolved_kernel,
        },
        false => failed.handles,
    }
}

/// A kernel with no code for the GPU is refused for one reason, whatever its shape.
fn is_about_shape(code: i32) -> bool {
    !matches!(
        code,
        error::INVALID_DEVICE_FUNCTION
            | error::INVALID_IMAGE
            | error::NO_KERNEL_IMAGE
            | error::INVALID_PTX
            | error::UNSUPPORTED_PTX_VERSION
    )
}

/// A tolerated error has come back from the check that follows an innocent launch.
pub fn resurfaced(recorder: &mut Recorder, failed: &Failed, origin: &Origin) -> FailureId {
    let site = recorder.site();
    let id = FailureId::of((
        "resurfaced",
        origin.hook.name,
        failed.code,
        origin.site.python,
    ));
    report(
        recorder,
        failed,
        site,
        id,
        Kind::Resurfaced,
        |recorder, site| {
            let mut incident = facts::incident(recorder, Trigger::Resurfaced, failed, site);
            incident.failure.facts.earlier = Some(origin.describe(failed.code));
            incident
        },
    );
    id
}

fn report(
    recorder: &mut Recorder,
    failed: &Failed,
    site: Site,
    id: FailureId,
    kind: Kind,
    describe: impl FnOnce(&mut Recorder, Site) -> Incident,
) {
    let state = recorder.state;
    let Some(mut reporter) = reporter(state) else {
        return;
    };
    let error = outstanding::error_at(&site, kind, failed.api, failed.code);
    let is_new = !reporter.recorded.note_repeat(id);
    let unwritten = is_new.then(|| guard::heavy(|| describe(recorder, site.with_whole_stack())));
    outstanding::open(state, error, Details::new(id, unwritten));
    publish::catch_up_with(state, &mut reporter);
}
