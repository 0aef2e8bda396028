//! Forks, spawns and `exec`.

use super::*;

fn forks(way: &str) -> Job {
    host("forks.c").driver().job().arg(way)
}

#[test]
fn children_forked_while_threads_launch_can_call_cuda_load_and_exit() {
    assert_harmless(&forks("fork")).assert_stdout_has("10 11 0 0 14 10");
}

#[test]
fn vfork_posix_spawn_and_system_while_threads_launch() {
    assert_harmless(&forks("spawn")).assert_stdout_has("16 15 15 127 16");
}

#[test]
fn the_program_after_an_exec_is_traced() {
    assert_harmless(&forks("exec"));
}

#[test]
fn a_child_forked_before_cuda_starts_writes_its_own_trace() {
    let job = forks("before-cuda");
    assert_harmless(&job);
    let run = faulting(&job).preloaded();
    assert_ne!(run.trace()["process"]["pid"], run.pid);
}

#[test]
#[ignore = "needs the rig"]
fn pytorch_data_loader_workers() {
    const SCRIPT: &str = "torch_data_loader.py";
    let Some(job) = rig::torch_1_11(SCRIPT) else {
        return;
    };
    assert_unchanged(&job)
        .assert_success()
        .assert_stdout_has("1 888.0");
    for (mode, run) in in_each_mode(&job.sim(Sim::new().fault(Fault::kernel("tanh")))) {
        let failure = run.failure();
        let mut lines = items(&failure["suspects"])
            .iter()
            .map(|launch| line_in(launch, SCRIPT));
        assert!(
            lines.any(|line| line == line_of(SCRIPT, "tanh(")),
            "{mode}: {run}"
        );
    }
}
