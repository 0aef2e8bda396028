//! Small C and C++ programs and libraries.

use super::build::{compile, repository, simulator, source_file};
use super::{Job, arm};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

/// Compiled with debug information and without optimisation. `.cpp` files are C++.
#[derive(Clone)]
pub struct Host {
    source: PathBuf,
    flags: Vec<OsString>,
    runtime: bool,
}

impl Host {
    /// A file in `tests/hosts/`.
    pub fn new(file: &str) -> Self {
        Self {
            source: repository().join("tests/hosts").join(file),
            flags: Vec::new(),
            runtime: false,
        }
    }

    pub fn inline(file: &str, text: &str) -> Self {
        Self {
            source: source_file(file, text),
            ..Self::new(file)
        }
    }

    /// Adds a compiler or linker argument, such as `-DMODE=2` or the path of a library.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Links to `libcuda.so.1`.
    pub fn driver(self) -> Self {
        self.flag(simulator().join("driver/libcuda.so.1"))
    }

    /// Links to `libcudart.so.13`.
    pub fn runtime(mut self) -> Self {
        self.runtime = true;
        self.flag(simulator().join("runtime/libcudart.so.13"))
    }

    /// Builds a program named after the source file.
    pub fn program(&self) -> PathBuf {
        self.build(&self.stem())
    }

    /// Builds `libNAME.so`.
    pub fn library(&self) -> PathBuf {
        self.clone()
            .flag("-shared")
            .build(&format!("lib{}.so", self.stem()))
    }

    /// A job that runs the program, with the stand-in runtime on its path if it links to that.
    pub fn job(&self) -> Job {
        let job = Job::new(self.program());
        if self.runtime {
            job.stand_in_runtime()
        } else {
            job
        }
    }

    fn stem(&self) -> String {
        self.source
            .file_stem()
            .unwrap()
            .to_string_lossy()
            .into_owned()
    }

    fn build(&self, name: &str) -> PathBuf {
        let is_cpp = self
            .source
            .extension()
            .is_some_and(|extension| extension != "c");
        let base = |output: &str| {
            let mut compiler = Command::new(arm::tool(if is_cpp { "c++" } else { "cc" }));
            compiler
                .args([output, "-fPIC", "-pthread", "-I"])
                .arg(repository().join("tests/hosts"))
                .arg(&self.source);
            compiler
        };
        // The preprocessed text is the cache key, so that a change to any header is noticed.
        let is_for_preprocessor = |flag: &&OsString| flag.to_string_lossy().starts_with('-');
        let text = base("-E")
            .args(self.flags.iter().filter(is_for_preprocessor))
            .output()
            .expect("a C compiler")
            .stdout;
        let mut compiler = base("-g");
        compiler
            .args(["-Wall", "-Werror=implicit-function-declaration"])
            .args(&self.flags)
            .arg("-ldl");
        compile(compiler, name, (text, std::fs::read(&self.source).ok()))
    }
}
