//! The section table of a 64-bit little-endian ELF file.
//!
//! The `object` crate wants input of known length that it can borrow from, which neither another
//! program's image in memory nor a deflated member of a wheel is.

use super::source::Header;
use super::{Error, Source, Window};

pub const MAGIC: &[u8] = b"\x7fELF";

const HEADER_BYTES: usize = 64;
const SECTION_BYTES: usize = 64;
const MAX_SECTIONS: u64 = 1 << 20;
const MAX_NAME_BYTES: u64 = 64 << 20;

pub struct Elf<'a> {
    pub source: &'a dyn Source,
    header: Header<HEADER_BYTES>,
}

pub struct Section {
    name: u32,
    pub kind: u32,
    pub flags: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

#[derive(Default)]
pub struct Sections {
    pub all: Vec<Section>,
    names: Vec<u8>,
}

impl Sections {
    /// Those with this name that have bytes in the file, which in a file of debug symbols none do.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Section> {
        self.all.iter().filter(move |section| {
            let stored = self.names.get(section.name as usize..).unwrap_or_default();
            let after = stored.strip_prefix(name.as_bytes()).and_then(<[u8]>::first);
            after == Some(&0) && section.kind != object::elf::SHT_NOBITS
        })
    }
}

impl<'a> Elf<'a> {
    pub fn open(source: &'a dyn Source) -> Result<Self, Error> {
        let identity = Header::<6>::read(source, 0, "its ELF header")?;
        if !identity.0.starts_with(MAGIC)
            || identity.0[4..] != [object::elf::ELFCLASS64, object::elf::ELFDATA2LSB]
        {
            return Err(Error::NotCuda);
        }
        let header = Header::read(source, 0, "its ELF header")?;
        Ok(Self { source, header })
    }

    pub fn is_cubin(&self) -> bool {
        const EM_CUDA: u16 = 190;
        self.machine() == EM_CUDA
    }

    pub fn machine(&self) -> u16 {
        self.header.u16(18)
    }

    pub fn abi_version(&self) -> u8 {
        self.header.0[8]
    }

    pub fn flags(&self) -> u32 {
        self.header.u32(48)
    }

    pub fn bytes_of(&self, section: &Section) -> Window<'a> {
        Window {
            source: self.source,
            start: section.offset,
            length: section.size,
        }
    }

    pub fn sections(&self) -> Result<Sections, Error> {
        if self.header.u64(40) == 0 {
            return Ok(Sections::default());
        }
        if usize::from(self.header.u16(58)) != SECTION_BYTES {
            return Err(Error::Corrupt(
                "its ELF section headers have an impossible size",
            ));
        }
        // Numbers too large for the file's header are kept in the first section's.
        let first = self.section(0)?;
        let count = match self.header.u16(60) {
            0 => first.size,
            count => count.into(),
        };
        let names_index = match self.header.u16(62) {
            object::elf::SHN_XINDEX => first.link,
            index => index.into(),
        };
        if count > MAX_SECTIONS {
            return Err(Error::TooMany("ELF sections", MAX_SECTIONS));
        }
        let all = (0..count)
            .map(|index| self.section(index))
            .collect::<Result<Vec<_>, _>>()?;
        let names = match all.get(names_index as usize) {
            _ if names_index == 0 => Vec::new(),
            Some(table) => self.names(table)?,
            None => return Err(Error::Corrupt("its ELF section names are missing")),
        };
        Ok(Sections { all, names })
    }

    fn section(&self, index: u64) -> Result<Section, Error> {
        let at = self
            .header
            .u64(40)
            .saturating_add(index * SECTION_BYTES as u64);
        let header = Header::<SECTION_BYTES>::read(self.source, at, "its ELF section table")?;
        Ok(Section {
            name: header.u32(0),
            kind: header.u32(4),
            flags: header.u64(8),
            offset: header.u64(24),
            size: header.u64(32),
            link: header.u32(40),
        })
    }

    fn names(&self, table: &Section) -> Result<Vec<u8>, Error> {
        if table.size > MAX_NAME_BYTES {
            return Err(Error::TooMany("bytes of ELF section names", MAX_NAME_BYTES));
        }
        let mut names = vec![0; table.size as usize];
        if self.source.read_at(table.offset, &mut names)? < names.len() {
            return Err(Error::Cut("its ELF section names"));
        }
        Ok(names)
    }
}
