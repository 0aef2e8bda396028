//! All assembly, and every fact about a processor.

mod x86_64;

pub use x86_64::*;
