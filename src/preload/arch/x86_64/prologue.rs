//! Moving a function's first instructions elsewhere, so that a jump can take their place.
//!
//! No return address ever points into the moved copy, which has no unwinding tables.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::preload::arch::Refusal;

pub const NEAR_JUMP_SIZE: usize = 5;
pub const FAR_JUMP_SIZE: usize = 14;
/// How far a near jump goes, less a margin.
pub const REACH: usize = (1 << 31) - (1 << 20);
pub const BREAKPOINT: u8 = 0xcc;

/// What must stay before the jump, and what undoes it. Linux does not check where calls land.
pub fn landing_pad(_code: &[u8]) -> (Vec<u8>, Vec<u8>) {
    Default::default()
}

/// `jmp [rip]` and its target. It changes no register and no flag.
pub fn far_jump(to: usize) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat()
}

pub fn near_jump(from: usize, to: usize) -> Option<Vec<u8>> {
    Some([&[0xe9], &displacement(from + NEAR_JUMP_SIZE, to)?[..]].concat())
}

fn displacement(next_instruction: usize, to: usize) -> Option<[u8; 4]> {
    i32::try_from(to.wrapping_sub(next_instruction) as isize)
        .ok()
        .map(i32::to_le_bytes)
}

/// Code that, placed at `destination`, does what the function at `address` did, even after its
/// first `overwritten` bytes have changed. `code` is the whole function.
pub fn relocate(
    code: &[u8],
    address: usize,
    overwritten: usize,
    destination: usize,
) -> Result<Vec<u8>, Refusal> {
    let mut decoder = Decoder::with_ip(64, code, address as u64, DecoderOptions::NONE);
    let mut moved = Vec::new();
    let mut opens_a_frame = false;
    while decoder.position() < overwritten {
        if !decoder.can_decode() {
            return Err(Refusal::TooShort);
        }
        let start = decoder.position();
        let instruction = decoder.decode();
        let mut bytes = code[start..decoder.position()].to_vec();
        if is_movable(&instruction) {
            if instruction.is_ip_rel_memory_operand() {
                let field = decoder
                    .get_constant_offsets(&instruction)
                    .displacement_offset();
                let next = destination + moved.len() + bytes.len();
                let distance = displacement(next, instruction.ip_rel_memory_address() as usize);
                bytes[field..field + 4].copy_from_slice(&distance.ok_or(Refusal::CannotBeMoved)?);
            }
            moved.extend(bytes);
        } else {
            let is_last = decoder.position() >= overwritten;
            moved.extend(branch(&instruction, &bytes, is_last).ok_or(Refusal::CannotBeMoved)?);
        }
        opens_a_frame |= instruction.mnemonic() == Mnemonic::Push
            || instruction.mnemonic() == Mnemonic::Sub
                && instruction.op0_register() == Register::RSP;
    }
    check_branches(code, address, decoder.position(), opens_a_frame)?;
    moved.extend(far_jump(address + decoder.position()));
    Ok(moved)
}

/// Instructions that do the same anywhere, once an operand relative to RIP is corrected.
fn is_movable(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.memory_base() != Register::EIP
        && matches!(
            instruction.mnemonic(),
            Endbr64
                | Nop
                | Push
                | Pop
                | Mov
                | Movzx
                | Movsx
                | Movsxd
                | Lea
                | Add
                | Sub
                | And
                | Or
                | Xor
                | Cmp
                | Test
                | Shl
                | Shr
                | Sar
                | Movd
                | Movq
                | Movaps
                | Movups
                | Movdqa
                | Movdqu
                | Pxor
                | Xorps
        )
}

