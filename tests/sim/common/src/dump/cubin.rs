//! The code in a dump: a compiler's cubin at the address where it was loaded, or a stand-in.

use super::elf::{append, Elf, Owner, Row};

const PROGRAM_DATA: u32 = 1;
const SYMBOL_TABLE: u32 = 2;
const RELOCATIONS_WITH_ADDENDS: u32 = 4;
const RELOCATIONS: u32 = 9;
const IS_LOADED: u64 = 2;
const IS_CODE: u64 = 4;
const INSTRUCTION_BYTES: usize = 16;

/// A place in a stand-in's source.
#[derive(Clone, Debug)]
pub struct SourceLine {
    /// The inlined function that the line is in. It is ignored for the kernel's own line.
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone)]
pub struct Cubin {
    pub bytes: Vec<u8>,
}

/// A section's header.
#[derive(Clone, Copy)]
struct Section {
    header: usize,
    kind: u32,
    flags: u64,
    address: u64,
    offset: usize,
    size: usize,
    link: usize,
    info: usize,
}

impl Cubin {
    /// How long a stand-in's kernel is.
    pub const STAND_IN_BYTES: u64 = 0x400;

    /// Does what a driver does to a cubin that it loads at `base`: gives its sections and symbols
    /// their addresses, and writes those into its debug information.
    pub fn load(bytes: &[u8], base: u64) -> Self {
        let mut cubin = Self {
            bytes: bytes.to_vec(),
        };
        for section in cubin
            .sections()
            .into_iter()
            .filter(|section| section.flags & IS_LOADED != 0)
        {
            cubin.set(section.header + 16, base + section.offset as u64);
        }
        let (sections, symbols) = (cubin.sections(), cubin.symbols());
        for &symbol in &symbols {
            if let Some(section) = sections.get(cubin.number(symbol + 6, 2) as usize) {
                cubin.set(symbol + 8, cubin.number(symbol + 8, 8) + section.address);
            }
        }
        for table in &sections {
            let row_bytes = match table.kind {
                RELOCATIONS => 16,
                RELOCATIONS_WITH_ADDENDS => 24,
                _ => continue,
            };
            for row in (table.offset..table.offset + table.size).step_by(row_bytes) {
                const WHOLE_ADDRESS: u64 = 2;
                if cubin.number(row + 8, 4) == WHOLE_ADDRESS {
                    let place = sections[table.info].offset + cubin.number(row, 8) as usize;
                    let addend = cubin.number(if row_bytes == 16 { place } else { row + 16 }, 8);
                    let symbol = symbols[cubin.number(row + 12, 4) as usize];
                    cubin.set(place, cubin.number(symbol + 8, 8).wrapping_add(addend));
                }
            }
        }
        cubin
    }

    /// One kernel with no real instructions, for when there is no compiler's cubin. All of it is
    /// on `lines`: the kernel's own first, then each that was inlined into the one before.
    pub fn stand_in(kernel: &str, sm: u32, base: u64, lines: &[SourceLine]) -> Self {
        let mut elf = Elf::cubin(sm);
        let code = elf.next_index();
        let text = elf.section(
            &format!(".text.{kernel}"),
            PROGRAM_DATA,
            &[0; Self::STAND_IN_BYTES as usize],
        );
        (text.flags, text.address) = (IS_LOADED | IS_CODE, base);
        let (global_function, is_kernel) = (0x12, 0x10);
        let symbol = Row(vec![0; 48])
            .u32s(24, &[elf.string(kernel) as u32])
            .bytes(28, &[global_function, is_kernel, code as u8])
            .u64(32, base)
            .u64(40, Self::STAND_IN_BYTES);
        let symbols = elf.section(".symtab", SYMBOL_TABLE, &symbol.0);
        (symbols.owner, symbols.row_bytes) = (
            Owner {
                table: Elf::STRINGS,
                row: 1,
            },
            24,
        );
        if !lines.is_empty() {
            let (table, names) = line_table(base, lines);
            elf.section(".debug_line", PROGRAM_DATA, &table);
            elf.section(".debug_str", PROGRAM_DATA, &names);
        }
        Self {
            bytes: elf.finish(),
        }
    }

    pub fn address_of(&self, function: &str) -> Option<u64> {
        Some(self.number(self.symbol(function)? + 8, 8))
    }

