//! `cudatrace run` stands in for its command, and `cudatrace lib` finds a place for the library.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use crate::support::*;

fn shell(script: &str) -> Job {
    Job::new("sh").args(["-c", script])
}

/// Counts the SIGINTs of one Ctrl-C, typed at a terminal of its own.
const CTRL_C: &str = r#"
import os, pty, sys
CHILD = '''
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", os.tcgetpgrp(0) == os.getpgrp(), flush=True)
signal.sigwait([signal.SIGINT])
os.kill(os.getppid(), signal.SIGCONT)
print("doubled", signal.sigtimedwait([signal.SIGINT], 0.5) is not None, flush=True)
'''
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [sys.argv[1], "run", sys.executable, "-c", CHILD])
def show_line_with(word):
    text = b""
    while b"\n" not in text.partition(word)[2]:
        text += os.read(terminal, 100)
    print(text.decode())
show_line_with(b"ready")
# With run stopped, a second SIGINT could not merge with the first.
os.kill(pid, 19)
os.waitpid(pid, os.WUNTRACED)
os.write(terminal, b"\x03")
show_line_with(b"doubled")
sys.exit(os.waitpid(pid, 0)[1])
"#;

#[test]
fn the_command_keeps_its_input_output_and_status() {
    let run = shell("cat; exit 7").stdin("typed").under_run(&[]);
    assert_eq!((run.code(), run.stdout.as_str()), (7, "typed"));
    assert_eq!(run.stderr.lines().count(), 1, "{run}");
    assert_eq!(run.files(), [""; 0]);
    assert_eq!(std::fs::read_dir(run.temp_dir()).unwrap().count(), 0);
}

#[test]
fn flags_after_the_program_are_the_programs() {
    let run = Job::cudatrace(["run", "--quiet", "echo", "--mode", "--help"]).untraced();
    assert_eq!(
        (run.stdout.as_str(), run.stderr.as_str()),
        ("--mode --help\n", "")
    );
}

#[test]
fn run_dies_by_the_commands_signal() {
    for signal in [libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGTERM] {
        let run = shell(&format!("kill -{signal} $$")).under_run(&[]);
        assert_eq!(run.status.signal(), Some(signal), "{run}");
    }
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127() {
    let missing = Job::new("no-such-program").under_run(&[]);
    assert_eq!(missing.assert_stderr_has("no-such-program").code(), 127);
    assert_eq!(
        Job::new("./notes").file("notes", "").under_run(&[]).code(),
        126
    );
}

#[test]
fn signals_are_passed_on() {
    for signal in [libc::SIGTERM, libc::SIGUSR1, libc::SIGHUP] {
        let script = format!("trap 'exit 42' {signal}; echo ready; while :; do sleep 0.05; done");
        let running = shell(&script).spawn(Tracing::Run(&[]));
        running.wait_for_output("ready");
        running.signal(signal);
        assert_eq!(running.wait().code(), 42);
    }
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let run = Job::new("python3")
        .args(["-c", CTRL_C])
        .arg(cudatrace_binary())
        .untraced();
    run.assert_success()
        .assert_stdout_has("ready True")
        .assert_stdout_has("doubled False");
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    for setup in [
        &[][..],
        &["--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR1"],
    ] {
        let state = |wrapper: &[&Path]| {
            let job = Job::new("env").args(setup).args(wrapper);
            let run = job
                .args(["grep", "^Sig[IB]", "/proc/self/status"])
                .untraced();
            run.assert_success().stdout.clone()
        };
        assert_eq!(state(&[cudatrace_binary(), Path::new("run")]), state(&[]));
    }
}

#[test]
fn bad_settings_are_refused_before_starting() {
    let job = shell("echo started").file("taken", "");
    let inherited = job.clone().env("CUDATRACE_MODE", "fast");
    for (run, named) in [
        (job.under_run(&["--mode", "fast"]), "markers"),
        (job.under_run(&["--wait-limit", "0"]), "seconds"),
        (job.under_run(&["--out", "taken"]), "is a file"),
        (inherited.under_run(&[]), "CUDATRACE_MODE"),
    ] {
        run.assert_stderr_has(named);
        assert_eq!((run.code(), run.stdout.as_str()), (2, ""));
    }
    inherited.under_run(&["--mode", "async"]).assert_success();
}

#[test]
fn flags_become_variables_and_other_preloads_stay() {
    let job = Job::new("env")
        .env("LD_PRELOAD", "libm.so.6 libdl.so.2")
        .env("ASAN_OPTIONS", "detect_leaks=0");
    let run = job.under_run(&[
        "--out",
        "traces",
        "--only",
        "a*,b",
        "--hang-timeout",
        "1.5",
        "--no-patch",
    ]);
    for line in [
        format!(
            "LD_PRELOAD={}:libm.so.6:libdl.so.2",
            cudatrace_library().display()
        ),
        format!("CUDATRACE_OUT={}", run.dir().join("traces").display()),
        "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0".into(),
        "CUDATRACE_ONLY=a*,b".into(),
        "CUDATRACE_HANG_TIMEOUT=1.5".into(),
        "CUDATRACE_NO_PATCH=1".into(),
    ] {
        run.assert_stdout_has(&format!("{line}\n"));
    }
}

#[test]
fn an_unusable_cache_gives_a_private_temporary_folder() {
    let scratch = tempfile::tempdir().unwrap();
    let shared = scratch.path().join("shared/cudatrace");
    std::fs::create_dir_all(&shared).unwrap();
    std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o777)).unwrap();
    for cache in ["with space", "with:colon", "shared", "/dev/null"] {
        let job = Job::cudatrace(["lib"]).env("XDG_CACHE_HOME", scratch.path().join(cache));
        let run = job.env("HOME", scratch.path().join("missing")).untraced();
        let path = Path::new(run.assert_success().stdout.trim_end());
        assert!(path.starts_with(run.temp_dir()), "{run}");
        assert!(std::fs::read(path).unwrap() == std::fs::read(cudatrace_library()).unwrap());
    }
}
