//! Which installed Python packages require which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::host::packages::read;

const MAX_METADATA_BYTES: u64 = 256 << 10;

/// By normalised name.
#[derive(Default)]
pub struct Requirements(BTreeMap<String, Distribution>);

struct Distribution {
    folder: PathBuf,
    needs: Vec<Requirement>,
}

pub struct Requirement {
    pub name: String,
    /// As pip takes it, such as `nvidia-cublas==13.1.0.3.*`.
    pub text: String,
    only_for_an_extra: bool,
}

/// Package indexes ignore case, and take `_` and `.` for `-`.
pub fn normalised(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

impl Requirement {
    fn parse(line: &str) -> Option<Self> {
        let line = line.strip_prefix("Requires-Dist:")?;
        let (text, marker) = line.split_once(';').unwrap_or((line, ""));
        let text = text.replace([' ', '(', ')'], "");
        Some(Self {
            name: normalised(text.split(['[', '<', '>', '=', '!', '~', '@']).next()?),
            only_for_an_extra: marker.contains("extra"),
            text,
        })
    }
}

impl Requirements {
    pub fn read(roots: &[PathBuf]) -> Self {
        let mut all = BTreeMap::new();
        let entries = roots.iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries {
            let file_name = entry.file_name().to_string_lossy().into_owned();
            let stem = file_name.strip_suffix(".dist-info");
            if let Some((name, _)) = stem.and_then(|stem| stem.split_once('-')) {
                all.entry(normalised(name)).or_insert_with(|| Distribution {
                    needs: requirements_in(&entry.path()),
                    folder: entry.path(),
                });
            }
        }
        Self(all)
    }

    pub fn is_installed(&self, name: &str) -> bool {
        self.0.contains_key(&normalised(name))
    }

    /// Everything that installing `name` brings in, also indirectly.
    ///
    /// Installers don't record which extras were chosen, so those of `name` count only on request,
    /// and those of another package count when it is required with any.
    pub fn of(&self, name: &str, with_its_extras: bool) -> Vec<&Requirement> {
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        let mut waiting = vec![(normalised(name), with_its_extras)];
        while let Some((name, with_extras)) = waiting.pop() {
            let needs = self.0.get(&name).map_or(&[][..], |it| &it.needs);
            if seen.insert((name, with_extras)) {
                for need in needs
                    .iter()
                    .filter(|it| with_extras || !it.only_for_an_extra)
                {
                    found.push(need);
                    waiting.push((need.name.clone(), need.text.contains('[')));
                }
            }
        }
        found
    }

    pub fn brings_in(&self, name: &str, other: &str, with_its_extras: bool) -> bool {
        let other = normalised(other);
        self.of(name, with_its_extras)
            .iter()
            .any(|it| it.name == other)
    }

    /// The packages that the user asked for and that brought `name` in, unless they asked for it.
    pub fn installed_for(&self, name: &str) -> Vec<&str> {
        let was_asked_for = |it: &Distribution| it.folder.join("REQUESTED").exists();
        if self.0.get(&normalised(name)).is_none_or(was_asked_for) {
            return Vec::new();
        }
        (self.0.iter())
            .filter(|(parent, it)| was_asked_for(it) && self.brings_in(parent, name, false))
            .map(|(parent, _)| parent.as_str())
            .collect()
    }

    /// The installed package whose list has a library of this name, whether or not it is on disk.
    pub fn listing(&self, library: &str) -> Option<String> {
        const MAX_LIST_BYTES: u64 = 64 << 20;
        let entry = format!("/{library},");
        let (name, found) = self.0.iter().find(|(_, it)| {
            let list = read(&it.folder.join("RECORD"), MAX_LIST_BYTES);
            memchr::memmem::find(&list, entry.as_bytes()).is_some()
        })?;
        let (_, version) = found.folder.file_stem()?.to_str()?.split_once('-')?;
        Some(format!("{name}=={version}"))
    }
}

fn requirements_in(folder: &Path) -> Vec<Requirement> {
    let metadata = read(&folder.join("METADATA"), MAX_METADATA_BYTES);
    // The README starts after the first empty line.
    (String::from_utf8_lossy(&metadata).lines())
        .take_while(|line| !line.is_empty())
        .filter_map(Requirement::parse)
        .collect()
}
