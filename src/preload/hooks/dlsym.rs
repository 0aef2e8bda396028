//! The `dlsym` hook.
//!
//! `RTLD_NEXT` and `RTLD_DEFAULT` depend on the return address, so every look-up that is not ours
//! leaves by a jump, with the stack as the caller left it. That path neither allocates nor locks:
//! allocators call `dlsym` while they start up.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Hook, wrap};
use crate::preload::abi::resolve;
use crate::preload::hooks;
use crate::preload::sys::{guard, interrupted, object};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

static WAS_ASKED_FOR_CUDA: AtomicBool = AtomicBool::new(false);

// In unit tests it is not exported, and would be dropped along with its label.
#[cfg(not(interpose))]
#[used]
static KEPT: Dlsym = dlsym;

#[unsafe(naked)]
#[cfg_attr(interpose, unsafe(no_mangle))]
pub unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        own_label!(dlsym),
        ".cfi_startproc",
        "mov rdx, [rsp]", // the caller, as a third argument for `route`
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "push rsi",
        ".cfi_adjust_cfa_offset 8",
        "push rax", // aligns the stack
        ".cfi_adjust_cfa_offset 8",
        "call {route}",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "pop rsi",
        ".cfi_adjust_cfa_offset -8",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "mov rdx, [rsp]", // the caller, as a third argument for `look_up_hooked`
        "jmp rax",
        ".cfi_endproc",
        route = sym route,
    )
}

/// The function that should answer this look-up.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char, caller: usize) -> usize {
    if name.is_null() {
        return next() as usize;
    }
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    // Our `std` asks for this when it starts a thread, and can do without. Asking the loader would
    // clear the program's `dlerror`, and wait for any constructor that is running.
    if name == b"__pthread_get_minstack" && interrupted::is_our_code(caller) {
        return find_nothing as *const () as usize;
    }
    let Some(hook) = hooks::named(name).filter(|_| guard::is_tracing()) else {
        return next() as usize;
    };
    if handle != libc::RTLD_NEXT {
        return look_up_hooked as *const () as usize;
    }
    // Whoever asks for the next definition is an interposer, and already has its place in line.
    match guard::catching_with_errno(|| resolve::only_ours_follows(caller, hook)) {
        Some(true) => look_up_past_us as *const () as usize,
        _ => next() as usize,
    }
}

extern "C" fn find_nothing() -> *mut c_void {
    std::ptr::null_mut()
}

unsafe extern "C" fn look_up_past_us(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the caller's own arguments. A tail call would start from the caller.
    std::hint::black_box(unsafe { next()(handle, name) })
}

unsafe extern "C" fn look_up_hooked(
    handle: *mut c_void,
    name: *const c_char,
    caller: usize,
) -> *mut c_void {
    WAS_ASKED_FOR_CUDA.store(true, Relaxed);
    // SAFETY: these are the caller's own arguments to `dlsym`.
    let (found, hook) = unsafe {
        (
            next()(handle, name),
            hooks::named(CStr::from_ptr(name).to_bytes()),
        )
    };
    let Some(hook) = hook.filter(|_| !found.is_null()) else {
        return found;
    };
    let choose = || {
        substitute(
            hook,
            found as usize,
            (handle == libc::RTLD_DEFAULT).then_some(caller),
        )
    };
    match guard::catching_with_errno(choose) {
        None => found,
        Some(Some(wrapper)) => wrapper as *mut c_void,
        Some(None) => {
            // SAFETY: a look-up that fails, as the caller's would have, so that `dlerror` is set.
            let missing = unsafe { system()(libc::RTLD_NEXT, name) };
            // A tail call would make the look-up start from the caller and find us again.
            std::hint::black_box(missing)
        }
    }
}

/// Nothing when only our own export made the look-up succeed.
fn substitute(hook: &'static Hook, found: usize, default_scope_of: Option<usize>) -> Option<usize> {
    if found != hook.export() {
        // An interposer ahead of us stays ahead: it passes the call on to our export.
        if default_scope_of.is_some() && !resolve::is_bound_to_us(hook) {
            return Some(found);
        }
        return Some(wrap::wrapper(hook, found));
    }
    // SAFETY: the caller is running, so it stays loaded.
    let real = match default_scope_of.and_then(|caller| unsafe { object::pinned(caller) }) {
        Some(caller) => resolve::for_caller(caller, hook, None),
        None => resolve::global(hook, None),
    };
    real.map(|real| wrap::wrapper(hook, real))
}

fn cached(cell: &AtomicUsize, find: impl FnOnce() -> *mut c_void) -> Dlsym {
    let mut address = cell.load(Relaxed);
    if address == 0 {
        address = find() as usize;
        cell.store(address, Relaxed);
    }
    // SAFETY: both callers find a `dlsym`, and every x86-64 glibc has one.
    unsafe { transmute::<usize, Dlsym>(address) }
}

/// glibc's own `dlsym`. Its oldest version is still exported wherever the function now lives.
fn system() -> Dlsym {
    static SYSTEM: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the arguments are C strings.
    cached(&SYSTEM, || unsafe {
        std::hint::black_box(libc::dlvsym(
            libc::RTLD_NEXT,
            c"dlsym".as_ptr(),
            c"GLIBC_2.2.5".as_ptr(),
        ))
    })
}

/// The `dlsym` after ours, which may be a shim that enforces GPU quotas.
fn next() -> Dlsym {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the argument is a C string.
    cached(&NEXT, || unsafe {
        std::hint::black_box(system()(libc::RTLD_NEXT, c"dlsym".as_ptr()))
    })
}

pub fn address() -> usize {
    own_address!(dlsym);
    own_address as *const () as usize
}

/// The `dlsym` that the loader gives to every ordinary caller.
fn first() -> usize {
    static FIRST: AtomicUsize = AtomicUsize::new(0);
    let find = || resolve::ahead_of_us(b"dlsym").unwrap_or(address()) as *mut c_void;
    cached(&FIRST, find) as usize
}

/// glibc's `dlsym`, if ours is its only wrapper.
pub fn only_other() -> Option<usize> {
    let system = system() as usize;
    (first() == address() && next() as usize == system).then_some(system)
}

/// A wrapper ahead of ours that has never passed on a look-up of CUDA.
pub fn silent_wrapper_ahead() -> Option<usize> {
    Some(first()).filter(|first| *first != address() && !WAS_ASKED_FOR_CUDA.load(Relaxed))
}

/// The definition after ours, of a function that glibc always has.
pub struct Next(&'static CStr, AtomicUsize);

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicUsize::new(0))
    }

    pub fn get(&self) -> usize {
        if self.1.load(Relaxed) == 0 {
            let found = system_lookup(libc::RTLD_NEXT, self.0, None);
            self.1.store(found.unwrap_or(0), Relaxed);
        }
        self.1.load(Relaxed)
    }
}

/// A look-up of our own, as the loader would make it. It leaves no `dlerror` behind.
pub fn system_lookup(handle: *mut c_void, name: &CStr, version: Option<&CStr>) -> Option<usize> {
    // SAFETY: the arguments are C strings, and the handle is one of the two special ones.
    unsafe {
        let found = match version {
            Some(version) => libc::dlvsym(handle, name.as_ptr(), version.as_ptr()),
            None => system()(handle, name.as_ptr()),
        };
        if found.is_null() {
            libc::dlerror();
            return None;
        }
        Some(found as usize)
    }
}
