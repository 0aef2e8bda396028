//! Why a dump could not be read.

use std::{fmt, io};

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    NotADump,
    /// The file ends before something that it refers to.
    Cut,
    Damaged(&'static str),
    /// Has more of the named thing than the limit.
    TooLarge(&'static str, u64),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotADump => f.write_str("not a GPU core dump"),
            Self::Cut => f.write_str(
                "the core dump is cut short (truncated): the disk may have filled up, \
                 or the process was killed while the driver wrote it",
            ),
            Self::Damaged(why) => write!(f, "the core dump is damaged: {why}"),
            Self::TooLarge(what, limit) => {
                write!(f, "the core dump is too large: the limit is {limit} {what}")
            }
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<gimli::Error> for Error {
    fn from(_: gimli::Error) -> Self {
        Self::Damaged("the faulting code's line table cannot be read")
    }
}
