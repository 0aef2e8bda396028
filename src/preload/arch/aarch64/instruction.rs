//! The few kinds of Arm instruction that patching has to tell apart.

pub const BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `bti`, in any of its forms.
    BranchTarget,
    /// `paciasp` or `pacibsp`, which a call may also land on.
    SignReturn,
    /// Arithmetic, a load or a store that does the same at any address.
    Plain,
    /// `adr` or `adrp`, and the address that it makes.
    Address(usize),
    Jump(usize),
    Call(usize),
    /// `opposite` branches in every other case, and its distance is left as zero.
    Conditional {
        target: usize,
        opposite: u32,
    },
    /// `br`, with or without authentication.
    IndirectJump,
    Other,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub word: u32,
    pub address: usize,
}

pub fn all(code: &[u8], address: usize) -> impl Iterator<Item = Instruction> {
    let words = code.as_chunks().0.iter().enumerate();
    words.map(move |(index, bytes)| Instruction {
        word: u32::from_le_bytes(*bytes),
        address: address.wrapping_add(index * BYTES),
    })
}

impl Instruction {
    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.word & mask == pattern
    }

    pub fn field(self, lowest: u32, bits: u32) -> u32 {
        self.word >> lowest & ((1 << bits) - 1)
    }

    fn signed_field(self, lowest: u32, bits: u32) -> isize {
        ((self.word << (32 - lowest - bits)) as i32 >> (32 - bits)) as isize
    }

    /// Where a result goes, or what a store takes.
    pub fn register(self) -> u32 {
        self.field(0, 5)
    }

    /// The other register of a load or store of two.
    pub fn second_register(self) -> Option<u32> {
        self.is_pair().then(|| self.field(10, 5))
    }

    fn is_pair(self) -> bool {
        self.is(0x3a00_0000, 0x2800_0000)
    }

    /// `stp …, [sp, -N]!`, `str …, [sp, -N]!` or `sub sp, sp, N`.
    pub fn opens_a_frame(self) -> bool {
        self.is(0xffe0_03e0, 0xa9a0_03e0)
            || self.is(0xfff0_0fe0, 0xf810_0fe0)
            || self.is(0xff80_03ff, 0xd100_03ff)
    }

    pub fn target(self) -> Option<usize> {
        match self.kind() {
            Kind::Jump(target) | Kind::Call(target) | Kind::Conditional { target, .. } => {
                Some(target)
            }
            _ => None,
        }
    }

    pub fn kind(self) -> Kind {
        const NOP: u32 = 0xd503_201f;
        let target = |lowest, bits| {
            (self.address).wrapping_add_signed(self.signed_field(lowest, bits) * BYTES as isize)
        };
        let conditional = |bits: u32, flipped: u32| Kind::Conditional {
            target: target(5, bits),
            opposite: self.word & !(((1 << bits) - 1) << 5) ^ flipped,
        };
        let offset = self.signed_field(5, 19) << 2 | self.field(29, 2) as isize;
        let is = |mask, pattern| self.is(mask, pattern);
        match self.word {
            _ if is(0xffff_ff3f, 0xd503_241f) => Kind::BranchTarget,
            0xd503_233f | 0xd503_237f => Kind::SignReturn,
            _ if is(0xfc00_0000, 0x1400_0000) => Kind::Jump(target(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) => Kind::Call(target(0, 26)),
            // Conditions 14 and 15 both mean "always".
            _ if is(0xff00_000e, 0x5400_000e) => Kind::Jump(target(5, 19)),
            _ if is(0xff00_0000, 0x5400_0000) => conditional(19, 1),
            // `cbz` and `cbnz`, then `tbz` and `tbnz`.
            _ if is(0x7e00_0000, 0x3400_0000) => conditional(19, 1 << 24),
            _ if is(0x7e00_0000, 0x3600_0000) => conditional(14, 1 << 24),
            _ if is(0xfeff_f000, 0xd61f_0000) => Kind::IndirectJump,
            _ if is(0x9f00_0000, 0x1000_0000) => {
                Kind::Address(self.address.wrapping_add_signed(offset))
            }
            _ if is(0x9f00_0000, 0x9000_0000) => {
                Kind::Address((self.address & !0xfff).wrapping_add_signed(offset << 12))
            }
            NOP => Kind::Plain,
            // With a constant: adding, logic and moves, then bit fields.
            _ if is(0x1f80_0000, 0x1100_0000) || is(0x1e00_0000, 0x1200_0000) => Kind::Plain,
            // With registers: logic and adding, then conditional selection.
            _ if is(0x1e00_0000, 0x0a00_0000) || is(0x1fe0_0000, 0x1a80_0000) => Kind::Plain,
            // Loads and stores at a constant distance from a register.
            _ if self.is_pair() || is(0x3b00_0000, 0x3900_0000) || is(0x3b20_0000, 0x3800_0000) => {
                Kind::Plain
            }
            _ => Kind::Other,
        }
    }
}
