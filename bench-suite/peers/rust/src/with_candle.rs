//! The rows in candle.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use candle_core::{D, DType, Device, Tensor, Var, safetensors};
use candle_nn::{loss, ops};

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Input, Mode, Operation, Row, Type};

type Function = fn(&[Tensor], &Row) -> candle_core::Result<Tensor>;

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    let load = || row.inputs.iter().zip(read_inputs(row, folder)?).map(view).collect::<Result<Vec<_>>>();
    let Some(function) = function(row) else { return Ok(files(row, folder, load)?.into_iter().collect()) };
    let (mut x, row) = (load()?, row.clone());
    for input in x.iter_mut().take(if row.mode == Mode::Taped { usize::MAX } else { row.gradients }) {
        *input = Var::from_tensor(input)?.into_inner();
    }
    if row.gradients == 0 {
        return Ok(vec![Work::new(move || function(&x, &row), |result| samples(vec![result]))?]);
    }
    let both = move || {
        let value = function(&x, &row)?;
        let mut store = value.backward()?;
        let gradients = x[..row.gradients].iter().filter_map(|input| store.remove(input));
        candle_core::Result::Ok(std::iter::once(value).chain(gradients).collect())
    };
    Ok(vec![Work::new(both, samples)?])
}

fn view((input, elements): (&Input, Vec<f32>)) -> Result<Tensor> {
    let dtype = match input.dtype {
        Type::F16 => DType::F16,
        Type::Bf16 => DType::BF16,
        Type::F32 => DType::F32,
        Type::F64 => DType::F64,
        Type::I32 => DType::I32,
        Type::Index => DType::U32,
    };
    let mut x = Tensor::from_vec(elements, &input.stored[..], &Device::Cpu)?.to_dtype(dtype)?;
    if input.step > 1 {
        let mut split = input.stored.clone();
        split[x.rank() - 1] /= input.step;
        split.push(input.step);
        x = x.reshape(split)?.narrow(D::Minus1, 0, 1)?.squeeze(D::Minus1)?;
    }
    Ok(if input.order.is_sorted() { x } else { x.permute(&input.order[..])? })
}

fn samples(results: Vec<Tensor>) -> Result<Vec<Sample>> {
    let sample = |x: &Tensor| {
        let x = x.flatten_all()?;
        Ok(match x.dtype() {
            DType::F32 => Sample::of(&x.to_vec1::<f32>()?, f64::from),
            _ => Sample::of(&x.to_dtype(DType::F64)?.to_vec1::<f64>()?, f64::from),
        })
    };
    results.iter().map(sample).collect()
}

