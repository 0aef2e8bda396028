//! Turns a file's bytes into text, however it was saved.

use std::io::{self, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::{Error, MOST_BYTES};

const OTHER_PACKINGS: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "zip"),
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh9", "bzip2"),
];

pub fn text(input: impl Read) -> Result<String, Error> {
    let mut bytes = bounded(input, Error::Io)?;
    if bytes.starts_with(b"\x1f\x8b") {
        bytes = bounded(MultiGzDecoder::new(bytes.as_slice()), |error| {
            match error.kind() {
                ErrorKind::UnexpectedEof => Error::Cut,
                _ => Error::BadGzip(error),
            }
        })?;
    }
    if let Some((_, kind)) = OTHER_PACKINGS
        .iter()
        .find(|(magic, _)| bytes.starts_with(magic))
    {
        return Err(Error::Packed(kind));
    }
    let text = decode(bytes);
    if !text.contains("\n>") && !text.contains("\u{a0} ") && !text.contains("\n\u{a0}") {
        return Ok(text);
    }
    // Quoting a message puts `>` before each line, and web pages indent with no-break spaces.
    let lines = text.split_inclusive('\n');
    Ok(lines
        .map(|line| line.trim_start_matches(['>', ' ', '\u{a0}']))
        .collect())
}

fn bounded(input: impl Read, failed: fn(io::Error) -> Error) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    input
        .take(MOST_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(failed)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::TooLarge);
    }
    Ok(bytes)
}

/// Without a byte-order mark, the zeros around a first ASCII character tell the encoding.
fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units)
            .map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    };
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        units
            .map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    };
    match bytes.as_slice() {
        [0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, ..] => utf32(u32::from_be_bytes),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| mend(error.as_bytes())),
    }
}

/// Bytes that are no UTF-8 are taken as Latin-1, which is what old editors save.
fn mend(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    text
}
