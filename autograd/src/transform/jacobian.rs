//! Whole matrices of derivatives.

use abaca_program::Emit;
use abaca_scalar::Op;

use super::reverse::taped;
use super::{Arguments, Function, Grad, Transformed, grad, scan, vmap};
use crate::parameters::{hollow, refilled};
use crate::tensor::Float;
use crate::{AnyTensor, Result, Tensor, Tensors};

/// About how many elements of cotangents are pulled back at once, unless the Jacobian itself has more.
const BLOCK_ELEMENTS: usize = 1 << 18;

/// The transformation of [`jacobian`].
#[derive(Clone, Copy, Debug)]
pub struct Jacobian;

/// The Jacobian of a function that returns one tensor, with respect to its first argument. Each tensor
/// of it has the result's axes, then those of the argument's tensor in its place.
pub fn jacobian<F: Function<Args>, Args>(function: F) -> Transformed<Jacobian, F, Args> {
    Transformed::new(Jacobian, function)
}

/// The second derivatives of a function from one tensor, its first argument, to one float.
pub fn hessian<F: Function<Args>, Args>(
    function: F,
) -> Transformed<Jacobian, Transformed<Grad, F, Args>, Args> {
    Transformed::new(Jacobian, grad(function))
}

impl<T: Float, F: Function<Args, Output = Tensor<T>>, Args: Arguments> Function<Args>
    for Transformed<Jacobian, F, Args>
{
    type Output = Args::First;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        let (value, pullback) = taped("jacobian", &self.function, arguments)?;
        let (count, inputs) = (value.size(), pullback.inputs());
        let block = (BLOCK_ELEMENTS / count.max(1)).max(inputs).clamp(1, count.max(1));
        let rows = vmap(|row: &Tensor<i64>| {
            let is_row =
                row.as_any().zip(Op::Eq, Tensor::<i64>::arange(count)?.reshape(value.shape())?.as_any())?;
            pullback.call(&Tensor::wrap(is_row.convert(T::DTYPE)?))
        });
        // The rows that fill up the last block have no cotangent, and are cut off again.
        let blocks = count.div_ceil(block);
        let numbers = Tensor::<i64>::arange(blocks * block)?;
        let (mut rows, leading) = match blocks {
            0 | 1 => (rows.call(numbers)?, 1),
            _ => {
                (scan((), &numbers.reshape([blocks, block])?, |(), block| Ok(((), rows.call(block)?)))?.1, 2)
            }
        };
        let unflatten = |rows: AnyTensor| {
            let each = &rows.shape()[leading..];
            let all = Tensors.reshape(&rows, &[&[blocks * block], each].concat())?;
            Tensors.reshape(&Tensors.narrow(&all, 0, 0, count)?, &[value.shape(), each].concat())
        };
        let tensors = hollow(&mut rows).into_iter().map(unflatten).collect::<Result<Vec<_>>>()?;
        Ok(refilled(rows, tensors))
    }
}
