//! Judges an installed package against a GPU and a driver.
//!
//! A fatbin without code for a GPU fails only if it is used there. So a package is said to fail only
//! when it has nothing to fall back on.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Finding;
use super::installed::{Installed, Library};
use crate::cli::inspect::cover::{Cover, all_targets};
use crate::cli::inspect::print::joined;
use crate::cuda::NVIDIA_LIBRARIES;
use crate::cuda::compat::{self, Fit};
use crate::cuda::{Capability, Version};
use crate::report::text::counted;
use crate::trace::{Cause, FatbinGroup};

/// Frameworks install these on every machine, and call them only on the GPUs that they suit.
const OPTIONAL_LIBRARIES: [&str; 4] = ["libcusparseLt", "libcufile", "libcutensor", "libnvshmem"];
/// A framework's own kernels, without which it does nothing on a GPU.
const CORE_LIBRARIES: [&str; 7] = [
    "libtorch_cuda.so",
    "libtorch_cuda_cu.so",
    "libpaddle.so",
    "core_avx.so",
    "core_noavx.so",
    "libphi_gpu.so",
    "libphi_kernel_gpu.so",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Support {
    Runs,
    /// Some of its kernels have no code for the GPU, and it may never use them there.
    Partly,
    Fails,
}

impl Library {
    fn is_among(&self, prefixes: &[&str]) -> bool {
        let name = self.file_name();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn support(&self, gpu: Capability, driver: Option<Version>) -> Support {
        let cover = Cover::of(&self.groups, gpu, driver);
        // A framework builds its kernels for one list of several generations. The small or narrow
        // groups beside them come from NVIDIA's static libraries.
        let lacks_own_kernels = |group: &FatbinGroup| {
            let generations: BTreeSet<_> = group
                .targets
                .iter()
                .map(|it| it.capability.major())
                .collect();
            generations.len() >= 3
                && group.count * 4 >= cover.total()
                && Cover::of([group], gpu, driver).running() == 0
        };
        let is_core = self.is_among(&CORE_LIBRARIES);
        if cover.running() == 0 || (is_core && self.groups.iter().any(lacks_own_kernels)) {
            Support::Fails
        } else if cover.missing() == 0 || is_core || self.is_among(&NVIDIA_LIBRARIES) {
            Support::Runs
        } else {
            Support::Partly
        }
    }
}

impl Installed {
    pub fn title(&self) -> String {
        match &self.package {
            Some(package) => format!("{} {}", package.name, package.version),
            None => self.name.clone(),
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &FatbinGroup> {
        self.libraries.iter().flat_map(|library| &library.groups)
    }

    pub fn has_kernels(&self) -> bool {
        self.groups().next().is_some()
    }

    /// The oldest, since a package with a library for each CUDA picks one at run time.
    pub fn runtime_major(&self) -> Option<u32> {
        self.libraries
            .iter()
            .filter_map(|library| library.runtime_major)
            .min()
    }

    /// The verdict, and the libraries that stand in the way, worst and then largest first.
    pub fn support(&self, gpu: Capability, driver: Option<Version>) -> (Support, Vec<&Library>) {
        let mut judged: Vec<_> = (self.libraries.iter())
            .filter(|library| !library.groups.is_empty())
            .map(|library| (library, library.support(gpu, driver)))
            .collect();
        judged.sort_by_cached_key(|(library, support)| {
            let fatbins: u64 = library.groups.iter().map(|group| group.count).sum();
            std::cmp::Reverse((
                *support == Support::Fails,
                library.is_among(&CORE_LIBRARIES),
                fatbins,
            ))
        });
        // A bundled copy of cuBLAS that runs does not help the package's own kernels.
        let has_own = judged
            .iter()
            .any(|(library, _)| !library.is_among(&NVIDIA_LIBRARIES));
        let essential: Vec<_> = (judged.iter())
            .filter(|(library, _)| {
                !library.is_among(if has_own {
                    &NVIDIA_LIBRARIES
                } else {
                    &OPTIONAL_LIBRARIES
                })
            })
            .collect();
        let failing = || {
            essential
                .iter()
                .filter(|(_, support)| *support == Support::Fails)
        };
        let fails = failing().any(|(library, _)| library.is_among(&CORE_LIBRARIES))
            || (!essential.is_empty() && failing().count() == essential.len());

        let lacking: Vec<_> = (judged.iter())
            .filter(|(_, support)| *support != Support::Runs)
            .map(|&(library, _)| library)
            .collect();
        match (fails, lacking.is_empty()) {
            (true, _) => (Support::Fails, lacking),
            (false, false) => (Support::Partly, lacking),
            (false, true) => (Support::Runs, lacking),
        }
    }
}

/// `gpu_name` is the GPU as the summary should call it.
pub fn on_gpu(
    package: &Installed,
    gpu: Capability,
    gpu_name: &str,
    driver: Option<Version>,
) -> Option<Finding> {
    let (support, lacking) = package.support(gpu, driver);
    let library = lacking.first()?;
    let fit = |group: &FatbinGroup| compat::fit(&group.targets, group.ptx_version, gpu, driver);
    let missing: Vec<_> = library
        .groups
        .iter()
        .filter(|group| !fit(group).runs())
        .collect();
    let largest = missing.first()?;
    let (title, file) = (package.title(), library.file_name());
    let cover = Cover::of(&library.groups, gpu, driver);

    let (cause, lack, fix) = match (fit(largest), largest.ptx_version, driver) {
        (Fit::PtxTooNew, Some(isa), Some(driver)) => {
            let needed = compat::toolkit_for_ptx(isa).map_or("a newer driver".into(), |cuda| {
                format!("a driver for CUDA {cuda} or later")
            });
            (
                Cause::PtxTooNew,
                format!(
                    "only PTX {isa} for {gpu}, which a driver for CUDA {driver} cannot compile,"
                ),
                format!(
                    "install {needed}, or a build of {} with machine code for {gpu}",
                    package.name
                ),
            )
        }
        _ => {
            let (cause, fix) = other_build(package, library, &missing, gpu);
            (cause, format!("no code for {gpu}"), fix)
        }
    };
    let others = match lacking.len() as u64 - 1 {
        0 => String::new(),
        count => format!(
            ". Code is also missing from {}",
            counted(count, "more file")
        ),
    };
    let built_for = if missing.len() == 1 {
        "built for"
    } else {
        "the largest group is built for"
    };
    let facts = format!(
        "{file} has {lack} in {} of {} ({built_for} {}){others}",
        cover.missing(),
        counted(cover.total(), "fatbin"),
        joined(&largest.targets, " "),
    );
    Some(match support {
        Support::Fails => Finding::failure(
            cause,
            format!("{title} will fail on {gpu_name}: {facts}"),
            fix,
        ),
        _ => Finding::warning(
            cause,
            format!("{title} may fail on {gpu_name}, if it uses these kernels there: {facts}"),
            format!("only if that happens, {fix}"),
        ),
    })
}

fn other_build(
    package: &Installed,
    library: &Library,
    missing: &[&FatbinGroup],
    gpu: Capability,
) -> (Cause, String) {
    let targets = all_targets(missing.iter().copied());
    let (cause, toolkit) = if targets.iter().all(|target| target.capability < gpu) {
        let first = compat::first_toolkit(gpu);
        (
            Cause::GpuTooNew,
            first.map(|cuda| format!(", made with CUDA {cuda} or later")),
        )
    } else if targets.iter().all(|target| target.capability > gpu) {
        let last = compat::last_toolkit(gpu);
        (
            Cause::GpuTooOld,
            last.map(|cuda| format!(", made with CUDA {cuda} or earlier")),
        )
    } else {
        (Cause::BuiltForOtherGpu, None)
    };
    let build = if cause == Cause::GpuTooOld {
        "an older build"
    } else {
        "a build"
    };
    let install = format!(
        "install {build} of {} with code for {gpu}{}",
        package.name,
        toolkit.unwrap_or_default()
    );
    let fix = if library.is_among(&NVIDIA_LIBRARIES) || library.is_among(&CORE_LIBRARIES) {
        install
    } else if library.links_torch {
        format!(
            "{install}, or rebuild it with TORCH_CUDA_ARCH_LIST=\"{}.{}\"",
            gpu.major(),
            gpu.minor()
        )
    } else {
        format!(
            "{install}, or rebuild it with CMAKE_CUDA_ARCHITECTURES={0} or -gencode arch=compute_{0},code=sm_{0}",
            gpu.0
        )
    };
    (cause, fix)
}

/// A runtime runs on any driver of its own major version or a later one.
pub fn on_driver(packages: &[Installed], driver: Version) -> Option<Finding> {
    let too_new = |package: &&Installed| package.runtime_major() > Some(driver.major);
    let affected: Vec<_> = packages.iter().filter(too_new).collect();
    let needed = affected
        .iter()
        .filter_map(|package| package.runtime_major())
        .max()?;
    let summary = format!(
        "the driver supports CUDA {driver}, too old for the CUDA {needed} runtime of {}",
        joined(affected.iter().map(|package| package.title()), ", ")
    );
    let fix = format!(
        "install a driver for CUDA {needed}.0 or later, or builds for CUDA {}",
        driver.major
    );
    // A spare runtime does no harm beside packages that are known to use an older one.
    let is_spare = !affected.iter().any(|package| package.has_kernels())
        && packages
            .iter()
            .any(|it| it.runtime_major().is_some() && it.has_kernels());
    let finding = if is_spare {
        Finding::warning
    } else {
        Finding::failure
    };
    Some(finding(Cause::DriverTooOld, summary, fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each library is its name, then groups such as `271 sm_37 sm_50`, all parted by `;`.
    fn package(libraries: &[&str]) -> Installed {
        let group = |text: &str| {
            let mut words = text.split_whitespace();
            FatbinGroup {
                count: words.next().unwrap().parse().unwrap(),
                targets: words.map(|word| word.parse().unwrap()).collect(),
                ptx_version: None,
            }
        };
        let library = |text: &&str| {
            let mut parts = text.split(';');
            Library {
                path: parts.next().unwrap().into(),
                groups: parts.map(group).collect(),
                ..Library::default()
            }
        };
        Installed {
            name: "demo".into(),
            package: None,
            libraries: libraries.iter().map(library).collect(),
        }
    }

    #[test]
    fn a_package_fails_only_with_nothing_to_fall_back_on() {
        let torch =
            "libtorch_cuda.so; 461 sm_35 sm_50 sm_60 sm_70; 271 sm_37 sm_50 sm_60 sm_70; 55 sm_35";
        for (libraries, gpu, expected) in [
            (&[torch][..], 70, Support::Runs),
            (&[torch], 35, Support::Fails),
            (&[torch, "helper.so; 1 compute_50"], 86, Support::Fails),
            (
                &["libcublasLt.so.13; 868 sm_90a; 63 sm_75 sm_80"],
                75,
                Support::Runs,
            ),
            (
                &["libcublasLt.so.13; 868 sm_90a; 63 sm_75 sm_80"],
                70,
                Support::Fails,
            ),
            (&["libcusparseLt.so.0; 23 sm_80"], 70, Support::Partly),
            (
                &["_ext.so; 9 sm_80", "libcublas.so.11; 9 sm_70"],
                70,
                Support::Fails,
            ),
            (
                &["ops_cuda118.so; 2 sm_90", "ops_cuda128.so; 2 sm_120"],
                120,
                Support::Partly,
            ),
            (
                &["_C.so; 30 sm_75 sm_80 sm_90; 20 sm_80 sm_90 sm_100"],
                75,
                Support::Partly,
            ),
        ] {
            let (support, _) = package(libraries).support(Capability(gpu), None);
            assert_eq!(support, expected, "{libraries:?} on sm_{gpu}");
        }
    }

    #[test]
    fn a_spare_runtime_is_only_a_warning() {
        let with_runtime = |library, major| {
            let mut package = package(&[library]);
            package.libraries[0].runtime_major = Some(major);
            package
        };
        let packages = [
            with_runtime("libcudart.so.13", 13),
            with_runtime("_C.so; 1 sm_80", 12),
        ];
        let fails = |packages, driver: &str| {
            on_driver(packages, driver.parse().unwrap()).map(|it| it.will_fail)
        };
        assert_eq!(fails(&packages[..], "13.0"), None);
        assert_eq!(fails(&packages[..], "12.0"), Some(false));
        assert_eq!(fails(&packages[..1], "12.0"), Some(true));
        assert_eq!(fails(&packages[..], "11.8"), Some(true));
    }
}
