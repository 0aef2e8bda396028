//! Time, and bounded waiting.

use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds on a clock that never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    pub const LATEST: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the pointer is to a live value.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(Self::now().0.saturating_sub(self.0))
    }
}

/// Turns moments into calendar time, by one offset, so that their order is kept.
pub struct Calendar {
    offset_us: u64,
}

impl Calendar {
    pub fn new() -> Self {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            offset_us: (unix.as_micros() as u64).wrapping_sub(Moment::now().0 / 1000),
        }
    }

    pub fn unix_us(&self, moment: Moment) -> u64 {
        self.offset_us.wrapping_add(moment.0 / 1000)
    }
}

/// Asks until there is an answer or the limit has passed, and at least once.
///
/// Most kernels take microseconds, so it spins at first. After that each sleep is a sixteenth of
/// the time so far, which bounds both the lateness and the load.
#[inline(always)]
pub fn poll<T>(limit: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    ask().or_else(|| keep_asking(limit, &mut ask))
}

#[cold]
fn keep_asking<T>(limit: Duration, ask: &mut dyn FnMut() -> Option<T>) -> Option<T> {
    const SPIN: Duration = Duration::from_millis(1);
    const LONGEST_SLEEP: Duration = Duration::from_millis(2);

    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if waited >= limit {
            return None;
        } else if waited < SPIN {
            std::thread::yield_now();
        } else {
            super::guard::uncancellable(|| std::thread::sleep((waited / 16).min(LONGEST_SLEEP)));
        }
        if let Some(answer) = ask() {
            return Some(answer);
        }
    }
}
