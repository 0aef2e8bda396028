use super::error::LAUNCHES_OF_A_RECOVERY;
use super::*;

const MAIN: u32 = 1;
const WORKER: u32 = 2;
const LAUNCH: Deed = Deed::Launch { device: Some(0) };
const FAULT: Kind = Kind::Fault { device: Some(0) };
const TOLERATED: Kind = Kind::Tolerated {
    may_be_a_trial: false,
};

const fn exception(address: usize) -> Exception {
    Exception {
        address,
        type_address: 8,
    }
}

/// A program's calls, in order. Each error is known by its code.
struct Story {
    errors: OpenErrors<i32>,
    thread: u32,
    python: PythonState,
}

impl Story {
    fn new() -> Self {
        let python = PythonState {
            has_frames: true,
            handling: None,
            in_main_module: true,
        };
        Self {
            errors: OpenErrors::default(),
            thread: MAIN,
            python,
        }
    }

    fn error(mut self, kind: Kind, code: i32) -> Self {
        let error = OpenError::new(kind, code, "failing", self.thread, self.python);
        let number = code + 10_000 * self.errors.iter().filter(|it| it.1 == code).count() as i32;
        self.errors.add(error, number);
        self
    }

    fn does(mut self, deed: Deed, times: u64) -> Self {
        let success = Success {
            thread: self.thread,
            api: "working",
            deed,
            python: self.python,
            predecessors: &[],
        };
        (0..times).for_each(|_| drop(self.errors.observe(&success)));
        self
    }

    fn handling(mut self, address: Option<usize>) -> Self {
        self.python.handling = address.map(exception);
        self
    }

    fn on(mut self, thread: u32) -> Self {
        self.thread = thread;
        self
    }

    fn dies_of(mut self, name: &str, cause: usize, context: Option<usize>) -> Self {
        let uncaught = Uncaught {
            causes: vec![exception(cause)],
            contexts: context.map(exception).into_iter().collect(),
            type_names: vec![name.into()],
        };
        self.errors.rule_out_by(&uncaught, MAIN);
        self
    }

    fn verdict(&self) -> Option<i32> {
        self.errors.likeliest(|_, _| true).map(|it| it.1)
    }
}

fn after(kind: Kind, code: i32) -> Story {
    Story::new().error(kind, code)
}

#[test]
fn a_launch_settles_an_error_and_a_wait_does_not() {
    for kind in [Kind::RefusedLaunch, Kind::BadOrdinal, TOLERATED, FAULT] {
        assert_eq!(after(kind, 9).does(Deed::Other, 5).verdict(), Some(9));
        assert_eq!(after(kind, 9).does(LAUNCH, 1).verdict(), None);
    }
}

#[test]
fn a_copy_settles_a_probe_but_not_a_refused_launch() {
    let copied = |kind| after(kind, 9).does(Deed::OtherWork, 1).verdict();
    assert_eq!(copied(Kind::BadOrdinal), None);
    assert_eq!(copied(Kind::RefusedLaunch), Some(9));
}

#[test]
fn a_fault_outlasts_a_little_work_on_another_gpu() {
    let elsewhere = Deed::Launch { device: Some(1) };
    let story = after(FAULT, 700).does(elsewhere, 50);
    assert_eq!(story.error(Kind::RefusedLaunch, 1).verdict(), Some(700));
}

#[test]
fn work_in_a_handler_settles_nothing_until_the_handler_ends() {
    let story = after(TOLERATED, 2).handling(Some(64)).does(LAUNCH, 5000);
    assert_eq!(story.verdict(), Some(2));
    assert_eq!(story.handling(None).does(LAUNCH, 1).verdict(), None);
}

#[test]
fn a_handler_that_was_already_running_is_no_clean_up() {
    let story = Story::new().handling(Some(64)).error(TOLERATED, 2);
    assert_eq!(story.does(LAUNCH, 1).verdict(), None);
}

#[test]
fn an_exit_handler_settles_nothing() {
    let mut story = after(TOLERATED, 2);
    story.python.in_main_module = false;
    assert_eq!(story.does(LAUNCH, 5000).verdict(), Some(2));
}

#[test]
fn another_thread_has_to_do_much_more() {
    let story = after(TOLERATED, 2).on(WORKER);
    let story = story.does(LAUNCH, LAUNCHES_OF_A_RECOVERY - 1);
    assert_eq!(story.verdict(), Some(2));
    assert_eq!(story.does(LAUNCH, 1).verdict(), None);
}

#[test]
fn the_last_refusal_is_the_verdict_unless_a_clean_up_repeated_it() {
    let refused = || after(Kind::RefusedLaunch, 209);
    assert_eq!(refused().error(Kind::RefusedLaunch, 1).verdict(), Some(1));
    let in_handler = |code| {
        refused()
            .handling(Some(64))
            .error(Kind::RefusedLaunch, code)
    };
    assert_eq!(in_handler(209).verdict(), Some(209));
    assert_eq!(in_handler(1).verdict(), Some(1));
}

#[test]
fn a_clean_ups_own_errors_do_not_hide_a_refusal() {
    let in_handler = |code| {
        let story = after(Kind::BadOrdinal, 101).handling(Some(64));
        story.error(TOLERATED, code).verdict()
    };
    assert_eq!(in_handler(400), Some(101));
    assert_eq!(in_handler(2), Some(2));
}

#[test]
fn the_uncaught_exception_says_whether_a_handler_was_a_clean_up() {
    let ended = |launches, cause, context| {
        let story = after(TOLERATED, 2).handling(Some(64));
        let story = story.does(LAUNCH, launches);
        story.dies_of("RuntimeError", cause, context).verdict()
    };
    assert_eq!(ended(5000, 64, None), Some(2));
    assert_eq!(ended(3, 128, Some(64)), Some(2));
    assert_eq!(ended(5000, 128, Some(64)), None);
    assert_eq!(ended(3, 128, None), None);
}

#[test]
fn pythons_own_errors_clear_only_the_main_threads_refusals() {
    let ended = |story: Story, name| story.dies_of(name, 64, None).verdict();
    assert_eq!(ended(after(Kind::BadOrdinal, 101), "KeyError"), None);
    assert_eq!(ended(after(Kind::BadOrdinal, 101), "OSError"), Some(101));
    assert_eq!(ended(after(FAULT, 700), "KeyError"), Some(700));
    let on_worker = Story::new().on(WORKER).error(TOLERATED, 2);
    assert_eq!(ended(on_worker, "KeyError"), Some(2));
}

#[test]
fn a_fault_is_kept_however_many_threads_fail() {
    let story = (10..1000).fold(after(FAULT, 700), |story, thread| {
        story.on(thread).error(Kind::RefusedLaunch, 1)
    });
    assert_eq!(story.errors.iter().count(), MOST_OPEN);
    assert_eq!(story.verdict(), Some(700));
}
