//! x86-64, with AVX2 or with AVX-512.
//!
//! | File | Its job |
//! | --- | --- |
//! | `vector` | the instruction for each basic operation, and its operands' places |
//! | `shuffle` | builds a vector from words of others |
//! | `encode` | the bytes of an instruction |
//!
//! This file has memory, general registers and control.

mod encode;
mod shuffle;
mod vector;

use abaca_scalar::DType;

use self::encode::{Encoder, R11, RAX, RDI, RDX, RSI, RSP};
pub use self::vector::Vex;
use crate::machine::allocate::Allocator;
use crate::machine::ir::{Access, Class, Machine, Reading, Reg};
use crate::machine::isa::Location::{Memory as M, Register as R};
use crate::machine::isa::{
    Basic, Code, Condition, Form, Integer, Isa, Location, Memory, Register, Registers, Shift, Source, Words,
    members,
};

pub struct X86 {
    /// Whether vector instructions are AVX-512's.
    pub is_evex: bool,
}

/// First those that a call may overwrite. `r11` is left for numbers of 64 bits.
const GENERALS: [Register; 11] = [1, 2, 8, 9, 10, 3, 12, 14, 15, 13, 5];
const NUMBERED: [Register; 31] = {
    let (mut registers, mut number) = ([0; 31], 0);
    while number < 31 {
        (registers[number], number) = (number as Register, number + 1);
    }
    registers
};
const LANE_MASK: Register = 7;
/// With a mask register, clears the lanes that a load leaves out.
const ZEROING: u8 = 0x80;

const fn registers(vectors: usize, masks: usize) -> Registers {
    let free = [&GENERALS, NUMBERED.split_at(vectors).0, NUMBERED.split_at(1).1.split_at(masks).0];
    Registers {
        free,
        kept: [0xf028, 0, 0],
        scratch: [RAX, vectors as Register, LANE_MASK],
        frame: RDI,
        pool: RSI,
    }
}

fn number(condition: Condition) -> u8 {
    match condition {
        Condition::Below => 2,
        Condition::NotBelow => 3,
        Condition::Equal => 4,
        Condition::NotEqual => 5,
        Condition::NotAbove => 6,
        Condition::Above => 7,
        Condition::Unordered => 10,
        Condition::Less => 12,
        Condition::NotGreater => 14,
    }
}

impl X86 {
    /// The register that keeps an access to this many of a vector's lanes, or 0 if those are all.
    fn lane_mask(&self, code: &mut Code, lanes: u8, all: u8) -> u8 {
        if lanes == all {
            return 0;
        }
        self.set(code, RAX, Source::Number((1 << lanes) - 1));
        code.vector(Vex::new(1, 3, 0x92, 16), LANE_MASK, 0, R(RAX)); // kmovd
        LANE_MASK
    }

    /// A register or memory that has the operand, unless it is a number of 32 bits.
    fn operand(&self, code: &mut Code, source: Source) -> Result<Location, i32> {
        match source {
            Source::Register(register) | Source::Shifted(register, _) => Ok(R(register)),
            Source::Memory(memory) => Ok(M(memory)),
            Source::Number(number) => i32::try_from(number).map_or_else(
                |_| {
                    self.set(code, R11, source);
                    Ok(R(R11))
                },
                Err,
            ),
        }
    }
}

/// `vmovss`, `vmovsd` or `vmovups`, which loads or stores by its opcode.
fn mover(bytes: u8, opcode: u8, is_evex: bool) -> Vex {
    let prefix = match bytes {
        4 => 2,
        8 => 3,
        _ => 0,
    };
    Vex::new(1, prefix, opcode, bytes.max(16)).wide(is_evex && bytes == 8)
}

impl Isa for X86 {
    fn vector_bytes(&self) -> usize {
        32 << u8::from(self.is_evex)
    }

    fn registers(&self) -> &Registers {
        if self.is_evex { &const { registers(31, 6) } } else { &const { registers(15, 0) } }
    }

    fn has_masks(&self) -> bool {
        self.is_evex
    }

    fn has_indices(&self) -> bool {
        true
    }

    /// Most instructions cost the same on half a register, but shuffles cost less.
    fn class(&self, bytes: usize) -> Class {
        Class::Vector(bytes.next_power_of_two().max(self.vector_bytes() / 2) as u8)
    }

