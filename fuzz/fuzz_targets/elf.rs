//! Libraries, cubins and archives.
#![no_main]

use cudatrace::fatbin;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = fatbin::links(bytes);
    let _ = fatbin::image_targets(bytes);
    for group in fatbin::contents(bytes)
        .iter()
        .flat_map(|file| file.kernels.to_vec())
    {
        assert!(group.count > 0 && !group.targets.is_empty());
        assert!(group.targets.is_sorted_by(|one, next| one < next));
    }
});
