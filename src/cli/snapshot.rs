//! Tells which traces in a folder are new or have been replaced.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::trace::read;

/// Files are compared with themselves, never with a clock: a file server's may differ from ours.
#[derive(PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, (u64, u64, i64, i64)>);

impl Snapshot {
    /// A folder that does not exist yet is empty.
    pub fn of(folder: &Path) -> Self {
        let files = read::named_in(folder)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|path| {
                let about = path.metadata().ok()?;
                Some((
                    path,
                    (about.ino(), about.len(), about.mtime(), about.mtime_nsec()),
                ))
            });
        Self(files.collect())
    }

    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        let changed = self
            .0
            .iter()
            .filter(|(path, state)| earlier.0.get(*path) != Some(state));
        changed.map(|(path, _)| path)
    }
}
