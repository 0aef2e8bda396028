//! A progress bar leaves the cursor in the middle of a line, where a report must not start.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

/// Descriptor 2 itself is seldom open for reading.
const STDERR: &str = "/proc/thread-self/fd/2";

/// `text`, after a line break unless standard error is known to be at the start of a line.
pub fn for_stderr(text: &str) -> String {
    match text.is_empty() || is_at_line_start() == Some(true) {
        true => text.into(),
        false => format!("\n{text}"),
    }
}

/// Only a regular file tells. Asking a terminal would take input that is meant for the program.
fn is_at_line_start() -> Option<bool> {
    let about = fs::metadata(STDERR).ok().filter(fs::Metadata::is_file)?;
    let Some(last) = about.len().checked_sub(1) else {
        return Some(true);
    };
    // Closing any descriptor for a file drops the locks that the process holds on it.
    let inode = format!(":{} ", about.ino());
    if fs::read_to_string("/proc/locks").is_ok_and(|locks| locks.contains(&inode)) {
        return None;
    }
    let mut byte = [0];
    File::open(STDERR)
        .and_then(|file| file.read_exact_at(&mut byte, last))
        .ok()?;
    Some(byte == *b"\n")
}
