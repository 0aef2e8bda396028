//! PTX text, which opens with `.version` and `.target`.

use super::{Error, Source};
use crate::cuda::{CodeKind, Target, Version};
use crate::trace::FatbinGroup;

/// How far to look, in growing steps: only a long comment puts the directives past the first.
const READ_BYTES: [usize; 3] = [1 << 10, 1 << 15, 1 << 20];

pub fn targets(source: &dyn Source) -> Result<FatbinGroup, Error> {
    let mut is_ptx = false;
    for size in READ_BYTES {
        let mut bytes = vec![0; size];
        let length = source.read_at(0, &mut bytes)?;
        let text = decode(&bytes[..length]);
        let (text, complete) = match text.split_once('\0') {
            Some((text, _)) => (text, true),
            None => (text.as_str(), length < size),
        };
        let mut words = Words {
            rest: text,
            complete,
        };
        match words.next() {
            Some(".version") => is_ptx = true,
            Some(_) => break,
            None => {}
        }
        if let Some(code) = directives(words)? {
            return Ok(code);
        }
        if complete {
            break;
        }
    }
    Err(if is_ptx {
        Error::Cut("its PTX .target directive")
    } else {
        Error::NotCuda
    })
}

/// Reads what follows `.version`. Nothing if the words run out first.
fn directives(mut words: Words) -> Result<Option<FatbinGroup>, Error> {
    let (Some(version), Some(directive)) = (words.next(), words.next()) else {
        return Ok(None);
    };
    // Other assemblers have a `.version` too.
    let version: Version = version.parse().map_err(|_| Error::NotCuda)?;
    let missing = Error::Corrupt("its PTX has no readable .target after .version");
    if directive != ".target" {
        return Err(missing);
    }
    for word in words {
        if word.starts_with('.') {
            return Err(missing);
        }
        if let Ok(target) = word.parse::<Target>() {
            super::container::capability(target.capability.0)?;
            return Ok(Some(FatbinGroup {
                targets: vec![Target {
                    kind: CodeKind::Ptx,
                    ..target
                }],
                ptx_version: Some(version),
                count: 1,
            }));
        }
    }
    Ok(None)
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// The words of a text, without its comments.
struct Words<'a> {
    rest: &'a str,
    /// Otherwise the last word may be only the start of one, as `sm_10` is of `sm_100a`.
    complete: bool,
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let separates = |c: char| c.is_whitespace() || c == ',';
        loop {
            self.rest = self.rest.trim_start_matches(separates);
            let after_comment = if let Some(comment) = self.rest.strip_prefix("/*") {
                comment.split_once("*/")
            } else if self.rest.starts_with("//") || self.rest.starts_with('#') {
                self.rest.split_once(['\n', '\r'])
            } else {
                break;
            };
            self.rest = after_comment?.1;
        }
        let mut after_first = self.rest.char_indices().skip(1);
        let end = match after_first.find(|&(_, c)| separates(c) || c == '/') {
            Some((end, _)) => end,
            None if self.complete && !self.rest.is_empty() => self.rest.len(),
            None => return None,
        };
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        Some(word)
    }
}
