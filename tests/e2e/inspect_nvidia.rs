//! `cudatrace inspect` agrees with NVIDIA's compiler and with `cuobjdump`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const SOURCE: &str =
    "__global__ void fill(int *to) { *to = 1; }\nint main() { fill<<<1, 1>>>(0); }\n";

fn build(toolkit: &str, flags: &str) -> Option<PathBuf> {
    let flags: Vec<_> = flags.split_whitespace().collect();
    rig::nvcc(toolkit, rig::inline("fill.cu", SOURCE), &flags)
}

fn inspect(file: &Path, gpu: &str) -> Value {
    let run = Job::cudatrace(["inspect", "--json", "--sm", gpu])
        .arg(file)
        .no_driver()
        .untraced();
    let mut result: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(result["unreadable"], json!([]));
    result["files"][0].take()
}

#[test]
#[ignore = "needs the rig"]
fn fatbins_have_the_targets_of_their_gencode_flags() {
    let targets = "-fatbin -gencode arch=compute_75,code=[sm_75,compute_75] \
        -gencode arch=compute_90a,code=[sm_90a,compute_90a] \
        -gencode arch=compute_100f,code=[sm_100f,compute_100f]";
    for (toolkit, compression, flag, ptx) in [
        ("nvcc12", "-no-compress", 0, "8.8"),
        (
            "nvcc12",
            "-Xfatbin -compress-all --compress-mode speed",
            0x20,
            "8.8",
        ),
        (
            "nvidia13",
            "-Xfatbin -compress-all --compress-mode size",
            0x80,
            "9.2",
        ),
    ] {
        let Some(file) = build(toolkit, &format!("{targets} {compression}")) else {
            return;
        };
        let first_entrys_flags = std::fs::read(&file).unwrap()[16 + 41];
        assert_eq!(first_entrys_flags & 0xa0, flag, "LZ4 is 0x20 and zstd 0x80");
        let group = &inspect(&file, "103")["groups"][0];
        assert_eq!(
            group["targets"],
            json!([
                "sm_75",
                "compute_75",
                "sm_90a",
                "compute_90a",
                "sm_100f",
                "compute_100f"
            ])
        );
        assert_eq!(group["ptx_version"], ptx);
        assert_eq!(group["fit"], "machine-code");
    }
}

#[test]
#[ignore = "needs the rig"]
fn cubins_and_ptx_have_the_target_that_they_were_built_for() {
    for toolkit in ["nvcc12", "nvidia13"] {
        for (flags, target) in [
            ("-cubin -arch sm_90", "sm_90"),
            ("-cubin -arch sm_90a", "sm_90a"),
            ("-cubin -arch sm_120", "sm_120"),
            ("-cubin -arch sm_120a", "sm_120a"),
            ("-ptx -arch sm_100f", "compute_100f"),
        ] {
            let Some(file) = build(toolkit, flags) else {
                return;
            };
            assert_eq!(
                inspect(&file, "90")["targets"],
                json!([target]),
                "{toolkit}"
            );
        }
    }
}

#[test]
#[ignore = "needs the rig"]
fn programs_objects_and_archives_are_judged_by_their_kernels() {
    for kind in [
        "",
        "-Xfatbin -compress-all",
        "-c",
        "-lib",
        "-dc",
        "-rdc true",
    ] {
        let Some(file) = build("nvidia13", &format!("{kind} -arch sm_80")) else {
            return;
        };
        assert_eq!(inspect(&file, "75")["verdict"], "no-code", "{kind}");
        assert_eq!(inspect(&file, "86")["verdict"], "covered", "{kind}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn the_link_steps_empty_module_covers_nothing() {
    for (toolkit, default_gpu, flags) in [
        ("nvcc12", "52", ""),
        (
            "nvcc12",
            "52",
            "-Xfatbin -compress-all --compress-mode speed",
        ),
        (
            "nvidia13",
            "75",
            "-Xfatbin -compress-all --compress-mode size",
        ),
    ] {
        let Some(object) = build(toolkit, "-c -gencode arch=compute_90,code=sm_90") else {
            return;
        };
        let folder = tempfile::tempdir().unwrap();
        let root = rig::toolkit(toolkit).unwrap();
        std::fs::copy(object, folder.path().join("fill.o")).unwrap();
        let mut link = Command::new(root.join("bin/nvcc"));
        link.current_dir(&folder)
            .arg("fill.o")
            .args(flags.split_whitespace())
            .arg("-L")
            .arg(root.join("lib"));
        assert!(link.output().unwrap().status.success());

        let program = folder.path().join("a.out");
        let on_default = inspect(&program, default_gpu);
        assert_eq!(
            on_default["placeholders"][0]["targets"],
            json!([format!("sm_{default_gpu}")])
        );
        assert_eq!(on_default["verdict"], "no-code");
        assert_eq!(inspect(&program, "90")["verdict"], "covered");
    }
}

/// One test for all of them, because `cuobjdump` takes gigabytes for each.
#[test]
#[ignore = "needs the rig"]
fn frameworks_have_the_code_that_cuobjdump_lists() {
    let (Some(toolkit), Some(with_triton)) =
        (rig::toolkit("nvidia13"), rig::site_packages("torch2.11"))
    else {
        return;
    };
    // Version 13 refuses a file with code for sm_37, so the older frameworks get Triton's 12.8.
    let new = &toolkit.join("bin/cuobjdump");
    let old = &with_triton.join("triton/backends/nvidia/bin/cuobjdump");
    for (cuobjdump, part, file, on_sm_86) in [
        (old, "torch1.11", "torch/lib/libtorch_cuda.so", "no-code"),
        (new, "torch2.11", "torch/lib/libtorch_cuda.so", "covered"),
        (old, "paddle2.0", "paddle/fluid/core_avx.so", "no-code"),
        (old, "paddle2.4", "paddle/fluid/libpaddle.so", "no-code"),
    ] {
        let Some(packages) = rig::site_packages(part) else {
            continue;
        };
        let file = packages.join(file);
        let listing = Job::new(cuobjdump).args(["-lelf", "-lptx"]).arg(&file);
        let listing = listing.no_driver().time_limit(600).untraced();
        let mut listed = BTreeMap::new();
        for line in listing.assert_success().stdout.lines() {
            let target = match line.rsplit('.').take(2).collect::<Vec<_>>()[..] {
                // No such targets exist: 12.8 takes a flag of old cubins for the later `a`.
                ["cubin", target @ ("sm_50a" | "sm_60a" | "sm_61a")] => target.replace('a', ""),
                ["cubin", target] => target.to_owned(),
                ["ptx", target] => target.replace("sm", "compute"),
                _ => continue,
            };
            *listed.entry(target).or_insert(0) += 1;
        }

        let (result, mut found) = (inspect(&file, "86"), BTreeMap::new());
        for group in ["groups", "placeholders"]
            .iter()
            .flat_map(|key| result[key].as_array().unwrap())
        {
            for target in group["targets"].as_array().unwrap() {
                *found
                    .entry(target.as_str().unwrap().to_owned())
                    .or_insert(0) += group["count"].as_u64().unwrap();
            }
        }
        assert_eq!(found, listed, "{part}");
        assert_eq!(result["verdict"], on_sm_86, "{part}");
    }
}
