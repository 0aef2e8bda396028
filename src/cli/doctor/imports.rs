//! Works out what importing each package would load, and reports what goes wrong with that.

use std::path::Path;

use super::environment::Environment;
use super::installed::{Installed, Library};
use super::loader::Process;
use super::names::{self, file_name};
use super::{Finding, missing, shadowed};
use crate::host::packages::Owners;

/// A process that has imported one package.
pub struct Import<'a> {
    pub package: &'a Installed,
    pub process: Process,
    /// The package's libraries, each with its index in the process.
    pub opened: Vec<(&'a Library, usize)>,
}

pub fn check(environment: &Environment) -> Vec<Finding> {
    let (start, mut owners) = (Process::start(&environment.python), Owners::default());
    let mut imports: Vec<Import> = Vec::new();
    for package in environment.frameworks_first() {
        // What NVIDIA's libraries get depends on who loads them.
        let is_loaded = |it: &Library| imports.iter().any(|by| by.process.has_loaded(&it.path));
        if !(package.is_nvidias() && package.libraries.iter().any(is_loaded)) {
            imports.push(import(package, start.clone(), environment, &mut owners));
        }
    }
    let mut findings = shadowed::findings(&imports, &mut owners);
    // What a stray library lacks in its turn goes away with it.
    imports.retain(|it| !shadowed::stop_loading(&it.process, &mut owners));
    findings.extend(missing::findings(&imports, environment));
    findings
}

fn import<'a>(
    package: &'a Installed,
    mut process: Process,
    environment: &Environment,
    owners: &mut Owners,
) -> Import<'a> {
    let uses_torch = environment.uses_torch(package);
    if let Some(torch) = environment.torch.as_ref().filter(|_| uses_torch) {
        process.open(&torch.first_library());
        for start in torch.loaded_by_hand() {
            let copies = environment.files.iter().map(|file| file.path.as_path());
            let mut copies = copies.filter(|path| file_name(path).starts_with(&start));
            let is_its_own = |path: &&Path| environment.may_load_by_hand("torch", path, owners);
            let mut tried = process.clone();
            copies.find(is_its_own).and_then(|path| tried.open(path));
            // At the first that fails, it gives up and leaves the rest to the loader.
            if shadowed::stop_loading(&tried, owners) {
                break;
            }
            process = tried;
        }
    }
    let is_imported_first =
        |other: &&Installed| other.is_framework() && environment.depends_on(package, other);
    for framework in environment.packages.iter().filter(is_imported_first) {
        open_all(framework, &mut process);
    }
    let opened = open_all(package, &mut process);

    let mut next = 0;
    while let Some(needed) = process.objects.get(next).map(|it| it.links.needed.clone()) {
        for name in &needed {
            let is_allowed = |path: &&Path| {
                !names::is_nvidias(name)
                    || environment.may_load_by_hand(&package.name, path, owners)
                    || (uses_torch && environment.may_load_by_hand("torch", path, owners))
            };
            if process.named(name).is_none()
                && let Some(path) = environment.copies_of(name).find(is_allowed)
            {
                process.open_as(name, path);
            }
        }
        next += 1;
    }
    Import {
        package,
        process,
        opened,
    }
}

fn open_all<'a>(package: &'a Installed, process: &mut Process) -> Vec<(&'a Library, usize)> {
    let mut libraries: Vec<_> = package.libraries.iter().collect();
    libraries.sort_by_key(|library| !library.is_core());
    (libraries.into_iter())
        .filter_map(|library| Some((library, process.open(&library.path)?)))
        .collect()
}
