//! Encodes the few AVX2 and AVX-512 instructions that lane code needs, after volume 2 of Intel's manual.
//!
//! The code is `extern "sysv64" fn(slots: rdi, len: rsi, pool: rdx)`. It counts elements in `rcx`, and
//! keeps the address of a slot in `rax`.

use std::ops::Range;

use super::trace::Step;
use crate::machine::schedule::Slot;

pub type Register = u8;

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
const RSP: u8 = 4;
const R8: u8 = 8;
/// As an index register, none.
const NO_INDEX: u8 = RSP;
/// The lanes of a partial vector are in `k7`, or on AVX2 in `ymm15`.
const PARTIAL: [Register; 2] = [15, 7];
/// Spills fit in one page of stack, which needs no probe.
const SPILLS: usize = 62;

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
    pub fn registers(self, class: Class) -> Range<Register> {
        match class {
            Class::Mask => 1..PARTIAL[1],
            Class::Vector => 0..if self.avx512 { 32 } else { PARTIAL[0] },
        }
    }

    fn vector_bytes(self) -> usize {
        32 << usize::from(self.avx512)
    }

    fn element_bytes(self) -> usize {
        4 << usize::from(self.double)
    }

    fn lanes(self) -> usize {
        self.vector_bytes() / self.element_bytes()
    }
}

/// Those with a number are floats' instructions, and that is their opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    AddBits,
    SubBits,
    Scale,
    And = 0x54,
    Or = 0x56,
    Xor = 0x57,
    Add = 0x58,
    Mul = 0x59,
    Sub = 0x5c,
    LessOr = 0x5d,
    Div = 0x5e,
    GreaterOr = 0x5f,
}

/// The ordered, quiet predicates of `vcmpps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal = 0x00,
    Less = 0x11,
    LessOrEqual = 0x12,
}

/// Where a value that has no register is.
pub enum Source {
    Constant(u64),
    Uniform(Slot),
    Spill(usize, Class),
}

/// An opcode map (1 for `0F`, 2 for `0F38`, 3 for `0F3A`), a prefix (1 for `66`, 2 for `F3`), and an opcode.
#[derive(Clone, Copy)]
struct Opcode(u8, u8, u8);

#[derive(Clone, Copy)]
enum Operand {
    Register(Register),
    /// Base, index, bytes for each of the index, displacement.
    Memory(u8, u8, usize, usize),
}

pub struct Assembler {
    target: Target,
    code: Vec<u8>,
    /// The table of partial masks, and then the constants.
    pool: Vec<u64>,
    slot_in_rax: Option<Slot>,
    is_partial: bool,
}

impl Assembler {
    pub fn new(target: Target) -> Self {
        // Either table is indexed back from its byte 32 by the number of elements that are left.
        let masks: [u16; 32] = std::array::from_fn(|i| match i {
            16.. => 0,
            _ if target.avx512 => u16::MAX >> i,
            _ => u16::MAX,
        });
        let mut code = vec![0x55, 0x48, 0x89, 0xe5, 0x48, 0x81, 0xec]; // push rbp; mov rbp, rsp; sub rsp, …
        code.extend((SPILLS as u32 * 64).to_le_bytes());
        code.extend([0x48, 0x83, 0xe4, 0xc0, 0x31, 0xc9]); // and rsp, -64; xor ecx, ecx
        Self {
            target,
            code,
            pool: bytemuck::cast::<_, [u64; 8]>(masks).into(),
            slot_in_rax: None,
            is_partial: false,
        }
    }

    pub fn finish(mut self) -> (Vec<u8>, Vec<u64>) {
        self.code.extend([0xc5, 0xf8, 0x77, 0xc9, 0xc3]); // vzeroupper; leave; ret
        (self.code, self.pool)
    }