fn function(row: &Row) -> Option<Function> {
    let alike = row.inputs.windows(2).all(|pair| pair[0].shape() == pair[1].shape());
    Some(match row.operation {
        Operation::Sum => |x, row| x[0].sum_keepdim(&row.axes[..]),
        Operation::Mean => |x, row| x[0].mean_keepdim(&row.axes[..]),
        Operation::Max => |x, row| row.axes.iter().try_rfold(x[0].clone(), |x, &axis| x.max_keepdim(axis)),
        Operation::Argmax => |x, row| x[0].argmax_keepdim(row.axes[0]),
        Operation::Add if alike => |x, _| &x[0] + &x[1],
        Operation::Add => |x, _| x[0].broadcast_add(&x[1]),
        Operation::Multiply if alike => |x, _| &x[0] * &x[1],
        Operation::Multiply => |x, _| x[0].broadcast_mul(&x[1]),
        Operation::Exp => |x, _| x[0].exp(),
        Operation::Log => |x, _| x[0].log(),
        Operation::Sin => |x, _| x[0].sin(),
        Operation::Sqrt => |x, _| x[0].sqrt(),
        Operation::Tanh => |x, _| x[0].tanh(),
        Operation::Erf => |x, _| x[0].erf(),
        Operation::Copy => |x, _| x[0].contiguous(),
        // candle multiplies by a square matrix as wide as the axis, so a long one would exhaust memory.
        Operation::Cumsum if row.inputs[0].shape()[row.axes[0]] <= 2048 => {
            |x, row| x[0].contiguous()?.cumsum(row.axes[0])
        }
        Operation::Take => |x, _| x[0].index_select(&x[1], 0),
        Operation::SegmentSum => |x, row| {
            let mut shape = x[0].dims().to_vec();
            shape[0] = row.size;
            Tensor::zeros(shape, x[0].dtype(), &Device::Cpu)?.index_add(&x[1], &x[0], 0)
        },
        Operation::Sort => |x, _| Ok(x[0].contiguous()?.sort_last_dim(true)?.0),
        Operation::Argsort => |x, _| x[0].contiguous()?.arg_sort_last_dim(true),
        Operation::Matmul => |x, _| x[0].matmul(&x[1]),
        Operation::Conv => |x, row| conv(&x[0], &x[1], row.size),
        Operation::MaxPool => |x, _| x[0].max_pool2d(2),
        Operation::Softmax => |x, _| ops::softmax_last_dim(&x[0].contiguous()?),
        Operation::LayerNorm => |x, _| ops::layer_norm(&x[0], &x[1], &x[2], 1e-5),
        Operation::Mlp => |x, _| {
            let hidden = x[4].matmul(&x[0])?.broadcast_add(&x[1])?.relu()?;
            loss::cross_entropy(&hidden.matmul(&x[2])?.broadcast_add(&x[3])?, &x[5])
        },
        Operation::Convnet => |x, _| {
            let hidden = conv(&conv(&x[3], &x[0], 2)?.relu()?, &x[1], 2)?.relu()?;
            loss::cross_entropy(&hidden.flatten_from(1)?.matmul(&x[2])?, &x[4])
        },
        // The fused softmax and layer norm have no gradients.
        Operation::Attention => |x, _| {
            let scores = (&x[0] / (x[0].dim(D::Minus1)? as f64).sqrt())?.matmul(&x[1].t()?)?;
            ops::softmax(&scores, D::Minus1)?.matmul(&x[2])?.sqr()?.mean_all()
        },
        Operation::NormGelu => {
            |x, _| ops::layer_norm_slow(&x[0], &x[1], &x[2], 1e-5)?.gelu()?.sqr()?.mean_all()
        }
        Operation::Logsumexp => |x, _| x[0].log_sum_exp(0),
        Operation::Recurrent => |x, _| {
            let step = |h: Tensor, time| (h.matmul(&x[0])? + x[2].get(time)?)?.tanh();
            (0..x[2].dim(0)?).try_fold(x[1].clone(), step)?.sqr()?.mean_all()
        },
        Operation::Chain => {
            |x, row| (0..row.size).try_fold(x[0].clone(), |x, _| (x.sin()? * &x)? + &x)?.sum_all()
        }
        _ => return None,
    })
}

fn conv(images: &Tensor, kernels: &Tensor, stride: usize) -> candle_core::Result<Tensor> {
    images.conv2d(kernels, kernels.dim(3)? / 2, stride, 1, 1)
}

fn files(row: &Row, folder: &Path, load: impl Fn() -> Result<Vec<Tensor>>) -> Result<Option<Work>> {
    type Write = fn(&Tensor, &Path) -> candle_core::Result<()>;
    type Read = fn(&Path) -> candle_core::Result<Vec<Tensor>>;
    let (write, read): (Write, Read) = match row.operation {
        Operation::ReadNpy | Operation::WriteNpy => {
            (|x, path| x.write_npy(path), |path| Ok(vec![Tensor::read_npy(path)?]))
        }
        Operation::ReadSafetensors | Operation::WriteSafetensors => (
            |x, path| x.save_safetensors("x", path),
            |path| Ok(safetensors::load(path, &Device::Cpu)?.into_values().collect()),
        ),
        _ => return Ok(None),
    };
    let (x, path) = (load()?.remove(0), folder.join("candle"));
    if matches!(row.operation, Operation::ReadNpy | Operation::ReadSafetensors) {
        write(&x, &path)?;
        return Work::new(move || read(&path), samples).map(Some);
    }
    let written = path.clone();
    // Abaca's writes reach the disk before they return.
    let durably = move || anyhow::Ok(write(&x, &path).map(|()| File::open(&path)?.sync_all())??);
    Work::new(durably, |()| samples(read(&written)?)).map(Some)
}
