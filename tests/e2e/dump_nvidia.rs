//! NVIDIA's own tools judge the core dumps that the tests write, and what the reader finds in them.

use std::path::{Path, PathBuf};

use cudatrace::trace::DeviceFault;

use crate::dump_reader::{BASE, fault_in, read};
use crate::support::dump::{Cubin, Dump, Fault, Rows};
use crate::support::*;

const GATHER: &str = "_Z6gatherPfPKfPKi";
const GPUS: [u32; 7] = [75, 80, 86, 89, 90, 100, 120];

fn compile(toolkit: &str, sm: u32, flags: &[&str]) -> Option<PathBuf> {
    let target = format!("-arch=sm_{sm}");
    rig::nvcc(
        toolkit,
        "nvcc_gather.cu",
        &[&["-cubin", &target], flags].concat(),
    )
}

fn loaded(cubin: &Path) -> Cubin {
    Cubin::load(&std::fs::read(cubin).unwrap(), BASE)
}

/// Innermost first.
fn lines(fault: &DeviceFault) -> Vec<(String, u32)> {
    let frames = fault.source_frames.iter().rev();
    frames
        .filter_map(|frame| Some((frame.file.clone()?, frame.line?)))
        .collect()
}

fn nvdisasm() -> Option<PathBuf> {
    Some(rig::part("nvdisasm")?.join("nvidia/cu13/bin/nvdisasm"))
}

/// Compares the reader with `nvdisasm -gi` on every instruction, and gives the deepest inlining.
fn compare_lines(nvdisasm: &Path, cubin: &Path, sm: u32) -> usize {
    let listing = Job::new(nvdisasm)
        .args(["-gi", "-c"])
        .arg(cubin)
        .no_driver()
        .untraced();
    let (code, mut dump) = (loaded(cubin), None);
    let (mut expected, mut is_new_chain, mut deepest) = (Vec::new(), true, 0);
    for line in listing.assert_success().stdout.lines().map(str::trim) {
        if let Some(function) = line
            .strip_prefix(".text.")
            .and_then(|rest| rest.strip_suffix(':'))
        {
            dump = Some(Dump {
                block: [1; 3],
                ..Dump::of(code.clone(), function, sm)
            });
            expected.clear();
        } else if let Some(place) = line.strip_prefix("//## File \"") {
            if std::mem::take(&mut is_new_chain) {
                expected.clear();
            }
            let (file, rest) = place.split_once("\", line ").unwrap();
            expected.push((
                file.to_owned(),
                rest.split(' ').next().unwrap().parse().unwrap(),
            ));
        } else if let Some((offset, _)) = line
            .strip_prefix("/*")
            .and_then(|rest| rest.split_once("*/"))
        {
            let dump = dump.as_mut().unwrap();
            dump.fault = Some(Fault::at(
                dump.entry + u64::from_str_radix(offset, 16).unwrap(),
                14,
            ));
            // nvdisasm prints no new chain where only the depth of a recursion has changed.
            let mut found = lines(&fault_in(dump));
            found.dedup();
            expected.dedup();
            assert_eq!(found, expected, "sm_{sm}: {line}");
            (is_new_chain, deepest) = (true, deepest.max(expected.len()));
        }
    }
    deepest
}

