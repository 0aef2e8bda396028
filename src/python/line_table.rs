//! CPython's three encodings of which line each instruction came from.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Up to 3.9: pairs of steps, in bytes and lines, to where each line starts.
    Starts,
    /// 3.10: pairs of a range's length in bytes and its step in lines.
    Ranges,
    /// From 3.11: entries of varying length, which also hold columns.
    Locations,
}

impl Format {
    pub fn of(minor_version: u32) -> Self {
        match minor_version {
            ..=9 => Self::Starts,
            10 => Self::Ranges,
            _ => Self::Locations,
        }
    }
}

/// The line of the instruction `offset` bytes into the bytecode, if it has one.
/// The table may hold anything.
pub fn line(format: Format, table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    let step = match format {
        Format::Starts => Some(step_by_starts(table, offset)),
        Format::Ranges => step_by_ranges(table, offset),
        Format::Locations => step_by_locations(table, offset),
    };
    u32::try_from(step?.checked_add(first_line.into())?).ok()
}

fn pairs(table: &[u8]) -> impl Iterator<Item = (usize, i8)> {
    table
        .chunks_exact(2)
        .map(|pair| (usize::from(pair[0]), pair[1] as i8))
}

fn step_by_starts(table: &[u8], offset: usize) -> i64 {
    let mut start = 0;
    pairs(table)
        .take_while(|(bytes, _)| {
            start += bytes;
            start <= offset
        })
        .map(|(_, lines)| i64::from(lines))
        .sum()
}

fn step_by_ranges(table: &[u8], offset: usize) -> Option<i64> {
    const NO_LINE: i8 = i8::MIN;
    let (mut end, mut step) = (0, 0);
    for (bytes, lines) in pairs(table) {
        end += bytes;
        if lines != NO_LINE {
            step += i64::from(lines);
        }
        if offset < end {
            return (lines != NO_LINE).then_some(step);
        }
    }
    None
}

fn step_by_locations(table: &[u8], offset: usize) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut step) = (0, 0_i64);
    // Only an entry's first byte has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (head, rest) = entry.split_first()?;
        let form = head >> 3 & 0xf;
        step = step.checked_add(match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(rest)?,
            _ => 0,
        })?;
        end += (usize::from(head & 0b111) + 1) * 2;
        if offset < end {
            return (form != NO_LINE).then_some(step);
        }
    }
    None
}

/// Six bits to a byte, lowest first, with bit 6 set while more follow. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 0x3f) << (6 * index);
        if byte & 0x40 == 0 {
            return Some(if number & 1 == 0 {
                number >> 1
            } else {
                -(number >> 1)
            });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const FORMATS: [Format; 3] = [Format::Starts, Format::Ranges, Format::Locations];
    const FIRST_LINE: i32 = 700;

    /// Runs of instructions, each with its length and its line.
    fn encode(format: Format, runs: &[(u8, Option<u32>)]) -> Vec<u8> {
        let mut table = Vec::new();
        let (mut previous_line, mut previous_bytes) = (i64::from(FIRST_LINE), 0);
        for &(instructions, line) in runs {
            let mut step = line.map_or(0, |line| i64::from(line) - previous_line);
            previous_line += step;
            match (format, line) {
                (Format::Locations, None) => table.push(0xf8 | (instructions - 1)),
                (Format::Locations, _) if (0..3).contains(&step) => {
                    table.extend([0x80 | (10 + step as u8) << 3 | (instructions - 1), 4, 9]);
                }
                (Format::Locations, _) => {
                    table.push(0x80 | 13 << 3 | (instructions - 1));
                    let mut number = step.abs() << 1 | i64::from(step < 0);
                    while number >= 0x40 {
                        table.push(0x40 | (number & 0x3f) as u8);
                        number >>= 6;
                    }
                    table.push(number as u8);
                }
                (Format::Ranges, None) => table.extend([instructions * 2, 0x80]),
                _ => {
                    if format == Format::Starts {
                        table.extend([previous_bytes, 0]);
                    }
                    while step != 0 {
                        let part = step.clamp(-127, 127);
                        table.extend([0, part as u8]);
                        step -= part;
                    }
                    if format == Format::Ranges {
                        table.extend([instructions * 2, 0]);
                    }
                    previous_bytes = instructions * 2;
                }
            }
        }
        table
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn any_bytes_are_safe(
            table in vec(any::<u8>(), 0..200),
            first_line: i32,
            offset in prop_oneof![0..600_usize, any::<usize>()],
        ) {
            for format in FORMATS {
                let found = line(format, &table, first_line, offset);
                // No entry of any format covers more than 255 bytes.
                if format != Format::Starts && offset >= table.len() * 255 {
                    prop_assert_eq!(found, None);
                }
            }
        }

        #[test]
        fn each_instruction_gets_the_line_that_was_encoded(
            runs in vec((1..=8_u8, prop::option::of(prop_oneof![699..704_u32, 1..3000_u32])), 1..20),
        ) {
            for format in FORMATS {
                let mut runs = runs.clone();
                runs.retain(|(_, line)| line.is_some() || format != Format::Starts);
                let table = encode(format, &runs);
                let lines = runs.iter().flat_map(|&(count, line)| vec![line; count.into()]);
                for (index, expected) in lines.enumerate() {
                    prop_assert_eq!(line(format, &table, FIRST_LINE, index * 2), expected);
                }
            }
        }
    }

    #[test]
    fn a_cut_or_endless_number_gives_no_line() {
        assert_eq!(line(Format::Locations, &[0xe8], 1, 0), None);
        assert_eq!(
            line(
                Format::Locations,
                &[0xe8, 127, 127, 127, 127, 127, 127, 1],
                1,
                0
            ),
            None
        );
    }
}
