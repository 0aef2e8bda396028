//! A cubin: an ELF file of machine code for one GPU.

use super::elf::Elf;
use super::source::Header;
use super::{Error, container};
use crate::cuda::{CodeKind, Suffix, Target};
use crate::trace::FatbinGroup;

/// From this version of the ELF ABI on, the GPU is in the second byte of the flags, not the first.
const NEW_ABI: u8 = 8;
const OLD_FLAG_ARCHITECTURE: u32 = 0x800;
const NEW_FLAG_ARCHITECTURE: u32 = 0x8;

/// The header does not record an `f`, and such a cubin runs just where a plain one does.
pub fn targets(elf: &Elf) -> Result<FatbinGroup, Error> {
    if !elf.is_cubin() {
        return Err(Error::NotCuda);
    }
    let flags = elf.header.e_flags.get(object::LittleEndian);
    let (number, specific) = if elf.header.e_ident.abi_version < NEW_ABI {
        (flags & 0xff, flags & OLD_FLAG_ARCHITECTURE != 0)
    } else {
        let specific = flags & NEW_FLAG_ARCHITECTURE != 0 || has_specific_attribute(elf)?;
        (flags >> 8 & 0xff, specific)
    };
    let capability = container::capability(number)?;
    // Suffixes began with sm_90a, and the flags had other uses before.
    let suffix = if specific && number >= 90 {
        Suffix::Architecture
    } else {
        Suffix::None
    };
    Ok(FatbinGroup {
        targets: vec![Target {
            capability,
            kind: CodeKind::Cubin,
            suffix,
        }],
        ptx_version: None,
        count: 1,
    })
}

/// CUDA 13 records the `a` among the attributes in `.nv.compat`. Each has a byte for its format,
/// a byte for its name, and two for its value, or for the length of a value that follows.
fn has_specific_attribute(elf: &Elf) -> Result<bool, Error> {
    const FORMAT_SIZED: u8 = 4;
    const ARCHITECTURE_SPECIFIC: u8 = 9;
    const MAX_ATTRIBUTES: usize = 256;

    let sections = elf.sections()?;
    let Some(section) = sections.named(".nv.compat").next() else {
        return Ok(false);
    };
    let mut at = 0;
    for _ in 0..MAX_ATTRIBUTES {
        if at >= section.size {
            break;
        }
        let attribute = Header::<4>::read(&elf.bytes_of(section), at, "its attributes")?;
        match attribute.0 {
            [FORMAT_SIZED, ..] => at += u64::from(attribute.u16(2)),
            [_, ARCHITECTURE_SPECIFIC, value, _] => return Ok(value != 0),
            _ => {}
        }
        at += 4;
    }
    Ok(false)
}
