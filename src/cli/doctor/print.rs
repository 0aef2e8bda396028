//! A check-up as text, with the problems last so that they stay on the screen.

use super::support::Support;
use super::{Checkup, Finding, PackageReport, VisibleDevice, known_gpus};
use crate::cli::inspect::print::{BAD, GOOD, WARNING, joined};
use crate::cuda::Capability;
use crate::cuda::mask::VARIABLE;
use crate::diagnose::platform::{Platform, TEGRA_MODULE};
use crate::report::text::{counted, inert};
use crate::trace::Driver;

pub fn text(checkup: &Checkup) -> String {
    let platform = checkup.platform;
    let module = match platform {
        Platform::Tegra => Some(TEGRA_MODULE),
        _ => checkup.machine.kernel_module.as_deref(),
    };
    let mut rows = vec![
        (
            "driver",
            checkup.driver.as_ref().map_or("none".into(), driver),
        ),
        (
            "module",
            module.unwrap_or("no NVIDIA kernel module was found").into(),
        ),
        (
            "mask",
            match &checkup.mask {
                Some(mask) => format!("{VARIABLE}={mask:?}"),
                None => format!("{VARIABLE} is not set"),
            },
        ),
    ];
    rows.extend(checkup.devices.iter().map(|it| ("device", device(it))));
    if checkup.devices.is_empty() {
        rows.push(("device", "none visible".into()));
    } else if checkup.machine.nvml_failed {
        rows.push((
            "health",
            format!("not checked, as {}", platform.without_nvml()),
        ));
    }
    rows.push(("python", checkup.python.clone()));
    if checkup.packages.is_empty() && checkup.not_checked.is_empty() {
        rows.push(("package", "none with CUDA code".into()));
    }
    rows.extend(
        checkup
            .packages
            .iter()
            .map(|it| ("package", package(it, platform))),
    );
    rows.extend(
        checkup
            .not_checked
            .iter()
            .map(|what| ("skipped", what.clone())),
    );

    let facts = rows
        .iter()
        .map(|(label, text)| format!("{label:<8} {}\n", inert(text)));
    let mut blocks = vec![facts.collect::<String>()];
    blocks.extend(checkup.findings.iter().rev().map(finding));
    blocks.push(closing(&checkup.findings));
    blocks.join("\n")
}

fn driver(driver: &Driver) -> String {
    let parts = [
        driver.release.clone(),
        driver
            .cuda_version
            .map(|version| format!("for CUDA {version}")),
        Some(driver.path.clone()),
        driver
            .found_by
            .as_ref()
            .map(|variable| format!("found through {variable}")),
    ];
    joined(parts.into_iter().flatten(), ", ")
}

fn device(device: &VisibleDevice) -> String {
    let renumbered = device.unmasked_ordinal.filter(|&it| it != device.ordinal);
    let parts = [
        Some(format!("cuda:{}, {}", device.ordinal, device.name)),
        device.capability.map(|capability| capability.to_string()),
        device
            .memory_bytes
            .map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))),
        renumbered.map(|ordinal| format!("GPU {ordinal} without the mask")),
    ];
    joined(parts.into_iter().flatten(), ", ")
}

fn package(package: &PackageReport, platform: Platform) -> String {
    let ranges = |gpus| ranges(gpus, known_gpus(platform));
    let mut parts = Vec::new();
    parts.extend(
        package
            .runtime_major
            .map(|major| format!("CUDA {major} runtime")),
    );
    if !package.runs_on.is_empty() {
        parts.push(format!("has code for {}", ranges(&package.runs_on)));
    }
    if !package.runs_partly_on.is_empty() {
        parts.push(format!("some code for {}", ranges(&package.runs_partly_on)));
    }
    if package.runs_on.is_empty()
        && package.runs_partly_on.is_empty()
        && !package.targets.is_empty()
    {
        parts.push(format!("built for {}", joined(&package.targets, " ")));
    }
    for verdict in &package.here {
        if verdict.support != Support::Fails && verdict.cover.ptx > verdict.cover.machine_code {
            parts.push(format!(
                "slow to start on {}, where the driver compiles its PTX",
                verdict.gpu
            ));
        }
    }
    let title = joined(
        [Some(&package.name), package.version.as_ref()]
            .into_iter()
            .flatten(),
        " ",
    );
    format!("{title}: {}", parts.join("; "))
}

/// Writes neighbours among the known GPUs as `sm_50 to sm_75`.
fn ranges(gpus: &[Capability], known: &[u32]) -> String {
    let neighbours =
        |one: &Capability, next: &Capability| known.windows(2).any(|pair| pair == [one.0, next.0]);
    let ranges = gpus.chunk_by(neighbours).map(|range| match range {
        [first, _, .., last] => format!("{first} to {last}"),
        few => joined(few, ", "),
    });
    joined(ranges, ", ")
}

fn finding(finding: &Finding) -> String {
    let (style, label) = if finding.will_fail {
        (BAD, "problem")
    } else {
        (WARNING, "warning")
    };
    format!(
        "{style}{label}{style:#}  {}\nfix      {}\n",
        inert(&finding.summary),
        inert(&finding.fix)
    )
}

fn closing(findings: &[Finding]) -> String {
    let problems = findings.iter().filter(|finding| finding.will_fail).count() as u64;
    let warnings = match findings.len() as u64 - problems {
        0 => String::new(),
        count => format!(", {}", counted(count, "warning")),
    };
    match problems {
        0 => format!("{GOOD}found nothing that will fail{GOOD:#}{warnings}\n"),
        _ => format!(
            "{BAD}found {}{BAD:#}{warnings}\n",
            counted(problems, "problem")
        ),
    }
}
