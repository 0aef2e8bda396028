//! Nothing says when the driver reads `CUDA_LAUNCH_BLOCKING`, so no verdict rests on it.

use crate::support::*;

const HOST: &str = r#"
#include "scenario.h"

static void launch(void) {
    CUfunction good = load_kernel("good"), bad = load_kernel("bad"), later = load_kernel("later");
    CHECK(LAUNCH(good, NULL));
    launch_doomed(bad, NULL);
    launch_doomed(later, NULL);
    EXPECT(700, cuCtxSynchronize());
}

static void set_late(void) {
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    launch();
}

MAIN(SCENARIO(launch), SCENARIO(set_late))
"#;

fn job(scenario: &str, blocks: bool) -> Job {
    let job = Host::inline("launch_blocking.c", HOST).driver().job();
    let sim = Sim::new().launch_blocking(blocks);
    job.arg(scenario).sim(sim.fault(Fault::kernel("bad")))
}

#[test]
fn set_from_the_start_it_gives_the_exact_launch_whether_or_not_the_driver_obeys() {
    for (mode, blocks) in MODES
        .into_iter()
        .flat_map(|mode| [(mode, true), (mode, false)])
    {
        let job = job("launch", blocks).env("CUDA_LAUNCH_BLOCKING", "1");
        let run = job.in_mode(mode).preloaded();
        let failure = run.assert_success().failure();
        assert_eq!(suspect_names(&failure), ["bad"], "{mode}, {blocks}: {run}");
        assert_eq!(failure["attribution"], "exact");
    }
}

#[test]
fn set_after_cuda_has_started_it_leaves_the_culprit_a_suspect() {
    for (mode, blocks) in MODES
        .into_iter()
        .flat_map(|mode| [(mode, true), (mode, false)])
    {
        let run = job("set_late", blocks).in_mode(mode).preloaded();
        let failure = run.assert_success().failure();
        let suspects = suspect_names(&failure);
        assert!(suspects.contains(&"bad"), "{mode}, {blocks}: {run}");
    }
}
