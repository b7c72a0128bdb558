//! The instructions of basic operations and shuffles, and where their operands go.

use abaca_scalar::DType;

use super::put;
use crate::machine::allocate::Allocator;
use crate::machine::ir::{Class, Kind, Machine, Reg};
use crate::machine::isa::{Basic, Comparison, Form, Register, Shift};

/// A vector instruction, with zeros for its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Word {
    bits: u32,
    operands: Operands,
    /// In cycles, on the cores of the last ten years.
    pub latency: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operands {
    /// One or two, or three if the last is a scalar's addend.
    Plain,
    /// The result overwrites the last.
    Updating,
    /// `[mask, yes, no]`, any of which the result may overwrite.
    Select,
}

fn add(machine: &mut Machine, bits: u32, latency: u8, kind: Operands, operands: &[Reg]) -> Reg {
    machine.pure(Kind::Neon(Word { bits, operands: kind, latency }), operands, Class::Vector(16))
}

fn plain(machine: &mut Machine, bits: u32, operands: &[Reg]) -> Reg {
    add(machine, bits, 2, Operands::Plain, operands)
}

/// Two lanes of 64 bits to their lower halves, and two of 32 bits to 64 with their signs or with zeros.
const XTN: u32 = 0x0ea1_2800;
const SXTL: u32 = 0x0f20_a400;
const UXTL: u32 = 0x2f20_a400;

pub fn select(machine: &mut Machine, basic: Basic, form: Form, operands: &[Reg]) -> Option<Reg> {
    use Basic::*;
    let (x, y, bits) = (operands[0], operands[operands.len() - 1], 8 * u32::from(form.width));
    let (float, integer) = (form.by_width(0, 1 << 22), form.by_width(2 << 22, 3 << 22));
    // One lane uses the scalar form, so that what the other lanes hold cannot slow it down.
    let arithmetic = |vector: u32, scalar: u32| float | if form.lanes == 1 { scalar } else { vector };
    let (word, latency) = match basic {
        Add => (arithmetic(0x4e20_d400, 0x1e20_2800), 2),
        Sub => (arithmetic(0x4ea0_d400, 0x1e20_3800), 2),
        Mul => (arithmetic(0x6e20_dc00, 0x1e20_0800), 3),
        Div => (arithmetic(0x6e20_fc00, 0x1e20_1800), 12),
        Sqrt => (arithmetic(0x6ea1_f800, 0x1e21_c000), 14),
        MulAdd(is_negated) if form.lanes == 1 => (0x1f00_0000 | float | u32::from(is_negated) << 15, 4),
        MulAdd(is_negated) => {
            return Some(add(
                machine,
                0x4e20_cc00 | float | u32::from(is_negated) << 23,
                4,
                Operands::Updating,
                operands,
            ));
        }
        RoundEven => (arithmetic(0x4e21_8800, 0x1e24_4000), 3),
        Min => (0x4ea0_f400 | float, 2),
        Max => (0x4e20_f400 | float, 2),

        And => (0x4e20_1c00, 2),
        Or => (0x4ea0_1c00, 2),
        Xor => (0x6e20_1c00, 2),
        AndNot => return Some(plain(machine, 0x4e60_1c00, &[y, x])), // bic
        MaskNot => (0x6e20_5800, 2),
        AddBits => (0x4e20_8400 | integer, 2),
        SubBits => (0x6e20_8400 | integer, 2),
        MulBits if form.width == 4 => (0x4e20_9c00 | integer, 4),
        MulHalves => {
            let halves = [x, y].map(|operand| plain(machine, XTN, &[operand]));
            return Some(add(machine, 0x2ea0_c000, 4, Operands::Plain, &halves)); // umull
        }
        Basic::Shift(self::Shift::Left, count) => (0x4f00_5400 | (bits + u32::from(count)) << 16, 2),
        Basic::Shift(_, count) => (0x6f00_0400 | (2 * bits - u32::from(count)) << 16, 2),
        ShiftEach(shift) => {
            // The instruction reads a count's first byte, as signed and to the left.
            let mut lanes = machine.lanes(form.lanes.into(), form.width);
            let most = lanes.bits(bits.into());
            let is_large = lanes.compare(Comparison::AboveBits, [y, most]);
            let count = lanes.basic(Select, &[is_large, most, y]);
            let count = if shift == self::Shift::Left {
                count
            } else {
                plain(machine, 0x6e20_b800 | integer, &[count])
            }; // neg
            let word = if shift == self::Shift::Arithmetic { 0x4e20_4400 } else { 0x6e20_4400 }; // sshl, ushl
            return Some(plain(machine, word | integer, &[x, count]));
        }

        Compare(Comparison::Equal) => (0x4e20_e400 | float, 2),
        Compare(Comparison::Less) => return Some(plain(machine, 0x6ea0_e400 | float, &[y, x])), // fcmgt
        Compare(Comparison::LessOrEqual) => return Some(plain(machine, 0x6e20_e400 | float, &[y, x])), // fcmge
        Compare(Comparison::EqualBits) => (0x6e20_8c00 | integer, 2),
        Compare(Comparison::GreaterBits) => (0x4e20_3400 | integer, 2),
        Compare(Comparison::AboveBits) => (0x6e20_3400 | integer, 2),
        Select => return Some(add(machine, 0x6e20_1c00, 2, Operands::Select, operands)),

        Convert(DType::F32, DType::F64) => (0x0e61_7800, 3), // fcvtl
        Convert(DType::F64, DType::F32) => (0x0e61_6800, 3), // fcvtn
        Convert(from @ (DType::I32 | DType::U32), to) if to.size() == 8 => {
            let wide = plain(machine, if from.is_signed() { SXTL } else { UXTL }, &[x]);
            return if to.is_float() {
                select(machine, Convert(DType::I64, to), form, &[wide])
            } else {
                Some(wide)
            };
        }
        // scvtf, ucvtf
        Convert(from, to) if from.is_integer() && from.size() == to.size() => {
            (0x4e21_d800 | float | u32::from(!from.is_signed()) << 29, 3)
        }
        Truncate => {
            let whole = add(machine, 0x4ea1_b800 | float, 3, Operands::Plain, operands); // fcvtzs
            return Some(if form.width == 8 { plain(machine, XTN, &[whole]) } else { whole });
        }
        ToHalves => (0x0e21_6800, 3), // fcvtn
        FromHalves => (FROM_HALVES, 3),
        LowBytes(size) => {
            let source = |byte: usize| byte as u8 / size * form.width + byte as u8 % size;
            let table = machine
                .constant(|word| u32::from_le_bytes(std::array::from_fn(|byte| source(4 * word + byte))));
            return Some(plain(machine, TBL, &[x, table]));
        }
        Skip(bytes) => return Some(plain(machine, 0x6e00_0000 | u32::from(bytes) << 11, &[x, x])), // ext
        Join => (ZIP_DOUBLES, 2),
        _ => return None,
    };
    Some(add(machine, word, latency, Operands::Plain, operands))
}

