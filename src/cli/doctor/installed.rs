//! Finds the CUDA packages that a Python would import, without importing any.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::child;
use crate::cli::inspect::scan;
use crate::cli::inspect::walk::Walk;
use crate::fatbin::{self, Error};
use crate::host::packages::Owners;
use crate::trace::{FatbinGroup, Package};

/// Imports nothing from disk. The marker sets our words apart from a start-up hook's.
const SCRIPT: &str = "import sys, os; sys.stdout.flush(); sys.stdout.buffer.write(b'\\0'.join(\
    map(os.fsencode, ['', 'cudatrace', sys.prefix] + sys.path + ['', 'end', ''])))";
const MARKER: &[u8] = b"cudatrace";

pub struct Installed {
    pub name: String,
    /// Absent for files that no package lists.
    pub package: Option<Package>,
    pub libraries: Vec<Library>,
}

/// A shared library that has kernels, or that is the CUDA runtime.
#[derive(Default)]
pub struct Library {
    pub path: PathBuf,
    /// Empty if it has no kernels.
    pub groups: Vec<FatbinGroup>,
    pub runtime_major: Option<u32>,
    pub links_torch: bool,
}

impl Library {
    pub fn file_name(&self) -> String {
        file_name(&self.path)
    }
}

pub struct Environment {
    pub packages: Vec<Installed>,
    /// Each with the reason.
    pub unreadable: Vec<String>,
}

pub fn find(python: &Path, limit: Duration) -> Result<Environment, String> {
    let (prefix, roots) = search_path(python, limit)?;
    let progress = scan::progress();
    let mut walk = Walk::default();
    for root in &roots {
        let wanted = |path: &Path, is_folder| {
            if is_folder {
                may_be_imported(path)
            } else {
                is_library(path)
            }
        };
        walk.add(root, wanted, &progress);
    }
    if prefix.join("conda-meta").is_dir() {
        walk.add(
            &prefix.join("lib"),
            |path, is_folder| !is_folder && is_library(path),
            &progress,
        );
    }
    walk.files.retain(|path| !is_shadowed(path, &roots));

    let mut found = scan::in_parallel(&walk.files, &progress, |path| {
        read(path)
            .transpose()
            .map(|result| (path.to_owned(), result))
    });
    found.extend(
        walk.unreadable
            .into_iter()
            .map(|(path, error)| (path, Err(error.into()))),
    );
    found.sort_by(|one, other| one.0.cmp(&other.0));

    let (mut owners, mut packages, mut unreadable) =
        (Owners::default(), BTreeMap::new(), Vec::new());
    for (path, result) in found {
        match result {
            Ok(library) => {
                let package = owners.of(&path);
                let name = package
                    .as_ref()
                    .map_or_else(|| top_level(&path, &roots), |it| it.name.clone());
                let blank = Installed {
                    name: name.clone(),
                    package,
                    libraries: Vec::new(),
                };
                packages
                    .entry(name)
                    .or_insert(blank)
                    .libraries
                    .push(library);
            }
            Err(Error::NotCuda) => {}
            Err(error) => unreadable.push(format!("{}: {error}", path.display())),
        }
    }
    Ok(Environment {
        packages: packages.into_values().collect(),
        unreadable,
    })
}

/// The interpreter's prefix, and the folders that it imports from, in order.
fn search_path(python: &Path, limit: Duration) -> Result<(PathBuf, Vec<PathBuf>), String> {
    let in_folder = python.join("bin/python");
    let program = if in_folder.is_file() {
        &in_folder
    } else {
        python
    };
    let finished = child::run(Command::new(program).args(["-B", "-c", SCRIPT]), limit)
        .map_err(|error| format!("cannot run {}: {error}", python.display()))?;
    let mut paths = (finished.stdout.split(|&byte| byte == 0))
        .skip_while(|&word| word != MARKER)
        .skip(1)
        .map(|word| PathBuf::from(OsStr::from_bytes(word)));
    let prefix = paths.next().ok_or_else(|| match finished.status {
        Some(status) => format!(
            "{} did not answer as Python 3 does ({status})",
            python.display()
        ),
        None => format!(
            "{} did not answer within {} s",
            python.display(),
            limit.as_secs()
        ),
    })?;
    // The relative entry is the working folder, which says nothing of what is installed.
    Ok((
        prefix,
        paths
            .filter(|path| path.is_absolute() && path.is_dir())
            .collect(),
    ))
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// A `site-packages` counts only as an entry of the search path: under a virtual environment's
/// standard library lies the base interpreter's.
fn may_be_imported(folder: &Path) -> bool {
    let name = file_name(folder);
    !name.starts_with('.')
        && !["site-packages", "dist-packages", "__pycache__", "stubs"].contains(&name.as_str())
}

fn is_library(path: &Path) -> bool {
    let name = file_name(path);
    name.ends_with(".so") || name.contains(".so.")
}

/// The index of the nearest root above `path`, and the file or folder in it that holds `path`.
fn under_root<'a>(path: &'a Path, roots: &[PathBuf]) -> Option<(usize, &'a OsStr)> {
    path.ancestors().find_map(|top| {
        let index = roots
            .iter()
            .position(|root| Some(root.as_path()) == top.parent())?;
        Some((index, top.file_name()?))
    })
}

fn is_shadowed(path: &Path, roots: &[PathBuf]) -> bool {
    under_root(path, roots).is_some_and(|(index, top)| {
        roots[..index]
            .iter()
            .any(|root| root.join(top).join("__init__.py").exists())
    })
}

fn top_level(path: &Path, roots: &[PathBuf]) -> String {
    under_root(path, roots).map_or_else(|| file_name(path), |(_, top)| top.to_string_lossy().into())
}

fn read(path: &Path) -> Result<Option<Library>, Error> {
    let file = fatbin::open_regular(path)?;
    let groups = fatbin::contents(&file)?.kernels.to_vec();
    let own_major = runtime_major(&file_name(path));
    if groups.is_empty() && own_major.is_none() {
        return Ok(None);
    }
    let needed = fatbin::needed_libraries(&file).unwrap_or_default();
    Ok(Some(Library {
        path: path.into(),
        groups,
        runtime_major: own_major.or_else(|| needed.iter().find_map(|name| runtime_major(name))),
        links_torch: needed
            .iter()
            .any(|name| name.starts_with("libtorch") || name.starts_with("libc10")),
    }))
}

/// From `libcudart.so.12`, or a wheel's `libcudart-80664282.so.10.2`.
fn runtime_major(file_name: &str) -> Option<u32> {
    let (_, version) = file_name.strip_prefix("libcudart")?.split_once(".so.")?;
    version.split('.').next()?.parse().ok()
}
