//! A copy of the loader's list of objects, to work from while files are being read.

use std::ops::Range;
use std::path::PathBuf;

use crate::preload::sys::object;

#[derive(Clone, PartialEq, Eq)]
pub struct Mapping {
    /// As the loader was given it; empty for the program.
    pub name: PathBuf,
    pub bias: usize,
    pub span: Range<usize>,
}

impl Mapping {
    pub fn contains(&self, address: usize) -> bool {
        self.span.contains(&address)
    }
}

pub fn objects() -> Vec<Mapping> {
    let mut objects = Vec::new();
    object::for_each(|object| {
        let (name, bias) = (object.name().into(), object.bias);
        objects.extend(object.span().map(|span| Mapping { name, bias, span }));
    });
    objects
}
