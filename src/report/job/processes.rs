//! What the processes' receipts add to the closing lines: their GPUs and their libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::diagnose::SELECT_BY_LOCAL_RANK;
use crate::diagnose::words::list;
use crate::report::text::{counted, short_path};
use crate::trace::{Cause, Receipt, Trace};

const MOST_LIBRARIES: usize = 4;
const MOST_RANKS: usize = 8;

#[derive(Default)]
pub struct Processes(Vec<Receipt>);

impl Processes {
    pub fn of(receipts: &[Receipt]) -> Self {
        Self(receipts.into())
    }

    fn ranks(&self) -> impl Iterator<Item = (u32, &Receipt)> {
        self.0.iter().filter_map(|it| Some((it.rank?, it)))
    }

    /// The cause and the fix, if a rank failed in NCCL's set-up on a GPU that another had too.
    pub(super) fn shared_gpu(&self) -> Option<(String, &'static str)> {
        let mut failed = self.ranks().filter(|(_, it)| it.aftermath.nccl_never_ran);
        failed.find_map(|(_, receipt)| {
            let [gpu] = &receipt.gpus[..] else {
                return None;
            };
            let is_on_it = |other: &Receipt| {
                matches!(&other.gpus[..], [only] if only.uuid.is_some() && only.uuid == gpu.uuid)
            };
            let sharers = self.ranks().filter(|(_, other)| is_on_it(other));
            let sharers = BTreeSet::from_iter(sharers.map(|(rank, _)| rank));
            let all = BTreeSet::from_iter(self.ranks().map(|(rank, _)| rank));
            let fix = match all.len() > receipt.visible_gpus {
                true => "start no more ranks on this machine than it has GPUs, and let each see its own",
                false => SELECT_BY_LOCAL_RANK,
            };
            let (ranks, ordinal) = (list(&sharers, MOST_RANKS), gpu.ordinal);
            let cause = format!("ranks {ranks} share cuda:{ordinal}, and NCCL refuses that");
            (sharers.len() > 1).then_some((cause, fix))
        })
    }

    /// A rank can only guess that another has its GPU, and here the others' choices are known.
    pub fn refute(&self, trace: &Trace) -> bool {
        let guessed = (trace.failures.iter()).any(|it| it.diagnosis.cause == Cause::RanksShareGpu);
        let is_other = |receipt: &Receipt| receipt.pid != trace.process.pid;
        let mut others = self.ranks().filter(|(_, it)| is_other(it)).peekable();
        guessed
            && others.peek().is_some()
            && others.all(|(_, it)| it.gpus.len() == 1 && it.gpus[0].uuid.is_some())
            && self.shared_gpu().is_none()
    }

    /// A line for each version and folder of cuBLAS, cuDNN and NCCL in the processes that failed.
    pub(super) fn libraries(&self) -> Vec<String> {
        let loaded = self.0.iter().flat_map(|it| &it.aftermath.libraries);
        let lines = BTreeSet::from_iter(loaded.map(|library| {
            let folder = Path::new(&library.path).parent().unwrap_or(Path::new(""));
            let version = library.version.as_ref().map(|it| format!(" {it}"));
            let route = library.found_by.as_ref().map(|it| format!(", by {it}"));
            format!(
                "{}{} from {}{}",
                library.product,
                version.unwrap_or_default(),
                short_path(&folder.to_string_lossy()),
                route.unwrap_or_default()
            )
        }));
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|line| line.to_lowercase());
        lines.truncate(MOST_LIBRARIES);
        lines
    }

    /// The GPUs that each rank chose.
    pub(super) fn gpus(&self) -> Option<String> {
        let chosen = self.ranks().filter(|(_, it)| !it.gpus.is_empty());
        let chosen = BTreeMap::from_iter(chosen.map(|(rank, it)| (rank, &it.gpus)));
        // Under a mask for each rank, every rank's GPU is cuda:0.
        let all = || chosen.values().copied().flatten();
        let ordinals = BTreeSet::from_iter(all().map(|gpu| gpu.ordinal));
        let uuids = BTreeSet::from_iter(all().map(|gpu| &gpu.uuid));
        let note = match uuids.len() > ordinals.len() {
            true => format!(
                " ({} in all, under different masks)",
                counted(uuids.len() as u64, "GPU")
            ),
            false => String::new(),
        };
        let each = chosen.iter().map(|(rank, gpus)| {
            let names = Vec::from_iter(gpus.iter().map(|gpu| format!("cuda:{}", gpu.ordinal)));
            format!("rank {rank} on {}", names.join("+"))
        });
        (!chosen.is_empty()).then(|| list(each, MOST_RANKS) + &note)
    }

    /// A clause, if CUDA failed to start in processes that went on.
    pub(super) fn without_gpu(&self) -> Option<String> {
        let reasons = Vec::from_iter(
            self.0
                .iter()
                .filter_map(|it| it.aftermath.without_gpu.as_ref()),
        );
        let who = match self.0.iter().any(|it| it.counts.launches > 0) {
            true => counted(reasons.len() as u64, "process"),
            false => "it".into(),
        };
        Some(format!(
            "; {who} ran without the GPU, because {}",
            reasons.first()?
        ))
    }
}
