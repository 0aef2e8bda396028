//! A trace that cannot be written gives a message, and the program carries on.

use super::*;

fn runs(way: &str) -> Vec<Outcome> {
    let job = faulting(&host("bad_disk.c").flag("-rdynamic").driver().job().arg(way));
    let check = |(_, run): (_, Outcome)| {
        run.assert_success()
            .assert_stdout_has("last: 700")
            .assert_stderr_has("cannot write the trace")
            .assert_stderr_has("(700)");
        assert_eq!(run.files(), [""; 0], "{run}");
        run
    };
    in_each_mode(&job).map(check).collect()
}

#[test]
fn a_read_only_or_full_folder_gives_way_to_a_temporary_one() {
    for (way, why) in [
        ("read-only", "Permission denied"),
        ("full", "No space left"),
    ] {
        for run in runs(way) {
            let spare: Vec<_> = run.temp_dir().read_dir().unwrap().flatten().collect();
            assert_eq!(spare.len(), 1, "{run}");
            let trace = load_trace(&spare[0].path());
            assert_eq!(suspect_names(&trace["failures"][0]), ["last"]);
            run.assert_stderr_has(why)
                .assert_stderr_has(spare[0].path().to_str().unwrap());
        }
    }
}

#[test]
fn with_nowhere_to_write_the_report_is_still_printed() {
    for (way, why) in [
        ("size-limit", "ulimit -f"),
        ("no-descriptors", "Too many open files"),
    ] {
        for run in runs(way) {
            run.assert_stderr_has(why).assert_stderr_has("last <<<");
        }
    }
}
