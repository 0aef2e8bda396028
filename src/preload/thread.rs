//! Each thread's own state, which the hot path reaches without a lock.
//!
//! Rust's thread-local destructors are avoided: registering one takes the loader's lock, and exit
//! handlers call CUDA after they have run. A pthread key frees the state instead.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use super::fork::Leaked;
use super::recorder::Recorder;
use super::{guard, state};

/// A thread with less stack left than this runs our code on a stack of ours.
const LEAST_ROOM: usize = 64 << 10;
const SPARE_STACK_BYTES: usize = 512 << 10;

/// What a hooked call keeps in its frame while it is in progress.
pub const IN_PROGRESS: u64 = u64::from_ne_bytes(*b"in call.");

// `std` registers the destructors of its own thread-locals with this glibc function, which waits
// for the loader's lock. A constructor that holds that lock may be waiting for the thread. So this
// library has a private one that does nothing, at the cost of a few bytes for a thread that reports.
#[cfg(interpose)]
std::arch::global_asm!(
    ".pushsection .text.__cxa_thread_atexit_impl, \"ax\", @progbits",
    ".weak __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl",
    ".type __cxa_thread_atexit_impl, @function",
    "__cxa_thread_atexit_impl:",
    "xor eax, eax",
    "ret",
    ".popsection",
);

/// How far into CUDA the thread is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Program,
    Runtime,
    Driver,
    /// In our own code, whose calls are never traced.
    Tracer,
}

pub struct Thread {
    depth: Cell<Depth>,
    /// The address of the [`IN_PROGRESS`] of the call that set the depth.
    frame: Cell<usize>,
    stack_end: Cell<Option<usize>>,
    recorder: Cell<*mut Recorder>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { depth: Cell::new(Depth::Program), frame: Cell::new(0), stack_end: Cell::new(None), recorder: Cell::new(ptr::null_mut()) }
    };
}

/// Restores the depth when a call returns, throws, or its thread is cancelled.
pub struct Nested<'a> {
    thread: &'a Thread,
    depth: Depth,
    frame: usize,
}

impl Drop for Nested<'_> {
    #[inline]
    fn drop(&mut self) {
        self.thread.depth.set(self.depth);
        self.thread.frame.set(self.frame);
    }
}

#[inline]
pub fn with<T>(work: impl FnOnce(&Thread) -> T) -> T {
    THREAD.with(work)
}

impl Thread {
    /// `frame` is the address of the new call's [`IN_PROGRESS`].
    #[inline]
    pub fn depth(&self, frame: usize) -> Depth {
        if matches!(self.depth.get(), Depth::Runtime | Depth::Driver) && self.has_left_call(frame) {
            self.depth.set(Depth::Program);
        }
        self.depth.get()
    }

    /// A `longjmp` out of a call skips [`Nested`]. That shows when the new call is not deeper in
    /// the same stack, or when the old one's frame has been written over.
    #[inline]
    fn has_left_call(&self, frame: usize) -> bool {
        const DEEPEST_NESTING: usize = 256 << 10;
        let outer = self.frame.get();
        // SAFETY: the address was in a stack, and lies a little above the live end of this one.
        !(1..DEEPEST_NESTING).contains(&outer.wrapping_sub(frame))
            || unsafe { (outer as *const u64).read_volatile() } != IN_PROGRESS
    }

    /// A thread may have as little as 12 KB, and the program has its own use for that.
    #[inline]
    pub fn with_room<T>(&self, work: impl FnOnce() -> T) -> T {
        let end = self
            .stack_end
            .get()
            .unwrap_or_else(|| self.find_stack_end());
        if (&raw const end).addr().wrapping_sub(end) < LEAST_ROOM {
            return on_spare_stack(work);
        }
        work()
    }

    /// 0 for the main thread, whose stack is large and is slow to ask about.
    #[cold]
    fn find_stack_end(&self) -> usize {
        let (mut end, mut bytes) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only once they have been filled in.
        unsafe {
            let mut attributes = std::mem::zeroed();
            if id() != std::process::id()
                && libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0
            {
                libc::pthread_attr_getstack(&attributes, &mut end, &mut bytes);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        self.stack_end.set(Some(end.addr()));
        end.addr()
    }

    #[inline]
    pub fn enter(&self, depth: Depth, frame: usize) -> Nested<'_> {
        Nested {
            thread: self,
            depth: self.depth.replace(depth),
            frame: self.frame.replace(frame),
        }
    }

    /// Runs our own code. Nothing if it panics, if tracing is off, or if it is already running.
    #[inline]
    pub fn trace<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        if self.depth.get() == Depth::Tracer || !guard::is_tracing() {
            return None;
        }
        let _nested = self.enter(Depth::Tracer, self.frame.get());
        guard::keeping_errno(|| guard::catching(|| self.with_room(work)))
    }

    #[inline]
    pub fn record<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        self.trace(|| {
            if self.recorder.get().is_null() {
                self.start();
            }
            // SAFETY: the box is this thread's alone, and `trace` does not nest.
            work(unsafe { &mut *self.recorder.get() })
        })
    }

    #[cold]
    fn start(&self) {
        static KEY: Leaked<Option<libc::pthread_key_t>> = Leaked::new();
        let recorder =
            guard::uncancellable(|| Box::into_raw(Box::new(Recorder::new(state::get(), id()))));
        self.recorder.set(recorder);
        let key = KEY.get_or_make(|| {
            let mut key = 0;
            // SAFETY: the pointer is to a live key, and the library is never unloaded.
            (unsafe { libc::pthread_key_create(&mut key, Some(finish)) } == 0).then_some(key)
        });
        if let Some(key) = key {
            // SAFETY: the key exists. Any value but null makes `finish` run.
            unsafe { libc::pthread_setspecific(*key, recorder.cast()) };
        }
    }
}

#[cold]
#[inline(never)]
fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(SPARE_STACK_BYTES, work)
}

unsafe extern "C" fn finish(_: *mut c_void) {
    with(|thread| {
        thread.trace(|| {
            let recorder = thread.recorder.replace(ptr::null_mut());
            if !recorder.is_null() {
                // SAFETY: the box came from `start`, and is no longer reachable.
                drop(unsafe { Box::from_raw(recorder) });
            }
        })
    });
}

/// The kernel's id for this thread.
pub fn id() -> u32 {
    // SAFETY: the call takes no arguments. glibc has had a wrapper only since 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn after_fork() {
    with(|thread| thread.recorder.set(ptr::null_mut()));
}