    /// Runs `body` while `copies` whole vectors are left, or, if `is_partial`, once on what is left.
    pub fn repeat(
        &mut self,
        copies: usize,
        is_partial: bool,
        body: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        (self.slot_in_rax, self.is_partial) = (None, is_partial);
        let start = self.code.len();
        if is_partial {
            self.code.extend([0x49, 0x89, 0xc8, 0x49, 0x29, 0xf0, 0x0f, 0x84]); // mov r8, rcx; sub r8, rsi; jz …
        } else {
            self.code.extend([0x4c, 0x8d, 0x81]); // lea r8, [rcx + …]
            self.word(copies * self.target.lanes());
            self.code.extend([0x49, 0x39, 0xf0, 0x0f, 0x87]); // cmp r8, rsi; ja …
        }
        self.word(0);
        let entry = self.code.len();
        if is_partial && self.target.avx512 {
            self.vex(Opcode(1, 0, 0x90), false, false, PARTIAL[1], 0, Operand::Memory(RDX, R8, 2, 32));
        } else if is_partial {
            self.vector(
                self.floats(0x10),
                PARTIAL[0],
                0,
                Operand::Memory(RDX, R8, self.target.element_bytes(), 32),
                0,
            );
        }
        body(self)?;
        if !is_partial {
            self.code.extend([0x4c, 0x89, 0xc1, 0xe9]); // mov rcx, r8; jmp …
            self.word(start.wrapping_sub(self.code.len() + 4));
        }
        let skipped = (self.code.len() - entry) as u32;
        self.code[entry - 4..entry].copy_from_slice(&skipped.to_le_bytes());
        Some(())
    }

    /// Does a step for one of the vectors in flight.
    pub fn step(&mut self, step: Step, result: Register, [a, b, c]: [Register; 3], copy: usize) {
        use Operand::Register as R;
        let Target { avx512, double } = self.target;
        let by_width = |single: u8, wide: u8| if double { wide } else { single };
        match step {
            Step::Constant(_) | Step::Uniform(_) => unreachable!("constants are fetched where they are used"),
            Step::Load(slot, bytes) => self.access(slot, bytes, false, result, copy),
            Step::Store(slot, bytes, _) => self.access(slot, bytes, true, a, copy),
            Step::Masks(binary, ..) if avx512 => {
                self.vex(
                    Opcode(1, 0, if binary == Binary::And { 0x41 } else { 0x45 }),
                    false,
                    true,
                    result,
                    a,
                    R(b),
                );
            }
            Step::Not(_) => self.vex(Opcode(1, 0, 0x44), false, false, result, 0, R(a)),
            Step::Binary(binary, ..) | Step::Masks(binary, ..) => {
                let opcode = match binary {
                    Binary::AddBits => Opcode(1, 1, by_width(0xfe, 0xd4)),
                    Binary::SubBits => Opcode(1, 1, by_width(0xfa, 0xfb)),
                    Binary::Scale => Opcode(2, 1, 0x2c),
                    _ => self.floats(binary as u8),
                };
                self.vector(opcode, result, a, R(b), 0);
            }
            Step::MulAdd(..) => {
                if ![a, b, c].contains(&result) {
                    self.vector(self.floats(0x28), result, 0, R(a), 0);
                }
                // `vfmadd231` overwrites the addend, and `vfmadd213` a factor.
                let (opcode, x, y) =
                    if result == c { (0xb8, a, b) } else { (0xa8, if result == b { a } else { b }, c) };
                if avx512 {
                    self.evex(Opcode(2, 1, opcode), double, result, x, R(y), 0)
                } else {
                    self.vex(Opcode(2, 1, opcode), double, true, result, x, R(y))
                }
            }
            Step::Sqrt(_) => self.vector(self.floats(0x51), result, 0, R(a), 0),
            Step::Round(_) => self.with_byte(Opcode(3, 1, by_width(0x08, 0x09)), result, 0, a, 0x08),
            Step::Shift(_, count, left) => {
                self.with_byte(Opcode(1, 1, by_width(0x72, 0x73)), if left { 6 } else { 2 }, result, a, count)
            }
            Step::Compare(comparison, ..) => {
                self.with_byte(self.floats(0xc2), result, a, b, comparison as u8)
            }
            Step::Select(..) if avx512 => self.vector(Opcode(2, 1, 0x65), result, c, R(b), a),
            Step::Select(..) => self.with_byte(Opcode(3, 1, by_width(0x4a, 0x4b)), result, c, b, a << 4),
        }
    }

    /// Loads or stores a vector of a slot's tile, whose elements may be single bytes.
    fn access(&mut self, slot: Slot, bytes: bool, stores: bool, register: Register, copy: usize) {
        /// Clears the lanes that a mask leaves out.
        const ZEROING: u8 = 0x80;
        self.address(slot);
        let (size, double) =
            (if bytes { 1 } else { self.target.element_bytes() }, u8::from(self.target.double));
        let memory = Operand::Memory(RAX, RCX, size, copy * self.target.lanes() * size);
        let mask = if self.is_partial { PARTIAL[1] | if stores { 0 } else { ZEROING } } else { 0 };
        if bytes {
            self.evex(Opcode(2, 1 + u8::from(stores), 0x31 + double), false, register, 0, memory, mask);
        } else if self.is_partial && !self.target.avx512 {
            self.vector(Opcode(2, 1, 0x2c + 2 * u8::from(stores) + double), register, PARTIAL[0], memory, 0);
        } else {
            self.vector(self.floats(0x10 + u8::from(stores)), register, 0, memory, mask);
        }
    }

