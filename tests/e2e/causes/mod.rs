//! Each cause is found in a running program, and not in one that differs by the deciding fact.

mod code;
mod memory;
mod setup;
mod work;

use crate::support::*;

/// The root cause, or "healthy" for a run that left no trace.
fn cause_of(run: &Outcome) -> String {
    match &run.traces()[..] {
        [] => "healthy".into(),
        _ => text(&run.failure()["diagnosis"]["cause"]).into(),
    }
}

/// `job` gets `cause` and a report with all of `says`; each near miss gets the verdict beside it.
#[track_caller]
fn check(cause: &str, job: Job, says: &[&str], near_misses: &[(Job, &str)]) {
    let run = job.preloaded();
    assert_eq!(cause_of(&run), cause, "{run}");
    let report = run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in says {
        assert!(report.contains(words), "no {words:?}\n{run}");
    }
    for (job, instead) in near_misses {
        let run = job.preloaded();
        assert_ne!(cause, *instead);
        assert_eq!(cause_of(&run), *instead, "{run}");
    }
}

fn gpus(count: usize) -> Sim {
    Sim::new().devices(count, Device::sm(75))
}
