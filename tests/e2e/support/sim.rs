//! Builders for the `CUDASIM` variable. `tests/sim/README.md` describes each setting.

use std::fmt::{Display, Write};

/// Under [`Sim::announce_waits`], printed when a call first blocks.
pub const BLOCKED: &str = "cudasim: blocked\n";
/// Under [`Sim::announce_waits`], printed when a query or a wait first finds unfinished work.
pub const NOT_READY: &str = "cudasim: not ready\n";

/// The default is driver 13.2 with one sm_75 device of 16 GiB.
#[derive(Clone, Debug, Default)]
pub struct Sim {
    statements: Vec<String>,
    pub(super) log: bool,
}

#[derive(Clone, Debug)]
pub struct Device(String);

#[derive(Clone, Debug)]
pub struct Fault(String);

#[derive(Clone, Debug)]
pub struct Kernel(String);

pub(super) fn with(mut statement: String, key: &str, value: impl Display) -> String {
    write!(statement, " {key}=").unwrap();
    for byte in value.to_string().bytes() {
        if byte.is_ascii_graphic() && !b"%;".contains(&byte) {
            statement.push(byte.into());
        } else {
            write!(statement, "%{byte:02x}").unwrap();
        }
    }
    statement
}

impl Sim {
    pub fn new() -> Self {
        Self::default()
    }

    fn statement(mut self, statement: String) -> Self {
        self.statements.push(statement);
        self
    }

    fn driver(self, key: &str, value: impl Display) -> Self {
        self.statement(with("driver".into(), key, value))
    }

    /// Such as 11040 for CUDA 11.4. Newer functions are absent, from `dlsym` too.
    pub fn driver_version(self, version: u32) -> Self {
        self.driver("version", version)
    }

    /// What `cuInit` returns. With 34 every call returns it, as in NVIDIA's stub.
    pub fn init_error(self, code: i32) -> Self {
        self.driver("init_error", code)
    }

    pub fn no_devices(self) -> Self {
        self.driver("no_devices", true)
    }

    pub fn write_behind_fault_lands(self, lands: bool) -> Self {
        self.driver("write_behind_fault_lands", lands)
    }

    /// Whatever `CUDA_LAUNCH_BLOCKING` says at `cuInit`.
    pub fn launch_blocking(self, blocks: bool) -> Self {
        self.statement(format!("driver launch_blocking={blocks}"))
    }

    /// How long a load takes when only PTX fits the device.
    pub fn ptx_compile_ms(self, millis: u64) -> Self {
        self.driver("ptx_compile_ms", millis)
    }

    /// Prints [`NOT_READY`] and [`BLOCKED`]. What a program prints comes before its wait has begun.
    pub fn announce_waits(self) -> Self {
        self.driver("announce_waits", true)
    }

    pub fn device(self, device: Device) -> Self {
        self.statement(device.0)
    }

    pub fn devices(self, count: usize, device: Device) -> Self {
        (0..count).fold(self, |sim, _| sim.device(device.clone()))
    }

    pub fn fault(self, fault: Fault) -> Self {
        self.statement(fault.0)
    }

    pub fn kernel(self, kernel: Kernel) -> Self {
        self.statement(kernel.0)
    }

    /// Makes a driver function always fail. A name with no suffix covers all its forms.
    pub fn fail(self, call: &str, code: i32) -> Self {
        self.statement(format!("fail call={call} code={code}"))
    }

    /// Makes only the `nth` call of a driver function fail, counting from 1.
    pub fn fail_nth(self, call: &str, nth: u64, code: i32) -> Self {
        self.statement(format!("fail call={call} code={code} nth={nth}"))
    }

    /// Makes a driver function take effect late, which opens up races with other threads.
    pub fn slow(self, call: &str, ms: u64) -> Self {
        self.statement(format!("slow call={call} ms={ms}"))
    }

    /// Removes a driver function.
    pub fn hide(self, call: &str) -> Self {
        self.statement(format!("hide call={call}"))
    }

    /// Logs every driver call, for [`super::Outcome::calls`].
    pub fn log(mut self) -> Self {
        self.log = true;
        self
    }
}

impl Display for Sim {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.statements.join(";"))
    }
}

impl Device {
    pub fn sm(sm: u32) -> Self {
        Self(with("device".into(), "sm", sm))
    }

    /// The device's name is "Simulated " and then this.
    pub fn name(self, name: &str) -> Self {
        Self(with(self.0, "name", name))
    }

