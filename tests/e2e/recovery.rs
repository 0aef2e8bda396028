//! An error is forgotten only after a comparable success, or after much further work.

use crate::support::*;

fn on_small_gpus(program: &str) -> Job {
    steps(program).sim(Sim::new().devices(2, Device::sm(75).memory(1 << 30)))
}

#[track_caller]
fn assert_unreported(run: &Outcome) {
    assert!(
        run.code() == 1 && !run.stderr.contains("cudatrace") && run.files().is_empty(),
        "{run}"
    );
}

#[test]
fn cleaning_up_is_no_recovery_from_a_failed_allocation() {
    for afterwards in [
        "launch",
        "launch=99 sync",
        "allocate=1",
        "pinned",
        "select=1 allocate=900",
    ] {
        for mode in MODES {
            let job = on_small_gpus(&format!("allocate=2000 {afterwards} exit=1"));
            let run = job.in_mode(mode).preloaded();
            assert_eq!(run.failure()["diagnosis"]["cause"], "out-of-memory");
            run.assert_stderr_has("cudatrace: earlier, and perhaps unrelated: the GPU ran out");
        }
    }
    let on_a_worker = on_small_gpus("thread=allocate=2000 launch exit=1").preloaded();
    assert_eq!(on_a_worker.failure()["error"]["code"], 2);
    let at_once = on_small_gpus("allocate=2000 sync exit=1").preloaded();
    at_once.assert_stderr_has("cudatrace: the GPU ran out");
}

#[test]
fn a_comparable_allocation_or_real_work_is_a_recovery() {
    for afterwards in [
        "allocate=500",
        "launch allocate=900",
        "allocate=1 launch=100",
        "launch=50 sync launch=50",
    ] {
        let job = on_small_gpus(&format!("allocate=2000 {afterwards} exit=1"));
        assert_unreported(&job.preloaded());
    }
}

#[test]
fn an_error_that_every_step_survives_is_not_blamed() {
    let job = |program| steps(program).sim(Sim::new().fail("cuMemHostRegister", 712));
    let once = job("select=0 host register launch exit=1").preloaded();
    assert_eq!(once.failure()["error"]["code"], 712);
    let always = job("select=0 host register launch register launch register launch exit=1");
    assert_unreported(&always.preloaded());
}

#[test]
fn an_error_that_stopped_the_work_outweighs_one_that_did_not() {
    let sim = Sim::new().device(Device::sm(75).memory(1 << 30));
    let job = steps("allocate=2000 launch host register exit=1");
    let run = job.sim(sim.fail("cuMemHostRegister", 712)).preloaded();
    assert_eq!(run.failure()["error"]["code"], 712);
}

const IMAGES: &str = r#"
from ctypes_driver import *
def load_for(sm):
    ptx = f".version 7.0\n.target sm_{sm}\n".encode()
    return cuda.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), ptx)
"#;

#[test]
fn another_module_makes_up_for_a_refused_one_only_from_the_same_line() {
    let run = |rest| python_on_driver(&format!("{IMAGES}{rest}\nraise KeyError")).preloaded();
    let unrelated = run("assert load_for(80)\nlaunch(load('other'))");
    assert_eq!(unrelated.failure()["api"], "cuModuleLoadData");
    let in_turn = run("print([load_for(sm) != 0 for sm in (80, 70)])");
    assert_unreported(in_turn.assert_stdout_has("[True, False]"));
}

#[test]
fn a_native_retry_is_a_recovery() {
    let sim = Sim::new().fail_nth("cuMemHostRegister", 1, 712);
    let job = steps("select=0 host register register exit=1").sim(sim);
    assert_unreported(job.preloaded().assert_stdout_has("712\nregister 0"));
}

#[test]
fn run_names_an_error_that_a_failed_command_seemed_to_get_over() {
    let closing = |status| {
        let job = on_small_gpus(&format!("allocate=2000 launch=100 exit={status}"));
        job.under_run(&[]).stderr
    };
    assert_eq!(closing(0), "cudatrace: 100 launches checked, no failure\n");
    assert_eq!(
        closing(1),
        "cudatrace: 100 launches checked; the command failed, and cudaMalloc had returned \
         out of memory (2), which the program seemed to get over\n"
    );
}