pub const FROM_HALVES: u32 = 0x0e21_7800; // fcvtl
const TBL: u32 = 0x4e00_0000;
const ZIP_DOUBLES: u32 = 0x4ec0_3800;

/// The source with the most words in place is taken whole or permuted, and the other words are inserted.
pub fn shuffle(machine: &mut Machine, words: [Option<(Reg, u8)>; 4]) -> Reg {
    // Whole halves move as one lane.
    let half = |half: usize| match [words[2 * half], words[2 * half + 1]] {
        [None, None] => Ok(None),
        [Some((reg, first @ (0 | 2))), Some((other, second))] if (other, second) == (reg, first + 1) => {
            Ok(Some((reg, first / 2)))
        }
        _ => Err(()),
    };
    let (size, lanes) = match (half(0), half(1)) {
        (Ok(Some((low, first))), Ok(Some((high, second)))) if low != high && first == second => {
            return plain(machine, ZIP_DOUBLES | u32::from(first) << 14, &[low, high]); // zip1, zip2
        }
        (Ok(Some((low, 1))), Ok(Some((high, 0)))) => return plain(machine, 0x6e00_4000, &[low, high]), // ext
        (Ok(low), Ok(high)) => (3, [low, high, None, None]),
        _ => (2, words),
    };
    let wanted =
        || lanes.into_iter().zip(0u8..).filter_map(|(source, to)| source.map(|(reg, from)| (reg, from, to)));
    let worth = |source: Reg| {
        wanted()
            .filter(|lane| lane.0 == source)
            .map(|(_, from, to)| 1 + usize::from(from == to))
            .sum::<usize>()
    };
    let (main, first, _) = wanted().max_by_key(|lane| worth(lane.0)).expect("a shuffle has a word");
    let own = || wanted().filter(|lane| lane.0 == main);
    let lane = |number: u8| (2 * u32::from(number) + 1) << size << 16;
    let mut result = if own().all(|(_, from, to)| from == to) {
        main
    } else if own().all(|(_, from, _)| from == first) {
        plain(machine, 0x4e00_0400 | lane(first), &[main]) // dup
    } else {
        let table = machine
            .constant(|word| 0x0302_0100 + 0x0404_0404 * words[word].map_or(0, |word| u32::from(word.1)));
        plain(machine, TBL, &[main, table])
    };
    for (source, from, to) in wanted().filter(|lane| lane.0 != main) {
        result = add(
            machine,
            0x6e00_0400 | lane(to) | u32::from(from) << size << 11,
            2,
            Operands::Updating,
            &[source, result],
        ); // ins
    }
    result
}

pub fn write(a: &mut Allocator<'_>, reg: Reg) -> Register {
    let (Kind::Neon(Word { mut bits, operands: kind, .. }), operands) =
        (a.machine[reg].kind, &a.machine[reg].operands[..])
    else {
        unreachable!("the instruction is of another set")
    };
    let (read, overwritten): (smallvec::SmallVec<[Reg; 3]>, _) = match (kind, operands) {
        (Operands::Updating, [read @ .., last]) => (read.into(), Some(*last)),
        (Operands::Select, &[mask, yes, no]) => {
            // `bit` overwrites the lanes that the mask has, `bif` the others, and `bsl` the mask itself.
            let (opcode, read, overwritten) = match () {
                _ if a.is_spent(no) => (2, [yes, mask], no),
                _ if a.is_spent(yes) => (3, [no, mask], yes),
                _ => (1, [yes, no], mask),
            };
            bits |= opcode << 22;
            (read[..].into(), Some(overwritten))
        }
        _ => (operands.into(), None),
    };
    let mut sources = [0; 3];
    sources.iter_mut().zip(read).for_each(|(source, operand)| *source = a.fetch(operand));
    let result = match overwritten {
        Some(operand) => a.overwritten(operand, 16),
        None => a.result(reg),
    };
    put(&mut a.code, bits | u32::from(sources[2]) << 10, [result, sources[0], sources[1]]);
    result
}
