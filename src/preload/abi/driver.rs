//! Our own calls to the driver. None initialises CUDA or creates a context, and any of them may be
//! missing from an older driver.

use std::ffi::CStr;
use std::mem::transmute;
use std::path::PathBuf;

use super::request::{Handle, HandleKind, LEGACY_STREAM, text_at};
use super::resolve;
use crate::cuda::{Version, error};
use crate::preload::sys::object::{self, Object};
use crate::preload::sys::sync::Leaked;

/// The error is the driver's code.
pub type Result<T> = std::result::Result<T, i32>;

macro_rules! functions {
    ($($name:ident)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            pub path: PathBuf,
            $($name: Function,)*
        }

        impl Driver {
            fn new(path: PathBuf, find: impl Fn(&str) -> Function) -> Self {
                Self { path, $($name: find(stringify!($name)),)* }
            }
        }
    };
}

functions! {
    cuDriverGetVersion cuLogsDumpToMemory
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDeviceGetUuid
    cuDevicePrimaryCtxGetState cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxFromGreenCtx
    cuStreamGetCtx cuStreamIsCapturing cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v2 cuThreadExchangeStreamCaptureMode
    cuEventCreate cuEventRecord cuEventQuery cuEventSynchronize
    cuFuncGetName cuKernelGetName cuFuncGetModule cuKernelGetLibrary
    cuFuncGetParamCount cuKernelGetParamCount cuFuncGetParamInfo cuKernelGetParamInfo
    cuFuncGetAttribute cuKernelGetAttribute
    cuPointerGetAttribute cuMemGetInfo_v2 cuMemHostAlloc cuMemHostGetDevicePointer_v2 cuStreamWriteValue32_v2
}

static DRIVER: Leaked<Driver> = Leaked::new();

/// Nothing while no driver is loaded.
#[inline]
pub fn get() -> Option<&'static Driver> {
    DRIVER.get().or_else(load)
}

/// The driver that we have been calling, without looking for one.
pub fn in_use() -> Option<&'static Driver> {
    DRIVER.get()
}

/// Another driver has been loaded, so the old one may be gone.
pub fn forget() {
    DRIVER.forget();
}

/// Each function is taken from a shim that was preloaded to stand in for it, if there is one, since
/// such a shim may give out handles of its own.
#[cold]
fn load() -> Option<&'static Driver> {
    let defines = |object: Object, name: &str| {
        let definition = object
            .symbols()
            .filter(|_| !object.is_ours())?
            .definition(name.as_bytes());
        definition.map(|definition| definition.address)
    };
    let located = |object: Object| Some((object.bias, object.path()));
    let (bias, path) = object::find_map(|object| {
        located(object).filter(|_| resolve::answers_to(object, resolve::DRIVER_SONAME))
    })
    .or_else(|| {
        object::find_map(|object| defines(object, "cuInit").and_then(|_| located(object)))
    })?;
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    let is_preloaded = |object: Object| {
        let mut entries = preloaded
            .split([':', ' '])
            .filter(|entry| !entry.is_empty());
        entries.any(|entry| std::path::Path::new(object.name()).ends_with(entry))
    };
    let find = |name: &str| {
        let address = object::find_map(|object| {
            defines(object, name).filter(|_| object.bias == bias || is_preloaded(object))
        });
        Function(address.unwrap_or(0))
    };
    Some(DRIVER.offer(Driver::new(path, find)).0)
}

/// An address, or 0 for a function that this driver lacks.
#[derive(Clone, Copy)]
struct Function(usize);

impl Function {
    /// # Safety
    /// The arguments must be what the function takes.
    #[inline(always)]
    unsafe fn call<const N: usize>(self, arguments: [usize; N]) -> Result<()> {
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
    unsafe fn get<T: Default, const N: usize>(
        self,
        arguments: impl FnOnce(usize) -> [usize; N],
    ) -> Result<T> {
        let mut value = T::default();
        // SAFETY: on the caller's word.
        unsafe { self.call(arguments(&raw mut value as usize)) }.map(|()| value)
    }
}

/// The plain entry points take a null stream as the legacy one.
fn plain(stream: Handle) -> Handle {
    if stream == LEGACY_STREAM { 0 } else { stream }
}

/// Undoes a change to the thread's driver state when it is dropped.
pub struct Restore<'a>(Undo, &'a Driver);

