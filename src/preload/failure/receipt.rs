//! Tells `cudatrace run` what this process did. Without `run`, nothing is written.

use std::fs;
use std::sync::TryLockError;

use super::{Reporter, coverage};
use crate::preload::model::state::State;
use crate::preload::sys::guard;
use crate::trace::{Receipt, environment};

/// Without this, `run` would call the rest of the program healthy.
pub fn leave_after_panic(state: &State) {
    let reporter = match state.reporter.try_lock() {
        Ok(reporter) => reporter,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return,
    };
    coverage::note("an internal error turned tracing off".into(), true);
    guard::without_write_signals(|| leave(state, &reporter, true));
}

/// Failing to write only costs `run` some detail, so it is not worth a message.
pub fn leave(state: &State, reporter: &Reporter, ended: bool) {
    let Some(folder) = &state.config.receipts else {
        return;
    };
    let ranks = environment::ranks(&environment::allowed(std::env::vars_os()));
    let receipt = Receipt {
        pid: state.pid,
        rank: ranks.rank.or(ranks.local_rank),
        started_us: state.calendar.unix_us(state.started),
        exited_badly: reporter.trace.process.has_failed(),
        counts: reporter.counts(state),
        ended,
        trace: reporter
            .path
            .as_ref()
            .map(|path| path.to_string_lossy().into_owned()),
        failed: !reporter.recorded.is_empty(),
        unreported: state.outstanding.lock().latest_tolerated.clone(),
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
