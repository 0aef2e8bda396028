//! Asks the driver about itself and its devices, in a child process. No context is created.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libloading::os::unix::Library;
use serde::{Deserialize, Serialize};

use super::child;
use crate::cuda::error::SUCCESS;
use crate::cuda::{Capability, Version, mask};
use crate::host::{self, device_nodes};
use crate::trace::{Driver, PhysicalGpu};

pub const SUBCOMMAND: &str = "probe-driver";

const CAPABILITY_MAJOR: i32 = 75;
const CAPABILITY_MINOR: i32 = 76;
const MAX_DEVICES: i32 = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Probe {
    /// The loader's message, if there is no usable `libcuda.so.1`.
    pub load_error: Option<String>,
    pub driver: Option<Driver>,
    /// What `cuInit` returned.
    pub init: Option<i32>,
    pub node_fault: Option<device_nodes::Fault>,
    pub devices: Vec<Gpu>,
    pub nvml: Option<Vec<PhysicalGpu>>,
    /// What the child was about to do. Absent once the driver has answered everything.
    pub stage: Option<String>,
    /// How the child ended, if that was before the driver had answered.
    pub broke: Option<Breakdown>,
}

#[derive(Serialize, Deserialize)]
pub enum Breakdown {
    TimedOut { seconds: u64 },
    Ended { how: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub capability: Option<Capability>,
    pub memory_bytes: Option<u64>,
    pub uuid: Option<String>,
}

pub fn ask(with_mask: bool, limit: Duration) -> io::Result<Probe> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(SUBCOMMAND);
    if !with_mask {
        command.env_remove(mask::VARIABLE);
    }
    let finished = child::run(&mut command, limit)?;
    // The driver may print too.
    let mut lines = finished.stdout.rsplit(|&byte| byte == b'\n');
    let mut probe: Probe = (lines.find_map(|line| serde_json::from_slice(line).ok()))
        .ok_or_else(|| io::Error::other("the probe did not start"))?;
    if probe.stage.is_some() {
        probe.broke = Some(match finished.status {
            Some(status) => Breakdown::Ended {
                how: status.to_string(),
            },
            None => Breakdown::TimedOut {
                seconds: limit.as_secs(),
            },
        });
    }
    Ok(probe)
}

/// The child's side. It prints all that it knows before each step that it may not survive.
pub fn answer() -> ExitCode {
    let mut probe = Probe::default();
    if let Err(error) = question_driver(&mut probe) {
        probe.load_error = Some(error.to_string());
    }
    probe.announce(None);
    probe.nvml = host::nvml::gpus();
    probe.announce(None);
    // SAFETY: nothing is left to flush, and a broken driver's exit handlers may hang.
    unsafe { libc::_exit(0) }
}

impl Probe {
    fn announce(&mut self, stage: Option<&str>) {
        self.stage = stage.map(String::from);
        let line = serde_json::to_string(self).unwrap_or_default();
        let _ = writeln!(io::stdout(), "\n{line}");
    }
}

/// Calls a driver function, given its parameter types, and gives its result if it exists.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: each use gives the types that cuda.h declares for the name.
        let function = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> i32>($name) };
        // SAFETY: each use passes pointers to locals of the stated size.
        function.map(|function| unsafe { function($($argument),*) })
    }};
}

fn question_driver(probe: &mut Probe) -> Result<(), libloading::Error> {
    probe.announce(Some("loading libcuda.so.1"));
    // SAFETY: whatever its initialisers do happens in this process, which exists to take that risk.
    let handle = unsafe { Library::new("libcuda.so.1") }?.into_raw();
    let path = loaded_from(handle);
    // SAFETY: the handle came from `into_raw`. It is never closed, as the driver starts threads.
    let cuda = std::mem::ManuallyDrop::new(unsafe { Library::from_raw(handle) });
    probe.driver = Some(host::driver(&path, None));

    probe.announce(Some("cuDriverGetVersion"));
    let mut version = 0;
    if let Ok(SUCCESS) = call!(cuda, b"cuDriverGetVersion", &mut version => *mut u32) {
        probe.driver = Some(host::driver(
            &path,
            (version > 0).then(|| Version::from_cuda(version)),
        ));
    }
    probe.announce(Some("cuInit"));
    let init = call!(cuda, b"cuInit", 0 => u32)?;
    probe.init = Some(init);
    probe.announce(Some("opening /dev/nvidia*"));
    probe.node_fault = device_nodes::fault(init);

    probe.announce(Some("listing the devices"));
    let mut count = 0;
    if probe.init == Some(SUCCESS)
        && call!(cuda, b"cuDeviceGetCount", &mut count => *mut i32)? == SUCCESS
    {
        probe.devices = (0..count.min(MAX_DEVICES))
            .map(|ordinal| describe(&cuda, ordinal))
            .collect();
    }
    Ok(())
}

fn loaded_from(handle: *mut c_void) -> PathBuf {
    /// The start of glibc's `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open, so its link map and the name in that are valid.
    let name = unsafe {
        match libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) {
            0 => CStr::from_ptr((*map).name),
            _ => c"libcuda.so.1",
        }
    };
    OsStr::from_bytes(name.to_bytes()).into()
}

fn describe(cuda: &Library, ordinal: i32) -> Gpu {
    let worked = |result| matches!(result, Ok(SUCCESS));
    let mut device = ordinal;
    worked(call!(cuda, b"cuDeviceGet", &mut device => *mut i32, ordinal => i32));
    let attribute = |id| {
        let mut value = 0;
        worked(
            call!(cuda, b"cuDeviceGetAttribute", &mut value => *mut u32, id => i32, device => i32),
        )
        .then_some(value)
    };
    let (mut name, mut bytes, mut uuid) = ([0_u8; 256], 0, [0_u8; 16]);
    worked(
        call!(cuda, b"cuDeviceGetName", name.as_mut_ptr() => *mut u8, 255 => i32, device => i32),
    );
    Gpu {
        name: CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into(),
        capability: (attribute(CAPABILITY_MAJOR).zip(attribute(CAPABILITY_MINOR)))
            .map(|(major, minor)| Capability(major.saturating_mul(10).saturating_add(minor))),
        memory_bytes: worked(
            call!(cuda, b"cuDeviceTotalMem_v2", &mut bytes => *mut u64, device => i32),
        )
        .then_some(bytes),
        uuid: worked(call!(cuda, b"cuDeviceGetUuid", &mut uuid => *mut [u8; 16], device => i32))
            .then(|| uuid_text(uuid)),
    }
}

fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let parts = [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ];
    format!("GPU-{}", parts.join("-"))
}
