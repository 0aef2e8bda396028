//! However a kernel is loaded and launched, its fault is pinned on it.

use serde_json::{Value, json};

use crate::support::*;

const SOURCE: &str = include_str!("../hosts/launch_forms.c");

fn faults() -> Sim {
    Sim::new().fault(Fault::kernel("fill"))
}

fn job(form: &str, route: &str, kernel: &str) -> Job {
    let host = Host::new("launch_forms.c").driver().runtime();
    host.job().args([form, route, kernel]).sim(faults())
}

fn assert_kernel(suspect: &Value) {
    let kernel = &suspect["kernel"];
    assert_eq!(kernel["name"], "void ns::fill<float>(float*, int)");
    assert_eq!(kernel["mangled"], "_ZN2ns4fillIfEEvPT_i");
    assert!(
        text(&kernel["library"]).ends_with("launch_forms"),
        "{kernel}"
    );
    assert_eq!(kernel["targets"], json!(["sm_70", "sm_75"]));
}

fn assert_pinned(job: &Job, form: &str, stream: u64) {
    let run = job.preloaded();
    let failure = run.assert_stdout_has("launch 700").failure();
    assert_eq!(failure["api"], form.trim_start_matches('_'), "{job:?}");
    let suspect = exact_suspect(&failure);
    assert_kernel(suspect);
    let shape = ["grid", "block", "shared_bytes", "stream"].map(|key| &suspect[key]);
    assert_eq!(
        json!(shape),
        json!([[2, 3, 4], [8, 6, 5], 256, stream]),
        "{job:?}"
    );

    let line = SOURCE
        .lines()
        .position(|line| line.contains(&format!("FIND({form})")));
    let line = line.unwrap() + 1;
    let frames = items(&failure["call"]["native_stack"]);
    let caller = frames
        .iter()
        .position(|frame| frame["function"] == "launch");
    let [main, caller] = [1, 0].map(|back| &frames[caller.expect("a frame for `launch`") - back]);
    assert_eq!(
        (&main["function"], &caller["line"]),
        (&json!("main"), &json!(line))
    );
    run.assert_stderr_has(&format!("launch_forms.c:{line}"));
}

#[test]
fn each_driver_launch_by_each_route() {
    for form in [
        "cuLaunchKernel",
        "cuLaunchKernelEx",
        "cuLaunchCooperativeKernel",
    ] {
        for route in [
            "link",
            "dlsym",
            "default",
            "first-resolver",
            "second-resolver",
        ] {
            let job = job(form, route, "module");
            assert_pinned(&job, form, 1);
            assert_pinned(&job.arg("per-thread"), form, 2);
        }
    }
}

#[test]
fn each_runtime_launch_by_each_route() {
    for (form, kernel) in [
        ("cudaLaunchKernel", "stub"),
        ("cudaLaunchKernelExC", "stub"),
        ("cudaLaunchCooperativeKernel", "stub"),
        ("__cudaLaunchKernel", "runtime-handle"),
    ] {
        for route in ["link", "dlsym"] {
            let job = job(form, route, kernel);
            assert_pinned(&job, form, 1);
            assert_pinned(&job.arg("per-thread"), form, 2);
        }
    }
}

#[test]
fn each_kind_of_handle_on_drivers_that_cannot_name_kernels() {
    for kernel in ["module", "library-module", "kernel", "kernel-function"] {
        let job = job("cuLaunchKernel", "link", kernel);
        assert_pinned(&job, "cuLaunchKernel", 1);
        assert_pinned(
            &job.sim(faults().driver_version(12000)),
            "cuLaunchKernel",
            1,
        );
    }
    let ancient = job("cuLaunchKernel", "dlsym", "module").sim(faults().driver_version(10020));
    assert_pinned(&ancient, "cuLaunchKernel", 1);
    assert_pinned(
        &job("cudaLaunchKernel", "link", "kernel"),
        "cudaLaunchKernel",
        1,
    );
}

#[test]
fn a_kernel_is_named_although_the_runtime_could_give_no_handle_for_it() {
    let sim = Sim::new()
        .device(Device::sm(90))
        .fail("cuLibraryLoadData", 209);
    let failure = job("__cudaLaunchKernel", "link", "runtime-handle")
        .sim(sim)
        .preloaded()
        .failure();
    assert_kernel(exact_suspect(&failure));
    assert_eq!(failure["diagnosis"]["cause"], "gpu-too-new");
}

