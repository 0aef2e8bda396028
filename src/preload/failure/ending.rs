//! Chooses the verdict as the process ends.

use super::gpu_need::{GpuNeed, could_not_start, simply_has_no_gpu};
use super::libraries::silent_failure;
use super::outstanding::{self, Details, FailureId};
use super::{Reporter, Reports, aftermath};
use crate::cuda::error;
use crate::preload::stack::python;
use crate::preload::sys::sync::lock;
use crate::survival::{Kind, OpenError, PythonState};

/// The process's exit status is already in the trace. Needs [`crate::preload::sys::guard::heavy`].
pub fn conclude(reports: &Reports, reporter: &mut Reporter) {
    let mut errors = lock(&reports.errors);
    errors.has_ended = true;
    if let Some(uncaught) = python::exceptions::uncaught() {
        let closed = errors.open.rule_out_by(uncaught, reports.state.pid);
        errors.note_closed(closed);
    }
    errors.close(has_fallen_back_to_the_cpu);
    drop(errors);

    reporter.add_late_text(reports);
    while reporter.publish_next_due(reports) {}
    if reporter.trace.process.has_failed() {
        publish_verdict(reports, reporter);
    }
    reporter.aftermath.without_gpu = aftermath::why_without_gpu(reports, reporter);
    reporter.save(reports);
    reporter.say_last_word(reports);
}

pub fn has_fallen_back_to_the_cpu(error: &OpenError, details: &Details) -> bool {
    match error.kind {
        Kind::BadOrdinal => details.seen_at.is_long_past(),
        Kind::Tolerated { .. } if could_not_start(error.code) => {
            details.need == GpuNeed::Asks && simply_has_no_gpu(error.code)
                || details.need <= GpuNeed::Looks && details.seen_at.is_long_past()
        }
        _ => false,
    }
}

/// Libraries make such trials as they start, so one must not hide what is wrong with a library.
fn is_only_an_answer(error: &OpenError) -> bool {
    error.may_be_a_trial() && super::tolerated::is_answer_to_a_trial(error.code)
}

/// A tolerated error, or one that no call was seen to return, is not in the trace yet.
fn publish_verdict(reports: &Reports, reporter: &mut Reporter) {
    let likeliest = (lock(&reports.errors).open)
        .likeliest(|error, _| error.kind != Kind::Hang)
        .map(|(error, details)| (details.id, is_only_an_answer(error)));
    let unseen = match likeliest {
        Some((_, false)) => None,
        Some((_, true)) => aftermath::examine(&reports.state, reporter),
        None => {
            let in_libraries = aftermath::examine(&reports.state, reporter);
            silent_failure(&reports.state, reporter).or(in_libraries)
        }
    };
    let verdict = unseen.map(|incident| {
        let id = FailureId::of("silent");
        let kind = Kind::Tolerated {
            may_be_a_trial: false,
        };
        let error = OpenError::new(kind, error::SUCCESS, "", 0, PythonState::default());
        outstanding::open(reports, error, Details::new(id, Some(incident)));
        id
    });
    if let Some(verdict) = verdict.or(likeliest.map(|(id, _)| id)) {
        reporter.publish_open(reports, |details| details.id == verdict);
    }
}
