//! The rows in burn, on its pure-Rust CPU back end.

use std::path::Path;

use anyhow::{Ok, Result};
use burn::tensor::activation::{gelu_approximate, log_softmax, relu, softmax};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{DType, Device, IndexingUpdateOp, Int, Slice, Tensor, TensorData, module};

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Mode, Operation, Row, Type};

/// The inputs of a row. A tensor's rank is part of its type, so each is made when its rank is known.
struct Inputs<'a> {
    row: &'a Row,
    elements: Vec<Vec<f32>>,
    device: Device,
}

impl Inputs<'_> {
    /// An input, with leading axes of extent 1 if it has fewer than `D`.
    fn float<const D: usize>(&self, index: usize) -> Tensor<D> {
        let input = &self.row.inputs[index];
        let added = D - input.stored.len();
        let dtype = match input.dtype {
            Type::F16 => DType::F16,
            Type::Bf16 => DType::BF16,
            Type::F64 => DType::F64,
            _ => DType::F32,
        };
        let shape: [usize; D] =
            std::array::from_fn(|axis| axis.checked_sub(added).map_or(1, |axis| input.stored[axis]));
        let mut x = Tensor::<D>::from_data(
            TensorData::new(self.elements[index].clone(), shape),
            (&self.device, dtype),
        );
        if input.step > 1 {
            x = x.slice_dim(D - 1, Slice::new(0, None, input.step as isize));
        }
        if !input.order.is_sorted() {
            x = x.permute(std::array::from_fn::<usize, D, _>(|axis| {
                axis.checked_sub(added).map_or(axis, |axis| input.order[axis] + added)
            }));
        }
        if index < self.row.gradients || self.row.mode == Mode::Taped { x.require_grad() } else { x }
    }

    fn whole<const D: usize>(&self, index: usize) -> Tensor<D, Int> {
        let elements = self.elements[index].iter().map(|&x| x as i32).collect();
        Tensor::from_data(TensorData::new(elements, self.row.inputs[index].shape()), &self.device)
    }
}

fn samples(results: Vec<TensorData>) -> Result<Vec<Sample>> {
    Ok(results.iter().map(|data| Sample::of(&data.iter::<f64>().collect::<Vec<_>>(), f64::from)).collect())
}

/// Times an expression of the named tensors, each cloned for the call, as burn's operations take them.
macro_rules! value {
    ($($name:ident = $input:expr),+ => $result:expr) => {{
        $(let $name = $input;)+
        let call = move || {
            $(let $name = $name.clone();)+
            Ok($result)
        };
        vec![Work::new(call, |result| samples(vec![result.into_data()]))?]
    }};
}

/// The same for a loss, with its gradients for the tensors before the semicolon if the row has any.
macro_rules! loss {
    ($row:expr, $($weight:ident = $tracked:expr),+; $($name:ident = $input:expr),* => $loss:expr) => {
        if $row.gradients == 0 {
            value!($($weight = $tracked),+ $(, $name = $input)* => $loss)
        } else {
            $(let $weight = $tracked;)+
            $(let $name = $input;)*
            let call = move || {
                let value = {
                    $(let $weight = $weight.clone();)+
                    $(let $name = $name.clone();)*
                    $loss
                };
                let mut store = value.backward();
                Ok((value, $($weight.grad_remove(&mut store)),+))
            };
            vec![Work::new(call, |(value, $($weight),+)| {
                let gradients = [$($weight.map(|gradient| gradient.into_data())),+];
                samples(std::iter::once(value.into_data()).chain(gradients.into_iter().flatten()).collect())
            })?]
        }
    };
}

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    let Some(first) = row.inputs.first() else { return Ok(vec![]) };
    let records = row.gradients > 0 || row.mode == Mode::Taped;
    let device = if records { Device::flex().autodiff() } else { Device::flex() };
    let (x, size) = (Inputs { row, elements: read_inputs(row, folder)?, device }, row.size);
    if first.dtype == Type::I32 {
        return Ok(match (row.operation, first.stored.len()) {
            (Operation::Sum, 1) => value!(a = x.whole::<1>(0) => a.sum()),
            (Operation::Add, 1) => value!(a = x.whole::<1>(0), b = x.whole::<1>(1) => a + b),
            (Operation::Sort, 1) => value!(a = x.whole::<1>(0) => a.sort(0)),
            _ => vec![],
        });
    }
    Ok(match row.operation {
        Operation::Conv => value!(a = x.float(0), k = x.float(1) => conv(a, k, size)),
        Operation::MaxPool => value!(a = x.float(0) => module::max_pool2d(a, MaxPoolOptions::new([2, 2]))),
        Operation::LayerNorm => {
            value!(a = x.float::<2>(0), w = x.float(1), b = x.float(2) => module::layer_norm(a, w, Some(b), 1e-5))
        }
        Operation::Mlp => loss!(row,
            w1 = x.float::<2>(0), b1 = x.float::<2>(1), w2 = x.float::<2>(2), b2 = x.float::<2>(3);
            a = x.float::<2>(4), labels = x.whole(5)
            => cross_entropy(relu(a.matmul(w1) + b1).matmul(w2) + b2, labels)),
        Operation::Convnet => loss!(row,
            k1 = x.float::<4>(0), k2 = x.float::<4>(1), w = x.float::<2>(2); a = x.float(3), labels = x.whole(4)
            => cross_entropy(relu(conv(relu(conv(a, k1, 2)), k2, 2)).flatten::<2>(1, 3).matmul(w), labels)),
        Operation::Attention => loss!(row, q = x.float::<4>(0), k = x.float::<4>(1), v = x.float::<4>(2);
            => module::attention(q, k, v, None, None, Default::default()).square().mean()),
        Operation::NormGelu => loss!(row, a = x.float::<2>(0), w = x.float::<1>(1), b = x.float::<1>(2);
            => gelu_approximate(module::layer_norm(a, w, Some(b), 1e-5)).square().mean()),
        Operation::Logsumexp => loss!(row, a = x.float::<1>(0); => {
            let top = a.clone().detach().max();
            (a - top.clone()).exp().sum().log() + top
        }),
        Operation::Recurrent => {
            loss!(row, w = x.float::<2>(0), h = x.float::<2>(1); xs = x.float::<3>(2) => {
                let step = |h: Tensor<2>, x: Tensor<3>| (h.matmul(w.clone()) + x.squeeze_dim::<2>(0)).tanh();
                xs.iter_dim(0).fold(h, step).square().mean()
            })
        }
        Operation::Chain => {
            loss!(row, a = x.float::<1>(0); => (0..size).fold(a, |a, _| a.clone().sin() * a.clone() + a).sum())
        }
        _ => match first.stored.len() {
            1 => ranked::<1>(&x)?,
            2 => ranked::<2>(&x)?,
            3 => ranked::<3>(&x)?,
            4 => ranked::<4>(&x)?,
            5 => ranked::<5>(&x)?,
            _ => vec![],
        },
    })
}

