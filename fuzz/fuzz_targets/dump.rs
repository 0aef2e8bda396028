//! GPU core dumps.
#![no_main]

use cudatrace::dump::{self, limits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(dump) = dump::read(bytes, bytes.len() as u64) else {
        return;
    };
    assert!(dump.running.len() <= limits::FRAMES);
    if let Some(fault) = dump.fault {
        assert!(dump.running.is_empty() && fault.source_frames.len() <= limits::FRAMES);
        assert!(fault.thread.is_none() || fault.block.is_some());
    }
});
