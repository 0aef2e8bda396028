//! A stale error is blamed only on a call that can have left it in that runtime.

use super::*;

/// `ours` and `other` are two runtimes. The last step fetches an error from `ours`, and dies of it.
fn cause_after(steps: &str) -> String {
    let [ours, other] = [(12, "libcudart.so.12"), (13, "libcudart-5f1e.so.13")]
        .map(|(major, name)| small_runtime(major, name).display().to_string());
    let job = program(&format!(
        "ours, other = ctypes.CDLL('{ours}'), ctypes.CDLL('{other}')\n{steps}\ncheck(ours.cudaGetLastError())"
    ));
    let failure = fatal(&job.preloaded());
    assert_eq!(failure["api"], "cudaGetLastError");
    text(&failure["diagnosis"]["cause"]).into()
}

#[test]
fn an_error_is_stale_although_another_runtime_was_checked_in_between() {
    let steps = "ours.cudaMalloc(None, 1); launch(work); check(other.cudaGetLastError())";
    assert_eq!(cause_after(steps), "stale-error");
}

#[test]
fn an_error_that_was_never_in_this_runtime_or_was_cleared_is_not_blamed() {
    for earlier in [
        "allocate(1 << 50); launch(work)",
        "other.cudaMalloc(None, 1); launch(work)",
        "ours.cudaMalloc(None, 1); launch(work); ours.set_last_error(0); ours.cudaGetLastError()",
    ] {
        let steps = format!("{earlier}; ours.set_last_error(2)");
        assert_ne!(cause_after(&steps), "stale-error", "{earlier}");
    }
}
