//! Kernel libraries, runtimes and drivers that are closed and opened again.

use super::*;

#[test]
fn a_library_at_an_unloaded_ones_address_has_its_own_kernels() {
    let library = |kernel| {
        host("kernel_library.c")
            .flag(format!("-DKERNEL=\"{kernel}\""))
            .runtime()
            .library()
    };
    let libraries = ["once", "once", "last"].map(library);
    let job = host("reloads.c").job().stand_in_runtime().args(libraries);
    assert_eq!(assert_unchanged(&job).stdout, "run: 0\n".repeat(3));
    assert_fault_is_caught(&job);
}

/// Loads and unloads a runtime three times, and with it the driver.
fn reloading() -> Job {
    let built = host("unloadable_driver.c")
        .flag("-Wl,-soname,libcuda.so.1,-Bsymbolic")
        .library();
    let runtime = host("unloadable_runtime.c").library();
    let source = "#include \"cuda_api.h\"\nint run(void) { return cudaSetDevice(0); }\n";
    let user = Host::inline("sets_device.c", source)
        .flag(runtime)
        .library();
    host("reloads.c")
        .job()
        .no_driver()
        .file("libcuda.so.1", std::fs::read(built).unwrap())
        .library_path(".")
        .args([&user; 3])
}

#[test]
fn a_reloaded_driver_gets_no_handle_of_the_old_one() {
    let untraced = assert_unchanged(&reloading());
    assert_eq!(
        untraced.stdout,
        "launched\nrun: 0\n".repeat(3),
        "{untraced}"
    );
    reloading()
        .under_run(&[])
        .assert_stderr_has("3 launches checked");
}

#[test]
fn a_driver_that_was_closed_after_it_failed_is_not_called() {
    let job = reloading().env("NO_DEVICE", "1");
    assert_eq!(assert_unchanged(&job).stdout, "run: 100\n".repeat(3));
    for (mode, run) in in_each_mode(&job.env("STATUS", "1")) {
        assert_eq!(run.code(), 1, "{mode}: {run}");
        assert_eq!(run.failure()["error"]["code"], 100);
    }
}
