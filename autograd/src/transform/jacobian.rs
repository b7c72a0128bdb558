//! Whole matrices of derivatives.

use std::collections::BTreeMap;
use std::sync::Arc;

use abaca_program::derivative::transposed;
use abaca_program::{Emit, Program};
use abaca_scalar::Op;

use super::reverse::taped;
use super::{Arguments, Function, Grad, Traced, Transformed, grad, scan, trace, vmap};
use crate::parameters::{check_has_derivative, flatten, listed, refilled};
use crate::tensor::Float;
use crate::{AnyTensor, Parameters, Result, Tensor, Tensors};

/// About how many elements of derivatives are carried at once, unless the Jacobian itself has more.
const BLOCK_ELEMENTS: usize = 1 << 18;

/// The transformation of [`jacobian`]. With `BLOCKS` it takes any result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jacobian<const BLOCKS: bool = false> {
    mode: Option<abaca_program::Mode>,
}

/// The Jacobian of a function that returns one tensor, with respect to its first argument. Each tensor
/// of it has the result's axes, then those of the argument's tensor in its place.
///
/// It takes a pass for each element of the result, or for each of the argument if those are under half as many.
///
/// ```
/// use abaca_autograd::{Tensor, jacobian};
///
/// let (curve, x) = (|x: &Tensor<f64>| Ok(x.square()), Tensor::from([1.0, 2.0]));
/// assert_eq!(jacobian(curve).call(&x)?, Tensor::from([[2.0, 0.0], [0.0, 4.0]]));
/// assert_eq!(jacobian(curve).forward().call(&x)?, jacobian(curve).reverse().call(&x)?);
///
/// let both = jacobian(|x: &Tensor<f64>| Ok((x.sum_all(), x.exp()))).blocks().call(&x)?;
/// assert_eq!((both["0"].shape(), both["1"].shape()), (&[2][..], &[2, 2][..]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[doc(alias("jacrev", "jacfwd"))]
pub fn jacobian<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<Jacobian, F, Args> {
    Transformed::new(Jacobian::default(), function)
}

/// The second derivatives of a function to one float, by its first argument. If that is not one tensor, ask for
/// [`blocks`](Transformed::blocks).
pub fn hessian<F: Function<Args>, Args: Arguments>(
    function: F,
) -> Transformed<Jacobian, Transformed<Grad, F, Args>, Args> {
    Transformed::new(Jacobian::default(), grad(function))
}

impl<const BLOCKS: bool, F, Args> Transformed<Jacobian<BLOCKS>, F, Args> {
    /// Takes a forward pass for each element of the argument, and keeps no tape. The function is recorded.
    pub fn forward(self) -> Self {
        Self::new(Jacobian { mode: Some(abaca_program::Mode::Forward) }, self.function)
    }

    /// Takes a reverse pass for each element of the result.
    pub fn reverse(self) -> Self {
        Self::new(Jacobian { mode: Some(abaca_program::Mode::Reverse) }, self.function)
    }

