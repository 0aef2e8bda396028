//! Secrets planted around a failing program reach no file.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Part of every planted secret.
const SECRET: &str = "zebrafish";

/// Runs a copy of the program from a private folder, with a driver from another.
fn planted(mask: &str) -> Job {
    let script = r#"
        export HOME="$TMPDIR/zebrafish home" LD_LIBRARY_PATH="$TMPDIR/zebrafish-libs/lib64:$LD_LIBRARY_PATH"
        mkdir -p "$HOME/zebrafish plan" "$TMPDIR/zebrafish-libs/lib64"
        cp "$1" "$TMPDIR/zebrafish-libs/lib64" && cp "$0" "$HOME/zebrafish plan/app"
        exec "$HOME/zebrafish plan/app" --token zebrafish-argument"#;
    let job = Job::new("sh")
        .args(["-c", script])
        .arg(Host::new("launch_and_wait.c").driver().program());
    let job = job.arg(simulator().join("driver/libcuda.so.1")).nvml();
    let variables = [
        "USER",
        "HOSTNAME",
        "MASTER_ADDR",
        "SLURM_JOB_NAME",
        "VLLM_API_KEY",
        "CUDA_SECRET",
    ];
    let job = variables.iter().fold(job, |job, name| {
        job.env(name, format!("{SECRET}-{}", name.len()))
    });
    let sim = Sim::new()
        .devices(2, Device::sm(75))
        .fault(Fault::kernel("scale_rows").text("zebrafish printf"));
    job.env("CUDA_VISIBLE_DEVICES", mask)
        .env("CUDATRACE_LOG_ALL", "1")
        .sim(sim)
}

fn everything_written(run: &Outcome) -> String {
    assert_eq!((run.traces().len(), run.files().len()), (1, 2), "{run}");
    for name in run.files() {
        let mode = run
            .dir()
            .join(&name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
    run.files().iter().map(|name| run.read(name)).collect()
}

#[test]
fn no_secret_reaches_the_trace_or_the_log() {
    let uuid = Device::uuid(1);
    for (mask, code) in [
        (format!("{uuid},zebrafish entry"), 700),
        ("zebrafish entry".into(), 100),
    ] {
        let run = planted(&mask).preloaded();
        let written = everything_written(&run);
        for secret in [
            SECRET,
            &uuid[4..12],
            run.temp_dir().to_str().unwrap(),
            repository().to_str().unwrap(),
        ] {
            assert!(!written.contains(secret), "{secret} in\n{written}");
        }
        assert_eq!(run.failure()["error"]["code"], code);
        let trace = run.trace();
        assert!(
            trace["process"]["host"]
                .as_str()
                .unwrap()
                .starts_with("<host-")
        );
        assert_eq!(trace["driver"]["found_by"], "LD_LIBRARY_PATH");
    }
}

#[test]
fn one_switch_keeps_everything() {
    let run = planted(&Device::uuid(1)).under_run(&["--no-redact"]);
    let written = everything_written(&run);
    assert!(written.contains("zebrafish plan/app") && written.contains(&Device::uuid(1)));
    assert!(!written.contains("zebrafish-argument") && !written.contains("VLLM"));
}

#[test]
fn another_switch_aliases_private_names() {
    let run = planted("0").env("CUDATRACE_ALIAS_NAMES", "1").preloaded();
    run.assert_stderr_has("scale_rows");
    let written = everything_written(&run);
    for name in [SECRET, "scale_rows", "launch_and_wait"] {
        assert!(!written.contains(name), "{name} in\n{written}");
    }
    let alias = run.failure()["suspects"][0]["kernel"]["name"].take();
    assert!(
        run.failure()["diagnosis"]["summary"]
            .as_str()
            .unwrap()
            .contains(alias.as_str().unwrap())
    );
}

/// Fails in a launch that is reached through a function from each of these files.
fn failing_through(files: &str, before: &str) -> Job {
    let script = format!(
        r#"
import os
from ctypes_driver import *
{before}
step = lambda: launch(load("scatter"))
for file in {files}:
    scope = {{"further": step}}
    exec(compile("def step(): return further()", file, "exec"), scope)
    step = scope["step"]
check(step())
"#
    );
    python_on_driver(&script).sim(Sim::new().fault(Fault::kernel("scatter")))
}

#[test]
fn names_from_other_systems_are_aliased() {
    let files = r#"[r"D:\zebrafish\fit.py", "gs://zebrafish/fit.py", "<cell of me:zebrafish@hub>",
        "https://me:zebrafish@example.com/fit.py?sig=zebrafish", "../zebrafish/fit.py"]"#;
    let run = failing_through(files, "").preloaded();
    let written = run.read(&run.trace_paths()[0]);
    assert!(!written.contains(SECRET), "{written}");
    let failure = run.failure();
    let stack = items(&exact_suspect(&failure)["python_stack"]);
    let aliases = stack.iter().filter(|it| text(&it["file"]).starts_with('<'));
    assert_eq!((aliases.count(), text(&stack[0]["file"])), (5, "script.py"));
}

#[test]
fn changing_folder_exposes_no_folder_names() {
    let before = r#"
files = [os.environ["TMPDIR"] + "/zebrafish/fit.py", os.getcwd() + "/models/net.py"]
os.chdir(os.environ["TMPDIR"])"#;
    let run = failing_through("files", before).preloaded();
    let written = run.read(&run.trace_paths()[0]);
    assert!(!written.contains(SECRET), "{written}");
    assert!(written.contains("\"models/net.py\""), "{written}");
}
