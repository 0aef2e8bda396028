//! Random threads, streams, waits, copies and graphs around one fault: the verdict is never wrong.
//!
//! `CUDATRACE_TEST_SCHEDULES` sets how many schedules run, and `CUDATRACE_TEST_SEED` the first seed.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::*;

/// Starting a process and its first report cost more than a schedule does. But a trace shortens the
/// candidates of all but eight of its survived failures.
const SCHEDULES_PER_PROCESS: u64 = 8;
const STREAMS_PER_DEVICE: u64 = 6;
const SETTINGS: [&str; 5] = ["sync", "async", "markers", "sync --only", "sync --after"];
const AMPLE_WAIT: &str = "5";
const SHORT_WAIT: &str = "0.004";

const ACTIONS: [(&str, u64); 15] = [
    ("launch", 24),
    ("graph", 3),
    ("fill", 3),
    ("read", 1),
    ("callback", 1),
    ("record", 6),
    ("await", 4),
    ("await-other", 2),
    ("sync-context", 1),
    ("sync-stream", 2),
    ("query-stream", 2),
    ("sync-event", 2),
    ("query-event", 2),
    ("sleep", 1),
    ("replace", 2),
];

struct Dice(TestRng);

impl Dice {
    fn new(seed: u64) -> Self {
        let seed = seed.to_le_bytes().repeat(4);
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed))
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
    }

    fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == 0
    }

    fn weighted(&mut self, choices: &[(&'static str, u64)]) -> &'static str {
        let mut left = self.below(choices.iter().map(|choice| choice.1).sum());
        for (choice, weight) in choices {
            match left.checked_sub(*weight) {
                Some(rest) => left = rest,
                None => return choice,
            }
        }
        unreachable!()
    }
}

struct Schedule {
    script: String,
    /// The threads take turns in the script's order, and so never overlap in a call.
    in_turns: bool,
    /// The faulting kernel; nothing when a copy faults.
    culprit: Option<String>,
    /// Which of its launches faults, from 1.
    nth: u64,
    /// A replaced stream's launches may be listed together with its successor's.
    replacements: u64,
    device: u64,
    /// Up to the fault, nothing overlaps and `sync` mode waits for everything.
    is_orderly: bool,
    /// Up to the fault, a kernel takes time, and so may outlast a short wait limit.
    has_slow_kernel: bool,
    faults_in_plain_launch: bool,
}

#[derive(Default)]
struct Tally {
    all: u64,
    exact: u64,
    /// Those that had to be exact, however the threads were scheduled.
    bound_to_be_exact: u64,
    /// Faulting launches by the path that they took through the library.
    on_fast_path: u64,
    on_general_path: u64,
}

impl Schedule {
    fn random(dice: &mut Dice, index: u64) -> Self {
        let (threads, in_turns, length) = (1 + dice.below(4), dice.one_in(2), 4 + dice.below(40));
        let devices = 1 + dice.below(2);
        let streams: Vec<_> = (0..1 + dice.below(5))
            .map(|_| dice.below(devices * STREAMS_PER_DEVICE))
            .collect();
        let faulting_step = dice.below(length);
        let mut schedule = Self {
            script: format!("{threads} {} {length}\n", u8::from(in_turns)),
            in_turns,
            culprit: None,
            nth: 0,
            replacements: 0,
            device: 0,
            is_orderly: in_turns || threads == 1,
            has_slow_kernel: false,
            faults_in_plain_launch: false,
        };
        let mut launches = HashMap::new();
        // Half the faults come in a loop of one kernel, which is where the fast path is taken.
        let looping = (dice.one_in(2)).then(|| faulting_step.saturating_sub(2)..=faulting_step);
        let (mut thread, mut stream) = (0, streams[0]);
        for step in 0..length {
            // As in real programs, a thread mostly stays on its stream and repeats a few kernels.
            let is_in_loop = looping.as_ref().is_some_and(|it| it.contains(&step));
            if !is_in_loop && dice.one_in(2) {
                thread = dice.below(threads);
                stream = streams[dice.below(streams.len() as u64) as usize];
            }
            let action = match dice.weighted(&ACTIONS) {
                _ if is_in_loop => "launch",
                _ if step == faulting_step => {
                    dice.weighted(&[("launch", 14), ("graph", 3), ("copy", 2), ("copy-back", 1)])
                }
                "replace" if stream % STREAMS_PER_DEVICE < 2 => "launch",
                action => action,
            };
            let kind = dice.weighted(&[("quick", 40), ("brief", 8), ("nccl", 3), ("long", 1)]);
            let picked = if dice.one_in(2) { "picked" } else { "passed" };
            let (kind, picked) = match is_in_loop {
                true => ("quick", ["picked", "passed"][index as usize % 2]),
                false => (kind, picked),
            };
            let is_launch = matches!(action, "launch" | "graph");
            // Each thread and stream has its own pool, so that the script decides which is the Nth.
            let name = format!("{kind}_{picked}_{index}_{thread}_{stream}_{action}_");
            let name = is_launch.then_some(name);
            *launches.entry(name.clone()).or_insert(0) += 1;
            schedule.replacements += u64::from(action == "replace");
            if step <= faulting_step {
                schedule.is_orderly &= action != "callback" && !(is_launch && kind == "nccl");
                schedule.has_slow_kernel |= is_launch && kind != "quick";
            }
            if step == faulting_step {
                schedule.faults_in_plain_launch = action == "launch";
                (schedule.culprit, schedule.nth) = (name.clone(), launches[&name]);
                schedule.device = stream / STREAMS_PER_DEVICE;
            }
            let number = dice.below(1000);
            let name = name.as_deref().unwrap_or("-");
            writeln!(
                schedule.script,
                "{thread} {action} {stream} {number} {name}"
            )
            .unwrap();
        }
        schedule
    }

    fn is_bound_to_be_exact(&self, setting: &str, wait_limit: &str) -> bool {
        let waits_succeed = wait_limit == AMPLE_WAIT || !self.has_slow_kernel;
        setting == "sync" && self.is_orderly && self.faults_in_plain_launch && waits_succeed
    }

    /// Whether the failure is exact, or what is wrong with it.
    fn judge(&self, failure: &Value, setting: &str, wait_limit: &str) -> Result<bool, String> {
        let (suspects, names) = (items(&failure["suspects"]), suspect_names(failure));
        let is_exact = failure["attribution"] == "exact";
        let other_work = items(&failure["facts"]["other_work"]);
        let is_listed = match &self.culprit {
            Some(culprit) => names.contains(&culprit.as_str()),
            None => other_work.iter().any(|api| text(api).contains("Async")),
        };
        let mut per_stream = HashMap::new();
        for suspect in suspects.iter().filter(|it| it["in_graph"] == false) {
            // Calls that overlap on one stream have no known order, so each thread keeps its two.
            let thread = (!self.in_turns || suspect["stream"] == 2).then_some(&suspect["thread"]);
            *per_stream.entry((&suspect["stream"], thread)).or_insert(0) +=
                suspect["count"].as_u64().unwrap();
        }
        let complaint = if !is_listed {
            "the culprit is missing"
        } else if is_exact && (self.culprit.is_none() || names.len() != 1) {
            "exact is wrong"
        } else if is_exact && suspects[0]["launch_number"] != self.nth {
            "exact names another launch of the kernel"
        } else if !is_exact && self.is_bound_to_be_exact(setting, wait_limit) {
            "a launch that ran alone is only a candidate"
        } else if suspects.iter().any(|it| it["device"] != self.device) {
            "a launch on the healthy device is suspected"
        } else if setting == "markers"
            && per_stream
                .values()
                .any(|it| *it > 2 * (1 + self.replacements))
        {
            "markers left more than two launches on a stream"
        } else {
            return Ok(is_exact);
        };
        Err(format!(
            "{complaint}: the culprit is {:?}, and the suspects are {names:?} and {other_work:?}\n{}",
            self.culprit, self.script
        ))
    }
}

/// Runs one process's schedules, and gives its setting and its counts.
fn run_process(host: &Job, seed: u64) -> (&'static str, Tally) {
    let mut dice = Dice::new(seed);
    let setting = SETTINGS[seed as usize % SETTINGS.len()];
    let schedules: Vec<_> = (0..SCHEDULES_PER_PROCESS)
        .map(|index| Schedule::random(&mut dice, index))
        .collect();
    let mut sim = Sim::new()
        .log()
        .devices(2, Device::sm(75))
        .write_behind_fault_lands(seed.is_multiple_of(2))
        .kernel(Kernel::named("brief").takes_ms(0.3))
        .kernel(Kernel::named("nccl").takes_ms(1))
        .kernel(Kernel::named("long").takes_ms(8));
    let mut copies = 0;
    for schedule in &schedules {
        let fault = (schedule.culprit.as_deref()).map(|it| Fault::kernel(it).nth(schedule.nth));
        copies += u64::from(fault.is_none());
        // Without a delay, a wait on the other device for an event behind the fault would never end.
        let fault = fault
            .unwrap_or(Fault::copy().nth(copies))
            .after_ms(dice.below(20));
        sim = sim.fault(match dice.one_in(3) {
            true => fault.after_calls(dice.below(30)),
            false => fault,
        });
    }
    let wait_limit = dice.weighted(&[(AMPLE_WAIT, 2), (SHORT_WAIT, 1)]);
    let job = (host.clone().sim(sim))
        .stdin(String::from_iter(schedules.iter().map(|it| &*it.script)))
        .env("CUDATRACE_MODE", setting.split(' ').next().unwrap())
        .env("CUDATRACE_WAIT_LIMIT", wait_limit)
        .env("CUDATRACE_NO_REDACT", "1")
        .env("CUDATRACE_QUIET", "1");
    let run = match setting {
        "sync --only" => job.env("CUDATRACE_ONLY", "picked"),
        "sync --after" => job.env("CUDATRACE_AFTER", (1 + dice.below(60)).to_string()),
        _ => job,
    }
    .preloaded();
    assert!(run.status.success(), "seed {seed}: {run}");

    let trace = run.trace();
    let failures = items(&trace["failures"]).iter();
    let faults: Vec<_> = failures
        .filter(|it| it["trigger"] == "device-fault")
        .collect();
    assert_eq!(faults.len(), schedules.len(), "seed {seed}, {setting}");
    let exact = schedules.iter().zip(faults).filter(|(schedule, fault)| {
        let verdict = schedule.judge(fault, setting, wait_limit);
        verdict.unwrap_or_else(|why| panic!("seed {seed}, {setting}: {why}"))
    });
    let bound = schedules
        .iter()
        .filter(|it| it.is_bound_to_be_exact(setting, wait_limit));
    // Each path calls the driver from a place of its own, and a first launch takes the general one.
    let mut launches = run.calls();
    launches.retain(|call| call.is("cuLaunchKernel"));
    let plain = schedules.iter().filter(|it| it.faults_in_plain_launch);
    let (general, fast): (Vec<_>, Vec<_>) = plain
        .map(|schedule| {
            let mut own =
                (launches.iter()).filter(|it| Some(&it.kernel) == schedule.culprit.as_ref());
            own.nth(schedule.nth as usize - 1).unwrap().offset
        })
        .partition(|offset| *offset == launches[0].offset);
    let tally = Tally {
        on_fast_path: fast.len() as u64,
        on_general_path: general.len() as u64,
        all: SCHEDULES_PER_PROCESS,
        exact: exact.count() as u64,
        bound_to_be_exact: bound.count() as u64,
    };
    (setting, tally)
}

#[test]
fn the_culprit_is_always_a_suspect_and_exact_is_never_wrong() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let processes = u64::div_ceil(
        number("CUDATRACE_TEST_SCHEDULES", 200),
        SCHEDULES_PER_PROCESS,
    );
    let first_seed = number("CUDATRACE_TEST_SEED", 0);
    let host = Host::new("schedules.c").driver().flag("-s").job();

    let (started, totals) = (AtomicU64::new(0), Mutex::new(BTreeMap::new()));
    let work = || {
        let indices = std::iter::repeat_with(|| started.fetch_add(1, Relaxed));
        for index in indices.take_while(|index| *index < processes) {
            let (setting, tally) = run_process(&host, first_seed + index);
            let mut totals = totals.lock().unwrap();
            let total: &mut Tally = totals.entry(setting).or_default();
            total.all += tally.all;
            total.exact += tally.exact;
            total.on_fast_path += tally.on_fast_path;
            total.on_general_path += tally.on_general_path;
            total.bound_to_be_exact += tally.bound_to_be_exact;
        }
    };
    // A schedule sleeps for much of its time.
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(work))));

    for (setting, total) in totals.into_inner().unwrap() {
        let Tally {
            all,
            exact,
            on_fast_path: fast,
            on_general_path: general,
            ..
        } = total;
        println!(
            "{setting}: {exact} of {all} exact; {fast} faults on the fast path, {general} on the general one"
        );
        // A narrowed `sync` mode has no fast path.
        assert!(
            all < 40 || general > 0 && (fast > 0) != setting.contains("--"),
            "{setting}"
        );
        // Without such schedules, saying "candidates" every time would pass. The seeds alone decide.
        assert!(setting != "sync" || total.all < 40 || total.bound_to_be_exact > 0);
    }
}
