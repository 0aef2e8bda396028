//! `scripts/gpu-check`.

use crate::selftest::faithful;
use crate::support::*;

fn gpu_check() -> Job {
    Job::new(repository().join("scripts/gpu-check"))
        .arg("--cudatrace")
        .arg(cudatrace_binary())
        .time_limit(480)
}

#[test]
fn it_writes_one_file_that_settles_the_assumptions() {
    let run = gpu_check().sim(faithful()).untraced();
    run.assert_success();
    assert_eq!(run.files(), ["gpu-check.md"]);
    let results = run.read("gpu-check.md");
    for row in [
        "self-test on Simulated GPU",
        "| A child forked after cuInit gets 3 | ok |",
        "| After a fault, pinned host memory can still be read | ok |",
        "| JAX | not installed |",
    ] {
        assert!(results.contains(row), "no {row:?} in\n{results}");
    }
}

#[test]
fn a_wrong_result_gives_1_and_no_gpu_gives_2() {
    let never_faults = gpu_check().untraced();
    assert_eq!(never_faults.code(), 1, "{never_faults}");
    assert!(never_faults.read("gpu-check.md").contains("WRONG"));

    let no_gpu = gpu_check().sim(Sim::new().no_devices());
    let run = no_gpu.untraced();
    assert_eq!(run.code(), 2, "{run}");
    run.assert_stderr_has("no GPU to check");
}
