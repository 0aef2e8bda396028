//! Writes the `dump` target's first inputs: `dump_seeds FOLDER CUBIN`. The cubin may be missing.

// The simulator's workspace formats it, and uses the rest of it.
#[rustfmt::skip]
#[allow(dead_code)]
#[path = "../tests/sim/common/src/dump/mod.rs"]
mod generator;

use generator::{Cubin, Dump, Fault, Remains, SourceLine};
// The instrumented code needs libFuzzer's callbacks, even here.
use libfuzzer_sys as _;

const KERNEL: &str = "_Z4fillPi";
const BASE: u64 = 0x7f00_0000_0000;

fn main() -> std::io::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let line = |line| SourceLine {
        function: "_Z4loadPi".into(),
        file: "fill.cu".into(),
        line,
    };
    let cubin = match std::fs::read(&arguments[2]) {
        Ok(bytes) => Cubin::load(&bytes, BASE),
        Err(_) => Cubin::stand_in(KERNEL, 90, BASE, &[line(9), line(2)]),
    };
    let mut dump = Dump::of(cubin, KERNEL, 90);
    dump.block = [2, 1, 1];
    std::fs::write(format!("{}/hang", arguments[1]), dump.bytes())?;
    for remains in [Remains::Lane, Remains::Warp, Remains::Multiprocessor] {
        dump.fault = Some(Fault {
            remains,
            return_addresses: vec![dump.entry + 16],
            ..Fault::at(dump.entry, 14)
        });
        std::fs::write(format!("{}/{remains:?}", arguments[1]), dump.bytes())?;
    }
    Ok(())
}
