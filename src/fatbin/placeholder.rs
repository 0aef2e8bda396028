//! Recognises the empty module that nvcc's link step adds.
//!
//! It is built for nvcc's default GPU unless the link step is told otherwise, so counting it would
//! make a file seem to cover a GPU that none of its kernels run on, and to miss the ones they do.

use std::io::Read;

use super::Source;
use super::elf::Elf;
use super::source::Header;

/// No empty module is larger, so nothing larger is ever decompressed.
const MAX_BYTES: u64 = 4096;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;

/// Whether the fatbin entry at this offset is a cubin with neither code nor data.
pub fn is_empty(source: &dyn Source, entry: u64) -> bool {
    let cubin = unpack(source, entry).unwrap_or_default();
    let sections = (Elf::open(&cubin.as_slice()).ok())
        .filter(Elf::is_cubin)
        .and_then(|elf| elf.sections().ok());
    let loaded = u64::from(object::elf::SHF_ALLOC);
    sections.is_some_and(|sections| {
        sections.named(".symtab").next().is_some()
            && (sections.all.iter()).all(|section| section.flags & loaded == 0 || section.size == 0)
    })
}

fn unpack(source: &dyn Source, entry: u64) -> Option<Vec<u8>> {
    let header = Header::<64>::read(source, entry, "a fatbin").ok()?;
    let compression = header.u64(40) & (FLAG_LZ4 | FLAG_ZSTD);
    let (length, plain_length) = match compression {
        0 => (header.u64(8), header.u64(8)),
        _ => (header.u32(16).into(), header.u64(56)),
    };
    if length.max(plain_length) > MAX_BYTES {
        return None;
    }
    let start = entry.checked_add(header.u32(4).into())?;
    let mut stored = vec![0; length as usize];
    source.read_at(start, &mut stored).ok()?;

    let mut plain = vec![0; plain_length as usize];
    match compression {
        0 => return Some(stored),
        FLAG_LZ4 => drop(lz4_flex::block::decompress_into(&stored, &mut plain).ok()?),
        _ => {
            // The decoder fills a window before it yields anything, and the frame sets its size,
            // unless the frame is a single segment with a length of at most two bytes.
            const SEGMENT_BITS: u8 = 0b1010_0000;
            const SHORT_SINGLE_SEGMENT: u8 = 0b0010_0000;
            if stored.get(4)? & SEGMENT_BITS != SHORT_SINGLE_SEGMENT {
                return None;
            }
            let mut decoder = ruzstd::decoding::StreamingDecoder::new(stored.as_slice()).ok()?;
            decoder.read_exact(&mut plain).ok()?;
        }
    }
    Some(plain)
}