    fn basic(&self, machine: &mut Machine, basic: Basic, form: Form, operands: &[Reg]) -> Option<Reg> {
        self.select(machine, basic, form, operands)
    }

    fn shuffle(&self, machine: &mut Machine, words: Words) -> Reg {
        match words.first_chunk() {
            Some(&words) if !self.is_evex => shuffle::shuffle(machine, words),
            _ => shuffle::permute_widest(machine, words),
        }
    }

    fn native(&self, a: &mut Allocator<'_>, reg: Reg) -> Register {
        vector::write(a, reg)
    }

    fn load(&self, code: &mut Code, to: Register, class: Class, access: Access, from: Memory) {
        let (length, bytes, is_evex) = (class.bytes(), access.bytes, self.is_evex);
        let (vex, lanes) = match access.reading {
            Reading::Repeated if bytes == 4 => (Vex::new(2, 1, 0x18, length), None), // vbroadcastss
            Reading::Repeated if length > 16 => (Vex::new(2, 1, 0x19, length).wide(is_evex), None), // vbroadcastsd
            Reading::Repeated => (Vex::new(1, 3, 0x12, 16), None), // vmovddup
            Reading::Plain if bytes.is_power_of_two() => (mover(bytes, 0x10, is_evex), None),
            Reading::Plain => (mover(length, 0x10, is_evex), Some((bytes / 4, length / 4))),
            Reading::Widened(..) | Reading::Halves => {
                // vpmovzxbd, vpmovzxbq, vpmovzxwd and vcvtph2ps
                let (size, width, opcode) = match access.reading {
                    Reading::Widened(size, width) => (size, width, 0x2f + 2 * size + width / 8),
                    _ => (2, 4, 0x13),
                };
                let (widen, lanes) = (Vex::new(2, 1, opcode, length), bytes / size);
                if !is_evex && lanes * width < length {
                    if bytes < 4 {
                        code.escaped(0xb5 + bytes, RAX, M(from)); // movzx
                    }
                    code.vector(Vex::new(1, 1, 0x6e, 16), to, 0, if bytes < 4 { R(RAX) } else { M(from) }); // vmovd
                    if lanes > 1 || access.reading == Reading::Halves {
                        code.vector(widen, to, 0, R(to));
                    }
                    return;
                }
                (widen, is_evex.then_some((lanes, length / width)))
            }
        };
        let mask = lanes.map_or(0, |(lanes, all)| self.lane_mask(code, lanes, all));
        code.vector(Vex { is_evex, mask: if mask == 0 { 0 } else { mask | ZEROING }, ..vex }, to, 0, M(from));
    }

    fn store(&self, code: &mut Code, to: Memory, bytes: u8, from: Register) {
        let length = bytes.next_power_of_two().max(16);
        let vex = match bytes {
            4.. if bytes.is_power_of_two() => mover(bytes, 0x11, self.is_evex),
            // vmovdqu8, and vmovups
            ..32 if self.is_evex => {
                Vex { mask: self.lane_mask(code, bytes, length), ..Vex::new(1, 3, 0x7f, length) }
            }
            _ if self.is_evex => {
                Vex { mask: self.lane_mask(code, bytes / 4, length / 4), ..mover(length, 0x11, true) }
            }
            _ => Vex::new(3, 1, 0x13 + bytes, 16).with(0), // vpextrb, vpextrw
        };
        code.vector(Vex { is_evex: self.is_evex, ..vex }, from, 0, M(to));
    }

    fn prefetch(&self, code: &mut Code, line: Memory) {
        code.escaped(0x18, 2, M(line)); // prefetcht1
    }

    fn copy(&self, code: &mut Code, class: Class, to: Location, from: Location) {
        let (register, other, stores) = match (to, from) {
            (R(to), _) => (to, from, 0),
            (_, R(from)) => (from, to, 1),
            _ => unreachable!("one is a register"),
        };
        match class {
            Class::Vector(bytes) => {
                code.vector(
                    Vex { is_evex: self.is_evex, ..mover(bytes, 0x10 + stores, self.is_evex) },
                    register,
                    0,
                    other,
                );
            }
            Class::Mask => code.vector(Vex::new(1, 0, 0x90 + stores, 16), register, 0, other), // kmovw
            _ => code.integer(0x8b - 2 * stores, register, other),                             // mov
        }
    }

