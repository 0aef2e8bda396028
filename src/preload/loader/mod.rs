//! Gets between callers and CUDA, however they find it: by linking, `dlsym` or `cuGetProcAddress`.

pub mod arrival;
mod dlclose;
pub mod dlsym;
pub mod object;
pub mod resolve;
pub mod wrap;
