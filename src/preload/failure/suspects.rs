//! Works out which launches a fault or a hang can be pinned on.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{coverage, pointers};
use crate::preload::abi::driver;
use crate::preload::abi::request::{Handle, KernelLaunch, Shape};
use crate::preload::model::contexts::Context;
use crate::preload::model::history::CallSite;
use crate::preload::model::kernels::Launchable;
use crate::preload::model::lane::Lane;
use crate::preload::model::ledger::{Job, Unfinished};
use crate::preload::model::state::State;
use crate::preload::model::{gaps, markers};
use crate::preload::stack::python::{self, PythonStack, StackId};
use crate::preload::sys::clock::Moment;
use crate::trace::{Attribution, Failure, Launch};

/// Each comes with a stack, so this bounds the size of a trace.
const MOST_SUSPECTS: usize = 2048;

struct Suspect {
    lane: Arc<Lane>,
    work: Unfinished,
    /// Whether its marker has landed, where it has one.
    landed: Option<bool>,
}

#[derive(Default)]
pub struct Suspects {
    all: Vec<Suspect>,
    dropped: u64,
    /// Markers ruled something out, and they are not proven enough for `exact`.
    narrowed: bool,
}

/// Also marks the contexts concerned as dead, after their work has been listed.
pub fn of_fault(state: &State, reported_by: Option<&'static Context>) -> Suspects {
    if state.startup.is_under_mps() {
        let what =
            "other processes share the GPU through MPS, and their faults are reported here too";
        gaps::note(what.into(), true);
    }
    let mut suspects = Suspects::default();
    for (context, is_dead) in suspect_contexts(state, reported_by) {
        suspects.dropped += context.forgotten_work.load(Relaxed);
        for lane in state.lanes.in_context(context) {
            suspects.add(lane, true);
        }
        context.is_dead.fetch_or(is_dead, Relaxed);
    }
    suspects
        .all
        .retain(|suspect| suspect.work.first.job.can_fault());
    suspects.narrow_shared_streams();
    suspects
}

/// A call on another context's stream or event returns that one's fault, so the driver is asked.
/// The flag is false for a context that could not be ruled out, but may well be alive.
fn suspect_contexts(
    state: &State,
    reported_by: Option<&'static Context>,
) -> Vec<(&'static Context, bool)> {
    // The fault may have come from this thread's own ending of a context.
    let none_ending = state.contexts.hold_off_endings(Duration::ZERO);
    let driver = driver::get().filter(|_| none_ending.is_some());
    let has_faulted = |context: &Context| context.has_faulted(state, driver?);
    let mut suspects: Vec<_> = (state.contexts.all().into_iter())
        .filter(|other| !reported_by.is_some_and(|own| ptr::eq(own, *other)))
        .map(|other| (other, has_faulted(other)))
        .filter(|(_, answer)| *answer != Some(false))
        .map(|(other, answer)| (other, answer.is_some()))
        .collect();
    if let Some(own) = reported_by {
        let answer = suspects.first().and_then(|_| has_faulted(own));
        if answer == Some(true) {
            suspects.retain(|(_, is_dead)| *is_dead);
        }
        if answer != Some(false) {
            suspects.push((own, true));
        }
    }
    suspects.retain(|(context, _)| !context.is_dead.load(Relaxed));
    suspects
}

