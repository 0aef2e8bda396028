//! Random programs on a model of a GPU, with no process and no driver.

// `Checkpoint` wants `Arc`, and this model has one thread.
#![allow(clippy::arc_with_non_send_sync)]

use std::cell::RefCell;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const STREAMS: usize = 3;
/// Lane `n` is on stream `n % STREAMS`, so two threads share each stream.
const LANES: usize = 2 * STREAMS;
const EVENTS: usize = 2;

/// Its kind, and the step that queued it.
#[derive(Clone)]
struct Work(Kind, usize);

impl Task for Work {
    type Site = usize;

    fn site(&self) -> usize {
        self.1
    }

    fn kind(&self) -> Kind {
        self.0
    }
}

#[derive(Default)]
struct TestLane(RefCell<(Ledger<Work>, Prerequisites<TestLane>)>);

impl Lane for TestLane {
    fn awaitable(&self) -> Option<u64> {
        self.0.borrow().0.awaitable()
    }

    fn done(&self) -> u64 {
        self.0.borrow().0.done()
    }

    fn confirm_own(&self, number: u64) -> Checkpoint<Self> {
        let (ledger, prerequisites) = &mut *self.0.borrow_mut();
        ledger.confirm(number);
        prerequisites.take_implied_by(number)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Queue {
        lane: usize,
        kind: Kind,
        times: usize,
    },
    /// The GPU gets on with a stream, unseen.
    Run {
        stream: usize,
        operations: usize,
    },
    Record {
        event: usize,
        stream: usize,
    },
    AwaitEvent {
        lane: usize,
        event: usize,
    },
    WaitForStream(usize),
    WaitForEvent(usize),
    ReadMarker(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let kinds = select(
        &[
            Kind::Kernel(1),
            Kind::Kernel(2),
            Kind::Graph,
            Kind::Transfer,
        ][..],
    );
    // The longest run is more than a ledger keeps one by one.
    let times = prop_oneof![30 => Just(1_usize), 1 => Just(1300)];
    prop_oneof![
        6 => (0..LANES, kinds, times).prop_map(|(lane, kind, times)| Step::Queue { lane, kind, times }),
        2 => (0..STREAMS, 1..4_usize).prop_map(|(stream, operations)| Step::Run { stream, operations }),
        2 => (0..EVENTS, 0..STREAMS).prop_map(|(event, stream)| Step::Record { event, stream }),
        2 => (0..LANES, 0..EVENTS).prop_map(|(lane, event)| Step::AwaitEvent { lane, event }),
        3 => (0..STREAMS).prop_map(Step::WaitForStream),
        1 => (0..EVENTS).prop_map(Step::WaitForEvent),
        1 => (0..LANES).prop_map(Step::ReadMarker),
    ]
}

/// A stream, and a number of its operations.
type Point = (usize, usize);

struct Queued {
    lane: usize,
    number: u64,
    step: usize,
    awaits: Option<Point>,
}

#[derive(Default)]
struct World {
    has_markers: bool,
    marker_lands_behind_fault: bool,
    culprit_step: usize,
    culprit: Option<Point>,
    lanes: [Arc<TestLane>; LANES],
    streams: [Vec<Queued>; STREAMS],
    finished: [usize; STREAMS],
    /// How much of each stream a wait of the program's has covered directly.
    waited_for: [usize; STREAMS],
    markers: [u32; LANES],
    events: [(Point, Checkpoint<TestLane>); EVENTS],
    clock: u64,
}

impl World {
    fn queue(&mut self, lane: usize, work: Work, awaits: Option<Point>) -> u64 {
        self.clock += 2;
        let (ledger, _) = &mut *self.lanes[lane].0.borrow_mut();
        let (begun, step) = (Moment(self.clock), work.1);
        let number = ledger.begin(|number| Operation {
            number,
            task: work,
            begun,
            marked: None,
        });
        if self.has_markers && awaits.is_none() {
            ledger.mark(number, Moment(self.clock + 1));
        }
        ledger.accept(number);
        self.streams[lane % STREAMS].push(Queued {
            lane,
            number,
            step,
            awaits,
        });
        number
    }

    fn end_of(&self, stream: usize) -> (Point, Checkpoint<TestLane>) {
        let lanes = self.lanes.iter().skip(stream).step_by(STREAMS);
        ((stream, self.streams[stream].len()), Checkpoint::of(lanes))
    }

    /// Nothing if the fault comes first.
    fn run_to(&mut self, (stream, end): Point) -> Option<()> {
        while self.finished[stream] < end.min(self.streams[stream].len()) {
            let Queued {
                lane,
                number,
                awaits,
                ..
            } = self.streams[stream][self.finished[stream]];
            let faults = self.culprit == Some((stream, self.finished[stream] + 1));
            match awaits {
                Some(point) => self.run_to(point)?,
                None if faults && !self.marker_lands_behind_fault => {}
                None => self.markers[lane] = number as u32,
            }
            self.finished[stream] += (!faults).then_some(1)?;
        }
        Some(())
    }

    fn wait(&mut self, (point, checkpoint): (Point, Checkpoint<TestLane>)) -> Option<()> {
        self.run_to(point)?;
        checkpoint.confirm();
        self.waited_for[point.0] = self.waited_for[point.0].max(point.1);
        Some(())
    }

    fn read_marker(&self, lane: usize) -> Option<u64> {
        let (ledger, _) = &mut *self.lanes[lane].0.borrow_mut();
        (self
            .has_markers
            .then(|| ledger.read_marker(self.markers[lane])))?
    }

    fn take(&mut self, index: usize, step: &Step) -> Option<()> {
        match *step {
            Step::Queue { lane, kind, times } => {
                (0..times).for_each(|_| _ = self.queue(lane, Work(kind, index), None));
                if index == self.culprit_step {
                    let (stream, end) = self.end_of(lane % STREAMS).0;
                    self.culprit = Some((stream, end - times / 2));
                }
            }
            Step::Run { stream, operations } => {
                self.run_to((stream, self.finished[stream] + operations))?
            }
            Step::Record { event, stream } => self.events[event] = self.end_of(stream),
            Step::AwaitEvent { lane, event } => {
                let (point, checkpoint) = self.events[event].clone();
                let number = self.queue(lane, Work(Kind::Barrier, index), Some(point));
                self.lanes[lane].0.borrow_mut().1.add(number, checkpoint);
            }
            Step::WaitForStream(stream) => self.wait(self.end_of(stream))?,
            Step::WaitForEvent(event) => self.wait(self.events[event].clone())?,
            Step::ReadMarker(lane) => drop(self.read_marker(lane)),
        }
        Some(())
    }

    fn suspects(&self) -> Suspects<usize, Work> {
        let mut suspects = Suspects::default();
        for (index, lane) in self.lanes.iter().enumerate() {
            let landed = self.read_marker(index);
            suspects.add(&index, &lane.0.borrow().0, landed, true);
        }
        suspects.narrow_to_fault(|one, other| one != other && one % STREAMS == other % STREAMS);
        suspects
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_culprit_is_a_suspect_and_nothing_that_was_waited_for_is(
        mut steps in vec(step(), 0..30),
        (place, lane) in (any::<Index>(), 0..LANES),
        (has_markers, marker_lands_behind_fault) in any::<(bool, bool)>(),
    ) {
        let culprit_step = place.index(steps.len() + 1);
        if !matches!(steps.get(culprit_step), Some(Step::Queue { .. })) {
            steps.insert(culprit_step, Step::Queue { lane, kind: Kind::Kernel(1), times: 1 });
        }
        let mut world = World { has_markers, marker_lands_behind_fault, culprit_step, ..World::default() };
        steps.iter().enumerate().try_for_each(|(index, step)| world.take(index, step));
        prop_assert_eq!(world.run_to(world.culprit.unwrap()), None);

        let suspects = world.suspects();
        if let Some(exact) = suspects.only_launch() {
            prop_assert_eq!(exact.task.1, culprit_step);
        }
        let suspects = Vec::from_iter(suspects.oldest_first());
        prop_assert!(suspects.iter().any(|it| it.work.first.task.1 == culprit_step));
        for Suspect { lane, work, .. } in &suspects {
            let stream = lane % STREAMS;
            let mut unseen = world.streams[stream][world.waited_for[stream]..].iter();
            prop_assert!(unseen.any(|it| it.step == work.first.task.1));
            let on_stream = suspects.iter().filter(|it| it.lane % STREAMS == stream);
            let is_folded = on_stream.clone().any(|it| it.work.is_folded);
            prop_assert!(!has_markers || is_folded || on_stream.count() <= 2);
        }
    }
}

#[test]
fn a_launch_that_ran_alone_is_exact_and_one_beside_a_copy_is_not() {
    let mut world = World::default();
    world.queue(0, Work(Kind::Kernel(1), 0), None);
    world.wait(world.end_of(0));
    world.queue(0, Work(Kind::Kernel(1), 1), None);
    assert_eq!(world.suspects().only_launch().map(|it| it.number), Some(2));
    world.queue(1, Work(Kind::Transfer, 2), None);
    assert!(world.suspects().only_launch().is_none());
}

#[test]
fn a_rare_operation_survives_a_flood_in_bounded_memory_until_it_is_confirmed() {
    let mut world = World::default();
    for index in 1..=100_000 {
        world.queue(0, Work(Kind::Transfer, usize::from(index == 500)), None);
    }
    let unfinished = |world: &World| world.lanes[0].0.borrow().0.unfinished();
    let runs = unfinished(&world);
    assert!(runs.iter().any(|it| it.first.number == 500 && it.is_folded));
    assert_eq!(runs.iter().map(|it| it.count).sum::<u64>(), 100_000);
    assert!(runs.len() < 1250);

    world.lanes[0].confirm_own(99_999);
    let numbers = Vec::from_iter(unfinished(&world).iter().map(|it| it.first.number));
    assert_eq!(numbers, [100_000]);
}
