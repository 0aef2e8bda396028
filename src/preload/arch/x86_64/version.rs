//! Reads the code in which a static runtime keeps its version.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

fn instructions(code: &[u8], address: usize) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address as u64, DecoderOptions::NONE).into_iter()
}

pub fn branch_targets(code: &[u8], address: usize) -> Vec<u64> {
    Vec::from_iter(instructions(code, address).map(|it| it.near_branch_target()))
}

/// The constants that are stored straight through a pointer.
pub fn stored_numbers(code: &[u8]) -> impl Iterator<Item = u32> {
    let is_store = |instruction: &Instruction| {
        instruction.mnemonic() == Mnemonic::Mov
            && instruction.op0_kind() == OpKind::Memory
            && instruction.op1_kind() == OpKind::Immediate32
            && instruction.memory_displacement64() == 0
    };
    (instructions(code, 0).filter(is_store)).map(|it| it.immediate32())
}
