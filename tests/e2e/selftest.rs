//! `cudatrace selftest`.

use crate::support::*;
use std::process::Command;

/// Simulated kernels don't execute, so they are told to fail as their PTX would.
pub fn faithful() -> Sim {
    with_trap(Sim::new().fault(Fault::kernel("illegal_address")))
}

fn with_trap(sim: Sim) -> Sim {
    sim.fault(Fault::kernel("failed_assert").code(710))
        .fault(Fault::kernel("trap_instruction").code(719))
}

fn selftest(sim: Sim) -> Outcome {
    Job::cudatrace(["selftest"])
        .sim(sim)
        .time_limit(180)
        .untraced()
}

#[test]
fn it_passes_and_shows_that_the_gpu_was_simulated() {
    let run = selftest(faithful());
    run.assert_success()
        .assert_stdout_has("| Simulated GPU sm_75 | sync | async | markers |")
        .assert_stdout_has("| illegal address | ok: 700, exact | ok: 700, 1 of ")
        .assert_stdout_has("| missing image | ok: 209, gpu-too-old |")
        .assert_stdout_has("| CUDA_LAUNCH_BLOCKING=1 | ")
        .assert_stdout_has("A marker landed behind 0 of 12 faults");
    assert_eq!(run.stdout.matches("| ok: ").count(), 8 * 3, "{run}");
    assert_eq!(run.files(), [""; 0]);
    assert_eq!(std::fs::read_dir(run.temp_dir()).unwrap().count(), 0);
}

#[test]
fn it_notices_markers_that_land_behind_a_fault_and_ignores_the_users_settings() {
    let sim = faithful().device(Device::sm(120).name("a|b"));
    Job::cudatrace(["selftest"])
        .sim(sim.write_behind_fault_lands(true))
        .env("CUDATRACE_ONLY", "nothing")
        .env("CUDATRACE_ALIAS_NAMES", "1")
        .env("CUDA_LAUNCH_BLOCKING", "1")
        .time_limit(180)
        .untraced()
        .assert_success()
        .assert_stdout_has(r"| Simulated a\|b | sync |")
        .assert_stdout_has("ok: 209, built-for-other-gpu")
        .assert_stdout_has("A marker landed behind 12 of 12 faults");
}

#[test]
fn it_copes_with_an_old_driver() {
    selftest(faithful().driver_version(11020))
        .assert_success()
        .assert_stdout_has(", as async |")
        .assert_stdout_has("the driver does not offer cuStreamWriteValue32_v2");
}

#[test]
fn it_fails_when_a_fault_does_not_happen() {
    let run = selftest(with_trap(Sim::new()));
    assert_eq!(run.code(), 1, "{run}");
    run.assert_stdout_has("| illegal address | WRONG | WRONG | WRONG |")
        .assert_stdout_has("| assert | ok: 710, exact |")
        .assert_stdout_has("the driver gave no error, not 700");
}

#[test]
fn it_fails_when_the_wrong_kernel_is_blamed() {
    let run = selftest(with_trap(Sim::new().fault(Fault::kernel("delay"))));
    assert_eq!(run.code(), 1, "{run}");
    run.assert_stdout_has("illegal address, sync: illegal_address is not among the suspects")
        .assert_stderr_has("the traces are in");
}

#[test]
fn with_no_gpu_it_exits_with_2() {
    let job = Job::cudatrace(["selftest"]);
    for (job, reason) in [
        (job.clone().sim(Sim::new().no_devices()), "no CUDA device"),
        (job.sim(Sim::new().init_error(34)), "stub"),
    ] {
        let run = job.untraced();
        assert_eq!(run.code(), 2, "{run}");
        run.assert_stderr_has("no GPU to test")
            .assert_stderr_has(reason);
    }
}

#[test]
#[ignore = "needs the rig"]
fn its_ptx_assembles_with_nvidias_ptxas() {
    let scratch = tempfile::tempdir().unwrap();
    for (part, gpus) in [("nvcc12", [50, 61, 70]), ("nvidia13", [75, 90, 120])] {
        let Some(toolkit) = rig::toolkit(part) else {
            continue;
        };
        for gpu in gpus {
            let output = Command::new(toolkit.join("bin/ptxas"))
                .args([&format!("-arch=sm_{gpu}"), "--verbose", "-o"])
                .arg(scratch.path().join("kernels.cubin"))
                .arg(repository().join("src/cli/selftest/kernels.ptx"))
                .output()
                .unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{log}");
            assert_eq!(log.matches("Compiling entry function").count(), 5, "{log}");
        }
    }
}
