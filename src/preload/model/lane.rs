//! One thread's use of one stream. Only that thread locks it on the hot path.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::contexts::Context;
use super::gate::LONGEST_HOLD;
use super::ledger::{Job, Ledger, Operation};
use super::markers::Marker;
use crate::preload::abi::hook::Hook;
use crate::preload::abi::request::{Handle, PER_THREAD_STREAM, Shape};
use crate::preload::stack::python::StackId;
use crate::preload::sys::clock::{self, Moment, QuickClock};
use crate::preload::sys::sync::lock;

/// The longest wait for work that is queued behind something that may never finish.
pub const LONGEST_GRACE: Duration = Duration::from_millis(50);

// Aligned so that two threads' lanes never share a cache line.
#[repr(align(128))]
pub struct Lane {
    pub context: &'static Context,
    pub stream: Handle,
    pub thread: u32,
    /// The stream or its context has been destroyed, and the handle may mean another by now.
    pub stream_is_gone: AtomicBool,
    /// Tells apart destroyed streams that had the same handle; 0 until then.
    pub destruction: AtomicU64,
    pub thread_is_gone: AtomicBool,
    /// The program has asked after its work and been told "not ready".
    pub was_polled: AtomicBool,
    /// Another thread has used the same stream.
    pub is_shared: AtomicBool,
    /// Its thread is putting something of ours on the stream.
    pub is_touching: AtomicBool,
    unposted: Unposted,
    contents: Mutex<Contents>,
}

/// The last operation to reach each stage. The lane's thread leaves these without locking, and
/// whoever locks next enters them in the ledger.
#[derive(Default)]
struct Unposted {
    accepted: AtomicU64,
    marked: AtomicU64,
    confirmed: AtomicU64,
}

pub struct Contents {
    pub ledger: Ledger,
    /// Events of ours behind operations that we did not see finish, oldest first.
    pub probes: VecDeque<(u64, Handle)>,
    pub spare_events: Vec<Handle>,
    pub grace: Duration,
    pub marker: Option<Marker>,
    /// Work on other streams that an event wait of this number has put ahead of later work here.
    pub prerequisites: VecDeque<(u64, Checkpoint)>,
}

/// A lane as its own thread holds it, with what that thread needs at each launch kept outside the
/// lock.
pub struct OwnLane {
    lane: Arc<Lane>,
    /// No setting calls for more than the usual steps.
    pub allows_plain_launches: bool,
    /// An event of ours that is not in use.
    pub event: Cell<Option<Handle>>,
    pub marker: Cell<Option<Marker>>,
    may_have_prerequisites: Cell<bool>,
}

impl OwnLane {
    pub fn new(lane: Arc<Lane>, allows_plain_launches: bool) -> Self {
        Self {
            allows_plain_launches,
            lane,
            event: Cell::new(None),
            marker: Cell::new(None),
            may_have_prerequisites: Cell::new(false),
        }
    }

    /// Enters an operation before its real call, so that work in flight is never overlooked.
    #[inline(always)]
    pub fn begin(
        &self,
        job: Job,
        hook: &'static Hook,
        shape: Shape,
        stack: StackId,
        clock: &mut QuickClock,
    ) -> u64 {
        let roughly = clock.now();
        let ledger = &mut self.contents_inline().ledger;
        // Markers put two threads' work on one stream in order by these times. The flag is read
        // under the lock, so that a thread which sets it later will correct this entry.
        let begun = match self.is_shared.load(Relaxed) {
            true => Moment::now(),
            false => roughly,
        };
        ledger.begin(
            #[inline(always)]
            |number| Operation {
                number,
                job,
                hook,
                shape,
                stack,
                begun,
                marked: None,
            },
        )
    }

    /// A wait that starts now will cover the operation, and its marker if it is to have one.
    #[inline(always)]
    pub fn accept(&self, number: u64) {
        self.unposted.accepted.store(number, Release);
    }

    /// The write of the operation's marker has been queued.
    #[inline(always)]
    pub fn mark(&self, number: u64) {
        if self.is_shared.load(Relaxed) {
            self.mark_with_time(number);
        } else {
            self.unposted.marked.store(number, Release);
        }
    }

    #[cold]
    fn mark_with_time(&self, number: u64) {
        self.contents().ledger.mark(number, Moment::now());
    }

    /// As [`Lane::confirm`], for a lane that has no probes.
    #[inline(always)]
    pub fn confirm_unprobed(&self, number: u64) {
        if self.may_have_prerequisites.get() {
            self.confirm_with_prerequisites(number);
        } else {
            self.unposted.confirmed.store(number, Release);
        }
    }

    #[cold]
    fn confirm_with_prerequisites(&self, number: u64) {
        self.confirm(number);
        let has_more = !self.contents().prerequisites.is_empty();
        self.may_have_prerequisites.set(has_more);
    }

