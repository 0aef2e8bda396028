//! Recognises a Tegra board, such as a Jetson, without asking the driver.

use std::fs;
use std::path::Path;

/// The driver's folder is no sign: Debian also has a `/usr/lib/aarch64-linux-gnu/nvidia`.
const MARKERS: [&str; 4] = [
    "etc/nv_tegra_release",
    "dev/nvmap",
    "dev/nvgpu",
    "dev/nvhost-ctrl-gpu",
];

/// A container that was given no GPU has none of the files, but still has the board's kernel.
pub fn is_board(root: &Path) -> bool {
    MARKERS.iter().any(|marker| root.join(marker).exists())
        || fs::read_to_string(root.join("proc/sys/kernel/osrelease"))
            .is_ok_and(|release| release.contains("-tegra"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_is_known_by_its_files_or_its_kernel() {
        for (file, text, expected) in [
            ("etc/nv_tegra_release", "", true),
            ("dev/nvgpu/igpu0/ctrl", "", true),
            ("proc/sys/kernel/osrelease", "5.15.185-tegra\n", true),
            ("proc/sys/kernel/osrelease", "6.11.0-1016-nvidia\n", false),
            ("usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1", "", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            assert_eq!(is_board(root.path()), expected, "{file}: {text}");
        }
    }
}
