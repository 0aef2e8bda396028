//! Chooses the suspects from the ledgers of a context.

use super::{Kind, Ledger, Moment, Operation, Task, Unfinished};

pub struct Suspect<L, T> {
    pub lane: L,
    pub work: Unfinished<T>,
    /// Whether its marker has landed, where it has one.
    landed: Option<bool>,
}

/// `L` names a lane.
pub struct Suspects<L, T> {
    all: Vec<Suspect<L, T>>,
    /// Unfinished work of which there is no record.
    pub dropped: u64,
    /// Markers ruled something out, and they are not proven enough for `exact`.
    narrowed: bool,
}

impl<L, T> Default for Suspects<L, T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            dropped: 0,
            narrowed: false,
        }
    }
}

impl<L: Clone, T: Task> Suspects<L, T> {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.dropped == 0
    }

    pub fn include(&self, is_lane: impl Fn(&L) -> bool, number: u64) -> bool {
        (self.all.iter()).any(|it| is_lane(&it.lane) && it.work.first.number == number)
    }

    /// The kernel launch that is the only possible culprit.
    pub fn only_launch(&self) -> Option<&Operation<T>> {
        let [Suspect { work, .. }] = &self.all[..] else {
            return None;
        };
        let is_one_launch = work.count == 1 && matches!(work.first.task.kind(), Kind::Kernel(_));
        (is_one_launch && !self.narrowed && self.dropped == 0).then_some(&work.first)
    }

    pub fn oldest_first(mut self) -> impl Iterator<Item = Suspect<L, T>> {
        self.all.sort_by_key(|suspect| suspect.work.first.begun);
        self.all.into_iter()
    }

    /// Once every lane has been added, drops the work that cannot have faulted.
    pub fn narrow_to_fault(&mut self, share_stream: impl Fn(&L, &L) -> bool) {
        (self.all).retain(|suspect| suspect.work.first.task.kind() != Kind::Barrier);
        self.narrow_shared_streams(share_stream);
    }

    /// `landed` is the last operation whose marker has landed, if the lane has a marker.
    pub fn add(&mut self, lane: &L, ledger: &Ledger<T>, landed: Option<u64>, has_faulted: bool) {
        let (mut unfinished, mut dropped) = (ledger.unfinished(), ledger.dropped());
        self.narrowed |= ledger.leans_on_markers();
        if let Some(landed) = landed {
            let count = unfinished.len();
            // The stream never got past the first marker that is missing.
            let missing = unfinished
                .iter()
                .find(|work| work.first.number > landed && work.first.marked.is_some());
            if let Some(missing) = missing
                .filter(|_| has_faulted)
                .map(|work| (work.first.number, work.is_folded))
            {
                unfinished.retain(|work| work.first.number <= missing.0);
                if missing == (landed + 1, false) {
                    dropped = 0;
                }
            }
            // While the context lives, a marker that has landed means what it says.
            unfinished.retain(|work| has_faulted || work.last_number > landed);
            self.narrowed |= unfinished.len() < count;
        }
        self.dropped += dropped;
        self.all.extend(unfinished.into_iter().map(|work| {
            let has_marker = work.first.marked.is_some() && !work.is_folded;
            Suspect {
                lane: lane.clone(),
                landed: landed
                    .filter(|_| has_marker)
                    .map(|landed| work.first.number <= landed),
                work,
            }
        }));
    }

    /// Threads that share a stream each have a marker. Where one's write was queued before the
    /// other's launch began, the order in the stream is known.
    fn narrow_shared_streams(&mut self, share_stream: impl Fn(&L, &L) -> bool) {
        let marked: Vec<_> = self
            .all
            .iter()
            .filter_map(|suspect| {
                Some((
                    suspect.lane.clone(),
                    suspect.landed?,
                    suspect.work.first.clone(),
                ))
            })
            .collect();
        let count = self.all.len();
        self.all.retain(|suspect| {
            let (lane, own) = (&suspect.lane, &suspect.work.first);
            let is_before =
                |marked: Option<Moment>, begun| marked.is_some_and(|marked| marked < begun);
            !marked
                .iter()
                .filter(|(other, ..)| share_stream(other, lane))
                .any(|(_, landed, other)| {
                    let has_finished = *landed
                        && suspect.landed == Some(true)
                        && is_before(own.marked, other.begun);
                    let never_started = !*landed && is_before(other.marked, own.begun);
                    has_finished || never_started
                })
        });
        self.narrowed |= self.all.len() < count;
    }
}
