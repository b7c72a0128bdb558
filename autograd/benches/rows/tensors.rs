//! What the rows that go through `Tensor` share.

use std::path::Path;

use abaca_autograd::{
    AnyTensor, DType, Element, Float, Function, Index, Number, Parameters, Sliding, Tensor, compile,
    value_and_grad,
};
use abaca_bench_rows::{Mode, Result, Row, Sample, Type, Work, read_inputs};

/// A function of a row's tensors and of its positions.
pub type Model<T> = Box<dyn Fn(&[&Tensor<T>], &Tensor<i64>) -> abaca_autograd::Result<Tensor<T>>>;

/// The operands of a row as tensors of `T`, and its input of positions if it has one.
pub fn operands<T: Element>(row: &Row, folder: &Path) -> Result<(Vec<Tensor<T>>, Tensor<i64>)> {
    let (mut tensors, mut positions) = (Vec::new(), Tensor::zeros([0]));
    for (input, elements) in row.inputs.iter().zip(read_inputs(row, folder)?) {
        // `from_slice` copies into Abaca's own memory, where the results of its operations would be.
        let stored = Tensor::from_slice(&elements, &input.stored)?;
        if input.dtype == Type::Index {
            positions = stored.astype();
            continue;
        }
        let every = Index::Range { start: None, stop: None, step: input.step as isize };
        tensors.push(stored.astype::<T>().slice([Index::Ellipsis, every])?.transpose(signed(&input.order))?);
    }
    Ok((tensors, positions))
}

pub fn signed(axes: &[usize]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

pub fn samples(results: impl IntoIterator<Item = AnyTensor>) -> Result<Vec<Sample>> {
    let sample = |result: AnyTensor| {
        Ok(match result.dtype() {
            DType::F32 => Sample::of(&result.typed::<f32>()?.into_vec()?, f64::from),
            _ => Sample::of(&result.convert(DType::F64)?.typed::<f64>()?.into_vec()?, f64::from),
        })
    };
    results.into_iter().map(sample).collect()
}

pub fn conv<T: Number>(
    images: &Tensor<T>,
    kernels: &Tensor<T>,
    stride: usize,
) -> abaca_autograd::Result<Tensor<T>> {
    images.conv(kernels, &Sliding::new().stride([stride; 2]).padding([kernels.extent(-1)? / 2; 2]))
}

/// A model as its row says: with or without gradients, eager or compiled.
pub fn model<T: Float>(row: &Row, folder: &Path, model: Model<T>) -> Result<Work> {
    let (mut weights, positions) = operands::<T>(row, folder)?;
    let data = weights.split_off(row.gradients);
    let value = move |weights: &Vec<Tensor<T>>, data: &Vec<Tensor<T>>, positions: &Tensor<i64>| {
        model(&weights.iter().chain(data).collect::<Vec<_>>(), positions)
    };
    let arguments = (weights, data, positions);
    match (row.gradients, row.mode) {
        (0, Mode::Compiled) => calling(compile(value), arguments),
        (0, _) => calling(value, arguments),
        (_, Mode::Compiled) => calling(compile(value_and_grad(value)), arguments),
        (_, _) => calling(value_and_grad(value), arguments),
    }
}

fn calling<Args: 'static>(function: impl Function<Args> + 'static, arguments: Args) -> Result<Work> {
    Work::new(move || function.apply(&arguments), |results| samples(results.tensors()))
}
