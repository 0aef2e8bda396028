//! An installed package, and its libraries that work with CUDA.

use std::path::PathBuf;

use super::names::{self, file_name};
use crate::fatbin::Links;
use crate::trace::{FatbinGroup, Package};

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

#[derive(Clone, Default)]
pub struct Library {
    pub path: PathBuf,
    /// Empty if it has no kernels.
    pub groups: Vec<FatbinGroup>,
    pub links: Links,
    /// It is one of several for different versions of CUDA, and which is loaded is not known.
    pub may_be_spare: bool,
}

impl Library {
    pub fn file_name(&self) -> String {
        file_name(&self.path)
    }

    pub fn is_among(&self, prefixes: &[&str]) -> bool {
        names::starts_with_any(&self.file_name(), prefixes)
    }

    pub fn is_core(&self) -> bool {
        self.is_among(&CORE_LIBRARIES)
    }

    pub fn links_torch(&self) -> bool {
        self.links.needed.iter().any(|name| names::is_torchs(name))
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.path.ends_with(name) || self.links.soname.as_deref() == Some(name)
    }

    pub fn works_with_cuda(&self) -> bool {
        !self.groups.is_empty()
            || names::is_nvidias(&self.file_name())
            || self.links.needed.iter().any(|it| names::implies_cuda(it))
    }

    /// Of the runtime that it is, or that launches its kernels.
    fn runtime_major(&self) -> Option<u32> {
        let mut needed = self.links.needed.iter().filter(|_| !self.groups.is_empty());
        names::runtime_major(&self.file_name())
            .or_else(|| needed.find_map(|it| names::runtime_major(it)))
    }
}

pub struct Installed {
    pub name: String,
    /// Absent for files that no package lists.
    pub package: Option<Package>,
    /// Those that work with CUDA.
    pub libraries: Vec<Library>,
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

    pub fn is_framework(&self) -> bool {
        self.libraries.iter().any(Library::is_core)
    }

    /// Whether it only supplies NVIDIA's libraries to other packages.
    pub fn is_nvidias(&self) -> bool {
        let is_nvidias = |library: &Library| names::is_nvidias(&library.file_name());
        let is_module = |library: &Library| {
            !library.file_name().starts_with("lib") && !library.is_among(&["nvshmem_"])
        };
        let is_own_code =
            |it: &Library| !is_nvidias(it) && (!it.groups.is_empty() || is_module(it));
        self.libraries.iter().any(is_nvidias) && !self.libraries.iter().any(is_own_code)
    }

    /// The oldest, since a package with a library for each CUDA picks one at run time.
    pub fn runtime_major(&self) -> Option<u32> {
        self.libraries
            .iter()
            .filter_map(Library::runtime_major)
            .min()
    }
}
