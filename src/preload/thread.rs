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
    /// Where on the stack the depth was set.
    frame: Cell<usize>,
    recorder: Cell<*mut Recorder>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { depth: Cell::new(Depth::Program), frame: Cell::new(0), recorder: Cell::new(ptr::null_mut()) }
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
    /// `frame` is an address in the caller's frame. A `longjmp` out of a call skips [`Nested`],
    /// but a call from no deeper in the stack shows that it is over.
    #[inline]
    pub fn depth(&self, frame: usize) -> Depth {
        if self.depth.get() != Depth::Tracer && frame >= self.frame.get() {
            self.depth.set(Depth::Program);
        }
        self.depth.get()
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
        guard::keeping_errno(|| guard::catching(work))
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
