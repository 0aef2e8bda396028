//! The code that lives in the traced process.

mod elf_file;
mod memory;
mod stack;
mod static_runtime;
