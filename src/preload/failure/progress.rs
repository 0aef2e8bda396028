//! How far the process has got, to tell whether it carried on after an error.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::preload::state::State;

/// Other threads may launch a little more while one is bringing the process down.
const LAUNCHES_OF_A_RECOVERY: u64 = 1000;
/// More than it takes to raise an error and shut an interpreter down.
const WORK_OF_A_FALLBACK: Duration = Duration::from_secs(5);

pub struct Progress {
    launches: u64,
    time: Instant,
    processor_time: Duration,
}

impl Progress {
    pub fn now(state: &State) -> Self {
        let mut used = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the pointer is to a live structure.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut used) };
        Self {
            launches: state.lanes.tally().totals.launches,
            time: Instant::now(),
            processor_time: Duration::new(used.tv_sec as u64, used.tv_nsec as u32),
        }
    }

    /// It has worked on the CPU for a while. Either clock alone would be fooled: one by a busy
    /// machine, the other by many spinning threads.
    pub fn has_computed_since(&self, earlier: &Self) -> bool {
        let used = self.processor_time.saturating_sub(earlier.processor_time);
        used.min(self.time - earlier.time) > WORK_OF_A_FALLBACK
    }

    /// The job has gone on without `thread`.
    pub fn has_launched_since(&self, earlier: &Self, state: &State, thread: u32) -> bool {
        let logs = state.threads.all();
        let is_alive = logs.iter().any(|log| log.thread.load(Relaxed) == thread);
        let enough = if is_alive { LAUNCHES_OF_A_RECOVERY } else { 1 };
        self.launches.saturating_sub(earlier.launches) >= enough
    }
}
