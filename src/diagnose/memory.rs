//! An allocation that failed.

use super::case::{Case, MASK, verdict};
use super::{mask, words};
use crate::cuda::error::OUT_OF_MEMORY;
use crate::trace::{Cause, Certainty, Diagnosis, MemoryUse};

pub fn out_of_memory(case: &Case) -> Option<Diagnosis> {
    if case.code() != OUT_OF_MEMORY {
        return None;
    }
    let found = |summary: &str| verdict(Cause::OutOfMemory, Certainty::Proven, summary);
    let memory = case.failure.facts.memory.as_ref();
    if let Some(memory) = memory.filter(|memory| memory.on_host) {
        return Some(
            found("pinned host memory ran out")
                .row("asked", words::bytes(memory.asked_bytes))
                .fix("pin less memory (fewer workers, less prefetching), or give the job more RAM")
                .wont_help("freeing GPU memory won't help: this is the host's"),
        );
    }
    let diagnosis = found("the GPU ran out of memory").wont_help(
        "reinstalling won't help: a cuBLAS, cuDNN or NCCL error that follows comes from this",
    );
    let Some(memory) = memory else {
        return Some(diagnosis.fix("use less memory, and see in nvidia-smi what else holds some"));
    };
    let live = memory.live.iter().map(|live| {
        let holder = match &live.library {
            Some(library) => words::file_name(library),
            None if memory.live.len() == 1 => "this process",
            None => "the rest of this process",
        };
        format!("{} by {holder}", words::bytes(live.bytes))
    });
    let ignored_mask = mask::change(case)
        .map(|_| format!("{MASK} changed after CUDA started, so this may be the wrong GPU"));
    Some(
        diagnosis
            .row("asked", asked(memory))
            .row_if(
                "held",
                (!memory.live.is_empty()).then(|| words::list(live, 3)),
            )
            .row_if("mask", ignored_mask)
            .fix(fix(memory)),
    )
}

fn asked(memory: &MemoryUse) -> String {
    let asked = words::bytes(memory.asked_bytes);
    match [memory.free_bytes, memory.total_bytes].map(|size| size.map(words::bytes)) {
        [Some(free), Some(total)] => format!("{asked}, with {free} free of {total}"),
        [Some(free), None] => format!("{asked}, with {free} free"),
        [None, Some(total)] => format!("{asked}, on a GPU with {total}"),
        [None, None] => asked,
    }
}

fn fix(memory: &MemoryUse) -> String {
    if memory
        .total_bytes
        .is_some_and(|total| memory.asked_bytes > total)
    {
        return "this one request is larger than the GPU: check the sizes that it comes from"
            .into();
    }
    let ours = (memory.live.iter()).fold(0u64, |sum, live| sum.saturating_add(live.bytes));
    if let (Some(free), Some(total)) = (memory.free_bytes, memory.total_bytes) {
        let elsewhere = total.saturating_sub(free).saturating_sub(ours);
        // A context and its code take some memory that no allocation accounts for.
        if elsewhere > total / 4 && free.saturating_add(elsewhere) >= memory.asked_bytes {
            return format!(
                "{} is held outside the allocations seen here: look for other processes in \
                 nvidia-smi, or use another GPU",
                words::bytes(elsewhere)
            );
        }
    }
    "use a smaller batch, shorter sequences or lower precision, or free what is no longer needed"
        .into()
}

#[cfg(test)]
mod tests {
    use crate::diagnose::fixtures::*;
    use crate::trace::{Cause, LiveBytes, MemoryUse};

    fn failed(asked_gib: u64, held_gib: u64) -> Scene {
        let mut scene = Scene::call("cudaMalloc", 2);
        scene.failure.facts.memory = Some(MemoryUse {
            asked_bytes: asked_gib << 30,
            on_host: false,
            free_bytes: Some(1 << 30),
            total_bytes: Some(16 << 30),
            live: vec![LiveBytes {
                library: Some("/env/libc10_cuda.so".into()),
                bytes: held_gib << 30,
            }],
        });
        scene
    }

    #[test]
    fn the_request_is_set_beside_what_is_free_and_held() {
        let verdict = failed(2, 14).verdict();
        assert_eq!(verdict.cause, Cause::OutOfMemory);
        assert_eq!(
            row(&verdict, "asked"),
            "2.0 GiB, with 1.0 GiB free of 16.0 GiB"
        );
        assert_eq!(row(&verdict, "held"), "14.0 GiB by libc10_cuda.so");
    }

    #[test]
    fn memory_of_no_known_library_is_still_this_processs() {
        let mut scene = failed(2, 14);
        scene.failure.facts.memory.as_mut().unwrap().live[0].library = None;
        assert_eq!(row(&scene.verdict(), "held"), "14.0 GiB by this process");
    }

    #[test]
    fn the_fix_depends_on_who_has_the_memory() {
        assert!(failed(2, 14).verdict().fix.contains("smaller batch"));
        assert!(failed(2, 1).verdict().fix.contains("other processes"));
        assert!(failed(99, 1).verdict().fix.contains("larger than the GPU"));
        let mut pinned = failed(2, 1);
        pinned.failure.facts.memory.as_mut().unwrap().on_host = true;
        assert_eq!(pinned.verdict().summary, "pinned host memory ran out");
    }

    #[test]
    fn an_allocation_that_only_delivered_a_fault_did_not_run_out() {
        let mut scene = failed(2, 14);
        scene.failure.error.code = 700;
        assert_eq!(scene.cause(), Cause::Unknown);
    }
}
