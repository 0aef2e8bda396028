//! Each cause is found in a running program, and not in one that differs by the deciding fact.

use crate::support::*;

/// The root cause, or "healthy" for a run that left no trace.
fn cause_of(run: &Outcome) -> String {
    match &run.traces()[..] {
        [] => "healthy".into(),
        _ => text(&run.failure()["diagnosis"]["cause"]).into(),
    }
}

/// `job` gets `cause` and a report with all of `says`; each near miss gets the verdict beside it.
#[track_caller]
fn check(cause: &str, job: Job, says: &[&str], near_misses: &[(Job, &str)]) {
    let run = job.preloaded();
    assert_eq!(cause_of(&run), cause, "{run}");
    let report = run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in says {
        assert!(report.contains(words), "no {words:?}\n{run}");
    }
    for (job, instead) in near_misses {
        let run = job.preloaded();
        assert_ne!(cause, *instead);
        assert_eq!(cause_of(&run), *instead, "{run}");
    }
}

fn gpu(sm: u32) -> Sim {
    Sim::new().device(Device::sm(sm))
}

fn gpus(count: usize) -> Sim {
    Sim::new().devices(count, Device::sm(75))
}

fn built_for(targets: &str, sm: u32) -> Job {
    steps(&format!("kernel=focal,{targets} launch")).sim(gpu(sm))
}

/// The first launch of `scale`, which takes one pointer, faults.
fn faulting(program: &str, sim: Sim, code: i32) -> Job {
    let sim = sim.kernel(Kernel::named("scale").parameters(&[8]));
    steps(program).sim(sim.fault(Fault::kernel("scale").code(code)))
}

fn masked(mask: &str, count: usize, program: &str) -> Job {
    let job = steps(program).sim(gpus(count)).nvml();
    job.env("CUDA_VISIBLE_DEVICES", mask)
}

#[test]
fn gpu_too_new() {
    let with_ptx = (built_for("sm_70+compute_70", 86), "healthy");
    let says = ["sm_60, sm_70", "needs sm_86", "code=sm_86"];
    check(
        "gpu-too-new",
        built_for("sm_60+sm_70", 86),
        &says,
        &[with_ptx],
    );
}

#[test]
fn gpu_too_old() {
    let gap = (built_for("sm_50+sm_80", 61), "built-for-other-gpu");
    let job = built_for("sm_75+compute_80", 61);
    check("gpu-too-old", job, &["sm_61", "older build"], &[gap]);
}

#[test]
fn built_for_other_gpu() {
    let same_major = (built_for("sm_70+sm_80", 86), "healthy");
    let job = built_for("sm_70+sm_90", 86);
    check("built-for-other-gpu", job, &["rebuild"], &[same_major]);
    let plain = (built_for("sm_100", 103), "healthy");
    let job = built_for("sm_100a", 103);
    check("built-for-other-gpu", job, &["sm_100a"], &[plain]);
}

#[test]
fn one_library_fails_while_another_launches() {
    let plugins = |all_targets: &[&str]| {
        let job = Host::new("plugin_loader.c").job().stand_in_runtime();
        all_targets.iter().fold(job, |job, targets| {
            let plugin = Host::new("plugin.c").flag("-DRUNTIME").runtime();
            let plugin = plugin.flag(format!("-DTARGETS=\"{targets}\""));
            job.arg("now").arg(plugin.library())
        })
    };
    let alone = (plugins(&["sm_80"]), "gpu-too-old");
    check(
        "built-for-other-gpu",
        plugins(&["sm_75", "sm_80"]),
        &["rebuild"],
        &[alone],
    );
}

#[test]
fn a_module_that_the_driver_will_not_load() {
    let source = r#"#include "cuda_api.h"
        int main(int count, char **arguments) {
            CUmodule module;
            init_context(0);
            CHECK(cuModuleLoadData(&module, make_fatbin(arguments[1])->fatbin));
        }"#;
    let loading = |targets| Host::inline("load.c", source).driver().job().arg(targets);
    let says = ["cuModuleLoadData", "sm_50, sm_60", "load.c:5"];
    check(
        "gpu-too-new",
        loading("sm_50 sm_60"),
        &says,
        &[(loading("sm_70"), "healthy")],
    );
}

#[test]
fn ptx_too_new() {
    let on = |targets, driver| {
        steps(&format!("kernel=focal,{targets} launch")).sim(gpu(86).driver_version(driver))
    };
    let near_misses = [
        (on("compute_80:9.1", 13010), "healthy"),
        (on("sm_80+compute_80:9.1", 13000), "healthy"),
        (on("compute_90:9.1", 13000), "gpu-too-old"),
    ];
    let job = on("compute_80:9.1", 13000);
    check("ptx-too-new", job, &["CUDA 13.1"], &near_misses);
}

