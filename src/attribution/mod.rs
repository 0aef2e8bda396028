//! Which queued work can be to blame for a fault.
//!
//! Nothing here reads a clock, a marker or the driver: their answers are passed in.

#![forbid(unsafe_code)]

mod checkpoint;
mod ledger;
mod suspects;
#[cfg(test)]
mod tests;

pub use checkpoint::{Checkpoint, Lane, Prerequisites};
pub use ledger::{Ledger, Operation, Totals, Unfinished};
pub use suspects::{Suspect, Suspects};

/// Nanoseconds on a clock that never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub const LATEST: Self = Self(u64::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With the kernel's number.
    Kernel(usize),
    Graph,
    Transfer,
    /// It holds a stream up, and cannot fault.
    Barrier,
}

impl Kind {
    pub fn is_launch(self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Graph)
    }
}

/// Something that was put on a stream.
pub trait Task: Clone {
    /// The same for tasks that a report need not tell apart, such as one kernel from one line.
    type Site: Eq + std::hash::Hash;

    fn site(&self) -> Self::Site;
    fn kind(&self) -> Kind;
}
