//! A panic in the library costs one line, and turns tracing off.

use super::*;

fn refusing(job: Job) -> Job {
    job.also_preload(host("refuses_stacks.c").library())
        .sim(Sim::new().log())
}

fn assert_carries_on(job: &Job) {
    let untraced = job.untraced();
    untraced.assert_stdout_has("last: ");
    for (mode, run) in in_each_mode(job) {
        assert_eq!(run.assert_success().stdout, untraced.stdout, "{mode}");
        assert_eq!(run.stderr.lines().count(), 1, "{mode}: {run}");
        run.assert_stderr_has("cudatrace: internal error");
        for function in ["cuMemAlloc", "cuLaunchKernel"] {
            assert_eq!(run.count(function), untraced.count(function), "{mode}");
        }
    }
}

#[test]
fn while_an_error_is_recorded() {
    assert_carries_on(&refusing(host("provokes_panic.c").driver().job()));
}

#[test]
fn while_a_fault_is_reported() {
    let job = refusing(host("forks.c").driver().job()).env("REFUSE", "1");
    assert_carries_on(&job.sim(Sim::new().fault(Fault::kernel("last")).log()));
}

#[test]
fn before_our_own_constructor_has_run() {
    let library = host("provokes_panic.c").flag("-DEARLY").driver().library();
    let main = Host::inline("empty.c", "int main(void) { return 0; }\n");
    assert_carries_on(&refusing(
        main.flag("-Wl,--no-as-needed").flag(library).driver().job(),
    ));
}

#[test]
fn run_does_not_call_the_program_healthy() {
    let run = refusing(host("provokes_panic.c").driver().job()).under_run(&[]);
    let verdict = run.assert_success().stderr.lines().last().unwrap();
    assert!(verdict.contains("others may have been missed"), "{run}");
}
