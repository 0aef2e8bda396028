//! Each symbol that the library exports replaces one in every traced process.

use std::collections::BTreeSet;

use crate::support::*;

const ALLOWED: &str = include_str!("exports.txt");

#[test]
fn the_library_exports_exactly_the_allowed_symbols() {
    let exports = exports_of(cudatrace_library());
    let exports: BTreeSet<_> = exports.keys().map(String::as_str).collect();
    let allowed: BTreeSet<_> = ALLOWED.split_whitespace().collect();
    let different: Vec<_> = exports.symmetric_difference(&allowed).collect();
    assert!(
        different.is_empty(),
        "only one of the library and exports.txt has {different:?}"
    );
}

#[test]
fn the_cli_exports_no_hook() {
    let exports = exports_of(cudatrace_binary());
    let mut hooks = ALLOWED.split_whitespace();
    assert_eq!(hooks.find(|hook| exports.contains_key(*hook)), None);
}
