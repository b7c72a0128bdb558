//! The encodings of x86-64 instructions, after volume 2 of Intel's manual.

use std::ops::Range;

pub type Register = u8;

pub const RAX: Register = 0;
pub const RCX: Register = 1;
pub const RDX: Register = 2;
pub const RSP: Register = 4;
pub const RSI: Register = 6;
pub const RDI: Register = 7;
pub const R11: Register = 11;
/// As an index register, none.
pub const NO_INDEX: Register = RSP;

/// AVX2 or AVX-512, on lanes of 32 or 64 bits.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub avx512: bool,
    pub double: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Vector,
    /// AVX-512's own registers for masks.
    Mask,
}

impl Target {
    /// The registers that hold values.
    pub fn registers(self, class: Class) -> Range<Register> {
        match class {
            Class::Mask => 1..self.lane_mask(),
            Class::Vector => 0..self.scratch(),
        }
    }

    /// The vector register that a permutation's indices pass through.
    pub fn scratch(self) -> Register {
        if self.avx512 { 31 } else { 14 }
    }

    /// The register that says which lanes a load or store has: `k7` or `ymm15`.
    pub fn lane_mask(self) -> Register {
        if self.avx512 { 7 } else { 15 }
    }

    pub fn lanes(self) -> usize {
        8 << usize::from(self.avx512) >> usize::from(self.double)
    }
}

/// An opcode map (1 for `0F`, 2 for `0F38`, 3 for `0F3A`), a prefix (1 for `66`, 2 for `F3`, 3 for `F2`),
/// and an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(pub u8, pub u8, pub u8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// Base, index and displacement.
    Memory(Register, Register, i32),
    /// Base, index, the logarithm of the index's factor, and displacement.
    Scaled(Register, Register, u8, i32),
}

pub struct Code {
    target: Target,
    pub bytes: Vec<u8>,
}

impl Code {
    pub const BELOW: u8 = 2;
    pub const NOT_BELOW: u8 = 3;
    pub const EQUAL: u8 = 4;
    pub const NOT_EQUAL: u8 = 5;
    pub const NOT_ABOVE: u8 = 6;
    pub const ABOVE: u8 = 7;
    pub const SIGN: u8 = 8;
    pub const PARITY: u8 = 10;

    pub fn new(target: Target) -> Self {
        Self { target, bytes: Vec::with_capacity(4096) }
    }

    /// The `ps` or `pd` form of an opcode.
    pub fn floats(&self, opcode: u8) -> Opcode {
        Opcode(1, self.target.double.into(), opcode)
    }

    /// An instruction on whole vectors. Only AVX-512 takes the mask, and tells widths by the `W` bit.
    pub fn vector(&mut self, opcode: Opcode, reg: Register, second: Register, last: Operand, mask: u8) {
        self.sized(opcode, self.target.avx512 && self.target.double, reg, second, last, mask);
    }

    /// [`Code::vector`] on registers, with an immediate byte.
    pub fn with_byte(&mut self, opcode: Opcode, reg: Register, second: Register, last: Register, byte: u8) {
        self.vector(opcode, reg, second, Operand::Register(last), 0);
        self.bytes.push(byte);
    }

    /// [`Code::vector`] with the `W` bit given.
    pub fn sized(
        &mut self,
        opcode: Opcode,
        w: bool,
        reg: Register,
        second: Register,
        last: Operand,
        mask: u8,
    ) {
        if !self.target.avx512 {
            return self.vex(opcode, w, true, reg, second, last);
        }
        let Opcode(map, prefix, opcode) = opcode;
        let first = !high_bits(reg, last) << 5 | (!reg & 16) | map;
        let middle = u8::from(w) << 7 | (!second & 15) << 3 | 4 | prefix;
        self.bytes.extend([0x62, first, middle, 0x40 | (!second & 16) >> 1 | mask, opcode]);
        // EVEX multiplies a displacement of one byte by the operand's size.
        self.operands_with(reg, last, false);
    }

    pub fn vex(
        &mut self,
        Opcode(map, prefix, opcode): Opcode,
        w: bool,
        long: bool,
        reg: Register,
        second: Register,
        last: Operand,
    ) {
        let tail = u8::from(w) << 7 | (!second & 15) << 3 | u8::from(long) << 2 | prefix;
        match (map, w, high_bits(reg, last)) {
            (1, false, high @ (0 | 4)) => self.bytes.extend([0xc5, !high << 5 & 0x80 | tail, opcode]),
            (.., high) => self.bytes.extend([0xc4, !high << 5 | map, tail, opcode]),
        }
        self.operands(reg, last);
    }

