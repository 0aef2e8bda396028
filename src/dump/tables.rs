//! A dump's tables, and how they hang together: each belongs to one row of another.

use object::elf::{SHT_LOUSER, SHT_NOBITS, SHT_NULL, SHT_STRTAB};

use super::elf::{Elf, Section};
use super::{Error, limits};

/// Names repeat in a dump, so sections are told by type. These count from `SHT_LOUSER`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// With the addresses at which it was loaded.
    Cubin = 7,
    CallStack = 8,
    Devices = 9,
    Contexts = 10,
    Multiprocessors = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
    Modules = 16,
    Metadata = 22,
}

/// Those that are searched, with the size of a row when it was introduced. Rows only grow.
const TABLES: [(Kind, u32); 10] = [
    (Kind::CallStack, 24),
    (Kind::Devices, 72),
    (Kind::Contexts, 40),
    (Kind::Multiprocessors, 8),
    (Kind::Grids, 104),
    (Kind::Blocks, 24),
    (Kind::Warps, 32),
    (Kind::Lanes, 48),
    (Kind::Modules, 8),
    (Kind::Metadata, 32),
];

impl Kind {
    fn is(self, section: &Section) -> bool {
        section.kind == SHT_LOUSER + self as u32
    }
}

pub struct Tables<'a> {
    pub elf: Elf<'a>,
    /// Without the call stacks, since every thread has one.
    sections: Vec<Section>,
}

impl<'a> Tables<'a> {
    /// Also checks that every section is whole, so that a cut dump is never half believed.
    pub fn index(elf: Elf<'a>) -> Result<Self, Error> {
        let mut sections = Vec::new();
        elf.find(|section| {
            if !matches!(section.kind, SHT_NULL | SHT_NOBITS) {
                elf.require(section.offset, section.size)?;
            }
            let table = TABLES.iter().find(|(kind, _)| kind.is(section));
            if let Some(&(_, least)) = table.filter(|_| section.size > 0)
                && (section.row_bytes < least || section.size % u64::from(section.row_bytes) != 0)
            {
                return Err(Error::Damaged("a table's rows have an impossible size"));
            }
            if Kind::Cubin.is(section) || (table.is_some() && !Kind::CallStack.is(section)) {
                sections.push(*section);
            }
            match sections.len() as u64 > limits::TABLES {
                true => Err(Error::TooLarge("tables", limits::TABLES)),
                false => Ok(false),
            }
        })?;
        let tables = Self { elf, sections };
        if tables.of_kind(Kind::Devices).next().is_none() {
            return Err(Error::Damaged("it has no table of devices"));
        }
        Ok(tables)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(move |section| kind.is(section))
    }

    pub fn rows(&self, table: &Section) -> Result<Rows, Error> {
        Ok(Rows {
            bytes: self.elf.contents(table)?,
            row_bytes: table.row_bytes.max(1) as usize,
        })
    }

    /// The table that holds the row that `section` belongs to, which must be of this kind.
    pub fn parent(&self, section: &Section, kind: Kind) -> Result<&Section, Error> {
        let place = self
            .sections
            .binary_search_by_key(&section.link, |table| table.index);
        let parent = place.ok().map(|place| &self.sections[place]);
        parent.filter(|parent| kind.is(parent)).ok_or(ORPHAN)
    }

    /// The row that `section` belongs to, and its table.
    pub fn owner(&self, section: &Section, kind: Kind) -> Result<(Rows, &Section), Error> {
        let parent = self.parent(section, kind)?;
        let size = u64::from(parent.row_bytes);
        let offset = size * u64::from(section.info);
        if size == 0 || offset + size > parent.size {
            return Err(ORPHAN);
        }
        let row = Section {
            offset: parent.offset + offset,
            size,
            ..*parent
        };
        Ok((self.rows(&row)?, parent))
    }

    /// The call stack of row `lane` of a table of lanes.
    pub fn call_stack(&self, lanes: &Section, lane: usize) -> Result<Option<Section>, Error> {
        self.elf.find(|section| {
            Ok(Kind::CallStack.is(section)
                && section.link == lanes.index
                && section.info as usize == lane)
        })
    }

    /// What a row's text field holds.
    pub fn text(&self, offset: u64) -> Result<String, Error> {
        match self.elf.named(SHT_STRTAB, ".strtab")? {
            Some(strings) => self.elf.text(&strings, offset),
            None => Ok(String::new()),
        }
    }
}

const ORPHAN: Error = Error::Damaged("a table belongs to a row that does not exist");

pub struct Rows {
    bytes: Vec<u8>,
    row_bytes: usize,
}

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.bytes.chunks_exact(self.row_bytes).map(Row)
    }

    pub fn first(&self) -> Row<'_> {
        self.iter().next().unwrap_or(Row(&[]))
    }
}

/// Fields are read by their offset. One that an older driver's row is too short for reads as 0,
/// which every such field uses for "none".
#[derive(Clone, Copy)]
pub struct Row<'a>(&'a [u8]);

impl Row<'_> {
    pub fn u32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.field(at))
    }

    pub fn u64(self, at: usize) -> u64 {
        u64::from_le_bytes(self.field(at))
    }

    pub fn xyz(self, at: usize) -> [u32; 3] {
        [self.u32(at), self.u32(at + 4), self.u32(at + 8)]
    }

    fn field<const WIDTH: usize>(self, at: usize) -> [u8; WIDTH] {
        let field = self.0.get(at..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; WIDTH])
    }
}
