//! Sorts paths into those that name a person or project, and those that are the same everywhere.

use super::identity::Identity;

const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/sbin",
    "/proc/driver",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/nvidia",
    "/opt/cuda",
    "/opt/nvidia",
    "/run/nvidia",
    "/run/opengl-driver",
    "/.singularity.d/libs",
];

/// Folder names that say what kind of driver or library lies there, and nothing about its owner.
const TELLING_FOLDERS: &[&str] = &[
    "aarch64-linux",
    "compat",
    "cuda",
    "cuda-compat",
    "lib",
    "lib64",
    "sbsa-linux",
    "stubs",
    "targets",
    "tegra",
    "x86_64-linux",
];

/// Where a path lies.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place<'a> {
    /// Below `site-packages`, or in Python's standard library.
    Package(&'a str),
    /// The stand-in for an environment's root, and the rest.
    Environment(&'static str, &'a str),
    System,
    StartingFolder(&'a str),
    Elsewhere,
}

/// `path` must be normalised.
pub(super) fn place<'a>(identity: &Identity, path: &'a str) -> Place<'a> {
    if let Some(rest) = within_package(path) {
        return Place::Package(rest);
    }
    let in_starting_folder = within_starting_folder(identity, path);
    let mut prefixes = identity.prefixes.iter();
    let in_environment = prefixes.find_map(|(root, label)| Some((*label, below(path, root)?)));
    // Either may lie inside the other, and the nearer one wins.
    match (in_starting_folder, in_environment) {
        (Some(rest), Some((_, other))) if rest.len() <= other.len() => Place::StartingFolder(rest),
        (_, Some((label, rest))) => Place::Environment(label, rest),
        (Some(rest), None) => Place::StartingFolder(rest),
        (None, None) if is_system(path) => Place::System,
        (None, None) => Place::Elsewhere,
    }
}

/// Not where the relative path would give away as much as the whole, as from `/` or home.
fn within_starting_folder<'a>(identity: &Identity, path: &'a str) -> Option<&'a str> {
    let folder = identity.starting_folder.as_deref()?.trim_end_matches('/');
    let rest = below(path, folder)?;
    (!identity.starts_above_projects || !rest.contains('/')).then_some(rest)
}

pub fn is_system(path: &str) -> bool {
    let toolkit = path
        .strip_prefix("/usr/local/")
        .and_then(|rest| rest.split('/').next());
    let device = path
        .strip_prefix("/dev/")
        .is_some_and(|name| !name.contains('/'));
    device
        || toolkit.is_some_and(is_toolkit)
        || SYSTEM_FOLDERS
            .iter()
            .any(|folder| below(path, folder).is_some())
}

/// `cuda` or `cuda-12.4`.
fn is_toolkit(name: &str) -> bool {
    name.strip_prefix("cuda")
        .is_some_and(|rest| rest.chars().all(|letter| "-.0123456789".contains(letter)))
}

/// The part after `site-packages`, or from `python3.X` on for the standard library.
pub fn within_package(path: &str) -> Option<&str> {
    let installed = ["/site-packages/", "/dist-packages/"]
        .iter()
        .find_map(|marker| Some(path.rsplit_once(marker)?.1));
    installed.or_else(|| {
        let (before, after) = path.rsplit_once("/python3.")?;
        let minor = after.split('/').next()?.trim_end_matches('t');
        minor.parse::<u8>().ok()?;
        let in_lib = before.ends_with("/lib") || before.ends_with("/lib64");
        path.get(before.len() + 1..).filter(|_| in_lib)
    })
}

/// What is left of `path` inside `folder`; empty for the folder itself.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    rest.strip_prefix('/').or(rest.is_empty().then_some(""))
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Resolves `.`, `..` and doubled slashes, without looking at the disk.
pub fn normalise(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

/// An alias for `folder` that keeps an ending such as `lib64/stubs`.
pub(super) fn alias_folder(identity: &Identity, folder: &str) -> String {
    let mut private = folder;
    while let Some((parent, name)) = private.rsplit_once('/') {
        if !TELLING_FOLDERS.contains(&name) && !is_toolkit(name) {
            break;
        }
        private = parent;
    }
    identity.alias("dir", private) + folder.strip_prefix(private).unwrap_or_default()
}
