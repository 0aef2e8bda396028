//! Moving a function's first instructions elsewhere, so that a jump can take their place.
//!
//! No return address ever points into the moved copy, which has no unwinding tables.

use super::instruction::{self, BYTES, Instruction, Kind};
use crate::preload::arch::Refusal;

pub const NEAR_JUMP_SIZE: usize = 4;
pub const FAR_JUMP_SIZE: usize = 16;
/// How far a near jump goes, less a margin.
pub const REACH: usize = (1 << 27) - (1 << 20);
/// Four of these are an instruction that is undefined for good.
pub const BREAKPOINT: u8 = 0;

/// A caller expects neither this register nor `x16` to reach the function unchanged.
const SCRATCH: u32 = 17;
const LINK: u32 = 30;
const BRANCH: u32 = 0x1400_0000;

/// What must stay before the jump, so that a call through a pointer may still land there, and what
/// undoes it on the way to the hook.
///
/// The unwinding tables say that the return address is signed after a `paciasp`, so it has to be.
pub fn landing_pad(code: &[u8]) -> (Vec<u8>, Vec<u8>) {
    /// Turns `paciasp` into `autiasp`, and `pacibsp` into `autibsp`.
    const AUTHENTICATE: u32 = 0x80;
    let bytes = |word: u32| word.to_le_bytes().into();
    match instruction::all(code, 0)
        .next()
        .map(|it| (it.kind(), it.word))
    {
        Some((Kind::BranchTarget, word)) => (bytes(word), Vec::new()),
        Some((Kind::SignReturn, word)) => (bytes(word), bytes(word | AUTHENTICATE)),
        _ => Default::default(),
    }
}

/// A jump to the start of a function.
pub fn far_jump(to: usize) -> Vec<u8> {
    const BR: u32 = 0xd61f_0000;
    after_loading(SCRATCH, to, BR | SCRATCH << 5)
}

pub fn near_jump(from: usize, to: usize) -> Option<Vec<u8>> {
    let distance = to.wrapping_sub(from) as isize;
    let word = BRANCH | (distance >> 2) as u32 & 0x03ff_ffff;
    ((-1 << 27..1 << 27).contains(&distance)).then(|| word.to_le_bytes().into())
}

/// A jump to any instruction. Where branch targets are checked, `br` may not land in the middle of
/// a function, but `ret` may.
fn jump(from: usize, to: usize) -> Vec<u8> {
    const RET: u32 = 0xd65f_0000;
    near_jump(from, to).unwrap_or_else(|| after_loading(SCRATCH, to, RET | SCRATCH << 5))
}

/// A load of `value`, the instruction `next`, and the value itself.
fn after_loading(register: u32, value: usize, next: u32) -> Vec<u8> {
    const LOAD_FROM_TWO_AHEAD: u32 = 0x5800_0040;
    let words = [LOAD_FROM_TWO_AHEAD | register, next].map(u32::to_le_bytes);
    [words.as_flattened(), &value.to_le_bytes()].concat()
}

fn set(register: u32, value: usize) -> Vec<u8> {
    after_loading(register, value, BRANCH | 3)
}

/// Code that, placed at `destination`, does what the function at `address` did, even after its
/// first `overwritten` bytes have changed. `code` is the whole function.
pub fn relocate(
    code: &[u8],
    address: usize,
    overwritten: usize,
    destination: usize,
) -> Result<Vec<u8>, Refusal> {
    if !(address | code.len()).is_multiple_of(BYTES) {
        return Err(Refusal::Undecodable);
    }
    let prologue = || instruction::all(code, address).take(overwritten / BYTES);
    let rest = address + overwritten;
    if code.len() < overwritten {
        return Err(Refusal::TooShort);
    }
    let mut moved = Vec::new();
    for instruction in prologue() {
        let is_last = instruction.address + BYTES == rest;
        let copy = copy(instruction, destination + moved.len(), is_last);
        moved.extend(copy.ok_or(Refusal::CannotBeMoved)?);
    }
    if may_branch_into(
        code,
        address,
        overwritten,
        prologue().any(Instruction::opens_a_frame),
    ) {
        return Err(Refusal::BranchIntoPrologue);
    }
    moved.extend(jump(destination + moved.len(), rest));
    Ok(moved)
}

/// What does the instruction's work at `place`.
fn copy(instruction: Instruction, place: usize, is_last: bool) -> Option<Vec<u8>> {
    // The jump back would lose what it put there.
    let sets_scratch =
        instruction.register() == SCRATCH || instruction.second_register() == Some(SCRATCH);
    Some(match instruction.kind() {
        Kind::BranchTarget | Kind::SignReturn => instruction.word.to_le_bytes().into(),
        Kind::Plain if !sets_scratch => instruction.word.to_le_bytes().into(),
        Kind::Address(value) if !sets_scratch => set(instruction.register(), value),
        Kind::Jump(target) if is_last => jump(place, target),
        Kind::Call(target) if is_last => {
            let link = set(LINK, instruction.address + BYTES);
            let call = jump(place + link.len(), target);
            [link, call].concat()
        }
        Kind::Conditional { target, opposite } => {
            let taken = jump(place + BYTES, target);
            let skip = opposite | ((1 + taken.len() / BYTES) as u32) << 5;
            [&skip.to_le_bytes(), &taken[..]].concat()
        }
        _ => return None,
    })
}

