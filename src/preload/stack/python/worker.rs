//! Tells the native threads that work only while a Python thread waits for them.
//!
//! Any other native thread, as in ONNX Runtime or JAX, may be serving any request, past or present.

use std::os::unix::ffi::OsStrExt;

use crate::preload::stack::native;
use crate::preload::sys::{object, thread};
use crate::python::paths::Engine;

/// Enough to get past the C and C++ libraries' frames to the function that a thread was made for.
const OUTERMOST_FEW: usize = 6;

/// The engine that started the calling thread, judging by the files that its first frames lie in.
#[cold]
pub fn engine_of_this_thread() -> Option<Engine> {
    if thread::id() == std::process::id() {
        return None;
    }
    let mut addresses = Vec::new();
    native::callers(|address| {
        addresses.push(address);
        true
    });
    let file = |&address: &usize| {
        object::containing(address, |object| {
            let name = object.name().as_bytes().rsplit(|&byte| byte == b'/').next();
            String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
        })
    };
    let outermost = addresses.iter().rev().take(OUTERMOST_FEW).filter_map(file);
    // Beyond the interpreter, whose executable has no name here, lies whatever Python called.
    outermost
        .take_while(|file| !file.is_empty() && !file.starts_with("libpython"))
        .find_map(|file| Engine::starting_threads_in(&file))
}
