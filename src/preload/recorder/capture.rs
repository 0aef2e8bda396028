//! Keeps our own stream operations clear of the program's graph captures, which they would
//! invalidate or become part of.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::lane::Lane;
use super::lanes::Lanes;
use crate::config::Mode;
use crate::preload::clock;
use crate::preload::driver::{Driver, Restore};
use crate::preload::hooks::request::Handle;

/// The two sides of the gate hold it only for one quick driver call.
const PATIENCE: Duration = Duration::from_millis(100);
/// Giving up on this side could spoil the capture, so it outlasts a thread that has lost its core.
const STARTING_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Captures {
    open: AtomicUsize,
    starting: AtomicUsize,
    /// Counts the captures ever started.
    epoch: AtomicUsize,
    /// Calls of ours that any capture would forbid, on a driver with no relaxed mode.
    unexempt: AtomicUsize,
}

/// Keeps a lane's flag up for as long as it lives.
struct Touching<'a>(&'a AtomicBool);

impl Drop for Touching<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// Counts one thread for as long as it lives.
pub struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(counter: &'a AtomicUsize) -> Self {
        counter.fetch_add(1, SeqCst);
        Self(counter)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Not capturing, as of this epoch.
    Clear(usize),
    Capturing,
    /// The legacy stream during a blocking stream's capture, or a driver that will not say.
    Unsafe,
}

/// The means to make the calls that a capture forbids on every thread: queries, waits and
/// allocations.
pub struct Exemption<'a> {
    captures: &'a Captures,
    relaxed: Option<Restore<'a>>,
}

impl Exemption<'_> {
    /// False while [`Self::call`] would decline.
    #[inline(always)]
    pub fn applies(&self) -> bool {
        self.relaxed.is_some() || !self.captures.any_open()
    }

    /// Where the driver has no relaxed mode, `call` runs only if no capture is open, and none
    /// starts meanwhile.
    #[inline(always)]
    pub fn call<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let _counted = (self.relaxed.is_none()).then(|| Counted::new(&self.captures.unexempt));
        self.applies().then(call)
    }
}

impl Captures {
    #[inline(always)]
    pub fn exemption<'a>(&'a self, driver: &'a Driver) -> Exemption<'a> {
        Exemption {
            captures: self,
            relaxed: driver.relax().ok(),
        }
    }

    #[inline]
    pub fn any_open(&self) -> bool {
        self.starting.load(SeqCst) != 0 || self.open.load(SeqCst) != 0
    }

    /// Asks the driver, because streams also join captures through event waits.
    #[inline(always)]
    pub fn status(&self, driver: &Driver, stream: Handle) -> Status {
        let epoch = self.epoch.load(SeqCst);
        match driver.capture_status(stream) {
            Ok(0) => Status::Clear(epoch),
            Ok(_) => Status::Capturing,
            Err(_) if self.any_open() => Status::Unsafe,
            Err(_) => Status::Clear(epoch),
        }
    }

    /// Without asking the driver unless a capture is known to be open.
    #[inline(always)]
    pub fn presumed_status(&self, driver: &Driver, stream: Handle) -> Status {
        let epoch = self.epoch.load(SeqCst);
        if self.any_open() {
            self.status(driver, stream)
        } else {
            Status::Clear(epoch)
        }
    }

    /// A mode that puts something of ours on the stream must be sure.
    #[inline(always)]
    pub fn status_in(&self, mode: Mode, driver: &Driver, stream: Handle) -> Status {
        match mode {
            Mode::Async => self.presumed_status(driver, stream),
            Mode::Sync | Mode::Markers => self.status(driver, stream),
        }
    }

    /// Runs `touch` only if no capture has come to affect the stream since `status` was learnt, and
    /// keeps any from starting meanwhile.
    #[inline(always)]
    pub fn if_clear<T>(
        &self,
        driver: &Driver,
        lane: &Lane,
        status: Status,
        touch: impl FnOnce() -> T,
    ) -> Option<T> {
        let Status::Clear(epoch) = status else {
            return None;
        };
        let _touching = clock::poll(
            PATIENCE,
            #[inline(always)]
            || {
                lane.is_touching.store(true, SeqCst);
                Some(Touching(&lane.is_touching)).filter(|_| self.starting.load(SeqCst) == 0)
            },
        )?;
        if epoch == self.epoch.load(SeqCst) || self.is_still_clear(driver, lane.stream) {
            return Some(touch());
        }
        None
    }

    #[cold]
    fn is_still_clear(&self, driver: &Driver, stream: Handle) -> bool {
        matches!(self.status(driver, stream), Status::Clear(_))
    }

    /// The result must live until the program's call has returned.
    pub fn starting(&self, lanes: &Lanes) -> Counted<'_> {
        let starting = Counted::new(&self.starting);
        // A lane that is added or seen idle from here on will find that a capture is starting.
        let mut busy = lanes.all();
        clock::poll(STARTING_PATIENCE, || {
            busy.retain(|lane| lane.is_touching.load(SeqCst));
            (busy.is_empty() && self.unexempt.load(SeqCst) == 0).then_some(())
        });
        starting
    }

    pub fn started(&self) {
        self.open.fetch_add(1, SeqCst);
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn ended(&self) {
        let _ = self
            .open
            .fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1));
    }
}
