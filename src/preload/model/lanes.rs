//! All the lanes of the process, and where the program's events stand among them.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::contexts::Context;
use super::lane::{Checkpoint, Lane};
use super::task::Task;
use crate::attribution::Task as _;
use crate::attribution::{Kind, Ledger, Operation, Totals};
use crate::preload::abi::request::{Handle, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::preload::sys::clock::Moment;
use crate::preload::sys::sync::lock;

/// Lanes whose stream or thread is gone are kept for the trace's recent calls, and for longer if
/// their work is unconfirmed.
const KEPT_RETIRED: usize = 16;
const KEPT_RETIRED_UNCONFIRMED: usize = 1024;

#[derive(Default)]
pub struct Lanes {
    all: Mutex<Vec<Arc<Lane>>>,
    /// What lanes that are no longer kept had counted.
    removed: Mutex<Tally>,
    events: Mutex<FxHashMap<Handle, Event>>,
    destroyed_streams: AtomicU64,
}

#[derive(Default)]
struct Event {
    checkpoint: Option<Checkpoint>,
    /// Calls that are recording it. When they overlap, the driver may take them in either order.
    recorders: usize,
    is_contested: bool,
}

/// Accepted launches, and how many of them are known to be done.
#[derive(Clone, Default)]
pub struct Tally {
    pub totals: Totals,
    pub confirmed: u64,
}

impl Tally {
    fn add(&mut self, ledger: &Ledger<Task>) {
        let (totals, confirmed) = ledger.totals();
        self.totals.add(&totals);
        self.confirmed += confirmed;
    }
}

/// A stream as a thread names it. The two default streams depend on who is asking.
#[derive(Clone, Copy)]
pub struct StreamName {
    pub stream: Handle,
    pub current_context: Handle,
    pub thread: u32,
}

impl StreamName {
    fn matches(self, lane: &Lane) -> bool {
        let in_context = lane.context.handle == self.current_context;
        lane.stream == self.stream
            && !lane.stream_is_gone.load(Relaxed)
            && match self.stream {
                LEGACY_STREAM => in_context,
                PER_THREAD_STREAM => in_context && lane.thread == self.thread && !lane.is_retired(),
                _ => true,
            }
    }
}

impl Lanes {
    pub fn all(&self) -> Vec<Arc<Lane>> {
        lock(&self.all).clone()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.all).is_empty()
    }

    pub fn in_context(&self, context: &Context) -> Vec<Arc<Lane>> {
        lock(&self.all)
            .iter()
            .filter(|lane| ptr::eq(lane.context, context))
            .cloned()
            .collect()
    }

    pub fn add(&self, lane: Lane) -> Arc<Lane> {
        let lane = Arc::new(lane);
        let mut all = lock(&self.all);
        let mut newer = all.iter().filter(|lane| lane.is_retired()).count();
        for old in all.extract_if(.., |lane| {
            lane.is_retired() && {
                newer = newer.saturating_sub(1);
                newer >= KEPT_RETIRED_UNCONFIRMED
                    || newer >= KEPT_RETIRED && lane.contents().ledger.is_idle()
            }
        }) {
            self.remove(&old);
        }
        for other in all.iter().filter(|other| other.shares_stream_with(&lane)) {
            lane.is_shared.store(true, Relaxed);
            other.is_shared.store(true, Relaxed);
            let mut contents = other.contents();
            contents.ledger.date_before(Moment::now());
        }
        all.push(lane.clone());
        lane
    }

    fn remove(&self, lane: &Lane) {
        let mut contents = lane.contents();
        let is_idle = contents.ledger.is_idle();
        lock(&self.removed).add(&contents.ledger);
        lane.context
            .forgotten_work
            .fetch_add(contents.ledger.unfinished().len() as u64, Relaxed);
        if !std::mem::take(&mut contents.probes).is_empty() {
            lane.context.stalled_lanes.fetch_sub(1, Relaxed);
        }
        if let Some(marker) = contents.marker.take_if(|_| is_idle) {
            lock(&lane.context.spare_markers).give_back(marker);
        }
        lock(&lane.context.spare_events).append(&mut contents.spare_events);
    }

    pub fn end_context(&self, context: &Context) {
        for lane in lock(&self.all).extract_if(.., |lane| ptr::eq(lane.context, context)) {
            lane.stream_is_gone.store(true, Relaxed);
            self.remove(&lane);
        }
    }

    pub fn destroy_stream(&self, stream: Handle) {
        let serial = self.destroyed_streams.fetch_add(1, Relaxed) + 1;
        for lane in self.all() {
            let is_its_own = lane.stream == stream && stream > PER_THREAD_STREAM;
            if is_its_own && !lane.stream_is_gone.swap(true, SeqCst) {
                lane.destruction.store(serial, Relaxed);
                lane.wait_until_untouched();
            }
        }
    }

    pub fn stream_checkpoint(&self, name: StreamName) -> Checkpoint {
        Checkpoint::of(lock(&self.all).iter().filter(|lane| name.matches(lane)))
    }

    pub fn context_checkpoint(&self, context: Handle) -> Checkpoint {
        Checkpoint::of(
            lock(&self.all)
                .iter()
                .filter(|lane| lane.context.handle == context),
        )
    }

    /// Nothing for an event that we did not see recorded, such as another process's.
    pub fn event_checkpoint(&self, event: Handle) -> Option<Checkpoint> {
        lock(&self.events).get(&event)?.checkpoint.clone()
    }

    /// False if another thread has recorded it meanwhile: a wait may have been for that record.
    pub fn event_is_still_at(&self, event: Handle, checkpoint: &Checkpoint) -> bool {
        let events = lock(&self.events);
        events
            .get(&event)
            .and_then(|event| event.checkpoint.as_ref())
            == Some(checkpoint)
    }

    pub fn begin_record(&self, event: Handle) {
        let mut events = lock(&self.events);
        let event = events.entry(event).or_default();
        event.checkpoint = None;
        event.is_contested = event.recorders != 0;
        event.recorders += 1;
    }

    pub fn end_record(&self, event: Handle, checkpoint: Option<Checkpoint>) {
        if let Some(event) = lock(&self.events).get_mut(&event) {
            event.recorders = event.recorders.saturating_sub(1);
            event.checkpoint = checkpoint.filter(|_| !event.is_contested);
        }
    }

    pub fn destroy_event(&self, event: Handle) {
        lock(&self.events).remove(&event);
    }

    /// Which of its kernel's launches this one was, from 1.
    pub fn launch_number(&self, launch: &Operation<Task>) -> Option<u64> {
        let Kind::Kernel(kernel) = launch.task.kind() else {
            return None;
        };
        let all = lock(&self.all);
        let of_lanes = all.iter().map(|lane| {
            let ledger = &lane.contents().ledger;
            ledger.launches_until(kernel, launch.begun)
        });
        let number = of_lanes.sum::<Option<u64>>()? + lock(&self.removed).totals.of(kernel);
        Some(number.max(1))
    }

    pub fn tally(&self) -> Tally {
        let all = lock(&self.all);
        let mut tally = lock(&self.removed).clone();
        for lane in all.iter() {
            tally.add(&lane.contents().ledger);
        }
        tally
    }
}
