//! Lists the regular files under a folder, each once however many links lead to it.

use std::collections::{HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use indicatif::ProgressBar;

#[derive(Default)]
pub struct Walk {
    pub files: Vec<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
    seen: HashSet<(u64, u64)>,
}

impl Walk {
    /// Adds what is under `root`. `wanted` is asked about each path below it, and is told whether
    /// that is a folder.
    pub fn add(
        &mut self,
        root: &Path,
        wanted: impl Fn(&Path, bool) -> bool,
        progress: &ProgressBar,
    ) {
        // Links wait at the back, so that a file is listed under its own name where it has one.
        let mut queue = VecDeque::from([root.to_owned()]);
        while let Some(path) = queue.pop_front() {
            let file = match fs::metadata(&path) {
                Ok(file) => file,
                Err(error) if leads_nowhere(&error) => continue,
                Err(error) => {
                    self.unreadable.push((path, error));
                    continue;
                }
            };
            if (path != root && !wanted(&path, file.is_dir()))
                || !self.seen.insert((file.dev(), file.ino()))
            {
                continue;
            }
            if file.is_dir() {
                if let Err(error) = enqueue(&path, &mut queue) {
                    self.unreadable.push((path, error));
                }
            } else if file.is_file() && file.len() > 0 {
                self.files.push(path);
                progress.inc_length(1);
            }
        }
    }
}

fn leads_nowhere(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ELOOP | libc::ENOTDIR)
    )
}

fn enqueue(folder: &Path, queue: &mut VecDeque<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries.iter().rev() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            queue.push_back(entry.path());
        } else {
            queue.push_front(entry.path());
        }
    }
    Ok(())
}
