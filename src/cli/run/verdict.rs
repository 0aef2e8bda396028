//! What `run` says last.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::config::Redaction;
use crate::cuda::error;
use crate::report::job::Job;
use crate::report::text::{counted, inert, number, short_path};
use crate::trace::redact::Redactor;
use crate::trace::{Receipt, UnreportedError, read};

/// `new_files` are the traces that appeared in the output folder during the run.
pub fn of_run<'a>(
    receipt_folder: Option<&Path>,
    new_files: impl Iterator<Item = &'a PathBuf>,
    command_failed: bool,
    colour: bool,
) -> String {
    let receipts = receipt_folder.map(receipts_in).unwrap_or_default();
    let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let own: BTreeSet<_> = receipts
        .iter()
        .filter_map(|receipt| Some(real(receipt.trace.as_ref()?.as_ref())))
        .collect();

    let mut job = Job::default();
    let mut lost = receipts
        .iter()
        .filter(|receipt| receipt.failed && receipt.trace.is_none())
        .count();
    for path in &own {
        match read::file(path) {
            Ok(traces) => traces.into_iter().for_each(|trace| job.add(trace, path)),
            Err(_) => lost += 1,
        }
    }
    // Other hosts cannot leave receipts. On this one, a trace without a receipt is another run's.
    let here = Redactor::for_this_process(Redaction::Standard);
    for path in new_files.filter(|path| !own.contains(&real(path))) {
        for trace in read::file(path).unwrap_or_default() {
            if receipt_folder.is_none() || !here.is_this_host(&trace.process.host) {
                job.add(trace, path);
            }
        }
    }

    let lost = match lost {
        0 => String::new(),
        count => format!(
            "cudatrace: {} reported a failure, but left no readable trace\n",
            counted(count as u64, "process")
        ),
    };
    match (job.root(), receipt_folder) {
        (Some(_), _) => lost + &job.verdict(colour),
        _ if !lost.is_empty() => lost,
        (None, Some(_)) => format!("cudatrace: {}\n", inert(&all_clear(&receipts, command_failed))),
        (None, None) => "cudatrace: no trace was written; launches were not counted, for lack of a temporary folder\n".into(),
    }
}

fn receipts_in(folder: &Path) -> Vec<Receipt> {
    let files = read::files_in(folder, "").unwrap_or_default();
    files
        .iter()
        .filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())
        .collect()
}

fn all_clear(receipts: &[Receipt], command_failed: bool) -> String {
    if receipts.is_empty() {
        return "0 launches checked; no process on this host was seen to use CUDA".into();
    }
    let total =
        |count: fn(&Receipt) -> u64| receipts.iter().map(count).fold(0, u64::saturating_add);
    let mut line = format!(
        "{} checked",
        counted(total(|receipt| receipt.counts.launches), "launch")
    );
    if receipts.len() > 1 {
        line += &format!(" in {}", counted(receipts.len() as u64, "process"));
    }
    if let unconfirmed @ 1.. = total(|receipt| {
        receipt
            .counts
            .launches
            .saturating_sub(receipt.counts.confirmed)
    }) {
        let mut gaps = receipts.iter().flat_map(|receipt| &receipt.unwatched);
        let refused = gaps.find(|gap| gap.is_refused_wait());
        let why = refused.map_or(String::new(), |gap| format!(", as {}", gap.what));
        line += &format!(" ({} not seen to finish{why})", number(unconfirmed));
    }
    let mut unreported = receipts.iter().filter_map(|it| it.unreported.as_ref());
    let unreported = unreported.next().filter(|_| command_failed);
    let mut gaps = receipts.iter().flat_map(|receipt| &receipt.unwatched);
    match gaps.find(|gap| gap.launches_may_be_missed) {
        Some(gap) => {
            let library = gap
                .library
                .as_ref()
                .map(|path| format!("{}: ", short_path(path)));
            line += &format!(
                ", but others may have been missed ({}{})",
                library.unwrap_or_default(),
                gap.what
            );
        }
        None if unreported.is_none() => line += ", no failure",
        None => {}
    }
    if let Some(UnreportedError { api, code }) = unreported {
        line += &format!(
            "; the command failed, and {api} had returned {} ({code}), which the program seemed to get over",
            error::description(*code)
        );
    }
    if let cut_short @ 1.. = total(|receipt| (!receipt.ended).into()) {
        line += &format!(
            "; the count may be short, as {} did not exit normally",
            counted(cut_short, "process")
        );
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

    #[test]
    fn launches_add_up_over_processes() {
        assert_eq!(
            all_clear(&[receipt(1, 1)], true),
            "1 launch checked, no failure"
        );
        assert_eq!(
            all_clear(&[receipt(4000, 4000), receipt(112, 110)], false),
            "4,112 launches checked in 2 processes (2 not seen to finish), no failure"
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
            all_clear(&[receipt], false),
            "3 launches checked, but others may have been missed (a private loader); \
             the count may be short, as 1 process did not exit normally"
        );
    }
}
