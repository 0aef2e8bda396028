//! Programs written as a line of steps, which `tests/hosts/steps.c` takes.

use super::build::source_file;
use super::{Host, Job};
use std::path::PathBuf;

/// Runs on the stand-in runtime. The first kernel is `scale`, with code for sm_75.
pub fn steps(steps: &str) -> Job {
    Host::new("steps.c").runtime().job().args(steps.split(' '))
}

/// Builds `small_runtime.c` under `soname`, with NVIDIA's symbol version for that major.
pub fn small_runtime(major: u32, soname: &str) -> PathBuf {
    let script = format!("libcudart.so.{major} {{ global: *; }};");
    let script = source_file("versions.map", &script);
    let built = Host::new("small_runtime.c")
        .flag(format!("-DMAJOR={major}"))
        .flag(format!("-Wl,-Bsymbolic,-soname,{soname}"))
        .flag(format!("-Wl,--version-script={}", script.display()))
        .library();
    let named = built.with_file_name(soname);
    let linked = std::fs::hard_link(&built, &named);
    assert!(named.exists(), "{linked:?}");
    named
}