#[test]
#[ignore = "needs the rig"]
fn every_instruction_has_the_lines_that_nvdisasm_gives_it() {
    let Some(nvdisasm) = nvdisasm() else {
        return;
    };
    let builds = GPUS
        .map(|sm| ("nvidia13", sm))
        .into_iter()
        .chain([("nvcc12", 80)]);
    for (toolkit, sm) in builds {
        let Some(cubin) = compile(toolkit, sm, &["-lineinfo"]) else {
            return;
        };
        assert!(compare_lines(&nvdisasm, &cubin, sm) >= 3, "sm_{sm}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn functions_are_named_with_line_tables_and_without() {
    for (flags, expected) in [
        (&["-lineinfo"][..], &["store", "load"][..]),
        (&[], &["store"]),
    ] {
        let Some(cubin) = compile("nvidia13", 90, flags) else {
            return;
        };
        let code = loaded(&cubin);
        let callee = format!("${GATHER}$_Z5storePfif");
        let (start, pc) = (
            code.address_of(&callee).unwrap(),
            code.first_global_access(&callee).unwrap(),
        );
        let mut dump = Dump::of(code, GATHER, 90);
        dump.fault = Some(Fault::at(pc, 14));
        let fault = fault_in(&dump);
        let names: Vec<_> = fault
            .source_frames
            .iter()
            .map(|frame| &frame.function)
            .collect();
        assert_eq!(names, expected);
        assert_eq!(fault.source_frames[0].offset, Some(pc - start));
        assert_eq!(lines(&fault).is_empty(), flags.is_empty());
        assert_eq!(fault.kernel.unwrap().mangled, GATHER);
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_template_librarys_deep_inlining_has_the_lines_that_nvdisasm_gives_it() {
    let source = "#include <cub/block/block_scan.cuh>\n\
                  using Scan = cub::BlockScan<int, 128>;\n\
                  __global__ void scan(int *values) {\n\
                  __shared__ Scan::TempStorage room;\n\
                  Scan(room).ExclusiveSum(values[threadIdx.x], values[threadIdx.x]);\n}\n";
    let flags = ["-cubin", "-lineinfo", "-arch=sm_90"];
    let (Some(cubin), Some(nvdisasm)) = (
        rig::nvcc("nvidia13", rig::inline("scan.cu", source), &flags),
        nvdisasm(),
    ) else {
        return;
    };
    assert!(compare_lines(&nvdisasm, &cubin, 90) >= 6);
}

#[test]
#[ignore = "needs the rig"]
fn linked_code_has_its_lines_and_never_another_files_names() {
    let first = "__device__ __forceinline__ int stranger(int *from) { return *from; }\n\
                 __global__ void first(int *to) { *to = stranger(to + 1); }\n";
    let second = repository().join("tests/frameworks/nvcc_gather.cu");
    let flags = [
        second.to_str().unwrap(),
        "-dlink",
        "-cubin",
        "-lineinfo",
        "-arch=sm_90",
        "-cudadevrt=none",
    ];
    let (Some(cubin), Some(nvdisasm)) = (
        rig::nvcc("nvidia13", rig::inline("first.cu", first), &flags),
        nvdisasm(),
    ) else {
        return;
    };
    compare_lines(&nvdisasm, &cubin, 90);
    let inlined = |kernel| {
        let mut dump = Dump::of(loaded(&cubin), kernel, 90);
        dump.fault = dump.cubins[0]
            .first_global_access(kernel)
            .map(|pc| Fault::at(pc, 14));
        fault_in(&dump).source_frames.remove(1).function
    };
    assert_eq!([inlined("_Z5firstPi"), inlined(GATHER)], ["stranger", ""]);
}

/// What cuda-gdb prints as it opens a dump, and its list of kernels.
fn cuda_gdb_on(dump: Vec<u8>) -> Option<String> {
    let run = Job::new(rig::part("cuda-gdb")?.join("bin/cuda-gdb"))
        .args([
            "-batch",
            "-nx",
            "-ex",
            "target cudacore core",
            "-ex",
            "info cuda kernels",
            "-ex",
            "bt",
        ])
        .file("core", dump)
        .no_driver()
        .time_limit(300)
        .untraced();
    run.assert_success();
    Some(run.stdout.clone() + &run.stderr)
}

#[test]
#[ignore = "needs the rig"]
fn cuda_gdb_opens_the_dumps_and_finds_the_same_fault() {
    let exceptions = [
        (14, "Warp Illegal Address"),
        (6, "Warp Misaligned Address"),
        (5, "Warp Out of range Address"),
        (4, "Warp Illegal Instruction"),
    ];
    let layouts = [Rows::Old, Rows::Current, Rows::Longer].into_iter().cycle();
    for ((sm, rows), (exception, words)) in GPUS
        .into_iter()
        .zip(layouts)
        .zip(exceptions.into_iter().cycle())
    {
        let Some(cubin) = compile("nvidia13", sm, &["-lineinfo"]) else {
            return;
        };
        let code = loaded(&cubin);
        let pc = code.first_global_access(GATHER).unwrap();
        let mut dump = Dump::of(code, GATHER, sm);
        (dump.rows, dump.grid, dump.block) = (rows, [40, 3, 2], [32, 4, 2]);
        dump.device = u32::from(sm == 89);
        dump.healthy_blocks = if sm == 90 { 90 } else { 1 };
        dump.fault = Some(Fault {
            block: [39, 2, 1],
            thread: [5, 3, 1],
            ..Fault::at(pc, exception)
        });
        let bytes = dump.bytes();
        assert_eq!(
            bytes[60..62] == [0, 0],
            sm == 90,
            "too many sections for the header"
        );
        let fault = read(&bytes).unwrap().fault.unwrap();
        let Some(judged) = cuda_gdb_on(bytes) else {
            return;
        };

        let xyz =
            |index: Option<[u32; 3]>| index.map(|[x, y, z]| format!("({x},{y},{z})")).unwrap();
        let (block, thread, device) = (xyz(fault.block), xyz(fault.thread), fault.device.unwrap());
        let shape = format!("<<<{},{}>>>", xyz(fault.grid_size), xyz(fault.block_size));
        let [(file, line), (_, caller)] = &lines(&fault)[..] else {
            panic!("the first load is in pick: {fault:?}");
        };
        assert_eq!(fault.source_frames[1].function, "pick");
        assert_eq!(fault.exception, Some(exception));
        for expected in [
            format!("CUDA Exception: {words}"),
            format!("block {block}, thread {thread}, device {device},"),
            format!("at PC {pc:#x}  {} ", fault.kernel.as_ref().unwrap().name),
            format!("gather{shape}"),
            format!("{file}:{line} in _Z4pickPKfPKii inlined from nvcc_gather.cu:{caller}"),
        ] {
            assert!(
                judged.contains(&expected),
                "sm_{sm}: no {expected:?} in\n{judged}"
            );
        }
    }
}