    fn set(&self, code: &mut Code, to: Register, from: Source) {
        match from {
            Source::Number(number) if i32::try_from(number).is_err() => {
                code.bytes.extend([0x48 | to >> 3, 0xb8 | to & 7].into_iter().chain(number.to_le_bytes()));
            }
            _ => match self.operand(code, from) {
                Ok(from) if from == R(to) => {}
                Ok(from) => code.integer(0x8b, to, from),
                Err(number) => code.immediate(0xc7, 0, R(to), number),
            },
        }
    }

    fn integer(&self, code: &mut Code, op: Integer, to: Register, x: Register, y: Source) {
        let shift = if let Source::Shifted(_, shift) = y { shift } else { 0 };
        let sum = |index, displacement| M(Memory { base: x, index, displacement });
        match (op, self.operand(code, y)) {
            (Integer::Add, Ok(R(y))) => code.integer(0x8d, to, sum(Some((y, shift)), 0)), // lea
            (Integer::Add, Err(number)) => code.integer(0x8d, to, sum(None, number)),
            (Integer::Mul, Err(number)) => code.immediate(0x69, to, R(x), number), // imul
            (Integer::Shift(shift), Ok(R(count))) => {
                // shlx, shrx, sarx
                code.vector(Vex::new(2, [1, 3, 2][shift as usize], 0xf7, 16).wide(true), to, count, R(x))
            }
            // The instruction takes its dividend in `rdx` and `rax`, and overwrites both.
            (Integer::Divide(is_signed), Ok(R(y))) => {
                self.set(code, RAX, Source::Register(x));
                self.set(code, R11, Source::Register(RDX));
                code.bytes.extend(if is_signed { [0x48, 0x99] } else { [0x31, 0xd2] }); // cqo, xor
                code.integer(0xf7, 6 + u8::from(is_signed), R(if y == RDX { R11 } else { y }));
                self.set(code, RDX, Source::Register(R11));
                self.set(code, to, Source::Register(RAX));
            }
            (Integer::CountOnes | Integer::LeadingZeros, _) => {
                code.bytes.push(0xf3);
                code.escaped(if op == Integer::CountOnes { 0xb8 } else { 0xbd }, to, R(x)); // popcnt, lzcnt
            }
            (_, y) => {
                debug_assert!(y != Ok(R(to)) || x == to, "the result is set before this operand is read");
                self.set(code, to, Source::Register(x));
                // An opcode's bits 3 to 5 name the operation, and are its extension beside an immediate.
                let extension = match op {
                    Integer::Add | Integer::Mul => 0,
                    Integer::Or => 1,
                    Integer::And | Integer::Shift(Shift::Left) => 4,
                    Integer::Sub | Integer::Shift(Shift::Logical) => 5,
                    Integer::Xor => 6,
                    Integer::Shift(Shift::Arithmetic) => 7,
                    _ => unreachable!("{op:?} takes registers"),
                };
                match (op, y) {
                    (Integer::Mul, Ok(y)) => code.escaped(0xaf, to, y), // imul
                    (Integer::Shift(_), Err(count)) => {
                        code.integer(0xc1, extension, R(to));
                        code.bytes.push(count as u8);
                    }
                    (_, Ok(y)) => code.integer(extension << 3 | 3, to, y),
                    (_, Err(number)) => code.immediate(0x81, extension, R(to), number),
                }
            }
        }
    }

    fn compare(&self, code: &mut Code, x: Register, y: Source) {
        match self.operand(code, y) {
            Ok(y) => code.integer(0x3b, x, y),
            Err(0) => code.integer(0x85, x, R(x)), // test
            Err(number) => code.immediate(0x81, 7, R(x), number),
        }
    }

    fn set_if(&self, code: &mut Code, condition: Condition, to: Register, from: Register) {
        code.escaped(0x40 | number(condition), to, R(from)); // cmov
    }

    fn set_truth(&self, code: &mut Code, condition: Condition, to: Register) {
        code.escaped(0x90 | number(condition), 0, R(to)); // setcc
        self.extend(code, to, R(to), DType::U8);
    }

    fn compare_byte(&self, code: &mut Code, pointer: Register) {
        code.integer(0x80, 7, M(Memory { base: pointer, index: None, displacement: 0 }));
        code.bytes.push(0);
    }

