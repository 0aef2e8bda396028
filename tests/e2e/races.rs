//! The program carries on while one of its threads, or ours, is in a driver call that we added.

use crate::support::*;

fn scenario(name: &str, sim: Sim) -> Job {
    Host::new("races.c").driver().job().arg(name).sim(sim.log())
}

#[test]
fn a_launch_that_meets_anothers_fault_does_not_lend_it_its_arguments() {
    let sim = Sim::new().slow("cuEventQuery", 300);
    let run = scenario("overtaken", sim.fault(Fault::kernel("bad").after_ms(0))).preloaded();
    let failure = run.assert_success().failure();
    assert!(suspect_names(&failure).contains(&"bad"), "{run}");
    assert_eq!(failure["diagnosis"]["cause"], "unknown", "{run}");
}

#[test]
fn a_marker_is_not_used_again_while_a_write_to_it_is_queued() {
    let sim = Sim::new().slow("cuStreamWriteValue32", 40);
    let job = scenario("late_marker", sim.fault(Fault::kernel("bad")));
    let run = job.in_mode("markers").preloaded();
    let failure = run.assert_success().failure();
    assert!(suspect_names(&failure).contains(&"bad"), "{run}");
}

#[test]
fn a_context_that_is_released_and_retained_at_once_is_a_new_one() {
    let sim = Sim::new().slow("cuDevicePrimaryCtxGetState", 300);
    let run = scenario("retained_again", sim).preloaded();
    run.assert_success().assert_no_stale_handle();
}

#[test]
fn the_watchdog_keeps_out_of_a_context_that_is_ending() {
    let sim = Sim::new().slow("cuEventQuery", 200);
    let sim = sim.kernel(Kernel::named("nccl").never_finishes());
    let job = scenario("reset_under_watch", sim).env("CUDATRACE_HANG_TIMEOUT", "60");
    job.preloaded().assert_success().assert_no_stale_handle();
}

#[test]
fn nothing_of_ours_goes_on_a_destroyed_stream() {
    let sim = Sim::new().slow("cuEventRecord", 200);
    let run = scenario("destroyed_by_callback", sim).preloaded();
    run.assert_success().assert_no_stale_handle();
}

#[test]
fn a_wait_ends_when_another_thread_destroys_its_context() {
    let sim = Sim::new().slow("cuEventQuery", 10);
    let sim = sim.kernel(Kernel::named("endless").never_finishes());
    let job = scenario("reset_during_wait", sim).env("CUDATRACE_WAIT_LIMIT", "3600");
    let run = job.preloaded();
    let mut queries = run.assert_success().calls().into_iter();
    assert!(!queries.any(|call| call.is("cuEventQuery") && call.result != 600));
}
