//! Stubs for the implementations of a function that its one export cannot serve.

use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::preload::abi::hook::Hook;
use crate::preload::arch::THUNK_BYTES;

/// The stubs rely on this layout.
#[repr(C)]
struct Binding {
    hook: AtomicPtr<Hook>,
    real: AtomicUsize,
}

/// A static runtime takes about 70.
const THUNKS: usize = 8192;

static BINDINGS: [Binding; THUNKS] = [const {
    Binding {
        hook: AtomicPtr::new(ptr::null_mut()),
        real: AtomicUsize::new(0),
    }
}; THUNKS];

/// One stub for each binding, assembled in advance so that no executable memory is needed.
#[unsafe(naked)]
unsafe extern "C-unwind" fn thunks() {
    thunk_stubs!(BINDINGS, THUNKS, offset_of!(Hook, enter))
}

/// An address that traces a call to `hook` and makes it to `real`. Nothing if all are in use.
///
/// Takes no lock, so that a fork cannot leave one held.
pub fn thunk(hook: &'static Hook, real: usize) -> Option<usize> {
    let wanted = ptr::from_ref(hook).cast_mut();
    let index = BINDINGS.iter().position(|binding| {
        let taken = binding.real.load(Acquire);
        if taken == 0
            && binding
                .real
                .compare_exchange(0, real, AcqRel, Acquire)
                .is_ok()
        {
            binding.hook.store(wanted, Release);
            return true;
        }
        taken == real && binding.hook.load(Acquire) == wanted
    })?;
    Some(thunks as *const () as usize + index * THUNK_BYTES)
}