enum Undo {
    CaptureMode(i32),
    PushedContext,
}

impl Drop for Restore<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: each call takes a pointer to the value that it gets.
        let _ = unsafe {
            match &mut self.0 {
                Undo::CaptureMode(mode) => self
                    .1
                    .cuThreadExchangeStreamCaptureMode
                    .call([&raw mut *mode as usize]),
                Undo::PushedContext => self
                    .1
                    .cuCtxPopCurrent_v2
                    .get(|out| [out])
                    .map(|_: Handle| ()),
            }
        };
    }
}

/// Wraps calls whose arguments are handles and numbers, with at most one result.
macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $function:ident($out:pat => $words:expr);)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            // SAFETY: the words and the result's type follow `cuda.h`, and handles come from the driver.
            unsafe { self.$function.get(|$out| $words) }
        }
    )*};
}

impl Driver {
    calls! {
        version_number() -> u32 = cuDriverGetVersion(out => [out]);
        device_count() -> u32 = cuDeviceGetCount(out => [out]);
        device(ordinal: u32) -> i32 = cuDeviceGet(out => [out, ordinal as usize]);
        device_attribute(attribute: usize, device: i32) -> u32 = cuDeviceGetAttribute(out => [out, attribute, device as usize]);
        device_memory(device: i32) -> u64 = cuDeviceTotalMem_v2(out => [out, device as usize]);
        device_uuid(device: i32) -> [u8; 16] = cuDeviceGetUuid(out => [out, device as usize]);
        /// Its flags, and whether it is active.
        primary_context_state(device: i32) -> [u32; 2] = cuDevicePrimaryCtxGetState(out => [device as usize, out, out + 4]);
        /// 0 when there is none.
        current_context() -> Handle = cuCtxGetCurrent(out => [out]);
        current_device() -> i32 = cuCtxGetDevice(out => [out]);
        /// What its streams give as their context.
        context_of_green(green: Handle) -> Handle = cuCtxFromGreenCtx(out => [out, green]);
        stream_context(stream: Handle) -> Handle = cuStreamGetCtx(out => [stream, out]);
        /// 0 when it is not capturing.
        capture_status(stream: Handle) -> u32 = cuStreamIsCapturing(out => [plain(stream), out]);
        /// With timing off, which is the cheapest kind.
        create_event() -> Handle = cuEventCreate(out => [out, 2]);
        record_event(event: Handle, stream: Handle) -> () = cuEventRecord(_ => [event, plain(stream)]);
        query_event(event: Handle) -> () = cuEventQuery(_ => [event]);
        synchronise_event(event: Handle) -> () = cuEventSynchronize(_ => [event]);
        /// Free and total bytes.
        memory_info() -> [u64; 2] = cuMemGetInfo_v2(out => [out, out + 8]);
        /// Fails for an address that is in none of the driver's allocations.
        memory_type(address: usize) -> u32 = cuPointerGetAttribute(out => [out, 2, address]);
        /// Portable, and mapped for the device.
        allocate_pinned(bytes: usize) -> usize = cuMemHostAlloc(out => [out, bytes, 1 | 2]);
        device_pointer(pinned: usize) -> usize = cuMemHostGetDevicePointer_v2(out => [out, pinned, 0]);
        write_value(stream: Handle, address: usize, value: u32) -> () = cuStreamWriteValue32_v2(_ => [plain(stream), address, value as usize, 0]);
    }

    pub fn can_write_values(&self) -> bool {
        self.cuStreamWriteValue32_v2.0 != 0
    }

    pub fn version(&self) -> Option<Version> {
        self.version_number()
            .ok()
            .filter(|number| *number != 0)
            .map(Version::from_cuda)
    }

