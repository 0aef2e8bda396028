//! Each way of installing, from a copy of the repository, gives a command and a library that work.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::notebooks::assert_shows_kernel_and_cell;
use crate::support::*;
use crate::wheel::assert_portable;

const FAULTS: &str = r#"
#include "cuda_api.h"
int main(void) {
    init_context(0);
    LAUNCH(load_kernel("scale"), NULL);
    CHECK(cuCtxSynchronize());
}"#;

/// The builds share one target folder and one repository, so they take turns.
fn source() -> MutexGuard<'static, PathBuf> {
    static SOURCE: LazyLock<Mutex<PathBuf>> = LazyLock::new(|| {
        let copy =
            std::env::temp_dir().join(format!("cudatrace-e2e-source-{}", std::process::id()));
        let script = r#"rm -rf "$1" && mkdir "$1" && git ls-files -z --cached --others --exclude-standard |
            tar --null --ignore-failed-read -cT - | tar -xC "$1" && cd "$1" && git init -q && git add -A &&
            git -c user.name=test -c user.email=test@localhost commit -qm copy"#;
        output_of(
            Command::new("sh")
                .args(["-c", script, "sh"])
                .arg(&copy)
                .current_dir(repository()),
        );
        Mutex::new(copy)
    });
    SOURCE
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Only the wheel is judged as a release. The other ways differ from it in how they install.
fn builder(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = release_builder(program);
    command.envs([
        ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
        ("CARGO_PROFILE_PRELOAD_LTO", "off"),
        ("CARGO_PROFILE_PRELOAD_CODEGEN_UNITS", "16"),
    ]);
    command
}

fn release_builder(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env("CARGO_TARGET_DIR", cache("installing"))
        .current_dir(std::env::temp_dir());
    command
}

fn pip_install(prefix: &Path, what: impl AsRef<std::ffi::OsStr>) {
    output_of(Command::new("python3").args(["-m", "venv"]).arg(prefix));
    output_of(
        builder(prefix.join("bin/pip"))
            .args(["install", "--no-cache-dir"])
            .arg(what),
    );
}

fn assert_pins(job: Job) {
    let run = job.sim(Sim::new().fault(Fault::kernel("scale"))).untraced();
    assert_eq!(run.code(), 1, "{run}");
    assert_eq!(suspect_names(&run.failure()), ["scale"]);
}

/// Returns the installed library.
fn assert_traces(prefix: &Path) -> PathBuf {
    let (command, host) = (
        prefix.join("bin/cudatrace"),
        Host::inline("faults.c", FAULTS).driver(),
    );
    assert_pins(Job::new(&command).args(["run", "--"]).arg(host.program()));
    let library = output_of(
        Command::new(&command)
            .arg("lib")
            .env("XDG_CACHE_HOME", prefix.join("cache")),
    );
    assert_pins(host.job().env("LD_PRELOAD", &library));
    library.into()
}

/// Each environment's `bin` is off the path, as it often is for a notebook's kernel.
fn assert_serves_notebooks(wheel: &Path, scratch: &Path) {
    let with_ipykernel = [
        (
            "torch1.11",
            rig::part("libraries").map(|it| it.join("site-packages")),
        ),
        ("notebook3.14", rig::site_packages("notebook3.14")),
    ];
    for (part, packages) in with_ipykernel {
        let (Some(base), Some(packages)) = (rig::part(part), packages) else {
            continue;
        };
        let (prefix, mut python) = (scratch.join(part), Command::new(base.join("bin/python")));
        output_of(python.args(["-B", "-m", "venv"]).arg(&prefix));
        output_of(builder(prefix.join("bin/pip")).arg("install").arg(wheel));
        let python = Job::new(prefix.join("bin/python")).env("PYTHONDONTWRITEBYTECODE", "1");
        // The `libraries` part leaves out what PyTorch's own brings.
        let paths = [Some(packages), rig::site_packages(part)]
            .into_iter()
            .flatten();
        assert_shows_kernel_and_cell(
            python.env("PYTHONPATH", std::env::join_paths(paths).unwrap()),
        );
    }
}

#[test]
#[ignore = "builds for release"]
fn the_wheel_runs_on_old_glibc_and_lets_exceptions_through() {
    let (source, scratch) = (source(), tempfile::tempdir().unwrap());
    let (wheels, prefix) = (scratch.path().join("wheels"), scratch.path().join("venv"));
    output_of(release_builder(source.join("scripts/wheel")).arg(&wheels));
    let wheel = fs::read_dir(&wheels)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let name = wheel.to_str().unwrap();
    assert!(
        name.contains("-py3-none-")
            && name.contains(&format!("manylinux_2_17_{}", std::env::consts::ARCH)),
        "{name}"
    );
    pip_install(&prefix, &wheel);
    let library = assert_traces(&prefix);
    assert_serves_notebooks(&wheel, scratch.path());

    assert_portable(&prefix.join("bin/cudatrace"), &library);

    let thrower = Host::inline(
        "thrower.cpp",
        r#"extern "C" int cuCtxSynchronize() { throw 42; }"#,
    )
    .library();
    let catcher = r#"
        #include <cstdio>
        extern "C" int cuCtxSynchronize();
        int main() { try { cuCtxSynchronize(); } catch (int thrown) { std::printf("caught %d", thrown); } }"#;
    let job = Host::inline("catcher.cpp", catcher)
        .flag(thrower)
        .job()
        .env("LD_PRELOAD", &library);
    job.untraced()
        .assert_success()
        .assert_stdout_has("caught 42");
}

#[test]
#[ignore = "builds for release"]
fn pip_installs_from_git() {
    let (source, prefix) = (source(), tempfile::tempdir().unwrap());
    pip_install(prefix.path(), format!("git+file://{}", source.display()));
    assert_traces(prefix.path());
}

#[test]
#[ignore = "builds for release"]
fn cargo_installs_from_git() {
    let (source, prefix) = (source(), tempfile::tempdir().unwrap());
    let url = format!("file://{}", source.display());
    output_of(
        builder("cargo")
            .args(["install", "--locked", "--git", &url, "--root"])
            .arg(prefix.path()),
    );
    assert_traces(prefix.path());
}

#[test]
#[ignore = "builds for release"]
fn the_script_and_the_demo_work_from_a_checkout() {
    let (source, prefix) = (source(), tempfile::tempdir().unwrap());
    let advice = output_of(
        builder(source.join("scripts/install"))
            .arg("--prefix")
            .arg(prefix.path()),
    );
    assert_traces(prefix.path());
    assert!(
        advice.contains(&format!(
            "export LD_LIBRARY_PATH={}/lib",
            prefix.path().display()
        )),
        "{advice}"
    );
    assert_pins(
        Host::inline("faults.c", FAULTS)
            .driver()
            .job()
            .library_path(prefix.path().join("lib"))
            .env("LD_PRELOAD", "libcudatrace.so"),
    );
    assert!(
        fs::read_to_string(
            prefix
                .path()
                .join("share/bash-completion/completions/cudatrace")
        )
        .unwrap()
        .contains("doctor")
    );

    output_of(&mut builder(source.join("scripts/demo")));
    let shown = output_of(
        Command::new(cudatrace_binary())
            .arg("show")
            .arg(cache("installing").join("demo")),
    );
    assert!(
        shown.contains("apply_gradients") && shown.contains("train.py:"),
        "{shown}"
    );
}
