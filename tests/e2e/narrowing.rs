//! `--only` and `--after` make `sync` mode wait on fewer launches.

use crate::support::*;

/// 100 launches of "earlier", the culprit "bad", and 100 of "later".
fn narrowed(flags: &[&str]) -> Outcome {
    let job = Host::new("late_wait.c")
        .driver()
        .job()
        .args(["buried", "100", "100"]);
    job.sim(Sim::new().fault(Fault::kernel("bad")).log())
        .under_run(flags)
}

#[test]
fn a_culprit_inside_the_selection_is_exact_and_little_else_is_waited_for() {
    assert_eq!(narrowed(&[]).count("cuEventRecord"), 101);
    // One wait clears what was passed over, and each selected launch has its own.
    for (flags, waits) in [
        (["--only", "bad"], 2),
        (["--only", "gemm,b*d"], 2),
        (["--after", "100"], 2),
        (["--after", "90"], 12),
    ] {
        let run = narrowed(&flags);
        assert_eq!(exact_suspect(&run.failure())["kernel"]["name"], "bad");
        assert_eq!(run.count("cuEventRecord"), waits, "{flags:?}");
    }
}

#[test]
fn a_culprit_outside_the_selection_is_a_candidate_and_the_selected_kernel_is_not_blamed() {
    for flags in [["--only", "later"], ["--after", "101"]] {
        let run = narrowed(&flags);
        let failure = run.assert_stderr_has("without --only or --after").failure();
        assert_eq!(failure["attribution"], "candidates");
        assert_eq!(suspect_names(&failure), ["earlier", "bad"]);
    }
}
