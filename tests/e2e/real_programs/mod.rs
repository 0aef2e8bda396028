//! Whole programs under `cudatrace run`, healthy and failing. A report must tell at least as much
//! as the traceback that launch blocking gives.

mod generated_code;
mod judge;
mod libraries;

use crate::support::*;

fn gpu(sm: u32) -> Sim {
    Sim::new().device(Device::sm(sm))
}

/// The first line of a script in `tests/frameworks/` that contains `part`, as `file:line`.
fn place_of(script: &str, part: &str) -> Option<String> {
    Some(format!("{script}:{}", line_of(script, part)?))
}
