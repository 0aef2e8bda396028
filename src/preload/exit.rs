//! The end of the process: reports what it failed to recover from, and completes its files.
//!
//! No call is made to the driver here, and no signal is taken. `abort` and `_exit` skip the exit
//! handlers, so they are hooked.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::guard::{self, BlockedSignals};
use super::loader::dlsym::system_lookup;
use super::state::{self, State};
use super::{failure, receipt, thread};
use crate::trace::Trigger;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Exit(i32),
    Abort,
}

pub fn watch() {
    unsafe extern "C" {
        /// Unlike `atexit`, it passes the status.
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        end(Ending::Exit(status & 0xff));
    }
    // SAFETY: the handler has the right type, and the library is never unloaded.
    unsafe { on_exit(exiting, std::ptr::null_mut()) };
}

/// Done at start-up, because the hooks may run in a signal handler or a child of `vfork`.
pub fn find_real_functions() {
    NEXT_ABORT.get();
    NEXT_ASSERT.get();
    NEXT_EXIT.get();
}

fn end(ending: Ending) {
    // A child of `vfork` shares our memory, and has another pid.
    let Some(state) = state::existing().filter(|state| state.pid == std::process::id()) else {
        return;
    };
    state.watchdog.stop();
    if !is_in_signal_handler() {
        thread::with(|thread| thread.trace(|| guard::heavy(|| conclude(state, ending))));
    }
}

/// A handler may have interrupted `malloc`, so nothing can be done in one. It runs with its own
/// signal blocked, whereas a thread that shuns signals blocks all the usual ones.
fn is_in_signal_handler() -> bool {
    use libc::{
        SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM,
        SIGUSR1, SIGUSR2,
    };
    let mask = BlockedSignals::only(&[]);
    let handled = [
        SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGTERM,
        SIGUSR1, SIGUSR2,
    ];
    handled
        .into_iter()
        .filter(|signal| mask.was_blocked(*signal))
        .count()
        == 1
}

fn conclude(state: &State, ending: Ending) {
    let Some(mut reporter) = failure::reporter(state) else {
        return;
    };
    match ending {
        Ending::Exit(status) => reporter.trace.process.exit_status = Some(status),
        Ending::Abort => reporter.trace.process.aborted = true,
    }
    let is_hang = |trigger| matches!(trigger, Trigger::HangRequest | Trigger::HangTimeout);
    let last = reporter
        .trace
        .failures
        .iter()
        .rfind(|failure| !is_hang(failure.trigger));
    let last = last.map(|failure| (failure.time_us, failure.error.code));
    // What has been reported explains the failure, unless something else went wrong afterwards.
    let unexplained = match last {
        _ if ending == Ending::Exit(0) || reporter.has_seen_fault => None,
        None => state
            .tolerated
            .take_likeliest(state)
            .or_else(|| failure::silent_failure(state, &mut reporter)),
        Some((time_us, code)) => state
            .tolerated
            .take_likeliest(state)
            .filter(|later| later.failure.time_us > time_us && later.failure.error.code != code),
    };
    match unexplained {
        Some(incident) => reporter.publish(state, incident),
        None => reporter.save(state),
    }
    if let Some(log) = &state.call_log {
        log.flush(state);
    }
    receipt::leave(state, &reporter, true);
}

/// The definition after ours, of a function that glibc always has.
struct Next(&'static CStr, AtomicUsize);

static NEXT_ABORT: Next = Next(c"abort", AtomicUsize::new(0));
static NEXT_ASSERT: Next = Next(c"__assert_fail", AtomicUsize::new(0));
static NEXT_EXIT: Next = Next(c"_exit", AtomicUsize::new(0));

impl Next {
    fn get(&self) -> usize {
        if self.1.load(Relaxed) == 0 {
            self.1.store(
                system_lookup(libc::RTLD_NEXT, self.0, None).unwrap_or(0),
                Relaxed,
            );
        }
        self.1.load(Relaxed)
    }
}

#[cfg_attr(interpose, unsafe(no_mangle))]
pub extern "C-unwind" fn abort() -> ! {
    end(Ending::Abort);
    // SAFETY: the address is that of `abort`.
    unsafe { transmute::<usize, extern "C-unwind" fn() -> !>(NEXT_ABORT.get())() }
}

/// glibc's own call from here to `abort` cannot be interposed.
#[cfg_attr(interpose, unsafe(no_mangle))]
pub unsafe extern "C-unwind" fn __assert_fail(
    text: *const c_char,
    file: *const c_char,
    line: c_uint,
    function: *const c_char,
) -> ! {
    type AssertFail =
        unsafe extern "C-unwind" fn(*const c_char, *const c_char, c_uint, *const c_char) -> !;
    end(Ending::Abort);
    // SAFETY: the address is that of `__assert_fail`, and the arguments are its caller's.
    unsafe { transmute::<usize, AssertFail>(NEXT_ASSERT.get())(text, file, line, function) }
}

#[cfg_attr(interpose, unsafe(no_mangle))]
pub extern "C" fn _exit(status: c_int) -> ! {
    end(Ending::Exit(status & 0xff));
    // SAFETY: the address is that of `_exit`.
    unsafe { transmute::<usize, extern "C" fn(c_int) -> !>(NEXT_EXIT.get())(status) }
}

#[cfg_attr(interpose, unsafe(no_mangle))]
#[allow(non_snake_case)]
pub extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
