use super::*;

const FUNCTION: usize = 0xf0;

/// An object that exports `f`, as it is in memory. `tables` is what its dynamic section has added
/// to each table's offset.
fn fill(image: &mut [usize; 32], linked_at: usize, tables: usize) {
    let dynamic = [
        (elf::DT_HASH, 64),
        (elf::DT_SYMTAB, 96),
        (elf::DT_STRTAB, 144),
    ];
    for (entry, (tag, offset)) in image.chunks_mut(2).zip(dynamic) {
        entry.copy_from_slice(&[tag as usize, tables + offset]);
    }
    // One bucket, which holds the second of two symbols.
    image[8..10].copy_from_slice(&[1 | 2 << 32, 1]);
    let (name, section) = (1, 1);
    image[15] = name | usize::from(elf::STT_FUNC) << 32 | section << 48;
    image[16] = linked_at + FUNCTION;
    image[18] = usize::from_le_bytes(*b"\0f\0\0\0\0\0\0");
}

#[test]
fn tables_are_found_wherever_an_object_was_linked() {
    const OLD_VDSO: usize = 0xffff_ffff_ff70_0000;
    for linked_at in [0, 0x30_0000_0000, OLD_VDSO] {
        for is_relocated in [false, true] {
            let mut image = [0; 32];
            let (start, bytes) = (image.as_ptr() as usize, size_of_val(&image));
            fill(
                &mut image,
                linked_at,
                if is_relocated { start } else { linked_at },
            );
            let segment = |p_type| Elf64_Phdr {
                p_type,
                p_flags: elf::PF_R,
                p_offset: 0,
                p_vaddr: linked_at as u64,
                p_paddr: 0,
                p_filesz: bytes as u64,
                p_memsz: bytes as u64,
                p_align: 8,
            };
            let object = Object {
                bias: (image.as_ptr() as usize).wrapping_sub(linked_at),
                name: c"object",
                segments: &[segment(elf::PT_LOAD), segment(elf::PT_DYNAMIC)],
            };
            let symbols = object.symbols().unwrap();
            assert_eq!(symbols.definition(b"f").unwrap().address, start + FUNCTION);
            assert!(symbols.definition(b"g").is_none());
            assert_eq!(object.span(), Some(start..start + bytes));
        }
    }
}
