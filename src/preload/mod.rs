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

mod call_log;
mod clock;
mod coverage;
mod driver;
mod elf_file;
mod exit;
mod failure;
mod fork;
mod guard;
mod hang;
mod hooks;
mod intercept;
mod interrupted;
mod loader;
mod memory;
mod peers;
mod receipt;
mod recorder;
mod shortcut;
mod stack;
mod startup;
mod state;
mod static_runtime;
mod stderr;
mod thread;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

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
    guard::catching_with_errno(loader::arrival::program_starts);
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
