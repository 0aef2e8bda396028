//! Reads the code in which a static runtime keeps its version.

use super::instruction;

pub fn branch_targets(code: &[u8], address: usize) -> Vec<u64> {
    let targets = instruction::all(code, address).filter_map(|it| it.target());
    targets.map(|target| target as u64).collect()
}

/// The constants that are put in a register, and stored straight through a pointer.
pub fn stored_numbers(code: &[u8]) -> impl Iterator<Item = u32> {
    let mut registers = [None; 32];
    instruction::all(code, 0).filter_map(move |instruction| {
        let held = &mut registers[instruction.register() as usize];
        // `str wN, [xM]`
        if instruction.is(0xffff_fc00, 0xb900_0000) {
            return *held;
        }
        // `mov wN, CONSTANT`
        *held = (instruction.is(0xffe0_0000, 0x5280_0000)).then(|| instruction.field(5, 16));
        None
    })
}
