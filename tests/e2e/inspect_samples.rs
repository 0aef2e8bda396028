//! Builds small fatbins, ELF files and wheels, for tests that need no toolkit.

use std::io::{Cursor, Write};

use cudatrace::cuda::{CodeKind, Suffix, Target};
use zip::write::SimpleFileOptions;

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

/// From targets such as `sm_80 compute_90a`. Any PTX is of version 8.7.
pub fn fatbin(targets: &str) -> Vec<u8> {
    let mut entries = Vec::new();
    for target in targets.split_whitespace() {
        let target: Target = target.parse().unwrap();
        let flags: u64 = match target.suffix {
            Suffix::None => 0x11,
            Suffix::Architecture => 0x10_0011,
            Suffix::Family => 0x20_0011,
        };
        let mut entry = [0; 80];
        entry[0] = if target.kind == CodeKind::Ptx { 1 } else { 2 };
        (entry[4], entry[8], entry[24], entry[26]) = (64, 16, 7, 8);
        put(&mut entry, 28, &target.capability.0.to_le_bytes());
        put(&mut entry, 40, &flags.to_le_bytes());
        entries.extend(entry);
    }
    let length = (entries.len() as u64).to_le_bytes();
    [&b"\x50\xed\x55\xba\x01\x00\x10\x00"[..], &length, &entries].concat()
}

pub fn elf(sections: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut names = vec![0];
    let mut file = vec![0; 64];
    let mut table = vec![0; 64];
    let mut add = |name_at: usize, kind: u8, bytes: &[u8]| {
        let mut header = [0; 64];
        put(&mut header, 0, &(name_at as u32).to_le_bytes());
        header[4] = kind;
        put(&mut header, 24, &(file.len() as u64).to_le_bytes());
        put(&mut header, 32, &(bytes.len() as u64).to_le_bytes());
        table.extend(header);
        file.extend(bytes);
    };
    for (name, bytes) in sections {
        add(names.len(), 1, bytes);
        names.extend(name.bytes().chain([0]));
    }
    add(0, 3, &names);

    let (table_at, count) = (file.len() as u64, sections.len() as u8 + 2);
    put(&mut file, 0, b"\x7fELF\x02\x01\x01");
    (file[16], file[18], file[58], file[60], file[62]) = (3, 62, 64, count, count - 1);
    put(&mut file, 40, &table_at.to_le_bytes());
    [file, table].concat()
}

/// A shared library with one fatbin for each list of targets.
pub fn library(fatbins: &[&str]) -> Vec<u8> {
    elf(&[(
        ".nv_fatbin",
        fatbins.iter().flat_map(|targets| fatbin(targets)).collect(),
    )])
}

pub fn archive(members: &[Vec<u8>]) -> Vec<u8> {
    let mut file = b"!<arch>\n".to_vec();
    for member in members {
        file.extend(format!("{:48}{:<10}`\n", "member.o/", member.len()).bytes());
        file.extend(member);
        file.resize(file.len().next_multiple_of(2), b'\n');
    }
    file
}

pub fn wheel(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        wheel
            .start_file(*name, SimpleFileOptions::default())
            .unwrap();
        wheel.write_all(bytes).unwrap();
    }
    wheel.finish().unwrap().into_inner()
}
