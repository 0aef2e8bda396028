//! How much memory the process may still take, for code that runs inside someone else's.

use std::fs::File;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What the largest report needs, with debug information, and as much again for the program.
const AMPLE_BYTES: u64 = 512 << 20;
/// The stack that [`on_stack`] gives when room is short.
const SMALL_STACK_BYTES: usize = 1 << 20;

/// The lowest bit is the answer of the last [`look`]. The rest count the small stacks in use, so
/// that work on one is never told that there is room.
static SHORTAGE: AtomicUsize = AtomicUsize::new(0);
const ONE_SMALL_STACK: usize = 2;

/// As of the last [`look`]. Whatever needs much memory is then left out.
#[inline]
pub fn is_short() -> bool {
    SHORTAGE.load(Relaxed) != 0
}

/// Compares the process's size with its limits, which it may change at any time. Allocates nothing.
pub fn look() {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(limit);
    let is_short = limits != [None; 2] && {
        let mut spent = limits.into_iter().zip(sizes().unwrap_or([u64::MAX; 2]));
        spent.any(|(limit, size)| limit.is_some_and(|it| it.saturating_sub(size) < AMPLE_BYTES))
    };
    match is_short {
        true => SHORTAGE.fetch_or(1, Relaxed),
        false => SHORTAGE.fetch_and(!1, Relaxed),
    };
}

pub fn address_space_limit() -> Option<u64> {
    limit(libc::RLIMIT_AS)
}

fn limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the pointer is to a live value.
    unsafe { libc::getrlimit(resource, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// The bytes of address space, and of data.
fn sizes() -> Option<[u64; 2]> {
    let mut text = [0; 160];
    let length = File::open("/proc/self/statm").ok()?.read(&mut text).ok()?;
    let mut pages = str::from_utf8(&text[..length]).ok()?.split(' ');
    // SAFETY: the call has no preconditions.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let mut field = |skipped| Some(pages.nth(skipped)?.parse::<u64>().ok()? * page_bytes);
    Some([field(0)?, field(4)?])
}

/// Runs `work` on a new stack of this size. When room is short the stack is a small one from the
/// heap, where the preloaded library has a reserve, and `work` must not recurse deeply.
pub fn on_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if !is_short() {
        return stacker::grow(bytes, work);
    }
    // A panic turns tracing off, where a failed allocation would abort the program.
    let mut stack = Vec::<u128>::new();
    let reserved = stack.try_reserve_exact(SMALL_STACK_BYTES / size_of::<u128>());
    reserved.expect("memory for a stack");
    SHORTAGE.fetch_add(ONE_SMALL_STACK, Relaxed);
    let base = stack.as_mut_ptr().cast();
    // SAFETY: the memory is ours, aligned and of this size, and no panic unwinds past the switch.
    let result = unsafe {
        psm::on_stack(base, SMALL_STACK_BYTES, || {
            panic::catch_unwind(AssertUnwindSafe(work))
        })
    };
    SHORTAGE.fetch_sub(ONE_SMALL_STACK, Relaxed);
    result.unwrap_or_else(|panic| panic::resume_unwind(panic))
}
