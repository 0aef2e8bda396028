//! Keeps forks and our walks of the loader's list apart.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::clock;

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

/// Before a fork, in the thread that makes it.
pub extern "C" fn begin() {
    FORKING.fetch_add(1, SeqCst);
    clock::poll(PATIENCE, || (HOLDING_OFF.load(SeqCst) == 0).then_some(()));
}

pub extern "C" fn end_in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

pub fn end_in_child() {
    FORKING.store(0, SeqCst);
    HOLDING_OFF.store(0, SeqCst);
}
