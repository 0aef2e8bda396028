//! Adds the library to whatever the command already preloads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::cli::library::FILE_NAME;

/// Ours goes first, so that it sees the program's calls before another wrapper does. Only
/// AddressSanitizer's runtime, which insists, stays ahead. Another copy of ours is dropped.
pub fn list(library: &Path, inherited: &OsStr) -> OsString {
    let name = |entry: &[u8]| {
        Path::new(OsStr::from_bytes(entry))
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let entries = inherited.as_bytes().split(|byte| b": ".contains(byte));
    let (asan, others): (Vec<_>, Vec<_>) = entries
        .filter(|entry| !entry.is_empty() && name(entry) != FILE_NAME)
        .partition(|entry| {
            ["libasan.", "libclang_rt.asan"]
                .iter()
                .any(|start| name(entry).starts_with(start))
        });
    OsString::from_vec(
        [asan, vec![library.as_os_str().as_bytes()], others]
            .concat()
            .join(&b':'),
    )
}

/// A program linked with AddressSanitizer refuses to start behind any preloaded library unless it
/// is told not to check. A later option overrides an earlier one, so the user's own come last.
pub fn asan_options(inherited: &OsStr) -> OsString {
    const OURS: &str = "verify_asan_link_order=0";
    if inherited.as_bytes().starts_with(OURS.as_bytes()) {
        return inherited.into();
    }
    let mut options = OsString::from(OURS);
    if !inherited.is_empty() {
        options.push(":");
        options.push(inherited);
    }
    options
}
