//! Sends each primitive to the level that handles it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use abaca_program::derivative::{Reads, Split, reads};
use abaca_program::{Builder, Emit, List, Primitive, Program, Reduction, Type};
use abaca_scalar::{Monoid, Op, Scalar};
use rustc_hash::FxBuildHasher;
use triomphe::UniqueArc;

use super::any::Base;
use super::expression::{Expression, Source, borrowers_of};
use super::node::{Node, Track};
use super::{AnyTensor, Level, Role, record};
use crate::cache::{Cache, EQUATION_BYTES};
use crate::compiler::Plan;
use crate::error::ensure;
use crate::{Array, Error, Result, Value, eager};

/// The plans of the loops, branches and calls that eager code has run, and their derivatives.
static PLANS: Cache<Primitive, Plan> = Cache::new(64 << 20);
static SPLITS: Cache<Taped, Taping> = Cache::new(32 << 20);

pub(crate) fn free_caches() {
    PLANS.clear();
    SPLITS.clear();
    super::backward::DUALS.clear();
}

/// The emitter whose values are tensors. Through it, every lowering and every program applies to them.
///
/// ```
/// use abaca_autograd::{AnyTensor, Tensors};
/// use abaca_program::lower::integer_pow;
///
/// let cube = integer_pow(&mut Tensors, &AnyTensor::scalar(2.0), 3)?;
/// assert_eq!(cube.array()?.item()?, 8.0.into());
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Tensors;

impl Emit for Tensors {
    type Value = AnyTensor;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<AnyTensor>) -> Result<List<AnyTensor>> {
        if let Primitive::Map(op) = *primitive
            && direct_level(operands.iter()).is_some()
            && is_aligned(&operands, op)
        {
            let mut operands = operands;
            let owned = |operand: &mut AnyTensor| Cow::Owned(operand.take());
            let result = match &mut operands[..] {
                [x] => map(op, &mut [owned(x)]),
                [x, y] => map(op, &mut [owned(x), owned(y)]),
                [x, y, z] => map(op, &mut [owned(x), owned(y), owned(z)]),
                _ => unreachable!("an operation takes one to three operands"),
            };
            return Ok([result?].into());
        }
        if let Some(result) = borrowing(primitive, operands.iter()) {
            return Ok([result?].into());
        }
        let updated = updated_shape(primitive, operands.iter());
        let mut results = dispatch(primitive, operands)?;
        if let [result] = &mut results[..] {
            mark_updated(result, updated);
        }
        Ok(results)
    }

    fn one(&mut self, primitive: Primitive, operands: &[&AnyTensor]) -> Result<AnyTensor> {
        if let Some(result) = borrowing(&primitive, operands.iter().copied()) {
            return result;
        }
        let mut results = self.emit(&primitive, operands.iter().map(|&operand| operand.clone()).collect())?;
        ensure!(results.len() == 1, primitive.name(), "it has {} results, not one", results.len());
        Ok(results.swap_remove(0))
    }

    fn literal(&mut self, value: Scalar) -> Result<AnyTensor> {
        Ok(AnyTensor::scalar(value))
    }

    fn type_of(&self, value: &AnyTensor) -> Type {
        value.ty()
    }

    fn has_type(&self, value: &AnyTensor, ty: &Type) -> bool {
        value.has_type(ty)
    }

    fn shape(&self, x: &AnyTensor) -> abaca_shape::Shape {
        x.shape().clone()
    }

    fn dtype(&self, x: &AnyTensor) -> abaca_scalar::DType {
        x.dtype()
    }
}

/// The result of a view or of a planned kernel, if the operands can go straight to it.
#[inline(always)]
fn borrowing<'a>(
    primitive: &Primitive,
    operands: impl DoubleEndedIterator<Item = &'a AnyTensor> + Clone,
) -> Option<Result<AnyTensor>> {
    let (level, mut arrays) = (direct_level(operands.clone())?, List::new());
    operands.clone().for_each(|operand| arrays.push(direct_array(operand)));
    let mut result = match eager::borrowing(primitive, &arrays)? {
        Ok(result) => AnyTensor::from(result),
        Err(error) => return Some(Err(error)),
    };
    mark_updated(&mut result, updated_shape(primitive, operands.clone()));
    if level != Level::default() {
        let (node, reads) = node(level, primitive.clone(), operands);
        attach(node, std::slice::from_mut(&mut result), |_| reads.result);
    }
    Some(Ok(result))
}

