//! With two runtimes in one process, each call lands where it does untraced.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Optimised, so that the call is a jump and leaves no return address in the library.
fn caller_of(runtime: &Path, flags: &[&str]) -> PathBuf {
    let source =
        "#include \"cuda_api.h\"\nint run(int *count) { return cudaGetDeviceCount(count); }";
    let host = Host::inline("caller.c", source).flag("-O2").flag(runtime);
    flags
        .iter()
        .fold(host, |host, flag| host.flag(flag))
        .library()
}

fn loading(mode: &str, callers: &[PathBuf]) -> Job {
    let job = Host::new("plugin_loader.c").job();
    callers
        .iter()
        .fold(job, |job, caller| job.arg(mode).arg(caller))
}

fn with_folders(job: Job, runtimes: &[PathBuf]) -> Job {
    let folders = runtimes.iter().map(|runtime| runtime.parent().unwrap());
    folders.fold(job, Job::library_path)
}

const MODES: [&str; 6] = [
    "lazy",
    "now",
    "lazy,global",
    "now,global",
    "lazy,deep",
    "now,deep",
];

#[test]
fn each_caller_lands_in_its_own_runtime() {
    let runtimes = [
        small_runtime(12, "libcudart-80664282.so.12"),
        small_runtime(13, "libcudart.so.13"),
    ];
    for flags in [
        &["-Wl,-z,lazy"][..],
        &["-Wl,-z,now,-z,relro"],
        &["-fno-plt"],
    ] {
        let callers = runtimes.each_ref().map(|runtime| caller_of(runtime, flags));
        for mode in MODES {
            let run = with_folders(loading(mode, &callers), &runtimes).preloaded();
            assert_eq!(run.stdout, "0 12\n0 13\n", "{mode} {flags:?}\n{run}");
        }
    }
}

#[test]
fn a_global_runtime_of_the_same_version_takes_the_calls_that_it_takes_untraced() {
    let own = small_runtime(12, "libcudart-80664282.so.12");
    let source = "int cudaGetDeviceCount(int *count) { return *count = 77, 0; }";
    let global = Host::inline("other.c", source).library();
    let caller = caller_of(&own, &["-Wl,-z,lazy"]);
    for (mode, count) in [
        ("lazy", 77),
        ("now", 77),
        ("lazy,deep", 12),
        ("now,deep", 12),
    ] {
        let job = loading("now,global", std::slice::from_ref(&global))
            .arg(mode)
            .arg(&caller);
        let job = job.library_path(own.parent().unwrap());
        assert_eq!(job.untraced().stdout, format!("0 {count}\n"));
        assert_eq!(job.preloaded().stdout, format!("0 {count}\n"), "{mode}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn nvidias_runtimes_12_and_13_keep_their_own_callers() {
    let (Some(old), Some(new)) = (rig::runtime("cudart12"), rig::runtime("nvidia13")) else {
        return;
    };
    // Driver 575 is new enough for runtime 12, which finds no device, and too old for 13.
    for (runtimes, results) in [
        ([old.clone(), new.clone()], "100 0\n35 0\n"),
        ([new, old], "35 0\n100 0\n"),
    ] {
        let callers = runtimes.each_ref().map(|runtime| caller_of(runtime, &[]));
        for mode in MODES {
            let job =
                with_folders(loading(mode, &callers), &runtimes).env("CUDA_VISIBLE_DEVICES", "");
            let Some(job) = rig::on_real_driver("driver575", job) else {
                return;
            };
            assert_eq!(job.untraced().stdout, results, "{mode}");
            assert_eq!(job.preloaded().stdout, results, "{mode}");
        }
    }
}
