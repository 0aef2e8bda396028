//! Holds a faulting kernel's arguments against the memory that we know of.

use std::ops::Range;

use crate::cuda::error;
use crate::preload::fork::lock;
use crate::preload::hooks::request::{KernelLaunch, MemoryKind};
use crate::preload::recorder::allocations::Allocation;
use crate::preload::recorder::arguments;
use crate::preload::recorder::graphs::Node;
use crate::preload::recorder::kernels::Launchable;
use crate::preload::state::State;
use crate::trace::{self, Failure, PointerFinding, PointerProblem};

/// Each finding symbolises two stacks.
const MOST_FINDINGS: usize = 8;

pub fn in_launch(
    state: &State,
    kernel: &Launchable,
    launch: &KernelLaunch,
    failure: &Failure,
) -> Vec<PointerFinding> {
    let host_memory = ordinary_host_memory();
    let mut found = Vec::new();
    let allocations = lock(&state.allocations);
    for word in arguments::words(kernel, launch) {
        let (problem, allocation) = if let Some(live) = allocations.live_at(word.value) {
            let is_out_of_reach = failure
                .device
                .zip(live.device)
                .is_some_and(|(device, owner)| !allocations.can_reach(device, owner));
            if live.kind == MemoryKind::Device && is_out_of_reach {
                (PointerProblem::OtherDevice, Some(live))
            } else if failure.error.code == error::MISALIGNED_ADDRESS && word.value % 16 != 0 {
                (PointerProblem::Misaligned, Some(live))
            } else {
                continue;
            }
        } else if let Some(freed) = allocations.freed_at(word.value) {
            (PointerProblem::Freed, Some(freed))
        } else if word.is_whole && host_memory.iter().any(|range| range.contains(&word.value)) {
            (PointerProblem::Host, None)
        } else {
            continue;
        };
        found.push((word, problem, allocation.cloned()));
    }
    drop(allocations);

    // A whole argument is far more likely to be a pointer than a word in a structure.
    found.sort_by_key(|(word, ..)| !word.is_whole);
    let finding = |(word, problem, allocation): &(
        arguments::ArgumentWord,
        _,
        Option<std::sync::Arc<Allocation>>,
    )| PointerFinding {
        suspect: 0,
        argument: word.argument,
        problem: *problem,
        allocation: allocation.as_deref().map(describe),
        offset: allocation
            .as_ref()
            .map(|allocation| (word.value - allocation.start) as u64),
    };
    found.iter().take(MOST_FINDINGS).map(finding).collect()
}

pub fn add_freed_since_capture(node: &Node, suspect: usize, findings: &mut Vec<PointerFinding>) {
    for pointer in node
        .pointers
        .iter()
        .filter(|pointer| pointer.allocation.freed_at.get().is_some())
    {
        let is_known = findings
            .iter()
            .any(|finding| (finding.suspect, finding.argument) == (suspect, pointer.argument));
        if !is_known && findings.len() < MOST_FINDINGS {
            findings.push(PointerFinding {
                suspect,
                argument: pointer.argument,
                problem: PointerProblem::FreedSinceCapture,
                allocation: Some(describe(&pointer.allocation)),
                offset: Some(pointer.offset),
            });
        }
    }
}

fn describe(allocation: &Allocation) -> trace::Allocation {
    trace::Allocation {
        bytes: allocation.bytes,
        device: allocation.device,
        allocated_at: allocation.allocated_at.call(),
        freed_at: allocation.freed_at.get().map(|site| site.call()),
    }
}

/// Heap, stack and data. The driver's own mappings are inaccessible, shared or of a device file.
fn ordinary_host_memory() -> Vec<Range<usize>> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let range = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let is_ordinary =
            matches!(rest.as_bytes(), [b'r', _, _, b'p', ..]) && !rest.contains("/dev/");
        is_ordinary
            .then_some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(range)
        .collect()
}
