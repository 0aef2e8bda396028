//! Which failure speaks for a process, and which process for a job.

use std::path::PathBuf;

use crate::report::terminal::gist;
use crate::trace::{Cause, Failure, Outcome, Process, Trace, Trigger};

/// How well a failure can explain a job's end, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Weight {
    Fatal,
    /// The process was killed, or is still running, and has not got past it.
    Open,
    /// An unexplained error that a process had tolerated. Often another rank brought it down.
    Doubtful,
    /// Ranks wait for a peer that has died, so a hang is a symptom when there is anything else.
    Waiting,
    /// A hang report from a process that is not waiting for the GPU.
    Elsewhere,
    SurvivedFault,
    /// A survived refusal whose kernel never ran.
    Unretried,
    Survived,
    NoFailure,
}

pub fn weight(process: &Process, failure: &Failure) -> Weight {
    let is_fault = failure.trigger == Trigger::DeviceFault;
    let is_over = failure.outcome == Outcome::Survived;
    if failure.is_hang() {
        return match (failure.trigger, failure.diagnosis.cause) {
            (Trigger::HangTimeout, _) | (_, Cause::Hang) if !is_over => Weight::Waiting,
            _ if is_over && process.has_ended() => Weight::Survived,
            _ => Weight::Elsewhere,
        };
    }
    match (failure.trigger, failure.diagnosis.cause) {
        _ if is_over && is_fault => Weight::SurvivedFault,
        _ if is_over && failure.unretried_launch().is_some() => Weight::Unretried,
        _ if is_over => Weight::Survived,
        (Trigger::ProcessFailed, Cause::Unknown) => Weight::Doubtful,
        (Trigger::ProcessFailed | Trigger::DeviceFault, _) => Weight::Fatal,
        // Traces that record no outcomes leave every failure open.
        _ if process.has_failed() => Weight::Fatal,
        _ => Weight::Open,
    }
}

/// A trace, and the failure that speaks for it.
pub struct Lead {
    pub trace: Trace,
    pub path: PathBuf,
    pub weight: Weight,
    index: usize,
}

impl Lead {
    pub fn of(trace: Trace, path: PathBuf) -> Self {
        let weighed = trace.failures.iter().enumerate().map(|(index, failure)| {
            // Of several hang reports, the latest says where the process is.
            let age = failure.is_hang().then(|| u64::MAX - failure.time_us);
            (weight(&trace.process, failure), age, index)
        });
        let (weight, _, index) = weighed.min().unwrap_or((Weight::NoFailure, None, 0));
        Self {
            trace,
            path,
            weight,
            index,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.trace.failures.get(self.index)
    }

    /// When the trouble began.
    pub fn time_us(&self) -> u64 {
        self.failure().map_or(0, |failure| {
            let waited = failure.facts.hang.as_ref().map_or(0.0, |hang| hang.seconds);
            failure.time_us.saturating_sub((waited * 1e6) as u64)
        })
    }

    /// A fault stops a rank at once. Any other error may have been shrugged off, until the rank
    /// fails because a peer has, so it counts only from when the process ended.
    fn stopped_us(&self) -> u64 {
        let is_fault = (self.failure()).is_some_and(|it| it.trigger == Trigger::DeviceFault);
        let ended = self.trace.process.ended_us.filter(|_| !is_fault);
        ended.unwrap_or(self.time_us())
    }

    /// The job went on without that process, as it does after a probe in a child, and failed here.
    fn has_outlived(&self, other: &Self) -> bool {
        let (own, other) = (&self.trace.process, &other.trace.process);
        let is_same_rank =
            (&own.host, own.rank, own.local_rank) == (&other.host, other.rank, other.local_rank);
        let since = match other.parent_pid == own.pid {
            true => self.time_us(),
            false => own.started_us,
        };
        is_same_rank && other.ended_us.is_some_and(|ended| ended < since)
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        if self.weight != other.weight || self.weight > Weight::Doubtful {
            (self.weight, self.time_us()) < (other.weight, other.time_us())
        } else if self.has_outlived(other) || other.has_outlived(self) {
            self.has_outlived(other)
        } else if self.failure().map(gist) == other.failure().map(gist) {
            self.time_us() < other.time_us()
        } else {
            self.stopped_us() < other.stopped_us()
        }
    }
}
