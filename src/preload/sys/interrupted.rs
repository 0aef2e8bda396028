//! Tells whether a thread may have been stopped inside `malloc`, where we must not allocate.
//!
//! The signal mask cannot tell: a handler may block every signal or none, and so may a thread.

use std::ffi::{c_int, c_void};
use std::ops::{ControlFlow, Range};

use super::object;
use super::sync::Leaked;

/// Bounds a walk over damaged unwinding tables.
const MOST_FRAMES: usize = 4096;

struct Spans {
    ours: Range<usize>,
    /// A library that replaces `malloc`. glibc's own never calls an `abort` that we could see.
    allocator: Range<usize>,
}

static SPANS: Leaked<Spans> = Leaked::new();

/// Done in advance, since the questions below may neither allocate nor lock.
pub fn prepare() {
    let span = |address: usize, other: usize| {
        let is_apart = |object: object::Object| !object.is_program() && !object.contains(other);
        object::containing(address, |object| object.span().filter(|_| is_apart(object)))
            .flatten()
            .unwrap_or_default()
    };
    let in_glibc = libc::gnu_get_libc_version as *const () as usize;
    SPANS.offer(Spans {
        ours: span(prepare as *const () as usize, in_glibc),
        allocator: span(libc::malloc as *const () as usize, in_glibc),
    });
}

/// False until [`prepare`] has run.
pub fn is_our_code(address: usize) -> bool {
    SPANS
        .get()
        .is_some_and(|spans| spans.ours.contains(&address))
}

pub fn is_in_signal_handler() -> bool {
    // An alternate stack may be too small to unwind on.
    is_on_signal_stack()
        || walk(|_, was_interrupted| match was_interrupted {
            true => ControlFlow::Break(true),
            false => ControlFlow::Continue(()),
        })
}

/// Allocators abort, with their locks held, when they find the heap damaged.
pub fn is_called_by_allocator() -> bool {
    SPANS.get().is_some_and(|spans| {
        walk(|address, _| match spans.ours.contains(&address) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(spans.allocator.contains(&address)),
        })
    })
}

fn is_on_signal_stack() -> bool {
    // SAFETY: zeros are a valid `stack_t`, and the call only fills it in.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut stack) == 0
            && stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

/// The first answer that `visit` gives, going outwards, or else false. It gets each frame's address
/// and whether a signal interrupted it, which the backtrace crate does not tell.
fn walk(mut visit: impl FnMut(usize, bool) -> ControlFlow<bool>) -> bool {
    type Visitor<'a> = &'a mut dyn FnMut(usize, bool) -> bool;
    type Step = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: Step, visitor: *mut c_void) -> c_int;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }
    unsafe extern "C" fn step(frame: *mut c_void, visitor: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 5;
        let mut was_interrupted = 0;
        // SAFETY: the frame is the unwinder's, and `visitor` is the one passed below.
        let (address, visitor) = unsafe {
            (
                _Unwind_GetIPInfo(frame, &mut was_interrupted),
                &mut *visitor.cast::<Visitor>(),
            )
        };
        if visitor(address, was_interrupted != 0) {
            GO_ON
        } else {
            STOP
        }
    }

    let (mut answer, mut frames) = (None, 0);
    let mut visitor: Visitor = &mut |address, was_interrupted| {
        answer = visit(address, was_interrupted).break_value();
        frames += 1;
        answer.is_none() && frames < MOST_FRAMES
    };
    // SAFETY: `step` matches the callback type, and `visitor` outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut visitor).cast()) };
    answer == Some(true)
}
