//! Folds the failures of many processes into a few lines.

use std::collections::HashMap;

use super::lead::Weight;
use super::members::Members;
use crate::report::rows::Rows;
use crate::report::terminal::gist;
use crate::report::text::counted;
use crate::report::{hang, location};
use crate::trace::{Cause, Failure, Process};

/// Survived errors of further kinds are only counted.
const MOST_KEPT: usize = 1024;

struct Group {
    first_us: u64,
    members: Members,
}

/// Processes that failed alike.
#[derive(Default)]
pub struct Groups(HashMap<(Weight, Cause, String), Group>);

fn describe(weight: Weight, failure: &Failure) -> String {
    match &failure.facts.hang {
        Some(report) if weight == Weight::Elsewhere => {
            let thread = hang::by_interest(report).first().copied();
            let place = thread.map(|thread| location::at(&thread.call));
            format!("not waiting for the GPU{}", place.unwrap_or_default())
        }
        _ if weight == Weight::Unretried => {
            format!("{}; its output was never written", gist(failure))
        }
        _ => gist(failure),
    }
}

impl Groups {
    pub fn add(&mut self, weight: Weight, process: &Process, failure: &Failure) {
        let key = (weight, failure.diagnosis.cause, describe(weight, failure));
        if weight > Weight::Elsewhere && self.0.len() >= MOST_KEPT && !self.0.contains_key(&key) {
            return;
        }
        let group = self.0.entry(key).or_insert_with(|| Group {
            first_us: failure.time_us,
            members: Members::default(),
        });
        group.first_us = group.first_us.min(failure.time_us);
        group.members.add(process);
    }

    /// The first `most`, starting with the one that holds `root`.
    pub fn list(&self, rows: &mut Rows, most: usize, root: Option<&Failure>, with_members: bool) {
        let root = root.map(gist);
        let mut groups: Vec<_> = self.0.iter().collect();
        groups.sort_by_key(|((weight, cause, what), group)| {
            (
                weight,
                Some(what) != root.as_ref(),
                group.first_us,
                cause,
                what,
            )
        });
        for ((weight, _, what), group) in groups.iter().take(most) {
            let label = match weight {
                Weight::Waiting => "waiting",
                Weight::Elsewhere => "others",
                Weight::SurvivedFault | Weight::Unretried | Weight::Survived => "survived",
                _ => "failed",
            };
            let line = match with_members {
                true => format!("{}: {what}", group.members.describe()),
                false => what.clone(),
            };
            rows.add(label, [line]);
        }
        if let more @ 1.. = groups.len().saturating_sub(most) {
            rows.add("", [format!("and {}", counted(more as u64, "more kind"))]);
        }
    }
}
