//! The sections and symbols of a loaded object's file.
//!
//! Tables are read in pieces, not mapped: PyTorch's run to 100 MB, and mapped pages would count
//! towards the program's peak memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{self, Pod};

use super::memory;
use crate::preload::arch;

pub type Section = SectionHeader64<LE>;
pub type Segment = ProgramHeader64<LE>;
pub type Symbol = Sym64<LE>;

/// A whole number of symbols, and small enough for `malloc` not to map it.
const PIECE_SIZE: usize = 4096 * size_of::<Symbol>();
/// The most that is read at one go.
const LARGEST_READ: usize = 4 << 20;
const LONGEST_SYMBOL_NAME: usize = 8192;

pub struct ElfFile {
    file: File,
    header: FileHeader64<LE>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct SymbolTable<'a> {
    pub symbols: &'a Section,
    pub names: &'a Section,
}

impl ElfFile {
    pub fn open(path: &Path) -> Option<Self> {
        // The path may name something else by now, such as a pipe.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .ok()?;
        let header: FileHeader64<LE> = records(&file, 0, 1)?.pop()?;
        if header.e_ident.magic != elf::ELFMAG || header.e_machine.get(LE) != arch::ELF_MACHINE {
            return None;
        }
        let sections: Vec<Section> =
            records(&file, header.e_shoff.get(LE), header.e_shnum.get(LE).into())?;
        let section_names = sections
            .get(usize::from(header.e_shstrndx.get(LE)))
            .and_then(|names| {
                bytes(
                    &file,
                    names.sh_offset.get(LE),
                    names.sh_size.get(LE) as usize,
                )
            });
        Some(Self {
            file,
            header,
            sections,
            section_names: section_names.unwrap_or_default(),
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let text = self.section_names.get(section.sh_name.get(LE) as usize..);
            let rest = text.and_then(|text| text.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    /// `kind` is `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn symbol_table(&self, kind: u32) -> Option<SymbolTable<'_>> {
        let symbols = self
            .sections
            .iter()
            .find(|section| section.sh_type.get(LE) == kind)?;
        let names = self.sections.get(symbols.sh_link.get(LE) as usize)?;
        Some(SymbolTable { symbols, names })
    }

    /// The loadable segments.
    pub fn segments(&self) -> Vec<Segment> {
        let (offset, count) = (self.header.e_phoff.get(LE), self.header.e_phnum.get(LE));
        let mut segments: Vec<Segment> =
            records(&self.file, offset, count.into()).unwrap_or_default();
        segments.retain(|segment| segment.p_type.get(LE) == elf::PT_LOAD);
        segments
    }

    pub fn read(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        bytes(&self.file, offset, length)
    }

    /// Whether this is the file loaded at `bias`, and not one that has replaced it. The first page
    /// holds every segment's size, and the build id. Only bytes that `strip` leaves are compared.
    pub fn is_loaded_at(&self, bias: usize) -> bool {
        let Some(&first) = self.segments().first() else {
            return false;
        };
        let skipped = size_of::<FileHeader64<LE>>();
        let length = (first.p_filesz.get(LE) as usize)
            .min(arch::PAGE_SIZE)
            .saturating_sub(skipped);
        let address = bias
            .wrapping_add(first.p_vaddr.get(LE) as usize)
            .wrapping_add(skipped);
        self.read(first.p_offset.get(LE).wrapping_add(skipped as u64), length)
            .is_some_and(|on_disk| is_in_memory(&on_disk, address))
    }

    /// Visits a section in pieces, each with its offset. A piece starts `overlap` bytes before the
    /// end of the one before it. A section that runs past the end of the file is cut short.
    pub fn each_piece(
        &self,
        section: &Section,
        overlap: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) {
        let size = section.sh_size.get(LE) as usize;
        let mut buffer = vec![0; size.min(PIECE_SIZE + overlap)];
        for start in (0..size).step_by(PIECE_SIZE) {
            let piece = &mut buffer[..(size - start).min(PIECE_SIZE + overlap)];
            let offset = section.sh_offset.get(LE).saturating_add(start as u64);
            if self.file.read_exact_at(piece, offset).is_err() {
                return;
            }
            visit(start, piece);
        }
    }

    pub fn each_symbol(&self, table: SymbolTable, mut visit: impl FnMut(&Symbol)) {
        self.each_piece(table.symbols, 0, |_, piece| {
            pod::slice_from_all_bytes(piece)
                .unwrap_or_default()
                .iter()
                .for_each(&mut visit);
        });
    }

    pub fn symbol_name(&self, table: SymbolTable, symbol: &Symbol) -> Option<String> {
        let start = u64::from(symbol.st_name.get(LE));
        let length =
            (table.names.sh_size.get(LE).checked_sub(start)? as usize).min(LONGEST_SYMBOL_NAME);
        let text = self.read(table.names.sh_offset.get(LE).checked_add(start)?, length)?;
        let name = text
            .split(|&byte| byte == 0)
            .next()
            .filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

/// The addresses, before any load bias, of a function that the file defines.
pub fn function_extent(symbol: &Symbol) -> Option<Range<u64>> {
    let is_defined = symbol.st_type() == elf::STT_FUNC && symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
    let start = symbol.st_value.get(LE);
    is_defined.then(|| start..start.saturating_add(symbol.st_size.get(LE)))
}

pub fn is_in_memory(expected: &[u8], address: usize) -> bool {
    let mut found = vec![0; expected.len()];
    memory::read(address, &mut found) == found.len() && found == expected
}

fn bytes(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = (length <= LARGEST_READ).then(|| vec![0; length])?;
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

fn records<T: Pod>(file: &File, offset: u64, count: usize) -> Option<Vec<T>> {
    let bytes = bytes(file, offset, count * size_of::<T>())?;
    Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}
