//! Runs a formula's lane code on symbols.

use std::marker::PhantomData;

use abaca_loops::x86::encode::Target;
use abaca_loops::x86::symbols::{self, Comparison, Mask, Step, Symbol, Value, has_avx512, push};
use abaca_scalar::lanes::{Lanes, Real};
use abaca_scalar::{DType, Op, tile};

use crate::machine::formula::{Formula, Node};
use crate::machine::schedule::depth_first;

/// The steps of a formula whose types are `bool` or as wide as the target's lanes, if all have lane code.
pub fn trace(
    formula: &Formula,
    target: Target,
    is_uniform: &dyn Fn(usize) -> bool,
    may_be_in_place: bool,
) -> Option<Vec<Step>> {
    let run = if target.double { run::<f64> } else { run::<f32> };
    symbols::trace(target.avx512, || run(formula, is_uniform, nan_checks(formula, may_be_in_place)))
        .map(|(steps, ())| steps)
}

fn run<T: Real>(
    formula: &Formula,
    is_uniform: &dyn Fn(usize) -> bool,
    checks: Option<Vec<bool>>,
) -> Option<()> {
    let mut values = vec![None; formula.nodes.len()];
    let is_bool = |node: usize| formula.types[node] == DType::Bool;
    let leaf = |node: usize| {
        let step = match formula.nodes[node] {
            Node::Input(input) if is_uniform(input) => Step::Uniform(input),
            Node::Input(input) => Step::Load(input),
            Node::Constant(value) => Step::Constant(value.word()),
            Node::Apply(..) => unreachable!("an operation comes before its readers"),
        };
        let vector = Symbol::<T>::of(step);
        if is_bool(node) { vector.compare(Comparison::GreaterBits, Lanes::from_word(0)).0 } else { vector.0 }
    };
    let store = |output: usize, value: Value| {
        let is_narrowed = is_bool(formula.outputs[output]) && has_avx512();
        let value = if is_narrowed {
            Symbol::<T>::select(Mask(value), Lanes::from_word(1), Lanes::from_word(0)).0
        } else {
            value
        };
        push(Step::Store(formula.inputs.len() + output, value));
    };
    let outputs = || formula.outputs.iter().copied().enumerate();
    formula.prefetches.iter().for_each(|&(input, ahead)| _ = push(Step::Prefetch(input, ahead)));
    for node in depth_first(formula) {
        let Node::Apply(op, operands) = &formula.nodes[node] else { continue };
        let op = &op.ieee().filter(|_| checks.is_some()).unwrap_or(*op);
        let last = operands.len() - 1;
        let arguments = [0, 1, 2]
            .map(|i| operands[i.min(last)])
            .map(|node| *values[node].get_or_insert_with(|| leaf(node)));
        let value = *values[node].insert(apply::<T>(*op, formula.types[operands[last]], arguments)?);
        if checks.as_ref().is_some_and(|checks| checks[node]) {
            push(Step::Guard(Symbol::<T>(value, PhantomData).is_nan().0));
        }
        outputs().filter(|&(_, output)| output == node).for_each(|(output, _)| store(output, value));
    }
    outputs()
        .filter(|&(_, node)| formula.operands(node).is_empty())
        .for_each(|(output, node)| store(output, leaf(node)));
    Some(())
}

/// The nodes to check for NaN, if the code is to use IEEE arithmetic in place of strong zeros. The two differ
/// only where IEEE gives NaN, which arithmetic passes on, so only the ends of its chains are checked. A
/// failed check reruns the map from its inputs, so a map that may work in place spells out a few strong zeros instead.
fn nan_checks(formula: &Formula, may_be_in_place: bool) -> Option<Vec<bool>> {
    const MOST_SPELLED_OUT: usize = 2;
    let (mut carries, mut strong) = (vec![false; formula.nodes.len()], 0);
    let mut checks = carries.clone();
    for (node, kind) in formula.nodes.iter().enumerate() {
        use Op::*;
        let Node::Apply(op @ (Add | Sub | Neg | Mul | Div | StrongMul | StrongDiv), operands) = kind else {
            continue;
        };
        strong += usize::from(op.ieee().is_some());
        carries[node] = op.ieee().is_some() || operands.iter().any(|&operand| carries[operand]);
        checks[node] = carries[node];
        operands.iter().for_each(|&operand| checks[operand] = false);
    }
    (strong > if may_be_in_place { MOST_SPELLED_OUT } else { 0 }).then_some(checks)
}

/// Applies `op` to operands of type `dtype`. Those that are `bool` are masks.
fn apply<T: Real>(op: Op, dtype: DType, values: [Value; 3]) -> Option<Value> {
    use Comparison::EqualBits;
    let ([x, y, z], [p, q, r]) = (values.map(|value| Symbol::<T>(value, PhantomData)), values.map(Mask));
    Some(match (op, dtype) {
        (Op::Convert(to), _) if to == dtype => values[0],
        (Op::And | Op::Min, DType::Bool) => (p & q).0,
        (Op::Or | Op::Max, DType::Bool) => (p | q).0,
        (Op::Not, DType::Bool) => (!p).0,
        (Op::Select, DType::Bool) => (p & q | !p & r).0,
        (Op::Convert(to), DType::Bool) => {
            Symbol::<T>::select(
                p,
                Lanes::from_word(abaca_scalar::Scalar::one(to).word()),
                Lanes::from_word(0),
            )
            .0
        }
        (_, DType::Bool) => return None,
        (Op::Select, _) => Symbol::select(p, y, z).0,
        (Op::Eq, DType::F32 | DType::F64) => x.eq(y).0,
        (Op::Ne, DType::F32 | DType::F64) => (!x.eq(y)).0,
        (Op::Lt, DType::F32 | DType::F64) => x.lt(y).0,
        (Op::Le, DType::F32 | DType::F64) => x.le(y).0,
        (Op::Bitcast(_), DType::F32 | DType::F64) => Symbol::select(x.eq(x), x, Lanes::splat(T::nan())).0,
        (_, DType::F32 | DType::F64) => tile::on_lanes(op, x, y)?.0,
        (Op::Convert(to), _) if to.is_integer() => x.0,
        (Op::Bitcast(_), _) => x.0,
        (Op::Add, _) => x.add_bits(y).0,
        (Op::Sub, _) => x.sub_bits(y).0,
        (Op::Eq, _) => x.compare(EqualBits, y).0,
        (Op::Ne, _) => (!x.compare(EqualBits, y)).0,
        (Op::Lt, _) if dtype.is_signed() => x.lt_bits(y).0,
        (Op::Le, _) if dtype.is_signed() => (!y.lt_bits(x)).0,
        _ => return None,
    })
}
