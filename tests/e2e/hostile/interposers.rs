//! Other preloads, before cudatrace's and after it.

use super::*;

#[test]
fn a_quota_shim_sees_every_allocation_once() {
    let user = host("quota_user.c");
    for job in [user.job(), user.flag("-DLINKED").driver().job()] {
        let shim = host("quota_shim.c").flag("-Wl,-Bsymbolic").flag("-DCHAINS");
        let untraced = assert_harmless_in_either_order(&shim.library(), &job);
        for route in ["handle", "default", "resolver"] {
            untraced.assert_stdout_has(&format!(
                "shim: 2097152\n{route} above: 2\nshim: 64\n{route} within: 0\n"
            ));
        }
    }
}

#[test]
fn a_quota_shim_that_goes_straight_to_glibc() {
    let shim = host("quota_shim.c").flag("-Wl,-Bsymbolic").library();
    let user = host("quota_user.c");
    for job in [user.job(), user.flag("-DLINKED").driver().job()] {
        let untraced = assert_harmless(&job.clone().also_preload(&shim));
        // From in front it hides the program's look-ups from us, so only harmlessness is promised.
        assert_same(untraced, &behind(&shim, &job)).assert_stdout_has("resolver above: 2");
    }
}

#[test]
fn rtld_next_finds_what_follows_the_shim() {
    let shim = host("next_shim.c").flag("-Wl,-Bsymbolic").library();
    let untraced = assert_harmless_in_either_order(&shim, &host("forks.c").driver().job());
    assert_eq!(untraced.stdout, "shim: cuInit\nwrapped last: 0\n");
}

#[test]
fn rtld_next_finds_no_driver_where_there_is_none() {
    let shim = host("next_shim.c").flag("-Wl,-Bsymbolic").library();
    let source = "#include \"cuda_api.h\"\n#pragma weak cuInit\nint main(void) { return cuInit(0) != 34; }\n";
    let job = Host::inline("initialises.c", source).job().no_driver();
    let untraced = assert_unchanged(&job.clone().also_preload(&shim));
    assert_same(untraced, &behind(&shim, &job)).assert_success();
}

#[test]
fn a_second_copy_of_the_library_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("libcopy.so");
    std::fs::copy(cudatrace_library(), &copy).unwrap();
    let script = "from ctypes_driver import *\nlaunch(load('first'))\nlaunch(load('last'))\ncheck(cuda.cuCtxSynchronize())";
    for job in [host("forks.c").driver().job(), python_on_driver(script)] {
        let run = faulting(&job.also_preload(&copy)).preloaded();
        assert_eq!(exact_suspect(&run.failure())["kernel"]["name"], "last");
        assert_eq!(run.stderr.matches("  trace ").count(), 1, "{run}");
    }
}
