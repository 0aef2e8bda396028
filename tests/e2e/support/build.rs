//! What is built once and shared by all tests.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::arm;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn cudatrace_binary() -> &'static Path {
    arm::binary().unwrap_or(Path::new(env!("CARGO_BIN_EXE_cudatrace")))
}

/// A folder that lasts from one test run to the next.
pub fn cache(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs a set-up command that must succeed, and gives its output.
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned()
}

/// The path that `cudatrace lib` prints, unless `CUDATRACE_TEST_LIBRARY` names another build.
pub fn cudatrace_library() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = std::env::var_os("CUDATRACE_TEST_LIBRARY") {
            return std::path::absolute(path).unwrap();
        }
        output_of(
            arm::command(cudatrace_binary())
                .arg("lib")
                .env("XDG_CACHE_HOME", cache("xdg")),
        )
        .into()
    });
    &PATH
}

/// The `python3` on our path may be a version manager's script, which needs the real home folder.
pub fn python_binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if arm::binary().is_some() {
            return super::rig::part("torch2.11")
                .expect("Python for Arm")
                .join("bin/python");
        }
        output_of(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).into()
    });
    &PATH
}

/// Holds `driver/libcuda.so.1`, `runtime/libcudart.so.13` and `nvml/libnvidia-ml.so.1`.
pub fn simulator() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = repository().join("tests/sim/build");
        let folder = cache(&arm::own("sim"));
        match arm::binary() {
            None => output_of(Command::new(build).arg(&folder)),
            Some(_) => output_of(arm::cross(&build).arg(&folder).arg(arm::TARGET)),
        };
        folder
    });
    &FOLDER
}

/// Runs `compiler -o NAME` unless it has already been run with the same arguments and `inputs`.
pub(super) fn compile(mut compiler: Command, name: &str, inputs: impl Hash) -> PathBuf {
    let folder = cache(&format!(
        "compiled/{}",
        digest((format!("{compiler:?}"), inputs))
    ));
    let product = folder.join(name);
    if !product.exists() {
        // Parallel tests may race here; whichever finishes first is kept.
        let draft = tempfile::tempdir_in(&folder).unwrap();
        output_of(compiler.arg("-o").arg(draft.path().join(name)));
        let linked = std::fs::hard_link(draft.path().join(name), &product);
        assert!(
            product.exists(),
            "cannot store {}: {linked:?}",
            product.display()
        );
    }
    product
}

/// Stores inline source as a file whose path depends only on its name and text.
pub(super) fn source_file(name: &str, text: &str) -> PathBuf {
    let folder = cache(&format!("sources/{}", digest(text)));
    let draft = tempfile::NamedTempFile::new_in(&folder).unwrap();
    std::fs::write(&draft, text).unwrap();
    draft.persist(folder.join(name)).unwrap();
    folder.join(name)
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
