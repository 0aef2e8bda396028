//! The device code in an ELF file: a library, program, object file or cubin.

use super::container::{self, Fatbin};
use super::elf::{Elf, Sections};
use super::source::Header;
use super::{Contents, Error, Format, Groups, Source, cubin, placeholder};
use crate::cuda::CodeKind;

/// Sections may overlap, so without a limit a small file could be read a million times.
const MAX_CODE_SECTIONS: usize = 64;
const MAX_DYNAMIC_ENTRIES: u64 = 4096;

pub fn contents(elf: &Elf) -> Result<Contents, Error> {
    let sections = elf.sections()?;
    if elf.is_cubin() {
        return Contents::single(Format::Cubin, cubin::targets(elf)?);
    }
    let mut found = Contents::new(Format::Elf);
    each_fatbin(elf, &sections, ".nv_fatbin", |source, fatbin| {
        let is_empty = |&entry: &u64| placeholder::is_empty(source, entry);
        if !fatbin.cubins.is_empty() && fatbin.cubins.iter().all(is_empty) {
            found.placeholders.add(fatbin.code)
        } else {
            found.kernels.add(fatbin.code)
        }
    })?;
    each_fatbin(elf, &sections, "__nv_relfatbin", |_, fatbin| {
        found.link_inputs.add(fatbin.code)
    })?;

    match found.kernels.fatbins() {
        // An object file that has yet to go through the device linker.
        0 if found.placeholders.fatbins() == 0 => {
            std::mem::swap(&mut found.kernels, &mut found.link_inputs)
        }
        1 => found.kernels = with_ptx_of_inputs(&found)?,
        _ => {}
    }
    Ok(found)
}

fn each_fatbin(
    elf: &Elf,
    sections: &Sections,
    name: &str,
    mut found: impl FnMut(&dyn Source, Fatbin) -> Result<(), Error>,
) -> Result<(), Error> {
    for (index, section) in sections.named(name).enumerate() {
        if index == MAX_CODE_SECTIONS {
            return Err(Error::TooMany(
                "sections of device code",
                MAX_CODE_SECTIONS as u64,
            ));
        }
        let bytes = elf.bytes_of(section);
        container::read_all(&bytes, Some(section.size), |fatbin| found(&bytes, fatbin))?;
    }
    Ok(())
}

/// The device linker emits no PTX, but the driver links the inputs afresh if each of them has some.
/// Which fatbin the linker made is known only when the file has no other.
fn with_ptx_of_inputs(found: &Contents) -> Result<Groups, Error> {
    let inputs = found.link_inputs.to_vec();
    let lowest_of_each: Option<Vec<_>> = (inputs.iter())
        .map(|input| {
            input
                .targets
                .iter()
                .find(|target| target.kind == CodeKind::Ptx)
        })
        .collect();
    let shared = lowest_of_each.and_then(|targets| targets.into_iter().max());

    let mut kernels = Groups::default();
    for mut linked in found.kernels.to_vec() {
        if let (Some(&ptx), None) = (shared, linked.ptx_version) {
            linked.targets.push(ptx);
            linked.targets.sort_unstable();
            linked.ptx_version = inputs.iter().filter_map(|input| input.ptx_version).max();
        }
        kernels.add(linked)?;
    }
    Ok(kernels)
}

/// The names of the shared libraries that an ELF file links.
pub fn needed_libraries(source: &(impl Source + ?Sized)) -> Result<Vec<String>, Error> {
    const ENTRY_BYTES: usize = 16;
    let elf = Elf::open(&source)?;
    let sections = elf.sections()?;
    let Some(dynamic) = sections.named(".dynamic").next() else {
        return Ok(Vec::new());
    };
    let strings = (sections.all.get(dynamic.link as usize))
        .ok_or(Error::Corrupt("the names of its libraries are missing"))?;

    let mut needed = Vec::new();
    for index in 0..(dynamic.size / ENTRY_BYTES as u64).min(MAX_DYNAMIC_ENTRIES) {
        let at = index * ENTRY_BYTES as u64;
        let entry = Header::<ENTRY_BYTES>::read(&elf.bytes_of(dynamic), at, "its dynamic section")?;
        if entry.u64(0) == u64::from(object::elf::DT_NEEDED) {
            let mut name = [0; 256];
            elf.bytes_of(strings).read_at(entry.u64(8), &mut name)?;
            let end = memchr::memchr(0, &name).unwrap_or(name.len());
            needed.push(String::from_utf8_lossy(&name[..end]).into_owned());
        }
    }
    Ok(needed)
}
