//! The instructions of each operation. A float function's come from its lane code, run on symbols.

use abaca_scalar::{DType, Op, Scalar, tile};
use rustc_hash::FxHashMap;

use super::machine::{Class, Kind, Machine, Reg, Vex};
use super::symbols::{Binary, Comparison, Step, lane_code};

/// The steps of each operation on `f32` or `f64` that has lane code, and its result.
pub type Templates = FxHashMap<(Op, DType), Option<(Vec<Step>, usize)>>;

/// Emits instructions on the first `lanes` lanes of `width` bytes. The others hold anything.
pub struct Lanes<'a> {
    pub machine: &'a mut Machine,
    pub templates: &'a mut Templates,
    pub lanes: u8,
    pub width: u8,
}

/// The predicates of `vcmpps`, all quiet.
const EQUAL: u8 = 0x00;
const NOT_EQUAL: u8 = 0x04;
const LESS: u8 = 0x11;
const LESS_OR_EQUAL: u8 = 0x12;
const NOT_LESS: u8 = 0x15;

impl Lanes<'_> {
    fn long(&self) -> bool {
        self.lanes * self.width > 16
    }

    fn double(&self) -> bool {
        self.width == 8
    }

    fn by_width<T>(&self, single: T, double: T) -> T {
        if self.double() { double } else { single }
    }

    fn with_width(&mut self, width: usize) -> Lanes<'_> {
        Lanes { machine: self.machine, templates: self.templates, lanes: self.lanes, width: width as u8 }
    }

    /// A bit for each byte of the lanes that count.
    pub fn bytes(&self) -> u32 {
        u32::MAX >> (32 - self.lanes * self.width)
    }

    fn bits(&mut self, bits: u64) -> Reg {
        self.machine.splat(bits, self.width)
    }

    fn sign_bit(&self) -> u64 {
        1 << (8 * self.width - 1)
    }

    fn packed(&self, opcode: u8) -> Vex {
        Vex::new(1, self.double().into(), opcode, self.long())
    }

    /// One lane uses the scalar form, so that what the other lanes hold cannot slow it down.
    fn arithmetic(&self, opcode: u8) -> Vex {
        if self.lanes == 1 { Vex::new(1, self.by_width(2, 3), opcode, false) } else { self.packed(opcode) }
    }

    fn integer(&mut self, (map, opcode): (u8, u8), x: Reg, y: Reg) -> Reg {
        self.machine.vector(Vex::new(map, 1, opcode, self.long()), &[x, y])
    }

    fn binary(&mut self, binary: Binary, x: Reg, y: Reg) -> Reg {
        use Binary::*;
        let vex = match binary {
            AddBits => Vex::new(1, 1, self.by_width(0xfe, 0xd4), self.long()).commuting(),
            SubBits => Vex::new(1, 1, self.by_width(0xfa, 0xfb), self.long()),
            And | Or | Xor => Vex::new(1, 0, binary as u8, self.long()).commuting(),
            Add | Mul => self.arithmetic(binary as u8).commuting().taking(3),
            Sub => self.arithmetic(binary as u8).taking(3),
            Div => self.arithmetic(binary as u8).taking(13),
            LessOr | GreaterOr => self.arithmetic(binary as u8),
            Scale => unreachable!("only AVX-512 scales in one step"),
        };
        self.machine.vector(vex, &[x, y])
    }

    pub fn mul_add(&mut self, operands: [Reg; 3], is_negated: bool) -> Reg {
        let opcode = 0x98 + 4 * u8::from(is_negated) + u8::from(self.lanes == 1);
        let vex = Vex::new(2, 1, opcode, self.long()).wide(self.double()).taking(4);
        self.machine.pure(Kind::MulAdd(vex), &operands, vex.class())
    }

    fn compare(&mut self, predicate: u8, x: Reg, y: Reg) -> Reg {
        self.machine.vector(self.packed(0xc2).with(predicate).taking(2), &[x, y])
    }

    fn equal_bits(&mut self, x: Reg, y: Reg) -> Reg {
        self.integer(self.by_width((1, 0x76), (2, 0x29)), x, y)
    }

    fn greater(&mut self, is_signed: bool, mut x: Reg, mut y: Reg) -> Reg {
        if !is_signed {
            let sign = self.bits(self.sign_bit());
            (x, y) = (self.binary(Binary::Xor, x, sign), self.binary(Binary::Xor, y, sign));
        }
        self.integer(self.by_width((1, 0x66), (2, 0x37)), x, y)
    }

    fn not(&mut self, x: Reg) -> Reg {
        let ones = self.bits(u64::MAX);
        self.binary(Binary::Xor, x, ones)
    }

    fn select(&mut self, mask: Reg, yes: Reg, no: Reg) -> Reg {
        let zero = self.bits(0);
        if no == zero {
            return self.binary(Binary::And, mask, yes);
        }
        if yes == zero {
            return self.machine.vector(Vex::new(1, 0, 0x55, self.long()), &[mask, no]); // vandnps
        }
        let vex = Vex::new(3, 1, self.by_width(0x4a, 0x4b), self.long());
        self.machine.pure(Kind::Blend(vex), &[no, yes, mask], vex.class())
    }

    fn shift(&mut self, x: Reg, count: u8, is_left: bool) -> Reg {
        let vex = Vex::new(1, 1, self.by_width(0x72, 0x73), self.long()).with(count);
        self.machine.pure(Kind::Shift(vex, if is_left { 6 } else { 2 }), &[x], vex.class())
    }

    /// The mask of the bytes that have been loaded into the first words.
    pub fn mask_of_bytes(&mut self, x: Reg) -> Reg {
        let zero = self.bits(0);
        self.greater(true, x, zero)
    }

    /// Applies `op` to operands of type `dtype`, a select's condition aside. `width` is the wider of its
    /// operands' and its result's, and masks have that too.
    pub fn apply(&mut self, op: Op, dtype: DType, operands: &[Reg]) -> Reg {
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        let inline = match (op, dtype) {
            (Op::Select, _) => Some(self.select(x, operands[1], y)),
            (Op::Convert(to), _) => self.convert(dtype, to, x),
            (_, DType::Bool) => Some(self.logical(op, x, y)),
            (_, DType::F32 | DType::F64) => self.of_floats(op, dtype, x, y),
            _ => self.of_integers(op, dtype.is_signed(), x, y),
        };
        inline.unwrap_or_else(|| self.call(op, dtype, operands, None))
    }

    /// Calls the operation's tile function: always, or in place of a usual result if a mask has any lane.
    fn call(&mut self, op: Op, dtype: DType, operands: &[Reg], unless: Option<([Reg; 2], u32)>) -> Reg {
        let function = tile::function(op, dtype).expect("every type of a function has its tile functions");
        let operands: Vec<_> =
            operands.iter().chain(unless.iter().flat_map(|unless| &unless.0)).copied().collect();
        let kind = Kind::Call(function.into(), self.lanes, unless.map(|unless| unless.1));
        self.machine.pure(kind, &operands, if self.long() { Class::Whole } else { Class::Half })
    }

    fn logical(&mut self, op: Op, x: Reg, y: Reg) -> Reg {
        let (binary, x) = match op {
            Op::Not => return self.not(x),
            Op::And | Op::Min => (Binary::And, x),
            Op::Or | Op::Max => (Binary::Or, x),
            Op::Xor | Op::Ne => (Binary::Xor, x),
            Op::Eq => (Binary::Xor, self.not(x)),
            Op::Lt => (Binary::And, self.not(x)),
            Op::Le => (Binary::Or, self.not(x)),
            _ => unreachable!("{op} does not take bool"),
        };
        self.binary(binary, x, y)
    }

    fn of_floats(&mut self, op: Op, dtype: DType, x: Reg, y: Reg) -> Option<Reg> {
        Some(match op {
            Op::Eq => self.compare(EQUAL, x, y),
            Op::Ne => self.compare(NOT_EQUAL, x, y),
            Op::Lt => self.compare(LESS, x, y),
            Op::Le => self.compare(LESS_OR_EQUAL, x, y),
            Op::Add => self.binary(Binary::Add, x, y),
            Op::Sub => self.binary(Binary::Sub, x, y),
            Op::Mul => self.binary(Binary::Mul, x, y),
            Op::Bitcast(_) => {
                let nan = self.bits(self.by_width(f32::NAN.to_bits().into(), f64::NAN.to_bits()));
                let is_number = self.compare(EQUAL, x, x);
                self.select(is_number, x, nan)
            }
            _ => {
                let template = self.templates.remove(&(op, dtype)).unwrap_or_else(|| lane_code(op, dtype));
                let result = template
                    .as_ref()
                    .map(|(steps, result)| self.instantiate(op, dtype, steps, *result, [x, y]));
                self.templates.insert((op, dtype), template);
                result?
            }
        })
    }

    fn instantiate(
        &mut self,
        op: Op,
        dtype: DType,
        steps: &[Step],
        result: usize,
        operands: [Reg; 2],
    ) -> Reg {
        let (mut regs, mut rare) = (Vec::<Reg>::with_capacity(steps.len()), None);
        for step in steps {
            let reg = match *step {
                Step::Constant(bits) => self.bits(bits),
                Step::Load(operand) => operands[operand],
                Step::Guard(mask) => *rare.insert(regs[mask]),
                Step::Binary(binary, x, y) | Step::Masks(binary, x, y) => {
                    self.binary(binary, regs[x], regs[y])
                }
                Step::MulAdd(x, y, z, is_negated) => self.mul_add([regs[x], regs[y], regs[z]], is_negated),
                // The scalar form takes its other lanes from a second operand.
                Step::Sqrt(x) => self.machine.vector(
                    self.arithmetic(0x51).taking(18),
                    &[regs[x]; 2][..1 + usize::from(self.lanes == 1)],
                ),
                Step::Round(x) => self.machine.vector(
                    Vex::new(3, 1, self.by_width(0x08, 0x09), self.long()).with(0x08).taking(4),
                    &[regs[x]],
                ),
                Step::Shift(x, count, is_left) => self.shift(regs[x], count, is_left),
                Step::Compare(Comparison::EqualBits, x, y) => self.equal_bits(regs[x], regs[y]),
                Step::Compare(Comparison::GreaterBits, x, y) => self.greater(true, regs[x], regs[y]),
                Step::Compare(comparison, x, y) => self.compare(comparison as u8, regs[x], regs[y]),
                Step::Select(mask, yes, no) => self.select(regs[mask], regs[yes], regs[no]),
                Step::Uniform(_) | Step::Store(..) | Step::Prefetch(..) | Step::Not(_) => {
                    unreachable!("lane code for AVX2 has no {step:?}")
                }
            };
            regs.push(reg);
        }
        let unless = rare.map(|mask| ([regs[result], mask], self.bytes()));
        unless.map_or(regs[result], |unless| self.call(op, dtype, &operands[..op.arity()], Some(unless)))
    }

    fn of_integers(&mut self, op: Op, is_signed: bool, x: Reg, y: Reg) -> Option<Reg> {
        let (zero, long, double) = (self.bits(0), self.long(), self.double());
        let shift = |opcode| Vex::new(2, 1, opcode, long).wide(double);
        Some(match op {
            Op::Bitcast(_) => x,
            Op::Add => self.binary(Binary::AddBits, x, y),
            Op::Sub => self.binary(Binary::SubBits, x, y),
            Op::Neg => self.binary(Binary::SubBits, zero, x),
            Op::Not | Op::And | Op::Or | Op::Xor => self.logical(op, x, y),
            Op::Mul if double => {
                let vpmuludq = Vex::new(1, 1, 0xf4, long).commuting().taking(4);
                let pairs = [[x, y], [self.shift(x, 32, false), y], [x, self.shift(y, 32, false)]];
                let [low, first, second] = pairs.map(|pair| self.machine.vector(vpmuludq, &pair));
                let middle = self.binary(Binary::AddBits, first, second);
                let middle = self.shift(middle, 32, true);
                self.binary(Binary::AddBits, low, middle)
            }
            Op::Mul => self.machine.vector(Vex::new(2, 1, 0x40, long).commuting().taking(6), &[x, y]), // vpmulld
            // From the width up, the variable shifts leave only the fill, as `Op` has it.
            Op::ShiftLeft => self.machine.vector(shift(0x47), &[x, y]),
            Op::ShiftRightLogical => self.machine.vector(shift(0x45), &[x, y]),
            Op::ShiftRightArithmetic if double => {
                let fill = self.greater(true, zero, x);
                let flipped = self.binary(Binary::Xor, x, fill);
                let shifted = self.machine.vector(shift(0x45), &[flipped, y]);
                self.binary(Binary::Xor, shifted, fill)
            }
            Op::ShiftRightArithmetic => self.machine.vector(shift(0x46), &[x, y]),
            Op::Eq => self.equal_bits(x, y),
            Op::Lt => self.greater(is_signed, y, x),
            Op::Ne | Op::Le => {
                let opposite =
                    if op == Op::Ne { self.equal_bits(x, y) } else { self.greater(is_signed, x, y) };
                self.not(opposite)
            }
            Op::Min | Op::Max => {
                let is_greater = self.greater(is_signed, x, y);
                if op == Op::Max { self.select(is_greater, x, y) } else { self.select(is_greater, y, x) }
            }
            Op::Abs if is_signed => {
                let fill = self.greater(true, zero, x);
                let flipped = self.binary(Binary::Xor, x, fill);
                self.binary(Binary::SubBits, flipped, fill)
            }
            _ => return None,
        })
    }

    fn convert(&mut self, from: DType, to: DType, x: Reg) -> Option<Reg> {
        use DType::*;
        let long = self.long();
        let unary = |map, prefix, opcode| Vex::new(map, prefix, opcode, long).taking(4);
        Some(match (from, to) {
            (Bool, _) => {
                let one = self.bits(Scalar::one(to).word());
                self.binary(Binary::And, x, one)
            }
            (_, Bool) => {
                let zero = self.bits(0);
                self.apply(Op::Ne, from, &[x, zero])
            }
            (F32, F64) => self.machine.vector(unary(1, 0, 0x5a), &[x]),
            (F64, F32) => self.machine.pure(Kind::Vector(unary(1, 1, 0x5a)), &[x], Class::Half),
            (I32, F32) => self.machine.vector(unary(1, 0, 0x5b), &[x]),
            (I32, F64) => self.machine.vector(unary(1, 2, 0xe6), &[x]),
            (I32, I64 | U64) => self.machine.vector(unary(2, 1, 0x25), &[x]), // vpmovsxdq
            (U32, I64 | U64) => self.machine.vector(unary(2, 1, 0x35), &[x]), // vpmovzxdq
            (I64 | U64, I32 | U32) => {
                let lanes = usize::from(self.lanes);
                self.machine
                    .shuffle(std::array::from_fn(|word| (word < lanes).then_some((x, 2 * word as u8))))
            }
            _ if from.is_integer() && to.is_integer() => x,
            // AVX2 converts only 32-bit signed integers. A number that is none takes the tile function.
            (_, F32 | F64) => {
                let narrow = self.with_width(from.size()).convert(from, I32, x)?;
                let usual = self.with_width(to.size()).convert(I32, to, narrow)?;
                let mut source = self.with_width(from.size());
                let (shift, most) =
                    if from.is_signed() { (1 << 31, u32::MAX.into()) } else { (0, i32::MAX as u64) };
                let (shift, most) = (source.bits(shift), source.bits(most));
                let shifted = source.binary(Binary::AddBits, x, shift);
                let unless = ([usual, source.greater(false, shifted, most)], source.bytes());
                self.call(Op::Convert(to), from, &[x], Some(unless))
            }
            (_, I32 | I64) => {
                let mut source = self.with_width(from.size());
                let truncate =
                    if from == F32 { Vex::new(1, 2, 0x5b, source.long()) } else { unary(1, 1, 0xe6) }
                        .taking(4);
                let class = if source.lanes > 4 { Class::Whole } else { Class::Half };
                let narrow = source.machine.pure(Kind::Vector(truncate), &[x], class);
                let (size, limit) = (
                    source.of_floats(Op::Abs, from, x, x)?,
                    source.bits(Scalar::from_f64(from, 2147483648.0).word()),
                );
                let (is_large, bytes) = (source.compare(NOT_LESS, size, limit), source.bytes());
                let usual = self.with_width(to.size()).convert(I32, to, narrow)?;
                self.call(Op::Convert(to), from, &[x], Some(([usual, is_large], bytes)))
            }
            _ => return None,
        })
    }
}
