//! The way to the driver: `dlopen`, one `dlsym`, and `cuGetProcAddress_v2` for everything else.

use crate::prelude::*;
use std::sync::OnceLock;

type Resolver = extern "C" fn(*const u8, *mut usize, i32, u64, *mut i32) -> i32;

/// Calls a driver function, as it was at the given version, in the per-thread form if the runtime
/// was entered through one. Every argument is an integer or a pointer, so each travels as a word.
macro_rules! cu {
    ($name:ident $version:literal $(, $argument:expr)*) => {{
        static FORMS: [std::sync::OnceLock<Status<usize>>; 2] = [const { std::sync::OnceLock::new() }; 2];
        let per_thread = $crate::entry::PER_THREAD_CALL.get();
        let name = concat!(stringify!($name), "\0");
        let address = (*FORMS[usize::from(per_thread)].get_or_init(|| $crate::driver::look_up(name, $version, per_thread)))?;
        // SAFETY: the driver gave this address for a function that takes these arguments.
        let function = unsafe { std::mem::transmute::<usize, extern "C" fn($(cu!(@word $argument)),*) -> i32>(address) };
        let code = function($($crate::driver::Word::word($argument)),*);
        require(code == 0, code)
    }};
    (@word $argument:expr) => { usize };
}

pub trait Word {
    fn word(self) -> usize;
}

macro_rules! words {
    ($($type:ty),*) => { $(impl Word for $type { fn word(self) -> usize { self as usize } })* };
}
words!(i32, u32, u64);

impl Word for usize {
    fn word(self) -> usize {
        self
    }
}

impl<T> Word for &mut T {
    fn word(self) -> usize {
        self as *mut T as usize
    }
}

fn resolver() -> Status<Resolver> {
    static RESOLVER: OnceLock<Option<Resolver>> = OnceLock::new();
    let open = || {
        // SAFETY: the names are terminated, and a null result becomes `None`.
        let first: Option<Resolver> = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW).as_mut()?;
            std::mem::transmute(libc::dlsym(library, c"cuGetProcAddress_v2".as_ptr()))
        };
        let mut own = 0;
        first?(
            c"cuGetProcAddress".as_ptr().cast(),
            &mut own,
            12000,
            0,
            std::ptr::null_mut(),
        );
        // SAFETY: the resolver's answer for itself has its own type, or is null.
        unsafe { std::mem::transmute::<usize, Option<Resolver>>(own) }.or(first)
    };
    RESOLVER.get_or_init(open).ok_or(INSUFFICIENT_DRIVER)
}

pub fn look_up(terminated_name: &str, version: i32, per_thread: bool) -> Status<usize> {
    let mut address = 0;
    let code = resolver()?(
        terminated_name.as_ptr(),
        &mut address,
        version,
        if per_thread { 2 } else { 0 },
        std::ptr::null_mut(),
    );
    require(code != STUB_LIBRARY, code)?;
    require(address != 0, CALL_REQUIRES_NEWER_DRIVER).map(|()| address)
}

pub fn version() -> Status<i32> {
    let mut version = 0;
    cu!(cuDriverGetVersion 2020, &mut version).map(|()| version)
}

/// Initialises the driver, once, and gives the number of devices.
pub fn device_count() -> Status<i32> {
    static COUNT: OnceLock<Status<i32>> = OnceLock::new();
    *COUNT.get_or_init(|| {
        require(version()? >= VERSION, INSUFFICIENT_DRIVER)?;
        cu!(cuInit 2000, 0)?;
        let mut count = 0;
        cu!(cuDeviceGetCount 2000, &mut count).map(|()| count)
    })
}
