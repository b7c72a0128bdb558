//! The rows in ndarray: on one thread and with rayon, and with ranks known to the compiler up to 2.

use std::path::Path;

use anyhow::{Ok, Result};
use ndarray::{
    ArcArray, Array, ArrayD, Axis, Dimension, Ix1, Ix2, Ix3, Ix4, IxDyn, NdFloat, RemoveAxis, Slice, Zip,
};

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Input, Mode, Operation, Row, Type};

type Shared<T, D = IxDyn> = ArcArray<T, D>;

trait Real: NdFloat + From<f32> + Into<f64> {}
impl Real for f32 {}
impl Real for f64 {}

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    match row.dtype() {
        _ if row.gradients > 0 || row.mode == Mode::Taped || row.inputs.is_empty() => Ok(vec![]),
        Type::F32 => typed::<f32>(row, folder),
        Type::F64 => typed::<f64>(row, folder),
        _ => Ok(vec![]),
    }
}

fn view<T: Real>((input, elements): (&Input, Vec<f32>)) -> Result<Shared<T>> {
    let mut x = Shared::from_shape_vec(&input.stored[..], elements.into_iter().map(Into::into).collect())?;
    x.slice_axis_inplace(Axis(x.ndim() - 1), Slice::new(0, None, input.step as isize));
    Ok(x.permuted_axes(&input.order[..]))
}

fn work<T: Real, D: Dimension>(call: impl Fn() -> Array<T, D> + 'static) -> Result<Work> {
    let read = |x: Array<T, D>| Ok(vec![Sample::of(&x.iter().copied().collect::<Vec<_>>(), T::into)]);
    Work::new(move || Ok(call()), read)
}

fn positions<T: Real>(x: &Shared<T>) -> Vec<usize> {
    x.iter().map(|&position| Into::<f64>::into(position) as usize).collect()
}

fn typed<T: Real>(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    let inputs =
        row.inputs.iter().zip(read_inputs(row, folder)?).map(view).collect::<Result<Vec<Shared<T>>>>()?;
    let matrix = |index: usize| inputs[index].clone().into_dimensionality::<Ix2>();
    let only = match (row.operation, inputs[0].ndim()) {
        (Operation::Matmul, 2) => {
            let (a, b) = (matrix(0)?, matrix(1)?);
            work(move || a.dot(&b))
        }
        (Operation::SegmentSum, 2) => {
            let (x, segments, count) = (matrix(0)?, positions(&inputs[1]), row.size);
            work(move || {
                let mut sums = Array::zeros((count, x.ncols()));
                for (row, &segment) in x.rows().into_iter().zip(&segments) {
                    sums.row_mut(segment).zip_mut_with(&row, |sum: &mut T, &x| *sum += x);
                }
                sums
            })
        }
        (Operation::SliceSum | Operation::SliceMean | Operation::SliceDot, _) => {
            let vector = |x: &Shared<T>| x.to_owned().into_dimensionality::<Ix1>();
            let (x, y) = (vector(&inputs[0])?, vector(&inputs[inputs.len() - 1])?);
            let one = |x: T| Ok(vec![Sample::of(&[x], T::into)]);
            match row.operation {
                Operation::SliceSum => Work::new(move || Ok(x.sum()), one),
                Operation::SliceMean => {
                    Work::new(move || Ok(x.sum() / <T as From<f32>>::from(x.len() as f32)), one)
                }
                _ => Work::new(move || Ok(x.dot(&y)), one),
            }
        }
        (Operation::BroadcastWalk, 2) => {
            let (x, y) = (matrix(0)?, inputs[1].clone().into_dimensionality::<Ix1>()?);
            work(move || &x + &y)
        }
        (Operation::BroadcastWalk, _) => {
            let (x, y) = (
                inputs[0].clone().into_dimensionality::<Ix4>()?,
                inputs[1].clone().into_dimensionality::<Ix3>()?,
            );
            work(move || &x + &y)
        }
        (_, 1) => return ranked::<T, Ix1>(row, &inputs),
        (_, 2) => return ranked::<T, Ix2>(row, &inputs),
        _ => return ranked::<T, IxDyn>(row, &inputs),
    };
    Ok(vec![only?])
}

