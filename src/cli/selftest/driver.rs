//! The few driver calls that the self-test makes, reached as any program would reach them.

use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;

use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::cuda::error::{self, NOT_SUPPORTED, SUCCESS};
use crate::cuda::{Capability, Version};

type Handle = *mut c_void;
type LaunchKernel = unsafe extern "C" fn(
    Handle,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    Handle,
    *mut Handle,
    *mut Handle,
) -> i32;

/// Why a child went no further.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    NoDriver(String),
    /// The driver lacks this function, or does not support it here.
    Unavailable(String),
    Failed {
        call: String,
        code: i32,
    },
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDriver(why) => write!(f, "the driver cannot be loaded: {why}"),
            Self::Unavailable(call) => write!(f, "the driver does not offer {call}"),
            Self::Failed { call, code } => {
                write!(f, "{call} failed: {} ({code})", error::description(*code))
            }
        }
    }
}

fn check(call: &str, code: i32) -> Result<(), Stop> {
    match code {
        SUCCESS => Ok(()),
        NOT_SUPPORTED => Err(Stop::Unavailable(call.into())),
        _ => Err(Stop::Failed {
            call: call.into(),
            code,
        }),
    }
}

/// Calls a driver function, given its arguments and their types.
macro_rules! call {
    ($driver:expr, $name:literal $(, $argument:expr => $type:ty)*) => {
        // SAFETY: each use gives the types that cuda.h declares for the name, and passes handles
        // from this driver or pointers to live data of the size that the function expects.
        unsafe {
            match $driver.0.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes()) {
                Ok(function) => check($name, function($($argument),*)),
                Err(_) => Err(Stop::Unavailable($name.into())),
            }
        }
    };
}

/// Never unloaded, because the driver starts threads.
#[derive(Clone, Copy)]
pub struct Driver(&'static Library);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub capability: Capability,
    pub driver: Version,
}

impl Driver {
    pub fn start() -> Result<Self, Stop> {
        // SAFETY: its initialisers run in a child process that exists to take that risk.
        let library = unsafe { Library::new("libcuda.so.1") };
        let library = library.map_err(|why| Stop::NoDriver(why.to_string()))?;
        let driver = Self(Box::leak(Box::new(library)));
        call!(driver, "cuInit", 0 => u32)?;
        Ok(driver)
    }

    pub fn device(self, ordinal: i32) -> Result<i32, Stop> {
        let mut device = 0;
        call!(self, "cuDeviceGet", &mut device => *mut i32, ordinal => i32)?;
        Ok(device)
    }

    pub fn first_gpu(self) -> Result<Gpu, Stop> {
        const CAPABILITY_MAJOR: i32 = 75;
        const CAPABILITY_MINOR: i32 = 76;
        let device = self.device(0)?;
        let attribute = |which: i32| {
            let mut value = 0;
            call!(self, "cuDeviceGetAttribute", &mut value => *mut u32, which => i32, device => i32)
                .map(|()| value)
        };
        let (mut name, mut version) = ([0u8; 256], 0);
        call!(self, "cuDeviceGetName", name.as_mut_ptr() => *mut u8, 255 => i32, device => i32)?;
        call!(self, "cuDriverGetVersion", &mut version => *mut u32)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Gpu {
            name: name.to_string_lossy().into_owned(),
            capability: Capability(
                attribute(CAPABILITY_MAJOR)? * 10 + attribute(CAPABILITY_MINOR)?,
            ),
            driver: Version::from_cuda(version),
        })
    }

    /// A new stream in the first device's primary context, which becomes current.
    pub fn stream(self) -> Result<Stream, Stop> {
        const NON_BLOCKING: u32 = 1;
        let device = self.device(0)?;
        let (mut context, mut handle) = (null_mut(), null_mut());
        call!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, device => i32)?;
        call!(self, "cuCtxSetCurrent", context => Handle)?;
        call!(self, "cuStreamCreate", &mut handle => *mut Handle, NON_BLOCKING => u32)?;
        // SAFETY: the type is the one that cuda.h declares.
        let launch_kernel = unsafe { self.0.get::<LaunchKernel>(b"cuLaunchKernel") };
        Ok(Stream {
            driver: self,
            handle,
            launch_kernel: *launch_kernel
                .map_err(|_| Stop::Unavailable("cuLaunchKernel".into()))?,
        })
    }

    /// `image` is one of this command's own: a whole fatbin, or PTX that ends in NUL.
    pub fn load<T>(self, image: &[T]) -> Result<Module, Stop> {
        let mut handle = null_mut();
        call!(self, "cuModuleLoadData", &mut handle => *mut Handle, image.as_ptr() => *const T)?;
        Ok(Module(self, handle))
    }

    pub fn marker(self) -> Result<Marker, Stop> {
        const PORTABLE_AND_MAPPED: u32 = 3;
        let (mut host, mut on_device) = (null_mut(), 0);
        call!(self, "cuMemHostAlloc",
            &mut host => *mut *mut u32, 4096 => usize, PORTABLE_AND_MAPPED => u32)?;
        call!(self, "cuMemHostGetDevicePointer_v2",
            &mut on_device => *mut u64, host => *mut u32, 0 => u32)?;
        // SAFETY: the allocation is page-aligned and never freed, and is only accessed atomically.
        let value = unsafe { AtomicU32::from_ptr(host) };
        Ok(Marker { value, on_device })
    }
}

