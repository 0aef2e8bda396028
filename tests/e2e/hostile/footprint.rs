//! What the driver's call log shows that we never do.

use super::*;

/// The calls that start CUDA, make or end a context, load code or wait for a whole context.
fn weighty_calls(run: &Outcome) -> Vec<String> {
    let starts = [
        "cuInit",
        "cuCtxCreate",
        "cuCtxDestroy",
        "cuCtxSynchronize",
        "cuDevicePrimaryCtxRe",
        "cuModuleLoad",
        "cuLibraryLoad",
        "cuKernelGetFunction",
    ];
    let names = run.calls().into_iter().map(|call| call.name);
    names
        .filter(|name| starts.iter().any(|start| name.starts_with(start)))
        .collect()
}

#[test]
fn cuda_is_never_initialised_and_no_context_is_made() {
    for (extent, first) in [
        ("register", None),
        ("count", Some("cuInit")),
        ("bad-device", Some("cuInit")),
        ("all", Some("cuInit")),
    ] {
        let job = host("last_error.c").runtime().job().arg(extent);
        let job = job.sim(Sim::new().devices(2, Device::sm(75)).log());
        let untraced = weighty_calls(&job.untraced());
        assert_eq!(untraced.first().map(String::as_str), first);
        for (mode, run) in in_each_mode(&job) {
            assert_eq!(weighty_calls(&run), untraced, "{mode} {extent}");
        }
    }
}

#[test]
fn the_driver_is_not_called_once_the_program_is_ending() {
    // `cuGetErrorName` marks the place in the log. The error is reported only at the end.
    let source = r#"
        #include "hostile/hostile.h"
        int main(int count, char **arguments) {
            const char *name;
            CUdeviceptr memory;
            init_context(0);
            LAUNCH(load_kernel("last"), NULL);
            cuMemAlloc_v2(&memory, 1ull << 50);
            cuGetErrorName(2, &name);
            if (IS(arguments[1], "abort")) abort();
            if (IS(arguments[1], "_exit")) _exit(1);
            return 1;
        }
    "#;
    for ending in ["return", "abort", "_exit"] {
        let job = Host::inline("ends.c", source).driver().job().arg(ending);
        for (mode, run) in in_each_mode(&job.sim(Sim::new().log())) {
            assert_eq!(run.failure()["error"]["code"], 2, "{mode} {ending}");
            let calls = run.calls();
            let mark = calls.iter().position(|call| call.is("cuGetErrorName"));
            assert_eq!(mark, Some(calls.len() - 1), "{mode} {ending}: {calls:?}");
        }
    }
}
