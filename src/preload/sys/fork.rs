//! What a forked child keeps. Other threads vanish in it with whatever locks they held, so it leaks
//! the old state and starts afresh.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{clock, thread};
use crate::preload::failure::coverage;
use crate::preload::model::{registry, startup, state};
use crate::preload::stack::python;
use crate::preload::static_runtime;

/// A value that is made at first use and never freed. Making it takes no lock.
pub struct Leaked<T>(AtomicPtr<T>);

impl<T: Sync> Leaked<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Stores `value` unless another thread got there first. Says whether it did.
    pub fn offer(&self, value: T) -> (&'static T, bool) {
        let fresh = Box::into_raw(Box::new(value));
        // SAFETY: the winner is a leaked box, and a loser was never shared.
        unsafe {
            match self
                .0
                .compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire)
            {
                Ok(_) => (&*fresh, true),
                Err(winner) => {
                    drop(Box::from_raw(fresh));
                    (&*winner, false)
                }
            }
        }
    }

    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| self.offer(make()).0)
    }

    pub fn forget(&self) {
        self.0.store(ptr::null_mut(), Release);
    }
}

/// A table that a child inherits, unless another thread was changing it during the fork.
pub struct Inherited<T>(Leaked<Mutex<T>>);

impl<T: Default + Send + 'static> Inherited<T> {
    pub const fn new() -> Self {
        Self(Leaked::new())
    }

    pub fn lock(&self) -> MutexGuard<'static, T> {
        lock(self.0.get_or_make(Mutex::default))
    }

    pub fn after_fork(&self) {
        if self.0.get().is_some_and(|table| table.try_lock().is_err()) {
            self.0.forget();
        }
    }
}

/// `std`'s mutex is a bare futex, whereas `parking_lot`'s has a global table that a fork can leave
/// locked. Poison means that tracing is already off.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static FORKING: AtomicUsize = AtomicUsize::new(0);
static HOLDING_OFF: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_HOLDING_OFF: Cell<bool> = const { Cell::new(false) };
}

/// Bounded, so that a mistake here costs a delay and never a deadlock.
const PATIENCE: Duration = Duration::from_secs(2);

/// Delays forks while we walk the loader's list. glibc does not reset that list's lock in a child,
/// whose next `dlopen` would hang.
pub fn hold_off() -> impl Drop {
    struct Held {
        is_nested: bool,
    }
    impl Drop for Held {
        fn drop(&mut self) {
            IS_HOLDING_OFF.set(self.is_nested);
            let _ = HOLDING_OFF.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }
    let enter = || {
        HOLDING_OFF.fetch_add(1, SeqCst);
        Held {
            is_nested: IS_HOLDING_OFF.replace(true),
        }
    };
    // A fork that has begun is already waiting for a thread that holds it off.
    let try_enter = || Some(enter()).filter(|held| held.is_nested || FORKING.load(SeqCst) == 0);
    // Longer than the fork's own wait, so as not to start walking just as it goes ahead.
    clock::poll(PATIENCE * 2, try_enter).unwrap_or_else(enter)
}

pub fn watch() {
    extern "C" fn prepare() {
        FORKING.fetch_add(1, SeqCst);
        clock::poll(PATIENCE, || (HOLDING_OFF.load(SeqCst) == 0).then_some(()));
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKING.store(0, SeqCst);
        HOLDING_OFF.store(0, SeqCst);
        state::after_fork();
        thread::after_fork();
        registry::after_fork();
        startup::after_fork();
        coverage::after_fork();
        static_runtime::TRAMPOLINES.after_fork();
        python::reset_after_fork();
    }
    // SAFETY: the handlers take no arguments, and the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}