    /// Exempts this thread from the restrictions of other threads' graph captures.
    #[inline]
    pub fn relax(&self) -> Result<Restore<'_>> {
        const RELAXED: i32 = 2;
        let mut mode = RELAXED;
        // SAFETY: the call swaps the mode through the pointer.
        unsafe {
            self.cuThreadExchangeStreamCaptureMode
                .call([&raw mut mode as usize])
        }?;
        Ok(Restore(Undo::CaptureMode(mode), self))
    }

    pub fn push_context(&self, context: Handle) -> Result<Restore<'_>> {
        // SAFETY: the call takes a context.
        unsafe { self.cuCtxPushCurrent_v2.call([context]) }?;
        Ok(Restore(Undo::PushedContext, self))
    }

    /// The id that all the streams of one capture share.
    pub fn capture_id(&self, stream: Handle) -> Result<u64> {
        let mut functions =
            [self.cuStreamGetCaptureInfo, self.cuStreamGetCaptureInfo_v2].into_iter();
        let function = functions
            .find(|function| function.0 != 0)
            .ok_or(error::NOT_SUPPORTED)?;
        // SAFETY: both give a status and an id; the second's further results are optional.
        unsafe { function.get(|out| [plain(stream), out, out + 8]) }
            .map(|[_status, id]: [u64; 2]| id)
    }

    pub fn device_name(&self, device: i32) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the length leaves room for a NUL.
        unsafe {
            self.cuDeviceGetName
                .call([name.as_mut_ptr() as usize, name.len() - 1, device as usize])
        }?;
        Ok(CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned())
    }

    fn for_kind(kind: HandleKind, function: Function, kernel: Function) -> Function {
        if kind == HandleKind::Function {
            function
        } else {
            kernel
        }
    }

    pub fn kernel_name(&self, handle: Handle, kind: HandleKind) -> Option<String> {
        let function = Self::for_kind(kind, self.cuFuncGetName, self.cuKernelGetName);
        // SAFETY: both give a pointer, for a handle.
        text_at(unsafe { function.get(|out| [out, handle]) }.ok()?)
    }

    /// The module or library.
    pub fn kernel_home(&self, handle: Handle, kind: HandleKind) -> Result<Handle> {
        let function = Self::for_kind(kind, self.cuFuncGetModule, self.cuKernelGetLibrary);
        // SAFETY: both give a handle, for a handle.
        unsafe { function.get(|out| [out, handle]) }
    }

    /// The offset and size of each argument; none where the driver cannot tell.
    pub fn parameters(&self, handle: Handle, kind: HandleKind) -> Vec<[usize; 2]> {
        const MOST: usize = 128;
        // Asking past the last one leaves an error in the driver's log, which the program may read.
        let count = Self::for_kind(kind, self.cuFuncGetParamCount, self.cuKernelGetParamCount);
        // SAFETY: both give a size, for a handle.
        let count = unsafe { count.get(|out| [handle, out]) };
        let count = count.ok().filter(|count| (1..MOST).contains(count));
        let function = Self::for_kind(kind, self.cuFuncGetParamInfo, self.cuKernelGetParamInfo);
        // SAFETY: both give two sizes, for a handle and an index.
        let parameter = |index| unsafe { function.get(|out| [handle, index, out, out + 8]) }.ok();
        (0..count.unwrap_or(MOST)).map_while(parameter).collect()
    }

    pub fn kernel_attribute(
        &self,
        handle: Handle,
        kind: HandleKind,
        attribute: usize,
        device: i32,
    ) -> Result<u32> {
        let function = Self::for_kind(kind, self.cuFuncGetAttribute, self.cuKernelGetAttribute);
        // SAFETY: both give an integer; only the second looks at the device.
        unsafe { function.get(|out| [out, attribute, handle, device as usize]) }
    }

    /// The driver's own account of recent errors.
    pub fn error_log(&self) -> Result<String> {
        // The most that the call is documented to give.
        let mut text = vec![0u8; 25_600];
        let mut size = text.len();
        // SAFETY: the size is the buffer's, and a null iterator asks for everything.
        unsafe {
            self.cuLogsDumpToMemory
                .call([0, text.as_mut_ptr() as usize, &raw mut size as usize, 0])
        }?;
        text.truncate(size);
        Ok(String::from_utf8_lossy(&text).trim_end_matches('\0').into())
    }
}
