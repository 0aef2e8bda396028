//! The code that lives in the traced process.

mod stack;
