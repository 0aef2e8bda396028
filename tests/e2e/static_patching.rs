//! A runtime that is linked in is watched by patching it, and behaves as it did before.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

const OUTPUT: &str = "device 101
launch 1 2 3, 4 5 6, 7 0x2
call 0
branch 0 1
relative 600
jump 0
refused 0 0
caught 7
writable code 0
";

fn runtime() -> Host {
    Host::new("static_runtime.cpp")
}

fn loading(library: PathBuf) -> Job {
    Host::new("static_runtime_loader.c")
        .driver()
        .job()
        .arg(library)
}

/// Gives the trace of a run whose output is as it is untraced.
#[track_caller]
fn trace_of(job: &Job) -> Value {
    let (plain, traced) = (job.untraced(), job.preloaded());
    assert_eq!(plain.stdout, OUTPUT, "{plain}");
    assert_eq!(
        (traced.stdout.as_str(), traced.code()),
        (OUTPUT, plain.code()),
        "{traced}"
    );
    traced.trace()
}

#[track_caller]
fn assert_first_call_is_seen(trace: &Value) {
    let failures = items(&trace["failures"]).iter();
    let failure = failures.min_by_key(|it| it["time_us"].as_u64()).unwrap();
    assert_eq!(failure["api"], "cudaSetDevice");
    assert_eq!(failure["error"]["code"], 101);
    let caller = failure["call"]["native_stack"]
        .as_array()
        .unwrap()
        .last()
        .unwrap();
    assert_eq!(caller["function"], "choose_device()");
    let source = include_str!("../hosts/static_runtime.cpp");
    let line = source
        .lines()
        .position(|line| line.contains("cudaSetDevice(3)"));
    assert_eq!(caller["line"], line.unwrap() + 1);
}

#[track_caller]
fn assert_unwatched(trace: &Value, reason: &str) {
    assert_eq!(trace["failures"][0]["api"], "cuDeviceGet");
    assert!(
        trace["unwatched"].to_string().contains(reason),
        "{}",
        trace["unwatched"]
    );
}

#[test]
fn in_a_program() {
    assert_first_call_is_seen(&trace_of(&runtime().job()));
}

#[test]
fn in_a_program_at_a_fixed_address() {
    assert_first_call_is_seen(&trace_of(&runtime().flag("-no-pie").job()));
}

#[test]
fn in_a_program_whose_code_follows_its_headers() {
    let job = runtime().flag("-Wl,-z,noseparate-code").job();
    assert_first_call_is_seen(&trace_of(&job));
}

#[test]
fn in_a_library_loaded_later() {
    assert_first_call_is_seen(&trace_of(&loading(runtime().library())));
}

#[test]
fn only_what_cannot_be_moved_is_refused_and_it_is_named() {
    let gaps = trace_of(&runtime().job())["unwatched"].to_string();
    let words = gaps.split(|letter: char| !letter.is_alphanumeric());
    let is_function = |word: &&str| {
        word.strip_prefix("cuda")
            .is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let mut named: Vec<_> = words.filter(is_function).collect();
    named.sort_unstable();
    assert_eq!(named, ["cudaDeviceReset", "cudaStreamCreate"], "{gaps}");
}

#[test]
fn the_switch_turns_it_off() {
    let job = loading(runtime().library()).env("CUDATRACE_NO_PATCH", "1");
    assert_unwatched(&trace_of(&job), "turned off");
}

#[test]
fn a_system_that_forbids_writable_code_is_left_alone() {
    let job = loading(runtime().library()).arg("forbid");
    assert_unwatched(&trace_of(&job), "does not let a program change its code");
}

#[test]
fn a_stripped_library_is_said_to_be() {
    let device_code = r#"char code[8] __attribute__((section(".nv_fatbin"))) = "x";"#;
    let object = Host::inline("device_code.c", device_code)
        .flag("-c")
        .program();
    let library = runtime().flag(object).flag("-s").library();
    assert_unwatched(&trace_of(&loading(library)), "stripped");
}

#[test]
fn with_no_free_page_in_reach_of_a_short_jump() {
    let crowd = Host::new("crowd.c").library();
    let library = runtime().flag("-Wl,--no-as-needed").flag(crowd).library();
    let trace = trace_of(&loading(library));
    assert_first_call_is_seen(&trace);
    // Long enough for a short jump only.
    assert!(trace["unwatched"].to_string().contains("cudaEventCreate"));
}

#[test]
#[ignore = "needs the rig"]
fn nothing_in_nvidias_runtimes_is_refused() {
    for toolkit in ["nvcc12", "nvidia13"] {
        let source = rig::inline("select.cu", "int main() { return cudaSetDevice(0); }");
        let Some(program) = rig::nvcc(toolkit, source, &[]) else {
            return;
        };
        let job = Job::new(program).no_driver();
        let run = job.preloaded();
        assert_eq!((run.code(), job.untraced().code()), (35, 35), "{run}");
        assert_eq!(run.failure()["api"], "cudaSetDevice");
        assert_eq!(run.trace()["unwatched"], serde_json::json!([]));
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_program_linked_with_nvidias_archive_keeps_its_result() {
    let Some(toolkit) = rig::toolkit("nvidia13") else {
        return;
    };
    let source = r#"extern "C" int cudaSetDevice(int); int main() { return cudaSetDevice(0); }"#;
    let host = Host::inline("select.cpp", source).flag(toolkit.join("lib/libcudart_static.a"));
    let job = host.flag("-lrt").job().no_driver();
    let run = job.preloaded();
    assert_eq!((run.code(), job.untraced().code()), (35, 35), "{run}");
    assert_eq!(run.failure()["api"], "cudaSetDevice");
    assert_eq!(run.trace()["unwatched"], serde_json::json!([]));
    assert_eq!(run.trace()["runtime_versions"], serde_json::json!(["13.2"]));
}

#[test]
fn stubs_that_lead_to_a_shared_runtime_are_no_runtime() {
    let source = r#"
        __attribute__((section(".nv_fatbin"), used)) static const char code[64] = {1};
        #define STUB(name) __asm__(".text\n.type " #name ", @function\n" #name ": ret");
        STUB(cudaMalloc) STUB(cudaFree) STUB(cudaLaunchKernel)
        #include <dlfcn.h>
        int main(void) { return !dlopen(0, RTLD_NOW); }"#;
    let trace = loading(Host::inline("stubs.c", source).library())
        .preloaded()
        .trace();
    assert_eq!(
        items(&trace["unwatched"]).len(),
        0,
        "{}",
        trace["unwatched"]
    );
}
