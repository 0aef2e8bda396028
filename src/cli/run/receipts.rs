//! What the command's processes left behind for `run`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::config::variable;
use crate::trace::write::temporary_folders;
use crate::trace::{Receipt, read};

/// A private folder for receipts, which is removed when it is dropped.
pub struct Folder(tempfile::TempDir);

impl Folder {
    /// Under another `run` it is inside that one's, and is left for it to read and remove.
    pub fn create() -> Option<Self> {
        use std::os::unix::fs::PermissionsExt;

        let mut builder = tempfile::Builder::new();
        builder
            .prefix("cudatrace-run-")
            .permissions(PermissionsExt::from_mode(0o700));
        let outer = env::var_os(variable::RECEIPTS).filter(|outer| !outer.is_empty());
        if let Some(mut inner) = outer.and_then(|outer| builder.tempdir_in(outer).ok()) {
            inner.disable_cleanup(true);
            return Some(Self(inner));
        }
        let mut folders = temporary_folders().into_iter();
        folders.find_map(|folder| builder.tempdir_in(folder).ok().map(Self))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        let (mut folders, mut files) = (vec![PathBuf::from(self.path())], Vec::new());
        while let Some(folder) = folders.pop() {
            files.extend(read::files_in(&folder, "").unwrap_or_default());
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let inner = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
            folders.extend(inner.map(|entry| entry.path()));
        }
        let parse = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        files.into_iter().filter_map(parse).collect()
    }
}
