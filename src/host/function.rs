//! Calls into NVIDIA's libraries, whose functions take up to six words and return a status.

use std::ffi::CStr;
use std::mem::transmute;

use libloading::Library;

use crate::cuda::error;

/// The error is the library's code.
pub type Result<T> = std::result::Result<T, i32>;

/// An address, or 0 for a function that the library lacks.
#[derive(Clone, Copy)]
pub struct Function(pub usize);

impl Function {
    /// Good for as long as the library stays loaded.
    pub fn of(library: &Library, name: &str) -> Self {
        // SAFETY: the symbol is only taken as an address.
        let symbol = unsafe { library.get::<usize>(name.as_bytes()) };
        Self(symbol.map_or(0, |address| *address))
    }

    /// # Safety
    /// The arguments must be what the function takes.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(self, arguments: [usize; N]) -> Result<()> {
        if self.0 == 0 {
            return Err(error::NOT_SUPPORTED);
        }
        let [a, b, c, d, e, f] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        type Six = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> i32;
        // SAFETY: a function ignores the argument registers that it has no use for.
        match unsafe { transmute::<usize, Six>(self.0)(a, b, c, d, e, f) } {
            error::SUCCESS => Ok(()),
            code => Err(code),
        }
    }

    /// Calls a function with one result, whose address `arguments` puts in place.
    ///
    /// # Safety
    /// As for `call`, and the result must be a `T`.
    #[inline(always)]
    pub unsafe fn get<T: Default, const N: usize>(
        self,
        arguments: impl FnOnce(usize) -> [usize; N],
    ) -> Result<T> {
        let mut value = T::default();
        // SAFETY: on the caller's word.
        unsafe { self.call(arguments(&raw mut value as usize)) }.map(|()| value)
    }

    /// Calls a function that writes text, given the buffer's address and length.
    ///
    /// # Safety
    /// As for `call`.
    pub unsafe fn text<const N: usize>(
        self,
        arguments: impl FnOnce(usize, usize) -> [usize; N],
    ) -> Result<String> {
        let mut bytes = [0u8; 256];
        // SAFETY: on the caller's word. The length leaves room for a NUL.
        unsafe { self.call(arguments(bytes.as_mut_ptr() as usize, bytes.len() - 1)) }?;
        let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
        Ok(text.to_string_lossy().into_owned())
    }
}