fn ranked<T: Real, D: RemoveAxis + 'static>(row: &Row, inputs: &[Shared<T>]) -> Result<Vec<Work>> {
    let (x, axes) = (inputs[0].clone().into_dimensionality::<D>()?, row.axes.clone());
    let only = match row.operation {
        Operation::Add => return zip(x, &inputs[1], |a, b| a + b),
        Operation::Multiply => return zip(x, &inputs[1], |a, b| a * b),
        Operation::Exp => return map(x, T::exp),
        Operation::Log => return map(x, T::ln),
        Operation::Sin => return map(x, T::sin),
        Operation::Tanh => return map(x, T::tanh),
        Operation::Sqrt => work(move || x.sqrt()),
        Operation::Copy => work(move || x.as_standard_layout().into_owned()),
        Operation::Sum if axes.len() == x.ndim() => work(move || ndarray::arr0(x.sum())),
        Operation::Sum if axes.len() == 1 => work(move || x.sum_axis(Axis(axes[0]))),
        Operation::Sum => return sums(&inputs[0], axes),
        Operation::Mean if axes.len() == 1 => work(move || {
            let count = <T as From<f32>>::from(x.len_of(Axis(axes[0])) as f32);
            x.sum_axis(Axis(axes[0])) / count
        }),
        Operation::Max if axes.len() == 1 => {
            work(move || x.fold_axis(Axis(axes[0]), T::neg_infinity(), |&a, &b| a.max(b)))
        }
        Operation::Take => {
            let rows = positions(&inputs[1]);
            work(move || x.select(Axis(0), &rows))
        }
        Operation::Cumsum | Operation::SliceCumsum => work(move || {
            let mut sums = x.to_owned();
            sums.accumulate_axis_inplace(Axis(axes.first().copied().unwrap_or(0)), |&before, x| *x += before);
            sums
        }),
        _ => return Ok(vec![]),
    };
    Ok(vec![only?])
}

/// ndarray sums one axis at a time: from the last, and from the first.
fn sums<T: Real>(x: &Shared<T>, axes: Vec<usize>) -> Result<Vec<Work>> {
    let forward = axes.iter().enumerate().map(|(gone, axis)| axis - gone).collect();
    let in_order = |order: Vec<usize>| {
        let x = x.clone();
        let next = |sums: ArrayD<T>, &axis: &usize| sums.sum_axis(Axis(axis));
        work(move || order[1..].iter().fold(x.sum_axis(Axis(order[0])), next))
    };
    Ok(vec![in_order(axes.into_iter().rev().collect())?, in_order(forward)?])
}

/// The function is a call into the platform's library either way, so a pointer to it costs little.
fn map<T: Real, D: Dimension + 'static>(x: Shared<T, D>, function: fn(T) -> T) -> Result<Vec<Work>> {
    let same = x.clone();
    Ok(vec![
        work(move || x.mapv(function))?,
        work(move || Zip::from(&same).par_map_collect(|&x| function(x)))?,
    ])
}

fn zip<T: Real, D: Dimension + 'static>(
    x: Shared<T, D>,
    y: &Shared<T>,
    function: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
) -> Result<Vec<Work>> {
    let shape: Vec<_> =
        std::iter::repeat_n(1, x.ndim() - y.ndim()).chain(y.shape().iter().copied()).collect();
    let y = if y.ndim() == x.ndim() { y.clone() } else { y.to_shape(shape)?.to_shared() };
    let y = y.into_dimensionality::<D>()?;
    let (a, b) = (x.clone(), y.clone());
    Ok(vec![
        work(move || Zip::from(&x).and_broadcast(&y).map_collect(|&x, &y| function(x, y)))?,
        work(move || Zip::from(&a).and_broadcast(&b).par_map_collect(|&x, &y| function(x, y)))?,
    ])
}
