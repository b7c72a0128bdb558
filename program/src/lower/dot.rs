//! Products over any axes.

use abaca_scalar::Op;
use abaca_shape::Axes;

use super::{expand_dims, other_axes};
use crate::error::ensure;
use crate::{Emit, Emitted, Primitive};

/// The roles of one operand's axes in [`dot_general`]. The axes that it leaves out are free.
#[derive(Clone, Copy, Debug)]
pub struct DotAxes<'a> {
    /// The axes that are paired with the other operand's, and kept.
    pub batch: &'a [usize],
    /// The axes that are paired and summed over.
    pub inner: &'a [usize],
}

/// Multiplies two arrays. The result has the batch axes, the free axes of `x`, then those of `y`.
pub fn dot_general<E: Emit>(
    e: &mut E,
    x: &E::Value,
    x_axes: DotAxes<'_>,
    y: &E::Value,
    y_axes: DotAxes<'_>,
) -> Emitted<E> {
    let (batch, inner) = (x_axes.batch.len(), x_axes.inner.len());
    ensure!(
        shapes: (batch, inner) == (y_axes.batch.len(), y_axes.inner.len()),
        "dot",
        "{x_axes:?} do not pair with {y_axes:?}"
    );
    let rows = other_axes("dot", &[x_axes.batch, x_axes.inner].concat(), e.shape(x).rank())?;
    let columns = other_axes("dot", &[y_axes.batch, y_axes.inner].concat(), e.shape(y).rank())?;
    let x = e.transpose(x, &[x_axes.batch, &rows, x_axes.inner].concat())?;
    let y = e.transpose(y, &[y_axes.batch, y_axes.inner, &columns].concat())?;
    let dot = Primitive::Dot { batch, inner };
    if inner > 0 {
        return e.one(dot, &[&x, &y]);
    }
    // With nothing to sum it is an outer product, which a map computes and which fuses.
    dot.infer(&[e.type_of(&x), e.type_of(&y)])?;
    let first_column = batch + rows.len();
    let x = expand_dims(e, &x, &(first_column..first_column + columns.len()).collect::<Axes>())?;
    let y = expand_dims(e, &y, &(batch..first_column).collect::<Axes>())?;
    e.map(Op::Mul, &[&x, &y])
}
