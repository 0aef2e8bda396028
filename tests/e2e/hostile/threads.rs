//! Unusual threads.

use super::*;

fn threads(way: &str) -> Job {
    host("threads.c").driver().job().arg(way)
}

#[test]
fn a_process_whose_main_thread_has_left_ends_with_its_last_one() {
    assert_harmless(&threads("main-leaves"));
}

#[test]
fn the_smallest_stack() {
    assert_harmless(&threads("small-stack"));
}

/// On the way down, the tracer moves its work to a stack of its own.
#[test]
fn a_launch_is_waited_for_however_much_stack_is_left() {
    let sim = Sim::new().kernel(Kernel::named("slow").takes_ms(1));
    let run = threads("shrinking-stack").sim(sim).preloaded();
    run.assert_success();
    assert_eq!(run.stdout, "unfinished: 0\n");
}

#[test]
fn a_launch_from_a_threads_destructor() {
    assert_harmless(&threads("key-destructor"));
}
