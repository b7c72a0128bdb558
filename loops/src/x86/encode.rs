//! The encodings of x86-64 instructions, after volume 2 of Intel's manual.

use super::Vex;
use crate::machine::isa::{Code, Location, Memory, Register};

pub const RAX: Register = 0;
pub const RDX: Register = 2;
pub const RSP: Register = 4;
const RBP: Register = 5;
pub const RSI: Register = 6;
pub const RDI: Register = 7;
pub const R11: Register = 11;

/// `reg` is a register or an extension of the opcode, and `last` a register or memory.
pub trait Encoder {
    /// A vector instruction, with `second` as its middle operand, and its immediate.
    fn vector(&mut self, vex: Vex, reg: Register, second: Register, last: Location);
    /// An instruction on 64-bit integers.
    fn integer(&mut self, opcode: u8, reg: Register, last: Location);
    /// The same on integers of this many bytes.
    fn sized(&mut self, bytes: u8, opcode: u8, reg: Register, last: Location);
    /// One on 64 bits with an opcode after `0F`.
    fn escaped(&mut self, opcode: u8, reg: Register, last: Location);
    /// The same with an immediate word.
    fn immediate(&mut self, opcode: u8, reg: Register, last: Location, value: i32);
    fn push(&mut self, register: Register);
    fn pop(&mut self, register: Register);
}

impl Encoder for Code {
    fn vector(&mut self, vex: Vex, reg: Register, second: Register, last: Location) {
        let Vex { map, prefix, opcode, w, length, mask, .. } = vex;
        let (high, tail) = (high_bits(reg, last), u8::from(w) << 7 | (!second & 15) << 3 | prefix);
        let vex_tail = tail | (length / 32) << 2;
        match (map, w, high) {
            _ if vex.is_evex => self.bytes.extend([
                0x62,
                !high << 5 | (!reg & 16) | map,
                tail | 4,
                (length / 32) << 5 | (!second & 16) >> 1 | mask,
            ]),
            (1, false, 0 | 4) => self.bytes.extend([0xc5, !high << 5 & 0x80 | vex_tail]),
            _ => self.bytes.extend([0xc4, !high << 5 | map, vex_tail]),
        }
        self.bytes.push(opcode);
        // EVEX multiplies a displacement of one byte by the operand's size.
        operands(self, reg, last, !vex.is_evex);
        self.bytes.extend(vex.immediate);
    }

    fn integer(&mut self, opcode: u8, reg: Register, last: Location) {
        self.sized(8, opcode, reg, last);
    }

    fn sized(&mut self, bytes: u8, opcode: u8, reg: Register, last: Location) {
        self.bytes.extend((bytes == 2).then_some(0x66));
        self.bytes.extend([0x40 | bytes & 8 | high_bits(reg, last), opcode]);
        operands(self, reg, last, true);
    }

    fn escaped(&mut self, opcode: u8, reg: Register, last: Location) {
        self.bytes.extend([0x48 | high_bits(reg, last), 0x0f, opcode]);
        operands(self, reg, last, true);
    }

    fn immediate(&mut self, opcode: u8, reg: Register, last: Location, value: i32) {
        // Arithmetic and `imul` have forms, two opcodes on, that take one signed byte.
        let is_short = matches!(opcode, 0x81 | 0x69) && i8::try_from(value).is_ok();
        self.integer(opcode + 2 * u8::from(is_short), reg, last);
        self.bytes.extend(&value.to_le_bytes()[..if is_short { 1 } else { 4 }]);
    }

    fn push(&mut self, register: Register) {
        self.bytes.extend([0x40 | register >> 3, 0x50 | register & 7]);
    }

    fn pop(&mut self, register: Register) {
        self.bytes.extend([0x40 | register >> 3, 0x58 | register & 7]);
    }
}

fn operands(code: &mut Code, reg: Register, last: Location, allows_short: bool) {
    let Memory { base, index, displacement } = match last {
        Location::Register(register) => return code.bytes.push(0xc0 | (reg & 7) << 3 | register & 7),
        Location::Memory(memory) => memory,
    };
    // With no displacement, the number of `rbp` says that there is no base.
    let (mode, len) = match i8::try_from(displacement) {
        Ok(0) if base & 7 != RBP => (0, 0),
        Ok(small) if allows_short || small == 0 => (0x40, 1),
        _ => (0x80, 4),
    };
    let mode = mode | (reg & 7) << 3;
    // As a base the number of `rsp` says that a second byte follows, and as an index there that there is none.
    if index.is_none() && base & 7 != RSP {
        code.bytes.push(mode | base & 7);
    } else {
        let (index, shift) = index.unwrap_or((RSP, 0));
        code.bytes.extend([mode | RSP, shift << 6 | (index & 7) << 3 | base & 7]);
    }
    code.bytes.extend(&displacement.to_le_bytes()[..len]);
}

/// The `R`, `X` and `B` bits, which extend the numbers of registers.
fn high_bits(reg: Register, last: Location) -> u8 {
    let (x, b) = match last {
        Location::Register(register) => (register >> 4, register >> 3),
        Location::Memory(Memory { base, index, .. }) => (index.map_or(0, |index| index.0 >> 3), base >> 3),
    };
    (reg >> 3 & 1) << 2 | (x & 1) << 1 | b & 1
}
