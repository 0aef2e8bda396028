//! Knowing whether the code object at an address is still the one that we saw there.
//!
//! Nothing in a code object tells it from a later one: the allocator hands out the same addresses
//! for it and for its strings. Comparing contents at each launch would cost microseconds. So we
//! count deaths instead, from a function put in front of the code type's destructor.

use std::mem::transmute;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

type Destructor = unsafe extern "C-unwind" fn(usize);

const BUCKET_BITS: u32 = 14;

static DESTRUCTOR: AtomicUsize = AtomicUsize::new(0);
#[unsafe(link_section = ".bss.hot")]
static DEATHS: AtomicU64 = AtomicU64::new(0);
/// Addresses share buckets, which costs no more than a needless second look at a live object.
static DEATHS_BY_ADDRESS: [AtomicU32; 1 << BUCKET_BITS] =
    [const { AtomicU32::new(0) }; 1 << BUCKET_BITS];

/// Changes before any code object is freed.
#[inline]
pub fn epoch() -> u64 {
    DEATHS.load(Acquire)
}

/// Changes before the code object at this address is freed.
#[inline]
pub fn generation(code: usize) -> u32 {
    bucket(code).load(Acquire)
}

/// [`epoch`], to check what has just been read from code that another thread may be freeing.
pub fn epoch_after_reading() -> u64 {
    // An acquiring load alone may be made ahead of the reads before it.
    fence(Acquire);
    epoch()
}

/// [`generation`], for the same check.
pub fn generation_after_reading(code: usize) -> u32 {
    fence(Acquire);
    generation(code)
}

#[inline]
fn bucket(code: usize) -> &'static AtomicU32 {
    &DEATHS_BY_ADDRESS[code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS)]
}

/// Starts counting. Any number of threads may call it at once.
///
/// # Safety
/// `slot` is the address of `PyCode_Type.tp_dealloc`.
pub unsafe fn watch(slot: usize) {
    // SAFETY: type objects are writable and static. Other threads load the aligned word whole.
    let slot = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
    let current = slot.load(Acquire);
    let original = DESTRUCTOR
        .compare_exchange(0, current, AcqRel, Acquire)
        .err();
    let ours = count_then_destroy as Destructor as usize;
    let _ = slot.compare_exchange(original.unwrap_or(current), ours, Release, Relaxed);
}

/// It can unwind, because a weak reference's callback may end a daemon thread.
unsafe extern "C-unwind" fn count_then_destroy(code: usize) {
    bucket(code).fetch_add(1, AcqRel);
    DEATHS.fetch_add(1, AcqRel);
    // Python found this function with a plain load, which must come before that of `DESTRUCTOR`.
    // And it frees the object with plain stores, which must come after the counts.
    fence(AcqRel);
    // SAFETY: `watch` stored the type's destructor before it published this function.
    unsafe { transmute::<usize, Destructor>(DESTRUCTOR.load(Acquire))(code) }
}
