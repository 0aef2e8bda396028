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

#[test]
fn a_launch_from_a_threads_destructor() {
    assert_harmless(&threads("key-destructor"));
}
