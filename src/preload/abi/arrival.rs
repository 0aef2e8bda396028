//! Where this library stands among the process's objects.
//!
//! Preloaded, it comes before all that the program links. Opened by a running program, it comes
//! after them, and takes the same place by rebinding their imports.

use std::ffi::CString;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::resolve;
use crate::preload::sys::object::{self, Object};

/// An address in the first object that the program links, or 0 if we were preloaded.
static FIRST_LINKED: AtomicUsize = AtomicUsize::new(0);

/// To be called as the library is loaded.
pub fn notice() {
    let follows_libc = object::find_map(|object| match object.is_ours() {
        true => Some(false),
        false => resolve::answers_to(object, c"libc.so.6").then_some(true),
    });
    if follows_libc != Some(true) {
        return;
    }
    let linked: Option<Vec<CString>> =
        object::find_map(|program| Some(program.symbols()?.needed().map(Into::into).collect()));
    let first = object::find_map(|object| {
        let mut names = linked.iter().flatten();
        let is_linked = names.any(|name| resolve::answers_to(object, name));
        Some(object.span().filter(|_| is_linked)?.start)
    });
    FIRST_LINKED.store(first.unwrap_or(0), Relaxed);
}

/// Whether the library was opened by a program that was already running.
pub fn was_late() -> bool {
    FIRST_LINKED.load(Relaxed) != 0
}

/// Only the program and other preloads come before the object of which this is true.
pub fn is_at_our_place(object: Object) -> bool {
    match FIRST_LINKED.load(Relaxed) {
        0 => object.is_ours(),
        address => object.contains(address),
    }
}
