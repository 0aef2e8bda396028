//! Tells the compiler which way a branch on the path of every launch usually goes.
//!
//! A framework runs so much code between launches that the processor has forgotten our branches,
//! and so each one that is taken stalls it. The straight path is that of `async`, the mode that is
//! chosen for its cost, so a branch that only the other modes take counts as rare. So does one to
//! work that is far dearer than a stall, such as walking a whole stack, however often it is taken.

/// `std::hint::cold_path`, which is newer than the oldest Rust that we support.
#[cold]
#[inline(always)]
pub fn cold_path() {}

#[inline(always)]
pub fn rarely(condition: bool) -> bool {
    if condition {
        cold_path();
    }
    condition
}
