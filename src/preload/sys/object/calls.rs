//! Finds the slot through which an object calls one function, which may be its own.

use object::elf;

use super::{Import, Symbols};
use crate::preload::arch;

impl<'a> Symbols<'a> {
    /// Only a slot that the loader has already filled with `function`. Going by the slots' contents
    /// spares reading tens of thousands of names.
    pub fn call_bound_to(&self, function: usize, name: &[u8]) -> Option<Import<'a>> {
        let calls = self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ).iter();
        calls
            .filter(|it| it.kind == arch::CALL_RELOCATION)
            .filter(|it| self.read::<usize>(self.object.loaded(it.offset), 0) == function)
            .map(|it| Import {
                name: (self.string(self.symbol(it.symbol as usize).st_name as usize)).to_bytes(),
                slot: self.object.loaded(it.offset),
                weak: false,
                lazy: true,
                symbol: it.symbol as usize,
            })
            .find(|import| import.name == name)
    }
}
