//! The loader's list of objects. Unlike `dladdr`, this does not wait for a `dlopen` to finish.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libc::dl_phdr_info;

#[derive(Clone, PartialEq, Eq)]
pub struct Object {
    /// As the loader was given it; empty for the program.
    pub name: PathBuf,
    pub bias: usize,
    pub segments: Vec<Range<usize>>,
}

impl Object {
    pub fn contains(&self, address: usize) -> bool {
        self.segments
            .iter()
            .any(|segment| segment.contains(&address))
    }
}

/// How many objects have ever been loaded. Never 0.
pub fn load_count() -> u64 {
    let mut count = 1;
    visit(|info| {
        count = info.dlpi_adds.max(1);
        false
    });
    count
}

pub fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    visit(|info| {
        if info.dlpi_name.is_null() || info.dlpi_phdr.is_null() {
            return true;
        }
        // SAFETY: the loader keeps the name and the headers alive during the visit.
        let (name, headers) = unsafe {
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), headers)
        };
        let bias = info.dlpi_addr as usize;
        let segments = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD)
            .map(|header| {
                let start = bias.wrapping_add(header.p_vaddr as usize);
                start..start.wrapping_add(header.p_memsz as usize)
            });
        objects.push(Object {
            name: OsStr::from_bytes(name.to_bytes()).into(),
            bias,
            segments: segments.collect(),
        });
        true
    });
    objects
}

fn visit<F: FnMut(&dl_phdr_info) -> bool>(mut carry_on: F) {
    unsafe extern "C" fn each<F: FnMut(&dl_phdr_info) -> bool>(
        info: *mut dl_phdr_info,
        _size: usize,
        carry_on: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that `visit` gave it.
        c_int::from(unsafe { !(*carry_on.cast::<F>())(&*info) })
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each::<F>), (&raw mut carry_on).cast()) };
}
