//! How much the process has computed, to tell whether it fell back to the CPU after an error.

use std::time::Duration;

use crate::preload::sys::clock::{self, Moment};

/// More than it takes to raise an error and shut an interpreter down.
const WORK_OF_A_FALLBACK: Duration = Duration::from_secs(5);

pub struct Progress {
    pub time: Moment,
    processor_time: Duration,
}

impl Progress {
    pub fn now() -> Self {
        Self {
            time: Moment::now(),
            processor_time: clock::processor_time(),
        }
    }

    /// The process has since worked on the CPU for a while. Either clock alone would be fooled: one
    /// by a busy machine, the other by many spinning threads.
    pub fn is_long_past(&self) -> bool {
        let used = Self::now()
            .processor_time
            .saturating_sub(self.processor_time);
        used.min(self.time.elapsed()) > WORK_OF_A_FALLBACK
    }
}