fn may_branch_into(code: &[u8], address: usize, moved: usize, opens_a_frame: bool) -> bool {
    instruction::all(code, address).any(|instruction| match instruction.kind() {
        Kind::Call(target) if target == address => false,
        // A jump table can lead anywhere but into the instructions that build the frame.
        Kind::IndirectJump => !opens_a_frame,
        _ => (instruction.target()).is_some_and(|target| target.wrapping_sub(address) < moved),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: usize = 0x10_0000;
    const NEAR: usize = 0x20_0000;
    const FAR: usize = 0x70_0000_0000;

    const NOP: u32 = 0xd503_201f;
    const RET: u32 = 0xd65f_03c0;
    const PACIASP: u32 = 0xd503_233f;
    /// `stp x29, x30, [sp, -32]!`
    const OPEN: u32 = 0xa9be_7bfd;
    /// `ldr x17, 8`, then `ret x17`
    const LEAVE: [u32; 2] = [0x5800_0051, 0xd65f_0220];

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn moved(code: &[u32], count: usize, to: usize) -> Result<Vec<u32>, Refusal> {
        let moved = relocate(&bytes(code), AT, count * BYTES, to)?;
        Ok(instruction::all(&moved, 0).map(|it| it.word).collect())
    }

    #[test]
    fn a_call_through_a_pointer_still_lands_and_the_hook_gets_an_unsigned_address() {
        const BTI_JC: u32 = 0xd503_24df;
        const AUTIASP: u32 = 0xd503_23bf;
        const PACIBSP: u32 = 0xd503_237f;
        const AUTIBSP: u32 = 0xd503_23ff;
        let cases: [(u32, &[u32], &[u32]); 4] = [
            (PACIASP, &[PACIASP], &[AUTIASP]),
            (PACIBSP, &[PACIBSP], &[AUTIBSP]),
            (BTI_JC, &[BTI_JC], &[]),
            (OPEN, &[], &[]),
        ];
        for (first, pad, undoing) in cases {
            let expected = (bytes(pad), bytes(undoing));
            assert_eq!(landing_pad(&bytes(&[first, RET])), expected);
        }
        // b -0x100000
        let copy = moved(&[PACIASP, OPEN, RET], 2, NEAR);
        assert_eq!(copy, Ok(vec![PACIASP, OPEN, 0x17fc_0000]));
    }

    #[test]
    fn what_depends_on_its_address_keeps_its_meaning() {
        let [load, leave] = LEAVE;
        let back = [load, leave, 0x10_0004, 0];
        let cases: [(u32, &[u32]); 5] = [
            // adrp x3, -0x2000
            (0xd0ff_ffe3, &[0x5800_0043, 0x1400_0003, 0xf_e000, 0]),
            // adr x3, 9
            (0x3000_0043, &[0x5800_0043, 0x1400_0003, 0x10_0009, 0]),
            // cbz x0, 8; tbnz w1, 3, 8; b.eq 8
            (0xb400_0040, &[0xb500_00a0, load, leave, 0x10_0008, 0]),
            (0x3718_0041, &[0x3618_00a1, load, leave, 0x10_0008, 0]),
            (0x5400_0040, &[0x5400_00a1, load, leave, 0x10_0008, 0]),
        ];
        for (first, copy) in cases {
            let expected = [copy, &back].concat();
            assert_eq!(moved(&[first, RET, RET], 1, FAR), Ok(expected), "{first:x}");
        }
    }

    #[test]
    fn a_moved_call_returns_to_the_function() {
        // bl 0x400
        let copy = moved(&[OPEN, 0x9400_0100, RET], 2, NEAR).unwrap();
        let link = [0x5800_005e, 0x1400_0003, 0x10_0008, 0];
        assert_eq!((&copy[1..5], copy[5]), (&link[..], 0x17fc_00fc));
    }

    #[test]
    fn a_near_jump_goes_128_mib_either_way() {
        let reaches = |distance| near_jump(FAR, FAR.wrapping_add_signed(distance)).is_some();
        let edges = [-(1 << 27) - 4, -(1 << 27), (1 << 27) - 4, 1 << 27];
        assert_eq!(edges.map(reaches), [false, true, true, false]);
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        let cases: [(&[u32], Refusal); 10] = [
            (&[NOP], Refusal::TooShort),
            (&[NOP, RET], Refusal::CannotBeMoved),
            // ldr x0, 8
            (&[0x5800_0040, NOP, RET], Refusal::CannotBeMoved),
            // ldxr x1, [x0]
            (&[0xc85f_7c01, NOP, RET], Refusal::CannotBeMoved),
            // paciasppc, which signs with its own address
            (&[0xdac1_a3fe, OPEN, RET], Refusal::CannotBeMoved),
            // mov x17, 1; ldp x1, x17, [x0]
            (&[0xd280_0031, NOP, RET], Refusal::CannotBeMoved),
            (&[0xa940_4401, NOP, RET], Refusal::CannotBeMoved),
            // bl 0x400, which would return into the jump
            (&[0x9400_0100, NOP, RET], Refusal::CannotBeMoved),
            // cbnz x0, -4; br x1
            (&[NOP, NOP, 0xb5ff_ffe0], Refusal::BranchIntoPrologue),
            (&[NOP, NOP, 0xd61f_0020], Refusal::BranchIntoPrologue),
        ];
        for (code, refusal) in cases {
            assert_eq!(moved(code, 2, NEAR), Err(refusal), "{code:08x?}");
        }
        assert!(moved(&[OPEN, NOP, 0xd61f_0020], 2, NEAR).is_ok());
    }
}
