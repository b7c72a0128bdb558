//! Runs a function of one element on every element, with lanes across them.

use std::sync::Arc;

use abaca_program::{Emit, List, Primitive, Program, Type, vmap};
use abaca_scalar::Scalar;

use crate::parameters::refilled;
use crate::transform::Traced;
use crate::{AnyTensor, Error, Parameters, Result, Tensors};

/// A function with a loop takes this many elements at a time, on threads. Its state then stays in the
/// L1 cache, and a lane that has finished waits only for its neighbours.
const LOOP_LANES: usize = 256;

/// A tensor like one element of each of these, whose first `rank` axes are the array's.
pub fn like_elements(arrays: &[AnyTensor], rank: usize) -> Result<Vec<AnyTensor>> {
    arrays.iter().map(|array| Tensors.zeros(&Type::array(array.dtype(), &array.shape()[rank..])?)).collect()
}

/// `array` with its first `rank` axes replaced by `extents`, by `change`.
pub fn with_leading(
    array: &AnyTensor,
    rank: usize,
    extents: &[usize],
    change: fn(&mut Tensors, &AnyTensor, &[usize]) -> Result<AnyTensor>,
) -> Result<AnyTensor> {
    change(&mut Tensors, array, &[extents, &array.shape()[rank..]].concat())
}

pub fn reshaped(arrays: &[AnyTensor], rank: usize, extents: &[usize]) -> Result<Vec<AnyTensor>> {
    arrays.iter().map(|array| with_leading(array, rank, extents, Tensors::reshape)).collect()
}

pub fn narrowed(arrays: &[AnyTensor], axis: usize, start: usize, len: usize) -> Result<Vec<AnyTensor>> {
    arrays.iter().map(|array| Tensors.narrow(array, axis, start, len)).collect()
}

/// Each of `first` joined along an axis with its partner in `second`.
pub fn joined(first: Vec<AnyTensor>, second: Vec<AnyTensor>, axis: usize) -> Result<Vec<AnyTensor>> {
    first.into_iter().zip(second).map(|(first, second)| Tensors.concat(&[first, second], axis)).collect()
}

/// Applies `function` at each position of `shape`, with which the shapes of `arrays` start.
pub fn each<R: Parameters>(function: &Traced<R>, arrays: Vec<AnyTensor>, shape: &[usize]) -> Result<R> {
    let results = each_of(&function.program.pruned()?, &function.captured, arrays, shape)?;
    Ok(refilled(function.result.clone(), results))
}

/// [`each`] as a loop over the elements, for a function whose own loops differ in length.
pub fn one_by_one<R: Parameters>(function: &Traced<R>, arrays: Vec<AnyTensor>, shape: &[usize]) -> Result<R> {
    let (length, constants) = (shape.iter().product(), function.captured.len());
    let scan =
        Primitive::Scan { body: function.program.pruned()?, length, constants, carries: 0, reverse: false };
    let rows = reshaped(&arrays, shape.len(), &[length])?;
    let results = Tensors.emit(&scan, function.captured.iter().cloned().chain(rows).collect())?;
    Ok(refilled(function.result.clone(), reshaped(&results, 1, shape)?))
}

fn each_of(
    program: &Arc<Program>,
    captured: &[AnyTensor],
    arrays: Vec<AnyTensor>,
    shape: &[usize],
) -> Result<Vec<AnyTensor>> {
    let is_scalar = |ty: &Type| ty.as_array().is_some_and(|array| array.shape.is_empty());
    if program.types().iter().all(is_scalar) && !program.holds(&|step| !matches!(step, Primitive::Map(_))) {
        let results = program.eval(&mut Elementwise, [captured, &arrays].concat())?;
        return results.iter().map(|result| Tensors.broadcast(result, shape)).collect();
    }
    let marks = [vec![false; captured.len()], vec![true; arrays.len()]].concat();
    let at_once = |arrays: Vec<AnyTensor>, shape: &[usize]| {
        let batched = shape
            .iter()
            .rev()
            .try_fold(program.clone(), |program, &extent| vmap(&program, &marks, extent))?;
        batched.eval(&mut Tensors, [captured, &arrays].concat())
    };
    if !has_loop(program) || shape.is_empty() {
        return at_once(arrays, shape);
    }
    let count: usize = shape.iter().product();
    let (flat, chunks, rest) =
        (reshaped(&arrays, shape.len(), &[count])?, count / LOOP_LANES, count % LOOP_LANES);
    if chunks < 2 {
        return reshaped(&at_once(flat, &[count])?, 1, shape);
    }
    let body = vmap(program, &marks, LOOP_LANES)?;
    let scan =
        Primitive::Scan { body, length: chunks, constants: captured.len(), carries: 0, reverse: false };
    let rows = reshaped(&narrowed(&flat, 0, 0, count - rest)?, 1, &[chunks, LOOP_LANES])?;
    let mut results =
        reshaped(&Tensors.emit(&scan, captured.iter().cloned().chain(rows).collect())?, 2, &[count - rest])?;
    if rest > 0 {
        results = joined(results, at_once(narrowed(&flat, 0, count - rest, rest)?, &[rest])?, 0)?;
    }
    reshaped(&results, 1, shape)
}

/// Takes whole arrays for scalars. Maps broadcast, so a program of nothing else needs no batching.
struct Elementwise;

impl Emit for Elementwise {
    type Value = AnyTensor;
    type Error = Error;

    fn emit(&mut self, map: &Primitive, operands: List<AnyTensor>) -> Result<List<AnyTensor>> {
        Tensors.emit(map, operands)
    }

    fn literal(&mut self, value: Scalar) -> Result<AnyTensor> {
        Tensors.literal(value)
    }

    fn type_of(&self, value: &AnyTensor) -> Type {
        Type::scalar(value.dtype())
    }
}

pub fn has_loop(program: &Program) -> bool {
    program.holds(&|primitive| matches!(primitive, Primitive::While { .. } | Primitive::Scan { .. }))
}
