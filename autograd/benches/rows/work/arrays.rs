//! Single operations on tensors.

use std::path::Path;

use abaca_autograd::{AnyTensor, Complex, DType, Float, Number, Rng, Sliding, Tensor, bf16, compile, f16};
use abaca_bench_rows::{Mode, Operation, Result, Row, Type, Work, not_here, unchecked};

use super::tensors::{conv, operands, samples, signed};

/// What an operation takes beside its tensors.
struct Options {
    axes: Vec<isize>,
    size: usize,
    positions: Tensor<i64>,
}

type Function<T> = fn(&[Tensor<T>], &Options) -> abaca_autograd::Result<AnyTensor>;

pub(super) fn work(row: &Row, folder: &Path) -> Result<Work> {
    match row.dtype() {
        Type::F16 => typed(row, folder, of_floats::<f16>(row.operation)),
        Type::Bf16 => typed(row, folder, of_floats::<bf16>(row.operation)),
        Type::F32 => typed(row, folder, of_floats::<f32>(row.operation)),
        Type::F64 => typed(row, folder, of_floats::<f64>(row.operation)),
        Type::I32 | Type::Index => typed(row, folder, of_numbers::<i32>(row.operation)),
    }
}

fn typed<T: Number>(row: &Row, folder: &Path, function: Option<Function<T>>) -> Result<Work> {
    let function = function.ok_or_else(|| not_here(row))?;
    let (mut x, positions) = operands(row, folder)?;
    if row.mode == Mode::Taped {
        x = x.into_iter().map(Tensor::tracked).collect();
    }
    let options = Options { axes: signed(&row.axes), size: row.size, positions };
    Work::new(move || function(&x, &options), |result| samples([result]))
}

fn of_numbers<T: Number>(operation: Operation) -> Option<Function<T>> {
    Some(match operation {
        Operation::Sum => |x, with| Ok(x[0].sum(&with.axes)?.into()),
        Operation::Max => |x, with| Ok(x[0].max(&with.axes)?.into()),
        Operation::Argmax => |x, with| Ok(x[0].argmax(with.axes[0])?.into()),
        Operation::Add => |x, _| Ok((&x[0] + &x[1]).into()),
        Operation::Multiply => |x, _| Ok((&x[0] * &x[1]).into()),
        Operation::Copy => |x, _| Ok(x[0].contiguous()?.into()),
        Operation::Cumsum => |x, with| Ok(x[0].cumsum(with.axes[0])?.into()),
        Operation::Take => |x, with| Ok(x[0].get(&with.positions)?.into()),
        Operation::SegmentSum => |x, with| Ok(x[0].segment_sum(&with.positions, with.size)?.into()),
        Operation::Sort => |x, with| Ok(x[0].sort(with.axes[0])?.into()),
        Operation::Argsort => |x, with| Ok(x[0].argsort(with.axes[0])?.into()),
        Operation::Matmul => |x, _| Ok(x[0].matmul(&x[1])?.into()),
        Operation::Conv => |x, with| Ok(conv(&x[0], &x[1], with.size)?.into()),
        Operation::MaxPool => |x, _| Ok(x[0].max_pool([2, 2], &Sliding::new())?.into()),
        _ => return None,
    })
}

fn of_floats<T: Float>(operation: Operation) -> Option<Function<T>> {
    Some(match operation {
        Operation::Mean => |x, with| Ok(x[0].mean(&with.axes)?.into()),
        Operation::Exp => |x, _| Ok(x[0].exp().into()),
        Operation::Log => |x, _| Ok(x[0].log().into()),
        Operation::Sin => |x, _| Ok(x[0].sin().into()),
        Operation::Sqrt => |x, _| Ok(x[0].sqrt().into()),
        Operation::Tanh => |x, _| Ok(x[0].tanh().into()),
        Operation::Erf => |x, _| Ok(x[0].erf().into()),
        Operation::Average => {
            |x, with| Ok(x[0].avg_pool([with.size; 2], &Sliding::new().stride([1, 1]))?.into())
        }
        Operation::Cholesky => |x, _| Ok(x[0].cholesky()?.into()),
        Operation::Solve => |x, _| Ok(x[0].solve(&x[1])?.into()),
        Operation::Qr => |x, _| Ok(x[0].qr()?.0.abs().into()),
        Operation::Eigh => |x, _| Ok(x[0].eigh()?.0.into()),
        Operation::Svd => |x, _| Ok(x[0].svd()?.1.into()),
        _ => return of_numbers(operation),
    })
}

pub(super) fn mixed(row: &Row, folder: &Path) -> Result<Work> {
    let x = operands::<f32>(row, folder)?.0;
    let dtype = match row.inputs[1].dtype {
        Type::F16 => DType::F16,
        Type::Bf16 => DType::BF16,
        Type::F32 => DType::F32,
        Type::F64 => DType::F64,
        Type::I32 | Type::Index => DType::I32,
    };
    let y = x[1].as_any().convert(dtype)?;
    let fused =
        compile(|x: &Tensor<f32>, y: &AnyTensor| Ok((x * y.convert(DType::F32)?.typed::<f32>()? + x).tanh()));
    Work::new(move || fused.call(&x[0], &y), |result| samples([result.into()]))
}

pub(super) fn fft(row: &Row, folder: &Path) -> Result<Work> {
    let pairs = operands::<f64>(row, folder)?.0.remove(0);
    let z = Complex::new(pairs.take(0, 1)?.contiguous()?, pairs.take(1, 1)?.contiguous()?)?;
    Work::new(move || z.fft(0), |spectrum| samples([spectrum.real().into()]))
}

pub(super) fn normal(row: &Row) -> Result<Work> {
    let (mut rng, len) = (Rng::new(row.seed), row.size);
    unchecked(move || rng.normal::<f32>([len]))
}
