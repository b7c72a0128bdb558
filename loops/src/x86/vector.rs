//! The instruction for each basic operation, and where its operands go.

use abaca_scalar::DType;

use super::X86;
use super::encode::Encoder;
use crate::machine::allocate::Allocator;
use crate::machine::ir::{Class, Kind, Machine, Reg};
use crate::machine::isa::Location::{Memory as M, Register as R};
use crate::machine::isa::{Basic, Comparison, Form, Isa, Memory, Register, Shift};

/// A vector instruction's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vex {
    /// 1 for `0F`, 2 for `0F38` and 3 for `0F3A`.
    pub map: u8,
    /// 1 for `66`, 2 for `F3` and 3 for `F2`.
    pub prefix: u8,
    pub opcode: u8,
    pub w: bool,
    /// The bytes of the vectors that it works on.
    pub length: u8,
    pub immediate: Option<u8>,
    pub is_evex: bool,
    /// AVX-512's mask register, or 0.
    pub mask: u8,
    pub operands: Operands,
    /// In cycles, on the CPUs of the last ten years.
    pub latency: u8,
}

/// Where an instruction's operands go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operands {
    /// There are one or two, and the last may be in memory, of which it reads this many bytes.
    Plain(u8),
    Commuting,
    /// The same, all in registers.
    Registers,
    /// The opcode has this extension, and the result is the middle operand.
    Extended(u8),
    /// The result is the last operand.
    Reversed,
    /// The same, for the upper half of a vector, which can also be read from its slot.
    UpperHalf,
    /// `x * y + z`, with the opcode of the `132` form.
    MulAdd,
    /// `[mask, yes, no]`.
    Blend,
    /// There are three, and the result overwrites the first.
    Updating,
}

impl Vex {
    /// An instruction of one cycle.
    pub const fn new(map: u8, prefix: u8, opcode: u8, length: u8) -> Self {
        let operands = Operands::Plain(length);
        Self {
            map,
            prefix,
            opcode,
            w: false,
            length,
            immediate: None,
            is_evex: false,
            mask: 0,
            operands,
            latency: 1,
        }
    }

    pub const fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    pub const fn wide(self, w: bool) -> Self {
        Self { w, ..self }
    }

