//! The code that lives in the traced process.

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
mod loader;
mod memory;
mod receipt;
mod recorder;
mod stack;
mod startup;
mod state;
mod static_runtime;
mod stderr;
mod thread;

#[cfg(interpose)]
ctor::declarative::ctor! {
    #[ctor]
    unsafe fn on_load() {
        start();
    }
}

/// Every child shell runs this, so it does little. Nothing depends on it having run: the
/// constructors of the program's libraries come first, and may call CUDA.
fn start() {
    guard::announce_panics();
    guard::catching_with_errno(|| {
        stderr::remember();
        state::remember_starting_folder();
        exit::find_real_functions();
        fork::watch();
        loader::arrival::program_starts();
    });
}
