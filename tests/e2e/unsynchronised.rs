//! `async` and `markers` find the culprit without ever waiting.

use crate::support::*;

const PIN_COMMAND: &str = "cudatrace run --mode sync";

fn scenario(mode: &str, arguments: &[&str], sim: Sim) -> Job {
    let job = Host::new("late_wait.c").driver().job().args(arguments);
    job.sim(sim.fault(Fault::kernel("bad"))).in_mode(mode)
}

#[test]
fn async_lists_what_is_unfinished_and_says_how_to_pin_it() {
    let run = scenario("async", &["buried", "7", "1000"], Sim::new()).preloaded();
    let failure = run
        .assert_success()
        .assert_stderr_has(PIN_COMMAND)
        .failure();
    assert_eq!(failure["attribution"], "candidates");
    assert_eq!(suspect_names(&failure), ["earlier", "bad", "later"]);
    let counts: Vec<_> = items(&failure["suspects"])
        .iter()
        .map(|it| &it["count"])
        .collect();
    assert_eq!(counts, [7, 1, 1000]);
    let summary = text(&failure["diagnosis"]["summary"]);
    assert!(
        !summary.contains("later"),
        "the last launch is blamed: {summary}"
    );
}

#[test]
fn neither_mode_waits() {
    for mode in ["async", "markers"] {
        let job = scenario(mode, &["healthy", "50"], Sim::new().log());
        let (traced, untraced) = (job.preloaded(), job.untraced());
        let waits = |run: &Outcome| {
            let is_wait =
                |call: &&Call| call.name.contains("Synchronize") || call.name.contains("Query");
            run.calls().iter().filter(is_wait).count()
        };
        assert_eq!((waits(&traced), waits(&untraced)), (1, 1));
        let writes = if mode == "markers" { 50 } else { 0 };
        assert_eq!(traced.count("cuStreamWriteValue32"), writes);
    }
}

#[test]
fn the_programs_own_waits_narrow_the_list() {
    let suspects_after = |wait| {
        let run = scenario("async", &["wait_then_fault", wait], Sim::new()).preloaded();
        suspect_names(&run.assert_success().failure()).join(" ")
    };
    for wait in [
        "context",
        "stream",
        "stream-query",
        "copy",
        "event",
        "event-query",
        "through-event",
    ] {
        assert_eq!(suspects_after(wait), "bad later", "{wait}");
    }
    assert_eq!(suspects_after("other-stream"), "earlier bad later");
}

#[test]
fn markers_leave_two_launches_whether_or_not_the_write_behind_the_fault_lands() {
    for (lands, expected) in [(false, ["earlier", "bad"]), (true, ["bad", "later"])] {
        // The second pair is more than the history that is kept launch by launch.
        for count in ["1000", "20000"] {
            let sim = Sim::new().write_behind_fault_lands(lands);
            let run = scenario("markers", &["buried", count, count], sim).preloaded();
            let failure = run.assert_stderr_has(PIN_COMMAND).failure();
            assert_eq!(suspect_names(&failure), expected);
            assert!(
                items(&failure["suspects"])
                    .iter()
                    .all(|it| it["count"] == 1),
                "{run}"
            );
            assert_eq!(failure["attribution"], "candidates");
        }
    }
}

#[test]
fn the_markers_of_finished_streams_are_used_again_from_zero() {
    let sim = Sim::new().fail_nth("cuMemHostAlloc", 2, 2);
    let run = scenario("markers", &["short_lived_streams"], sim).preloaded();
    assert_eq!(run.assert_success().trace()["mode"], "markers");
    assert_eq!(suspect_names(&run.failure()), ["bad"]);
}

#[test]
fn markers_fall_back_to_async_and_say_so() {
    for sim in [
        Sim::new().driver_version(11040),
        Sim::new().hide("cuStreamWriteValue32_v2"),
        Sim::new().fail("cuStreamWriteValue32", 801),
        Sim::new().fail_nth("cuStreamWriteValue32", 3, 801),
        Sim::new().fail("cuMemHostAlloc", 2),
    ] {
        let run = scenario("markers", &["buried", "5", "5"], sim).preloaded();
        assert_eq!(
            run.stderr
                .matches("cudatrace: markers are not available")
                .count(),
            1,
            "{run}"
        );
        assert_eq!(run.assert_success().trace()["mode"], "async");
        assert_eq!(suspect_names(&run.failure()), ["earlier", "bad", "later"]);
    }
}

#[test]
fn old_history_is_folded_and_keeps_the_culprit() {
    let run = scenario("async", &["buried", "100", "20000"], Sim::new()).preloaded();
    let failure = run
        .assert_stderr_has("order and shapes were lost")
        .failure();
    assert_eq!(suspect_names(&failure), ["earlier", "bad", "later"]);
    assert_eq!(failure["facts"]["suspects_dropped"], 0);
}

#[test]
fn lost_history_is_said() {
    let run = scenario("async", &["flood"], Sim::new()).preloaded();
    let failure = run
        .assert_stderr_has("the culprit may not be listed")
        .failure();
    let dropped = failure["facts"]["suspects_dropped"].as_u64().unwrap();
    assert_eq!(suspect_names(&failure).len() as u64 + dropped, 2501);
}

fn assert_found_on_pytorch(start: fn(&'static str) -> Option<Job>) {
    const SCRIPT: &str = "torch_late_wait.py";
    let Some(job) = start(SCRIPT) else { return };
    for (kernel, source) in [
        ("sigmoid_kernel", "torch.sigmoid"),
        ("tanh_backward", "loss.backward"),
    ] {
        for mode in ["async", "markers"] {
            let sim = Sim::new().fault(Fault::kernel(kernel));
            let run = job.in_mode(mode).sim(sim).preloaded();
            let (trace, failure) = (run.trace(), run.failure());
            assert_eq!(trace["mode"], mode);
            assert!(trace["counts"]["launches"].as_u64() > Some(1000), "{run}");
            assert_eq!(
                line_in(&failure["call"], SCRIPT),
                line_of(SCRIPT, "synchronize")
            );
            let suspects = items(&failure["suspects"]);
            let culprit = suspects
                .iter()
                .find(|it| text(&it["kernel"]["name"]).contains(kernel));
            let line = culprit.and_then(|culprit| line_in(culprit, SCRIPT));
            assert_eq!(line, line_of(SCRIPT, source), "{run}");
            assert!(mode == "async" || suspects.len() <= 2, "{run}");
        }
    }
}

#[test]
#[ignore = "needs the rig"]
fn the_culprit_and_its_line_are_found_on_pytorch_1_11() {
    assert_found_on_pytorch(rig::torch_1_11);
}

#[test]
#[ignore = "needs the rig"]
fn the_culprit_and_its_line_are_found_on_pytorch_2_11() {
    assert_found_on_pytorch(rig::torch_2_11);
}
