//! Facts that belong to one failure. Each is absent where it does not apply or is not known.

use super::{Call, ErrorCode, Kernel};

records! {
    pub struct Facts {
        /// The device ordinal that the call was given.
        pub ordinal: Option<i64>,
        /// The devices that the process had already selected or used, when the call names one.
        pub devices_in_use: Vec<u32>,
        /// The driver call that failed inside `api`, when that is another function.
        pub driver_api: Option<String>,
        /// The code that a failed load or query was about. The name is empty for a whole module.
        pub code: Option<Kernel>,
        /// For a refused launch.
        pub kernel_limits: Option<KernelLimits>,
        /// Arguments of the suspects that look like bad pointers.
        pub pointers: Vec<PointerFinding>,
        /// For a call that ran out of memory.
        pub memory: Option<MemoryUse>,
        /// The tolerated failure that came back from `api`.
        pub earlier: Option<EarlierError>,
        /// Unfinished work other than kernels that may be to blame, by the call that queued it.
        pub other_work: Vec<String>,
        /// Unfinished launches that were too old to keep one by one. They are still among the
        /// suspects, by kernel and line, unless `suspects_dropped` counts them.
        pub launches_folded: u64,
        /// Unfinished launches that are missing from the suspects.
        pub suspects_dropped: u64,
        /// The driver's own account of recent errors (CUDA 12.9 and later).
        pub driver_log: Vec<String>,
        pub hang: Option<Hang>,
    }

    pub struct KernelLimits {
        pub registers_per_thread: Option<u32>,
        pub max_threads_per_block: Option<u32>,
        pub static_shared_bytes: Option<u32>,
        pub max_dynamic_shared_bytes: Option<u32>,
    }

    /// No address is kept: argument bytes never go into a trace.
    pub struct PointerFinding {
        /// An index into `suspects`.
        pub suspect: usize,
        /// Counted from 0.
        pub argument: usize,
        pub problem: PointerProblem,
        pub allocation: Option<Allocation>,
        /// From the start of the allocation.
        pub offset: Option<u64>,
    }

    pub struct Allocation {
        pub bytes: u64,
        pub device: Option<u32>,
        pub allocated_at: Call,
        pub freed_at: Option<Call>,
    }

    pub struct MemoryUse {
        /// 0 when the call names no size, as when it starts CUDA or loads code.
        pub asked_bytes: u64,
        /// Pinned host memory was asked for, not device memory.
        pub on_host: bool,
        pub free_bytes: Option<u64>,
        pub total_bytes: Option<u64>,
        /// This process's live allocations on the device, by the library that made them, largest
        /// first.
        pub live: Vec<LiveBytes>,
        /// The process's `ulimit -v`, if it has one.
        pub address_space_limit_bytes: Option<u64>,
    }

    pub struct LiveBytes {
        pub library: Option<String>,
        pub bytes: u64,
    }

    pub struct EarlierError {
        pub api: String,
        pub error: ErrorCode,
        pub call: Call,
    }

    /// The failure's suspects are the unfinished launches.
    pub struct Hang {
        /// How long the oldest wait or unfinished work has lasted.
        pub seconds: f64,
        pub threads: Vec<ThreadReport>,
    }

    pub struct ThreadReport {
        pub name: String,
        /// The CUDA call that it is inside.
        pub api: Option<String>,
        pub seconds_in_call: Option<f64>,
        /// The code that this call is loading.
        pub loading: Option<Kernel>,
        pub call: Call,
    }
}

choices! {
    pub enum PointerProblem {
        /// Into another device's memory, without peer access.
        OtherDevice,
        /// Into ordinary host memory.
        Host,
        /// Into an allocation that was freed.
        #[default]
        Freed,
        /// Into an allocation that was freed after a graph captured the pointer.
        FreedSinceCapture,
        /// Into a live allocation, at an offset that is no multiple of 16.
        Misaligned,
    }
}
