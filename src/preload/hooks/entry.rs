//! Where the stubs jump: functions that take a call's words, then its hook and its real function in
//! the first two floating-point registers.

use std::mem::transmute;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::fence;

use super::{fast_path, intercept, table};
use crate::cuda::error;
use crate::preload::abi::hook::{Entry, Hook, Words};
use crate::preload::abi::request::{KernelLaunch, Request};
use crate::preload::abi::resolve;
use crate::preload::arch;
use crate::preload::sys::guard;

/// The entry for the function of this name, whose row in the table lists this many words.
///
/// At least six words travel in registers. An entry reads no more from the stack than its function
/// takes, because the caller's stack may end there.
pub const fn of(name: &str, words: usize) -> Entry {
    let entry: *const () = match (name.as_bytes(), words) {
        (b"cuLaunchKernel" | b"cuLaunchKernel_ptsz", _) => driver_launch as _,
        (
            b"cudaLaunchKernel"
            | b"cudaLaunchKernel_ptsz"
            | b"__cudaLaunchKernel"
            | b"__cudaLaunchKernel_ptsz",
            _,
        ) => runtime_launch as _,
        (b"cudaGetLastError" | b"cudaPeekAtLastError", _) => last_error as _,
        (b"cuIpcOpenMemHandle" | b"cuIpcOpenMemHandle_v2", _)
            if !arch::LARGE_ARGUMENTS_ARE_ON_THE_STACK =>
        {
            six_words as _
        }
        (_, ..=6) => six_words as _,
        (_, 8) => eight_words as _,
        (_, 9) => nine_words as _,
        (_, 10) => ten_words as _,
        (_, 14) => fourteen_words as _,
        _ => panic!("there is no entry for this many words"),
    };
    // SAFETY: it is only ever jumped to, with the registers that it takes.
    unsafe { transmute::<*const (), Entry>(entry) }
}

/// Calls the real function, which gets what it would have got.
macro_rules! forward {
    ($real:expr, $($word:ident)*) => {
        // SAFETY: the address is that of the function which these words were meant for.
        unsafe { transmute::<usize, unsafe extern "C-unwind" fn($($word: usize),*) -> usize>($real)($($word),*) }
    };
}

/// Declares an entry. Its last two arguments are what a stub put in the vector registers.
macro_rules! entry {
    (fn $name:ident($($word:ident)*; $hook:ident, $real:ident) $body:block) => {
        #[allow(clippy::too_many_arguments)]
        #[inline(never)]
        #[unsafe(link_section = ".text.hot")]
        unsafe extern "C-unwind" fn $name($($word: usize,)* hook: f64, real: f64) -> usize {
            // SAFETY: a stub gives the address of its hook, which is a static.
            let $hook: &'static Hook = unsafe { &*(hook.to_bits() as *const Hook) };
            let mut $real = real.to_bits() as usize;
            if $real == 0 {
                let Some(bound) = bind($hook) else {
                    return error::NOT_FOUND as usize;
                };
                $real = bound;
            }
            $body
        }
    };
}

/// An export whose caller was not seen to load has yet to learn its real function.
#[cold]
fn bind(hook: &'static Hook) -> Option<usize> {
    // The stub's load may have overtaken the caller's load of a slot that was just pointed here.
    fence(Acquire);
    if let real @ 1.. = hook.real.load(Acquire) {
        return Some(real);
    }
    let real = guard::catching_with_errno(|| resolve::anywhere(hook, None))??;
    Some(
        hook.real
            .compare_exchange(0, real, AcqRel, Acquire)
            .err()
            .unwrap_or(real),
    )
}

/// `given` are the leading words of a call to the hook's function.
#[inline(always)]
fn decoder<const N: usize>(hook: &'static Hook, given: [usize; N]) -> impl FnOnce(&mut Request) {
    move |request| {
        let words = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        // SAFETY: the words are the arguments of a call that has not returned to its caller.
        unsafe { (hook.decode)(&words, request) }
    }
}

#[inline(always)]
fn in_general<const N: usize>(hook: &'static Hook, real: usize, given: [usize; N]) -> usize {
    let words = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    intercept_words(hook, real, &words)
}

/// The real function ignores the words that it does not take.
#[inline(never)]
fn intercept_words(hook: &'static Hook, real: usize, words: &Words) -> usize {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = *words;
    intercept::call(
        hook,
        real,
        decoder(hook, *words),
        move || forward!(real, a b c d e f g h i j k l m n),
    )
}

macro_rules! general_entries {
    ($($name:ident($($word:ident)*))*) => {
        $(entry! { fn $name($($word)*; hook, real) { in_general(hook, real, [$($word),*]) } })*
    };
}

general_entries! {
    six_words(a b c d e f)
    eight_words(a b c d e f g h)
    nine_words(a b c d e f g h i)
    ten_words(a b c d e f g h i j)
    fourteen_words(a b c d e f g h i j k l m n)
}

entry! {
    fn last_error(; hook, real) {
        fast_path::last_error(hook, real, decoder(hook, []), move || forward!(real,)).unwrap_or_else(move || in_general(hook, real, []))
    }
}

entry! {
    fn runtime_launch(function b c d e f g h; hook, real) {
        let words = [function, b, c, d, e, f, g, h];
        fast_path::runtime_launch(hook, real, function, decoder(hook, words), move || forward!(real, function b c d e f g h))
            .unwrap_or_else(move || in_general(hook, real, words))
    }
}

entry! {
    fn driver_launch(function x y z bx by bz shared stream arguments extra; hook, real) {
        let launch = KernelLaunch { function, shape: table::shape([x, y, z], [bx, by, bz], shared), arguments, extra, config: 0 };
        fast_path::driver_launch(hook, real, stream, launch, move || forward!(real, function x y z bx by bz shared stream arguments extra))
            .unwrap_or_else(move || in_general(hook, real, [function, x, y, z, bx, by, bz, shared, stream, arguments, extra]))
    }
}