fn dispatch(primitive: &Primitive, mut operands: List<AnyTensor>) -> Result<List<AnyTensor>> {
    let innermost = operands.iter().max_by_key(|operand| operand.level());
    let level = innermost.map(AnyTensor::level).unwrap_or_default();
    if level.is_recording() || level < record::ambient_level() {
        let recording = innermost.and_then(AnyTensor::recording).cloned();
        recording.as_deref().map_or(Ok(()), record::Recording::admit)?;
        let types = primitive.infer(&operands.iter().map(AnyTensor::ty).collect::<List<_>>())?;
        let source = Source::Equation(primitive.clone(), operands);
        return Ok(Expression::results(source, types, level, recording));
    }
    if operands.iter().any(|operand| operand.deferred().is_some_and(|deferred| deferred.level == level)) {
        let borrowers = borrowers_of(&operands);
        operands = operands.into_iter().map(|operand| operand.shown_to(level)).collect::<Result<_>>()?;
        let results = dispatch(primitive, operands)?.into_iter();
        return Ok(results.map(|result| result.borrowed_by(borrowers.clone())).collect());
    }
    if level == Level::default() { run(primitive, operands) } else { tape(level, primitive, operands) }
}

/// The shape of the frozen weight whose next value a result of that shape is. Such a weight is the first of
/// the largest operands, as in `&w * 0.99 + other`, and nothing is being differentiated.
#[inline]
fn updated_shape<'a>(
    primitive: &Primitive,
    operands: impl DoubleEndedIterator<Item = &'a AnyTensor> + Clone,
) -> Option<abaca_shape::Shape> {
    let is_frozen = |operand: &AnyTensor| operand.role != Role::Trained;
    if !operands.clone().any(is_frozen)
        || matches!(primitive, Primitive::Dot { .. } | Primitive::Conv(_))
        || operands.clone().any(|operand| !operand.tracks.is_empty())
    {
        return None;
    }
    let floats = operands.rev().filter(|operand| operand.dtype().is_float());
    let leader = floats.max_by_key(|x| (x.shape().count(), x.shape().count() == 1 && is_frozen(x)))?;
    is_frozen(leader).then(|| leader.shape().clone())
}

#[inline]
fn mark_updated(result: &mut AnyTensor, weight: Option<abaca_shape::Shape>) {
    if weight.is_some_and(|shape| shape == *result.shape()) {
        result.role = Role::Updated;
    }
}

fn run(primitive: &Primitive, operands: List<AnyTensor>) -> Result<List<AnyTensor>> {
    let mut operands = operands.into_iter().map(AnyTensor::into_value).collect::<Result<List<_>>>()?;
    if !primitive.is_nested() {
        return Ok(eager::apply(primitive, operands)?.into_iter().map(AnyTensor::from).collect());
    }
    let types: List<_> = operands.iter().map(Value::ty).collect();
    primitive.infer(&types)?;
    if let Some(results) = crate::compiler::attention_alone(primitive, &operands) {
        return Ok(results?.into_iter().map(|result| Value::from(result).into()).collect());
    }
    let planned = match primitive {
        Primitive::Cond(branches) => {
            Primitive::call(crate::runtime::taken(branches, &operands.remove(0))?.clone())
        }
        Primitive::Call { body, .. } => Primitive::call(body.clone()),
        _ => primitive.clone(),
    };
    if let Primitive::Call { body, .. } = &planned
        && is_quicker_than_planning(body)
        && is_new(&planned)
    {
        return Ok(eager::run(body, operands.into_vec())?.into_iter().map(AnyTensor::from).collect());
    }
    let plan = PLANS.get_or_make(planned, |planned| {
        let program = match planned {
            Primitive::Call { body, .. } => body.clone(),
            _ => Builder::build(&types, |b, inputs| Ok(b.apply(planned.clone(), inputs)?.to_vec()))?,
        };
        let plan = Plan::new(&program)?;
        let bytes = plan.bytes();
        Ok::<_, Error>((plan, bytes))
    })?;
    Ok(plan.run(operands.into_vec())?.into_iter().map(AnyTensor::from).collect())
}

/// Whether one run of a program's equations, each by itself, takes less time than planning them would.
fn is_quicker_than_planning(program: &Program) -> bool {
    /// Planning takes as long as writing this many bytes.
    const PLANNING_BYTES: usize = 4 << 20;
    let bytes = program.types().iter().map(|ty| ty.as_array().map_or(usize::MAX, |array| array.bytes()));
    program.depth() == 0 && bytes.fold(0, usize::saturating_add) <= PLANNING_BYTES
}

/// Whether this is the first time of late that a call is met. Where lengths keep changing, few are met again.
fn is_new(call: &Primitive) -> bool {
    static MET: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
    let hash = FxBuildHasher.hash_one(call);
    // Two calls that take turns in one slot must not keep each other new.
    let slots = [hash as usize, (hash >> 32) as usize].map(|bits| &MET[bits % MET.len()]);
    slots.map(|slot| slot.swap(hash, Relaxed)).iter().all(|&old| old != hash)
}

