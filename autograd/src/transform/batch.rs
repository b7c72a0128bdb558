//! One function applied to every row at once.

use abaca_program::lower::move_axis;
use abaca_program::{Emit, Type};

use super::{Arguments, Function, Transformed};
use crate::error::ensure;
use crate::parameters::refilled;
use crate::{AnyTensor, Error, Parameters, Recorded, Recorder, Result, Tensors};

/// The transformation of [`vmap`].
#[derive(Clone, Debug)]
pub struct Vmap {
    axes: Option<Vec<Option<isize>>>,
}

/// The function that applies `function` to each row of its arguments' tensors, and stacks the results.
/// It runs as whole-array operations, and each row gets the bits that it would get alone.
///
/// The function is recorded, so it must branch and loop on values with `cond` and `while_loop`.
///
/// ```
/// use abaca_autograd::{Tensor, grad, vmap};
///
/// let loss = |w: &Tensor<f32>, x: &Tensor<f32>| Ok(w.dot(x)?.square());
/// let per_sample = vmap(grad(loss)).in_axes([None, Some(0)]);
/// let gradients = per_sample.call(Tensor::from([1.0, 1.0]), Tensor::from([[1.0, 0.0], [0.0, 2.0]]))?;
/// assert_eq!(gradients.to_vec()?, [2.0, 0.0, 0.0, 8.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub fn vmap<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<Vmap, F, Args> {
    Transformed::new(Vmap { axes: None }, function)
}

impl<F, Args> Transformed<Vmap, F, Args> {
    /// Gives, for each argument, the axis that holds its rows, or `None` if all rows share it whole.
    pub fn in_axes(mut self, axes: impl Into<Vec<Option<isize>>>) -> Self {
        self.how.axes = Some(axes.into());
        self
    }
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Vmap, F, Args> {
    type Output = F::Output;

    fn apply(&self, arguments: &Args) -> Result<F::Output> {
        let counts = arguments.tensor_counts();
        let axes = self.how.axes.clone().unwrap_or_else(|| vec![Some(0); counts.len()]);
        ensure!(
            axes.len() == counts.len(),
            "vmap",
            "there are {} axes for {} arguments",
            axes.len(),
            counts.len()
        );
        let axes: Vec<_> =
            axes.into_iter().zip(counts).flat_map(|(axis, count)| std::iter::repeat_n(axis, count)).collect();
        let mut result = None;
        let mut function =
            |row| Ok(result.insert(self.function.consume(refilled(arguments.clone(), row))?).tensors());
        let rows = batched(&mut function, &arguments.tensors(), &axes)?;
        result
            .map(|result| refilled(result, rows))
            .ok_or_else(|| Error::invalid("vmap", "the function was not called"))
    }
}

fn batched(
    function: &mut dyn FnMut(Vec<AnyTensor>) -> Result<Vec<AnyTensor>>,
    tensors: &[AnyTensor],
    axes: &[Option<isize>],
) -> Result<Vec<AnyTensor>> {
    let mut mapped = Vec::new();
    for (tensor, axis) in tensors.iter().zip(axes).filter_map(|(tensor, axis)| Some((tensor, (*axis)?))) {
        mapped.push(move_axis(&mut Tensors, tensor, tensor.axis("vmap", axis)?, 0)?);
    }
    let rows = common_rows("vmap", &mapped)?;
    let types: Vec<Type> = mapped.iter().filter_map(|tensor| Tensors.type_of(tensor).row()).collect();
    let mut recorder = Recorder::repeating("vmap");
    recorder.record(&types, |row| {
        let mut row = row.into_iter();
        function(
            tensors
                .iter()
                .zip(axes)
                .map(|(shared, axis)| axis.and_then(|_| row.next()).unwrap_or_else(|| shared.clone()))
                .collect(),
        )
    })?;
    let Recorded { programs, captured } = recorder.finish()?;
    let marks = [vec![false; captured.len()], vec![true; mapped.len()]].concat();
    abaca_program::vmap(&programs[0].pruned()?, &marks, rows)?.eval(&mut Tensors, [captured, mapped].concat())
}

/// The extent that the first axes of some tensors share.
pub(super) fn common_rows(operation: &str, tensors: &[AnyTensor]) -> Result<usize> {
    ensure!(!tensors.is_empty(), operation, "there is no tensor to take rows from");
    let rows = Tensors.extent(operation, &tensors[0], 0)?;
    for tensor in tensors {
        ensure!(
            shapes: tensor.shape().first() == Some(&rows),
            operation,
            "shapes {} and {} have different numbers of rows",
            tensors[0].shape(),
            tensor.shape()
        );
    }
    Ok(rows)
}