#[test]
fn a_handle_that_is_used_again_names_its_new_kernel() {
    let source = r#"#include "cuda_api.h"
        int main(void) {
            const char *names[] = {"old_kernel", "new_kernel"}, *targets[] = {"sm_70", "sm_75"};
            void *module, *kernels[2];
            init_context(0);
            for (int turn = 0; turn < 2; turn++) {
                CHECK(cuModuleLoadData(&module, make_fatbin(targets[turn])->fatbin));
                CHECK(cuModuleGetFunction(&kernels[turn], module, names[turn]));
                LAUNCH(kernels[turn], NULL);
                cuModuleUnload(module);
            }
            printf("same handle %d\n", kernels[0] == kernels[1]);
        }"#;
    let job = Host::inline("reload.c", source).driver().job();
    let run = job
        .sim(Sim::new().fault(Fault::kernel("new_kernel")))
        .preloaded();
    let failure = run.assert_stdout_has("same handle 1").failure();
    let kernel = &exact_suspect(&failure)["kernel"];
    assert_eq!(
        (&kernel["name"], &kernel["targets"]),
        (&json!("new_kernel"), &json!(["sm_75"]))
    );
}

/// The simulator lacks these, so a library stands in for them.
#[test]
fn deprecated_launches_never_pass_for_checked_kernels() {
    let forms = r#"#include "cuda_api.h"
        int cuLaunchGrid(CUfunction kernel, int width, int height) { return LAUNCH(kernel, NULL); }
        int cuLaunchCooperativeKernelMultiDevice(void *list, unsigned count, unsigned flags) { return 0; }"#;
    let source = r#"#include "cuda_api.h"
        int cuLaunchGrid(CUfunction, int, int), cuLaunchCooperativeKernelMultiDevice(void *, unsigned, unsigned);
        int main(int count, char **arguments) {
            init_context(0);
            if (count > 1) return cuLaunchCooperativeKernelMultiDevice(NULL, 0, 0);
            cuLaunchGrid(load_kernel("fill"), 1, 1);
            return LAUNCH(load_kernel("innocent"), NULL);
        }"#;
    let forms = Host::inline("forms.c", forms).driver().library();
    let job = Host::inline("old.c", source).flag(forms).driver().job();
    let failure = job.clone().sim(faults()).preloaded().failure();
    assert_eq!(failure["facts"]["other_work"], json!(["cuLaunchGrid"]));
    assert_eq!(suspect_names(&failure), [""; 0]);
    job.arg("many")
        .under_run(&[])
        .assert_stderr_has("may have been missed");
}

#[test]
#[ignore = "needs the rig"]
fn launches_that_nvcc_compiles() {
    const PROGRAM: &str = "nvcc_saxpy.cu";
    let Some(runtime) = rig::runtime("nvidia13") else {
        return;
    };
    let per_thread = [
        "-arch=sm_75",
        "--default-stream",
        "per-thread",
        "-cudart",
        "none",
        "-Xlinker",
        runtime.to_str().unwrap(),
    ];
    let newest = rig::nvcc("nvidia13", PROGRAM, &per_thread);
    for (job, stream) in [
        (
            rig::nvcc_on_runtime_11_1(PROGRAM, &["-gencode", "arch=compute_75,code=sm_75"]),
            1,
        ),
        (
            newest.map(|program| Job::new(program).stand_in_runtime()),
            2,
        ),
    ] {
        let Some(job) = job else { continue };
        let run = job
            .sim(Sim::new().fault(Fault::kernel("saxpy")))
            .preloaded();
        let failure = run.failure();
        let suspect = exact_suspect(&failure);
        assert_eq!(suspect["kernel"]["name"], "saxpy(float*, float, int)");
        assert_eq!(suspect["kernel"]["targets"][0], "sm_75");
        assert_eq!(
            (&suspect["grid"][0], &suspect["stream"]),
            (&json!(8), &json!(stream))
        );
        let line = line_of(PROGRAM, "saxpy<<<").unwrap();
        let from = run.stderr.lines().find(|row| row.starts_with("  from"));
        assert!(
            from.unwrap()
                .ends_with(&format!("{PROGRAM}:{line} in main")),
            "{run}"
        );
    }
}
