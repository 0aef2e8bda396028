//! `--keep`: saves what the driver wrote, so that it can be studied away from the GPU.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::cli::console;

pub const ASSERT_TEXT: &str = "assert.txt";
/// The driver's own name for it holds the host's.
pub const DUMP: &str = "core.nvcudmp";

pub struct Keep {
    folder: Option<PathBuf>,
    warnings: Vec<String>,
}

impl Keep {
    /// With no folder, nothing is kept. One that holds files is refused, so that none is replaced.
    pub fn in_folder(folder: Option<PathBuf>) -> Result<Self, String> {
        if let Some(folder) = &folder {
            let refusal = |why| format!("cannot keep files in {}: {why}", folder.display());
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            let entries = made.and_then(|()| fs::read_dir(folder));
            let mut entries = entries.map_err(|why| refusal(why.to_string()))?;
            if entries.next().is_some() {
                return Err(refusal("it is not empty".into()));
            }
        }
        let warnings = Vec::new();
        Ok(Self { folder, warnings })
    }

    pub fn copy(&mut self, file: &Path, name: impl AsRef<Path>) {
        let Some(folder) = &self.folder else { return };
        let copy = folder.join(&name);
        match fs::copy(file, &copy) {
            Err(why) => (self.warnings).push(format!("cannot write {}: {why}", copy.display())),
            Ok(_) if name.as_ref() == Path::new(DUMP) => self.warnings.push(format!(
                "the core dump is {}. A dump is not safe to attach in general, but this one is \
                 of the self-test's own code",
                copy.display()
            )),
            Ok(_) => {}
        }
    }

    /// On standard error, because a path does not belong in the tables that get pasted.
    pub fn tell(&mut self) {
        self.warnings.drain(..).for_each(console::warn);
    }
}