    /// The address of a function's first load from global memory or store to it.
    pub fn first_global_access(&self, function: &str) -> Option<u64> {
        const OPCODES: [u64; 4] = [0x381, 0x386, 0x981, 0x986];
        let symbol = self.symbol(function)?;
        let section = self.sections()[self.number(symbol + 6, 2) as usize];
        let start = self.number(symbol + 8, 8);
        let mut addresses = (start..start + self.number(symbol + 16, 8)).step_by(INSTRUCTION_BYTES);
        addresses.find(|address| {
            let instruction = section.offset + (address - section.address) as usize;
            OPCODES.contains(&(self.number(instruction, 2) & 0xfff))
        })
    }

    fn number(&self, at: usize, width: usize) -> u64 {
        let bytes = self.bytes[at..at + width].iter().rev();
        bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn set(&mut self, at: usize, value: u64) {
        self.bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }

    fn sections(&self) -> Vec<Section> {
        let headers = (self.number(40, 8) as usize..).step_by(64);
        let section = |header| Section {
            header,
            kind: self.number(header + 4, 4) as u32,
            flags: self.number(header + 8, 8),
            address: self.number(header + 16, 8),
            offset: self.number(header + 24, 8) as usize,
            size: self.number(header + 32, 8) as usize,
            link: self.number(header + 40, 4) as usize,
            info: self.number(header + 44, 4) as usize,
        };
        headers
            .take(self.number(60, 2) as usize)
            .map(section)
            .collect()
    }

    fn symbol_table(&self) -> Section {
        let table = self
            .sections()
            .into_iter()
            .find(|section| section.kind == SYMBOL_TABLE);
        table.expect("a cubin has symbols")
    }

    /// Where each symbol is.
    fn symbols(&self) -> Vec<usize> {
        let table = self.symbol_table();
        (table.offset..table.offset + table.size)
            .step_by(24)
            .collect()
    }

    fn symbol(&self, name: &str) -> Option<usize> {
        let names = self.sections()[self.symbol_table().link].offset;
        let name = format!("{name}\0");
        self.symbols().into_iter().find(|&symbol| {
            self.bytes[names + self.number(symbol, 4) as usize..].starts_with(name.as_bytes())
        })
    }
}

/// A number of fixed width in LEB128, which reads the same signed or unsigned.
fn leb128(value: i64) -> [u8; 5] {
    std::array::from_fn(|index| {
        (value >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 }
    })
}

/// `.debug_line` and `.debug_str`, as nvcc writes them.
fn line_table(base: u64, lines: &[SourceLine]) -> (Vec<u8>, Vec<u8>) {
    const COPY: u8 = 1;
    const ADVANCE_ADDRESS: u8 = 2;
    const ADVANCE_LINE: u8 = 3;
    const SET_FILE: u8 = 4;
    const SET_ADDRESS: [u8; 3] = [0, 9, 2];
    const INLINED_CALL: [u8; 3] = [0, 11, 0x90];
    const END_SEQUENCE: [u8; 3] = [0, 1, 1];

    let mut header = vec![1, 1, -5_i8 as u8, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0];
    let mut program = [&SET_ADDRESS[..], &base.to_le_bytes()].concat();
    let (mut names, mut previous) = (Vec::new(), 1);
    for (index, line) in (0..).zip(lines) {
        append(&mut header, &line.file);
        header.extend([0; 3]);
        program.extend(INLINED_CALL.into_iter().chain(leb128(index)));
        program.extend(leb128(append(&mut names, &line.function).into()));
        program.extend([SET_FILE].into_iter().chain(leb128(index + 1)));
        program.extend(
            [ADVANCE_LINE]
                .into_iter()
                .chain(leb128(i64::from(line.line) - previous)),
        );
        program.push(COPY);
        previous = line.line.into();
    }
    header.extend([0; 5]);
    program.extend(
        [ADVANCE_ADDRESS]
            .into_iter()
            .chain(leb128(Cubin::STAND_IN_BYTES as i64)),
    );
    program.extend(END_SEQUENCE);
    let start = Row(vec![0; 10])
        .u32s(0, &[(6 + header.len() + program.len()) as u32])
        .bytes(4, &[2])
        .u32s(6, &[header.len() as u32]);
    ([start.0, header, program].concat(), names)
}
