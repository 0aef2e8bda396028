//! Finds shared libraries as glibc's loader does, without loading any.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::names::{self, file_name};
use super::python::Python;
use crate::fatbin::{self, Links};
use crate::host::paths_in;

const DEFAULT_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// How a library came to be loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Preload,
    LibraryPath,
    /// By its path, through a folder that a file names, or from the system's folders.
    Other,
}

#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    pub links: Links,
    pub way: Way,
    /// Its own `RPATH`, and those of the files that led to it.
    rpath: Vec<PathBuf>,
}

impl Object {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }

    fn can_link(&self, path: &Path) -> bool {
        read_links(path).is_some_and(|it| it.machine == self.links.machine)
    }

    /// The folders that it names, to be searched before and after `LD_LIBRARY_PATH`.
    fn own_folders(&self) -> (&[PathBuf], Vec<PathBuf>) {
        match &self.links.runpath {
            Some(runpath) => (&[], folders(runpath, self.folder())),
            None => (&self.rpath, Vec::new()),
        }
    }
}

fn folders(list: &str, origin: &Path) -> Vec<PathBuf> {
    let origin = origin.to_string_lossy();
    let expanded = |it: &str| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
    list.split(':').map(|it| expanded(it).into()).collect()
}

fn read_links(path: &Path) -> Option<Links> {
    fatbin::links(&fatbin::open_regular(path).ok()?).ok()
}

/// The libraries that one Python process would have loaded.
#[derive(Clone, Default)]
pub struct Process {
    pub objects: Vec<Object>,
    by_name: HashMap<String, usize>,
    by_file: HashMap<PathBuf, usize>,
    machine: Option<u16>,
    program_rpath: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
    /// The files in the loader's cache.
    cached: Vec<PathBuf>,
    default_folders: Vec<PathBuf>,
}

impl Process {
    /// As it is before the first import.
    pub fn start(python: &Python) -> Self {
        let program = fs::canonicalize(&python.executable).unwrap_or_default();
        let links = read_links(&program);
        let entries = |list: &OsStr, separators: &[u8]| -> Vec<PathBuf> {
            let entries = list.as_bytes().split(|byte| separators.contains(byte));
            let entries = entries.filter(|_| !list.is_empty());
            entries.map(|it| OsStr::from_bytes(it).into()).collect()
        };
        // The cache's strings are the files' paths, whatever the format of its index.
        let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
        let mut cached = entries(OsStr::from_bytes(&cache), b"\0");
        cached.retain(|path| path.is_absolute());
        // Each distribution builds its own folder into the loader, and keeps the C library there.
        let libc = (python.mapped.iter()).filter(|it| names::product(&file_name(it)) == "c");
        let mut process = Self {
            machine: links.as_ref().map(|links| links.machine),
            program_rpath: (links.and_then(|links| links.rpath).zip(program.parent()))
                .map_or(Vec::new(), |(rpath, origin)| folders(&rpath, origin)),
            library_path: entries(&python.library_path, b":;"),
            cached,
            default_folders: (libc.filter_map(|path| path.parent()))
                .chain(DEFAULT_FOLDERS.map(Path::new))
                .map(PathBuf::from)
                .collect(),
            ..Self::default()
        };
        for path in entries(&python.preload, b": ") {
            process.add(&path, Way::Preload, None);
        }
        for path in python.mapped.iter().filter(|path| names::is_library(path)) {
            process.add(path, Way::Other, None);
        }
        process
    }

    /// Loads a file and what it needs, breadth first. A need that is not found is left open.
    pub fn open(&mut self, path: &Path) -> Option<usize> {
        let mut next = self.objects.len();
        let opened = self.add(path, Way::Other, None)?;
        while let Some(object) = self.objects.get(next).cloned() {
            for name in &object.links.needed {
                if !self.by_name.contains_key(name) {
                    let mut candidates = self.candidates(&object, name).into_iter();
                    let found =
                        candidates.find_map(|(path, way)| self.add(&path, way, Some(&object)));
                    self.by_name
                        .extend(found.map(|index| (name.clone(), index)));
                }
            }
            next += 1;
        }
        Some(opened)
    }

