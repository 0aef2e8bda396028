//! Contexts that end in less usual ways, or that are not the process's alone.

use crate::support::*;

/// The simulator lacks these calls, so they are made of one that it has, called past the hooks.
const RARE_CALLS: &str = r#"
#define _GNU_SOURCE
#include "cuda_api.h"
#include <dlfcn.h>
#define DESTROY ((CUresult (*)(CUcontext))dlsym(RTLD_NEXT, "cuCtxDestroy_v2"))
CUresult cuCtxDetach(CUcontext context) { return DESTROY(context); }
CUresult cuGreenCtxDestroy(CUcontext *green) { return DESTROY(*green); }
CUresult cuCtxFromGreenCtx(CUcontext *out, CUcontext *green) { return *out = *green, 0; }
"#;

const HOST: &str = r#"
#include "scenario.h"
__attribute__((weak)) CUresult cuCtxDetach(CUcontext), cuGreenCtxDestroy(CUcontext *);

static CUcontext used_context(void) {
    CUcontext context;
    CHECK(cuCtxCreate_v2(&context, 0, 0));
    CHECK(LAUNCH(load_kernel("earlier"), NULL));
    return context;
}

static void fault(void) { launch_doomed(load_kernel("bad"), NULL); }

static void detached(void) {
    CHECK(cuCtxDetach(used_context()));
    fault();
}

static void green(void) {
    CUcontext context = used_context();
    CHECK(cuGreenCtxDestroy(&context));
    fault();
}

static void released_once(void) {
    CUfunction innocent = load_kernel("innocent");
    init_context(0);
    fault();
    CHECK(cuDevicePrimaryCtxRelease_v2(0));
    launch_doomed(innocent, NULL);
    EXPECT(700, cuCtxSynchronize());
}

static void fault_from_other_context(void) {
    CUstream stream = new_stream(1);
    launch_doomed(load_kernel("bad"), stream);
    init_context(1);
    CHECK(LAUNCH(load_kernel("innocent"), NULL));
    EXPECT(700, cuStreamDestroy_v2(stream));
}

MAIN(SCENARIO(detached), SCENARIO(green), SCENARIO(fault), SCENARIO(released_once),
     SCENARIO(fault_from_other_context))
"#;

fn job(scenario: &str, sim: Sim) -> Job {
    let job = Host::inline("contexts.c", HOST).driver().job();
    job.arg(scenario).sim(sim.fault(Fault::kernel("bad")))
}

#[test]
fn nothing_of_an_ended_context_is_used_again() {
    let calls = Host::inline("rare_calls.c", RARE_CALLS).driver().library();
    for scenario in ["detached", "green"] {
        let job = job(scenario, Sim::new().log());
        let run = job.also_preload(&calls).preloaded();
        assert_eq!(suspect_names(&run.assert_success().failure()), ["bad"]);
        run.assert_no_stale_handle();
    }
}

#[test]
fn a_release_that_is_not_the_last_forgets_nothing() {
    const STATE: &str = "cuDevicePrimaryCtxGetState";
    let sims = [
        Sim::new(),
        Sim::new().hide(STATE),
        Sim::new().fail(STATE, 700),
    ];
    for sim in sims {
        let run = job("released_once", sim).in_mode("async").preloaded();
        let failure = run.assert_success().failure();
        assert_eq!(suspect_names(&failure), ["bad", "innocent"], "{run}");
    }
}

#[test]
fn a_context_that_cannot_be_asked_keeps_its_work_among_the_suspects() {
    let sim = Sim::new().devices(2, Device::sm(75));
    let sim = sim.fault(Fault::kernel("bad").after_ms(0));
    let job = job("fault_from_other_context", sim.fail("cuEventCreate", 801));
    let run = job.in_mode("async").preloaded();
    let failure = run.assert_success().failure();
    assert_eq!(suspect_names(&failure), ["bad", "innocent"], "{run}");
}

#[test]
fn no_launch_is_exact_when_another_process_may_have_faulted() {
    let run = |sim| {
        let job = job("fault", sim).file("control", "");
        job.env("CUDA_MPS_PIPE_DIRECTORY", ".").preloaded()
    };
    // The driver's word that it does not use MPS outweighs a file left behind.
    assert_eq!(run(Sim::new()).failure()["attribution"], "exact");

    let unsure = run(Sim::new().fail("cuDeviceGetAttribute", 1));
    let failure = unsure.assert_stderr_has("MPS").failure();
    assert_eq!(failure["attribution"], "candidates");
    assert_eq!(suspect_names(&failure), ["bad"]);
}
