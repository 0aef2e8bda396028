//! CPython's line tables, which are read from memory that another thread may be changing.
#![no_main]

use cudatrace::python::line_table::{self, Format};

libfuzzer_sys::fuzz_target!(|input: (i32, u16, usize, &[u8])| {
    let (first_line, near, far, table) = input;
    for format in [Format::Starts, Format::Ranges, Format::Locations] {
        for offset in [near.into(), far] {
            line_table::line(format, table, first_line, offset);
        }
    }
});
