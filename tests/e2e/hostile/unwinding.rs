//! Leaving a hooked call without returning from it.

use super::*;

fn output_of(way: &str) -> String {
    let shim = host("callback_shim.c").flag("-fexceptions").library();
    let job = host("unwinding.cpp").driver().job().arg(way);
    assert_harmless(&job.also_preload(shim)).stdout
}

#[test]
fn a_cpp_exception() {
    assert_eq!(output_of("throw"), "destroyed\nthrown\nlast: 0\n");
}

#[test]
fn longjmp() {
    assert_eq!(output_of("longjmp"), "jumped\nlast: 0\n");
}

#[test]
fn pthread_exit() {
    assert_eq!(
        output_of("pthread_exit"),
        "destroyed\ncancelled: 0\nlast: 0\n"
    );
}

#[test]
fn cancellation_inside_the_real_call() {
    assert_eq!(output_of("cancel"), "destroyed\ncancelled: 1\nlast: 0\n");
}

#[test]
fn our_own_calls_are_not_cancellation_points() {
    assert_eq!(
        output_of("cancel-pending"),
        "launches: 3\ndestroyed\ncancelled: 1\nlast: 0\n"
    );
}
