//! Asks NVIDIA's management library about every GPU, whatever the mask.

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use libloading::Library;

use crate::cuda::Capability;
use crate::trace::PhysicalGpu;

/// NVML can block for ever on a GPU that has fallen off the bus.
const TIME_LIMIT: Duration = Duration::from_secs(2);
const MAX_GPUS: u32 = 256;

const SUCCESS: i32 = 0;
const GPU_IS_LOST: i32 = 15;
const ERRORS_UNCORRECTED: i32 = 1;
const SINCE_DRIVER_LOAD: i32 = 0;
const MIG_ENABLED: u32 = 1;

type Handle = *mut c_void;

/// Nothing if NVML is absent, fails, or takes more than two seconds.
pub fn gpus() -> Option<Vec<PhysicalGpu>> {
    let (answer, answered) = mpsc::sync_channel(1);
    thread::Builder::new()
        .name("cudatrace-nvml".into())
        .spawn(move || answer.send(ask()))
        .ok()?;
    answered.recv_timeout(TIME_LIMIT).ok()?
}

/// Calls a function that returns a status, given its parameter types. Nothing if it is absent.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: each use gives the types that nvml.h declares for the name.
        let function = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> i32>($name) };
        // SAFETY: each use passes handles from NVML, and pointers to locals of the stated size.
        function.ok().map(|function| unsafe { function($($argument),*) })
    }};
}

fn ask() -> Option<Vec<PhysicalGpu>> {
    // SAFETY: NVML's initialisers ask nothing of the caller. It may start threads, so it is never
    // unloaded.
    let nvml = ManuallyDrop::new(unsafe { Library::new("libnvidia-ml.so.1") }.ok()?);
    if call!(nvml, b"nvmlInit_v2")? != SUCCESS {
        return None;
    }
    let mut count = 0;
    let counted = call!(nvml, b"nvmlDeviceGetCount_v2", &mut count => *mut u32) == Some(SUCCESS);
    let gpus = counted.then(|| {
        (0..count.min(MAX_GPUS))
            .map(|index| gpu(&nvml, index))
            .collect()
    });
    // Initialisation is counted, so this leaves the program's own use of NVML alone.
    call!(nvml, b"nvmlShutdown");
    gpus
}

fn gpu(nvml: &Library, index: u32) -> PhysicalGpu {
    let mut gpu = PhysicalGpu {
        index,
        ..PhysicalGpu::default()
    };
    let mut lost = false;
    let mut worked = |status: Option<i32>| {
        lost |= status == Some(GPU_IS_LOST);
        status == Some(SUCCESS)
    };
    let text = |bytes: &[u8]| {
        Some(
            CStr::from_bytes_until_nul(bytes)
                .ok()?
                .to_string_lossy()
                .into(),
        )
    };

    let mut handle = ptr::null_mut();
    if worked(
        call!(nvml, b"nvmlDeviceGetHandleByIndex_v2", index => u32, &mut handle => *mut Handle),
    ) {
        const TEXT_BYTES: u32 = 96;
        let mut bytes = [0; TEXT_BYTES as usize];
        if worked(call!(nvml, b"nvmlDeviceGetName",
            handle => Handle, bytes.as_mut_ptr() => *mut u8, TEXT_BYTES => u32))
        {
            gpu.name = text(&bytes);
        }
        if worked(call!(nvml, b"nvmlDeviceGetUUID",
            handle => Handle, bytes.as_mut_ptr() => *mut u8, TEXT_BYTES => u32))
        {
            gpu.uuid = text(&bytes);
        }
        let (mut major, mut minor) = (0, 0);
        if worked(call!(nvml, b"nvmlDeviceGetCudaComputeCapability",
            handle => Handle, &mut major => *mut u32, &mut minor => *mut u32))
        {
            gpu.capability = Some(Capability(major.saturating_mul(10).saturating_add(minor)));
        }
        let mut errors = 0;
        if worked(
            call!(nvml, b"nvmlDeviceGetTotalEccErrors", handle => Handle,
            ERRORS_UNCORRECTED => i32, SINCE_DRIVER_LOAD => i32, &mut errors => *mut u64),
        ) {
            gpu.uncorrected_ecc_errors = Some(errors);
        }
        let (mut current, mut pending) = (0, 0);
        gpu.mig = worked(call!(nvml, b"nvmlDeviceGetMigMode",
            handle => Handle, &mut current => *mut u32, &mut pending => *mut u32))
            && current == MIG_ENABLED;
    }
    PhysicalGpu { lost, ..gpu }
}
