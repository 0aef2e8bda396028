//! Finds the device code at a path.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use super::walk::Walk;
use super::wheel;
use crate::fatbin::{self, Contents, Error, Source};

/// Reading is mostly waiting, on a cold disk or a network file system.
const THREADS: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Place {
    pub path: String,
    /// The file inside a wheel.
    pub member: Option<String>,
}

impl Place {
    pub fn new(path: &Path, member: Option<String>) -> Self {
        Self {
            path: path.to_string_lossy().into(),
            member,
        }
    }
}

pub enum Outcome {
    Code(Contents),
    Unreadable(String),
    /// A wheel inside a zip, which is not opened.
    InnerWheel,
}

pub type Found = (Place, Outcome);

/// Draws on stderr when that is a terminal, and clears itself when dropped.
pub fn progress() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {human_pos}/{human_len} files {wide_msg}")
        .expect("the template is valid");
    let progress = ProgressBar::new(0)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    if !progress.is_hidden() {
        progress.enable_steady_tick(Duration::from_millis(100));
    }
    progress
}

/// Empty when the path holds no device code.
pub fn path(path: &Path, progress: &ProgressBar) -> Vec<Found> {
    if path.is_dir() {
        return folder(path, progress);
    }
    progress.inc_length(1);
    let found = file(path, true, progress);
    progress.inc(1);
    found.unwrap_or_else(|error| {
        let why = match error {
            Error::NotCuda if fs::metadata(path).is_ok_and(|file| file.len() == 0) => {
                "the file is empty".into()
            }
            Error::NotCuda => "not a CUDA file: expected a Linux library, program, object file \
                               or archive, or a wheel, fatbin, cubin or PTX"
                .into(),
            error => error.to_string(),
        };
        vec![(Place::new(path, None), Outcome::Unreadable(why))]
    })
}

fn folder(root: &Path, progress: &ProgressBar) -> Vec<Found> {
    let mut walk = Walk::default();
    walk.add(root, |_, _| true, progress);
    let failed = |path: &Path, why: String| (Place::new(path, None), Outcome::Unreadable(why));
    let mut found = in_parallel(&walk.files, progress, |path| {
        match file(
            path,
            path.extension().is_some_and(|it| it == "whl"),
            progress,
        ) {
            Ok(found) => found,
            Err(Error::NotCuda) => Vec::new(),
            Err(error) => vec![failed(path, error.to_string())],
        }
    });
    found.extend(
        walk.unreadable
            .iter()
            .map(|(path, error)| failed(path, error.to_string())),
    );
    found.sort_by(|one, other| one.0.cmp(&other.0));
    found
}

fn file(path: &Path, may_be_wheel: bool, progress: &ProgressBar) -> Result<Vec<Found>, Error> {
    let file = fatbin::open_regular(path)?;
    let mut start = [0; 4];
    if may_be_wheel && file.read_at(0, &mut start)? > 0 && wheel::is_zip(start) {
        return Ok(wheel::members(path, file, progress)?);
    }
    let contents = device_code(&file)?;
    Ok(Vec::from_iter(contents.map(|contents| {
        (Place::new(path, None), Outcome::Code(contents))
    })))
}

pub fn device_code(source: &(impl Source + ?Sized)) -> Result<Option<Contents>, Error> {
    let contents = fatbin::contents(source)?;
    Ok((contents.kernels.fatbins() + contents.placeholders.fatbins() > 0).then_some(contents))
}

/// The results come in no fixed order.
pub fn in_parallel<T: Send, Results: IntoIterator<Item = T>>(
    files: &[PathBuf],
    progress: &ProgressBar,
    read: impl Fn(&Path) -> Results + Sync,
) -> Vec<T> {
    let (waiting, results) = (Mutex::new(files.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().next();
    let work = || {
        while let Some(path) = next() {
            let found = read(path);
            results.lock().extend(found);
            progress.inc(1);
        }
    };
    thread::scope(|scope| {
        // Where a process limit refuses more threads, this one does the work.
        for _ in 1..THREADS.min(files.len()) {
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    results.into_inner()
}
