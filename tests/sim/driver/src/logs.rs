//! The call log for tests, the driver's own error log, and the names of errors.

use crate::prelude::*;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;

const ERROR_LOG_LINES: usize = 100;

/// The newest lines, and how many there have ever been.
static ERRORS: Mutex<(VecDeque<String>, u32)> = Mutex::new((VecDeque::new(), 0));

thread_local! {
    static DETAIL: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Fails with a reason that `cuLogsDumpToMemory` will give.
#[cold]
pub fn fail<T>(code: i32, reason: &str) -> Status<T> {
    // A forked child may have inherited the lock held, so this never waits for it.
    if let Ok(mut errors) = ERRORS.try_lock() {
        if errors.0.len() == ERROR_LOG_LINES {
            errors.0.pop_front();
        }
        errors.0.push_back(format!(
            "[00:00:00.000][{}][CUDA][E] {reason}\n",
            thread_id()
        ));
        errors.1 = errors.1.wrapping_add(1);
    }
    Err(code)
}

#[cold]
pub fn note_error(symbol: &str, code: i32) {
    if code != NOT_READY {
        let name = describe(code).map_or("", |(name, _)| name.trim_end_matches('\0'));
        let _ = fail::<()>(code, &format!("Returning {code} ({name}) from {symbol}"));
    }
}

/// Adds a word, such as a kernel's name, to the call log's line for the call in progress.
pub fn add_detail(detail: &str) {
    if settings().log.is_some() {
        let _ = DETAIL.try_with(|slot| slot.replace(detail.to_owned()));
    }
}

pub fn thread_id() -> i64 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

pub fn note_call(symbol: &str, code: i32) {
    let Some(path) = &settings().log else { return };
    let detail = DETAIL.try_with(RefCell::take).unwrap_or_default();
    let (file, offset) = caller();
    let line = format!(
        "{}\t{}\t{file}\t{symbol}\t{code}\t{detail}\t{offset}\n",
        std::process::id(),
        thread_id(),
    );
    // Opened each time, because hostile hosts close descriptors that they don't know.
    if let Ok(mut file) = std::fs::OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
    {
        let _ = file.write_all(line.as_bytes());
    }
}

/// The innermost return address outside this library, as a file's name and an offset in it.
fn caller() -> (String, usize) {
    let place_of = |address: *mut libc::c_void| {
        // SAFETY: `Dl_info` is plain data, and `dladdr` takes any address.
        let info = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut info);
            info
        };
        let path = In::<u8>::at(info.dli_fname as usize).text();
        let offset = address as usize - info.dli_fbase as usize;
        (path.unwrap_or_default(), offset)
    };
    let mut frames = [std::ptr::null_mut(); 8];
    // SAFETY: the length given is the buffer's.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let (own, _) = place_of(caller as *mut libc::c_void);
    let mut places = frames[..depth as usize]
        .iter()
        .map(|&frame| place_of(frame));
    let (path, offset) = places.find(|place| place.0 != own).unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or_default();
    (name.to_owned(), offset)
}

fn give_text(out: Out<usize>, text: Option<&'static str>) -> Status {
    out.set(text.map_or(0, |text| text.as_ptr() as usize))?;
    require(text.is_some(), INVALID_VALUE)
}

entry_points! {
    anytime [cuGetErrorName 6000] (code: i32, out: Out<usize>) { give_text(out, describe(code).map(|texts| texts.0)) }
    anytime [cuGetErrorString 6000] (code: i32, out: Out<usize>) { give_text(out, describe(code).map(|texts| texts.1)) }
    anytime [cuLogsCurrent 12090] (position: Out<u32>, _flags: u32) { position.set(lock(&ERRORS).1) }
    anytime [cuLogsDumpToMemory 12090] (position: Out<u32>, buffer: Out<u8>, size: Out<usize>, _flags: u32) {
        let capacity = size.get()?;
        let errors = lock(&ERRORS);
        let unseen = errors.1.wrapping_sub(position.get().unwrap_or(0)) as usize;
        let mut text = String::new();
        for line in errors.0.iter().rev().take(unseen) {
            if text.len() + line.len() >= capacity {
                break;
            }
            text.insert_str(0, line);
        }
        position.offer(errors.1);
        buffer.set_text(&text, capacity)?;
        size.set(text.len())
    }
}
