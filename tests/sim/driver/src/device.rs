//! Initialisation and the visible devices.

use crate::context::{Context, ContextState};
use crate::entry::LIFE_CYCLE;
use crate::prelude::*;
use crate::{launch, mask};

pub struct Device {
    pub ordinal: i32,
    pub model: &'static sim_common::settings::Device,
    pub used_memory: AtomicUsize,
    primary: OnceLock<Context>,
}

static VISIBLE: OnceLock<Vec<Device>> = OnceLock::new();

pub fn get(ordinal: i32) -> Status<&'static Device> {
    VISIBLE
        .get()
        .and_then(|all| all.get(usize::try_from(ordinal).ok()?))
        .ok_or(INVALID_DEVICE)
}

impl Device {
    pub fn primary(&'static self) -> Context {
        self.primary.get_or_init(|| ContextState::create(self))
    }

    pub fn shared_memory_opt_in(&self) -> u32 {
        1024 * match self.model.sm {
            ..70 => 48,
            70 | 72 => 96,
            75 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        }
    }

    pub fn take_memory(&self, size: usize) -> Status {
        let grow = |used: usize| {
            used.checked_add(size)
                .filter(|&total| total <= self.model.memory)
        };
        let before = self.used_memory.fetch_update(SeqCst, SeqCst, grow);
        require(before.is_ok(), OUT_OF_MEMORY)
    }

    pub fn reaches(&self, peer: &Device) -> bool {
        self.ordinal != peer.ordinal && self.model.peer_access && peer.model.peer_access
    }

    /// By the numbers of `CUdevice_attribute`.
    pub fn attribute(&self, attribute: i32) -> Status<i32> {
        let sm = self.model.sm as i32;
        Ok(match attribute {
            1..=3 => 1024,           // threads in a block, and its x and y
            4 => 64,                 // block z
            5 | 11 => i32::MAX,      // grid x, pitch
            6 | 7 => 65535,          // grid y and z
            8 => 48 << 10,           // shared memory in a block
            9 | 12 | 82 => 64 << 10, // constant memory, registers
            10 | 51 => 32,           // warp size, pitch alignment
            13 | 36 => 1_500_000,    // clocks
            14 | 30 => 512,          // texture and surface alignment
            16 => 80,                // multiprocessors
            18 => self.model.integrated.into(),
            20 if self.model.exclusive => 3, // compute mode
            21..=29 | 42..=49 | 52..=74 | 77 => 16384, // texture and surface sizes
            33 => self.model.pci_bus() as i32,
            37 => 384,              // memory bus width
            38 => 4 << 20,          // L2 cache
            39 if sm == 75 => 1024, // threads on a multiprocessor
            39 if matches!(sm, 86..=89 | 120..) => 1536,
            39 => 2048,
            40 => 2, // copy engines
            75 => sm / 10,
            76 => sm % 10,
            81 | 97 => self.shared_memory_opt_in() as i32,
            89 => self.model.concurrent_managed.into(),
            106 => 16,                // blocks on a multiprocessor
            120 => (sm >= 90).into(), // clusters
            // Capabilities that every simulated device has.
            15 | 19 | 31 | 32 | 41 | 78..=80 | 83 | 90 | 91 | 95 | 99 | 102 | 103 | 115 | 122 => 1,
            ..=0 | 160.. => return Err(INVALID_VALUE),
            _ => 0,
        })
    }
}

extern "C" fn after_fork() {
    LIFE_CYCLE.store(NOT_INITIALIZED, SeqCst);
}

extern "C" fn at_exit() {
    LIFE_CYCLE.store(DEINITIALIZED, SeqCst);
}

fn start() -> Vec<Device> {
    let mask =
        std::env::var_os("CUDA_VISIBLE_DEVICES").map(|mask| mask.to_string_lossy().into_owned());
    let visible = mask::visible(mask.as_deref(), &settings().devices);
    let is_asked_for = std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value == "1");
    crate::core_dump::read_variables();
    launch::BLOCKING.store(settings().launch_blocking.unwrap_or(is_asked_for), SeqCst);
    if !visible.is_empty() {
        LIFE_CYCLE.store(0, SeqCst);
        // SAFETY: the handlers only store to an atomic, and the library is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(after_fork));
            libc::atexit(at_exit);
        }
    }
    let device = |(model, ordinal)| Device {
        ordinal,
        model,
        used_memory: AtomicUsize::new(0),
        primary: OnceLock::new(),
    };
    visible.into_iter().zip(0..).map(device).collect()
}

entry_points! {
    anytime [cuInit 2000] (flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(settings().init_error == 0, settings().init_error)?;
        require(!VISIBLE.get_or_init(start).is_empty(), NO_DEVICE)?;
        crate::entry::initialised()
    }
    initialised [cuDeviceGetCount 2000] (count: Out<i32>) { count.set(VISIBLE.get().map_or(0, Vec::len) as i32) }
    initialised [cuDeviceGet 2000] (device: Out<i32>, ordinal: i32) { device.set(get(ordinal)?.ordinal) }
    initialised [cuDeviceGetName 2000] (name: Out<u8>, size: i32, device: i32) {
        name.set_text(&get(device)?.model.name, size.max(0) as usize)
    }
    initialised [cuDeviceGetUuid 9020, cuDeviceGetUuid_v2 11040] (uuid: Out<[u8; 16]>, device: i32) {
        uuid.set(get(device)?.model.uuid())
    }
    initialised [cuDeviceTotalMem_v2 3020] (bytes: Out<usize>, device: i32) { bytes.set(get(device)?.model.memory) }
    initialised [cuDeviceGetAttribute 2000] (value: Out<i32>, attribute: i32, device: i32) {
        value.set(get(device)?.attribute(attribute)?)
    }
    initialised [cuDeviceComputeCapability 2000] (major: Out<u32>, minor: Out<u32>, device: i32) {
        let sm = get(device)?.model.sm;
        major.set(sm / 10).and(minor.set(sm % 10))
    }
    initialised [cuDeviceGetPCIBusId 4010] (id: Out<u8>, size: i32, device: i32) {
        id.set_text(&format!("0000:{:02X}:00.0", get(device)?.model.pci_bus()), size.max(0) as usize)
    }
    initialised [cuDeviceGetByPCIBusId 4010] (device: Out<i32>, id: In<u8>) {
        let id = id.text()?;
        let found = VISIBLE.get().into_iter().flatten().find(|device| device.model.has_pci_id(&id));
        device.set(found.ok_or(INVALID_DEVICE)?.ordinal)
    }
    initialised [cuDeviceCanAccessPeer 4000] (can: Out<i32>, device: i32, peer: i32) {
        can.set(get(device)?.reaches(get(peer)?).into())
    }
}
