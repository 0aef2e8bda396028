//! Unpacks the embedded `libcudatrace.so`.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::StatVfsMountFlags;

use super::console;
use crate::trace::write::{file_size_limit, temporary_folders};

pub const FILE_NAME: &str = "libcudatrace.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcudatrace.so"));

pub fn print_path() -> ExitCode {
    match path() {
        Ok(path) => console::print([path.as_os_str().as_bytes(), b"\n"].concat()),
        Err(error) => console::refuse(error),
    }
}

/// The library's path: in the user's cache, or else in a temporary folder of their own.
pub fn path() -> io::Result<PathBuf> {
    if LIBRARY.is_empty() {
        return Err(io::Error::other(format!(
            "this cudatrace was built without {FILE_NAME}; rebuild it with CUDATRACE_BUILD_WITHOUT_LIBRARY unset"
        )));
    }
    let home = env::home_dir().filter(|home| home.is_dir());
    let caches = [
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
        home.map(|home| home.join(".cache")),
    ];
    let caches = caches
        .into_iter()
        .flatten()
        .map(|cache| cache.join("cudatrace"));
    let own = format!("cudatrace-{}", rustix::process::geteuid().as_raw());
    let spares = temporary_folders()
        .into_iter()
        .map(|folder| folder.join(&own));

    let mut reasons = Vec::new();
    for folder in caches.chain(spares).filter(|folder| folder.is_absolute()) {
        match unpack(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => reasons.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(io::Error::other(format!(
        "cannot unpack {FILE_NAME}; set XDG_CACHE_HOME to a folder of yours that allows programs ({})",
        reasons.join("; ")
    )))
}

/// Named by content, so that versions never collide.
fn unpack(cache: &Path) -> io::Result<PathBuf> {
    // The loader splits LD_PRELOAD at spaces and colons, and expands `$LIB` and the like.
    if cache
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :$\t\n".contains(byte))
    {
        return Err(io::Error::other("LD_PRELOAD cannot hold this path"));
    }
    let folder = cache.join(env!("CUDATRACE_LIBRARY_HASH"));
    make_own_folder(cache)?;
    make_own_folder(&folder)?;
    if rustix::fs::statvfs(&folder)
        .is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
    {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let path = folder.join(FILE_NAME);
    if !fs::read(&path).is_ok_and(|found| found == LIBRARY) {
        if file_size_limit().is_some_and(|limit| LIBRARY.len() as u64 > limit) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
        staged.write_all(LIBRARY)?;
        staged
            .as_file()
            .set_permissions(Permissions::from_mode(0o755))?;
        staged.persist(&path)?;
    }
    Ok(path)
}

/// Whoever can write here can run code in every traced program.
fn make_own_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder)?;
    let (entry, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
    let user = rustix::process::geteuid().as_raw();
    if entry.uid() != user || target.uid() != user || target.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    Ok(())
}
