//! The least and greatest value that a node of integers can have.
//!
//! Index arithmetic is full of cases that cannot arise. In `table[k % 50]` for a loop's counter `k`, the remainder needs
//! no sign, and the index never counts from the end.

use abaca_program::{Atom, Primitive, Program};
use abaca_scalar::{DType, Op, Scalar};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Lowering;
use crate::compiler::graph::{Kind, Node, NodeId, View};

/// A longer constant is not searched for its extremes.
const SEARCHED: usize = 4096;

/// Both ends are included. A `bool` is 0 or 1.
pub type Interval = [i128; 2];

fn number(value: Scalar) -> i128 {
    if value.dtype().is_signed() { value.to::<i64>().into() } else { value.word().into() }
}

fn whole(dtype: DType) -> Interval {
    [Scalar::lowest(dtype), Scalar::highest(dtype)].map(number)
}

fn around(numbers: impl IntoIterator<Item = i128>) -> Interval {
    numbers.into_iter().fold([i128::MAX, i128::MIN], |[low, high], x| [low.min(x), high.max(x)])
}

/// An interval, unless part of it would wrap in this type.
fn unwrapped([low, high]: Interval, dtype: DType) -> Option<Interval> {
    let [least, greatest] = whole(dtype);
    (least <= low && high <= greatest).then_some([low, high])
}

/// What an operation can give, before it wraps, if that is known.
fn outcome(op: Op, operands: &[Interval]) -> Option<Interval> {
    let truth = |always: bool, sometimes: bool| [always, sometimes].map(i128::from);
    Some(match (op, operands) {
        (Op::Convert(to), &[x]) if to != DType::Bool => x,
        (Op::Neg, &[[a, b]]) => [-b, -a],
        (Op::Add, &[[a, b], [c, d]]) => [a + c, b + d],
        (Op::Sub, &[[a, b], [c, d]]) => [a - d, b - c],
        (Op::Mul, &[[a, b], [c, d]]) => {
            around([a.checked_mul(c)?, a.checked_mul(d)?, b.checked_mul(c)?, b.checked_mul(d)?])
        }
        (Op::Min, &[[a, b], [c, d]]) => [a.min(c), b.min(d)],
        (Op::Max, &[[a, b], [c, d]]) => [a.max(c), b.max(d)],
        (Op::And, _) => [0, operands.iter().filter(|x| x[0] >= 0).map(|x| x[1]).min()?],
        (Op::ShiftRightLogical, &[[a, b], [c @ 0..64, d @ 0..64]]) if a >= 0 => [a >> d, b >> c],
        (Op::Select, &[_, yes, no]) => around([yes, no].concat()),
        (Op::Lt, &[[a, b], [c, d]]) => truth(b < c, a < d),
        (Op::Le, &[[a, b], [c, d]]) => truth(b <= c, a <= d),
        (Op::Eq, &[[a, b], [c, d]]) => truth(false, a <= d && c <= b),
        (Op::Ne, &[[a, b], [c, d]]) => truth(b < c || d < a, true),
        _ => return None,
    })
}

impl Lowering<'_> {
    /// The view's elements are integers or `bool`.
    pub(super) fn interval(&mut self, view: &View) -> Interval {
        let node = &self.graph.nodes[view.node];
        match node.kind {
            Kind::Literal(value) => [number(value); 2],
            _ if self.counters.contains(&view.node) => [0, node.shape.count() as i128 - 1],
            Kind::Constant(index)
                if (1..=SEARCHED).contains(&node.shape.count()) && node.dtype != DType::Bool =>
            {
                *self.intervals.entry(view.node).or_insert_with(|| {
                    let word =
                        |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                    let words = self.graph.constant_bytes(index).chunks(node.dtype.size()).map(word);
                    around(words.map(|word| number(Scalar::from_word(node.dtype, word))))
                })
            }
            _ => self.intervals.get(&view.node).copied().unwrap_or_else(|| whole(node.dtype)),
        }
    }

    /// Notes what is known of a view's elements, if they are all of its node's.
    pub(super) fn bound(&mut self, view: &View, [low, high]: Interval) {
        if view.layout.has_no_overlap()
            && view.layout.shape().count() == self.graph.nodes[view.node].shape.count()
        {
            let [least, greatest] = self.interval(view);
            self.intervals.insert(view.node, [low.max(least), high.min(greatest)]);
        }
    }

    fn applied(&mut self, op: Op, operands: &[View], result: DType) -> Option<Interval> {
        let are_integers =
            !result.is_float() && operands.iter().all(|view| !self.graph.dtype(view).is_float());
        are_integers.then_some(())?;
        let intervals: SmallVec<[_; 3]> = operands.iter().map(|view| self.interval(view)).collect();
        unwrapped(outcome(op, &intervals)?, result)
    }

    /// The one result that an operation can have, if there is only one.
    pub(super) fn decided(&mut self, op: Op, operands: &[View], result: DType) -> Option<Scalar> {
        let [low, high] = self.applied(op, operands, result)?;
        (low == high).then(|| Scalar::from_i64(DType::I64, low as i64).convert(result))
    }

    /// Notes the interval of a new node.
    pub(super) fn infer_interval(&mut self, id: NodeId, node: &Node) {
        let interval = match node.kind {
            Kind::Map(op) => self.applied(op, &node.operands, node.dtype),
            Kind::Copy => self.applied(Op::Convert(node.dtype), &node.operands, node.dtype),
            _ => None,
        };
        self.intervals.extend(interval.map(|interval| (id, interval)));
    }

    /// Bounds a scan's rows by their arrays, and each carry to which a trip adds one number. `operands` are the scan's own
    /// for its `parameters`, which are the last inputs of `body`.
    pub(super) fn bound_parameters(
        &mut self,
        (body, trips): (&Program, usize),
        carries: usize,
        parameters: &[View],
        operands: &[View],
    ) {
        let steps = body.equations().iter().filter_map(|equation| {
            match (&equation.primitive, &equation.operands[..]) {
                (Primitive::Map(Op::Add), &[Atom::Var(x), Atom::Literal(step)])
                    if step.dtype().is_integer() =>
                {
                    Some((Atom::Var(equation.results[0]), (x, number(step))))
                }
                _ => None,
            }
        });
        let steps: FxHashMap<_, _> = steps.collect();
        let inputs = &body.inputs()[body.inputs().len() - parameters.len()..];
        for (position, (parameter, operand)) in parameters.iter().zip(operands).enumerate() {
            let dtype = self.graph.dtype(parameter);
            let reach = match body.outputs()[..carries].get(position) {
                None => Some(0),
                Some(next) => steps
                    .get(next)
                    .filter(|(x, _)| *x == inputs[position])
                    .and_then(|(_, step)| step.checked_mul(trips as i128 - 1)),
            };
            if let Some(reach) = reach.filter(|_| dtype.is_integer())
                && let [low, high] = self.interval(operand)
                && let Some(interval) =
                    unwrapped([low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0))], dtype)
            {
                self.bound(parameter, interval);
            }
        }
    }
}