pub struct Module(Driver, Handle);

/// A kernel that takes no arguments.
#[derive(Clone, Copy)]
pub struct Kernel(Handle);

impl Module {
    pub fn kernel(&self, name: &str) -> Result<Kernel, Stop> {
        let (name, mut handle) = (CString::new(name).unwrap_or_default(), null_mut());
        call!(self.0, "cuModuleGetFunction",
            &mut handle => *mut Handle, self.1 => Handle, name.as_ptr() => *const c_char)?;
        Ok(Kernel(handle))
    }
}

/// A word of pinned memory that a stream can write.
pub struct Marker {
    pub value: &'static AtomicU32,
    on_device: u64,
}

pub struct Stream {
    driver: Driver,
    handle: Handle,
    /// Looked up once, so that timings hold nothing but the launch.
    launch_kernel: LaunchKernel,
}

impl Stream {
    pub fn launch(&self, kernel: Kernel) -> Result<(), Stop> {
        self.launch_with_threads(kernel, 1)
    }

    pub fn launch_with_threads(&self, kernel: Kernel, threads: u32) -> Result<(), Stop> {
        let (launch, none) = (self.launch_kernel, null_mut());
        // SAFETY: both handles are this driver's, and the kernel takes no arguments.
        let code = unsafe { launch(kernel.0, 1, 1, 1, threads, 1, 1, 0, self.handle, none, none) };
        check("cuLaunchKernel", code)
    }

    pub fn wait(&self) -> Result<(), Stop> {
        call!(self.driver, "cuStreamSynchronize", self.handle => Handle)
    }

    pub fn write(&self, marker: &Marker, value: u32) -> Result<(), Stop> {
        call!(self.driver, "cuStreamWriteValue32_v2",
            self.handle => Handle, marker.on_device => u64, value => u32, 0 => u32)
    }

    /// Captures the launches in a graph, and replays it once.
    pub fn launch_as_graph(&self, kernels: &[Kernel]) -> Result<(), Stop> {
        const GLOBAL_MODE: i32 = 0;
        let (driver, stream) = (self.driver, self.handle);
        let (mut graph, mut executable) = (null_mut(), null_mut());
        call!(driver, "cuStreamBeginCapture_v2", stream => Handle, GLOBAL_MODE => i32)?;
        kernels.iter().try_for_each(|&kernel| self.launch(kernel))?;
        call!(driver, "cuStreamEndCapture", stream => Handle, &mut graph => *mut Handle)?;
        match call!(driver, "cuGraphInstantiateWithFlags",
            &mut executable => *mut Handle, graph => Handle, 0 => u64)
        {
            Err(Stop::Unavailable(_)) => call!(driver, "cuGraphInstantiate",
                &mut executable => *mut Handle, graph => Handle,
                null_mut() => *mut Handle, null_mut() => *mut c_char, 0 => usize),
            result => result,
        }?;
        call!(driver, "cuGraphLaunch", executable => Handle, stream => Handle)
    }
}
