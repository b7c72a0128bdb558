//! AArch64 with NEON, after Arm's reference manual for the A64 instruction set.
//!
//! `vector` has the instructions of basic operations and shuffles. This file has memory, general registers and control.

mod vector;

use abaca_scalar::DType;

pub use self::vector::Word;
use crate::machine::allocate::Allocator;
use crate::machine::ir::{Access, Class, Machine, Reading, Reg};
use crate::machine::isa::{
    Basic, Code, Condition, Form, Integer, Isa, Location, Memory, Register, Registers, Source, Words, members,
};

pub struct Neon;

/// The general scratch register, the one for numbers and addresses that fit no instruction, and the vector one.
const X16: Register = 16;
const X17: Register = 17;
const V31: Register = 31;
/// As an operand the zero register, and as a base the stack pointer.
const ZERO: Register = 31;
const LINK: Register = 30;

/// `x18` is the platform's. A function keeps the lower halves of `v8` to `v15`, so those are given out last: phis take
/// registers from the list's end, and other values from its start.
const REGISTERS: Registers = Registers {
    free: [
        &[2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
        &[
            0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 8, 9, 10, 11, 12, 13, 14, 15, 23, 24, 25, 26,
            27, 28, 29, 30,
        ],
        &[],
    ],
    kept: [0, 0xff00, 0],
    scratch: [X16, V31, 0],
    frame: 0,
    pool: 1,
};

/// `ldr` and `str` with an offset that is a multiple of their size. `STORES` turns each into the other.
const LOAD_GENERAL: u32 = 0xf940_0000;
const STORES: u32 = 1 << 22;

/// Writes an instruction with its result and two operands in their usual fields.
fn put(code: &mut Code, bits: u32, [d, n, m]: [Register; 3]) {
    code.bytes.extend((bits | u32::from(d) | u32::from(n) << 5 | u32::from(m) << 16).to_le_bytes());
}

fn number(condition: Condition) -> u32 {
    match condition {
        Condition::Equal => 0,
        Condition::NotEqual => 1,
        Condition::NotBelow => 2,
        Condition::Below => 3,
        Condition::Unordered => 6,
        Condition::Above => 8,
        Condition::NotAbove => 9,
        Condition::Less => 11,
        Condition::NotGreater => 13,
    }
}

/// The load of this many bytes into a vector register.
fn vector_load(bytes: u8) -> u32 {
    if bytes == 16 { 0x3dc0_0000 } else { 0x3d40_0000 | bytes.ilog2() << 30 }
}

fn integer_store(bytes: u8) -> u32 {
    0x3900_0000 | bytes.ilog2() << 30
}

impl Neon {
    /// A load or a store of `bytes`, in the shortest form that reaches the address.
    fn transfer(&self, code: &mut Code, bits: u32, bytes: u8, register: Register, memory: Memory) {
        const SCALED: u32 = 1 << 24;
        debug_assert!(memory.index.is_none(), "an address with a displacement has no index");
        let (Memory { base, displacement, .. }, size) = (memory, i32::from(bytes));
        if displacement % size == 0 && (0..4096).contains(&(displacement / size)) {
            put(code, bits | ((displacement / size) as u32) << 10, [register, base, 0]);
        } else if (-256..256).contains(&displacement) {
            put(code, bits & !SCALED | (displacement as u32 & 0x1ff) << 12, [register, base, 0]);
        } else {
            self.set(code, X17, Source::Number(displacement.into()));
            put(code, bits & !SCALED | 0x0020_6800, [register, base, X17]);
        }
    }

    /// A register that has the operand.
    fn register(&self, code: &mut Code, source: Source) -> Register {
        match source {
            Source::Register(register) | Source::Shifted(register, _) => register,
            _ => {
                self.set(code, X17, source);
                X17
            }
        }
    }
}

impl Isa for Neon {
    fn vector_bytes(&self) -> usize {
        16
    }

    fn registers(&self) -> &Registers {
        &REGISTERS
    }

    fn has_indices(&self) -> bool {
        false
    }

    fn class(&self, _: usize) -> Class {
        Class::Vector(16)
    }

    fn basic(&self, machine: &mut Machine, basic: Basic, form: Form, operands: &[Reg]) -> Option<Reg> {
        vector::select(machine, basic, form, operands)
    }

    fn shuffle(&self, machine: &mut Machine, words: Words) -> Reg {
        vector::shuffle(machine, [words[0], words[1], words[2], words[3]])
    }

    fn native(&self, a: &mut Allocator<'_>, reg: Reg) -> Register {
        vector::write(a, reg)
    }

    fn load(&self, code: &mut Code, to: Register, _: Class, access: Access, from: Memory) {
        if access.reading == Reading::Repeated {
            let base = if from.displacement == 0 { from.base } else { X16 };
            if from.displacement != 0 {
                self.integer(code, Integer::Add, X16, from.base, Source::Number(from.displacement.into()));
            }
            return put(code, 0x4d40_c000 | access.bytes.ilog2() << 10, [to, base, 0]); // ld1r
        }
        self.transfer(code, vector_load(access.bytes), access.bytes, to, from);
        match access.reading {
            Reading::Widened(size, width) if access.bytes > size => {
                (size.ilog2()..width.ilog2())
                    .for_each(|step| put(code, 0x2f00_a400 | 8 << step << 16, [to, to, 0])); // uxtl
            }
            Reading::Halves => put(code, vector::FROM_HALVES, [to, to, 0]),
            _ => {}
        }
    }

    fn store(&self, code: &mut Code, to: Memory, bytes: u8, from: Register) {
        self.transfer(code, vector_load(bytes) & !STORES, bytes, from, to);
    }

    fn prefetch(&self, code: &mut Code, line: Memory) {
        self.transfer(code, 0xf980_0000, 8, 2, line); // prfm pldl2keep
    }

    fn copy(&self, code: &mut Code, class: Class, to: Location, from: Location) {
        let (load, bytes, or) = if class == Class::General {
            (LOAD_GENERAL, 8, 0xaa00_0000)
        } else {
            (vector_load(16), 16, 0x4ea0_1c00)
        };
        match (to, from) {
            (Location::Register(to), Location::Register(from)) => {
                put(code, or, [to, if class == Class::General { ZERO } else { from }, from]);
            }
            (Location::Register(to), Location::Memory(from)) => self.transfer(code, load, bytes, to, from),
            (Location::Memory(to), Location::Register(from)) => {
                self.transfer(code, load & !STORES, bytes, from, to)
            }
            _ => unreachable!("one is a register"),
        }
    }

    fn set(&self, code: &mut Code, to: Register, from: Source) {
        match from {
            Source::Memory(memory) => self.transfer(code, LOAD_GENERAL, 8, to, memory),
            Source::Register(from) if from == to => {}
            Source::Register(from) | Source::Shifted(from, _) => put(code, 0xaa00_0000, [to, ZERO, from]), // mov
            Source::Number(number) => {
                // `movn` or `movz` sets the first 16 bits and fills the rest, and `movk` mends each other part.
                let (first, fill) = if number < 0 { (0x9280_0000, 0xffff) } else { (0xd280_0000, 0) };
                let part = |part: u32| (number >> (16 * part)) as u32 & 0xffff;
                put(code, first | (part(0) ^ fill) << 5, [to, 0, 0]);
                for index in (1..4).filter(|&index| part(index) != fill) {
                    put(code, 0xf280_0000 | index << 21 | part(index) << 5, [to, 0, 0]);
                }
            }
        }
    }

    fn integer(&self, code: &mut Code, op: Integer, to: Register, x: Register, y: Source) {
        const SUBTRACTS: u32 = 1 << 30;
        let sign = if op == Integer::Sub { SUBTRACTS } else { 0 };
        match (op, y) {
            (Integer::Mul, Source::Number(factor @ 1..)) if factor.count_ones() == 1 => {
                put(code, 0x8b00_0000 | factor.ilog2() << 10, [to, ZERO, x]); // add, with a shift
            }
            (Integer::Mul, _) => {
                let y = self.register(code, y);
                put(code, 0x9b00_7c00, [to, x, y]);
            }
            (Integer::Shift(shift), Source::Number(count)) => {
                put(code, 0xaa00_0000 | (shift as u32) << 22 | (count as u32) << 10, [to, ZERO, x]); // orr, with a shift
            }
            (Integer::Shift(shift), Source::Register(count)) => {
                put(code, 0x9ac0_2000 | (shift as u32) << 10, [to, x, count]); // lslv, lsrv, asrv
            }
            (Integer::Divide(is_signed), Source::Register(y)) => {
                put(code, 0x9ac0_0800 | u32::from(is_signed) << 10, [to, x, y]); // udiv, sdiv
            }
            (Integer::LeadingZeros, _) => put(code, 0xdac0_1000, [to, x, 0]), // clz
            (Integer::CountOnes, _) => {
                self.to_vector(code, V31, x);
                put(code, 0x0e20_5800, [V31, V31, 0]); // cnt
                put(code, 0x0e31_b800, [V31, V31, 0]); // addv
                self.first_lane(code, to, V31, DType::U64);
            }
            (Integer::And | Integer::Or | Integer::Xor, _) => {
                let y = self.register(code, y);
                put(
                    code,
                    0x8a00_0000 | u32::from(op == Integer::Or) << 29 | u32::from(op == Integer::Xor) << 30,
                    [to, x, y],
                );
            }
            (_, Source::Number(number @ -4095..4096)) => {
                let sign = if number < 0 { sign ^ SUBTRACTS } else { sign };
                put(code, 0x9100_0000 | sign | (number.unsigned_abs() as u32) << 10, [to, x, 0]);
            }
            _ => {
                let (shift, y) =
                    (if let Source::Shifted(_, shift) = y { shift } else { 0 }, self.register(code, y));
                put(code, 0x8b00_0000 | sign | u32::from(shift) << 10, [to, x, y]);
            }
        }
    }

    fn compare(&self, code: &mut Code, x: Register, y: Source) {
        if let Source::Number(number @ 0..4096) = y {
            return put(code, 0xf100_0000 | (number as u32) << 10, [ZERO, x, 0]);
        }
        let y = self.register(code, y);
        put(code, 0xeb00_0000, [ZERO, x, y]);
    }

    fn set_if(&self, code: &mut Code, condition: Condition, to: Register, from: Register) {
        put(code, 0x9a80_0000 | number(condition) << 12, [to, from, to]); // csel
    }

    fn set_truth(&self, code: &mut Code, condition: Condition, to: Register) {
        put(code, 0x9a80_0400 | (number(condition) ^ 1) << 12, [to, ZERO, ZERO]); // csinc
    }

    fn compare_byte(&self, code: &mut Code, pointer: Register) {
        put(code, 0x3940_0000, [X17, pointer, 0]); // ldrb
        self.compare(code, X17, Source::Number(0));
    }

    fn first_lane(&self, code: &mut Code, to: Register, vector: Register, dtype: DType) {
        let bits = match dtype {
            DType::I32 => 0x4e04_2c00,               // smov
            DType::U32 | DType::Bool => 0x1e26_0000, // fmov
            _ => 0x9e66_0000,
        };
        put(code, bits, [to, vector, 0]);
        if dtype == DType::Bool {
            put(code, 0x1200_0000, [to, to, 0]); // and with 1
        }
    }

    fn extend(&self, code: &mut Code, to: Register, from: Location, dtype: DType) {
        let (bytes, is_signed) = (dtype.size() as u8, dtype.is_signed() && dtype.size() < 8);
        match from {
            Location::Register(from) => {
                let bits = if is_signed { 0x9340_0000 } else { 0xd340_0000 }; // sbfm, ubfm
                put(code, bits | u32::from(8 * bytes - 1) << 10, [to, from, 0]);
            }
            // ldrb to ldr, and ldrsb to ldrsw
            Location::Memory(from) => {
                self.transfer(code, integer_store(bytes) | STORES << u8::from(is_signed), bytes, to, from)
            }
        }
    }

    fn store_integer(&self, code: &mut Code, to: Memory, bytes: u8, from: Register) {
        self.transfer(code, integer_store(bytes), bytes, from, to);
    }

    fn to_vector(&self, code: &mut Code, vector: Register, from: Register) {
        put(code, 0x9e67_0000, [vector, from, 0]); // fmov
    }

    fn test(&self, code: &mut Code, mask: Register, lanes: u16, width: u8) {
        if lanes == 1 {
            self.first_lane(code, X16, mask, DType::U32);
            return self.compare(code, X16, Source::Number(0));
        }
        // Narrowed, the mask fits a general register.
        put(code, 0x0e61_2800, [V31, mask, 0]); // xtn
        self.first_lane(code, X16, V31, DType::U64);
        if lanes.count_ones() * u32::from(width) == 16 {
            return self.compare(code, X16, Source::Number(0));
        }
        let bits = members(lanes.into()).fold(0, |bits, lane| bits | 1 << (lane * width * 4));
        self.set(code, X17, Source::Number(bits));
        put(code, 0xea00_0000, [ZERO, X16, X17]); // tst
    }

    fn test_nan(&self, code: &mut Code, vector: Register, width: u8) {
        put(code, 0x1e20_2000 | u32::from(width / 8) << 22, [0, vector, vector]); // fcmp
    }

    fn jump(&self, code: &mut Code, condition: Option<Condition>) -> usize {
        const IF: u32 = 0x5400_0000;
        match condition.map(number) {
            Some(condition) if !code.is_long => put(code, IF | condition, [0; 3]),
            condition => {
                // The opposite condition skips a jump that reaches further.
                condition.into_iter().for_each(|condition| put(code, IF | 2 << 5 | condition ^ 1, [0; 3]));
                put(code, 0x1400_0000, [0; 3]);
            }
        }
        code.bytes.len() - 4
    }

    fn call(&self, code: &mut Code) -> usize {
        put(code, 0x9400_0000, [0; 3]); // bl
        code.bytes.len() - 4
    }

    fn aim(&self, code: &mut Code, jump: usize, to: usize) {
        let (bytes, words) =
            (code.bytes[jump..].first_chunk_mut().expect("a jump is a word"), (to as i64 - jump as i64) / 4);
        let is_conditional = bytes[3] == 0x54;
        assert!(!is_conditional || words.unsigned_abs() < 1 << 18, "a conditional jump does not reach");
        let offset = if is_conditional { (words as u32 & 0x7_ffff) << 5 } else { words as u32 & 0x3ff_ffff };
        *bytes = (u32::from_le_bytes(*bytes) | offset).to_le_bytes();
    }

    /// It starts with `bti c`, where an indirect call must land on systems that guard pages, and a no-op elsewhere.
    fn enter(&self, code: &mut Code, saved: [u32; 3]) {
        put(code, 0xd503_245f, [0; 3]);
        put(code, 0xa9bf_7bfd, [0; 3]); // stp x29, x30, [sp, #-16]!
        put(code, 0x9100_03fd, [0; 3]); // mov x29, sp
        pairs(saved[1]).for_each(|pair| put(code, 0x6dbf_0000 | pair, [0, ZERO, 0])); // stp
    }

    fn leave(&self, code: &mut Code, saved: [u32; 3]) {
        self.set(code, 0, Source::Register(X16));
        pairs(saved[1]).rev().for_each(|pair| put(code, 0x6cc1_0000 | pair, [0, ZERO, 0])); // ldp
        put(code, 0xa8c1_7bfd, [0; 3]); // ldp x29, x30, [sp], #16
        self.ret(code);
    }

    fn call_out(&self, code: &mut Code, function: Memory) {
        put(code, 0xa9be_07e0, [0; 3]); // stp x0, x1, [sp, #-32]!
        let link = Memory { base: ZERO, index: None, displacement: 16 };
        self.transfer(code, LOAD_GENERAL & !STORES, 8, LINK, link);
        self.set(code, X16, Source::Memory(function));
        put(code, 0xd63f_0000, [0, X16, 0]); // blr
        self.set(code, LINK, Source::Memory(link));
        put(code, 0xa8c2_07e0, [0; 3]); // ldp x0, x1, [sp], #32
    }

    fn ret(&self, code: &mut Code) {
        put(code, 0xd65f_0000, [0, LINK, 0]);
    }
}

/// The fields of each pair of vector registers that has a member in the set.
fn pairs(set: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..16)
        .map(|pair| 2 * pair)
        .filter(move |first| set >> first & 3 != 0)
        .map(|first| first | (first + 1) << 10)
}
