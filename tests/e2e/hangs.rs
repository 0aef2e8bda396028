//! Hang reports, after a time-out and on request. The job carries on.

use std::time::Instant;

use serde_json::Value;

use crate::support::*;

const TIMEOUT: &str = "CUDATRACE_HANG_TIMEOUT";
/// The last row of a report.
const REPORTED: &str = "  trace ";

fn scenario(arguments: &[&str]) -> Job {
    spinning(Host::new("stuck.c").driver().job().args(arguments))
}

fn spinning(job: Job) -> Job {
    let spinner = Kernel::named("spinner").spins_until("peer");
    job.sim(Sim::new().kernel(spinner).announce_waits())
        .env("CUDATRACE_WAIT_LIMIT", "0.1")
}

fn release(running: Running) -> Outcome {
    std::fs::write(running.dir().join("release"), "").unwrap();
    let run = running.wait();
    run.assert_success().assert_stdout_has("finished");
    run
}

/// Nothing if the job took a whole time-out to print `stuck`: the first report could then rightly
/// be about an earlier call.
fn reported_after(seconds: u64, job: &Job, stuck: &str) -> Option<Running> {
    let job = job.clone().env(TIMEOUT, seconds.to_string());
    let started = Instant::now();
    let running = job.spawn(Tracing::Preloaded);
    running.wait_for_output(stuck);
    (started.elapsed().as_secs() < seconds).then(|| {
        running.wait_for_output(REPORTED);
        running
    })
}

fn until_reported(job: Job, stuck: &str) -> Running {
    with_enough_time(1, |seconds| reported_after(seconds, &job, stuck))
}

/// For a job that will not end.
fn first_report(job: Job, stuck: &str) -> Value {
    let running = until_reported(job, stuck);
    running.signal(libc::SIGKILL);
    running.wait().failure()
}

fn assert_spinner_hangs(failure: &Value, trigger: &str) {
    assert_eq!(failure["trigger"], trigger);
    assert_eq!(failure["diagnosis"]["cause"], "hang");
    assert_eq!(suspect_names(failure), ["spinner"]);
}

fn has_function(call: &Value, name: &str) -> bool {
    items(&call["native_stack"])
        .iter()
        .any(|frame| frame["function"] == name)
}

#[test]
fn a_blocked_program_is_reported_once_and_carries_on() {
    for mode in MODES {
        let job = scenario(&["blocked"]).in_mode(mode);
        let run = with_enough_time(1, |seconds| {
            let running = reported_after(seconds, &job, BLOCKED)?;
            let released = Instant::now();
            let run = release(running);
            // An ending that takes a whole time-out may rightly get a report of its own.
            (released.elapsed().as_secs() < seconds).then_some(run)
        });
        let failure = run.failure();
        assert_spinner_hangs(&failure, "hang-timeout");
        assert_eq!(failure["api"], "cuStreamSynchronize");
        assert!(has_function(&failure["call"], "blocked"), "{mode}: {run}");
        assert_eq!(items(&run.trace()["failures"]).len(), 1);
    }
}

#[test]
fn a_thread_in_our_own_wait_has_its_stack() {
    let job = scenario(&["blocked"]).env("CUDATRACE_WAIT_LIMIT", "3600");
    let failure = first_report(job, NOT_READY);
    assert_spinner_hangs(&failure, "hang-timeout");
    assert_eq!(failure["api"], "cuLaunchKernel");
    assert!(has_function(&failure["call"], "get_stuck"));
}

#[test]
fn a_program_that_polls_is_reported_however_seldom_it_asks() {
    for (mode, pause_ms) in [
        ("sync", "1"),
        ("markers", "1"),
        ("async", "1"),
        ("async", "700"),
    ] {
        let job = scenario(&["polling", pause_ms]).in_mode(mode);
        let run = release(until_reported(job, NOT_READY));
        assert_spinner_hangs(&run.failure(), "hang-timeout");
    }
}

#[test]
fn a_report_can_be_asked_for() {
    for mode in MODES {
        let running = scenario(&["blocked"])
            .in_mode(mode)
            .spawn(Tracing::Preloaded);
        running.wait_for_output(BLOCKED);
        let asked = Job::cudatrace(["hang", "--wait", "50"])
            .arg(running.dir())
            .untraced();
        asked.assert_success().assert_stdout_has("spinner");
        let run = release(running);
        assert_spinner_hangs(&run.failure(), "hang-request");
        assert!(has_function(&run.failure()["call"], "blocked"), "{mode}");
        assert_eq!(run.files().len(), 2, "the trace and the release: {run}");
    }
}

