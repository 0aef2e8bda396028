//! For tests that hold in each of the tracer's modes.

use super::{Job, Outcome, repository};

pub const MODES: [&str; 3] = ["sync", "async", "markers"];

impl Job {
    pub fn in_mode(&self, mode: &str) -> Self {
        self.clone().env("CUDATRACE_MODE", mode)
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_silent_success(&self) {
        let is_silent = self.stderr.is_empty() && self.files().is_empty();
        assert!(self.status.success() && is_silent, "{self}");
    }
}

/// Runs `script.py`, which can import `ctypes_driver`, with the system's Python.
pub fn python_on_driver(script: &str) -> Job {
    let module = std::fs::read(repository().join("tests/hosts/ctypes_driver.py")).unwrap();
    Job::new(super::build::python_binary())
        .args(["-B", "-u", "script.py"])
        .file("ctypes_driver.py", module)
        .file("script.py", script)
}
