//! A stand-in `libcudart.so.13`. NVIDIA's refuses any driver but NVIDIA's, so current frameworks
//! run on this one, which reaches the driver in the same ways.

// Entry points keep NVIDIA's names and argument lists.
#![allow(non_snake_case, clippy::too_many_arguments)]

#[macro_use]
mod driver;
#[macro_use]
mod entry;

mod device;
mod kernel;
mod memory;
mod stream;

mod prelude {
    pub use sim_common::abi::*;
    pub use sim_common::codes::*;

    pub const VERSION: i32 = 13000;
    pub const INVALID_CONFIGURATION: i32 = 9;
    pub const INVALID_SYMBOL: i32 = 13;
    pub const INSUFFICIENT_DRIVER: i32 = 35;
    pub const CALL_REQUIRES_NEWER_DRIVER: i32 = 36;
    pub const INVALID_DEVICE_FUNCTION: i32 = 98;
}