    pub fn add_prerequisite(&self, number: u64, mut checkpoint: Checkpoint) {
        const MOST: usize = 64;
        // Nothing promises that a wait still holds when the event's context has died.
        checkpoint.0.retain(|(lane, _)| {
            lane.upgrade()
                .is_some_and(|lane| ptr::eq(lane.context, self.context))
        });
        self.may_have_prerequisites.set(true);
        let prerequisites = &mut self.contents().prerequisites;
        // Forgetting one only leaves more work in doubt.
        if prerequisites.len() == MOST {
            prerequisites.pop_front();
        }
        prerequisites.push_back((number, checkpoint));
    }
}

impl Deref for OwnLane {
    type Target = Lane;

    #[inline]
    fn deref(&self) -> &Lane {
        &self.lane
    }
}

impl Drop for OwnLane {
    fn drop(&mut self) {
        lock(&self.context.spare_events).extend(self.event.take());
    }
}

/// How far some lanes had got at one moment. A wait that starts then, and succeeds, confirms it.
#[derive(Clone, Default)]
pub struct Checkpoint(Vec<(Weak<Lane>, u64)>);

impl Lane {
    pub fn new(context: &'static Context, stream: Handle, thread: u32) -> Self {
        Self {
            context,
            stream,
            thread,
            stream_is_gone: AtomicBool::new(false),
            destruction: AtomicU64::new(0),
            thread_is_gone: AtomicBool::new(false),
            was_polled: AtomicBool::new(false),
            is_shared: AtomicBool::new(false),
            is_touching: AtomicBool::new(false),
            unposted: Unposted::default(),
            contents: Mutex::new(Contents {
                ledger: Ledger::default(),
                probes: VecDeque::new(),
                spare_events: Vec::new(),
                grace: LONGEST_GRACE,
                marker: None,
                prerequisites: VecDeque::new(),
            }),
        }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents_inline()
    }

    #[inline(always)]
    fn contents_inline(&self) -> MutexGuard<'_, Contents> {
        let mut contents = lock(&self.contents);
        let (ledger, unposted) = (&mut contents.ledger, &self.unposted);
        ledger.accept(unposted.accepted.load(Acquire));
        // The time matters only beside another thread's work, and is filled in if one comes.
        ledger.mark(unposted.marked.load(Acquire), Moment::LATEST);
        ledger.confirm(unposted.confirmed.load(Acquire));
        contents
    }

    pub fn wait_until_untouched(&self) {
        clock::poll(LONGEST_HOLD, || {
            (!self.is_touching.load(SeqCst)).then_some(())
        });
    }

    pub fn is_retired(&self) -> bool {
        self.stream_is_gone.load(Relaxed) || self.thread_is_gone.load(Relaxed)
    }

    /// Whether this is another thread's use of the same stream.
    pub fn shares_stream_with(&self, other: &Self) -> bool {
        self.stream == other.stream
            && self.stream != PER_THREAD_STREAM
            && self.destruction.load(Relaxed) == other.destruction.load(Relaxed)
            && ptr::eq(self.context, other.context)
            && !ptr::eq(self, other)
    }

    /// All operations up to this number are done, and so is whatever they waited for.
    pub fn confirm(&self, number: u64) {
        self.confirm_own(number).confirm();
    }

    fn confirm_own(&self, number: u64) -> Checkpoint {
        let contents = &mut *self.contents();
        contents.ledger.confirm(number);
        while let Some(&(_, event)) = contents
            .probes
            .front()
            .filter(|(probed, _)| *probed <= number)
        {
            contents.probes.pop_front();
            contents.spare_events.push(event);
            if contents.probes.is_empty() {
                self.context.stalled_lanes.fetch_sub(1, Relaxed);
            }
        }
        // An event wait is only promised to hold up later work, so later work must have finished.
        let mut implied = Checkpoint::default();
        while contents
            .prerequisites
            .front()
            .is_some_and(|(wait, _)| *wait < number)
        {
            implied
                .0
                .extend(contents.prerequisites.pop_front().unwrap_or_default().1.0);
        }
        implied
    }
}

impl PartialEq for Checkpoint {
    fn eq(&self, other: &Self) -> bool {
        let point = |(lane, number): &(Weak<Lane>, u64)| (lane.as_ptr(), *number);
        self.0.iter().map(point).eq(other.0.iter().map(point))
    }
}

impl Checkpoint {
    pub fn of<'a>(lanes: impl Iterator<Item = &'a Arc<Lane>>) -> Self {
        Self(
            lanes
                .filter_map(|lane| {
                    Some((Arc::downgrade(lane), lane.contents().ledger.awaitable()?))
                })
                .collect(),
        )
    }

    pub fn lanes(&self) -> impl Iterator<Item = Arc<Lane>> {
        self.0.iter().filter_map(|(lane, _)| lane.upgrade())
    }

    pub fn is_reached(&self) -> bool {
        self.0.iter().all(|(lane, number)| {
            lane.upgrade()
                .is_none_or(|lane| lane.contents().ledger.done() >= *number)
        })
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
