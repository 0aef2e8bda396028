//! `cudatrace show` on a core dump, alone and beside its trace.

use std::io::Write;

use serde_json::Value;

use crate::dump_reader::{BASE, KERNEL, sample};
use crate::support::dump::{Cubin, Dump, Fault as DumpedFault, SourceLine};
use crate::support::*;

fn show(arguments: &[&str]) -> Job {
    Job::cudatrace(["show"]).args(arguments).no_driver()
}

#[test]
fn a_dump_alone_gives_the_report_that_the_manual_shows() {
    let run = show(&["core.nvcudmp"])
        .file("core.nvcudmp", sample(KERNEL).bytes())
        .untraced();
    let manual = std::fs::read_to_string(repository().join("docs/device-evidence.md")).unwrap();
    let example = format!(
        "$ cudatrace show core.nvcudmp\n{}```",
        run.assert_success().stdout
    );
    assert!(manual.contains(&example), "{run}");
}

#[test]
fn a_dump_says_what_it_lacks_and_its_text_stays_text() {
    let mut dump = sample(KERNEL);
    dump.cubins = vec![Cubin::stand_in(KERNEL, 90, BASE, &[])];
    dump.device_name = "GPU\x1b[2J".into();
    let bare = show(&["core"]).file("core", dump.bytes()).untraced();
    (bare.assert_success())
        .assert_stdout_has("code     gather+0x80\n")
        .assert_stdout_has("build gather with -lineinfo")
        .assert_stdout_has("GPU\\u{1b}[2J");

    dump.fault = None;
    let hang = show(&["out"]).file("out/core", dump.bytes()).untraced();
    (hang.assert_success())
        .assert_stdout_has("records no fault")
        .assert_stdout_has("running  gather <<<(8,2,1), (20,2,1)>>>");
}

#[test]
fn a_dump_that_cannot_be_read_gets_its_reason_and_status_2() {
    let whole = sample(KERNEL).bytes();
    let mut damaged = whole.clone();
    damaged[58] = 1;
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&whole).unwrap();
    for (name, bytes, reason) in [
        ("core", &whole[..whole.len() - 1], "cut short"),
        ("core.nvcudmp", &[][..], "cut short"),
        ("core", &damaged, "damaged"),
        ("core.gz", &packer.finish().unwrap(), "gunzip"),
    ] {
        let run = show(&[name]).file(name, bytes).untraced();
        assert_eq!(
            (run.assert_stderr_has(reason).code(), &*run.stdout),
            (2, "")
        );
    }
    let run = show(&["--perfetto", "core", "core"])
        .file("core", &*whole)
        .untraced();
    assert_eq!(run.assert_stderr_has("is a core dump").code(), 2);
    assert_eq!(std::fs::read(run.dir().join("core")).unwrap(), whole);
}

/// The trace of three launches, on lines 2 to 4, of which `zebrafish_kernel` faulted unseen.
fn trace(setting: Option<&str>) -> Value {
    let script = "from ctypes_driver import *\nlaunch(load('fill'))\nlaunch(load('zebrafish_kernel'))\n\
                  launch(load('scale'))\ncuda.cuCtxSynchronize()";
    let job = python_on_driver(script).in_mode("async");
    let job = setting
        .into_iter()
        .fold(job, |job, name| job.env(name, "1"));
    let trace = job
        .env("HOME", "/home/quokka77")
        .sim(Sim::new().fault(Fault::kernel("zebrafish")))
        .preloaded()
        .trace();
    assert_eq!(items(&trace["failures"][0]["suspects"]).len(), 3);
    trace
}

fn dump_of(kernel: &str) -> Dump {
    let line = |function: &str, line| SourceLine {
        function: function.into(),
        file: "/home/quokka77/wombat/zebrafish.cu".into(),
        line,
    };
    let cubin = Cubin::stand_in(kernel, 75, BASE, &[line("", 40), line("zebrafish_load", 7)]);
    Dump {
        fault: Some(DumpedFault::at(BASE, 14)),
        ..Dump::of(cubin, kernel, 75)
    }
}

/// Shows `arguments` beside a folder `out` that holds the trace and the dump, named for its process.
fn beside(trace: &Value, dump: &Dump, arguments: &[&str]) -> Outcome {
    let name = format!("out/core.{}", trace["process"]["pid"]);
    let arguments: Vec<&str> = arguments
        .iter()
        .map(|&it| if it == "DUMP" { &name } else { it })
        .collect();
    let job = show(&arguments).env("HOME", "/home/quokka77");
    let run = job
        .file("out/cudatrace-1.json", trace.to_string())
        .file(&name, dump.bytes())
        .untraced();
    assert_eq!(
        std::fs::read(run.assert_success().dir().join(name)).unwrap(),
        dump.bytes()
    );
    run
}