    fn first_lane(&self, code: &mut Code, to: Register, vector: Register, dtype: DType) {
        let vex = Vex { is_evex: self.is_evex, ..Vex::new(1, 1, 0x7e, 16) };
        code.vector(vex.wide(dtype.size() == 8), vector, 0, R(to)); // vmovd, vmovq
        match dtype {
            DType::I32 => code.integer(0x63, to, R(to)),      // movsxd
            DType::Bool => code.immediate(0x81, 4, R(to), 1), // and
            _ => {}
        }
    }

    fn extend(&self, code: &mut Code, to: Register, from: Location, dtype: DType) {
        match (dtype.size() as u8, dtype.is_signed()) {
            (bytes @ ..4, is_signed) => code.escaped(0xb5 + bytes + 8 * u8::from(is_signed), to, from), // movzx, movsx
            (4, true) => code.integer(0x63, to, from), // movsxd
            (bytes, _) => code.sized(bytes, 0x8b, to, from),
        }
    }

    fn store_integer(&self, code: &mut Code, to: Memory, bytes: u8, from: Register) {
        code.sized(bytes, 0x88 + u8::from(bytes > 1), from, M(to));
    }

    fn to_vector(&self, code: &mut Code, vector: Register, from: Register) {
        code.vector(Vex { is_evex: self.is_evex, ..Vex::new(1, 1, 0x6e, 16) }.wide(true), vector, 0, R(from)); // vmovq
    }

    fn test(&self, code: &mut Code, mask: Register, lanes: u16, width: u8) {
        let length = if lanes >> (16 / width) == 0 { 16 } else { 32 };
        // kmovw, vmovmskps, vmovmskpd
        let bits = if self.is_evex { Vex::new(1, 0, 0x93, 16) } else { Vex::new(1, width / 8, 0x50, length) };
        code.vector(bits, RAX, 0, R(mask));
        code.bytes.extend([0xa9].into_iter().chain(u32::from(lanes).to_le_bytes())); // test eax
    }

    fn test_nan(&self, code: &mut Code, vector: Register, width: u8) {
        code.vector(Vex::new(1, width / 8, 0x2e, 16), vector, 0, R(vector)); // vucomiss, vucomisd
    }

    fn jump(&self, code: &mut Code, condition: Option<Condition>) -> usize {
        match condition {
            Some(condition) => code.bytes.extend([0x0f, 0x80 | number(condition), 0, 0, 0, 0]),
            None => code.bytes.extend([0xe9, 0, 0, 0, 0]),
        }
        code.bytes.len()
    }

    fn call(&self, code: &mut Code) -> usize {
        code.bytes.extend([0xe8, 0, 0, 0, 0]);
        code.bytes.len()
    }

    fn aim(&self, code: &mut Code, jump: usize, to: usize) {
        code.bytes[jump - 4..jump].copy_from_slice(&(to.wrapping_sub(jump) as u32).to_le_bytes());
    }

    /// It starts with `endbr64`. OpenBSD kills a process whose indirect call lands on anything else, and to older CPUs
    /// that is a no-op.
    fn enter(&self, code: &mut Code, saved: [u32; 3]) {
        code.bytes.extend([0xf3, 0x0f, 0x1e, 0xfa]);
        members(saved[0]).for_each(|register| code.push(register));
    }

    fn leave(&self, code: &mut Code, saved: [u32; 3]) {
        members(saved[0]).rev().for_each(|register| code.pop(register));
        code.bytes.extend([0xc5, 0xf8, 0x77, 0xc3]); // vzeroupper; ret
    }

    fn call_out(&self, code: &mut Code, function: Memory) {
        [RDI, RSI].into_iter().for_each(|register| code.push(register));
        code.bytes.extend([0x55, 0x48, 0x89, 0xe5, 0xc5, 0xf8, 0x77]); // push rbp; mov rbp, rsp; vzeroupper
        code.immediate(0x81, 4, R(RSP), -16); // and
        code.integer(0xff, 2, M(function)); // call
        code.bytes.push(0xc9); // leave
        [RSI, RDI].into_iter().for_each(|register| code.pop(register));
    }

    fn ret(&self, code: &mut Code) {
        code.bytes.push(0xc3);
    }
}
