//! Shared values and locks that survive a fork, in which other threads vanish with whatever they
//! held.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// An optional reference to a value that is never freed. Setting it takes no lock.
pub struct Leaked<T>(AtomicPtr<T>);

impl<T: Sync> Default for Leaked<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Sync> Leaked<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or came from a `&'static T`.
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

    #[inline]
    pub fn set(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Release);
    }

    #[inline]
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
