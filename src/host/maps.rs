//! A process's memory mappings, as `/proc` lists them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

pub struct Region<'a> {
    pub span: Range<usize>,
    /// Such as `r-xp`.
    pub rights: &'a [u8],
    pub file: Option<&'a OsStr>,
}

/// Empty where there is no `/proc`.
pub fn of_this_process() -> Vec<u8> {
    std::fs::read("/proc/self/maps").unwrap_or_default()
}

pub fn regions(maps: &[u8]) -> impl Iterator<Item = Region<'_>> {
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut words = line.split(|&byte| byte == b' ');
        let (start, end) = str::from_utf8(words.next()?).ok()?.split_once('-')?;
        Some(Region {
            span: address(start)?..address(end)?,
            rights: words.next()?,
            file: memchr::memchr(b'/', line).map(|at| OsStr::from_bytes(&line[at..])),
        })
    })
}
