//! The lines that close a run. They answer "why did my job end?".

use super::lead::{Lead, Weight};
use super::{Job, Processes, name};
use crate::report::rows::{self, Rows};
use crate::report::terminal::{gist, lay_out};
use crate::report::text::{counted, inert, usable_path};
use crate::trace::{Cause, Failure};

const MOST_ASIDES: usize = 4;

/// What is known of a command's end apart from its traces.
pub struct Ending {
    /// How it failed, such as `status 1`. Absent if it succeeded.
    pub failure: Option<String>,
    /// Such as `3 launches checked`.
    pub checked: String,
    /// Launches were seen, none can have been missed, and none can be still to come.
    pub has_seen_all: bool,
    /// What else limits the verdict, as clauses.
    pub caveats: Vec<String>,
    /// A survived error that is in no trace.
    pub tolerated: Option<String>,
    pub processes: Processes,
}

impl Job {
    /// A lone process has already printed its report, so that is not repeated, unless a core dump
    /// had yet to be joined to it.
    pub fn closing(&self, ending: &Ending, colour: bool) -> String {
        // A command that succeeded was not ended by what a killed child had open.
        let explains = |root: &Lead| match root.weight {
            Weight::Fatal | Weight::Doubtful => true,
            Weight::Open | Weight::Waiting => ending.failure.is_some(),
            _ => false,
        };
        let root = (self.root.as_ref()).and_then(|root| Some((root, root.failure()?)));
        // An error that a rank had tolerated, and that no rule explains, is the weaker account.
        if let Some(sharing) = ending.processes.shared_gpu()
            && ending.failure.is_some()
            && root.is_none_or(|(root, _)| root.weight >= Weight::Doubtful)
        {
            return ending.of_shared_gpu(sharing, colour);
        }
        match (root, &ending.failure) {
            (Some((root, _)), _) if explains(root) && self.traces > 1 => self.report(colour),
            (Some((root, failure)), _) if explains(root) && failure.turns_on_core_dump() => {
                self.report(colour)
            }
            (Some((root, failure)), _) if explains(root) => {
                self.verdict(root, failure, ending, colour)
            }
            (_, Some(how)) => self.unexplained(how, ending, colour),
            (_, None) => self.finished(root, ending, colour),
        }
    }

    fn verdict(&self, root: &Lead, failure: &Failure, ending: &Ending, colour: bool) -> String {
        let process = &root.trace.process;
        let outcome = match process.rank.or(process.local_rank) {
            _ if failure.is_hang() => "reported a hang",
            Some(_) => "failed first",
            None => "failed",
        };
        let mut rows = Rows::default();
        rows.add("what", [gist(failure)]);
        let note = match root.weight {
            Weight::Open => {
                Some("it was killed before it got past this error, perhaps for another reason")
            }
            _ => ending
                .failure
                .is_none()
                .then_some("the command exited with status 0 all the same"),
        };
        rows.add("note", note.map(String::from));
        rows.add("silent", self.silent_ranks(root));
        if failure.diagnosis.cause == Cause::RanksShareGpu {
            rows.add("gpus", ending.processes.gpus());
        }
        if let count @ 1.. = self.survived_errors {
            rows.add(
                "survived",
                [format!(
                    "{}, which did not end it",
                    counted(count, "other error")
                )],
            );
        }
        rows.add("fix", rows::alternatives(&failure.diagnosis.fix));
        rows.add("trace", [usable_path(&root.path)]);
        let headline = format!("{} {outcome}: {}", name(process), rows::headline(failure));
        lay_out(&headline, &rows, colour)
    }

    fn unexplained(&self, how: &str, ending: &Ending, colour: bool) -> String {
        let mut rows = Rows::default();
        self.asides
            .list(&mut rows, MOST_ASIDES, None, self.traces > 1);
        let without_gpu = ending.processes.without_gpu();
        rows.add(
            "survived",
            ending.tolerated.clone().filter(|_| without_gpu.is_none()),
        );
        let libraries = ending.processes.libraries();
        if !libraries.is_empty() {
            rows.add("loaded", libraries);
            rows.add("gpus", ending.processes.gpus());
        }
        rows.add("trace", self.root.as_ref().map(|it| usable_path(&it.path)));
        let claim = format!("; the command failed ({how}), and no CUDA call explains it");
        lay_out(
            &ending.line(&claim),
            &rows,
            colour && !rows.lines().is_empty(),
        )
    }

    fn finished(&self, root: Option<(&Lead, &Failure)>, ending: &Ending, colour: bool) -> String {
        let mut rows = Rows::default();
        let Some((root, failure)) = root else {
            let claim = if ending.has_seen_all && ending.processes.without_gpu().is_none() {
                ", no failure"
            } else {
                ""
            };
            return lay_out(&ending.line(claim), &rows, false);
        };
        let path = usable_path(&root.path);
        let trouble = match failure.unretried_launch() {
            _ if root.weight == Weight::SurvivedFault => {
                "a kernel faulted, so some GPU work was lost"
            }
            Some(_) => {
                "a refused launch was never retried, so that kernel's output was never written"
            }
            None => {
                let past = match self.survived_errors {
                    0 if failure.is_hang() => "a hang report".into(),
                    count => counted(count.max(1), "CUDA error") + " that it got past",
                };
                let claim = format!("; the command finished, after {past} (see {path})");
                return lay_out(&ending.line(&claim), &rows, false);
            }
        };
        rows.add("warning", [trouble.into()]);
        rows.add(
            "what",
            [format!("{}: {}", name(&root.trace.process), gist(failure))],
        );
        rows.add("cause", [rows::headline(failure)]);
        rows.add("fix", rows::alternatives(&failure.diagnosis.fix));
        rows.add("trace", [path]);
        lay_out(
            &ending.line("; the command finished, with a warning"),
            &rows,
            colour,
        )
    }
}

impl Ending {
    fn of_shared_gpu(&self, (cause, fix): (String, &str), colour: bool) -> String {
        let mut rows = Rows::default();
        rows.add("gpus", self.processes.gpus());
        rows.add("fix", [fix.into()]);
        lay_out(
            &format!("the command failed: {cause} (likely)"),
            &rows,
            colour,
        )
    }

    fn line(&self, claim: &str) -> String {
        let caveats = self.caveats.iter().map(|caveat| format!("; {caveat}"));
        inert(&format!(
            "{}{claim}{}{}",
            self.checked,
            self.processes.without_gpu().unwrap_or_default(),
            caveats.collect::<String>()
        ))
    }
}
