//! The sections of a dump, or of a cubin inside one.
//!
//! The section table of a dump can be larger than everything else that is read, so it is streamed.

use std::cell::Cell;

use object::elf::FileHeader64;
use object::{LittleEndian as LE, Pod, pod};

use super::{Error, limits};
use crate::fatbin::Source;
use crate::fatbin::elf::{self, SECTION_BYTES, SECTIONS_AT_ONCE};
pub use crate::fatbin::elf::{Section, structures};

/// A source that refuses to be read without end.
pub struct Metered<'a> {
    source: &'a dyn Source,
    bytes_read: Cell<u64>,
}

impl<'a> Metered<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self {
            source,
            bytes_read: Cell::new(0),
        }
    }

    pub fn fill(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        self.bytes_read
            .set(self.bytes_read.get() + into.len() as u64);
        if self.bytes_read.get() > limits::BYTES_READ {
            return Err(Error::TooLarge(
                "MiB of tables and symbols",
                limits::BYTES_READ >> 20,
            ));
        }
        match self.source.read_at(offset, into)? == into.len() {
            true => Ok(()),
            false => Err(Error::Cut),
        }
    }
}

pub struct Elf<'a> {
    source: &'a Metered<'a>,
    start: u64,
    length: u64,
    table_offset: u64,
    count: u64,
    names_index: u32,
}

impl<'a> Elf<'a> {
    pub fn open(source: &'a Metered<'a>, start: u64, length: u64) -> Result<Self, Error> {
        let mut file = Self {
            source,
            start,
            length,
            table_offset: 0,
            count: 0,
            names_index: 0,
        };
        let header: FileHeader64<LE> = file.structure(0)?;
        if !pod::bytes_of(&header).starts_with(elf::IDENTITY) {
            return Err(Error::Damaged(
                "an ELF header is not 64-bit and little-endian",
            ));
        }
        file.table_offset = header.e_shoff.get(LE);
        // A writer that fills the header in last leaves this when it is stopped.
        if file.table_offset == 0 {
            return Err(file.overrun());
        }
        if u64::from(header.e_shentsize.get(LE)) != SECTION_BYTES {
            return Err(Error::Damaged(
                "its section headers have an impossible size",
            ));
        }
        // Numbers too large for the file's header are kept in the first section's.
        let first = Section::of(0, &file.structure(file.table_offset)?);
        file.count = match header.e_shnum.get(LE) {
            0 => first.size,
            count => count.into(),
        };
        file.names_index = elf::names_index(&header, &first);
        if file.count > limits::SECTIONS {
            return Err(Error::TooLarge("sections", limits::SECTIONS));
        }
        file.require(file.table_offset, file.count * SECTION_BYTES)?;
        Ok(file)
    }

    /// The ELF file that a section holds.
    pub fn inner(&self, section: &Section) -> Result<Self, Error> {
        self.require(section.offset, section.size)?;
        Self::open(self.source, self.start + section.offset, section.size)
    }

    /// Fails unless these bytes lie within the file.
    pub fn require(&self, offset: u64, size: u64) -> Result<(), Error> {
        match offset.checked_add(size) {
            Some(end) if end <= self.length => Ok(()),
            _ => Err(self.overrun()),
        }
    }

    fn overrun(&self) -> Error {
        match self.start {
            0 => Error::Cut,
            _ => Error::Damaged("a cubin in it is incomplete"),
        }
    }

    fn bytes(&self, offset: u64, size: u64) -> Result<Vec<u8>, Error> {
        self.require(offset, size)?;
        if size > limits::PART_BYTES {
            return Err(Error::TooLarge(
                "MiB for one table",
                limits::PART_BYTES >> 20,
            ));
        }
        let mut bytes = vec![0; size as usize];
        self.source.fill(self.start + offset, &mut bytes)?;
        Ok(bytes)
    }

    fn structure<T: Pod>(&self, offset: u64) -> Result<T, Error> {
        let bytes = self.bytes(offset, size_of::<T>() as u64)?;
        structures(&bytes).first().copied().ok_or(Error::Cut)
    }

    pub fn contents(&self, section: &Section) -> Result<Vec<u8>, Error> {
        self.bytes(section.offset, section.size)
    }

    pub fn section(&self, index: u32) -> Result<Section, Error> {
        let index = u64::from(index);
        if index >= self.count {
            return Err(Error::Damaged(
                "it refers to a section that it does not have",
            ));
        }
        let header = self.structure(self.table_offset + index * SECTION_BYTES)?;
        Ok(Section::of(index, &header))
    }

    /// Visits the sections in order, until `visit` accepts one.
    pub fn find(
        &self,
        mut visit: impl FnMut(&Section) -> Result<bool, Error>,
    ) -> Result<Option<Section>, Error> {
        for first in (0..self.count).step_by(SECTIONS_AT_ONCE as usize) {
            let size = SECTIONS_AT_ONCE.min(self.count - first) * SECTION_BYTES;
            let bytes = self.bytes(self.table_offset + first * SECTION_BYTES, size)?;
            for section in elf::sections_in(&bytes, first) {
                if visit(&section)? {
                    return Ok(Some(section));
                }
            }
        }
        Ok(None)
    }

    /// The first section of this kind and name.
    pub fn named(&self, kind: u32, name: &str) -> Result<Option<Section>, Error> {
        let names = self.section(self.names_index)?;
        let expected = [name.as_bytes(), &[0]].concat();
        self.find(|section| {
            Ok(section.kind == kind
                && self.part_of(&names, section.name.into(), expected.len())? == expected)
        })
    }

    /// The text at `offset` in a string table. It is empty if the table is shorter.
    pub fn text(&self, strings: &Section, offset: u64) -> Result<String, Error> {
        Ok(elf::text(&self.part_of(
            strings,
            offset,
            limits::NAME_BYTES,
        )?))
    }

    fn part_of(&self, section: &Section, offset: u64, most: usize) -> Result<Vec<u8>, Error> {
        self.require(section.offset, section.size)?;
        let offset = offset.min(section.size);
        self.bytes(
            section.offset + offset,
            (section.size - offset).min(most as u64),
        )
    }
}
