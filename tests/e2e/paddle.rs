//! Real Paddle, whose runtime is static in 2.0 and shared in 2.4.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const RUN_CHECK: &str = "paddle_run_check.py";
const WITH_NUMBA: &str = "paddle_with_numba.py";
const ONES: &str = "paddle_ones.py";

fn on_sm_86() -> Sim {
    Sim::new().device(Device::sm(86))
}

fn core_in(trace: &Value) -> &Value {
    let is_core = |library: &&Value| text(&library["path"]).ends_with("core_avx.so");
    items(&trace["libraries"])
        .iter()
        .find(is_core)
        .expect("core_avx.so among the libraries")
}

/// Links to the installed files, but for a stripped copy of `core_avx.so`. Made once.
fn stripped_paddle() -> Option<PathBuf> {
    let site = rig::site_packages("paddle2.0")?;
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mirror = cache.join("stripped-paddle2.0");
    if !mirror.exists() {
        let draft = tempfile::tempdir_in(cache).unwrap();
        let path = ["site-packages", "paddle", "fluid", "core_avx.so"];
        let (mut from, mut to) = (site, draft.path().join(path[0]));
        for kept_out in &path[1..] {
            fs::create_dir(&to).unwrap();
            for entry in fs::read_dir(&from)
                .unwrap()
                .flatten()
                .filter(|entry| entry.file_name() != *kept_out)
            {
                symlink(entry.path(), to.join(entry.file_name())).unwrap();
            }
            from.push(kept_out);
            to.push(kept_out);
        }
        assert!(
            Command::new("strip")
                .arg("-o")
                .args([to, from])
                .status()
                .unwrap()
                .success()
        );
        fs::rename(draft.path(), &mirror).unwrap();
    }
    Some(mirror.join("site-packages"))
}

#[test]
#[ignore = "needs the rig"]
fn a_gpu_too_new_for_paddle_2_0() {
    let Some(job) = rig::paddle_2_0(RUN_CHECK) else {
        return;
    };
    let run = job.sim(on_sm_86()).preloaded();
    let (trace, failure) = (run.trace(), run.failure());
    assert_eq!(failure["error"]["code"], 209);
    assert_eq!(failure["diagnosis"]["cause"], "gpu-too-new");
    assert_eq!(core_in(&trace)["watched"], "static-runtime");
    let mut suspects = items(&trace["failures"]).iter().map(exact_suspect);
    let thrust = suspects
        .find(|suspect| text(&suspect["kernel"]["name"]).contains("thrust"))
        .expect("a Thrust kernel");
    assert!(text(&thrust["kernel"]["library"]).ends_with("core_avx.so"));
    assert_eq!(line_in(thrust, RUN_CHECK), line_of(RUN_CHECK, "run_check("));
}

#[test]
#[ignore = "needs the rig"]
fn a_stripped_library_is_still_named_with_its_targets() {
    let (Some(job), Some(mirror)) = (rig::paddle_2_0(RUN_CHECK), stripped_paddle()) else {
        return;
    };
    let run = job.env("PYTHONPATH", mirror).sim(on_sm_86()).preloaded();
    let (trace, failure) = (run.trace(), run.failure());
    assert_eq!(core_in(&trace)["watched"], "driver");
    assert_eq!(failure["diagnosis"]["cause"], "gpu-too-new");
    let report = run.stderr.split_once("cudatrace:").unwrap().1;
    assert!(
        report.contains("core_avx.so") && report.contains("sm_75"),
        "{run}"
    );
}

#[test]
#[ignore = "needs the rig"]
fn paddles_fault_is_not_blamed_on_numba() {
    let Some(job) = rig::paddle_2_4(WITH_NUMBA) else {
        return;
    };
    let run = job
        .sim(Sim::new().fault(Fault::kernel("Gather").code(719)))
        .preloaded();
    let trace = run.assert_stderr_has("CudaAPIError: [719]").trace();
    let [failure] = items(&trace["failures"]) else {
        panic!("expected one failure\n{run}")
    };
    let suspect = exact_suspect(failure);
    assert!(text(&suspect["kernel"]["name"]).contains("Gather"));
    assert_eq!(
        line_in(suspect, WITH_NUMBA),
        line_of(WITH_NUMBA, "paddle.gather(")
    );
    assert_eq!(failure["diagnosis"]["cause"], "device-assert");
    assert!(trace["counts"]["echoes"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs the rig"]
fn a_launch_that_paddle_ignores_is_reported() {
    let Some(job) = rig::paddle_2_4(ONES) else {
        return;
    };
    let run = job.sim(on_sm_86()).preloaded();
    let failure = run.assert_success().failure();
    assert_eq!(failure["error"]["code"], 209);
    assert_eq!(
        line_in(exact_suspect(&failure), ONES),
        line_of(ONES, "paddle.ones(")
    );
}