/// A direct branch, in a form that reaches its target from anywhere.
fn branch(instruction: &Instruction, bytes: &[u8], is_last: bool) -> Option<Vec<u8>> {
    let jump = far_jump(instruction.near_branch_target() as usize);
    match (instruction.op0_kind(), bytes) {
        (OpKind::NearBranch64, [0xe9 | 0xeb, ..]) if is_last => Some(jump),
        // A call: push the original return address, which is kept behind the jump.
        (OpKind::NearBranch64, [0xe8, ..]) if is_last => {
            let push = [0xff, 0x35, FAR_JUMP_SIZE as u8, 0, 0, 0];
            Some([&push, &jump[..], &instruction.next_ip().to_le_bytes()].concat())
        }
        // A conditional jump: skip the jump on the opposite condition.
        (OpKind::NearBranch64, [opcode @ 0x70..=0x7f, _] | [0x0f, opcode @ 0x80..=0x8f, ..]) => {
            Some([&[0x70 | (opcode & 0xf ^ 1), FAR_JUMP_SIZE as u8], &jump[..]].concat())
        }
        _ => None,
    }
}

fn check_branches(
    code: &[u8],
    address: usize,
    moved: usize,
    opens_a_frame: bool,
) -> Result<(), Refusal> {
    for instruction in Decoder::with_ip(64, code, address as u64, DecoderOptions::NONE) {
        if instruction.is_invalid() {
            return Err(Refusal::Undecodable);
        }
        let may_land_inside = if instruction.op0_kind() == OpKind::NearBranch64 {
            let target = (instruction.near_branch_target() as usize).wrapping_sub(address);
            target < moved && (target != 0 || instruction.mnemonic() != Mnemonic::Call)
        } else {
            // A jump table can lead anywhere but into the instructions that build the frame.
            instruction.mnemonic() == Mnemonic::Jmp && !opens_a_frame
        };
        if may_land_inside {
            return Err(Refusal::BranchIntoPrologue);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: usize = 0x10_0000;
    const TO: usize = 0x20_0000;

    fn moved(code: &[u8]) -> Result<Vec<u8>, Refusal> {
        relocate(code, AT, NEAR_JUMP_SIZE, TO)
    }

    #[test]
    fn whole_instructions_are_copied_and_then_rejoin_the_function() {
        // push rbp; mov rbp, rsp; push r15; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x41, 0x57, 0xc3];
        assert_eq!(moved(&code), Ok([&code[..6], &far_jump(AT + 6)].concat()));
    }

    #[test]
    fn an_operand_relative_to_rip_keeps_its_target() {
        // cmp dword [rip + 0x100], 7; ret
        let code = [0x83, 0x3d, 0, 1, 0, 0, 7, 0xc3];
        let copy = Decoder::with_ip(64, &moved(&code).unwrap(), TO as u64, 0).decode();
        assert_eq!(
            (copy.ip_rel_memory_address(), copy.immediate8()),
            (AT as u64 + 0x107, 7)
        );
        assert_eq!(relocate(&code, AT, 5, 1 << 40), Err(Refusal::CannotBeMoved));
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        let cases: [(&[u8], Refusal); 7] = [
            // xor eax, eax; and the symbol ends
            (&[0x31, 0xc0], Refusal::TooShort),
            // xor eax, eax; ret; padding
            (&[0x31, 0xc0, 0xc3, 0x90, 0x90], Refusal::CannotBeMoved),
            // push rbx; call rax; nop; nop
            (&[0x53, 0xff, 0xd0, 0x90, 0x90], Refusal::CannotBeMoved),
            // five nops; jne to the second
            (
                &[0x90, 0x90, 0x90, 0x90, 0x90, 0x75, 0xfa],
                Refusal::BranchIntoPrologue,
            ),
            // five nops; jmp to the first
            (
                &[0x90, 0x90, 0x90, 0x90, 0x90, 0xeb, 0xf9],
                Refusal::BranchIntoPrologue,
            ),
            // five nops; jmp rax
            (
                &[0x90, 0x90, 0x90, 0x90, 0x90, 0xff, 0xe0],
                Refusal::BranchIntoPrologue,
            ),
            // five nops; data
            (
                &[0x90, 0x90, 0x90, 0x90, 0x90, 0x06, 0x06],
                Refusal::Undecodable,
            ),
        ];
        for (code, refusal) in cases {
            assert_eq!(moved(code), Err(refusal), "{code:02x?}");
        }
    }
}
