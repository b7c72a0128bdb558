//! Kernels that are planned once and launched many times. The suite races the same rows through `Tensor`.

use std::path::Path;

use abaca_bench_rows::Operation::{Argmax, Argsort, Cumsum, Matmul, Max, Sort, Sum};
use abaca_bench_rows::row::Input;
use abaca_bench_rows::{Result, Row, Type, Work, not_here, read_inputs, unchecked};
use abaca_kernels::{
    self as kernels, DType, Kernel, Layout, Monoid, Operand, Reduce, Reduction, Shape, launch,
};
use abaca_scalar::{Scalar, with_element};
use abaca_shape::Index;
use abaca_storage::Buffer;

pub fn covers(row: &Row) -> bool {
    matches!(row.operation, Sum | Max | Argmax | Cumsum | Sort | Argsort | Matmul)
}

fn operand(input: &Input) -> Result<Operand> {
    let dtype = match input.dtype {
        Type::F16 => DType::F16,
        Type::Bf16 => DType::BF16,
        Type::F32 => DType::F32,
        Type::F64 => DType::F64,
        Type::I32 => DType::I32,
        Type::Index => DType::I64,
    };
    let every = Index::Range { start: None, stop: None, step: input.step as isize };
    let stepped = Layout::contiguous(Shape::new(&input.stored)?).index(&[Index::Ellipsis, every])?;
    Ok(Operand { dtype, layout: stepped.transpose(&input.order)? })
}

fn plan(row: &Row, inputs: &[Operand]) -> Result<Box<dyn Kernel>> {
    let (x, axes) = (inputs[0].clone(), &row.axes[..]);
    let dtype = if matches!(row.operation, Argmax | Argsort) { DType::I64 } else { x.dtype };
    let (alike, cells) =
        (Operand::contiguous(dtype, x.shape().clone()), Operand::contiguous(dtype, x.shape().without(axes)?));
    Ok(match row.operation {
        Sum => Box::new(Reduce::new(Monoid::Sum, x, axes, cells)?),
        Max => Box::new(Reduce::new(Monoid::Max, x, axes, cells)?),
        Argmax => Box::new(Reduce::new(Reduction::ArgMax, x, axes, cells)?),
        Cumsum => Box::new(kernels::Cumulative::new(Monoid::Sum, x, axes[0], alike)?),
        Sort => Box::new(kernels::Sort::values(x, axes[0], alike)?),
        Argsort => Box::new(kernels::Sort::positions(&[x], axes[0], alike)?),
        Matmul => {
            let last = x.shape().rank() - 1;
            let product = Shape::new(&[&x.shape()[..last], &inputs[1].shape()[last..]].concat())?;
            Box::new(kernels::Dot::new(
                x,
                inputs[1].clone(),
                Operand::contiguous(dtype, product),
                last - 1,
                1,
            )?)
        }
        _ => return Err(not_here(row)),
    })
}

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let operands = row.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
    let stored = |(x, elements): (&Operand, Vec<f32>)| {
        with_element!(x.dtype, T => {
            Buffer::from_slice(&elements.into_iter().map(|x| Scalar::from(x).to::<T>()).collect::<Vec<_>>())
        })
    };
    let inputs = operands.iter().zip(read_inputs(row, folder)?).map(stored).collect::<Result<Vec<_>, _>>()?;
    let kernel = plan(row, &operands)?;
    let mut output = Buffer::new(kernel.outputs()[0].bytes())?;
    unchecked(move || {
        let bytes = [inputs[0].bytes(), inputs[inputs.len() - 1].bytes()];
        launch(&*kernel, &bytes[..inputs.len()], &mut [output.bytes_mut()])
    })
}