    pub fn fetch(&mut self, register: Register, source: Source) {
        let scalar = match source {
            Source::Spill(spill, class) => return self.stack(register, spill, class, 0),
            Source::Uniform(slot) => {
                self.address(slot);
                Operand::Memory(RAX, NO_INDEX, 1, 0)
            }
            Source::Constant(word) => {
                let index = self.pool.iter().position(|&old| old == word).unwrap_or(self.pool.len());
                self.pool.extend((index == self.pool.len()).then_some(word));
                Operand::Memory(RDX, NO_INDEX, 1, 8 * index)
            }
        };
        self.vector(Opcode(2, 1, 0x18 + u8::from(self.target.double)), register, 0, scalar, 0);
    }

    /// Saves a register, unless the stack has no room.
    pub fn spill(&mut self, register: Register, spill: usize, class: Class) -> Option<()> {
        (spill < SPILLS).then(|| self.stack(register, spill, class, 1))
    }

    fn stack(&mut self, register: Register, spill: usize, class: Class, stores: u8) {
        let memory = Operand::Memory(RSP, NO_INDEX, 1, 64 * spill);
        match class {
            Class::Vector => self.vector(self.floats(0x10 + stores), register, 0, memory, 0),
            Class::Mask => self.vex(Opcode(1, 0, 0x90 + stores), false, false, register, 0, memory),
        }
    }

    fn address(&mut self, slot: Slot) {
        if self.slot_in_rax.replace(slot) != Some(slot) {
            self.code.extend([0x48, 0x8b, 0x87]); // mov rax, [rdi + …]
            self.word(8 * slot as usize);
        }
    }

    /// The `ps` or `pd` form of an opcode.
    fn floats(&self, opcode: u8) -> Opcode {
        Opcode(1, self.target.double.into(), opcode)
    }

    fn with_byte(&mut self, opcode: Opcode, reg: Register, second: Register, last: Register, byte: u8) {
        self.vector(opcode, reg, second, Operand::Register(last), 0);
        self.code.push(byte);
    }

    /// An instruction on whole vectors. Only AVX-512 takes the mask.
    fn vector(&mut self, opcode: Opcode, reg: Register, second: Register, last: Operand, mask: u8) {
        if self.target.avx512 {
            self.evex(opcode, self.target.double, reg, second, last, mask)
        } else {
            self.vex(opcode, false, true, reg, second, last)
        }
    }

    fn vex(
        &mut self,
        Opcode(map, prefix, opcode): Opcode,
        w: bool,
        long: bool,
        reg: Register,
        second: Register,
        last: Operand,
    ) {
        let tail = u8::from(w) << 7 | (!second & 15) << 3 | u8::from(long) << 2 | prefix;
        self.code.extend([0xc4, high_bits(reg, last) | map, tail, opcode]);
        self.operands(reg, last);
    }

    fn evex(
        &mut self,
        Opcode(map, prefix, opcode): Opcode,
        w: bool,
        reg: Register,
        second: Register,
        last: Operand,
        mask: u8,
    ) {
        let middle = u8::from(w) << 7 | (!second & 15) << 3 | 4 | prefix;
        self.code.extend([
            0x62,
            high_bits(reg, last) | (!reg & 16) | map,
            middle,
            0x40 | (!second & 16) >> 1 | mask,
            opcode,
        ]);
        self.operands(reg, last);
    }

    fn operands(&mut self, reg: Register, last: Operand) {
        match last {
            Operand::Register(register) => self.code.push(0xc0 | (reg & 7) << 3 | register & 7),
            Operand::Memory(base, index, scale, displacement) => {
                self.code
                    .extend([0x84 | (reg & 7) << 3, (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base]);
                self.word(displacement);
            }
        }
    }

    fn word(&mut self, value: usize) {
        self.code.extend((value as u32).to_le_bytes());
    }
}

/// The inverted `R`, `X` and `B` bits, which both prefixes have in the same place.
fn high_bits(reg: Register, last: Operand) -> u8 {
    let (x, b) = match last {
        Operand::Register(register) => (register >> 4, register >> 3),
        Operand::Memory(base, index, ..) => (index >> 3, base >> 3),
    };
    !((reg >> 3 & 1) << 7 | (x & 1) << 6 | (b & 1) << 5) & 0xe0
}
