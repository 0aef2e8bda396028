//! Who made a call: the Python frames, and the native ones.

mod loaded;
pub mod native;
pub mod python;