    /// An instruction on 64-bit integers.
    pub fn integer(&mut self, opcode: u8, reg: Register, last: Operand) {
        self.bytes.extend([0x48 | high_bits(reg, last), opcode]);
        self.operands(reg, last);
    }

    /// [`Code::integer`] with an opcode after `0F`.
    pub fn two_byte(&mut self, opcode: u8, reg: Register, last: Operand) {
        self.bytes.extend([0x48 | high_bits(reg, last), 0x0f, opcode]);
        self.operands(reg, last);
    }

    /// `endbr64`. OpenBSD kills a process whose indirect call lands on anything else, and to older CPUs it is a no-op.
    pub fn landing_pad(&mut self) {
        self.bytes.extend([0xf3, 0x0f, 0x1e, 0xfa]);
    }

    /// [`Code::integer`] with an opcode extension and an immediate word.
    pub fn immediate(&mut self, opcode: u8, extension: u8, last: Operand, value: i32) {
        self.integer(opcode, extension, last);
        self.bytes.extend(value.to_le_bytes());
    }

    /// Stores the low 1, 2, 4 or 8 bytes of `r11`.
    pub fn store_r11(&mut self, to: Operand, bytes: usize) {
        self.bytes.extend((bytes == 2).then_some(0x66));
        self.bytes
            .extend([0x40 | u8::from(bytes == 8) << 3 | high_bits(R11, to), 0x88 + u8::from(bytes > 1)]);
        self.operands(R11, to);
    }

    /// `prefetcht1`, which never faults.
    pub fn prefetch(&mut self, line: Operand) {
        self.bytes.extend([0x40 | high_bits(0, line), 0x0f, 0x18]);
        self.operands(2, line);
    }

    pub fn push_or_pop(&mut self, opcode: u8, register: Register) {
        self.bytes.extend([0x40 | register >> 3, opcode | register & 7]);
    }

    /// A conditional jump to an offset. The result lets [`Code::land`] aim it later.
    pub fn jump_if(&mut self, condition: u8, to: usize) -> usize {
        self.bytes.push(0x0f);
        self.jump(0x80 | condition, to)
    }

    /// A `jmp` or a `call`, by its opcode.
    pub fn jump(&mut self, opcode: u8, to: usize) -> usize {
        self.bytes.extend([opcode, 0, 0, 0, 0]);
        self.aim(self.bytes.len(), to);
        self.bytes.len()
    }

    /// Makes a jump come here.
    pub fn land(&mut self, jump: usize) {
        self.aim(jump, self.bytes.len());
    }

    pub fn aim(&mut self, jump: usize, to: usize) {
        self.bytes[jump - 4..jump].copy_from_slice(&(to.wrapping_sub(jump) as u32).to_le_bytes());
    }

    fn operands(&mut self, reg: Register, last: Operand) {
        self.operands_with(reg, last, true);
    }

    fn operands_with(&mut self, reg: Register, last: Operand, allows_short: bool) {
        let (base, index, scale, displacement) = match last {
            Operand::Register(register) => return self.bytes.push(0xc0 | (reg & 7) << 3 | register & 7),
            Operand::Memory(base, index, displacement) => (base, index, 0, displacement),
            Operand::Scaled(base, index, scale, displacement) => (base, index, scale, displacement),
        };
        let is_short = allows_short && i8::try_from(displacement).is_ok();
        let mode = if is_short { 0x40 } else { 0x80 } | (reg & 7) << 3;
        // The number of `rsp` there says that a second byte names the base and the index.
        if index == NO_INDEX && base & 7 != RSP {
            self.bytes.push(mode | base & 7);
        } else {
            self.bytes.extend([mode | RSP, scale << 6 | (index & 7) << 3 | base & 7]);
        }
        self.bytes.extend(&displacement.to_le_bytes()[..if is_short { 1 } else { 4 }]);
    }
}

/// The `R`, `X` and `B` bits, which extend the numbers of registers.
fn high_bits(reg: Register, last: Operand) -> u8 {
    let (x, b) = match last {
        Operand::Register(register) => (register >> 4, register >> 3),
        Operand::Memory(base, index, _) | Operand::Scaled(base, index, ..) => (index >> 3, base >> 3),
    };
    (reg >> 3 & 1) << 2 | (x & 1) << 1 | b & 1
}
