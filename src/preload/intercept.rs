//! The life of one hooked call. The real function runs exactly once, outside `catch_unwind`, with
//! no lock of ours held.

use super::guard;
use super::hooks::request::{Out, Registration, Request, Text};
use super::hooks::{Hook, Layer};
use super::loader::wrap;
use super::recorder::{Ticket, registry};
use super::thread::{self, Depth};
use crate::cuda::error;

/// Returns the whole result register, since a few of the functions return a pointer.
#[inline(always)]
pub fn call(
    hook: &'static Hook,
    decode: impl FnOnce() -> Request,
    real: impl FnOnce() -> usize,
) -> usize {
    thread::with(|thread| {
        let mark = thread::IN_PROGRESS;
        let frame = std::hint::black_box(&raw const mark) as usize;
        let outside = thread.depth(frame);
        let inside = match hook.layer {
            Layer::Runtime => Depth::Runtime,
            Layer::Driver => Depth::Driver,
        };
        // A shim between us and CUDA, or a static runtime, calls hooked functions in its turn.
        if outside >= inside {
            return real();
        }
        if !guard::is_tracing() {
            return real();
        }
        let request = decode();
        let real = || {
            let _nested = thread.enter(inside, frame);
            real()
        };

        match request {
            Request::ProcAddress {
                name,
                out,
                per_thread,
            } => {
                let result = real();
                if result as i32 == error::SUCCESS {
                    thread.trace(|| wrap_address(name, out, per_thread));
                }
                result
            }
            // A library registers thousands of kernels as it loads, whether or not CUDA is used.
            Request::Register(registration)
                if !matches!(registration, Registration::Kernel { .. }) =>
            {
                let result = real();
                thread.trace(|| registry::apply(registration, result));
                result
            }
            _ => {
                // Filled in where it stands: moving it about would cost more than all the rest.
                let mut ticket = Ticket::new(hook, &request, outside == Depth::Program);
                thread.record(|recorder| recorder.before(&mut ticket));
                let result = real();
                let status = result as i32;
                match thread.record(|recorder| recorder.after(&mut ticket, status)) {
                    Some(fault) if fault != status => fault as usize,
                    _ => result,
                }
            }
        }
    })
}

fn wrap_address(name: Text, out: Out, per_thread: bool) {
    if out.get() != 0 && !name.bytes().is_empty() {
        out.set(wrap::wrapper_by_address(
            name.bytes(),
            out.get(),
            per_thread,
        ));
    }
}
