//! `cudatrace doctor` on packages whose libraries are missing or shadowed. The libraries are real
//! ones, so the loader itself says whether each case works.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::doctor::{assert_finds, checkup, doctor};
use crate::inspect_samples::fatbin;
use crate::support::*;

pub struct Shared {
    name: String,
    built: PathBuf,
}

impl Shared {
    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.built).unwrap()
    }
}

fn linked(name: &str, source: &str, needs: &[&Shared], flags: &str) -> Shared {
    let host =
        Host::inline("shared.c", source).flag(format!("-Wl,--no-as-needed,-soname,{name}{flags}"));
    let host = needs.iter().fold(host, |host, it| host.flag(&it.built));
    Shared {
        name: name.into(),
        built: host.library(),
    }
}

/// A library that names no folder to search.
pub fn shared(name: &str, source: &str, needs: &[&Shared]) -> Shared {
    linked(name, source, needs, "")
}

fn runpath(folders: &str) -> String {
    format!(",--enable-new-dtags,-rpath,{folders}")
}

fn rpath(folders: &str) -> String {
    format!(",--disable-new-dtags,-rpath,{folders}")
}

/// The source of a library with device code.
pub fn kernels(targets: &str) -> String {
    let bytes = format!("{:?}", fatbin(targets));
    let bytes = bytes.trim_matches(['[', ']']);
    format!("const unsigned char code[] __attribute__((section(\".nv_fatbin\"))) = {{{bytes}}};\n")
}

fn in_folder(job: Job, folder: &str, files: &[&Shared]) -> Job {
    (files.iter()).fold(job, |job, it| {
        job.file(format!("{folder}/{}", it.name), it.bytes())
    })
}

pub fn with_files(job: Job, package: &str, files: &[&Shared]) -> Job {
    let record: String = files
        .iter()
        .map(|it| format!("{package}/{},,\n", it.name))
        .collect();
    in_folder(job, &format!("site/{package}"), files)
        .file(format!("site/{package}-1.2.dist-info/RECORD"), record)
}

pub fn requiring(job: Job, package: &str, requirements: &[&str]) -> Job {
    let lines: String = requirements
        .iter()
        .map(|it| format!("Requires-Dist: {it}\n"))
        .collect();
    job.file(format!("site/{package}-1.2.dist-info/METADATA"), lines)
}

fn load(file: &str) -> Job {
    Job::new("python3").args([
        "-c",
        &format!("import ctypes, os; ctypes.CDLL(os.path.abspath('site/{file}'))"),
    ])
}

#[track_caller]
fn assert_silent(job: Job) {
    assert_eq!(checkup(job)["findings"], json!([]));
}

// No machine has these versions, so what it has installed does not matter.
const RUNTIME: &str = "libcudart.so.3";
const BLAS: &str = "libcublas.so.3";
const BLAS_LT: &str = "libcublasLt.so.3";

#[test]
fn a_library_is_missing_exactly_when_the_loader_finds_it_so() {
    let runtime = shared(RUNTIME, "", &[]);
    let helper = shared("libhelper.so", "", &[&runtime]);
    let folders = "$ORIGIN:${ORIGIN}/../../toolkit";
    let mut other_processor = runtime.bytes();
    other_processor[18] = 21;
    for (flags, library_path, works) in [
        (rpath(folders), "none", true),
        // Unlike an RPATH, this does not reach what the helper needs.
        (runpath(folders), "none", false),
        (runpath(folders), "toolkit", true),
        (runpath(folders), "foreign", false),
        (runpath(folders), "foreign;toolkit", true),
    ] {
        let ops = linked("_C.so", &kernels("sm_75"), &[&helper], &flags);
        let set_up = |job| {
            in_folder(
                with_files(job, "ops", &[&ops, &helper]),
                "toolkit",
                &[&runtime],
            )
            .file(format!("foreign/{RUNTIME}"), other_processor.clone())
            .library_path(library_path)
        };
        let run = set_up(load("ops/_C.so")).untraced();
        assert_eq!(run.code() == 0, works, "{flags} {library_path}: {run}");
        match works {
            true => assert_silent(set_up(doctor())),
            false => assert_finds(
                set_up(doctor()),
                "library-missing",
                true,
                "cannot find libcudart.so.3, needed by _C.so",
            ),
        }
    }
}

