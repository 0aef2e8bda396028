//! Argument types with the layout of C pointers, so that entry points are written in safe code.
//!
//! Like NVIDIA's libraries, they trust a caller's non-null pointer to be what the API says it is.

use crate::codes::{Status, INVALID_VALUE};
use std::ffi::{c_char, CStr};

/// A pointer to one or more values that the callee fills in.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn at(address: usize) -> Self {
        Self(address as *mut T)
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) -> Status {
        self.set_nth(0, value)
    }

    /// For results that the caller may decline by passing null.
    pub fn offer(self, value: T) {
        let _ = self.set(value);
    }

    pub fn set_nth(self, index: usize, value: T) -> Status {
        if self.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the API's contract makes the caller provide room for this element.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    pub fn get(self) -> Status<T> {
        In(self.0).get()
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes, with a terminator.
    pub fn set_text(self, text: &str, capacity: usize) -> Status {
        let length = text
            .len()
            .min(capacity.checked_sub(1).ok_or(INVALID_VALUE)?);
        let bytes = text.bytes().take(length).chain([0]);
        bytes
            .enumerate()
            .try_for_each(|(index, byte)| self.set_nth(index, byte))
    }
}

/// A pointer to one or more values that the callee reads.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn at(address: usize) -> Self {
        Self(address as *const T)
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn get(self) -> Status<T> {
        self.nth(0)
    }

    pub fn nth(self, index: usize) -> Status<T> {
        if self.0.is_null() {
            return Err(INVALID_VALUE);
        }
        // SAFETY: the API's contract makes the caller provide this element.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn to_vec(self, count: usize) -> Status<Vec<T>> {
        (0..count).map(|index| self.nth(index)).collect()
    }
}

impl In<u8> {
    pub fn text(self) -> Status<String> {
        self.get()?;
        // SAFETY: not null, and the API's contract says that it is terminated.
        let text = unsafe { CStr::from_ptr(self.0.cast::<c_char>()) };
        Ok(text.to_string_lossy().into_owned())
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl Dim3 {
    pub fn volume(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(u64::from(self.z))
    }

    fn within(self, x: u32, y: u32, z: u32) -> bool {
        self.volume() > 0 && self.x <= x && self.y <= y && self.z <= z
    }
}

/// Whether a launch shape is inside the limits, which are the same on every GPU since sm_30.
pub fn shape_fits(grid: Dim3, block: Dim3) -> bool {
    grid.within(i32::MAX as u32, 65535, 65535)
        && block.within(1024, 1024, 64)
        && block.volume() <= 1024
}
