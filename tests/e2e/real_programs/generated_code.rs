//! Programs whose kernels are compiled while they run.

use super::judge::{Traceback, assert_healthy, closing_lines, reports_in};
use super::{gpu, place_of};
use crate::support::*;

const COMPILED: &str = "torch_compiled_loss.py";
const AUTOTUNED: &str = "triton_autotuned.py";
const CUPY: &str = "cupy_normalise.py";

#[test]
#[ignore = "needs the rig"]
fn torch_compile_with_an_assert_in_a_fused_kernel() {
    let Some(job) = rig::torch_2_11(COMPILED) else {
        return;
    };
    let generated = tempfile::tempdir().unwrap();
    let job = job
        .env("TORCHINDUCTOR_COMPILE_THREADS", "1")
        .env("TORCHINDUCTOR_CACHE_DIR", generated.path());
    assert_healthy(&job.clone().sim(gpu(80)).under_run(&[]), "evaluated");

    let job = job.sim(gpu(80).fault(Fault::kernel("nll_loss").code(710)));
    let traceback = Traceback::of(&job);
    assert_eq!(traceback.user, place_of(COMPILED, "@torch.compile"));
    let run = job.under_run(&[]);
    traceback.assert_told_by(&run);
    let report = &reports_in(&run)[0];
    let (_, advice) = report.split_once("\n  fix ").unwrap();
    for bound in ["table", "classes"] {
        assert!(advice.contains(bound), "no advice on the {bound}\n{run}");
    }
}

fn autotuning() -> Sim {
    gpu(80).kernel(Kernel::named("double_kernel").registers(128))
}

#[track_caller]
fn assert_two_refusals_were_survived(run: &Outcome) {
    assert_eq!(run.stdout.matches("refused:").count(), 2, "{run}");
    run.assert_stdout_has("chose 8 warps");
}

#[test]
#[ignore = "needs the rig"]
fn an_autotuner_that_is_refused_and_finishes_has_not_failed() {
    let Some(job) = rig::torch_2_11(AUTOTUNED) else {
        return;
    };
    let run = job.sim(autotuning()).under_run(&[]);
    run.assert_success().assert_stdout_has("doubled");
    assert_two_refusals_were_survived(&run);
    let verdict = closing_lines(&run);
    assert_eq!(verdict.lines().count(), 1, "{run}");
    assert!(!verdict.contains("failed"), "{run}");
}

#[test]
#[ignore = "needs the rig"]
fn an_autotuned_kernel_that_later_faults_is_the_verdict() {
    let Some(job) = rig::torch_2_11(AUTOTUNED) else {
        return;
    };
    // The chosen configuration runs once to be timed, and once for each call.
    let job = job.sim(autotuning().fault(Fault::kernel("double_kernel").nth(3)));
    let traceback = Traceback::of(&job);
    assert_eq!(traceback.user, place_of(AUTOTUNED, "double_kernel["));
    let run = job.under_run(&[]);
    assert_two_refusals_were_survived(&run);
    traceback.assert_told_by(&run);
    assert_eq!(run.failure()["error"]["code"], 700);
    let verdict = closing_lines(&run);
    let headline = verdict.lines().next().unwrap();
    assert!(headline.contains("illegal memory access"), "{run}");
}

#[test]
#[ignore = "needs the rig"]
fn cupy_with_a_fault_in_a_kernel_that_it_compiled() {
    // The toolkit has the compiler that CuPy loads.
    let job = rig::with_libraries(CUPY).and_then(|job| rig::with_runtime("cuda10.2", job));
    let Some(job) = job else { return };
    assert_healthy(&job.under_run(&[]), "normalised 1000");

    let job = job.sim(gpu(70).fault(Fault::kernel("cupy_absolute")));
    let traceback = Traceback::of(&job);
    assert_eq!(traceback.user, place_of(CUPY, "linalg.norm("));
    assert!(traceback.launcher.is_some(), "{traceback:#?}");
    let run = job.under_run(&[]);
    traceback.assert_told_by(&run);
    assert!(closing_lines(&run).contains("cupy_absolute"), "{run}");
}