/// A primitive, its operands' types, and which of them are on the tape.
type Taped = (Primitive, List<Type>, List<bool>);

/// How an equation that holds programs is taped.
struct Taping {
    split: Arc<Split>,
    reads: Vec<bool>,
}

fn tape(level: Level, primitive: &Primitive, operands: List<AnyTensor>) -> Result<List<AnyTensor>> {
    let outer = |operands: List<AnyTensor>| operands.into_iter().map(|operand| operand.below(level));
    if *primitive == Primitive::StopGradient {
        return Tensors.emit(primitive, outer(operands).collect());
    }
    if !primitive.is_nested() {
        let (node, reads) = node(level, primitive.clone(), operands.iter());
        let mut results = Tensors.emit(primitive, outer(operands).collect())?;
        attach(node, &mut results, |_| reads.result);
        return Ok(results);
    }
    let varied: List<_> = operands.iter().map(|operand| operand.track_at(level).is_some()).collect();
    let key = (primitive.clone(), operands.iter().map(AnyTensor::ty).collect(), varied);
    let taping = SPLITS.get_or_make(key, |(_, types, varied)| {
        let split = Split::new(primitive, types, varied)?;
        // It holds the equation, its primal, a tape of that, and a dual about twice as long.
        let bytes = 5 * EQUATION_BYTES * split.primal().size();
        Ok::<_, Error>((Taping { reads: split.reads(primitive, varied), split }, bytes))
    })?;
    let mut node = Node::new(level, primitive.clone(), operands.iter(), |position| taping.reads[position]);
    node.split = Some(taping.split.clone());
    let mut results = taping.split.primal().eval(&mut Tensors, outer(operands).collect())?;
    attach(node, &mut results, |position| taping.reads[position]);
    results.truncate(taping.split.results());
    Ok(results.into())
}

/// The node of a primitive that holds no program, and what its derivative reads.
#[inline(always)]
fn node<'a>(
    level: Level,
    primitive: Primitive,
    operands: impl Iterator<Item = &'a AnyTensor> + Clone,
) -> (UniqueArc<Node>, Reads) {
    let mut varied = operands.clone().map(|operand| operand.track_at(level).is_some());
    let reads = reads(&primitive, std::array::from_fn(|_| varied.next() == Some(true)));
    (Node::new(level, primitive, operands, |position| reads.operand(position)), reads)
}

/// The one level that operands have, if they are arrays with elements on at most one tape and nothing is
/// being recorded. This is the common case, which goes straight to a kernel and clones no operand.
#[inline(always)]
fn direct_level<'a>(operands: impl Iterator<Item = &'a AnyTensor>) -> Option<Level> {
    let mut level = Level::default();
    for operand in operands {
        match (&operand.base, &operand.tracks[..]) {
            (Base::Data(Value::Array(_)), []) => {}
            (Base::Data(Value::Array(_)), [track])
                if level == Level::default() || level == track.node.level =>
            {
                level = track.node.level
            }
            _ => return None,
        }
    }
    (!record::is_recording()).then_some(level)
}

/// Gives a node the results that its derivative reads, and gives it to those that have a derivative.
#[inline]
fn attach(mut node: UniqueArc<Node>, results: &mut [AnyTensor], is_read: impl Fn(usize) -> bool) {
    let first = node.inputs.len();
    for (position, result) in (first..).zip(&*results).filter(|&(position, _)| is_read(position)) {
        node.keep(position, result);
    }
    let node = node.shareable();
    if let ([only], None) = (&mut *results, &node.split) {
        if only.is_differentiable() {
            only.tracks.push(Track { node, result: 0 });
        }
        return;
    }
    for (position, result) in results.iter_mut().enumerate() {
        if node.split.as_ref().map_or(result.is_differentiable(), |split| split.is_varied(position)) {
            result.tracks.push(Track { node: node.clone(), result: position as u32 });
        }
    }
}

/// Returns a primitive's result if a direct call gives it. Plain operands have a copy of the call to themselves, whose result
/// then goes from registers to the caller.
macro_rules! direct {
    ($operands:expr, $primitive:expr, |$arrays:pat_param| $call:expr) => {
        if let Some((level, $arrays)) = direct_arrays($operands) {
            if level != Level::default() {
                if let Some(result) = $call {
                    return Ok(taped(level, $primitive, $operands, result));
                }
            } else if let Some(result) = $call {
                return Ok(result.into());
            }
        }
    };
}