#[test]
fn a_missing_library_gets_the_fix_that_fits() {
    let runtime = shared(RUNTIME, "", &[]);
    let ops = shared("_C.so", &kernels("sm_75"), &[&runtime]);
    let job = with_files(with_files(doctor(), "ops", &[&ops]), "plugin", &[&ops]);
    let in_toolkit =
        in_folder(job.clone(), "my cuda/lib64", &[&runtime]).env("CUDA_HOME", "my cuda");
    let requires_it = requiring(
        job.clone(),
        "ops",
        &["nvidia-cuda-runtime-cu3 (>=3.1) ; os_name == 'posix'"],
    );
    let deleted = (job.clone()).file(
        "site/runtime-3.1.dist-info/RECORD",
        format!("lib/{RUNTIME},,\n"),
    );
    for (job, words) in [
        (job.clone(), "This also stops plugin 1.2"),
        (job, "install the libraries of CUDA 3"),
        (
            in_toolkit,
            "export LD_LIBRARY_PATH='my cuda/lib64'${LD_LIBRARY_PATH:+",
        ),
        (requires_it, "-m pip install 'nvidia-cuda-runtime-cu3>=3.1'"),
        (deleted, "--force-reinstall --no-deps runtime==3.1"),
    ] {
        assert_finds(job, "library-missing", true, words);
    }

    let needing = |name| shared("_C.so", &kernels("sm_75"), &[&shared(name, "", &[])]);
    let bundled = shared("libnvjpeg.so.3", &kernels("sm_75"), &[]);
    let job = with_files(doctor(), "audio", &[&needing("libc10_cuda.so")]);
    let job = with_files(job, "vision", &[&needing("libtorch_cuda.so"), &bundled])
        .file("site/torch/version.py", "cuda = None");
    assert_finds(
        job,
        "library-missing",
        true,
        "this one is for the CPU alone",
    );
}

#[test]
fn a_package_may_load_what_it_requires_by_hand() {
    let runtime = shared(RUNTIME, "", &[]);
    let ops = shared("_C.so", &kernels("sm_75"), &[&runtime]);
    let job = with_files(
        with_files(doctor(), "ops", &[&ops]),
        "nvidia_runtime",
        &[&runtime],
    );
    assert_silent(requiring(
        job.clone(),
        "ops",
        &["nvidia-runtime; extra == 'cuda'"],
    ));
    let unaware = requiring(job, "ops", &["numpy"]);
    assert_finds(
        unaware,
        "library-missing",
        false,
        "site/nvidia_runtime${LD_LIBRARY_PATH",
    );
}

#[test]
fn a_module_for_a_library_that_few_have_raises_nothing() {
    let main = shared("_C.so", &kernels("sm_75"), &[]);
    let with_module_for = |name| {
        let module = shared("extra.so", "", &[&shared(name, "", &[])]);
        with_files(doctor(), "ops", &[&main, &module])
    };
    assert_silent(with_module_for("libnvinfer.so.1"));
    assert_silent(with_module_for("libmpi.so.1"));
    assert_finds(
        with_module_for("libcufft.so.3"),
        "library-missing",
        false,
        "part of ops 1.2",
    );
}

#[test]
fn a_shadowed_library_fails_when_it_cannot_stand_in() {
    let lt = shared(BLAS_LT, "int multiply;", &[]);
    let blas = linked(
        BLAS,
        "extern int multiply; int *gemm = &multiply;",
        &[&lt],
        &runpath("$ORIGIN"),
    );
    let older = shared(BLAS_LT, "int add;", &[]);
    let newer = shared(BLAS_LT, "int multiply, add;", &[]);
    let newer_blas = shared(BLAS, "int *gemm, gemv;", &[&newer]);
    let source = kernels("sm_75") + "extern int *gemm; int **used = &gemm;";
    let folder = "$ORIGIN/../nvidia_cublas";
    let (by_rpath, by_runpath) = (rpath(folder), runpath(folder));
    for (flags, strays, loads, finding) in [
        (
            &by_rpath,
            &[&older][..],
            false,
            Some((true, "It lacks multiply, which libcublas.so.3 needs")),
        ),
        (
            &by_rpath,
            &[&newer, &newer_blas],
            true,
            Some((true, "of one version with libcublas.so.3")),
        ),
        (
            &by_runpath,
            &[&newer, &newer_blas],
            true,
            Some((false, "if it does, take stray out of LD_LIBRARY_PATH")),
        ),
        (&by_runpath, &[&lt, &blas], true, None),
    ] {
        let ops = linked("_C.so", &source, &[&blas], flags);
        let set_up = |job| {
            let job = with_files(
                with_files(job, "ops", &[&ops]),
                "nvidia_cublas",
                &[&blas, &lt],
            );
            in_folder(job, "stray", strays).library_path("stray")
        };
        assert_eq!(set_up(load("ops/_C.so")).untraced().code() == 0, loads);
        match finding {
            Some((will_fail, words)) => {
                assert_finds(set_up(doctor()), "library-clash", will_fail, words)
            }
            None => assert_silent(set_up(doctor())),
        }
    }
}
