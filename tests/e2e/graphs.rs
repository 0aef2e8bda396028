//! Capture is never disturbed, and a fault in a replay lists that graph's kernels.

use crate::support::*;

fn scenario(name: &str) -> Job {
    Host::new("graphs.c").driver().job().arg(name)
}

fn doomed(name: &str) -> Job {
    scenario(name).sim(Sim::new().fault(Fault::kernel("bad")))
}

#[test]
fn capture_among_launching_threads_gives_what_it_does_untraced() {
    for capture_mode in ["0", "1", "2"] {
        for stream_flags in ["0", "1"] {
            let job = scenario("capture_among_threads")
                .args([capture_mode, stream_flags])
                .sim(Sim::new().kernel(Kernel::named("nccl").takes_ms(1)));
            let expected = "3 nodes\n".repeat(20) + "finished\n";
            assert_eq!(job.untraced().stdout, expected);
            for mode in MODES {
                let run = job.in_mode(mode).preloaded();
                assert_eq!(run.stdout, expected, "{mode}, {capture_mode}: {run}");
                run.assert_silent_success();
            }
        }
    }
}

#[test]
fn capture_survives_a_driver_without_our_capture_calls() {
    for call in [
        "cuStreamIsCapturing",
        "cuThreadExchangeStreamCaptureMode",
        "cuStreamGetCaptureInfo",
    ] {
        assert_capture_survives(Sim::new().fail(call, 801));
    }
}

#[test]
fn a_capture_may_start_while_another_thread_is_in_a_call_of_ours() {
    for call in [
        "cuEventRecord",
        "cuEventQuery",
        "cuStreamWriteValue32",
        "cuMemHostAlloc",
    ] {
        let slow = || Sim::new().slow(call, 2);
        assert_capture_survives(slow());
        assert_capture_survives(slow().hide("cuThreadExchangeStreamCaptureMode"));
    }
}

fn assert_capture_survives(sim: Sim) {
    let settings = sim.to_string();
    let job = scenario("capture_among_threads").args(["0", "1"]).sim(sim);
    for mode in MODES {
        let run = job.in_mode(mode).preloaded();
        let captures = run.stdout.matches("3 nodes").count();
        assert_eq!(captures, 20, "{settings}, {mode}: {run}");
    }
}

#[test]
fn a_fault_in_a_replay_lists_the_kernels_of_that_graph() {
    let cases: [(&str, &[&str]); 6] = [
        ("captured", &["good", "bad"]),
        ("child", &["outer", "good", "bad"]),
        ("cloned", &["good", "bad"]),
        ("updated", &["good", "bad"]),
        ("node_set", &["good", "bad"]),
        // Nothing says which captured node was changed.
        ("captured_node_set", &["good", "old", "bad"]),
    ];
    for (name, expected) in cases {
        for mode in MODES {
            let run = doomed(name).in_mode(mode).preloaded();
            let failure = run.assert_success().failure();
            assert_eq!(suspect_names(&failure), expected, "{name}, {mode}");
            assert_eq!(failure["attribution"], "candidates");
            assert!(
                items(&failure["suspects"])
                    .iter()
                    .all(|it| it["in_graph"] == true)
            );
        }
    }
}

#[test]
fn a_pointer_freed_since_the_capture_is_flagged() {
    for name in ["freed_since_capture", "freed_from_node"] {
        let failure = doomed(name).preloaded().failure();
        let [finding] = items(&failure["facts"]["pointers"]) else {
            panic!("{name}: {}", failure["facts"]);
        };
        assert_eq!(finding["problem"], "freed-since-capture");
        assert_eq!(finding["allocation"]["bytes"], 512);
        assert_eq!(finding["offset"], 16);
        assert_eq!(failure["diagnosis"]["cause"], "use-after-free");
    }
}

#[test]
fn memory_that_a_graph_owns_or_no_longer_uses_is_not_flagged() {
    for name in ["freed_by_the_graph", "freed_after_replacement"] {
        let failure = doomed(name).preloaded().assert_success().failure();
        assert_eq!(suspect_names(&failure), ["bad"]);
        assert!(items(&failure["facts"]["pointers"]).is_empty(), "{name}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn each_kernel_in_a_pytorch_graph_has_the_line_that_captured_it() {
    const SCRIPT: &str = "torch_graph_replay.py";
    let Some(job) = rig::torch_2_11(SCRIPT) else {
        return;
    };
    let job = job.sim(Sim::new().fault(Fault::kernel("sigmoid").nth(2)));
    for mode in MODES {
        let run = job.in_mode(mode).preloaded();
        let failure = run.failure();
        let in_graph = items(&failure["suspects"])
            .iter()
            .filter(|it| it["in_graph"] == true);
        let lines: Vec<_> = in_graph.map(|suspect| line_in(suspect, SCRIPT)).collect();
        let expected = ["inputs * 2", "torch.sigmoid"].map(|source| line_of(SCRIPT, source));
        assert_eq!(lines, expected, "{mode}: {run}");
        assert_eq!(failure["attribution"], "candidates");
    }
}
