//! A static library: object files, each behind a header in text.

use super::elf::Elf;
use super::source::{Header, require_length};
use super::{Contents, Error, Format, Source, Window, library};

pub const MAGIC: &[u8] = b"!<arch>\n";

const HEADER_BYTES: usize = 60;
const MAX_MEMBERS: u64 = 1 << 20;

pub fn contents(source: &dyn Source) -> Result<Contents, Error> {
    let mut found = Contents::new(Format::Archive);
    let mut at = MAGIC.len() as u64;
    for _ in 0..=MAX_MEMBERS {
        if source.read_at(at, &mut [0])? == 0 {
            return Ok(found);
        }
        let header = Header::<HEADER_BYTES>::read(source, at, "an archive member's header")?;
        let start = at + HEADER_BYTES as u64;
        let length = member_length(&header)
            .ok_or(Error::Corrupt("an archive member's header is unreadable"))?;
        let member = Window {
            source,
            start,
            length,
        };
        match Elf::open(&member) {
            Ok(elf) => {
                let member = library::contents(&elf)?;
                found.kernels.merge(&member.kernels)?;
                found.placeholders.merge(&member.placeholders)?;
                found.link_inputs.merge(&member.link_inputs)?;
            }
            // The symbol index, the table of long names, or any other file.
            Err(Error::NotCuda | Error::Cut(_)) => {}
            Err(error) => return Err(error),
        }
        require_length(source, start + length, "an archive member")?;
        at = (start + length).next_multiple_of(2);
    }
    Err(Error::TooMany("archive members", MAX_MEMBERS))
}

fn member_length(header: &Header<HEADER_BYTES>) -> Option<u64> {
    let digits = header.0[48..].strip_suffix(b"`\n")?;
    str::from_utf8(digits).ok()?.trim().parse().ok()
}
