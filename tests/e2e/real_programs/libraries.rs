//! Programs whose failing line is deep in an installed library.

use super::judge::{Traceback, assert_healthy, closing_lines};
use super::place_of;
use crate::support::*;

const LIGHTNING: &str = "lightning_ddp.py";

#[track_caller]
fn assert_library(traceback: &Traceback, file: &str) {
    let library = traceback.library.as_deref().unwrap_or_default();
    assert!(library.starts_with(file), "{traceback:#?}");
}

#[test]
#[ignore = "needs the rig"]
fn lightning_with_hydra_and_ddp_on_gpus_that_are_too_new() {
    let Some(job) = rig::with_libraries(LIGHTNING) else {
        return;
    };
    let on_two = |sm| {
        let devices = Sim::new().devices(2, Device::sm(sm));
        job.clone().arg("+epochs=1").sim(devices)
    };
    let healthy = on_two(70).under_run(&[]);
    assert_healthy(&healthy, "trained 2");
    healthy.assert_stderr_has("in 2 processes");

    let traceback = Traceback::of(&on_two(86));
    assert_eq!(
        traceback.user,
        place_of(LIGHTNING, "gather_all_tensors(mine)")
    );
    assert_library(&traceback, "torchmetrics/utilities/distributed.py");
    let run = on_two(86).under_run(&[]);
    traceback.assert_told_by(&run);
    let verdict = closing_lines(&run);
    for part in ["too new", "(proven)", "FillFunctor", "CUDA 11.1 or later"] {
        assert!(verdict.contains(part), "the verdict lacks {part}\n{run}");
    }
}