#[test]
fn a_dump_beside_its_trace_makes_one_candidate_exact_or_conflicts_with_them() {
    let trace = trace(None);
    for named in ["out", "DUMP", "out/cudatrace-1.json"] {
        beside(&trace, &dump_of("zebrafish_kernel"), &[named])
            .assert_stdout_has("cudatrace: zebrafish_kernel failed: illegal memory access")
            .assert_stdout_has("(exact)")
            .assert_stdout_has("script.py:3 in <module>")
            .assert_stdout_has("which clears 2 other unfinished launches")
            .assert_stdout_has("zebrafish.cu:7 in zebrafish_load")
            .assert_stdout_has("not safe to attach");
    }
    let conflict = beside(&trace, &dump_of("stranger"), &["out"]);
    conflict
        .assert_stdout_has("conflict the core dump names stranger")
        .assert_stdout_has("3 launches unfinished");

    let stale = Dump {
        time: 1_000_000,
        ..dump_of("fill")
    };
    let apart = beside(&trace, &stale, &["out"]);
    apart
        .assert_stdout_has("3 launches unfinished")
        .assert_stdout_has("cudatrace: fill failed");
    assert!(
        !beside(&trace, &stale, &["out/cudatrace-1.json"])
            .stdout
            .contains("fill failed")
    );
}

#[test]
fn among_several_traces_a_dump_joins_only_its_own_process() {
    let mut trace = trace(None);
    let mut job = show(&["out"]);
    for rank in 0..2_u32 {
        trace["process"]["rank"] = rank.into();
        trace["process"]["pid"] = (70 + rank).into();
        for suspect in trace["failures"][0]["suspects"].as_array_mut().unwrap() {
            suspect["thread"] = (70 + rank).into();
        }
        job = job.file(format!("out/cudatrace-rank{rank}.json"), trace.to_string());
    }
    for (name, host_thread, is_joined) in [
        ("core.71", 0, true),
        ("core", 71, true),
        ("core.171", 0, false),
    ] {
        let dump = Dump {
            host_thread,
            ..dump_of("scale")
        };
        let run = job
            .clone()
            .file(format!("out/cudatrace-dumps/{name}"), dump.bytes())
            .untraced();
        run.assert_success()
            .assert_stdout_has("3 launches unfinished");
        assert_eq!(
            run.stdout
                .contains("rank 1: illegal memory access (700) in scale"),
            is_joined,
            "{run}"
        );
    }
}

#[test]
fn what_a_dump_adds_is_as_private_as_its_trace() {
    let dump = dump_of("zebrafish_kernel");
    let alone = show(&["--markdown", "core"])
        .file("core", dump.bytes())
        .untraced();
    for run in [alone, beside(&trace(None), &dump, &["--markdown", "out"])] {
        run.assert_stdout_has(">/zebrafish.cu:7");
        assert!(
            !run.stdout.contains("quokka77") && !run.stdout.contains("wombat"),
            "{run}"
        );
    }

    let mut aliased = trace(Some("CUDATRACE_ALIAS_NAMES"));
    let run = beside(&aliased, &dump, &["--markdown", "--full", "out"]);
    run.assert_stdout_has("(exact)")
        .assert_stdout_has(".cu:7 in <function-");
    assert!(!run.stdout.contains("zebrafish"), "{run}");

    // Another user's aliases cannot be compared with ours, which is no conflict.
    aliased["process"]["host"] = "<host-000000>".into();
    let run = beside(&aliased, &dump_of("stranger"), &["out"]);
    assert!(
        !run.assert_stdout_has("3 launches unfinished")
            .stdout
            .contains("conflict"),
        "{run}"
    );
}

#[test]
fn a_dump_is_not_given_to_one_of_two_processes_with_its_id() {
    let trace = trace(None);
    let pid = &trace["process"]["pid"];
    let (first, dump) = (
        format!("out/cudatrace-{pid}.json"),
        format!("out/core.{pid}"),
    );
    let is_joined = |arguments: &[&str]| {
        let job = show(arguments)
            .file(&first, trace.to_string())
            .file(format!("out/cudatrace-{pid}-2.json"), trace.to_string())
            .file(&dump, dump_of("scale").bytes());
        job.untraced().assert_success().stdout.contains("(exact)")
    };
    assert!(!is_joined(&["out"]) && is_joined(&[&first, &dump]));
}

#[test]
fn under_a_mask_a_dumps_device_number_rules_nothing_out() {
    let mut trace = trace(None);
    trace["devices"] = serde_json::json!([{"ordinal": 0}, {"ordinal": 1}]);
    let on_second = Dump {
        device: 1,
        ..dump_of("scale")
    };
    for (mask, result) in [("0,1", "conflict"), ("1,0", "(exact)")] {
        trace["init"]["mask"] = mask.into();
        beside(&trace, &on_second, &["out"]).assert_stdout_has(result);
    }
}
