//! Ordinals, masks, drivers and forks.

use super::{check, gpus};
use crate::support::*;

fn masked(mask: &str, count: usize, program: &str) -> Job {
    let job = steps(program).sim(gpus(count)).nvml();
    job.env("CUDA_VISIBLE_DEVICES", mask)
}

#[test]
fn ordinal_renumbered() {
    let unlisted = (masked("1", 4, "select=2"), "ordinal-out-of-range");
    let says = ["physical GPU 1 is cuda:0 here"];
    check(
        "ordinal-renumbered",
        masked("1", 4, "select=1"),
        &says,
        &[unlisted],
    );
}

#[test]
fn ordinal_is_global_rank() {
    let ranked = |rank, local| {
        let job = steps("select=5").sim(gpus(4));
        job.env("RANK", rank).env("LOCAL_RANK", local)
    };
    let near_misses = [
        (ranked("5", "5"), "ordinal-out-of-range"),
        (ranked("6", "2"), "ordinal-out-of-range"),
    ];
    check(
        "ordinal-is-global-rank",
        ranked("5", "1"),
        &["LOCAL_RANK"],
        &near_misses,
    );
}

#[test]
fn one_gpu_per_task() {
    let unscheduled = masked("0", 1, "select=1").env("LOCAL_RANK", "1");
    let task = masked("0", 1, "select=1")
        .env("SLURM_LOCALID", "1")
        .env("SLURM_PROCID", "1")
        .env("SLURM_GPUS_PER_TASK", "1");
    let near_miss = (unscheduled, "ordinal-out-of-range");
    check("one-gpu-per-task", task, &["use device 0"], &[near_miss]);
}

#[test]
fn ordinal_out_of_range() {
    let on = |count| steps("select=3").sim(gpus(count));
    let says = ["cuda:3", "cuda:0 to cuda:1"];
    check("ordinal-out-of-range", on(2), &says, &[(on(4), "healthy")]);
}

#[test]
fn mask_set_too_late() {
    let in_time = (masked("0", 2, "mask=0,1 select=1"), "healthy");
    let job = masked("0", 2, "count mask=0,1 select=1");
    check("mask-set-too-late", job, &["steps.c:"], &[in_time]);

    // Often no call fails, and the job dies of running on the wrong GPU.
    let near_misses = [
        (steps("mask=1 count launch exit=1").sim(gpus(2)), "healthy"),
        (steps("count mask=1 launch").sim(gpus(2)), "healthy"),
    ];
    let job = steps("count mask=1 launch exit=1").sim(gpus(2));
    check("mask-set-too-late", job, &["unset"], &near_misses);
}

#[test]
fn mask_invalid() {
    let no_gpus = masked("0", 0, "select=0 exit=1").sim(Sim::new().no_devices());
    let job = masked("7", 2, "select=0 exit=1");
    check(
        "mask-invalid",
        job,
        &["\"7\"", "2 GPUs"],
        &[(no_gpus, "no-device")],
    );
    let short = (masked("0", 2, "select=1"), "ordinal-out-of-range");
    check(
        "mask-invalid",
        masked("0,one", 2, "select=1"),
        &["\"one\""],
        &[short],
    );
}

#[test]
fn unsupported_on_device() {
    let limited = Sim::new().device(Device::sm(75).no_concurrent_managed());
    let job = steps("managed prefetch=0 exit=1").sim(limited);
    let absent = (steps("managed prefetch=2 exit=1"), "ordinal-out-of-range");
    check(
        "unsupported-on-device",
        job,
        &["ordinal is valid"],
        &[absent],
    );
}

#[test]
fn no_driver_no_device_and_driver_too_old() {
    let job = || steps("select=0 exit=1");
    let absent = job().no_driver();
    let empty = job().sim(Sim::new().no_devices());
    let old = job().sim(Sim::new().driver_version(12090));
    let hidden = job().env("CUDA_VISIBLE_DEVICES", "");
    check(
        "no-driver",
        absent.clone(),
        &["libcuda.so.1"],
        &[(old.clone(), "driver-too-old")],
    );
    check(
        "no-device",
        empty,
        &["finds no GPU"],
        &[(hidden, "mask-invalid")],
    );
    check(
        "driver-too-old",
        old,
        &["13.0", "12.9"],
        &[(absent, "no-driver")],
    );
}

#[test]
fn stub_driver_and_driver_mismatch() {
    let failing = |code| steps("select=0 exit=1").sim(Sim::new().init_error(code));
    let says = ["libcuda.so.1", "LD_LIBRARY_PATH"];
    check(
        "stub-driver",
        failing(34),
        &says,
        &[(failing(100), "no-device")],
    );
    check(
        "driver-mismatch",
        failing(803),
        &says,
        &[(failing(802), "unknown")],
    );
    check("driver-mismatch", failing(804), &says, &[]);
}

#[test]
fn used_after_fork() {
    let near_misses = [
        (steps("fork count allocate=1 exit=1"), "healthy"),
        (
            steps("count exit=1").sim(Sim::new().init_error(3)),
            "unknown",
        ),
    ];
    let job = steps("count fork allocate=1 exit=1");
    check(
        "used-after-fork",
        job,
        &["CUDA was started by process", "spawn"],
        &near_misses,
    );
}

#[test]
fn a_program_that_only_looked_for_a_gpu_may_not_have_needed_one() {
    let verdict = "CUDA_VISIBLE_DEVICES is -1, which hides every GPU on purpose";
    let hedged = format!("cudatrace: if this program needed a GPU: {verdict}");
    let plain = format!("cudatrace: {verdict}");
    for (program, says) in [
        ("init exit=1", &hedged),
        ("count exit=1", &hedged),
        ("count allocate=1 exit=1", &plain),
    ] {
        check("mask-invalid", masked("-1", 2, program), &[says], &[]);
    }
}

#[test]
fn a_leftover_mask_under_slurm_is_no_gpu_per_task() {
    let task = |granted: u32, count| {
        masked("0", count, "select=1")
            .env("SLURM_GPUS_PER_TASK", granted.to_string())
            .env("SLURM_TRES_PER_TASK", format!("cpu=8,gres/gpu={granted}"))
    };
    let worker = task(4, 4)
        .env("SLURM_PROCID", "0")
        .env("SLURM_LOCALID", "0")
        .env("RANK", "1")
        .env("LOCAL_RANK", "1");
    let own_gpu = (task(1, 1).env("SLURM_LOCALID", "1"), "one-gpu-per-task");
    let says = ["given 4 GPUs, but CUDA_VISIBLE_DEVICES hides 3"];
    check("ordinal-out-of-range", worker, &says, &[own_gpu]);
}

#[test]
fn three_stages_on_two_gpus_need_a_third() {
    let run = |program| masked("1,2", 4, program);
    let stages = run("select=0 launch select=1 launch select=2");
    let physical_index = (run("select=0 launch select=2"), "ordinal-renumbered");
    let says = ["no more than 2 GPUs, or list more GPUs"];
    check("ordinal-out-of-range", stages, &says, &[physical_index]);
}

#[test]
fn a_late_mask_that_spells_out_the_default_explains_nothing() {
    let late = |mask| steps(&format!("count mask={mask} launch exit=1")).sim(gpus(2));
    check(
        "mask-set-too-late",
        late("1,0"),
        &[],
        &[(late("0,1"), "healthy")],
    );
}
