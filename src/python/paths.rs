//! What a frame's file name says about whose code it is.

/// Whether the file belongs to an installed package or the standard library.
pub fn is_installed(file: &str) -> bool {
    let folders = || file.split('/').rev().skip(1);
    file.starts_with("<frozen ")
        || folders().any(|folder| matches!(folder, "site-packages" | "dist-packages"))
        || folders().zip(folders().skip(1)).any(|(folder, parent)| {
            matches!(parent, "lib" | "lib64") && is_standard_library(folder)
        })
}

/// `python3.12`, `python3.14t` or `python312.zip`.
fn is_standard_library(folder: &str) -> bool {
    let Some(rest) = folder.strip_prefix("python3") else {
        return false;
    };
    let minor = rest.strip_suffix(".zip").or_else(|| rest.strip_prefix('.'));
    minor.is_some_and(|minor| minor.trim_end_matches('t').parse::<u8>().is_ok())
}

/// Whether a thread whose innermost frame is this one is waiting for PyTorch's backward threads.
pub fn waits_for_autograd(file: &str, function: &str) -> bool {
    matches!(function, "backward" | "grad" | "_engine_run_backward")
        && (file.ends_with("torch/autograd/__init__.py")
            || file.ends_with("torch/autograd/graph.py"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_and_the_standard_library_are_installed() {
        for file in [
            "/opt/env/lib/python3.8/site-packages/torch/nn/functional.py",
            "/usr/lib/python3/dist-packages/numpy/__init__.py",
            "/usr/lib64/python3.11/threading.py",
            "/opt/env/lib/python3.14t/concurrent/futures/thread.py",
            "/opt/env/lib/python312.zip/runpy.py",
            "<frozen importlib._bootstrap>",
        ] {
            assert!(is_installed(file), "{file}");
        }
    }

    #[test]
    fn the_users_files_are_not() {
        for file in [
            "train.py",
            "<string>",
            "/srv/my-site-packages/train.py",
            "/srv/python3.11/train.py",
            "/srv/lib/python3-tools/train.py",
            "",
        ] {
            assert!(!is_installed(file), "{file}");
        }
    }
}