#[test]
fn a_request_does_not_blame_the_gpu_for_a_program_that_is_stuck_on_the_host() {
    for mode in MODES {
        let running = scenario(&["stuck_on_the_host"])
            .in_mode(mode)
            .spawn(Tracing::Preloaded);
        running.wait_for_output("launched");
        std::fs::write(running.dir().join("cudatrace-hang-request"), "").unwrap();
        running.wait_for_output(REPORTED);
        let failure = release(running).failure();
        assert_eq!(failure["diagnosis"]["cause"], "unknown", "{mode}");
        assert_ne!(failure["attribution"], "exact");
    }
}

#[test]
fn no_signal_is_taken() {
    let run = release(until_reported(scenario(&["signals"]), BLOCKED));
    assert_eq!(run.stdout, "launched\nfinished\n");
}

#[test]
fn every_python_thread_has_its_line() {
    let script = "import os, threading, time
from ctypes_driver import *
def release():
    while not os.path.exists('release'): looping.set(); time.sleep(0.01)
    stream = ctypes.c_void_p()
    cuda.cuCtxSetCurrent(context)
    cuda.cuStreamCreate(ctypes.byref(stream), 1)
    cuda.cuLaunchKernel(load('peer'), 1, 1, 1, 1, 1, 1, 0, stream, None, None)
looping = threading.Event()
threading.Thread(target=release).start()
looping.wait()
launch(load('spinner'))
WAIT
print('finished')
";
    for (wait, stuck) in [
        ("cuda.cuCtxSynchronize()", BLOCKED),
        (
            "while cuda.cuStreamQuery(None): time.sleep(0.01)",
            NOT_READY,
        ),
    ] {
        let job = spinning(python_on_driver(&script.replace("WAIT", wait))).in_mode("async");
        let run = release(until_reported(job, stuck));
        let failure = run.assert_stderr_has("script.py:13").failure();
        assert_spinner_hangs(&failure, "hang-timeout");
        assert_eq!(line_in(&failure["suspects"][0], "script.py"), Some(12));
        let threads = items(&failure["facts"]["hang"]["threads"]).iter();
        let mut lines: Vec<_> = threads
            .filter_map(|it| line_in(&it["call"], "script.py"))
            .collect();
        lines.sort();
        assert_eq!(lines, [4, 13]);
    }
}

fn assert_compiles(job: Job, name: &str) {
    let sim = Sim::new().device(Device::sm(86)).ptx_compile_ms(3_600_000);
    let failure = first_report(job.sim(sim.announce_waits()), BLOCKED);
    assert_eq!(failure["diagnosis"]["cause"], "hang");
    let summary = text(&failure["diagnosis"]["summary"]);
    assert!(
        summary.contains("compiling the PTX") && summary.contains(name),
        "{summary}"
    );
    assert!(text(&failure["diagnosis"]["fix"]).contains("86"));
}

#[test]
fn a_slow_ptx_compile_is_named() {
    assert_compiles(scenario(&["compiling"]), "stuck");
}

#[test]
#[ignore = "needs the rig"]
fn a_slow_ptx_compile_inside_an_old_runtime_is_named() {
    let flags = ["-gencode", "arch=compute_70,code=compute_70"];
    let Some(job) = rig::nvcc_on_runtime_11_1("nvcc_saxpy.cu", &flags) else {
        return;
    };
    assert_compiles(job, "nvcc_saxpy");
}

#[test]
fn progress_and_idleness_are_not_hangs() {
    let mut cases = vec![("sync", vec!["long_queue", "nccl_slow"])];
    cases.extend(["sync", "markers"].map(|mode| (mode, vec!["long_queue", "slow"])));
    cases.extend(MODES.map(|mode| (mode, vec!["short_waits"])));
    cases.extend(MODES.map(|mode| (mode, vec!["idle"])));
    let start = |(mode, arguments): &(&str, Vec<&str>)| {
        // Each case lasts 8 s. The time-out is long because a job that loses its core for that
        // long does look hung.
        let job = scenario(arguments).in_mode(mode).env(TIMEOUT, "5");
        job.sim(Sim::new().kernel(Kernel::named("slow").takes_ms(200)))
            .spawn(Tracing::Preloaded)
    };
    let all: Vec<_> = cases.iter().map(start).collect();
    for running in all {
        running.wait().assert_silent_success();
    }
}

#[test]
fn the_time_for_which_a_job_is_stopped_is_no_hang() {
    let pause = |seconds| std::thread::sleep(std::time::Duration::from_secs_f64(seconds));
    let run = with_enough_time(4, |seconds| {
        let job = scenario(&["blocked"]).env(TIMEOUT, seconds.to_string());
        let started = Instant::now();
        let running = job.spawn(Tracing::Preloaded);
        running.wait_for_output("launched");
        // The watchdog looks twice a second.
        pause(0.7);
        running.signal(libc::SIGSTOP);
        pause(seconds as f64);
        running.signal(libc::SIGCONT);
        pause(0.7);
        let run = release(running);
        (started.elapsed().as_secs() + 1 < 2 * seconds).then_some(run)
    });
    assert_eq!(run.trace_paths().len(), 0, "{run}");
}