    pub fn memory(self, bytes: u64) -> Self {
        Self(with(self.0, "memory", bytes))
    }

    pub fn no_concurrent_managed(self) -> Self {
        Self(self.0 + " no_concurrent_managed")
    }

    pub fn integrated(self) -> Self {
        Self(self.0 + " integrated")
    }

    pub fn no_peer_access(self) -> Self {
        Self(self.0 + " no_peer_access")
    }

    /// What NVML reports as the volatile total of uncorrected errors.
    pub fn ecc_errors(self, count: u64) -> Self {
        Self(with(self.0, "ecc_errors", count))
    }

    /// NVML reports that the GPU is lost.
    pub fn lost(self) -> Self {
        Self(self.0 + " lost")
    }

    pub fn exclusive(self) -> Self {
        Self(self.0 + " exclusive")
    }

    pub fn mig(self) -> Self {
        Self(self.0 + " mig")
    }

    /// The UUID of the device at a physical index, as `GPU-…`.
    pub fn uuid(index: u8) -> String {
        format!("GPU-513d9a{index:02x}-7369-6d75-6c61-746564677075")
    }
}

impl Fault {
    /// Error 700 in the first launch of a kernel whose mangled name contains `part`.
    pub fn kernel(part: &str) -> Self {
        Self(with("fault".into(), "kernel", part))
    }

    /// Error 700 in the first asynchronous copy.
    pub fn copy() -> Self {
        Self("fault copy".into())
    }

    /// Counts from 1, in each process, graph replays included.
    pub fn nth(self, nth: u64) -> Self {
        Self(with(self.0, "nth", nth))
    }

    pub fn code(self, code: i32) -> Self {
        Self(with(self.0, "code", code))
    }

    /// What the device prints to stderr, during a synchronise.
    pub fn text(self, text: &str) -> Self {
        Self(with(self.0, "text", text))
    }

    /// Counts only launches whose argument at `index` starts with this 32-bit value.
    pub fn when_argument(self, index: usize, value: u32) -> Self {
        Self(with(with(self.0, "argument", index), "equals", value))
    }

    /// Applies only in processes with this variable, such as `RANK` = `2`.
    pub fn when_env(self, name: &str, value: &str) -> Self {
        Self(with(self.0, "when", format!("{name}={value}")))
    }

    /// The line that a core dump gives, for a kernel that was not loaded from a bare cubin.
    pub fn at_source(self, file: &str, line: u32) -> Self {
        Self(with(with(self.0, "file", file), "line", line))
    }

    /// After a core dump, the driver raises this signal and does not call `abort`.
    pub fn end_signal(self, signal: i32) -> Self {
        Self(with(self.0, "end_signal", signal))
    }

    /// Shows after this long even if nothing waits.
    pub fn after_ms(self, millis: u64) -> Self {
        Self(with(self.0, "after_ms", millis))
    }

    /// Shows after this many further driver calls even if nothing waits.
    pub fn after_calls(self, calls: u64) -> Self {
        Self(with(self.0, "after_calls", calls))
    }
}

impl Kernel {
    /// Describes the kernels whose mangled name contains `part`.
    pub fn named(part: &str) -> Self {
        Self(with("kernel".into(), "name", part))
    }

    pub fn takes_ms(self, millis: impl Into<f64>) -> Self {
        Self(with(self.0, "ms", millis.into()))
    }

    /// Runs until a kernel whose name contains `peer` is launched, on any stream or device.
    /// Kernels that are their own peers finish in pairs.
    pub fn spins_until(self, peer: &str) -> Self {
        Self(with(self.0, "spins_until", peer))
    }

    /// Outlasts any number of queries, and ends once a call has blocked.
    pub fn runs_until_a_call_blocks(self) -> Self {
        Self(self.0 + " until_blocked")
    }

    pub fn never_finishes(self) -> Self {
        Self(self.0 + " forever")
    }

    pub fn registers(self, count: u32) -> Self {
        Self(with(self.0, "registers", count))
    }

    pub fn static_shared_bytes(self, bytes: u32) -> Self {
        Self(with(self.0, "shared", bytes))
    }

    /// The size of each parameter. Only kernels in PTX text have a layout without this.
    pub fn parameters(self, sizes: &[usize]) -> Self {
        let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
        Self(with(self.0, "params", sizes.join(",")))
    }

    /// Applies only in processes with this variable.
    pub fn when_env(self, name: &str, value: &str) -> Self {
        Self(with(self.0, "when", format!("{name}={value}")))
    }
}
