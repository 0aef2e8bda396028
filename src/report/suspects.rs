//! The rows that say which launch failed, or which ones may have.

use std::collections::HashMap;

use super::location;
use super::rows::Rows;
use super::text::{clip, counted, number, short_path};
use crate::config::Mode;
use crate::cuda::kernel_name::shorten;
use crate::trace::{Failure, Gap, Kernel, Launch, Trace};

const MOST_CANDIDATES: usize = 4;

pub fn kernel_name(kernel: &Kernel) -> String {
    match (kernel.name.as_str(), kernel.mangled.as_str()) {
        ("", "") => "an unnamed kernel".into(),
        ("", name) | (name, _) => shorten(name),
    }
}

pub fn library(kernel: &Kernel) -> Option<String> {
    let path = short_path(kernel.library.as_ref()?);
    let package = kernel
        .package
        .as_ref()
        .map(|it| format!(" ({} {})", it.name, it.version));
    let loader = if kernel.loaded_from_memory {
        "code in memory, loaded by "
    } else {
        ""
    };
    Some(format!("{loader}{path}{}", package.unwrap_or_default()))
}

pub fn exact(rows: &mut Rows, launch: &Launch) {
    let shape = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
    let shared = match launch.shared_bytes {
        0 => String::new(),
        bytes => format!(", {bytes}"),
    };
    let (name, grid, block) = (
        kernel_name(&launch.kernel),
        shape(launch.grid),
        shape(launch.block),
    );
    let graph = if launch.in_graph { ", in a graph" } else { "" };
    rows.add(
        "kernel",
        [format!(
            "{name} <<<{grid}, {block}{shared}>>> (exact{graph})"
        )],
    );
    rows.add("library", library(&launch.kernel));
}

/// The unfinished launches, with whatever else is known to be missing from that list.
pub fn unfinished(rows: &mut Rows, failure: &Failure, heading: &str) {
    let facts = &failure.facts;
    let groups = grouped(failure);
    if !groups.is_empty() {
        let total = groups
            .iter()
            .fold(0u64, |sum, group| sum.saturating_add(group.1));
        let mut lines = vec![format!("{} unfinished{heading}", counted(total, "launch"))];
        let shown = groups.iter().take(MOST_CANDIDATES);
        lines.extend(shown.map(|(what, count)| format!("{} x {what}", number(*count))));
        if let Some(more @ 1..) = groups.len().checked_sub(MOST_CANDIDATES) {
            lines.push(format!("and {} more in the trace", number(more as u64)));
        }
        rows.add("kernels", lines);
    }
    if !facts.other_work.is_empty() {
        let label = if groups.is_empty() { "work" } else { "also" };
        rows.add(
            label,
            [format!(
                "unfinished work from {}",
                facts.other_work.join(", ")
            )],
        );
    }
    if facts.suspects_dropped > 0 {
        let lost = counted(facts.suspects_dropped, "unfinished launch");
        rows.add(
            "history",
            [format!(
                "was lost for {lost}, so the culprit may not be listed"
            )],
        );
    } else if facts.launches_folded > 0 {
        let folded = counted(facts.launches_folded, "older launch");
        rows.add(
            "history",
            [format!(
                "order and shapes were lost for {folded}; kernel and line were kept"
            )],
        );
    }
}

/// Suspects that read alike, with their counts. Those that the diagnosis names or that were given
/// a bad pointer come first, so that they are on screen, and the rest stay oldest first.
fn grouped(failure: &Failure) -> Vec<(String, u64)> {
    let advice = clip(&failure.diagnosis.fix, 400);
    let is_named = |launch: &Launch| {
        let name = kernel_name(&launch.kernel);
        [":", ",", " "]
            .iter()
            .any(|after| advice.contains(&format!(" {name}{after}")))
    };
    let mut suspects: Vec<_> = failure
        .suspects
        .iter()
        .map(|launch| (!is_named(launch), launch))
        .collect();
    for finding in &failure.facts.pointers {
        if let Some((unremarkable, _)) = suspects.get_mut(finding.suspect) {
            *unremarkable = false;
        }
    }
    suspects.sort_by_key(|suspect| suspect.0);

    let mut groups: Vec<(String, u64)> = Vec::new();
    let mut places = HashMap::new();
    for (_, launch) in suspects {
        let place = *places.entry(describe(launch)).or_insert_with_key(|what| {
            groups.push((what.clone(), 0));
            groups.len() - 1
        });
        if let Some((_, count)) = groups.get_mut(place) {
            *count = count.saturating_add(launch.count.max(1));
        }
    }
    groups
}

/// The kernel and the line that matters.
pub fn describe(launch: &Launch) -> String {
    let name = kernel_name(&launch.kernel);
    match (location::launch_in_brief(launch), launch.in_graph) {
        (Some(line), true) => format!("{name}, captured at {line}"),
        (Some(line), false) => format!("{name}, from {line}"),
        (None, true) => format!("{name}, in a graph"),
        (None, false) => name,
    }
}

/// Why `sync` mode could not do its job, if the driver is the reason.
pub fn refused_wait(trace: &Trace) -> Option<&Gap> {
    trace.unwatched.iter().find(|gap| gap.is_refused_wait())
}

/// How to turn candidates into one exact launch.
pub fn how_to_pin(trace: &Trace, failure: &Failure) -> Vec<String> {
    let in_graph = |launch: &Launch| launch.in_graph;
    let has_gap = trace.unwatched.iter().any(|gap| gap.launches_may_be_missed);
    let mut lines = Vec::new();
    if !failure.suspects.iter().all(in_graph) {
        lines.push(match trace.mode {
            _ if refused_wait(trace).is_some() => "set CUDA_LAUNCH_BLOCKING=1, so that the driver waits: the launch that then returns the error is the one",
            Mode::Sync if has_gap => "let cudatrace see every launch: no launch is exact while others may have been missed",
            Mode::Sync => "cudatrace run --wait-limit 60 -- COMMAND, launching from one thread, without --only or --after",
            _ => "cudatrace run --mode sync -- COMMAND (or set CUDATRACE_MODE=sync)",
        });
    }
    if failure.suspects.iter().any(in_graph) {
        lines.push("run without CUDA graphs in sync mode, or take a core dump: CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1");
    }
    lines.into_iter().map(Into::into).collect()
}
