//! Tells `cudatrace run` what this process did. Without `run`, nothing is written.

use std::fs;
use std::sync::TryLockError;

use super::{Reporter, Reports, coverage, driver_end};
use crate::preload::model::gaps;
use crate::preload::sys::guard;
use crate::preload::sys::sync::lock;
use crate::trace::{ChosenGpu, Receipt, environment};

/// Without this, `run` would call the rest of the program healthy.
pub fn leave_after_panic(reports: &Reports) {
    let reporter = match reports.reporter.try_lock() {
        Ok(reporter) => reporter,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return,
    };
    gaps::note("an internal error turned tracing off".into(), true);
    guard::without_write_signals(|| leave(reports, &reporter, true));
}

/// Failing to write only costs `run` some detail, so it is not worth a message.
pub fn leave(reports: &Reports, reporter: &Reporter, ended: bool) {
    let Some(folder) = &reports.state.config.receipts else {
        return;
    };
    let ranks = environment::ranks(&environment::allowed(std::env::vars_os()));
    let (devices, in_use) = (
        reports.state.startup.devices(),
        reports.state.contexts.devices_in_use(),
    );
    let chosen = |ordinal: u32| ChosenGpu {
        ordinal,
        uuid: devices.get(ordinal as usize).and_then(|it| it.uuid.clone()),
    };
    let receipt = Receipt {
        gpus: in_use.into_iter().map(chosen).collect(),
        visible_gpus: devices.len(),
        aftermath: reporter.aftermath.clone(),
        pid: reports.state.pid,
        rank: ranks.rank.or(ranks.local_rank),
        started_us: reports.state.calendar.unix_us(reports.state.started),
        exited_badly: reporter.trace.process.has_failed(),
        counts: reporter.counts(reports),
        ended,
        core_dump: driver_end::dump_destination(reports).map(|it| it.display().to_string()),
        trace: reporter.path.clone().map(Into::into),
        failed: !reporter.recorded.is_empty(),
        unreported: lock(&reports.errors).latest_tolerated.clone(),
        unwatched: if ended {
            coverage::gaps(&coverage::cuda_users())
        } else {
            reporter.trace.unwatched.clone()
        },
    };
    // An `exec` keeps the pid, so the starting time tells the two programs apart.
    let path = folder.join(format!("{}-{}.json", receipt.pid, receipt.started_us));
    let staged = path.with_extension("part");
    if let Ok(json) = serde_json::to_vec(&receipt) {
        let _ = fs::write(&staged, json).and_then(|()| fs::rename(&staged, &path));
    }
}
