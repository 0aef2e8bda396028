//! With `CUDATRACE_TEST_ARM` set to an Arm build of the command, the tests compile their programs
//! and the simulator for Arm, and run them under QEMU. `scripts/test-arm` does that.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Job, output_of, repository, rig};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";

pub fn binary() -> Option<&'static Path> {
    static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        std::env::var_os("CUDATRACE_TEST_ARM").map(|path| std::path::absolute(path).unwrap())
    });
    PATH.as_deref()
}

/// The name of something that there is one of for each processor.
pub fn own(name: &str) -> String {
    format!("{}{name}", if binary().is_some() { "arm-" } else { "" })
}

fn tools() -> PathBuf {
    rig::part("arm-tools").expect("the tools for Arm")
}

/// A compiler, or one of its tools, for the processor under test.
pub fn tool(name: &str) -> PathBuf {
    match binary() {
        Some(_) => tools().join(format!("bin/aarch64-conda-linux-gnu-{name}")),
        None => name.into(),
    }
}

pub(super) fn cross(program: &Path) -> Command {
    let mut command = Command::new(repository().join("scripts/cross"));
    command.arg(program);
    command
}

/// `CUDATRACE_TEST_QEMU` names another, such as one that can give pages of 64 KiB.
fn qemu() -> PathBuf {
    let other = std::env::var_os("CUDATRACE_TEST_QEMU").map(PathBuf::from);
    other.unwrap_or_else(|| tools().join("bin/qemu-execve-aarch64"))
}

fn is_for_arm(program: &Path) -> bool {
    let mut header = [0; 20];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header[18..] == object::elf::EM_AARCH64.to_le_bytes()
}

/// Runs a program, under QEMU if it needs that.
pub fn command(program: &Path) -> Command {
    if binary().is_none() || !is_for_arm(program) {
        return Command::new(program);
    }
    let mut command = Command::new(qemu());
    command.arg(program);
    pass_environment(&mut command);
    command
}

/// Lets a job start the command. It can then start none of this machine's own programs.
pub fn starting_cudatrace(job: Job) -> Job {
    match binary() {
        Some(_) => job.env("QEMU_EXECVE", qemu()),
        None => job,
    }
}

/// Gives the loader's variables to QEMU's guest, and keeps them from QEMU itself.
pub(super) fn pass_environment(command: &mut Command) {
    static COMPILERS_LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
        let file = output_of(Command::new(tool("cc")).arg("-print-file-name=libgcc_s.so.1"));
        Path::new(&file).parent().unwrap().into()
    });
    if binary().is_none() || command.get_program() != qemu() {
        return;
    }
    // With this a guest can start Arm's programs, and without it only this machine's.
    if command.get_args().next() == binary().map(Path::as_os_str) {
        command.env("QEMU_EXECVE", qemu());
    }
    let value = |name| Some(command.get_envs().find(|it| it.0 == name)?.1?.to_owned());
    let (preloads, folders) = (value("LD_PRELOAD"), value("LD_LIBRARY_PATH"));
    let folders = folders.iter().flat_map(std::env::split_paths);
    let folders = std::env::join_paths(folders.chain([COMPILERS_LIBRARIES.clone()])).unwrap();
    command
        .env(
            "QEMU_LD_PREFIX",
            tools().join("aarch64-conda-linux-gnu/sysroot"),
        )
        .env("LD_LIBRARY_PATH", folders)
        .env_remove("LD_PRELOAD")
        // The guest's children must get the preloads that the guest gives them.
        .env("QEMU_UNSET_ENV", "QEMU_SET_ENV")
        .envs(preloads.map(|it| ("QEMU_SET_ENV", format!("LD_PRELOAD={}", it.display()))));
}

/// This machine's loader complains of an Arm preload whenever a guest starts a program.
pub(super) fn without_the_hosts_complaints(stderr: String) -> String {
    let is_complaint = |line: &&str| binary().is_some() && line.starts_with("ERROR: ld.so: object");
    stderr
        .split_inclusive('\n')
        .filter(|it| !is_complaint(it))
        .collect()
}
