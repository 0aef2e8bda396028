//! Values of `CUDA_VISIBLE_DEVICES`.
#![no_main]

use cudatrace::cuda::mask::{self, Entry};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mask = mask::parse(text);
    assert!(mask.unreadable.iter().all(|entry| text.contains(entry)));

    let written: Vec<_> = mask.entries.iter().map(Entry::to_string).collect();
    let again = mask::parse(&written.join(","));
    assert_eq!((again.entries, again.unreadable), (mask.entries, None));
});
