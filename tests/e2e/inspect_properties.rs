//! Seeded property tests of the fatbin, ELF and mask readers.

use std::collections::{BTreeMap, BTreeSet};

use cudatrace::cuda::Target;
use cudatrace::cuda::mask::{self, Entry};
use cudatrace::fatbin;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::inspect_samples as samples;

fn targets() -> impl Strategy<Value = String> {
    vec("(sm|compute)_1?[1-9][0-9][af]?", 1..6).prop_map(|targets| targets.join(" "))
}

fn ascending(targets: &str) -> Vec<Target> {
    let set: BTreeSet<_> = targets
        .split(' ')
        .map(|text| text.parse().unwrap())
        .collect();
    set.into_iter().collect()
}

/// A fatbin, a library, or an archive of a library.
fn file() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        targets().prop_map(|targets| samples::fatbin(&targets)),
        targets().prop_map(|targets| samples::library(&[&targets, "sm_70"])),
        targets().prop_map(|targets| samples::archive(&[samples::library(&[&targets])])),
    ]
}

fn entry() -> impl Strategy<Value = Entry> {
    prop_oneof![
        any::<u32>().prop_map(Entry::Index),
        "GPU-[0-9a-f-]{1,36}".prop_map(Entry::Gpu),
        "MIG-[0-9a-f/]{1,36}".prop_map(Entry::Mig),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(86),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_image_gives_its_targets_whatever_follows(targets in targets(), after in vec(any::<u8>(), 0..99)) {
        let memory = [samples::fatbin(&targets), after].concat();
        let found = fatbin::image_targets(memory.as_slice()).unwrap();
        prop_assert_eq!(found.targets, ascending(&targets));
    }

    #[test]
    fn a_library_gives_each_fatbin(fatbins in vec((targets(), 1..4_u64, 0..600_usize), 1..8)) {
        let (mut section, mut expected) = (Vec::new(), BTreeMap::new());
        for (targets, count, padding) in &fatbins {
            section.extend(samples::fatbin(targets).repeat(*count as usize));
            section.resize(section.len() + padding, 0);
            *expected.entry(ascending(targets)).or_insert(0) += count;
        }
        let file = samples::elf(&[(".nv_fatbin.other", samples::fatbin("sm_30")), (".nv_fatbin", section)]);
        let groups = fatbin::contents(file.as_slice()).unwrap().kernels.to_vec();
        prop_assert!(groups.is_sorted_by(|one, next| one.count >= next.count));
        let found: BTreeMap<_, _> = groups.into_iter().map(|it| (it.targets, it.count)).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn a_cut_file_is_refused(file in file(), cut in any::<Index>()) {
        // An archive's first 8 bytes are an empty archive, and its last may be padding.
        let length = 9 + cut.index(file.len() - 10);
        prop_assert!(matches!(fatbin::contents(&file[..length]), Err(fatbin::Error::Cut(_))));
    }

    #[test]
    fn damage_gives_an_error_or_possible_targets(
        mut file in file(),
        changes in vec((any::<Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()], 1..9_usize), 1..4),
    ) {
        for (at, byte, width) in changes {
            let at = at.index(file.len());
            file.iter_mut().skip(at).take(width).for_each(|old| *old = byte);
        }
        let _ = fatbin::links(file.as_slice());
        let whole = fatbin::contents(file.as_slice()).map(|found| found.kernels.to_vec());
        let image = fatbin::image_targets(file.as_slice());
        for group in whole.into_iter().flatten().chain(image) {
            prop_assert!(group.targets.is_sorted());
            prop_assert!(group.targets.iter().all(|it| (10..1000).contains(&it.capability.0)));
        }
    }

    #[test]
    fn ptx_is_read_wherever_its_target_falls(comment in 980..1030_usize) {
        let text = format!("/*{}*/.version 8.7\n.target sm_100a\n", "x".repeat(comment));
        let found = fatbin::image_targets(text.as_bytes()).unwrap();
        prop_assert_eq!(found.targets, ascending("compute_100a"));
    }

    #[test]
    fn a_mask_is_read_up_to_its_first_bad_entry(entries in vec(entry(), 0..6), bad in "[a-z\"-][a-z0-9;]{0,5}", rest in ".*") {
        let good: String = entries.iter().map(|entry| format!("{entry}, ")).collect();
        let mask = mask::parse(&good);
        prop_assert_eq!((&mask.entries, mask.unreadable), (&entries, None));
        let mask = mask::parse(&format!("{good}{bad},{rest}"));
        prop_assert_eq!((mask.entries, mask.unreadable), (entries, Some(bad)));
    }
}
