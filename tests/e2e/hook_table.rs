//! The hook table reads each argument from the place that NVIDIA's headers give it.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const TABLE: &str = include_str!("../../src/preload/hooks/table.rs");

/// By a name in the table: what the declaration of such an argument must contain one of.
const MEANINGS: &[(&str, &[&str])] = &[
    ("address", &["CUdeviceptr", "void *p"]),
    ("arguments", &["void **kernelParams", "void **args"]),
    ("block_xy", &["dim3 blockDim"]),
    ("block_z", &["dim3 blockDim"]),
    ("bx", &["blockDimX"]),
    ("by", &["blockDimY"]),
    (
        "bytes",
        &["size_t bytesize", "size_t size", "size_t ByteCount"],
    ),
    ("bz", &["blockDimZ"]),
    ("child", &["CUgraph childGraph"]),
    ("config", &["CUlaunchConfig *", "cudaLaunchConfig_t *"]),
    ("content", &["CUgraphNodeParams *"]),
    ("context", &["CUcontext "]),
    (
        "device",
        &["CUdevice ", "int ordinal", "int device", "int peerDevice"],
    ),
    ("event", &["CUevent ", "cudaEvent_t "]),
    ("executable", &["CUgraphExec "]),
    ("extra", &["void **extra"]),
    ("flags", &["flags"]),
    ("from", &["CUgraph "]),
    ("function", &["CUfunction ", "CUkernel ", "void *func"]),
    (
        "graph",
        &["CUgraph hGraph", "CUgraphExec ", "cudaGraphExec_t "],
    ),
    ("green", &["CUgreenCtx "]),
    ("host_function", &["void *entryFuncAddr"]),
    ("image", &["void *image", "void *fatCubin", "void *code"]),
    ("kernel", &["CUkernel "]),
    (
        "launch",
        &["KERNEL_NODE_PARAMS *", "KERNEL_NODE_PARAMS_v1 *"],
    ),
    ("library", &["CUlibrary "]),
    ("location", &["CUmemLocation "]),
    ("module", &["CUmodule ", "CUlibrary "]),
    ("name", &["char *name", "char *symbol"]),
    ("node", &["CUgraphNode "]),
    (
        "out",
        &[
            "void **",
            "CUcontext *",
            "CUmodule *",
            "CUlibrary *",
            "CUfunction *",
            "CUkernel *",
            "CUdeviceptr *",
            "CUgraph *",
            "CUgraphNode *",
            "CUgraphExec *",
            "cudaKernel_t *",
        ],
    ),
    ("path", &["char *fname", "char *fileName"]),
    ("pitch", &["size_t *pPitch"]),
    ("rows", &["size_t Height"]),
    ("shared", &["sharedMem"]),
    ("stream", &["CUstream ", "cudaStream_t "]),
    ("width", &["size_t WidthInBytes"]),
    ("x", &["gridDimX"]),
    ("xy", &["dim3 gridDim"]),
    ("y", &["gridDimY"]),
    ("z", &["gridDimZ", "dim3 gridDim"]),
];

/// Adds the functions that a toolkit's headers declare, each as its argument words.
fn declare(functions: &mut HashMap<String, Vec<String>>, include: &Path, flags: &[&str]) {
    for header in ["cuda.h", "cuda_runtime_api.h"] {
        let mut compiler = Command::new("cc");
        compiler
            .args(["-E", "-P", "-I"])
            .arg(include)
            .args(flags)
            .arg(include.join(header));
        let output = compiler.output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let source = String::from_utf8_lossy(&output.stdout);
        let source = Vec::from_iter(source.split_whitespace())
            .join(" ")
            .replace("* ", "*")
            .replace('*', " *")
            .replace("  ", " ")
            .replace("* *", "**");
        for declaration in source.split(';') {
            let Some((head, list)) = declaration
                .strip_suffix(')')
                .and_then(|it| it.rsplit_once('('))
            else {
                continue;
            };
            let words = list.split(',').flat_map(|argument| {
                vec![argument.to_owned(); 1 + usize::from(argument.contains("dim3 "))]
            });
            let name = head.trim_end().rsplit(' ').next().unwrap();
            functions
                .entry(name.into())
                .or_insert_with(|| words.collect());
        }
    }
}

