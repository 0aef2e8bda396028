//! Writes to standard error, unless descriptor 2 has become one of the program's own files.
//! In a notebook, messages are held for Python to show.

use std::io::IsTerminal;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};

use super::guard;
use super::sync::lock;
use crate::report::fresh_line;

/// What descriptor 2 was when the process started, if it was open.
static AT_START: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// The process whose messages are held, or 0. A forked child has no thread to collect them.
static HOLDER: AtomicU32 = AtomicU32::new(0);
static HELD: Mutex<String> = Mutex::new(String::new());
static HELD_HAS_CHANGED: Condvar = Condvar::new();
/// Beyond this nobody seems to be collecting, and messages are written as usual.
const MOST_HELD_BYTES: usize = 1 << 20;

pub fn hold() {
    HOLDER.store(std::process::id(), Relaxed);
}

fn is_holding() -> bool {
    HOLDER.load(Relaxed) == std::process::id()
}

fn held() -> Option<MutexGuard<'static, String>> {
    is_holding().then(|| lock(&HELD)).filter(|_| is_holding())
}

/// Stops holding, and writes what was not collected.
pub fn release() {
    if let Some(mut held) = held() {
        HOLDER.store(0, Relaxed);
        HELD_HAS_CHANGED.notify_all();
        write(&std::mem::take(&mut *held));
    }
}

/// Waits until a message is held. False if none is going to be.
pub fn await_held() -> bool {
    let wait =
        |held| HELD_HAS_CHANGED.wait_while(held, |it: &mut String| it.is_empty() && is_holding());
    held().is_some_and(|held| wait(held).is_ok_and(|held| !held.is_empty()))
}

pub fn take_held() -> String {
    held().map_or_else(String::new, |mut held| std::mem::take(&mut *held))
}

fn status(descriptor: i32) -> Option<libc::stat> {
    // SAFETY: zeros are a valid `stat`, and the pointer is to a live one.
    unsafe {
        let mut status = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)
    }
}

fn identity(descriptor: i32) -> Option<(u64, u64)> {
    status(descriptor).map(|status| (status.st_dev, status.st_ino))
}

pub fn remember() {
    AT_START.get_or_init(|| identity(2));
}

/// A program that closes descriptor 2 gets it back from its next `open`, and a report there would
/// corrupt its data. So a changed descriptor must look like a deliberate redirection.
fn is_for_messages() -> bool {
    let Some(now) = status(2) else {
        return false;
    };
    let id = Some((now.st_dev, now.st_ino));
    match *AT_START.get_or_init(|| id) {
        None => return false,
        at_start if at_start == id => return true,
        Some(_) => {}
    }
    // SAFETY: this only reads the flags of a descriptor.
    let flags = unsafe { libc::fcntl(2, libc::F_GETFD) };
    // `dup2` clears close-on-exec, and its source is usually still open.
    let is_duplicate = || (0..256).any(|other| other != 2 && identity(other) == id);
    flags & libc::FD_CLOEXEC == 0
        && (is_duplicate() || std::io::stderr().is_terminal() || is_named_like_a_log())
}

/// `freopen` leaves no other sign that it was meant.
fn is_named_like_a_log() -> bool {
    std::fs::read_link("/proc/thread-self/fd/2").is_ok_and(|path| {
        let ending = path.extension().or(path.file_name()).unwrap_or_default();
        ["log", "err", "stderr"]
            .iter()
            .any(|usual| ending == *usual)
    })
}

pub fn wants_colour() -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    std::io::stderr().is_terminal()
        && set("NO_COLOR").is_none()
        && set("TERM").is_some_and(|term| term != "dumb")
}

/// Starts on a fresh line. One write, so that the reports of several ranks do not interleave.
pub fn write(text: &str) {
    if let Some(mut held) = held().filter(|held| held.len() < MOST_HELD_BYTES) {
        // Nothing tells whether a cell's output has stopped in the middle of a line.
        held.extend(["\n", text]);
        return HELD_HAS_CHANGED.notify_all();
    }
    if !is_for_messages() {
        return;
    }
    guard::uncancellable(|| {
        guard::without_write_signals(|| {
            let text = fresh_line::for_stderr(text);
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                // SAFETY: the pointer and length are those of a live slice.
                let written = unsafe { libc::write(2, rest.as_ptr().cast(), rest.len()) };
                match usize::try_from(written) {
                    Ok(written @ 1..) => rest = &rest[written..],
                    Err(_)
                        if std::io::Error::last_os_error().kind()
                            == std::io::ErrorKind::Interrupted => {}
                    _ => break,
                }
            }
        })
    });
}
