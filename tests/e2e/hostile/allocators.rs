//! Programs with another `malloc`.

use super::*;

#[test]
#[ignore = "needs the rig"]
fn jemalloc_before_and_after_us_through_forks() {
    let Some(hosts) = rig::part("hosts") else {
        return;
    };
    let job = host("forks.c").driver().job().arg("fork");
    assert_harmless_in_either_order(&hosts.join("lib/libjemalloc.so.2"), &job);
}

#[test]
#[ignore = "needs a compiler with AddressSanitizer"]
fn address_sanitizer_under_run() {
    // The simulator leaks on purpose.
    let job = host("forks.c")
        .flag("-fsanitize=address")
        .driver()
        .job()
        .env("ASAN_OPTIONS", "detect_leaks=0");
    let untraced = faulting(&job).untraced();
    for mode in MODES {
        let run = job.under_run(&["--mode", mode]);
        assert_eq!(
            run.assert_success().stderr,
            "cudatrace: 1 launch checked, no failure\n"
        );
        let run = faulting(&job).under_run(&["--mode", mode]);
        assert_blames_last(mode, &run, &untraced);
        assert!(!run.stderr.contains("ASan"), "{run}");
    }
}
