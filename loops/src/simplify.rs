//! Identities that hold bit for bit, for every value.

use abaca_scalar::{DType, Op, Scalar};
use smallvec::SmallVec;

use crate::ir::Kind;
use crate::{Builder, Value};

/// The operand that `op` returns as it is, whatever its value. `known` has the operands that are constants,
/// and `dtype` is the first one's type.
pub fn unchanged_operand(op: Op, known: &[Option<Scalar>], dtype: DType) -> Option<usize> {
    let is = |i: usize, value: f64| known[i] == Some(Scalar::from_f64(dtype, value));
    let beside = |value: f64| (0..2).find(|&i| is(1 - i, value));
    match op {
        Op::Convert(to) => (to == dtype).then_some(0),
        Op::Select => known[0].map(|choice| 2 - usize::from(choice.to::<bool>())),
        // `x + 0.0` is not `x` if that is `-0.0`.
        Op::Add => beside(-0.0),
        Op::Sub => is(1, 0.0).then_some(0),
        Op::Mul | Op::StrongMul => beside(1.0),
        Op::Div | Op::StrongDiv => is(1, 1.0).then_some(0),
        Op::Max => (0..2).find(|&i| known[1 - i] == Some(Scalar::lowest(dtype))),
        Op::Min => (0..2).find(|&i| known[1 - i] == Some(Scalar::highest(dtype))),
        Op::And if dtype == DType::Bool => beside(1.0),
        Op::Ne if dtype == DType::Bool => beside(0.0),
        Op::Or => beside(0.0),
        _ => None,
    }
}

/// The ordinary operation, if `op` has strong zeros but one operand is a number that is neither zero nor infinite.
pub fn weakened(op: Op, known: &[Option<Scalar>]) -> Op {
    op.ieee().filter(|_| known.iter().flatten().any(|number| number.to::<f64>().is_normal())).unwrap_or(op)
}

impl Builder {
    pub(crate) fn simplified(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let known: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.known(operand)).collect();
        if let Some(numbers) = known.iter().copied().collect::<Option<SmallVec<[_; 3]>>>() {
            return Some(self.constant(op.apply(&numbers)));
        }
        let dtype = self.dtype(operands[0]);
        if let Some(kept) = unchanged_operand(op, &known, dtype) {
            return Some(operands[kept]);
        }
        if weakened(op, &known) != op {
            return Some(self.apply(weakened(op, &known), operands));
        }
        let is_zero = |i: usize| known[i] == Some(Scalar::zero(dtype));
        let negated = |value: Value| {
            (self.function[value].kind == Kind::Apply(Op::Neg)).then(|| self.function[value].operands[0])
        };
        match (op, operands) {
            // Sums and pads add many zeros, of which only the first can do anything.
            (Op::Add, _) if dtype.is_float() && (is_zero(0) || is_zero(1)) => {
                Some(operands[usize::from(is_zero(0))])
                    .filter(|other| !self.can_be_negative_zero[other.index()])
            }
            (Op::Add | Op::Sub, &[x, y]) if negated(y).is_some() => {
                Some(self.apply(if op == Op::Add { Op::Sub } else { Op::Add }, &[x, negated(y)?]))
            }
            (Op::Lt, &[_, y]) if is_zero(0) => self.truth_of(y),
            (Op::Neg, &[x]) => negated(x),
            (Op::Select, &[_, yes, no]) => (yes == no).then_some(yes),
            _ => None,
        }
    }

    /// The `bool` that a number was converted from, if it was.
    pub(crate) fn truth_of(&self, value: Value) -> Option<Value> {
        let converted = &self.function[value];
        matches!(converted.kind, Kind::Apply(Op::Convert(_)))
            .then(|| converted.operands[0])
            .filter(|&from| self.dtype(from) == DType::Bool)
    }

    pub(crate) fn gives_negative_zero(&self, op: Op, operands: &[Value]) -> bool {
        let can = |i: usize| self.can_be_negative_zero[operands[i].index()];
        match op {
            Op::Add => can(0) && can(1),
            Op::Sub => can(0),
            Op::Mul => operands[0] != operands[1],
            Op::Select => can(1) || can(2),
            Op::Abs | Op::Relu | Op::Exp | Op::Sigmoid => false,
            _ => true,
        }
    }
}
