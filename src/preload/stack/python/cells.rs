//! The notebook cells that temporary file names stand for.

use rustc_hash::FxHashMap;

use crate::preload::sys::sync::Inherited;
use crate::python::cells;

/// A cell that is run again keeps its file name, and IPython gives it the latest number.
pub static NUMBERS: Inherited<FxHashMap<String, u64>> = Inherited::new();

pub fn name(file: &str, number: u64) {
    NUMBERS.lock().insert(file.into(), number);
}

/// The cell's name, or `file` itself if it is not known to be a cell.
pub fn shown_as(file: String) -> String {
    let told = NUMBERS.lock().get(&file).copied();
    (told.or_else(|| cells::number_in(&file))).map_or(file, cells::name)
}
