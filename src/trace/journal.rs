//! Keeps a process's trace on disk while failures are added and their outcomes change.
//!
//! Redaction is slow, so each failure goes through it once.

use std::collections::HashMap;
use std::hash::Hash;

use super::redact::Redactor;
use super::write::{Saved, TraceFile};
use super::{Failure, Launch, Process, Trace};

pub struct Journal<Id> {
    file: TraceFile,
    /// Redacted, and with no failures.
    surroundings: Trace,
    failures: HashMap<Id, Failure>,
}

impl<Id: Copy + Eq + Hash> Journal<Id> {
    pub fn new(file: TraceFile) -> Self {
        Self {
            file,
            surroundings: Trace::default(),
            failures: HashMap::new(),
        }
    }

    /// `surroundings` has no failures, and takes the place of what was given before.
    pub fn add<'a>(
        &mut self,
        surroundings: &Trace,
        (id, failure): (Id, &Failure),
        others: impl Iterator<Item = &'a Failure>,
    ) {
        // The driver's log may quote a private kernel that was refused earlier.
        let refused = others.filter(|other| other.is_refusal());
        let kernels = refused.flat_map(|it| it.suspects.iter().map(|launch| &launch.kernel));
        let earlier_kernels = Failure {
            suspects: Vec::from_iter(kernels.map(|kernel| Launch {
                kernel: kernel.clone(),
                ..Launch::default()
            })),
            ..Failure::default()
        };
        let whole = Trace {
            failures: vec![failure.clone(), earlier_kernels],
            ..surroundings.clone()
        };
        self.surroundings = Redactor::for_this_process(surroundings.redaction).trace(&whole);
        let redacted = std::mem::take(&mut self.surroundings.failures);
        (self.failures).extend(redacted.into_iter().next().map(|failure| (id, failure)));
    }

    /// Writes these failures in this order, with all that may have changed since they were added.
    /// Any others are forgotten.
    pub fn save(&mut self, now: &Trace, failures: &[(Id, &Failure)]) -> Saved {
        let trace = &mut self.surroundings;
        trace.counts = now.counts.clone();
        trace.process = Process {
            exit_status: now.process.exit_status,
            aborted: now.process.aborted,
            ended_us: now.process.ended_us,
            ..std::mem::take(&mut trace.process)
        };
        let ids: Vec<_>;
        (ids, trace.failures) = (failures.iter())
            .filter_map(|(id, current)| {
                let mut failure = self.failures.remove(id)?;
                (failure.outcome, failure.retried) = (current.outcome, current.retried);
                Some((*id, failure))
            })
            .unzip();
        let saved = self.file.save(trace);
        self.failures = ids.into_iter().zip(trace.failures.drain(..)).collect();
        saved
    }
}
