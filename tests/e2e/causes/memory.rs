//! Which memory ran out, and which addresses are really gone.

use super::{cause_of, check, gpus};
use crate::support::*;

#[test]
fn error_2_is_blamed_on_the_memory_that_was_short() {
    const FULL: &str = "the GPU ran out of memory";
    const PINNING: &str = "host memory could not be pinned";
    let failing = |call| gpus(2).fail(call, 2);
    for (program, sim, summary, certainty) in [
        (
            "select=0 host register",
            failing("cuMemHostRegister"),
            PINNING,
            "proven",
        ),
        ("pinned", failing("cuMemHostAlloc"), PINNING, "proven"),
        (
            "init",
            gpus(1).init_error(2),
            "CUDA could not start",
            "likely",
        ),
        (
            "allocate=1",
            gpus(1).init_error(2),
            "CUDA could not start",
            "likely",
        ),
        (
            "allocate=1 select=1",
            gpus(2).fail_nth("cuDevicePrimaryCtxRetain", 2, 2),
            "no room for a new context on cuda:1",
            "likely",
        ),
        (
            "managed",
            failing("cuMemAllocManaged"),
            "managed memory",
            "likely",
        ),
        (
            "allocate=1",
            failing("cuMemAlloc"),
            "the GPU had room",
            "likely",
        ),
        ("allocate=99999", gpus(1), FULL, "proven"),
    ] {
        let run = steps(&format!("{program} exit=1")).sim(sim).preloaded();
        let diagnosis = &run.failure()["diagnosis"];
        assert!(
            text(&diagnosis["summary"]).contains(summary),
            "{program}: {run}"
        );
        assert_eq!(diagnosis["certainty"], certainty, "{program}: {run}");
    }
}

/// A scenario of `addresses.c`, whose last launch of `use` faults.
fn faulting(scenario: &str, code: i32) -> Job {
    let sim = gpus(2).fault(Fault::kernel("use").code(code));
    Host::new("addresses.c")
        .driver()
        .job()
        .args(scenario.split(' '))
        .sim(sim)
}

#[test]
fn the_spare_slots_of_a_large_structure_are_not_blamed() {
    for (word, code, cause) in [
        ("freed", 700, "use-after-free"),
        ("elsewhere", 700, "pointer-on-other-device"),
        ("odd", 716, "misaligned-pointer"),
    ] {
        let passed = |place| faulting(&format!("launch {word} {place}"), code);
        check(
            cause,
            passed("first-of-many"),
            &[],
            &[(passed("spare"), "unknown")],
        );
        check(cause, passed("last-of-three"), &[], &[]);
    }
    let captured = |place| faulting(&format!("replay freed {place}"), 700);
    let spare = (captured("spare"), "unknown");
    check("use-after-free", captured("first-of-many"), &[], &[spare]);
}

#[test]
fn an_address_that_has_memory_behind_it_again_is_not_freed() {
    for way in ["launch", "replay"] {
        let passed = |word| faulting(&format!("{way} {word} whole"), 700);
        let in_use_again =
            ["remapped", "reallocated", "variable"].map(|it| (passed(it), "unknown"));
        check("use-after-free", passed("unmapped"), &[], &in_use_again);
        check(
            "use-after-free",
            passed("unmapped-twice"),
            &["in sleep_again"],
            &[],
        );
    }
}

#[test]
fn a_free_in_stream_order_behind_the_replay_is_in_time() {
    let pooled = |word| faulting(&format!("replay {word} whole"), 700).in_mode("async");
    let behind = (pooled("pooled-freed-behind"), "unknown");
    check("use-after-free", pooled("pooled-freed"), &[], &[behind]);
}

#[test]
fn memory_that_is_no_longer_pinned_is_the_hosts_and_a_size_is_no_pointer() {
    let passed = |word| faulting(&format!("launch {word} whole"), 700);
    let size = (passed("round-number"), "unknown");
    check("host-pointer", passed("unpinned"), &[], &[size]);
    check("host-pointer", passed("low-address"), &[], &[]);
}

#[test]
#[ignore = "needs the rig"]
fn what_a_pytorch_foreach_call_leaves_in_its_table_is_not_a_use_after_free() {
    const SCRIPT: &str = "import torch
large = [torch.empty(2**23, device='cuda') for _ in range(100)]
small = torch.empty(8, device='cuda')
def add_one(tensors):
    torch._foreach_add_(tensors, 1.0)
add_one(large)
large.clear()
torch.cuda.empty_cache()
add_one([small])
";
    let Some(job) = rig::torch_2_11(rig::inline("foreach.py", SCRIPT)) else {
        return;
    };
    // The first call takes 40 launches, of 320 chunks each.
    let sim = Sim::new()
        .device(Device::sm(90))
        .kernel(Kernel::named("multi_tensor").parameters(&[3144, 1, 1, 4]))
        .fault(Fault::kernel("multi_tensor").nth(41));
    let run = job.sim(sim).preloaded();
    assert_eq!(run.failure()["attribution"], "exact", "{run}");
    assert_eq!(cause_of(&run), "unknown", "{run}");
}

#[test]
fn the_driver_says_whether_the_gpu_shares_the_hosts_memory() {
    for (device, is_shared) in [(Device::sm(75).integrated(), true), (Device::sm(75), false)] {
        let job = steps("allocate=99999 exit=1").sim(Sim::new().device(device.clone()));
        let run = job.preloaded();
        let summary = text(&run.failure()["diagnosis"]["summary"]).to_owned();
        assert_eq!(summary.contains("shares with the host"), is_shared, "{run}");
        let job = steps("allocate=1 exit=1").sim(Sim::new().device(device).fail("cuMemAlloc", 2));
        let run = job.preloaded();
        assert_eq!(run.stderr.contains("vm.drop_caches=3"), is_shared, "{run}");
    }
}
