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

pub fn objects() -> Vec<Object> {
    let mut objects = Vec::<Object>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

unsafe extern "C" fn add(info: *mut dl_phdr_info, _size: usize, objects: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid record, and the pointer that `objects` gave it.
    let (info, objects) = unsafe { (&*info, &mut *objects.cast::<Vec<Object>>()) };
    if info.dlpi_name.is_null() || info.dlpi_phdr.is_null() {
        return 0;
    }
    // SAFETY: the loader keeps the name and the headers alive during the call.
    let (name, headers) = unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        (CStr::from_ptr(info.dlpi_name), headers)
    };
    let bias = info.dlpi_addr as usize;
    let loadable = headers
        .iter()
        .filter(|header| header.p_type == libc::PT_LOAD);
    let segments = loadable.map(|header| {
        let start = bias.wrapping_add(header.p_vaddr as usize);
        start..start.wrapping_add(header.p_memsz as usize)
    });
    objects.push(Object {
        name: OsStr::from_bytes(name.to_bytes()).into(),
        bias,
        segments: segments.collect(),
    });
    0
}
