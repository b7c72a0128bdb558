//! The primitives that combine or order the elements of a fiber, each in its documented order.

use std::cmp::Ordering;

use abaca_program::{ArrayType, Reduction};
use abaca_scalar::lanes::{Lanes, OneLane};
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::Axes;

use super::elements::{Elements, Written, collected, indices, position, tabulate};
use crate::{Array, Result};

const STRIPES: usize = 16;
/// How many positions a product or a running total takes before it starts afresh.
const BLOCK: usize = 256;

/// The type that elements are combined in.
fn working(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

fn is_nan(x: Scalar) -> bool {
    Op::Ne.apply(&[x, x]).to()
}

/// The elements over `axes`, in row-major order, at an index of the other axes.
fn fiber(x: &Elements<'_>, axes: &[usize], cell: &[usize]) -> Result<Vec<Scalar>> {
    let extents: Axes = axes.iter().map(|&axis| x.shape()[axis]).collect();
    let element = |within: Axes| {
        let mut index = Axes::from_slice(cell);
        axes.iter().zip(within).for_each(|(&axis, at)| index.insert(axis, at));
        x.at(&index).convert(working(x.dtype()))
    };
    collected(extents.iter().product(), indices(&extents).map(element))
}

pub(super) fn reduce(
    ty: &ArrayType,
    x: &Elements<'_>,
    reduction: Reduction,
    axes: &[usize],
) -> Result<Array> {
    tabulate(ty, |cell| {
        let fiber = fiber(x, axes, cell)?;
        let fold = |monoid| striped(monoid, working(x.dtype()), &fiber);
        let first =
            |best: Scalar| (fiber.iter().take_while(|&&x| x != best && !is_nan(x)).count() as i64).into();
        Ok(match reduction {
            Reduction::Fold(monoid) => fold(monoid),
            Reduction::FirstMax => fold(Monoid::Max),
            Reduction::ArgMin => first(fold(Monoid::Min)),
            Reduction::ArgMax => first(fold(Monoid::Max)),
        })
    })
}

/// Deals a fiber into stripes, combines each as a balanced tree, then folds the stripes in halves.
fn striped(monoid: Monoid, dtype: DType, fiber: &[Scalar]) -> Scalar {
    let (op, identity) = (monoid.op(), monoid.identity(dtype));
    let stripe = |first| {
        balanced(op, &fiber.iter().skip(first).step_by(STRIPES).copied().collect::<Vec<_>>())
            .unwrap_or(identity)
    };
    let mut stripes: [Scalar; STRIPES] = std::array::from_fn(stripe);
    for width in [8, 4, 2, 1] {
        (0..width).for_each(|j| stripes[j] = op.apply(&[stripes[j], stripes[j + width]]));
    }
    op.apply(&[identity, stripes[0]])
}

fn balanced(op: Op, elements: &[Scalar]) -> Option<Scalar> {
    if elements.len() <= 1 {
        return elements.first().copied();
    }
    let (left, right) = elements.split_at(elements.len().next_power_of_two() / 2);
    Some(op.apply(&[balanced(op, left)?, balanced(op, right)?]))
}

/// Fills each line along `axis` from the index of its other axes.
fn by_lines(
    ty: &ArrayType,
    axis: usize,
    mut line: impl FnMut(&[usize]) -> Result<Vec<Scalar>>,
) -> Result<Array> {
    let mut result = Written::new(ty)?;
    for mut index in indices(&ty.shape.without(&[axis])?).take(ty.shape.count()) {
        let elements = line(&index)?;
        index.insert(axis, 0);
        for (at, element) in elements.into_iter().enumerate() {
            index[axis] = at;
            result.set(&index, element);
        }
    }
    Ok(result.0)
}

pub(super) fn cumulative(ty: &ArrayType, x: &Elements<'_>, monoid: Monoid, axis: usize) -> Result<Array> {
    by_lines(ty, axis, |cell| {
        let mut line = fiber(x, &[axis], cell)?;
        let (op, mut carry) = (monoid.op(), None);
        for block in line.chunks_mut(BLOCK) {
            (1..block.len()).for_each(|at| block[at] = op.apply(&[block[at - 1], block[at]]));
            block
                .iter_mut()
                .for_each(|local| *local = carry.map_or(*local, |carry| op.apply(&[carry, *local])));
            carry = block.last().copied();
        }
        Ok(line)
    })
}

/// Each result is what `pick` makes of the first key's line and a position in it.
pub(super) fn sort(
    ty: &ArrayType,
    keys: &[Elements<'_>],
    axis: usize,
    pick: fn(&[Scalar], usize) -> Scalar,
) -> Result<Array> {
    let is_before = |x, y| Op::Lt.apply(&[x, y]).to::<bool>() || (is_nan(y) && !is_nan(x));
    by_lines(ty, axis, |cell| {
        let keys = keys.iter().map(|key| fiber(key, &[axis], cell)).collect::<Result<Vec<_>>>()?;
        let mut order = collected(ty.shape[axis], 0..ty.shape[axis])?;
        order.sort_by(|&i, &j| {
            keys.iter().fold(Ordering::Equal, |order, key| {
                order.then(is_before(key[j], key[i]).cmp(&is_before(key[i], key[j])))
            })
        });
        collected(order.len(), order.into_iter().map(|at| pick(&keys[0], at)))
    })
}

/// Each block of the inner axis is a chain of fused multiply-adds from zero; the blocks add in order.
pub(super) fn dot(
    ty: &ArrayType,
    x: &Elements<'_>,
    y: &Elements<'_>,
    batch: usize,
    inner: usize,
) -> Result<Array> {
    let (dtype, first_inner) = (working(ty.dtype), x.shape().len() - inner);
    let flat = |x: &Elements<'_>| {
        collected(x.shape().iter().product(), indices(x.shape()).map(|at| x.at(&at).convert(dtype)))
    };
    let (len, columns): (usize, usize) =
        (x.shape()[first_inner..].iter().product(), ty.shape[first_inner..].iter().product());
    let (x, y) = (flat(x)?, flat(y)?);
    tabulate(ty, |at| {
        let row = &x[position(&ty.shape, &at[..first_inner]) * len..][..len];
        let column = position(&ty.shape, &at[..batch]) * len * columns
            + position(&ty.shape[first_inner..], &at[first_inner..]);
        let chain = |start| {
            (start..len.min(start + BLOCK))
                .fold(Scalar::zero(dtype), |sum, k| multiply_add(row[k], y[column + k * columns], sum))
        };
        Ok((0..len)
            .step_by(BLOCK)
            .map(chain)
            .reduce(|sum, block| Op::Add.apply(&[sum, block]))
            .unwrap_or(Scalar::zero(dtype)))
    })
}

fn multiply_add(x: Scalar, y: Scalar, sum: Scalar) -> Scalar {
    match sum.dtype() {
        DType::F32 => OneLane(x.to::<f32>()).mul_add(OneLane(y.to()), OneLane(sum.to())).0.into(),
        DType::F64 => OneLane(x.to::<f64>()).mul_add(OneLane(y.to()), OneLane(sum.to())).0.into(),
        dtype => Scalar::from_word(dtype, x.word().wrapping_mul(y.word()).wrapping_add(sum.word())),
    }
}
