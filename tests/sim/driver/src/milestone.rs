//! Points in a program's waiting that a test can act on, instead of guessing how long they take.

use crate::prelude::*;
use std::io::Write;

/// A query has found unfinished work.
pub static FOUND_UNFINISHED: Milestone = Milestone::new("cudasim: not ready\n");
/// A call has begun to wait for unfinished work or for a PTX compile.
pub static BLOCKED: Milestone = Milestone::new("cudasim: blocked\n");

pub struct Milestone {
    announcement: &'static str,
    is_reached: AtomicBool,
}

impl Milestone {
    const fn new(announcement: &'static str) -> Self {
        Self {
            announcement,
            is_reached: AtomicBool::new(false),
        }
    }

    pub fn is_reached(&self) -> bool {
        self.is_reached.load(SeqCst)
    }

    pub fn reach(&self) {
        if !self.is_reached.swap(true, SeqCst) && settings().announce_waits {
            let _ = std::io::stderr().write_all(self.announcement.as_bytes());
        }
    }
}
