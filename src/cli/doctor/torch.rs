//! What the installed PyTorch says about itself. Its Python files are read as text, never run, and
//! one that is worded otherwise says nothing.

use std::path::{Path, PathBuf};

use crate::cuda::{Capability, Version};
use crate::host::packages::read;

const MAX_SOURCE_BYTES: u64 = 1 << 20;

pub struct Torch {
    folder: PathBuf,
    /// Absent for a build without CUDA.
    pub cuda: Option<Version>,
}

fn source(folder: &Path, file: &str) -> String {
    String::from_utf8_lossy(&read(&folder.join(file), MAX_SOURCE_BYTES)).into()
}

impl Torch {
    pub fn find(roots: &[PathBuf]) -> Option<Self> {
        let mut folders = roots.iter().map(|root| root.join("torch"));
        let folder = folders.find(|folder| folder.join("version.py").is_file())?;
        let cuda = source(&folder, "version.py").lines().find_map(|line| {
            let (_, value) = line.strip_prefix("cuda")?.split_once('=')?;
            value.trim().trim_matches(['\'', '"']).parse().ok()
        });
        Some(Self { folder, cuda })
    }

    /// What `import torch` loads first.
    pub fn first_library(&self) -> PathBuf {
        self.folder.join("lib/libtorch_global_deps.so")
    }

    /// The libraries that it next loads from NVIDIA's packages by their paths, in order, such as
    /// `libcublas.so.`. Each release differs, and the order decides whose cuBLASLt is loaded.
    pub fn loaded_by_hand(&self) -> Vec<String> {
        let text = source(&self.folder, "__init__.py");
        let lines = || text.lines().map(str::trim);
        // Older releases go through their list only after the loader has failed.
        let loads_its_list = lines().any(|line| line == "_preload_cuda_deps()");
        lines()
            .filter(|line| {
                line.starts_with("_preload_cuda_") || (loads_its_list && line.starts_with("(\""))
            })
            .filter_map(|line| line.split('"').find_map(|word| word.strip_suffix("*[0-9]")))
            .map(String::from)
            .collect()
    }

    /// The newest CUDA for which this same release has a build that runs on `gpu` and `driver`.
    pub fn build_for(&self, gpu: Capability, driver: Option<Version>) -> Option<Version> {
        let text = source(&self.folder, "cuda/__init__.py");
        let (_, table) = text.split_once("\nPYTORCH_RELEASES_CODE_CC")?;
        let row = |line: &str| {
            let (cuda, gpus) = line.split_once(':')?;
            let mut gpus = gpus
                .split([',', '{', '}'])
                .flat_map(|it| it.trim().parse::<Capability>());
            let fits = gpus.any(|built| built.major() == gpu.major() && built <= gpu);
            cuda.trim()
                .trim_matches('"')
                .parse::<Version>()
                .ok()
                .filter(|_| fits)
        };
        (table
            .lines()
            .take_while(|line| *line != "}")
            .filter_map(row))
        .filter(|cuda| driver.is_none_or(|driver| cuda.major <= driver.major))
        .filter(|&cuda| Some(cuda) != self.cuda)
        .max()
    }
}