/// An elementwise operation on up to three operands that broadcast as NumPy's do. It may take those that are owned. They
/// are lent, since moving them from call to call would take longer than a small operation does.
#[inline(never)]
pub(crate) fn map<const N: usize>(op: Op, operands: &mut [Cow<'_, AnyTensor>; N]) -> Result<AnyTensor> {
    let tensors = operands.each_ref().map(|operand| &**operand);
    direct!(tensors, Primitive::Map(op), |arrays| eager::map_small(op, arrays));
    map_any(op, operands)
}

/// Reduces the fibers over increasing axes.
pub(crate) fn fold(monoid: Monoid, x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    let reduction = Reduction::Fold(monoid);
    direct!([x], Primitive::Reduce { reduction, axes: axes.into() }, |[array]| eager::reduce_small(
        monoid, array, axes
    ));
    Tensors.reduce(reduction, x, axes)
}

/// The [level](direct_level) and the arrays of operands that can go straight to a kernel, unless one is frozen.
#[inline(always)]
fn direct_arrays<const N: usize>(operands: [&AnyTensor; N]) -> Option<(Level, [&Array; N])> {
    let level = direct_level(operands.into_iter())?;
    operands.iter().all(|operand| operand.role == Role::Trained).then_some(())?;
    let mut arrays = [direct_array(operands[0]); N];
    (1..N).for_each(|number| arrays[number] = direct_array(operands[number]));
    Some((level, arrays))
}

#[inline(always)]
fn direct_array(operand: &AnyTensor) -> &Array {
    let Base::Data(Value::Array(array)) = &operand.base else { unreachable!("direct operands are arrays") };
    array
}

/// A primitive's result, on the tape at `level` if it has a derivative.
#[inline(always)]
fn taped<const N: usize>(
    level: Level,
    primitive: Primitive,
    operands: [&AnyTensor; N],
    result: Array,
) -> AnyTensor {
    if !result.dtype().is_float() {
        return result.into();
    }
    let (mut node, reads) = node(level, primitive, operands.into_iter());
    if reads.result {
        node.keep_array(N, &result);
    }
    AnyTensor { tracks: [Track { node: node.shareable(), result: 0 }].into(), ..result.into() }
}

fn map_any(op: Op, operands: &mut [Cow<'_, AnyTensor>]) -> Result<AnyTensor> {
    let updated = updated_shape(&Primitive::Map(op), operands.iter().map(|operand| &**operand));
    let level = direct_level(operands.iter().map(|operand| &**operand));
    let ranks = operands.iter().map(|operand| operand.shape().rank());
    let rank = ranks.clone().max().unwrap_or(0);
    let mut result = match level {
        Some(level) if level == Level::default() => map_data(op, operands)?,
        Some(level) if ranks.clone().all(|own| own == 0 || own == rank) => {
            let (node, reads) = node(level, Primitive::Map(op), operands.iter().map(|operand| &**operand));
            let mut result = map_data(op, operands)?;
            attach(node, std::slice::from_mut(&mut result), |_| reads.result);
            result
        }
        _ => map_aligned(op, operands.iter_mut().map(|operand| operand.to_mut().take()).collect(), rank)?,
    };
    mark_updated(&mut result, updated);
    Ok(result)
}

#[inline]
fn map_data(op: Op, operands: &mut [Cow<'_, AnyTensor>]) -> Result<AnyTensor> {
    static NONE: LazyLock<Array> = LazyLock::new(|| Array::scalar(false.into()));
    let (none, arity) = (&*NONE, operands.len());
    let mut arrays = [Cow::Borrowed(none), Cow::Borrowed(none), Cow::Borrowed(none)];
    for (slot, operand) in arrays.iter_mut().zip(operands) {
        match operand {
            Cow::Borrowed(AnyTensor { base: Base::Data(Value::Array(array)), .. }) => {
                *slot = Cow::Borrowed(array)
            }
            Cow::Owned(AnyTensor { base: Base::Data(Value::Array(array)), .. }) => {
                *slot = Cow::Owned(std::mem::replace(array, Array::scalar(false.into())));
            }
            _ => unreachable!("the caller checked that the operands are data"),
        }
    }
    eager::map(op, &mut arrays[..arity]).map(AnyTensor::from)
}

/// Whether these are as many as `op` takes, and have one rank or are scalars.
fn is_aligned(operands: &[AnyTensor], op: Op) -> bool {
    let mut ranks = operands.iter().map(|operand| operand.shape().rank()).filter(|&rank| rank > 0);
    operands.len() == op.arity() && ranks.next().is_none_or(|first| ranks.all(|rank| rank == first))
}

fn map_aligned(op: Op, mut operands: List<AnyTensor>, rank: usize) -> Result<AnyTensor> {
    for operand in operands.iter_mut().filter(|operand| (1..rank).contains(&operand.shape().rank())) {
        *operand = abaca_program::lower::expand_dims(
            &mut Tensors,
            operand,
            &Vec::from_iter(0..rank - operand.shape().rank()),
        )?;
    }
    Ok(Tensors.emit(&Primitive::Map(op), operands)?.swap_remove(0))
}