fn ranked<const D: usize>(x: &Inputs<'_>) -> Result<Vec<Work>> {
    let (axes, size) = (x.row.axes.clone(), x.row.size);
    let (axis, a) = (axes.first().copied().unwrap_or(D - 1), || x.float::<D>(0));
    Ok(match x.row.operation {
        Operation::Sum if axes.len() == D => value!(a = a() => a.sum()),
        Operation::Sum => value!(a = a() => a.sum_dims(&axes)),
        Operation::Mean => value!(a = a() => a.mean_dims(&axes)),
        Operation::Max if axes.len() == D => value!(a = a() => a.max()),
        Operation::Max => value!(a = a() => a.max_dims(&axes)),
        Operation::Argmax => value!(a = a() => a.argmax(axis)),
        Operation::Add => value!(a = a(), b = x.float::<D>(1) => a + b),
        Operation::Multiply => value!(a = a(), b = x.float::<D>(1) => a * b),
        Operation::Exp => value!(a = a() => a.exp()),
        Operation::Log => value!(a = a() => a.log()),
        Operation::Sin => value!(a = a() => a.sin()),
        Operation::Sqrt => value!(a = a() => a.sqrt()),
        Operation::Tanh => value!(a = a() => a.tanh()),
        Operation::Erf => value!(a = a() => a.erf()),
        // burn has no call that only lays a view out, but reading its data does.
        Operation::Copy => {
            let a = a();
            vec![Work::new(move || Ok(a.to_data()), |data| samples(vec![data]))?]
        }
        Operation::Cumsum => value!(a = a() => a.cumsum(axis)),
        Operation::Take => value!(a = a(), rows = x.whole::<1>(1) => a.select(0, rows)),
        Operation::SegmentSum => value!(a = a(), segments = x.whole::<1>(1) => {
            let mut shape = a.dims();
            shape[0] = size;
            Tensor::<D>::zeros(shape, (&a.device(), a.dtype())).select_assign(0, segments, a, IndexingUpdateOp::Add)
        }),
        Operation::Sort => value!(a = a() => a.sort(axis)),
        Operation::Argsort => value!(a = a() => a.argsort(axis)),
        Operation::Matmul => value!(a = a(), b = x.float::<D>(1) => a.matmul(b)),
        Operation::Softmax => value!(a = a() => softmax(a, axis)),
        _ => vec![],
    })
}

fn conv(images: Tensor<4>, kernels: Tensor<4>, stride: usize) -> Tensor<4> {
    let options = ConvOptions::new([stride; 2], [kernels.dims()[3] / 2; 2], [1; 2], 1);
    module::conv2d(images, kernels, None, options)
}

fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    -log_softmax(logits, 1).gather(1, labels.unsqueeze_dim(1)).mean()
}
