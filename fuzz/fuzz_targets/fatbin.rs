//! Fatbins and PTX text, as an image in memory and as a file.
#![no_main]

use cudatrace::fatbin::{self, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let image = fatbin::image_targets(bytes);
    if let Ok(file) = fatbin::contents(bytes)
        && matches!(file.format, Format::Fatbin | Format::Ptx)
    {
        let image = image.expect("a readable file starts with a readable image");
        assert!(image.targets.is_sorted());
        let groups = file.kernels.to_vec();
        assert!(image.targets.is_empty() || groups.iter().any(|it| it.targets == image.targets));
    }
});
