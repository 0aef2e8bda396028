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
fn it_writes_its_results_and_one_archive() {
    let run = gpu_check().sim(faithful()).untraced();
    run.assert_success();
    assert_eq!(run.files(), ["gpu-check.md", "gpu-check.zip"]);
    let results = run.read("gpu-check.md");
    for row in [
        "self-test on Simulated GPU",
        "| A child forked after cuInit gets 3 | ok |",
        "| After a fault, pinned host memory can still be read | ok |",
        "a never-recorded event returns the fault | ok |",
        "x launch blocking; on busy cores ",
        "| JAX | not installed |",
    ] {
        assert!(results.contains(row), "no {row:?} in\n{results}");
    }
}

#[test]
fn a_wrong_result_gives_1_and_no_gpu_gives_2() {
    let never_faults = gpu_check().args(["--only", "self-test"]).untraced();
    assert_eq!(never_faults.code(), 1, "{never_faults}");
    assert!(never_faults.read("gpu-check.md").contains("WRONG"));

    let no_gpu = gpu_check().sim(Sim::new().no_devices());
    let run = no_gpu.untraced();
    assert_eq!(run.code(), 2, "{run}");
    run.assert_stderr_has("no GPU to check");
}

#[test]
fn each_of_its_judgements_can_fail() {
    Job::new("python3")
        .arg(repository().join("tests/hosts/gpu_check_judging.py"))
        .arg(repository())
        .arg(cudatrace_binary())
        .sim(Sim::new().fault(Fault::kernel("bad")))
        .time_limit(300)
        .untraced()
        .assert_success();
}
