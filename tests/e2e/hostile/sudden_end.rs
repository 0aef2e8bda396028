//! The trace is whole however soon after a fault the process ends.

use super::*;

const ENDINGS: [(&str, i32); 5] = [
    ("abort", 134),
    ("assert", 134),
    ("_exit", 3),
    ("exit", 3),
    ("kill", 137),
];

fn assert_whole(arguments: &[&str], status: i32) {
    let job = faulting(&host("sudden_end.c").driver().job().args(arguments));
    for (mode, run) in in_each_mode(&job) {
        assert_eq!(run.code(), status, "{mode} {arguments:?}: {run}");
        assert_eq!(run.traces().len(), 1, "{mode} {arguments:?}: {run}");
        assert_eq!(
            suspect_names(&run.failure()),
            ["last"],
            "{mode} {arguments:?}: {run}"
        );
        assert_eq!(run.stderr.matches("\n  trace ").count(), 1, "{run}");
    }
}

#[test]
fn the_faulting_thread_ends_the_process() {
    for (ending, status) in ENDINGS {
        assert_whole(&[ending], status);
    }
}

#[test]
fn another_thread_meets_the_echo_and_ends_the_process() {
    for (ending, status) in ENDINGS {
        assert_whole(&[ending, "cuMemAlloc"], status);
    }
}

#[test]
fn the_echo_comes_from_a_function_that_is_not_hooked() {
    // Nothing can delay a SIGKILL, so that ending is left out.
    for (ending, status) in &ENDINGS[..4] {
        assert_whole(&[ending, "cuFuncGetName"], *status);
    }
}
