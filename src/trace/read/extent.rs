//! Finds the stretches of JSON in a text, in one pass, and holds them to the limits.

use std::ops::Range;

use super::{Error, MOST_NESTING, MOST_RECORDS};

pub struct Extent {
    /// From an opening bracket to its match, or to where the text stops being JSON.
    pub range: Range<usize>,
    /// The file or the Markdown fence ended first.
    pub cut: bool,
}

pub fn all(text: &str) -> impl Iterator<Item = Result<Extent, Error>> {
    let (mut done, mut records) = (0, 0);
    std::iter::from_fn(move || {
        let start = loop {
            let at = done + text[done..].find(['{', '['])?;
            done = at + 1;
            // A list of traces is entered, not skipped, and prose has brackets of its own.
            let opener = if text[at..].starts_with('{') {
                '"'
            } else {
                '['
            };
            if text[done..].trim_start().starts_with(opener) {
                break at;
            }
        };
        let extent = scan(text, start, &mut records);
        done = extent
            .as_ref()
            .map_or(text.len(), |extent| extent.range.end);
        Some(extent)
    })
}

fn scan(text: &str, start: usize, records: &mut usize) -> Result<Extent, Error> {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    let ended = |end, cut| {
        Ok(Extent {
            range: start..end,
            cut,
        })
    };
    for (at, byte) in (start..).zip(text[start..].bytes()) {
        match byte {
            b'\n' | b'\r' if in_string => return ended(at, nothing_follows(&text[at..])),
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => {
                depth += 1;
                *records += usize::from(byte == b'{');
                if depth > MOST_NESTING {
                    return Err(Error::TooDeep);
                }
                if *records > MOST_RECORDS {
                    return Err(Error::TooManyRecords);
                }
            }
            b'}' | b']' if depth == 1 => return ended(at + 1, false),
            b'}' | b']' => depth -= 1,
            _ if byte.is_ascii_whitespace()
                || byte.is_ascii_digit()
                || b",:+-.Etruefalsn".contains(&byte) => {}
            _ => return ended(at, nothing_follows(&text[at..])),
        }
    }
    ended(text.len(), true)
}

fn nothing_follows(rest: &str) -> bool {
    let rest = rest.trim_start();
    rest.is_empty() || rest.starts_with(['`', '~', '\0'])
}
