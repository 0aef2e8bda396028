//! Reads traces as they arrive from an issue: compressed, re-encoded, or pasted among words.

mod encoding;
mod extent;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{FORMAT, Trace};

/// Before and after decompression.
pub const MOST_BYTES: u64 = 64 << 20;
pub const MOST_NESTING: usize = 64;
/// An empty record takes 3 bytes in a file and hundreds in memory.
pub const MOST_RECORDS: usize = 500_000;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Empty,
    TooLarge,
    TooDeep,
    TooManyRecords,
    Cut,
    BadGzip(io::Error),
    /// The name of the packing that must be undone first.
    Packed(&'static str),
    NewerFormat(u64),
    NotATrace,
    Damaged(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => write!(f, "{error}"),
            Self::Empty => write!(f, "the file is empty"),
            Self::TooLarge => write!(
                f,
                "too large: the size limit for a trace is {} MiB, unpacked",
                MOST_BYTES >> 20
            ),
            Self::TooDeep => write!(
                f,
                "nested too deeply: the nesting limit is {MOST_NESTING} levels"
            ),
            Self::TooManyRecords => write!(f, "too large: the limit is {MOST_RECORDS} records"),
            Self::Cut => write!(
                f,
                "the trace is cut short (truncated); get the whole file again"
            ),
            Self::BadGzip(error) => write!(f, "the gzip data is damaged: {error}"),
            Self::Packed(kind) => write!(f, "this is a {kind} file; unpack it first"),
            Self::NewerFormat(format) => write!(
                f,
                "format {format} is newer than this cudatrace reads (format {FORMAT}); upgrade cudatrace"
            ),
            Self::NotATrace => write!(
                f,
                "not a cudatrace trace: it holds no JSON object with \"format\" and \"failures\""
            ),
            Self::Damaged(why) => write!(f, "the trace is damaged: {why}"),
        }
    }
}

impl std::error::Error for Error {}

/// The traces in a file: one, unless several were pasted or joined together.
pub fn file(path: &Path) -> Result<Vec<Trace>, Error> {
    let file = File::open(path).map_err(Error::Io)?;
    if file.metadata().is_ok_and(|about| about.len() > MOST_BYTES) {
        return Err(Error::TooLarge);
    }
    stream(file)
}

pub fn stream(input: impl Read) -> Result<Vec<Trace>, Error> {
    let text = encoding::text(input)?;
    if text.trim().is_empty() {
        return Err(Error::Empty);
    }
    let mut traces = Vec::new();
    for extent in extent::all(&text) {
        let extent = extent?;
        traces.extend(parse(&text, &extent)?);
    }
    if traces.is_empty() {
        return Err(Error::NotATrace);
    }
    Ok(traces)
}

/// `None` for other JSON, which a pasted issue may hold as well.
fn parse(text: &str, extent: &extent::Extent) -> Result<Option<Trace>, Error> {
    #[derive(Deserialize)]
    struct Heading {
        format: u64,
        failures: Option<IgnoredAny>,
    }

    let json = &text[extent.range.clone()];
    let has = |key: &str| json.contains(key);
    let opens_with_format = json[1..].trim_start().starts_with("\"format\"");
    let is_ours = has("\"failures\"") || has("\"cudatrace\"");
    if !json.starts_with('{') || !(is_ours || opens_with_format) {
        return Ok(None);
    }
    if extent.cut {
        return Err(Error::Cut);
    }
    // From the start to the end of the file, so that the error names what stopped the scan.
    let rest = &text[extent.range.start..];
    let damaged = |error: serde_json::Error| {
        let line = text[..extent.range.start].matches('\n').count() + error.line();
        let message = error.to_string();
        let what = message
            .rsplit_once(" at line ")
            .map_or(&*message, |parts| parts.0);
        Error::Damaged(format!(
            "line {line}: {}",
            crate::report::text::clip(what, 200)
        ))
    };
    let reader = || serde_json::Deserializer::from_str(rest);
    match Heading::deserialize(&mut reader()) {
        Ok(Heading { format, .. }) if format > FORMAT.into() => Err(Error::NewerFormat(format)),
        Ok(Heading { failures: None, .. }) => Ok(None),
        Ok(Heading { format: 0, .. }) => Err(Error::Damaged("there is no format 0".into())),
        Ok(_) => Trace::deserialize(&mut reader()).map(Some).map_err(damaged),
        Err(error) if error.is_data() && !(is_ours && has("\"format\"")) => Ok(None),
        Err(error) => Err(damaged(error)),
    }
}

/// The files in `folder` that are named like traces, in order of name.
pub fn named_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    files_in(folder, "cudatrace-")
}

/// The files in `folder` whose names start with `prefix` and end as a trace's may.
pub fn files_in(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let unpacked = name.strip_suffix(".gz").unwrap_or(&name);
        let fits = unpacked.ends_with(".json") || unpacked.ends_with(".txt");
        if fits && name.starts_with(prefix) && !name.starts_with('.') && path.is_file() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
