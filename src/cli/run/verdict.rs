//! What `run` says last.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::config::Redaction;
use crate::cuda::error;
use crate::report::job::{Ending, Job, Processes};
use crate::report::text::{counted, number, short_path};
use crate::trace::redact::Redactor;
use crate::trace::{Outcome, Receipt, Trace, UnreportedError, read};

/// What is left when the command has ended.
pub struct Remains {
    pub status: ExitStatus,
    /// Absent if there was no folder for them.
    pub receipts: Option<Vec<Receipt>>,
    /// The traces that appeared in the output folder during the run.
    pub new_files: Vec<PathBuf>,
    pub still_running: usize,
}

pub fn of_run(remains: &Remains, colour: bool) -> String {
    let receipts = remains.receipts.as_deref().unwrap_or_default();
    let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let own: BTreeSet<_> = receipts
        .iter()
        .filter_map(|receipt| Some(real(receipt.trace.as_ref()?.as_ref())))
        .collect();

    let (mut job, processes) = (Job::default(), Processes::of(receipts));
    let mut lost = receipts
        .iter()
        .filter(|receipt| receipt.failed && receipt.trace.is_none())
        .count();
    for path in &own {
        let Ok(traces) = read::file(path) else {
            lost += 1;
            continue;
        };
        for mut trace in traces.into_iter().filter(|it| !processes.refute(it)) {
            if !remains.status.success() && was_outlived(&trace, receipts) {
                (trace.failures.iter_mut()).for_each(|it| it.outcome = Outcome::Survived);
            }
            job.add(trace, path);
        }
    }
    // Other hosts cannot leave receipts. On this one, a trace without a receipt is another run's.
    let here = Redactor::for_this_process(Redaction::Standard);
    for path in (remains.new_files.iter()).filter(|path| !own.contains(&real(path))) {
        for trace in read::file(path).unwrap_or_default() {
            if remains.receipts.is_none() || !here.is_this_host(&trace.process.host) {
                job.add(trace, path);
            }
        }
    }

    let closing = job.closing(&ending(remains), colour);
    if lost == 0 {
        return closing;
    }
    let lost = counted(lost as u64, "process");
    let lost = format!("cudatrace: {lost} reported a failure, but left no readable trace\n");
    match job.root() {
        Some(_) => lost + &closing,
        None => lost,
    }
}

/// The job went on after this process had ended, and failed in another that took its place.
fn was_outlived(trace: &Trace, receipts: &[Receipt]) -> bool {
    let process = &trace.process;
    receipts.iter().any(|later| {
        later.exited_badly
            && later.counts.launches > 0
            && later.rank == process.rank.or(process.local_rank)
            && process
                .ended_us
                .is_some_and(|ended| ended < later.started_us)
    })
}

fn ending(remains: &Remains) -> Ending {
    let receipts = remains.receipts.as_deref().unwrap_or_default();
    let mut gaps = receipts.iter().flat_map(|receipt| &receipt.unwatched);
    let missed = gaps.find(|gap| gap.launches_may_be_missed).map(|gap| {
        let library = gap.library.as_ref().map(|path| short_path(path) + ": ");
        let why = library.unwrap_or_default() + &gap.what;
        format!(", but others may have been missed ({why})")
    });

    let mut caveats = Vec::new();
    let unended = receipts.iter().filter(|receipt| !receipt.ended).count();
    match (remains.still_running as u64, unended as u64) {
        (0, 0) if receipts.is_empty() && remains.receipts.is_some() => {
            caveats.push("no process on this host was seen to use CUDA".into());
        }
        (0, 0) => {}
        (0, killed) => caveats.push(format!(
            "the count may be short, as {} did not exit normally",
            counted(killed, "process")
        )),
        (running, _) => caveats.push(format!(
            "this does not cover {} still running",
            counted(running, "process")
        )),
    }
    let tolerated = receipts.iter().find_map(|it| it.unreported.as_ref());
    Ending {
        failure: match (remains.status.code(), remains.status.signal()) {
            (Some(0), _) => None,
            (Some(code), _) => Some(format!("status {code}")),
            (None, signal) => Some(format!("signal {}", signal.unwrap_or_default())),
        },
        has_seen_all: !receipts.is_empty() && missed.is_none() && remains.still_running == 0,
        checked: match &remains.receipts {
            Some(receipts) => checked(receipts) + &missed.unwrap_or_default(),
            None => "launches were not counted, for lack of a temporary folder".into(),
        },
        caveats,
        processes: Processes::of(receipts),
        tolerated: tolerated.map(|UnreportedError { api, code }| {
            format!("{} ({code}) from {api}", error::description(*code))
        }),
    }
}

fn checked(receipts: &[Receipt]) -> String {
    let total =
        |count: fn(&Receipt) -> u64| receipts.iter().map(count).fold(0, u64::saturating_add);
    let mut line = counted(total(|it| it.counts.launches), "launch") + " checked";
    if receipts.len() > 1 {
        line += &format!(" in {}", counted(receipts.len() as u64, "process"));
    }
    if let unconfirmed @ 1.. = total(|it| it.counts.launches.saturating_sub(it.counts.confirmed)) {
        let mut gaps = receipts.iter().flat_map(|receipt| &receipt.unwatched);
        let refused = gaps.find(|gap| gap.is_refused_wait());
        let why = refused.map_or(String::new(), |gap| format!(", as {}", gap.what));
        line += &format!(" ({} not seen to finish{why})", number(unconfirmed));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Gap;

    fn receipt(launches: u64, confirmed: u64) -> Receipt {
        let mut receipt = Receipt {
            ended: true,
            ..Receipt::default()
        };
        (receipt.counts.launches, receipt.counts.confirmed) = (launches, confirmed);
        receipt
    }

    fn closing(receipts: &[Receipt], code: i32) -> String {
        let remains = Remains {
            status: ExitStatus::from_raw(code << 8),
            receipts: Some(receipts.into()),
            new_files: Vec::new(),
            still_running: 0,
        };
        of_run(&remains, false)
    }

    #[test]
    fn launches_add_up_over_processes() {
        assert_eq!(
            closing(&[receipt(4000, 4000), receipt(112, 110)], 0),
            "cudatrace: 4,112 launches checked in 2 processes (2 not seen to finish), no failure\n"
        );
    }

    #[test]
    fn a_failed_command_gets_no_all_clear() {
        assert_eq!(
            closing(&[receipt(1, 1)], 3),
            "cudatrace: 1 launch checked; the command failed (status 3), and no CUDA call explains it\n"
        );
    }

    #[test]
    fn a_gap_or_a_kill_weakens_the_claim() {
        let gap = Gap {
            what: "a private loader".into(),
            library: None,
            launches_may_be_missed: true,
        };
        let receipt = Receipt {
            ended: false,
            unwatched: vec![gap],
            ..receipt(3, 3)
        };
        assert_eq!(
            closing(&[receipt], 0),
            "cudatrace: 3 launches checked, but others may have been missed (a private loader); \
             the count may be short, as 1 process did not exit normally\n"
        );
    }
}
