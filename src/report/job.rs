//! Folds the traces of a job into one verdict. It keeps one whole trace, however many it is given.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::rows::{self, Rows};
use super::terminal::{self, gist, lay_out};
use super::text::{counted, number, usable_path};
use crate::trace::{Cause, Failure, Process, Trace, Trigger};

const MOST_GROUPS: usize = 6;
const MOST_RANGES: usize = 6;
const MOST_FULL_REPORTS: usize = 3;
const MOST_SHORT_REPORTS: usize = 10;
const HOUR_US: u64 = 3_600_000_000;

/// How well a failure can explain a job's end, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Weight {
    Fault,
    /// An unexplained error that a process had tolerated. Often another rank brought it down.
    Doubtful,
    /// Ranks wait for a peer that has died, so a hang is a symptom when there is anything else.
    Hang,
    NoFailure,
}

/// The least is the root.
type Order = (Weight, u64);

/// Processes that failed alike.
struct Group {
    first: Order,
    ranks: BTreeSet<u32>,
    /// The pids of processes that have no rank.
    unranked: Vec<u32>,
}

struct Root {
    order: Order,
    trace: Trace,
    path: PathBuf,
}

#[derive(Default)]
pub struct Job {
    root: Option<Root>,
    groups: HashMap<(Weight, Cause, String), Group>,
    traces: u64,
    /// The earliest and the latest failure.
    span_us: Option<(u64, u64)>,
}

fn weight(failure: &Failure) -> Weight {
    match (failure.trigger, failure.diagnosis.cause) {
        _ if rows::is_hang(failure) => Weight::Hang,
        (Trigger::ProcessFailed, Cause::Unknown) => Weight::Doubtful,
        _ => Weight::Fault,
    }
}

/// A process's first real failure, or else its latest hang report.
fn leading(trace: &Trace) -> Option<&Failure> {
    let real = trace
        .failures
        .iter()
        .find(|failure| !rows::is_hang(failure));
    real.or(trace.failures.last())
}

impl Job {
    pub fn add(&mut self, trace: Trace, path: &Path) {
        self.traces += 1;
        let mut order = (Weight::NoFailure, 0);
        if let Some(failure) = leading(&trace) {
            let time = failure.time_us;
            order = (weight(failure), time);
            let (earliest, latest) = self.span_us.unwrap_or((time, time));
            self.span_us = Some((earliest.min(time), latest.max(time)));
            let key = (order.0, failure.diagnosis.cause, gist(failure));
            let group = self.groups.entry(key).or_insert_with(|| Group {
                first: order,
                ranks: BTreeSet::new(),
                unranked: Vec::new(),
            });
            group.first = group.first.min(order);
            match trace.process.rank {
                Some(rank) => drop(group.ranks.insert(rank)),
                None => group.unranked.push(trace.process.pid),
            }
        }
        if self.root.as_ref().is_none_or(|root| order < root.order) {
            let path = path.into();
            self.root = Some(Root { order, trace, path });
        }
    }

    /// The trace of the first process to fail.
    pub fn root(&self) -> Option<&Trace> {
        self.root.as_ref().map(|root| &root.trace)
    }

    /// One process's failures, or a job's folded failures followed by the root's report.
    pub fn report(&self, colour: bool) -> String {
        let Some(Root { trace, path, .. }) = &self.root else {
            return String::new();
        };
        let Some(failure) = leading(trace) else {
            return "cudatrace: the trace records no failure\n".into();
        };
        let full = |failure| terminal::failure(trace, failure, Some(path), colour);
        if self.traces > 1 {
            return self.overview(&trace.process, failure, colour) + &full(failure);
        }
        let mut report = full(failure);
        let mut others = trace
            .failures
            .iter()
            .filter(|other| !std::ptr::eq(*other, failure));
        report.extend(others.by_ref().take(MOST_FULL_REPORTS - 1).map(full));
        report.extend(
            others
                .by_ref()
                .take(MOST_SHORT_REPORTS)
                .map(|other| terminal::one_line(trace, other)),
        );
        if let more @ 1.. = others.count() {
            report += &format!(
                "cudatrace: and {} in the trace\n",
                counted(more as u64, "more failure")
            );
        }
        report
    }

    /// For the end of a run. A lone process has already printed its report, so that is not repeated.
    pub fn verdict(&self, colour: bool) -> String {
        let lone = self.root.as_ref().filter(|_| self.traces == 1);
        let Some((root, failure)) = lone.and_then(|root| Some((root, leading(&root.trace)?)))
        else {
            return self.report(colour);
        };
        let process = &root.trace.process;
        let outcome = match process.rank {
            _ if rows::is_hang(failure) => "reported a hang",
            Some(_) => "failed first",
            None => "failed",
        };
        let mut rows = Rows::default();
        rows.add("what", [gist(failure)]);
        rows.add("fix", [failure.diagnosis.fix.clone()]);
        rows.add("trace", [usable_path(&root.path)]);
        lay_out(
            &format!("{} {outcome}: {}", name(process), rows::headline(failure)),
            &rows,
            colour,
        )
    }

    fn overview(&self, root: &Process, failure: &Failure, colour: bool) -> String {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|((_, cause, what), group)| (group.first, cause, what));
        let mut rows = Rows::default();
        for ((weight, _, what), group) in groups.iter().take(MOST_GROUPS) {
            let label = if *weight == Weight::Hang {
                "waiting"
            } else {
                "failed"
            };
            rows.add(label, [format!("{}: {what}", group.members())]);
        }
        if let more @ 1.. = groups.len().saturating_sub(MOST_GROUPS) {
            rows.add(
                "",
                [format!(
                    "and {}",
                    counted(more as u64, "more kind") + " of failure"
                )],
            );
        }
        if let Some(hours @ 1..) = self
            .span_us
            .map(|(earliest, latest)| (latest - earliest) / HOUR_US)
        {
            rows.add(
                "note",
                [format!(
                    "these traces span {}, so they may come from several runs",
                    counted(hours, "hour")
                )],
            );
        }
        let traces = counted(self.traces, "trace");
        let size = root
            .world_size
            .map(|size| format!(" from a job of {}", counted(size.into(), "rank")));
        let outcome = if rows::is_hang(failure) {
            "reported first"
        } else {
            "failed first"
        };
        lay_out(
            &format!(
                "{} {outcome} ({traces}{})",
                name(root),
                size.unwrap_or_default()
            ),
            &rows,
            colour,
        )
    }
}

pub(super) fn name(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("rank {rank}"),
        None => format!("process {}", process.pid),
    }
}

impl Group {
    /// Such as `ranks 0-2,5`.
    fn members(&self) -> String {
        let ranks = match self.ranks.len() {
            0 => None,
            1 => Some(format!("rank {}", ranges(&self.ranks))),
            count => Some(format!(
                "{} ranks ({})",
                number(count as u64),
                ranges(&self.ranks)
            )),
        };
        let others = match self.unranked.as_slice() {
            [] => None,
            [pid] => Some(format!("process {pid}")),
            pids => Some(counted(pids.len() as u64, "process")),
        };
        ranks
            .into_iter()
            .chain(others)
            .collect::<Vec<_>>()
            .join(" and ")
    }
}

fn ranges(ranks: &BTreeSet<u32>) -> String {
    let ranks = Vec::from_iter(ranks.iter().copied());
    let mut runs = ranks.chunk_by(|rank, next| rank + 1 == *next);
    let mut shown: Vec<_> = (runs.by_ref().take(MOST_RANGES))
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        })
        .collect();
    shown.extend(runs.next().map(|_| "...".into()));
    shown.join(", ")
}