    pub const fn on(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    pub const fn taking(self, latency: u8) -> Self {
        Self { latency, ..self }
    }

    /// Adds it, with a result as long as it is.
    pub fn add(self, machine: &mut Machine, operands: &[Reg]) -> Reg {
        machine.pure(Kind::X86(self), operands, Class::Vector(self.length))
    }
}

impl X86 {
    pub(super) fn select(
        &self,
        machine: &mut Machine,
        basic: Basic,
        form: Form,
        operands: &[Reg],
    ) -> Option<Reg> {
        use Basic::*;
        use Operands::*;
        let (is_evex, is_double, mut class) = (self.is_evex, form.width == 8, self.class(form.bytes()));
        let (length, half) = (class.bytes(), self.vector_bytes() as u8 / 2);
        // EVEX tells widths by the `W` bit, which VEX mostly ignores.
        let sized = |map, prefix, opcode| Vex {
            is_evex,
            ..Vex::new(map, prefix, opcode, length).wide(is_evex && is_double)
        };
        let packed = |opcode| sized(1, is_double.into(), opcode);
        // One lane uses the scalar form, so that what the other lanes hold cannot slow it down.
        let is_scalar = form.lanes == 1 && !is_evex;
        let arithmetic =
            |opcode| if is_scalar { sized(1, form.by_width(2, 3), opcode) } else { packed(opcode) };
        let widening =
            |map, prefix, opcode| sized(map, prefix, opcode).wide(false).on(Plain(length / 2)).taking(4);
        let of_masks = |opcode, length| Vex::new(1, 0, opcode, length).on(Registers);
        let narrowed = self.class(form.bytes() / usize::from(form.width / 4));
        let vex = match basic {
            Add => arithmetic(0x58).on(Commuting).taking(3),
            Sub => arithmetic(0x5c).taking(3),
            Mul => arithmetic(0x59).on(Commuting).taking(3),
            Div => arithmetic(0x5e).taking(13),
            // The scalar form takes its other lanes from a second operand.
            Sqrt if is_scalar => return Some(arithmetic(0x51).taking(18).add(machine, &[operands[0]; 2])),
            Sqrt => packed(0x51).taking(18),
            Basic::MulAdd(is_negated) => {
                let opcode = 0x98 + 4 * u8::from(is_negated) + u8::from(is_scalar);
                sized(2, 1, opcode).wide(is_double).on(Operands::MulAdd).taking(4)
            }
            RoundEven => sized(3, 1, form.by_width(0x08, 0x09)).with(0x08).taking(4),
            LessOr => arithmetic(0x5d),
            GreaterOr => arithmetic(0x5f),
            Scale if is_evex => sized(2, 1, 0x2c).taking(4),

            And => packed(0x54).on(Commuting),
            AndNot => packed(0x55),
            Or => packed(0x56).on(Commuting),
            Xor => packed(0x57).on(Commuting),
            AddBits => sized(1, 1, form.by_width(0xfe, 0xd4)).on(Commuting),
            SubBits => sized(1, 1, form.by_width(0xfa, 0xfb)),
            MulBits if !is_double => sized(2, 1, 0x40).on(Commuting).taking(6), // vpmulld
            MulHalves => sized(1, 1, 0xf4).on(Commuting).taking(4),             // vpmuludq
            Basic::Shift(shift, count) => {
                let extension = if shift == self::Shift::Left { 6 } else { 2 };
                sized(1, 1, form.by_width(0x72, 0x73)).with(count).on(Extended(extension))
            }
            ShiftEach(self::Shift::Left) => sized(2, 1, 0x47).wide(is_double),
            ShiftEach(self::Shift::Logical) => sized(2, 1, 0x45).wide(is_double),
            ShiftEach(self::Shift::Arithmetic) if is_evex || !is_double => sized(2, 1, 0x46),

            Compare(comparison) => {
                class = if is_evex { Class::Mask } else { class };
                let of_floats = |predicate| packed(0xc2).with(predicate).taking(2);
                match comparison {
                    Comparison::Equal => of_floats(0x00),
                    Comparison::Unordered => of_floats(0x03),
                    Comparison::NotEqual => of_floats(0x04),
                    Comparison::Less => of_floats(0x11),
                    Comparison::LessOrEqual => of_floats(0x12),
                    Comparison::NotLess => of_floats(0x15),
                    Comparison::EqualBits => sized(form.by_width(1, 2), 1, form.by_width(0x76, 0x29)),
                    Comparison::GreaterBits => sized(form.by_width(1, 2), 1, form.by_width(0x66, 0x37)),
                    Comparison::AboveBits => return None,
                }
            }
            Select if is_evex => sized(2, 1, 0x65).on(Blend), // vblendmps
            Select => sized(3, 1, form.by_width(0x4a, 0x4b)).on(Blend), // vblendvps
            MaskAnd | MaskOr | MaskXor | MaskNot | MaskSkip | MaskJoin if is_evex => {
                let vex = match basic {
                    MaskAnd => of_masks(0x41, 32),
                    MaskOr => of_masks(0x45, 32),
                    MaskXor => of_masks(0x47, 32),
                    MaskNot => of_masks(0x44, 16),
                    MaskSkip => Vex::new(3, 1, 0x30, 16).wide(true).with(8).on(Registers), // kshiftrw
                    _ => Vex::new(1, 1, 0x4b, 32).on(Registers),                           // kunpckbw
                };
                // The upper half is the middle operand of `kunpckbw`, and the others do not mind.
                let operands: smallvec::SmallVec<[_; 2]> = operands.iter().rev().copied().collect();
                return Some(machine.pure(Kind::X86(vex), &operands, Class::Mask));
            }

            Convert(DType::F32, DType::F64) => widening(1, 0, 0x5a),
            Convert(DType::I32, DType::F64) => widening(1, 2, 0xe6),
            Convert(DType::I32, DType::I64 | DType::U64) => widening(2, 1, 0x25), // vpmovsxdq
            Convert(DType::U32, DType::I64 | DType::U64) => widening(2, 1, 0x35), // vpmovzxdq
            Convert(DType::I32, DType::F32) => sized(1, 0, 0x5b).taking(4),
            // vcvtudq2ps, vcvtudq2pd, vcvtqq2pd, vcvtuqq2pd
            Convert(DType::U32, DType::F32) if is_evex => sized(1, 3, 0x7a).taking(4),
            Convert(DType::U32, DType::F64) if is_evex => widening(1, 2, 0x7a),
            Convert(DType::I64, DType::F64) if is_evex => sized(1, 2, 0xe6).taking(4),
            Convert(DType::U64, DType::F64) if is_evex => sized(1, 2, 0x7a).taking(4),
            // vcvtqq2ps, vcvtuqq2ps
            Convert(from @ (DType::I64 | DType::U64), DType::F32) if is_evex => {
                class = narrowed;
                if from.is_signed() { sized(1, 0, 0x5b) } else { sized(1, 3, 0x7a) }.taking(4)
            }
            Convert(DType::F64, DType::F32) | Truncate => {
                class = narrowed;
                let (prefix, opcode) =
                    if basic == Truncate { form.by_width((2, 0x5b), (1, 0xe6)) } else { (1, 0x5a) };
                sized(1, prefix, opcode).taking(4)
            }
            // vpmovdb, vpmovqb, vpmovdw
            LowBytes(size) if is_evex => {
                sized(2, 2, 0x2f + 2 * size + form.width / 8).wide(false).on(Reversed)
            }
            LowBytes(size) => return Some(low_bytes(machine, form, size, operands[0])),
            ToHalves => {
                class = self.class(form.bytes() / 2);
                sized(3, 1, 0x1d).with(0).on(Reversed).taking(6) // vcvtps2ph
            }
            FromHalves => widening(2, 1, 0x13),
            Skip(bytes) if bytes == half => {
                class = Class::Vector(half);
                // vextractf128, vextractf64x4
                Vex { is_evex, ..Vex::new(3, 1, if is_evex { 0x1b } else { 0x19 }, 2 * half) }
                    .wide(is_evex)
                    .with(1)
                    .on(UpperHalf)
                    .taking(3)
            }
            Skip(bytes) => {
                class = Class::Vector(16);
                Vex::new(1, 1, 0x73, 16).with(bytes).on(Extended(3)) // vpsrldq
            }
            Join => {
                class = Class::Vector(2 * half);
                // vinsertf128, vinsertf64x4
                Vex { is_evex, ..Vex::new(3, 1, if is_evex { 0x1a } else { 0x18 }, 2 * half) }
                    .wide(is_evex)
                    .with(1)
                    .on(Plain(half))
                    .taking(2)
            }
            _ => return None,
        };
        Some(machine.pure(Kind::X86(vex), operands, class))
    }
}

/// Each half of the vector moves its lanes' first bytes to their places, and clears the rest.
fn low_bytes(machine: &mut Machine, form: Form, size: u8, x: Reg) -> Reg {
    let (per_half, length) = (16 / form.width, if form.bytes() > 16 { 32 } else { 16 });
    let source = |byte: u8| {
        let lane = (byte % 16 / size).wrapping_sub(byte / 16 * per_half);
        if lane < per_half { lane * form.width + byte % size } else { 0x80 }
    };
    let table = machine
        .constant(|word| u32::from_le_bytes(std::array::from_fn(|byte| source((4 * word + byte) as u8))));
    let moved = Vex::new(2, 1, 0x00, length).add(machine, &[x, table]); // vpshufb
    if length == 16 {
        return moved;
    }
    let upper = machine.lanes(1, 4).basic(Basic::Skip(16), &[moved]);
    Vex::new(1, 0, 0x56, 16).add(machine, &[moved, upper]) // vorps
}

pub fn write(a: &mut Allocator<'_>, reg: Reg) -> Register {
    let (Kind::X86(mut vex), operands) = (a.machine[reg].kind, &a.machine[reg].operands[..]) else {
        unreachable!("the instruction is of another set")
    };
    let (mut first, mut last) = (operands[0], operands[operands.len() - 1]);
    let (second, last) = match vex.operands {
        Operands::MulAdd => return mul_add(a, vex, [first, operands[1], last]),
        Operands::Updating => {
            let (second, last) = (a.fetch(operands[1]), a.operand(last, vex.length));
            let result = a.overwritten(first, vex.length);
            a.code.vector(vex, result, second, last);
            return result;
        }
        Operands::UpperHalf if a.register(first).is_none() => {
            let (slot, half, result) = (a.memory(first), vex.length / 2, a.result(reg));
            let upper = Memory { displacement: slot.displacement + i32::from(half), ..slot };
            a.copy(Class::Vector(half), R(result), M(upper));
            return result;
        }
        Operands::Extended(_) | Operands::Reversed | Operands::UpperHalf => {
            let (source, result) = (a.fetch(first), a.result(reg));
            match vex.operands {
                Operands::Extended(extension) => a.code.vector(vex, extension, result, R(source)),
                _ => a.code.vector(vex, source, 0, R(result)),
            }
            return result;
        }
        Operands::Blend => {
            let mask = a.fetch(first);
            vex = if vex.is_evex { Vex { mask, ..vex } } else { vex.with(mask << 4) };
            (a.fetch(last), a.operand(operands[1], vex.length))
        }
        Operands::Plain(_) | Operands::Commuting | Operands::Registers => {
            if vex.operands == Operands::Commuting && a.register(first).is_none() {
                (first, last) = (last, first);
            }
            let second = if operands.len() > 1 { a.fetch(first) } else { 0 };
            match vex.operands {
                Operands::Plain(bytes) => (second, a.operand(last, bytes)),
                Operands::Commuting => (second, a.operand(last, vex.length)),
                _ => (second, R(a.fetch(last))),
            }
        }
    };
    let result = a.result(reg);
    a.code.vector(vex, result, second, last);
    result
}

/// The instruction overwrites one of its operands, so it is given one that is not needed again, or a copy.
fn mul_add(a: &mut Allocator<'_>, vex: Vex, operands: [Reg; 3]) -> Register {
    let spent = operands.iter().rposition(|&operand| a.is_spent(operand));
    let target =
        spent.or_else(|| operands.iter().rposition(|&operand| a.register(operand).is_none())).unwrap_or(2);
    let (mut first, mut last) =
        if target == 2 { (operands[0], operands[1]) } else { (operands[1 - target], operands[2]) };
    // The forms are `231`, `213` and `132`, by which operands multiply and which is added.
    let mut form = if target == 2 { 0x20 } else { 0x10 };
    if a.register(first).is_none() {
        (first, last, form) = (last, first, form & 0x20);
    }
    let (first, last) = (a.fetch(first), a.operand(last, vex.length));
    let result = a.overwritten(operands[target], vex.length);
    a.code.vector(Vex { opcode: vex.opcode + form, ..vex }, result, first, last);
    result
}
