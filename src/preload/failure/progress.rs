//! How much the process has computed, to tell whether it fell back to the CPU after an error.

use std::time::Duration;

use crate::preload::sys::clock::Moment;

/// More than it takes to raise an error and shut an interpreter down.
const WORK_OF_A_FALLBACK: Duration = Duration::from_secs(5);

pub struct Progress {
    pub time: Moment,
    processor_time: Duration,
}

impl Progress {
    pub fn now() -> Self {
        let mut used = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the pointer is to a live structure.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut used) };
        Self {
            time: Moment::now(),
            processor_time: Duration::new(used.tv_sec as u64, used.tv_nsec as u32),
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