pub fn unfinished(state: &State) -> Suspects {
    let mut suspects = Suspects::default();
    for lane in state
        .lanes
        .all()
        .into_iter()
        .filter(|lane| !lane.context.is_dead.load(Relaxed))
    {
        suspects.add(lane, false);
    }
    suspects
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.dropped == 0
    }

    pub fn include(&self, lane: &Lane, number: u64) -> bool {
        (self.all.iter())
            .any(|suspect| ptr::eq(&*suspect.lane, lane) && suspect.work.first.number == number)
    }

    fn add(&mut self, lane: Arc<Lane>, has_faulted: bool) {
        let mut contents = lane.contents();
        let landed = markers::landed(&mut contents);
        let mut unfinished = contents.ledger.unfinished();
        let mut dropped = contents.ledger.dropped();
        self.narrowed |= contents.ledger.leans_on_markers();
        drop(contents);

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
    fn narrow_shared_streams(&mut self) {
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
                .filter(|(other, ..)| other.shares_stream_with(lane))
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

    /// Groups the work by kernel and line, and says how sure the result is.
    pub fn fill_in(mut self, state: &State, failure: &mut Failure) {
        self.all.sort_by_key(|suspect| suspect.work.first.begun);
        let mut listing = Listing {
            state,
            failure,
            places: FxHashMap::default(),
        };
        for suspect in &self.all {
            listing.add(suspect);
        }
        failure.facts.suspects_dropped += self.dropped;

        let is_one_launch = matches!(&self.all[..], [only] if only.work.count == 1 && matches!(only.work.first.job, Job::Kernel(_)));
        let may_have_missed = || {
            coverage::gaps(&coverage::cuda_users())
                .iter()
                .any(|gap| gap.launches_may_be_missed)
        };
        failure.attribution = if failure.suspects.is_empty() {
            Attribution::None
        } else if is_one_launch && !self.narrowed && self.dropped == 0 && !may_have_missed() {
            Attribution::Exact
        } else {
            Attribution::Candidates
        };
        if let (Attribution::Exact, [only]) = (failure.attribution, &self.all[..]) {
            failure.suspects[0].launch_number = state.lanes.launch_number(&only.work.first);
        }
        let mut devices = failure.suspects.iter().map(|launch| launch.device);
        if let Some(device) = devices
            .next()
            .filter(|first| devices.all(|device| device == *first))
        {
            failure.device = device.or(failure.device);
        }
    }
}

struct Listing<'a> {
    state: &'a State,
    failure: &'a mut Failure,
    /// Where each kernel, stack and device is in the failure's suspects.
    places: FxHashMap<(usize, StackId, Option<u32>, bool), usize>,
}

impl Listing<'_> {
    fn add(&mut self, Suspect { lane, work, .. }: &Suspect) {
        let operation = &work.first;
        if work.is_folded && operation.job.is_launch() {
            self.failure.facts.launches_folded += work.count;
        }
        let on_lane = Launch {
            stream: lane.stream as u64,
            device: lane.context.device,
            count: work.count,
            ..Launch::default()
        };
        match &operation.job {
            Job::Kernel(kernel) => {
                let time_us = self.state.calendar.unix_us(operation.begun);
                self.add_launch(
                    kernel,
                    operation.shape,
                    operation.stack,
                    Launch {
                        thread: lane.thread,
                        time_us,
                        ..on_lane
                    },
                );
            }
            Job::Graph(graph) if !graph.nodes.is_empty() => {
                for node in &graph.nodes {
                    let time_us = self.state.calendar.unix_us(node.added);
                    let launch = Launch {
                        thread: node.thread,
                        time_us,
                        in_graph: true,
                        ..on_lane.clone()
                    };
                    if let Some(place) =
                        self.add_launch(node.kernel, node.shape, node.stack, launch)
                    {
                        pointers::add_freed_since_capture(
                            self.state,
                            node,
                            operation.begun,
                            place,
                            self.failure,
                        );
                    }
                }
            }
            _ => {
                let other_work = &mut self.failure.facts.other_work;
                if !other_work.iter().any(|api| api == operation.hook.api()) {
                    other_work.push(operation.hook.api().into());
                }
            }
        }
    }

    fn add_launch(
        &mut self,
        kernel: &Launchable,
        shape: Shape,
        stack: StackId,
        launch: Launch,
    ) -> Option<usize> {
        let key = (
            ptr::from_ref(kernel).addr(),
            stack,
            launch.device,
            launch.in_graph,
        );
        let suspects = &mut self.failure.suspects;
        if let Some(&place) = self.places.get(&key) {
            suspects[place].count += launch.count;
            return Some(place);
        }
        if suspects.len() == MOST_SUSPECTS {
            self.failure.facts.suspects_dropped += launch.count;
            return None;
        }
        suspects.push(described(kernel, shape, python::resolve(stack), launch));
        self.places.insert(key, suspects.len() - 1);
        Some(suspects.len() - 1)
    }
}

fn described(kernel: &Launchable, shape: Shape, stack: PythonStack, launch: Launch) -> Launch {
    Launch {
        kernel: kernel.describe(),
        grid: shape.grid,
        block: shape.block,
        shared_bytes: shape.shared_bytes,
        python_stack: stack.frames,
        python_stack_from_waiting_thread: stack.from_waiting_thread,
        ..launch
    }
}

/// A launch that the driver or the runtime would not take.
pub fn refused(
    state: &State,
    kernel: &Launchable,
    launch: &KernelLaunch,
    stream: Handle,
    site: &CallSite,
    failure: &Failure,
) -> Launch {
    let rest = Launch {
        stream: stream as u64,
        device: failure.device,
        thread: site.thread,
        time_us: failure.time_us,
        count: 1,
        launch_number: Some(state.lanes.tally().totals.of(kernel) + 1),
        ..Launch::default()
    };
    described(kernel, launch.shape, site.python_stack(), rest)
}
