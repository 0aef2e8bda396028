//! The code that lives in the traced process.

/// Labels the start of an exported naked function with a private name.
///
/// The exported name gives the address of an earlier preload's function, if there is one. Linking
/// with `-Bsymbolic` would mend that, but would also hide that preload from our look-ups.
macro_rules! own_label {
    ($name:ident) => {
        concat!(
            ".globl cudatrace_own_",
            stringify!($name),
            "\n",
            ".hidden cudatrace_own_",
            stringify!($name),
            "\n",
            "cudatrace_own_",
            stringify!($name),
            ":",
        )
    };
}

/// Declares `own_address`, the function at that label.
macro_rules! own_address {
    ($name:ident) => {
        unsafe extern "C-unwind" {
            #[link_name = concat!("cudatrace_own_", stringify!($name))]
            fn own_address();
        }
    };
}

mod abi;
mod arch;
mod failure;
mod hooks;
mod model;
mod recorder;
mod stack;
mod static_runtime;
mod sys;

use hooks::exit;
use model::state;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use sys::{fork, guard, stderr};

#[cfg(interpose)]
ctor::declarative::ctor! {
    #[ctor]
    unsafe fn on_load() {
        start();
    }
}

/// Every child shell runs this, so it does little.
fn start() {
    get_ready();
    guard::catching_with_errno(hooks::on_load::program_starts);
}

/// The constructors of the program's libraries come before ours, and may call CUDA, so the first
/// sign of CUDA runs this too.
fn get_ready() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Relaxed) {
        return;
    }
    guard::announce_panics();
    guard::catching_with_errno(|| {
        stderr::remember();
        state::remember_starting_folder();
        exit::prepare();
        fork::watch();
    });
}
