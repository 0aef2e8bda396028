//! `std`'s atomics, on top of loom's, which lack two things.
//!
//! They cannot be statics. So ours hold only their first value, and a word of loom's that is found
//! by their address holds the bits that have changed since. They must not move once they are used.
//!
//! And loom takes a `SeqCst` access for `AcqRel`. So a `SeqCst` load gets a fence if its thread has
//! made a `SeqCst` store before it, as on Arm. Weakening either of the two removes the fence.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

pub use loom::sync::atomic::{Ordering, fence};

use crate::execution::word_at;

pub type AtomicBool = Atomic<bool>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

pub trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! bits {
    ($($(@$generic:ident)? $type:ty: $from_bits:expr;)*) => {
        $(impl$(<$generic>)? Bits for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                $from_bits(bits)
            }
        })*
    };
}

bits! {
    bool: |bits| bits != 0;
    u32: |bits| bits as u32;
    u64: |bits| bits;
    usize: |bits| bits as usize;
    @T *mut T: |bits| bits as *mut T;
}

loom::thread_local! {
    static HAS_STORED_IN_SEQUENCE: Cell<bool> = Cell::new(false);
}

fn before_load(order: Ordering) {
    if order == Ordering::SeqCst && HAS_STORED_IN_SEQUENCE.with(Cell::take) {
        fence(Ordering::SeqCst);
    }
}

fn after_store(order: Ordering) {
    if order == Ordering::SeqCst {
        HAS_STORED_IN_SEQUENCE.with(|it| it.set(true));
    }
}

#[derive(Default)]
#[repr(transparent)]
pub struct Atomic<T>(T);

// SAFETY: the field is never written.
#[allow(unsafe_code)]
unsafe impl<T> Sync for Atomic<T> {}

impl<T: Bits> Atomic<T> {
    pub const fn new(first: T) -> Self {
        Self(first)
    }

    /// # Safety
    /// As for `std`'s.
    #[allow(unsafe_code)]
    pub unsafe fn from_ptr<'a>(pointer: *mut T) -> &'a Self {
        // SAFETY: the type is transparent, and the caller vouches for the pointer.
        unsafe { &*pointer.cast() }
    }

    fn word(&self) -> Rc<loom::sync::atomic::AtomicU64> {
        word_at(ptr::from_ref(self).addr())
    }

    fn encode(&self, value: T) -> u64 {
        value.to_bits() ^ self.0.to_bits()
    }

    fn decode(&self, changed: u64) -> T {
        T::from_bits(changed ^ self.0.to_bits())
    }

    pub fn load(&self, order: Ordering) -> T {
        before_load(order);
        self.decode(self.word().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.word().store(self.encode(value), order);
        after_store(order);
    }

    pub fn compare_exchange(&self, old: T, new: T, set: Ordering, fetch: Ordering) -> Result<T, T> {
        let (old, new) = (self.encode(old), self.encode(new));
        let result = self.word().compare_exchange(old, new, set, fetch);
        let result = result.inspect(|_| after_store(set));
        result
            .map(|it| self.decode(it))
            .map_err(|it| self.decode(it))
    }

    pub fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        change: impl Fn(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut old = self.load(fetch);
        while let Some(new) = change(old) {
            match self.compare_exchange(old, new, set, fetch) {
                Ok(old) => return Ok(old),
                Err(other) => old = other,
            }
        }
        Err(old)
    }

    pub fn fetch_add(&self, amount: u64, order: Ordering) -> T {
        assert_eq!(self.0.to_bits(), 0, "only a count from 0 can be added to");
        let old = self.word().fetch_add(amount, order);
        after_store(order);
        T::from_bits(old)
    }

    pub fn fetch_sub(&self, amount: u64, order: Ordering) -> T {
        self.fetch_add(amount.wrapping_neg(), order)
    }
}
