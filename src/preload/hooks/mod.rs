//! The C edge of every CUDA call.
//!
//! All hooked functions take only integer-class arguments. So one entry point serves them all: it
//! forwards the six argument registers and eight stack words untouched, which is right for every
//! version of every function, and [`table`] says what the words mean. A stub in front of it names
//! the hook and the real function in vector registers, which none of these functions uses.

mod dlclose;
pub mod dlsym;
mod entry;
pub mod exit;
mod fast_path;
mod intercept;
pub mod on_load;
mod table;
mod wrap;

use std::arch::naked_asm;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

pub use table::HOOKS;

use crate::preload::abi::request::{Handle, LEGACY_STREAM, PER_THREAD_STREAM, Request};

/// Enough for the longest, `cuIpcOpenMemHandle`, whose 64-byte argument goes on the stack.
pub type Words = [usize; 14];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Driver,
    Runtime,
}

pub struct Hook {
    pub name: &'static str,
    pub layer: Layer,
    /// A null stream means the thread's own, not the legacy one.
    pub per_thread: bool,
    /// What the exported symbol calls; 0 until it is known.
    pub real: AtomicUsize,
    export: unsafe extern "C-unwind" fn(),
    enter: entry::Entry,
    decode: unsafe fn(&Words, &mut Request),
}

impl Hook {
    pub fn export(&self) -> usize {
        self.export as usize
    }

    pub fn is_bound(&self) -> bool {
        self.real.load(Acquire) != 0
    }

    /// What a null stream stands for.
    #[inline]
    pub fn stream(&self, stream: Handle) -> Handle {
        match stream {
            0 if self.per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            _ => stream,
        }
    }

    /// The name as it is written in source code, with no suffix for version or stream.
    pub fn api(&self) -> &'static str {
        let name = self.name.trim_start_matches('_');
        name.split_once('_').map_or(name, |(api, _suffixes)| api)
    }

    /// `cuGetProcAddress` knows `cuGraphInstantiateWithFlags` by a shorter name too.
    pub fn is_form_of(&self, api: &[u8]) -> bool {
        self.name.as_bytes().starts_with(api)
    }

    pub fn makes_context(&self) -> bool {
        matches!(self.api(), "cuDevicePrimaryCtxRetain" | "cuCtxCreate")
    }

    pub fn launches(&self) -> bool {
        self.name.contains("Launch") && !self.name.contains("HostFunc")
    }
}

pub fn named(name: &[u8]) -> Option<&'static Hook> {
    if !name.starts_with(b"cu") && !name.starts_with(b"__cuda") {
        return None;
    }
    HOOKS
        .iter()
        .copied()
        .find(|hook| hook.name.as_bytes() == name)
}

#[repr(C)]
struct Binding {
    hook: AtomicPtr<Hook>,
    real: AtomicUsize,
}

/// A static runtime takes about 70.
const THUNKS: usize = 8192;
const THUNK_BYTES: usize = 16;

static BINDINGS: [Binding; THUNKS] = [const {
    Binding {
        hook: AtomicPtr::new(ptr::null_mut()),
        real: AtomicUsize::new(0),
    }
}; THUNKS];

/// One stub for each binding, assembled in advance so that no executable memory is needed.
#[unsafe(naked)]
unsafe extern "C-unwind" fn thunks() {
    naked_asm!(
        ".set cudatrace_thunk, 0",
        ".rept {count}",
        "lea rax, [rip + {bindings} + cudatrace_thunk * {binding_bytes}]",
        // A jump with a 32-bit distance, spelled out so that all stubs have the same length.
        ".byte 0xe9",
        ".long 2f - . - 4",
        ".long 0xcccccccc",
        ".set cudatrace_thunk, cudatrace_thunk + 1",
        ".endr",
        "2:",
        "movq xmm1, [rax + {real}]",
        "mov rax, [rax + {hook}]",
        "movq xmm0, rax",
        "jmp [rax + {enter}]",
        count = const THUNKS,
        binding_bytes = const size_of::<Binding>(),
        bindings = sym BINDINGS,
        hook = const offset_of!(Binding, hook),
        real = const offset_of!(Binding, real),
        enter = const offset_of!(Hook, enter),
    )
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
