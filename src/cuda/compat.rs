//! Which device code runs on which GPU, and which toolkit or driver it takes.

use super::{Capability, CodeKind, Suffix, Target, Version};

/// How the code of one fatbin can run on a GPU, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    MachineCode,
    /// The driver has to compile it first.
    Ptx,
    /// Only PTX fits, in a language version that this driver cannot compile.
    PtxTooNew,
    None,
}

impl Fit {
    pub fn runs(self) -> bool {
        matches!(self, Self::MachineCode | Self::Ptx)
    }
}

/// Judges the targets of one fatbin. Without both versions, PTX is taken to be readable.
pub fn fit(
    targets: &[Target],
    ptx_version: Option<Version>,
    gpu: Capability,
    driver: Option<Version>,
) -> Fit {
    let has = |kind| {
        targets
            .iter()
            .any(|&target| target.kind == kind && runs_on(target, gpu))
    };
    if has(CodeKind::Cubin) {
        return Fit::MachineCode;
    }
    match (has(CodeKind::Ptx), ptx_version, driver) {
        (false, ..) => Fit::None,
        (true, Some(isa), Some(driver)) if !compiles(driver, isa) => Fit::PtxTooNew,
        (true, ..) => Fit::Ptx,
    }
}

pub fn runs_on(target: Target, gpu: Capability) -> bool {
    let built = target.capability;
    match (target.suffix, target.kind) {
        (Suffix::Architecture, _) => built == gpu,
        (Suffix::None, CodeKind::Ptx) => built <= gpu,
        _ if is_tegra(gpu) || is_tegra(built) => built == gpu,
        _ => built.major() == gpu.major() && built <= gpu,
    }
}

pub const TEGRA_RULE: &str =
    "NVIDIA does not promise that a Tegra GPU and any other can share machine code";

/// Whether machine code would fit but for the rule on Tegra. It is known to run in some cases, as
/// `sm_80` on Orin, so only the driver's refusal shows that it does not.
pub fn is_unpromised(targets: &[Target], gpu: Capability) -> bool {
    targets.iter().any(|&target| {
        let built = target.capability;
        (target.kind, target.suffix) == (CodeKind::Cubin, Suffix::None)
            && built.major() == gpu.major()
            && built < gpu
            && !runs_on(target, gpu)
    })
}

/// The GPUs of Jetson and Drive boards, on which NVIDIA promises only their own machine code.
pub fn is_tegra(gpu: Capability) -> bool {
    matches!(gpu.0, 32 | 53 | 62 | 72 | 87 | 101 | 110)
}

fn compiles(driver: Version, isa: Version) -> bool {
    match toolkit_for_ptx(isa) {
        Some(needed) => needed <= driver,
        // A language newer than the table is beyond every driver that is in it.
        None => isa.major <= NEWEST_PTX_MAJOR || driver.major > NEWEST_CUDA_MAJOR,
    }
}

const NEWEST_PTX_MAJOR: u32 = 9;
const NEWEST_CUDA_MAJOR: u32 = 13;

/// The oldest toolkit that can build machine code for this GPU.
pub fn first_toolkit(gpu: Capability) -> Option<Version> {
    let (major, minor) = match gpu.0 {
        60..=62 => (8, 0),
        70 => (9, 0),
        72 => (9, 1),
        75 => (10, 0),
        80 => (11, 0),
        86 => (11, 1),
        87 => (11, 4),
        89 | 90 => (11, 8),
        100 | 101 | 120 => (12, 8),
        103 | 121 => (12, 9),
        110 => (13, 0),
        _ => return None,
    };
    Some(Version::new(major, minor))
}

/// The newest toolkit that can build for this GPU, once support for it has ended.
pub fn last_toolkit(gpu: Capability) -> Option<Version> {
    match gpu.0 {
        30 | 32 => Some(Version::new(10, 2)),
        35 | 37 => Some(Version::new(11, 8)),
        50..=72 => Some(Version::new(12, 9)),
        _ => None,
    }
}

/// The oldest CUDA whose driver compiles this version of the PTX language.
pub fn toolkit_for_ptx(isa: Version) -> Option<Version> {
    let (major, minor) = match (isa.major, isa.minor) {
        (5, 0) => (8, 0),
        (6, minor @ 0..=2) => (9, minor),
        (6, minor @ 3..=5) => (10, minor - 3),
        (7, minor @ 0..=8) => (11, minor),
        (8, minor @ 0..=5) => (12, minor),
        (8, minor @ 6..=8) => (12, minor + 1),
        (NEWEST_PTX_MAJOR, minor) => (NEWEST_CUDA_MAJOR, minor),
        _ => return None,
    };
    Some(Version::new(major, minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(list: &str) -> Vec<Target> {
        list.split(' ').map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn each_kind_of_target_has_its_own_reach() {
        for (list, gpu, expected) in [
            ("sm_80", 86, Fit::MachineCode),
            ("sm_86", 80, Fit::None),
            ("sm_75", 80, Fit::None),
            ("sm_80", 87, Fit::None),
            ("sm_87", 87, Fit::MachineCode),
            ("sm_87", 89, Fit::None),
            ("compute_87", 89, Fit::Ptx),
            ("sm_120", 121, Fit::MachineCode),
            ("sm_70 compute_70", 120, Fit::Ptx),
            ("sm_70 compute_70", 75, Fit::MachineCode),
            ("compute_80", 75, Fit::None),
            ("compute_80", 87, Fit::Ptx),
            ("sm_90a", 90, Fit::MachineCode),
            ("sm_100a compute_100a", 103, Fit::None),
            ("sm_100f", 103, Fit::MachineCode),
            ("sm_103f", 100, Fit::None),
            ("compute_100f", 103, Fit::Ptx),
            ("compute_100f", 120, Fit::None),
        ] {
            let found = fit(&targets(list), None, Capability(gpu), None);
            assert_eq!(found, expected, "{list} on sm_{gpu}");
        }
    }

    #[test]
    fn ptx_needs_a_driver_that_knows_its_language() {
        for (isa, driver, gpu, expected) in [
            ("8.6", "12.6", 90, Fit::PtxTooNew),
            ("8.6", "12.7", 90, Fit::Ptx),
            ("9.0", "12.9", 90, Fit::PtxTooNew),
            ("9.0", "12.9", 86, Fit::MachineCode),
            ("10.0", "13.1", 90, Fit::PtxTooNew),
            ("10.0", "14.0", 90, Fit::Ptx),
            ("4.3", "10.2", 90, Fit::Ptx),
        ] {
            let code = targets("sm_80 compute_80");
            let found = fit(
                &code,
                isa.parse().ok(),
                Capability(gpu),
                driver.parse().ok(),
            );
            assert_eq!(found, expected, "PTX {isa} on driver {driver}");
        }
    }

    #[test]
    fn only_an_earlier_cubin_of_the_generation_is_unpromised_and_only_with_tegra() {
        for (list, gpu, expected) in [
            ("sm_80", 87, true),
            ("sm_87", 89, true),
            ("sm_80", 86, false),
            ("sm_75 sm_89", 87, false),
            ("compute_80", 87, false),
            ("sm_100a sm_100f", 101, false),
        ] {
            let found = is_unpromised(&targets(list), Capability(gpu));
            assert_eq!(found, expected, "{list} on sm_{gpu}");
        }
    }
}
