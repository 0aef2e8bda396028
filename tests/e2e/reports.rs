//! What a report shows of a real process, and where it starts.

use crate::support::*;

const LAUNCH: &str = "from ctypes_driver import *\n";

fn faulting(job: Job) -> Job {
    job.sim(Sim::new().fault(Fault::kernel("gather").code(710)))
}

/// Runs `script.py` with its standard error on a terminal or a pipe, and prints what arrives.
const RELAY: &str = r#"
import os, subprocess, sys, tty
reader, writer = os.openpty() if sys.argv[1] == "terminal" else os.pipe()
if os.isatty(writer):
    tty.setraw(writer)
subprocess.run(sys.argv[2:], stderr=writer)
sys.stdout.buffer.write(os.read(reader, 4000))
"#;

#[test]
fn a_report_starts_on_a_fresh_line_after_a_progress_bar() {
    let bar = "import sys; sys.stderr.write('\\r 40%|####')\n";
    let script = format!("{LAUNCH}{bar}launch(load('gather'))\n{bar}sys.exit(1)");
    let run = faulting(python_on_driver(&script)).under_run(&[]);
    let fresh = run.stderr.matches("40%|####\ncudatrace: ").count();
    assert_eq!(fresh, 2, "{run}");

    let script = format!("{LAUNCH}launch(load('gather'))\nraise SystemExit('the end')");
    let run = faulting(python_on_driver(&script)).under_run(&[]);
    assert!(run.stderr.starts_with("cudatrace: "), "{run}");
    run.assert_stderr_has("the end\ncudatrace: ");

    for kind in ["terminal", "pipe"] {
        let child = format!("{LAUNCH}{bar}launch(load('gather'))");
        let job = python_on_driver(RELAY).args([kind, "python3", "-c", &child]);
        faulting(job)
            .preloaded()
            .assert_stdout_has("40%|####\ncudatrace: ");
    }
}

const GENERATED: &str = "cache/cabcdefghijklmnopqrstuvwxyz234567abcdefghijklmnopqrs.py";

/// A made-up framework, which compiles, and a model that is installed beside it.
fn with_packages(job: Job) -> Job {
    let framework = format!(
        "from ctypes_driver import cuda, load
def launch(name):
    cuda.cuLaunchKernel(load(name), 1, 1, 1, 32, 1, 1, 0, None, None, None)
def compiled(name):
    exec(compile('exec(\"launch(name)\")', '{GENERATED}', 'exec'), dict(launch=launch, name=name))
"
    );
    let model = "import torch\ndef forward():\n    torch.compiled('gather')\n";
    faulting(job)
        .file("env/site-packages/torch/__init__.py", framework)
        .file("env/site-packages/acme/model.py", model)
        .env("PYTHONPATH", "env/site-packages:.")
}

/// The lines of the first row with this label.
fn row(report: &str, label: &str) -> Vec<String> {
    let start = format!("  {label:8} ");
    let mut lines = report.lines().skip_while(|line| !line.starts_with(&start));
    let first = lines.next();
    let rest = lines.take_while(|line| line.starts_with("   "));
    (first
        .into_iter()
        .chain(rest)
        .map(|line| line[11..].to_owned()))
    .collect()
}

const MODEL: &str = "acme/model.py:3 in forward";
const FRAMEWORK: &str = "torch/__init__.py:3 in launch";
const USES_MODEL: &str = "from acme import model\nmodel.forward()";

#[test]
fn the_innermost_frame_of_each_kind_is_shown() {
    let job = with_packages(python_on_driver(USES_MODEL));
    let run = job.under_run(&[]);
    let own = "script.py:2 in <module>";
    assert_eq!(row(&run.stderr, "from"), [own, MODEL, FRAMEWORK], "{run}");
    run.assert_stderr_has(&format!("{MODEL}, called from {own}"));

    for flags in [&[][..], &["--alias-names"]] {
        let trace = job.under_run(flags).trace().to_string();
        let shown = Job::cudatrace(["show", "-"]).stdin(trace).untraced();
        let from = row(&shown.stdout, "from");
        assert!(from[0].ends_with(".py:2 in <module>"), "{shown}");
        assert!(from[1].contains(".py:3 in "), "{shown}");
        assert_eq!(from[1] == MODEL, flags.is_empty(), "{shown}");
        assert_eq!(from[2..], [FRAMEWORK], "{shown}");
    }
}

#[test]
fn a_program_from_no_file_is_the_users_and_a_stub_is_not() {
    let through = |arguments: &str| {
        let script =
            format!("import os, sys\nos.execl(sys.executable, sys.executable, {arguments})");
        let job = python_on_driver(&script).file("env/bin/acme", USES_MODEL);
        let run = with_packages(job).stdin(USES_MODEL).preloaded();
        row(&run.stderr, "from")
    };
    assert_eq!(through("'env/bin/acme'"), [MODEL, FRAMEWORK]);
    assert_eq!(through("'-'"), ["<stdin>:2 in <module>", MODEL, FRAMEWORK]);
    assert_eq!(
        through("'-c', 'import acme.model as m\\n\\nm.forward()'"),
        ["<string>:3 in <module>", MODEL, FRAMEWORK]
    );
}
