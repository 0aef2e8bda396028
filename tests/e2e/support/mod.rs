//! Runs real programs on the simulated driver, traced or not.
//!
//! ```ignore
//! use crate::support::*;
//!
//! let job = Host::new("train.c").driver().job().arg("3").sim(
//!     Sim::new().device(Device::sm(86)).fault(Fault::kernel("scale").nth(2).code(710)).log(),
//! );
//! let run = job.preloaded(); // or .untraced(), or .under_run(&["--mode", "async"])
//! assert_eq!(run.code(), 1, "{run}");
//! assert_eq!(run.failure()["error"]["code"], 710);
//! assert_eq!(run.count("cuInit"), job.untraced().count("cuInit"));
//!
//! #[test]
//! #[ignore = "needs the rig"]
//! fn on_pytorch() {
//!     let Some(job) = rig::torch_1_11("torch_training_step.py") else { return };
//!     job.preloaded().assert_success();
//! }
//! ```
//!
//! - [`Host`] compiles C or C++, from `tests/hosts/` or inline. `cuda_api.h` there declares the API.
//! - [`Sim`] sets up the simulator, which is built on first use.
//! - [`Job`] is a command. Each run gets a new working folder, a clean environment and a time limit.
//! - [`Outcome`] is what a run left. Printing one shows its status and output.
//! - [`arm`] moves all of these to 64-bit Arm, under QEMU.
//! - [`dump`] writes GPU core dumps.
//! - [`rig`] makes jobs from the real software that `scripts/rig` installs.

pub mod arm;
mod build;
// The simulator's workspace formats it.
#[rustfmt::skip]
#[path = "../../sim/common/src/dump/mod.rs"]
pub mod dump;
mod host;
mod job;
mod modes;
mod outcome;
pub mod rig;
mod sim;
mod steps;
mod symbols;
mod time_outs;
mod trace;

pub use build::{
    cache, cudatrace_binary, cudatrace_library, output_of, python_binary, repository, simulator,
};
pub use host::Host;
pub use job::{Job, Running, Tracing};
pub use modes::{MODES, python_on_driver};
pub use outcome::{Call, Outcome, fit_schema, load_trace};
pub use sim::{BLOCKED, Device, Fault, Kernel, NOT_READY, Sim};
pub use steps::{small_runtime, steps};
pub use symbols::exports_of;
pub use time_outs::with_enough_time;
pub use trace::{exact_suspect, items, line_in, line_of, suspect_names, text};
