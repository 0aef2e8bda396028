//! Which functions this driver version has, and `cuGetProcAddress`.

use crate::entry::Entry;
use crate::prelude::*;
use crate::*;

const PER_THREAD_FLAG: u64 = 2;
const SYMBOL_NOT_FOUND: i32 = 1;
const VERSION_NOT_SUFFICIENT: i32 = 2;

fn all_entries() -> impl Iterator<Item = &'static Entry> {
    [
        ENTRIES,
        capture::ENTRIES,
        context::ENTRIES,
        copy::ENTRIES,
        device::ENTRIES,
        event::ENTRIES,
        export_table::ENTRIES,
        function::ENTRIES,
        graph::ENTRIES,
        launch::ENTRIES,
        logs::ENTRIES,
        memory::ENTRIES,
        module::ENTRIES,
        stream::ENTRIES,
        unsupported::ENTRIES,
        virtual_memory::ENTRIES,
    ]
    .into_iter()
    .flatten()
}

fn is_present(entry: &Entry) -> bool {
    entry.since <= settings().version && !settings().hidden.iter().any(|name| entry.is_named(name))
}

/// Makes `dlsym` miss the functions that this driver lacks. The loader skips a symbol whose value
/// is 0, so clearing that in our own loaded table lets one file stand for every version.
pub fn withdraw_absent_symbols() {
    const RTLD_DL_SYMENT: i32 = 1;
    for entry in all_entries().filter(|entry| !is_present(entry)) {
        // SAFETY: `dladdr1` gives an entry of this library's own symbol table, and this runs in the
        // constructor, before any look-up. The page is executable in case code shares it.
        unsafe {
            let mut info = std::mem::zeroed();
            let mut symbol: *mut libc::Elf64_Sym = std::ptr::null_mut();
            libc::dladdr1(
                (entry.address)() as _,
                &mut info,
                (&raw mut symbol).cast(),
                RTLD_DL_SYMENT,
            );
            let value = &raw mut (*symbol).st_value;
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = (value as usize & !(size - 1)) as *mut libc::c_void;
            let usual = libc::PROT_READ | libc::PROT_EXEC;
            assert_eq!(libc::mprotect(page, size, usual | libc::PROT_WRITE), 0);
            value.write(0);
            assert_eq!(libc::mprotect(page, size, usual), 0);
        }
    }
}

/// The address, or the query status that says why there is none.
fn resolve(name: &str, version: i32, flags: u64) -> Result<usize, i32> {
    let per_thread = flags & PER_THREAD_FLAG != 0;
    let mut forms = all_entries()
        .filter(|entry| entry.base_name() == name && is_present(entry))
        .peekable();
    forms.peek().ok_or(SYMBOL_NOT_FOUND)?;
    forms
        .filter(|entry| entry.since <= version && (per_thread || !entry.is_per_thread()))
        .max_by_key(|entry| (entry.is_per_thread(), entry.since))
        .map(|entry| (entry.address)())
        .ok_or(VERSION_NOT_SUFFICIENT)
}

entry_points! {
    anytime [cuDriverGetVersion 2020] (version: Out<i32>) { version.set(settings().version) }
    anytime [cuGetProcAddress 11030] (name: In<u8>, address: Out<usize>, version: i32, flags: u64) {
        let found = resolve(&name.text()?, version, flags);
        address.set(found.unwrap_or(0))?;
        require(found.is_ok(), NOT_FOUND)
    }
    anytime [cuGetProcAddress_v2 12000] (name: In<u8>, address: Out<usize>, version: i32, flags: u64, status: Out<i32>) {
        let found = resolve(&name.text()?, version, flags);
        status.offer(found.err().unwrap_or(0));
        address.set(found.unwrap_or(0))
    }
}
