//! Reads a binary's dynamic symbols.

use object::Object;
use std::collections::BTreeMap;
use std::path::Path;

/// The exported symbols, with their offsets from the load address.
pub fn exports_of(file: &Path) -> BTreeMap<String, u64> {
    let bytes = std::fs::read(file).unwrap();
    let exports = object::File::parse(&*bytes).unwrap().exports().unwrap();
    let named = |export: &object::Export| {
        (
            String::from_utf8_lossy(export.name()).into_owned(),
            export.address(),
        )
    };
    exports.iter().map(named).collect()
}
