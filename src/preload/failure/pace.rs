//! Keeps a program that fails in a loop from spending its time on traces.

use std::time::Duration;

use crate::preload::sys::clock::Moment;

/// Allows `BURST` writes at once, and one a second after that.
#[derive(Default)]
pub struct Pace<const BURST: u32> {
    used: u32,
    latest: Moment,
}

impl<const BURST: u32> Pace<BURST> {
    pub fn allows_one(&mut self) -> bool {
        let is_allowed = self.used < BURST || self.latest.elapsed() > Duration::from_secs(1);
        if is_allowed {
            (self.used, self.latest) = (self.used.saturating_add(1), Moment::now());
        }
        is_allowed
    }
}
