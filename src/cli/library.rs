//! Unpacks the embedded `libcudatrace.so`.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::process::ExitCode;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcudatrace.so"));

pub fn print_path() -> ExitCode {
    match path() {
        Ok(path) => {
            println!("{}", path.display());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cudatrace: cannot unpack libcudatrace.so: {error}");
            ExitCode::from(2)
        }
    }
}

/// The library's path in the user's cache, named by content so that versions never collide.
pub fn path() -> io::Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .ok_or_else(|| io::Error::other("there is no home folder"))?;
    let folder = cache.join("cudatrace").join(env!("CUDATRACE_LIBRARY_HASH"));
    let path = folder.join("libcudatrace.so");
    if !fs::metadata(&path).is_ok_and(|file| file.len() == LIBRARY.len() as u64) {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
        staged.write_all(LIBRARY)?;
        staged
            .as_file()
            .set_permissions(Permissions::from_mode(0o755))?;
        staged.persist(&path)?;
    }
    Ok(path)
}
