//! Callers that try to bind around cudatrace are watched, or else it says that they were not.

use std::path::Path;

use serde_json::Value;

use crate::support::*;

const MISSED: &str = "may have been missed";

fn plugins() -> [(Host, &'static str); 3] {
    let plugin = || Host::new("plugin.c").flag("-Wl,-z,lazy");
    [
        (plugin().driver(), "driver"),
        (plugin().flag("-DLOOK_UP").driver(), "driver"),
        (plugin().flag("-DRUNTIME").runtime(), "shared-runtime"),
    ]
}

fn loading(mode: &str, plugin: &Host) -> Job {
    let job = Host::new("plugin_loader.c").job().stand_in_runtime();
    job.arg(mode).arg(plugin.library())
}

/// Preloads a `dlsym` that goes straight to glibc's, ahead of cudatrace.
fn behind_a_dlsym_wrapper(plugin: &Host) -> Job {
    let source = r#"#include "hostile/hostile.h"
        void *dlsym(void *handle, const char *name) {
            void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
            return real(handle, name);
        }"#;
    behind_preload(&Host::inline("wrapper.c", source).library(), "now", plugin)
}

fn behind_preload(library: &Path, mode: &str, plugin: &Host) -> Job {
    Job::new("sh")
        .args(["-c", r#"LD_PRELOAD="$0 $LD_PRELOAD" exec "$@""#])
        .args([library, &Host::new("plugin_loader.c").program()])
        .arg(mode)
        .arg(plugin.library())
        .stand_in_runtime()
}

fn faults() -> Sim {
    Sim::new().fault(Fault::kernel("plugin_kernel"))
}

fn plugin_in(trace: &Value) -> &Value {
    let is_plugin = |library: &&Value| text(&library["path"]).ends_with("libplugin.so");
    items(&trace["libraries"])
        .iter()
        .find(is_plugin)
        .expect("the plugin among the libraries")
}

#[test]
fn local_and_deeply_bound_libraries_are_watched() {
    for (plugin, level) in plugins() {
        for mode in ["lazy", "now", "lazy,deep", "now,deep"] {
            let job = loading(mode, &plugin);
            job.under_run(&[])
                .assert_stderr_has("1 launch checked, no failure");
            let trace = job.sim(faults()).preloaded().trace();
            let kernel = &exact_suspect(&trace["failures"][0])["kernel"];
            assert_eq!(kernel["name"], "plugin_kernel");
            assert!(text(&kernel["library"]).ends_with("libplugin.so"));
            assert_eq!(plugin_in(&trace)["watched"], level, "{mode}");
            assert_eq!(items(&trace["unwatched"]), &[] as &[Value], "{mode}");
        }
    }
}

/// With no start files it has no `_init`, which is where cudatrace meets a library.
#[test]
fn a_deeply_bound_library_that_arrives_unannounced_is_owned_up_to() {
    for (plugin, _) in &plugins()[..2] {
        let plugin = plugin.clone().flag("-nostartfiles");
        for mode in ["lazy,deep", "now,deep"] {
            let run = loading(mode, &plugin).under_run(&[]);
            run.assert_stdout_has("0 0")
                .assert_stderr_has(MISSED)
                .assert_stderr_has("libplugin.so");
            assert!(!run.stderr.contains("no failure"), "{run}");
        }
    }
}

#[test]
fn an_earlier_dlsym_wrapper_is_owned_up_to() {
    for (plugin, _) in &plugins()[1..] {
        let run = behind_a_dlsym_wrapper(plugin).under_run(&[]);
        run.assert_stdout_has("0 0")
            .assert_stderr_has(MISSED)
            .assert_stderr_has("libwrapper.so");
        println!("{}", run.stderr);
    }
}

#[test]
fn a_runtime_that_reaches_the_driver_unseen_still_has_its_launches_checked() {
    let [.., (plugin, _)] = plugins();
    let run = behind_a_dlsym_wrapper(&plugin).sim(faults()).preloaded();
    println!("{}", run.stderr);
    let trace = run.trace();
    assert_eq!(suspect_names(&trace["failures"][0]), ["plugin_kernel"]);
    assert_eq!(trace["failures"][0]["attribution"], "candidates");
    assert_eq!(trace["unwatched"][0]["launches_may_be_missed"], true);
}

#[test]
fn a_shim_that_wraps_launches_keeps_its_place_on_either_side() {
    let source = r#"#define _GNU_SOURCE
        #include "cuda_api.h"
        #include <dlfcn.h>
        int cuLaunchKernel(CUfunction f, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z,
                           unsigned shared, CUstream stream, void **arguments, void **extra) {
            __typeof__(&cuLaunchKernel) next = dlsym(RTLD_NEXT, "cuLaunchKernel");
            if (!next) next = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
            puts("shim");
            return next(f, a, b, c, x, y, z, shared, stream, arguments, extra);
        }"#;
    let shim = Host::inline("shim.c", source).library();
    let [(plugin, _), ..] = plugins();
    for mode in ["lazy", "now"] {
        let behind = loading(mode, &plugin).also_preload(&shim);
        for job in [behind, behind_preload(&shim, mode, &plugin)] {
            let run = job.under_run(&[]);
            assert_eq!(run.stdout, "shim\n0 0\n", "{mode}\n{run}");
            run.assert_stderr_has("1 launch checked, no failure");
        }
    }
}

#[test]
#[ignore = "needs the rig"]
fn importing_a_framework_leaves_no_doubt() {
    for (part, module) in [
        ("torch1.11", "torch"),
        ("torch2.11", "torch"),
        ("paddle2.4", "paddle"),
    ] {
        let Some(python) = rig::interpreter(part) else {
            continue;
        };
        let run = python
            .args(["-c", &format!("import {module}")])
            .under_run(&[]);
        run.assert_success().assert_stderr_has("0 launches checked");
        assert!(!run.stderr.contains(MISSED), "{run}");
    }
}