    /// Loads a file to meet the need for `name`, as a package does before it imports its modules.
    pub fn open_as(&mut self, name: &str, path: &Path) {
        if let Some(index) = self.open(path) {
            self.by_name.entry(name.into()).or_insert(index);
        }
    }

    fn candidates(&self, needer: &Object, name: &str) -> Vec<(PathBuf, Way)> {
        if name.contains('/') {
            let paths = folders(name, needer.folder()).into_iter();
            return paths.map(|path| (path, Way::Other)).collect();
        }
        let within = |folders: &[PathBuf], way| -> Vec<_> {
            folders
                .iter()
                .map(|folder| (folder.join(name), way))
                .collect()
        };
        let cached = self.cached.iter().filter(|path| path.ends_with(name));
        let (before, after) = needer.own_folders();
        [
            within(before, Way::Other),
            within(&self.library_path, Way::LibraryPath),
            within(&after, Way::Other),
            cached.map(|path| (path.clone(), Way::Other)).collect(),
            within(&self.default_folders, Way::Other),
        ]
        .concat()
    }

    /// `None` if the file is absent or for another processor, so that the search goes on.
    fn add(&mut self, path: &Path, way: Way, needer: Option<&Object>) -> Option<usize> {
        let file = fs::canonicalize(path).ok()?;
        if let Some(&index) = self.by_file.get(&file) {
            return Some(index);
        }
        let mut links = read_links(path)?;
        if self.machine.is_some_and(|machine| machine != links.machine) {
            return None;
        }
        let (index, folder) = (self.objects.len(), path.parent()?);
        if let Some(soname) = &links.soname {
            self.by_name.entry(soname.clone()).or_insert(index);
            links.needed.extend(parts_loaded_later(soname, folder));
        }
        let mut rpath = (links.rpath.as_ref()).map_or(Vec::new(), |list| folders(list, folder));
        rpath.extend_from_slice(needer.map_or(&self.program_rpath, |needer| &needer.rpath));
        self.by_file.insert(file, index);
        self.objects.push(Object {
            path: path.into(),
            links,
            way,
            rpath,
        });
        Some(index)
    }

    pub fn named(&self, name: &str) -> Option<&Object> {
        self.by_name.get(name).map(|&index| &self.objects[index])
    }

    pub fn has_loaded(&self, path: &Path) -> bool {
        fs::canonicalize(path).is_ok_and(|file| self.by_file.contains_key(&file))
    }

    /// What `needer` would get from the folders that it names itself.
    pub fn own_copy(&self, needer: &Object, name: &str) -> Option<PathBuf> {
        let (before, after) = needer.own_folders();
        let mut paths = before.iter().chain(&after).map(|folder| folder.join(name));
        paths.find(|path| needer.can_link(path))
    }

    /// What `needer` would get if `folder` were not searched.
    pub fn next_copy(&self, needer: &Object, name: &str, folder: &Path) -> Option<PathBuf> {
        let mut paths = self
            .candidates(needer, name)
            .into_iter()
            .map(|(path, _)| path);
        paths.find(|path| path.parent() != Some(folder) && needer.can_link(path))
    }

    /// The libraries that an object needs, also indirectly, and that nothing has loaded. The
    /// driver's are left out, since it has a check of its own.
    pub fn missing(&self, index: usize) -> Vec<&str> {
        let (mut missing, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![index]);
        while let Some(index) = waiting.pop() {
            for name in &self.objects[index].links.needed {
                if !names::is_drivers(name) && seen.insert(name) {
                    match self.by_name.get(name) {
                        Some(&index) => waiting.push(index),
                        None => missing.push(name.as_str()),
                    }
                }
            }
        }
        missing
    }
}

/// cuDNN's main library opens its other parts by name, and so searches for them as for its needs.
/// It asks first for names with its full version, which only some installations have.
fn parts_loaded_later(soname: &str, folder: &Path) -> Vec<String> {
    let Some(suffix) = soname
        .strip_prefix("libcudnn")
        .filter(|it| it.starts_with(".so."))
    else {
        return Vec::new();
    };
    let mut parts: Vec<_> = paths_in(folder).map(|path| file_name(&path)).collect();
    parts.retain(|name| name.starts_with("libcudnn_") && name.contains(suffix));
    if parts.iter().any(|name| !name.ends_with(suffix)) {
        return Vec::new();
    }
    parts.sort_unstable();
    parts
}
