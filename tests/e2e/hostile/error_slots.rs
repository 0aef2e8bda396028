//! `errno`, `dlerror` and the runtime's last error are as they would be untraced.

use super::*;

#[test]
fn errno_and_dlerror() {
    let untraced = assert_harmless(&host("error_slots.c").driver().job());
    assert_eq!(untraced.stdout, "last: 0\n");
}

#[test]
fn the_runtimes_last_error() {
    let job = host("last_error.c").runtime().job().arg("all");
    let untraced = job.untraced();
    untraced
        .assert_stdout_has("launch(good, 32): 0, then 101")
        .assert_stdout_has("cudaGetLastError(): 209, then 0");
    for (mode, run) in in_each_mode(&job) {
        assert_eq!(run.stdout, untraced.stdout, "{mode}");
        assert_eq!(run.failure()["error"]["code"], 101);
    }
}
