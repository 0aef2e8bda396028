//! `--log-all` streams every call to a file of bounded size.

use serde_json::Value;

use crate::support::*;

fn scenario(arguments: &[&str]) -> Job {
    Host::new("late_wait.c").driver().job().args(arguments)
}

fn log_of(run: &Outcome) -> String {
    let mut logs = run.files();
    logs.retain(|name| name.ends_with(".jsonl"));
    assert_eq!(logs.len(), 1, "{run}");
    run.read(&logs[0])
}

fn records(log: &str) -> Vec<Value> {
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn every_call_is_logged_in_order_and_none_of_ours() {
    let job = scenario(&["healthy", "5000"]);
    let made = job.clone().sim(Sim::new().log()).untraced().calls();
    for mode in MODES {
        let run = job.under_run(&["--log-all", "--mode", mode]);
        let logged = records(&log_of(run.assert_success()));
        assert_eq!(logged.len(), made.len());
        for (record, call) in logged.iter().zip(&made) {
            assert!(call.is(text(&record["api"])), "{record} is not {call:?}");
            assert_eq!(record["kernel"].as_str().unwrap_or(""), call.kernel);
        }
    }
}

#[test]
fn the_log_stops_at_its_limit_with_a_whole_line_and_says_so() {
    let run = scenario(&["healthy", "20000"]).under_run(&["--log-all", "--log-limit", "1"]);
    assert_eq!(run.stderr.matches("limit of 1 MiB").count(), 1, "{run}");
    let log = log_of(run.assert_success());
    assert!(
        ((1 << 20) - 500..=1 << 20).contains(&log.len()),
        "{}",
        log.len()
    );
    assert!(records(&log).len() < 20000);
}

#[test]
fn the_failing_call_is_on_disk_before_it_returns() {
    for (mode, api) in [("sync", "cuLaunchKernel"), ("async", "cuCtxSynchronize")] {
        let job = scenario(&["killed_at_fault"]).sim(Sim::new().fault(Fault::kernel("bad")));
        let run = job.in_mode(mode).env("CUDATRACE_LOG_ALL", "1").preloaded();
        assert_eq!(run.code(), 128 + libc::SIGKILL);
        let logged = records(&log_of(&run));
        assert_eq!(
            logged.iter().filter(|it| it["kernel"].is_string()).count(),
            4
        );
        let last = logged.last().unwrap();
        assert_eq!((text(&last["api"]), &last["result"]), (api, &700.into()));
    }
}
