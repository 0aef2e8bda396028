//! What a wheel's files ask of the machine that runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Architecture, Object, ObjectSegment};

use crate::support::*;

/// They need glibc 2.17 at most, and the library shares the program's unwinder.
pub fn assert_portable(command: &Path, library: &Path) {
    for file in [command, library] {
        let needs = output_of(Command::new("readelf").arg("--version-info").arg(file));
        let minor = |rest: &str| {
            rest.split(['.', ' ', ')'])
                .next()
                .unwrap()
                .parse::<u32>()
                .unwrap()
        };
        let newest = needs.split("GLIBC_2.").skip(1).map(minor).max();
        assert!(newest.is_some_and(|newest| newest <= 17), "{needs}");
    }
    let bytes = fs::read(library).unwrap();
    let imports = object::File::parse(&*bytes).unwrap().imports().unwrap();
    assert!(imports.iter().any(|it| it.name() == b"_Unwind_Resume"));
}

#[test]
#[ignore = "scripts/test-arm runs it"]
fn for_arm_it_suits_old_glibc_and_pages_of_64_kib() {
    let command = arm::binary().expect("CUDATRACE_TEST_ARM names the wheel's command");
    assert_portable(command, cudatrace_library());
    for path in [command, cudatrace_library()] {
        let bytes = fs::read(path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        assert_eq!(file.architecture(), Architecture::Aarch64);
        let alignment = file.segments().map(|segment| segment.align()).min();
        assert_eq!(alignment, Some(64 << 10), "{}", path.display());
    }
}
