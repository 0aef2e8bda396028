//! Who made a call: the Python frames, and the native ones.

pub mod autograd;
pub mod native;
pub mod python;
