//! A notebook's process outlives its failures, so each cell that fails gets the verdict that a
//! program gets as it exits.

use std::collections::HashMap;

use super::ending::has_fallen_back_to_the_cpu;
use super::{Reports, reporter};
use crate::preload::stack::python::question;
use crate::preload::sys::clock::Moment;
use crate::preload::sys::sync::lock;
use crate::preload::sys::thread;
use crate::python::cells;
use crate::survival::{Kind, Uncaught};
use crate::trace::Failure;

pub fn starts(reports: &Reports) {
    lock(&reports.errors).cell_started = Some(Moment::now());
    // Running a cell again wipes its output, so what was shown before may be gone.
    if let Ok(mut reporter) = reports.reporter.try_lock() {
        reporter.last_shown = None;
    }
}

/// On the thread that ran the cell.
pub fn raised(reports: &Reports, exception: &Uncaught) {
    let mut errors = lock(&reports.errors);
    let closed = errors.open.rule_out_by(exception, thread::id());
    errors.note_closed(closed);
    // That spares a failure to start CUDA, which a cell may well have met before a typing error.
    if exception.is_pythons_own() {
        errors.cell_started = Some(Moment::now());
    }
}

/// Needs [`crate::preload::sys::guard::heavy`].
pub fn failed(reports: &Reports) {
    let Some(mut reporter) = reporter(reports) else {
        return;
    };
    while reporter.publish_next_due(reports) {}
    let errors = lock(&reports.errors);
    let likeliest = errors.open.likeliest(|error, details| {
        error.kind != Kind::Hang
            && Some(details.seen_at.time) >= errors.cell_started
            && !has_fallen_back_to_the_cpu(error, details)
    });
    // A fault is shown in full as it happens.
    let verdict = likeliest.filter(|(error, _)| !error.is_fault());
    let verdict = verdict.map(|(_, details)| details.id);
    drop(errors);
    if let Some(id) = verdict {
        reporter.publish_open(reports, |details| details.id == id);
        if reporter.last_shown != Some(id) {
            reporter.show_in_full(reports, id);
        }
    }
}

/// Under a plain preload nobody has told us the cells' names. This may wait a while for the GIL.
pub fn name_by_asking(failure: &mut Failure) -> Option<()> {
    (failure.python_frames_mut()).find(|frame| cells::is_temporary_file(&frame.file))?;
    let numbers: HashMap<String, u64> = question::ask(include_str!("cell_numbers.py"))?;
    for frame in failure.python_frames_mut() {
        if let Some(&number) = numbers.get(&frame.file) {
            frame.file = cells::name(number);
        }
    }
    Some(())
}