    /// Takes a result of any [`Parameters`], and gives the Jacobian of each of its tensors of floats, under that tensor's name.
    pub fn blocks(self) -> Transformed<Jacobian<true>, F, Args> {
        Transformed::new(Jacobian { mode: self.how.mode }, self.function)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Float, F: Function<Args, Output = Tensor<T>>, Args: Arguments> Function<Args>
    for Transformed<Jacobian, F, Args>
{
    type Output = Args::First;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        Ok(blocks(self.how.mode, &self.function, arguments)?.swap_remove(0).1)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Jacobian<true>, F, Args> {
    type Output = BTreeMap<String, Args::First>;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        Ok(blocks(self.how.mode, &self.function, arguments)?.into_iter().collect())
    }
}

/// A linear function: a program, and the tensors that it takes before its arguments.
type Linear = (Arc<Program>, Vec<AnyTensor>);

fn floats(value: &impl Parameters) -> Vec<(String, AnyTensor)> {
    value.named_tensors().into_iter().filter(|(_, tensor)| tensor.dtype().is_float()).collect()
}

fn blocks<F: Function<Args>, Args: Arguments>(
    mode: Option<abaca_program::Mode>,
    function: &F,
    arguments: &Args,
) -> Result<Vec<(String, Args::First)>> {
    let first = arguments.clone().first_mut().clone();
    let (inputs, trains) = (first.trainable(), listed(&first, |place, tensor| Some(place.trains(tensor))));
    let (outputs, linear, is_forward) = if mode == Some(abaca_program::Mode::Forward) {
        check_has_derivative("jacobian", &first)?;
        let Traced { program, captured, result } = trace(&first, |first| {
            let mut arguments = arguments.clone();
            *arguments.first_mut() = first;
            function.consume(arguments).map(|result| floats(&result))
        })?;
        let program = abaca_program::jvp(&program, &[&vec![false; captured.len()][..], &trains].concat())?;
        (result, (program, [captured, first.tensors()].concat()), true)
    } else {
        // The tape is made first, so that the function may branch on values. Its transpose is then the forward derivative.
        let (value, pullback) = taped("jacobian", function, arguments)?;
        let outputs = floats(&value);
        let seeds: Vec<_> = outputs.iter().map(|(_, tensor)| tensor.clone()).collect();
        let Traced { program, captured, .. } = trace(&seeds, |seeds| {
            let mut seeds = seeds.into_iter();
            Ok(pullback
                .call(&crate::parameters::derivative_like(value.clone(), |_, _| seeds.next()))?
                .tensors())
            .map(|all: Vec<_>| {
                all.into_iter()
                    .zip(&trains)
                    .filter(|(_, trains)| **trains)
                    .map(|(x, _)| x)
                    .collect::<Vec<_>>()
            })
        })?;
        let is_cheaper = mode.is_none() && 2 * elements(&inputs) < elements(&seeds);
        match is_cheaper.then(|| transposed(&program, captured.len()).ok()).flatten() {
            Some(forward) => (outputs, (forward, captured), true),
            None => (outputs, (program, captured), false),
        }
    };
    let (names, outputs): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
    let rows = assembled(&linear, &inputs, &outputs, is_forward)?;
    let like_first = |(output, row): (&AnyTensor, Vec<AnyTensor>)| {
        let (mut row, mut first) = (row.into_iter(), first.clone());
        let block = |(input, &trains): (AnyTensor, &bool)| match trains.then(|| row.next()).flatten() {
            Some(block) => Ok(block),
            None => Tensors.full(
                abaca_scalar::Scalar::zero(input.dtype()),
                &[&output.shape()[..], input.shape()].concat(),
            ),
        };
        let tensors = flatten(&mut first).into_iter().zip(&trains).map(block).collect::<Result<Vec<_>>>()?;
        Ok(refilled(first, tensors))
    };
    names
        .into_iter()
        .zip(outputs.iter().zip(rows).map(like_first))
        .map(|(name, row): (_, Result<_>)| Ok((name, row?)))
        .collect()
}

fn elements(tensors: &[AnyTensor]) -> usize {
    tensors.iter().map(|tensor| tensor.shape().count()).sum()
}

/// For each output, its block for each input.
fn assembled(
    linear: &Linear,
    inputs: &[AnyTensor],
    outputs: &[AnyTensor],
    is_forward: bool,
) -> Result<Vec<Vec<AnyTensor>>> {
    let (from, to) = if is_forward { (inputs, outputs) } else { (outputs, inputs) };
    let images = images(linear, from, to)?;
    let starts: Vec<_> = (0..from.len()).map(|count| elements(&from[..count])).collect();
    let block = |output: usize, input: usize| {
        let (source, target) = if is_forward { (input, output) } else { (output, input) };
        let count = from[source].shape().count();
        let part = Tensors.narrow(&images[target], 0, starts[source], count)?;
        let part = if is_forward { Tensors.transpose(&part, &[1, 0])? } else { part };
        Tensors
            .reshape(&part, &[&outputs[output].shape()[..], inputs[input].shape()].concat())?
            .convert(inputs[input].dtype())
    };
    (0..outputs.len()).map(|output| (0..inputs.len()).map(|input| block(output, input)).collect()).collect()
}

/// For each tensor of `to`, a matrix whose rows are what a linear function makes of each axis of the space of `from`.
fn images((program, constants): &Linear, from: &[AnyTensor], to: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
    let count = elements(from);
    let block = (BLOCK_ELEMENTS / count.max(1)).max(elements(to)).clamp(1, count.max(1));
    let rows = vmap(|row: &Tensor<i64>| {
        let mut arguments = constants.clone();
        for (position, tensor) in from.iter().enumerate() {
            let numbers = Tensor::<i64>::arange(tensor.shape().count())? + elements(&from[..position]) as i64;
            arguments.push(
                row.as_any()
                    .zip(Op::Eq, numbers.reshape(&tensor.shape()[..])?.as_any())?
                    .convert(tensor.dtype())?,
            );
        }
        let mut results = program.eval(&mut Tensors, arguments)?;
        Ok(results.split_off(results.len() - to.len()))
    });
    // The rows that fill up the last block are those of no axis, and nothing reads them.
    let blocks = count.div_ceil(block);
    let numbers = Tensor::<i64>::arange(blocks * block)?;
    let rows = match blocks {
        0 | 1 => rows.call(numbers)?,
        _ => scan((), &numbers.reshape([blocks, block])?, |(), block| Ok(((), rows.call(block)?)))?.1,
    };
    rows.iter()
        .zip(to)
        .map(|(rows, like)| Tensors.reshape(rows, &[blocks * block, like.shape().count()]))
        .collect()
}
