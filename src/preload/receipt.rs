//! Tells `cudatrace run` what this process did. Without `run`, nothing is written.

use std::fs;
use std::sync::TryLockError;

use super::failure::Reporter;
use super::state::State;
use super::{coverage, guard};
use crate::trace::Receipt;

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
    let receipt = Receipt {
        pid: state.pid,
        counts: reporter.counts(state),
        ended,
        trace: reporter
            .path
            .as_ref()
            .map(|path| path.to_string_lossy().into_owned()),
        failed: !reporter.trace.failures.is_empty(),
        unreported: state.tolerated.latest(),
        unwatched: if ended {
            coverage::gaps(&coverage::cuda_users())
        } else {
            reporter.trace.unwatched.clone()
        },
    };
    // An `exec` keeps the pid, so the starting time tells the two programs apart.
    let path = folder.join(format!(
        "{}-{}.json",
        state.pid,
        state.calendar.unix_us(state.started)
    ));
    let staged = path.with_extension("part");
    if let Ok(json) = serde_json::to_vec(&receipt) {
        let _ = fs::write(&staged, json).and_then(|()| fs::rename(&staged, &path));
    }
}
