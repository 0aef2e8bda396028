//! The core dump that the driver's variables ask for when a kernel faults.

use crate::function::Code;
use crate::launch::Launch;
use crate::prelude::*;
use crate::stream::Stream;
use sim_common::dump::{self, Cubin, Dump, SourceLine};
use sim_common::settings::Fault;
use std::time::SystemTime;

const CODE_ADDRESS: u64 = 0x7f40_0000_0000;

/// The flags of `CUDA_COREDUMP_GENERATION_FLAGS`, each with the first driver that knows it.
const FLAGS: [(&str, i32); 6] = [
    ("skip_nonrelocated_elf_images", 12050),
    ("skip_global_memory", 12050),
    ("skip_shared_memory", 12050),
    ("skip_local_memory", 12050),
    ("skip_abort", 12050),
    ("skip_constbank_memory", 12060),
];

struct Request {
    path: String,
    skips_memory: bool,
    skips_abort: bool,
}

static REQUEST: OnceLock<Request> = OnceLock::new();
/// The dump of each fault that has been launched, for when the fault shows.
static PREPARED: Mutex<Vec<(&Fault, Dump)>> = Mutex::new(Vec::new());

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn now() -> u32 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs() as u32)
}

/// As in NVIDIA's driver, this happens in `cuInit`, which also fixes the file's name.
pub fn read_variables() {
    if variable("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") != "1" {
        return;
    }
    let version = settings().version;
    let listed = variable("CUDA_COREDUMP_GENERATION_FLAGS");
    let mut flags = Vec::new();
    for flag in listed
        .split(',')
        .filter(|flag| !flag.is_empty() && version >= 12050)
    {
        match FLAGS
            .iter()
            .any(|&(name, since)| name == flag && version >= since)
        {
            true => flags.push(flag),
            false => eprintln!("cudasim: ignoring the unknown core dump flag {flag}"),
        }
    }
    let is_lightweight = version < 13000 && variable("CUDA_ENABLE_LIGHTWEIGHT_COREDUMP") == "1";
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let template = std::env::var("CUDA_COREDUMP_FILE").unwrap_or("core_%t_%h_%p.nvcudmp".into());
    REQUEST.get_or_init(|| Request {
        path: template
            .replace("%p", &std::process::id().to_string())
            .replace("%t", &now().to_string())
            .replace("%h", host.trim()),
        skips_memory: is_lightweight || flags.contains(&"skip_global_memory"),
        skips_abort: flags.contains(&"skip_abort"),
    });
}

pub fn is_armed() -> bool {
    REQUEST.get().is_some()
}

/// The exception behind an error code. Other errors leave no dump.
fn exception(code: i32) -> Option<u32> {
    let pairs = [
        (700, 14),
        (710, 12),
        (714, 9),
        (715, 4),
        (716, 6),
        (717, 7),
        (718, 8),
        (719, 4),
    ];
    pairs.iter().find(|pair| pair.0 == code).map(|pair| pair.1)
}

/// Notes the launch that is going to fault. The last thread of its last block will be the one.
pub fn prepare(fault: &'static Fault, stream: Stream, code: &Code, launch: &Launch) {
    let (Some(request), Some(exception)) = (REQUEST.get(), exception(fault.code)) else {
        return;
    };
    let device = stream.context().device;
    let compiled = code
        .cubin
        .as_ref()
        .map(|bytes| Cubin::load(bytes, CODE_ADDRESS));
    let cubin = compiled.filter(|cubin| cubin.address_of(code.name()).is_some());
    let cubin = cubin.unwrap_or_else(|| {
        let line = fault.source.clone().map(|(file, line)| SourceLine {
            function: String::new(),
            file,
            line,
        });
        Cubin::stand_in(code.name(), device.model.sm, CODE_ADDRESS, line.as_slice())
    });
    let access = cubin.first_global_access(code.name());
    let [grid, block] = [launch.grid, launch.block].map(|shape| [shape.x, shape.y, shape.z]);
    let mut dump = Dump {
        device: device.ordinal as u32,
        device_name: device.model.name.clone(),
        grid,
        block,
        // SAFETY: it takes nothing, and cannot fail.
        host_thread: unsafe { libc::gettid() } as u32,
        healthy_blocks: fault.healthy_blocks,
        global_memory_bytes: if request.skips_memory {
            0
        } else {
            fault.dumped_memory
        },
        ..Dump::of(cubin, code.name(), device.model.sm)
    };
    dump.fault = Some(dump::Fault {
        block: grid.map(|size| size - 1),
        thread: block.map(|size| size - 1),
        ..dump::Fault::at(access.unwrap_or(dump.entry + 0x80), exception)
    });
    lock(&PREPARED).push((fault, dump));
}

/// Writes the fault's dump, if it has one, and ends the process before any call can tell of it.
pub fn write(fault: &Fault) {
    let mut prepared = lock(&PREPARED);
    let place = prepared
        .iter()
        .position(|(launched, _)| std::ptr::eq(*launched, fault));
    let (Some(request), Some(place)) = (REQUEST.get(), place) else {
        return;
    };
    let dump = Dump {
        time: now(),
        ..prepared.remove(place).1
    };
    if let Err(error) = std::fs::write(&request.path, dump.bytes()) {
        eprintln!(
            "cudasim: cannot write the core dump {}: {error}",
            request.path
        );
    }
    if request.skips_abort {
        return;
    }
    if let Some(signal) = fault.end_signal {
        // SAFETY: it takes only a number.
        unsafe { libc::raise(signal) };
    }
    std::process::abort()
}
