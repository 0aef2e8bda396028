//! Writes a 64-bit little-endian ELF file for a GPU, section by section.

pub const STRING_TABLE: u32 = 3;
/// A dump's own section types count from here.
const USER_TYPES: u32 = 0x8000_0000;
/// From this count on, the number of sections is kept in the first section's header.
const RESERVED_INDICES: usize = 0xff00;

/// A structure under construction. A field that does not fit is one that its version lacks.
pub struct Row(pub Vec<u8>);

impl Row {
    pub fn bytes(mut self, at: usize, bytes: &[u8]) -> Self {
        if let Some(field) = self.0.get_mut(at..at + bytes.len()) {
            field.copy_from_slice(bytes);
        }
        self
    }

    pub fn u64(self, at: usize, value: u64) -> Self {
        self.bytes(at, &value.to_le_bytes())
    }

    pub fn u32s(self, at: usize, values: &[u32]) -> Self {
        let fields = (at..).step_by(4).zip(values);
        fields.fold(self, |row, (at, value)| row.bytes(at, &value.to_le_bytes()))
    }
}

/// The row of another table that a section belongs to.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub table: u32,
    pub row: u32,
}

impl Owner {
    pub const NONE: Self = Self { table: 0, row: 0 };

    pub fn row(self, row: u32) -> Self {
        Self { row, ..self }
    }
}

#[derive(Default)]
pub struct Section {
    name: u32,
    kind: u32,
    pub flags: u64,
    pub address: u64,
    offset: u64,
    size: u64,
    pub owner: Owner,
    pub row_bytes: u64,
}

pub struct Elf {
    header: Row,
    bytes: Vec<u8>,
    sections: Vec<Section>,
    names: Vec<u8>,
    strings: Vec<u8>,
}

impl Elf {
    /// The index of `.strtab`.
    pub const STRINGS: u32 = 2;

    pub fn core() -> Self {
        Self::new(4, 0)
    }

    pub fn cubin(sm: u32) -> Self {
        const WIDE_ADDRESSES: u32 = 0x500;
        Self::new(2, sm << 16 | WIDE_ADDRESSES | sm)
    }

    fn new(file_type: u8, flags: u32) -> Self {
        let header = Row(vec![0; 64])
            .bytes(0, b"\x7fELF\x02\x01\x01\x33\x07")
            .bytes(16, &[file_type, 0, 190, 0, 1])
            .u32s(48, &[flags, 64]);
        Self {
            header,
            bytes: vec![0; 64],
            // The two string tables are filled in last.
            sections: (0..3).map(|_| Section::default()).collect(),
            names: vec![0],
            strings: vec![0],
        }
    }

    /// Adds text to `.strtab`, and gives its offset.
    pub fn string(&mut self, text: &str) -> u64 {
        append(&mut self.strings, text).into()
    }

    pub fn section(&mut self, name: &str, kind: u32, bytes: &[u8]) -> &mut Section {
        let section = Section {
            name: append(&mut self.names, name),
            kind,
            offset: self.bytes.len() as u64,
            size: bytes.len() as u64,
            ..Section::default()
        };
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.sections.push(section);
        self.sections.last_mut().unwrap()
    }

    pub fn next_index(&self) -> u32 {
        self.sections.len() as u32
    }

    /// One of a dump's sections that has no rows.
    pub fn raw(&mut self, name: &str, kind: u32, owner: Owner, bytes: &[u8]) -> &mut Section {
        let section = self.section(name, USER_TYPES + kind, bytes);
        section.owner = owner;
        section
    }

    /// One of a dump's tables. Gives its first row.
    pub fn table(&mut self, name: &str, kind: u32, owner: Owner, rows: &[Row]) -> Owner {
        let table = self.next_index();
        let bytes: Vec<&[u8]> = rows.iter().map(|row| &row.0[..]).collect();
        // cuda-gdb divides by the size of a row, even in an empty table.
        let row_bytes = rows.first().map_or(256, |row| row.0.len() as u64);
        self.raw(name, kind, owner, &bytes.concat()).row_bytes = row_bytes;
        Owner { table, row: 0 }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let strings = std::mem::take(&mut self.strings);
        self.section(".strtab", STRING_TABLE, &strings);
        self.sections.swap_remove(Self::STRINGS as usize);
        let names = [&self.names[..], b".shstrtab\0"].concat();
        self.section(".shstrtab", STRING_TABLE, &names);
        self.sections.swap_remove(1);

        let mut count = self.sections.len();
        if count >= RESERVED_INDICES {
            self.sections[0].size = std::mem::take(&mut count) as u64;
        }
        let header = self
            .header
            .u64(40, self.bytes.len() as u64)
            .bytes(58, &[64, 0, count as u8, (count >> 8) as u8, 1, 0]);
        self.bytes[..64].copy_from_slice(&header.0);
        for section in &self.sections {
            let header = Row(vec![0; 64])
                .u32s(0, &[section.name, section.kind])
                .u64(8, section.flags)
                .u64(16, section.address)
                .u64(24, section.offset)
                .u64(32, section.size)
                .u32s(40, &[section.owner.table, section.owner.row])
                .u64(56, section.row_bytes);
            self.bytes.extend(header.0);
        }
        self.bytes
    }
}

pub fn append(strings: &mut Vec<u8>, text: &str) -> u32 {
    let offset = strings.len() as u32;
    strings.extend(text.bytes().chain([0]));
    offset
}
