//! Handles are addresses of tagged objects. Their memory is never freed, so a stale handle is
//! refused, or, where the kind recycles, names a newer object as it can on a real driver.

use crate::prelude::*;
use std::cell::UnsafeCell;

pub trait Kind: Sized + Sync + 'static {
    const TAG: u64;
}

// Aligned to a cache line so that threads with their own streams share none.
#[repr(C, align(64))]
pub struct Object<T> {
    tag: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: the value is only written when its slot is recycled, after its handle was destroyed.
unsafe impl<T: Sync> Sync for Object<T> {}

static RECYCLED: Mutex<Vec<(u64, usize)>> = Mutex::new(Vec::new());

impl<T: Kind> Object<T> {
    pub fn create(value: T) -> &'static Self {
        let mut recycled = lock(&RECYCLED);
        let Some(index) = recycled.iter().rposition(|&(tag, _)| tag == T::TAG) else {
            return Box::leak(Box::new(Self {
                tag: AtomicU64::new(T::TAG),
                value: UnsafeCell::new(value),
            }));
        };
        // SAFETY: `recycle` listed this leaked object of the same kind, and its handle is dead.
        let object = unsafe {
            let object = &*(recycled.remove(index).1 as *const Self);
            *object.value.get() = value;
            object
        };
        object.tag.store(T::TAG, SeqCst);
        object
    }

    pub fn find(handle: usize) -> Status<&'static Self> {
        require(handle >= 4096 && handle & 63 == 0, INVALID_HANDLE)?;
        // SAFETY: every handle that was ever given out starts with a tag and is never freed. Any
        // other address is the caller's bug, which crashes a real driver too.
        unsafe {
            require(
                (*(handle as *const AtomicU64)).load(Relaxed) == T::TAG,
                INVALID_HANDLE,
            )?;
            Ok(&*(handle as *const Self))
        }
    }

    pub fn handle(&self) -> usize {
        self as *const Self as usize
    }

    pub fn destroy(&self) {
        self.tag.store(0, SeqCst);
    }

    /// Destroys an object that nothing else refers to, so that its address is used again.
    pub fn recycle(&self) {
        self.destroy();
        lock(&RECYCLED).push((T::TAG, self.handle()));
    }
}

impl<T> std::ops::Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: see the `Sync` implementation.
        unsafe { &*self.value.get() }
    }
}

impl<T> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