#[test]
fn toolkit_mismatch() {
    let second = small_runtime(12, "libcudart.so.12");
    let both = format!("load={} launch", second.display());
    let refuses = Sim::new().fail("cuLaunchKernel", 98);
    let near_misses = [
        (steps(&both), "healthy"),
        (steps("launch").sim(refuses.clone()), "unknown"),
    ];
    let job = steps(&both).sim(refuses);
    check("toolkit-mismatch", job, &["12.0", "13.0"], &near_misses);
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
fn device_assert() {
    let fault = |kernel: &str, code| {
        let sim = Sim::new().fault(Fault::kernel(kernel).code(code));
        steps(&format!("kernel={kernel} launch")).sim(sim)
    };
    let trap = (fault("embedding_forward", 719), "unknown");
    check(
        "device-assert",
        fault("embedding_forward", 710),
        &["vocabulary"],
        &[trap],
    );
    check(
        "device-assert",
        fault("_ZN6paddle6GatherEv", 719),
        &["index"],
        &[],
    );
}

#[test]
fn pointer_on_other_device() {
    let run = |program| faulting(program, gpus(2), 700);
    let peers = (run("select=1 allocate=1 select=0 peer=1 launch"), "unknown");
    let job = run("select=1 allocate=1 select=0 launch");
    check(
        "pointer-on-other-device",
        job,
        &["cuda:1", "likely"],
        &[peers],
    );
}

#[test]
fn host_pointer() {
    let run = |program| faulting(program, gpus(1), 700);
    let near_misses = [
        "pinned launch",
        "managed launch",
        "select=0 host register launch",
    ]
    .map(|program| (run(program), "unknown"));
    check(
        "host-pointer",
        run("host launch"),
        &["likely"],
        &near_misses,
    );
}

#[test]
fn use_after_free() {
    let run = |program| faulting(program, gpus(1), 700);
    let renewed = (run("allocate=1 free allocate=1 launch"), "unknown");
    let job = run("allocate=1 free offset=64 launch");
    check(
        "use-after-free",
        job,
        &["64 bytes into", "freed"],
        &[renewed],
    );
}

#[test]
fn misaligned_pointer() {
    let run = |program, code| faulting(program, gpus(1), code);
    let near_misses = [
        (run("allocate=1 offset=16 launch", 716), "unknown"),
        (run("allocate=1 offset=2 launch", 700), "unknown"),
    ];
    let job = run("allocate=1 offset=2 launch", 716);
    check("misaligned-pointer", job, &["2 bytes into"], &near_misses);
}

#[test]
fn launch_shape() {
    for (bad, says, good) in [
        ("grid=0", "grid.x = 0", "grid=1"),
        ("grid=1,65536", "65,535", "grid=1,65535"),
        ("block=32,33", "1,056", "block=32,32"),
    ] {
        let [bad, good] = [bad, good].map(|shape| steps(&format!("{shape} launch")));
        check("launch-shape", bad, &[says], &[(good, "healthy")]);
    }
}

#[test]
fn too_many_registers() {
    let heavy = |threads| {
        let sim = Sim::new().kernel(Kernel::named("scale").registers(128));
        steps(&format!("block={threads} launch")).sim(sim)
    };
    let near_misses = [(heavy(512), "healthy"), (heavy(2048), "launch-shape")];
    check(
        "too-many-registers",
        heavy(1024),
        &["128 registers", "512"],
        &near_misses,
    );
}

#[test]
fn shared_memory_too_large() {
    let allowed = (steps("allow-shared=60000 shared=60000 launch"), "healthy");
    let job = steps("shared=60000 launch");
    check(
        "shared-memory-too-large",
        job,
        &["60,000", "cudaFuncSetAttribute"],
        &[allowed],
    );
    let job = steps("shared=900000 launch");
    check("shared-memory-too-large", job, &["smaller tiles"], &[]);
}

#[test]
fn out_of_memory() {
    let run = |program| steps(program).sim(Sim::new().device(Device::sm(75).memory(1 << 30)));
    let recovered = (
        run("allocate=600 allocate=700 allocate=100 exit=1"),
        "healthy",
    );
    let job = run("allocate=600 allocate=700 sync exit=1");
    check("out-of-memory", job, &["700", "600"], &[recovered]);
}

#[test]
fn stale_error() {
    let run = |program| steps(program).sim(gpus(2));
    let cleared = (run("peer=1 peer=1 check launch check"), "healthy");
    let job = run("peer=1 peer=1 launch check");
    check(
        "stale-error",
        job,
        &["cudaDeviceEnablePeerAccess", "innocent"],
        &[cleared],
    );
}

#[test]
fn stale_error_with_no_launch_in_between() {
    let run = |program| steps(program).sim(gpus(2));
    let clears_it = (run("peer=1 peer=1 allocate=1 check"), "healthy");
    let moves_on = (run("peer=1 peer=1 allocate=1 check copy exit=1"), "healthy");
    let job = run("peer=1 peer=1 allocate=1 check exit=1");
    check(
        "stale-error",
        job,
        &["cudaDeviceEnablePeerAccess"],
        &[clears_it, moves_on],
    );
}

#[test]
fn hardware() {
    let (good, worn) = (Device::sm(75), Device::sm(75).ecc_errors(3));
    let pair = |first: &Device, second: &Device| {
        let sim = Sim::new().device(first.clone()).device(second.clone());
        faulting("launch", sim, 719).nvml()
    };
    let lost = pair(&Device::sm(75).lost(), &good);
    check(
        "hardware",
        lost,
        &["as lost"],
        &[(pair(&good, &good), "unknown")],
    );
    let elsewhere = (pair(&good, &worn), "unknown");
    check(
        "hardware",
        pair(&worn, &good),
        &["3 uncorrected"],
        &[elsewhere],
    );
    check(
        "hardware",
        faulting("launch", gpus(1), 214),
        &["not checked"],
        &[],
    );
}

#[test]
fn unknown() {
    let says = ["compute-sanitizer", "kne=scale"];
    let explained = (faulting("host launch", gpus(1), 700), "host-pointer");
    check(
        "unknown",
        faulting("allocate=1 launch", gpus(1), 700),
        &says,
        &[explained],
    );
}