/// Each symbol in the table, with the names of its arguments and the request that it makes.
fn rows() -> Vec<(&'static str, Vec<&'static str>, &'static str)> {
    let table = TABLE
        .split_once("\nhooks! {")
        .unwrap()
        .1
        .split_once("\n}")
        .unwrap()
        .0;
    let mut rows = Vec::new();
    for row in table.split(';') {
        let Some((head, request)) = row.split_once(") =>") else {
            continue;
        };
        let (symbols, arguments) = head.rsplit_once('(').unwrap();
        let arguments: Vec<_> = arguments
            .split(", ")
            .filter(|name| !name.is_empty())
            .collect();
        let lines = symbols.lines().filter(|line| !line.contains("//"));
        let words = lines.flat_map(str::split_whitespace);
        rows.extend(
            words
                .filter(|word| word.starts_with("cu"))
                .map(|symbol| (symbol, arguments.clone(), request)),
        );
    }
    rows
}

#[test]
#[ignore = "needs the rig"]
fn arguments_are_where_the_headers_put_them() {
    let (Some(new), Some(old)) = (rig::toolkit("nvidia13"), rig::toolkit("nvcc12")) else {
        return;
    };
    let mut functions = HashMap::new();
    for flags in [&[][..], &["-D__CUDA_API_VERSION_INTERNAL"]] {
        for include in [
            old.join("targets/x86_64-linux/include"),
            new.join("include"),
        ] {
            declare(&mut functions, &include, flags);
        }
    }
    let rows = rows();
    assert!(rows.len() > 250, "{}", rows.len());
    let mut wrong = Vec::new();
    for (symbol, arguments, request) in rows {
        let plain = symbol.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        let Some(declared) = functions.get(plain).or(functions.get(symbol)) else {
            wrong.push(format!("{symbol} is not declared"));
            continue;
        };
        // The common entry point forwards 14 integer words, and uses the first float register.
        let is_float = |word: &String| {
            (word.contains("float ") || word.contains("double ")) && !word.contains('*')
        };
        let has_stream = declared.iter().any(|word| word.contains("CUstream "));
        if declared.len() > 14
            || declared.iter().any(is_float)
            || request.contains("transfer(0)") && has_stream
        {
            wrong.push(format!("{symbol} takes {declared:?}"));
        }
        for (place, name) in arguments
            .iter()
            .enumerate()
            .filter(|(_, name)| **name != "_")
        {
            let (_, signs) = MEANINGS
                .iter()
                .find(|(known, _)| known == name)
                .expect(name);
            let word = declared.get(place).map_or("nothing", String::as_str);
            let is_there = |sign: &&str| {
                word.match_indices(sign)
                    .any(|(at, _)| !word[at + sign.len()..].starts_with('*'))
            };
            if !signs.iter().any(is_there) {
                wrong.push(format!("{symbol} has {word} in the place of {name}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs the rig"]
fn structures_are_laid_out_as_the_table_reads_them() {
    let Some(toolkit) = rig::toolkit("nvidia13") else {
        return;
    };
    let source = "#include <cuda.h>
        #include <driver_types.h>
        #define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #field);
        AT(CUlaunchConfig, blockDimX, 12) AT(CUlaunchConfig, sharedMemBytes, 24) AT(CUlaunchConfig, hStream, 32)
        AT(cudaLaunchConfig_t, blockDim, 12) AT(cudaLaunchConfig_t, dynamicSmemBytes, 24) AT(cudaLaunchConfig_t, stream, 32)
        AT(CUDA_KERNEL_NODE_PARAMS_v1, gridDimX, 8) AT(CUDA_KERNEL_NODE_PARAMS_v1, sharedMemBytes, 32)
        AT(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams, 40) AT(CUDA_KERNEL_NODE_PARAMS_v1, extra, 48)
        AT(CUDA_KERNEL_NODE_PARAMS_v2, kern, 56) AT(CUgraphNodeParams, kernel.kern, 16 + 56)
        AT(CUgraphNodeParams, graph.graph, 16) AT(CUmemLocation, id, 4)
        _Static_assert(CU_GRAPH_NODE_TYPE_KERNEL == 0 && CU_GRAPH_NODE_TYPE_HOST == 3 && CU_GRAPH_NODE_TYPE_GRAPH == 4, \"node types\");
        _Static_assert(CU_MEM_LOCATION_TYPE_DEVICE == 1, \"location type\");";
    let host =
        Host::inline("layouts.c", source).flag(format!("-I{}", toolkit.join("include").display()));
    assert!(host.library().exists());
}
