//! What a successful wait shows to be done, on its own stream and through the events waited for.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

/// One thread's use of one stream, with a ledger that others may read.
pub trait Lane: Sized {
    /// The last queued operation, unless it is confirmed.
    fn awaitable(&self) -> Option<u64>;
    fn done(&self) -> u64;
    /// Confirms all operations up to this number, and gives what they had waited for.
    fn confirm_own(&self, number: u64) -> Checkpoint<Self>;
}

/// How far some lanes had got at one moment. A wait that starts then, and succeeds, confirms it.
pub struct Checkpoint<L>(Vec<(Weak<L>, u64)>);

impl<L> Default for Checkpoint<L> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<L> Clone for Checkpoint<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> PartialEq for Checkpoint<L> {
    fn eq(&self, other: &Self) -> bool {
        let point = |(lane, number): &(Weak<L>, u64)| (lane.as_ptr(), *number);
        self.0.iter().map(point).eq(other.0.iter().map(point))
    }
}

impl<L: Lane> Checkpoint<L> {
    pub fn of<'a>(lanes: impl Iterator<Item = &'a Arc<L>>) -> Self
    where
        L: 'a,
    {
        let points = lanes.filter_map(|lane| Some((Arc::downgrade(lane), lane.awaitable()?)));
        Self(points.collect())
    }

    pub fn lanes(&self) -> impl Iterator<Item = Arc<L>> {
        self.0.iter().filter_map(|(lane, _)| lane.upgrade())
    }

    pub fn retain(&mut self, keeps: impl Fn(&L) -> bool) {
        (self.0).retain(|(lane, _)| lane.upgrade().is_some_and(|lane| keeps(&lane)));
    }

    pub fn is_reached(&self) -> bool {
        (self.0.iter()).all(|(lane, number)| lane.upgrade().is_none_or(|it| it.done() >= *number))
    }

    #[inline(never)]
    pub fn confirm(mut self) {
        while let Some((lane, number)) = self.0.pop() {
            if let Some(lane) = lane.upgrade() {
                self.0.extend(lane.confirm_own(number).0);
            }
        }
    }
}

/// Work on other streams that a lane's event waits have put ahead of its later work.
pub struct Prerequisites<L>(VecDeque<(u64, Checkpoint<L>)>);

impl<L> Default for Prerequisites<L> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<L> Prerequisites<L> {
    /// `wait` is the number of the event wait.
    pub fn add(&mut self, wait: u64, checkpoint: Checkpoint<L>) {
        const MOST: usize = 64;
        // Forgetting one only leaves more work in doubt.
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((wait, checkpoint));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Checkpoint<L>> {
        self.0.iter().map(|(_, checkpoint)| checkpoint)
    }

    /// An event wait is only promised to hold up later work, so later work must have finished.
    pub fn take_implied_by(&mut self, finished: u64) -> Checkpoint<L> {
        let count = self.0.partition_point(|(wait, _)| *wait < finished);
        Checkpoint(self.0.drain(..count).flat_map(|(_, it)| it.0).collect())
    }
}
