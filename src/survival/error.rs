//! One open error, and what counts as getting past it.

use super::{Exception, PythonState, Uncaught};
use crate::cuda::error::{OUT_OF_MEMORY, is_startup};

/// More launches than a process makes while one of its threads is bringing it down.
pub(super) const LAUNCHES_OF_A_RECOVERY: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It killed a context.
    Fault {
        device: Option<u32>,
    },
    RefusedLaunch,
    BadOrdinal,
    /// A tolerated error that came back from a later check.
    Resurfaced,
    Hang,
    /// Any other, which is reported only if it is the verdict. Frameworks make a trial to learn
    /// something, and take another way when the answer is no.
    Tolerated {
        may_be_a_trial: bool,
    },
}

/// What a successful call did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Launch {
        device: Option<u32>,
    },
    Allocation,
    /// It queued something other than a launch, such as a copy.
    OtherWork,
    /// It chose a device, and was not just putting back one that was in use before.
    Selection,
    /// Waits and frees show nothing, because a failing program makes them too.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Success<'a> {
    pub thread: u32,
    pub api: &'static str,
    pub deed: Deed,
    pub python: PythonState,
    /// Threads that have ended and left the work to this one.
    pub predecessors: &'a [u32],
}

#[derive(Clone, Debug)]
pub struct OpenError {
    pub kind: Kind,
    pub code: i32,
    pub api: &'static str,
    pub thread: u32,
    python: PythonState,
    /// The thread works for a Python thread that waits for it, and that gets its errors.
    is_for_waiting_thread: bool,
    /// The first exception that was being handled during later work.
    raised: Option<Exception>,
    launches_in_handlers: u64,
    launches_elsewhere: u64,
}

impl OpenError {
    pub fn new(kind: Kind, code: i32, api: &'static str, thread: u32, python: PythonState) -> Self {
        Self {
            kind,
            code,
            api,
            thread,
            python,
            is_for_waiting_thread: false,
            raised: None,
            launches_in_handlers: 0,
            launches_elsewhere: 0,
        }
    }

    pub fn for_waiting_thread(mut self, is_for_waiting_thread: bool) -> Self {
        self.is_for_waiting_thread = is_for_waiting_thread;
        self
    }

    pub fn is_fault(&self) -> bool {
        matches!(self.kind, Kind::Fault { .. })
    }

    /// The program was told no about something that it had set out to do.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.kind,
            Kind::RefusedLaunch | Kind::BadOrdinal | Kind::Resurfaced
        )
    }

    pub fn may_be_a_trial(&self) -> bool {
        matches!(self.kind, Kind::Tolerated { may_be_a_trial } if may_be_a_trial)
    }

    /// Whether the exception that ends the program could clear this error.
    pub fn turns_on_uncaught_exception(&self) -> bool {
        !self.is_fault() && self.kind != Kind::Hang && !is_startup(self.code)
    }

    fn is_cleaned_up_by(&self, thread: u32, python: &PythonState) -> bool {
        python.handles_exception_since(&self.python)
            || thread == self.thread && python.has_left_main_module_since(&self.python)
    }

    pub(super) fn is_settled_by(&mut self, success: &Success) -> bool {
        let is_own = success.thread == self.thread
            || self.is_for_waiting_thread && success.python.has_frames
            || success.predecessors.contains(&self.thread);
        // More work can be queued behind work that is stuck.
        if self.kind == Kind::Hang {
            return is_own && success.api == self.api;
        }
        let launches = u64::from(matches!(success.deed, Deed::Launch { .. }));
        if self.is_cleaned_up_by(success.thread, &success.python) {
            if is_own {
                self.raised = self.raised.or(success.python.handling);
                self.launches_in_handlers += launches;
            }
            return false;
        }
        self.launches_elsewhere += launches;
        is_own && self.is_answered_by(success) || self.launches_elsewhere >= LAUNCHES_OF_A_RECOVERY
    }

    fn is_answered_by(&self, success: &Success) -> bool {
        let carries_on = matches!(success.deed, Deed::Allocation | Deed::OtherWork);
        match (self.kind, success.deed) {
            (Kind::Fault { device }, deed) => deed == Deed::Launch { device },
            (_, Deed::Launch { .. }) => true,
            (Kind::BadOrdinal, deed) => carries_on || deed == Deed::Selection,
            (Kind::Tolerated { may_be_a_trial }, deed) => {
                success.api == self.api
                    || deed == Deed::Allocation && self.code == OUT_OF_MEMORY
                    || carries_on && may_be_a_trial
            }
            // A program that ignores a refused launch goes on to copy its output.
            (Kind::RefusedLaunch | Kind::Resurfaced | Kind::Hang, _) => false,
        }
    }

    pub(super) fn is_superseded_by(&self, next: &Self) -> bool {
        self.is_refusal()
            && next.is_refusal()
            && self.thread == next.thread
            && !self.is_cleaned_up_by(next.thread, &next.python)
    }

    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        earlier.is_refusal()
            && self.code == earlier.code
            && earlier.is_cleaned_up_by(self.thread, &self.python)
    }

    /// Whether this tolerated error is a better verdict than the refusal before it.
    pub(super) fn outweighs(&self, refusal: &Self) -> bool {
        let stops_work = is_startup(self.code) || self.code == OUT_OF_MEMORY;
        self.code != refusal.code
            && !self.may_be_a_trial()
            && (stops_work || !refusal.is_cleaned_up_by(self.thread, &self.python))
    }

    pub(super) fn is_unrelated_to(&self, uncaught: &Uncaught, main_thread: u32) -> bool {
        // A worker's error can make the main thread raise anything at all.
        if self.thread != main_thread && !self.is_for_waiting_thread
            || !self.turns_on_uncaught_exception()
        {
            return false;
        }
        match self.raised {
            None => uncaught.is_pythons_own(),
            Some(raised) if uncaught.causes.contains(&raised) => false,
            // The handler either broke down, or is where the program did its real work.
            Some(raised) if uncaught.contexts.contains(&raised) => {
                self.launches_in_handlers >= LAUNCHES_OF_A_RECOVERY
            }
            Some(_) => true,
        }
    }
}
