//! Layers and activations.

use abaca_autograd::{Result, Sliding, Tensor};
use abaca_nn::Mode::Eval;
use abaca_nn::{
    Activation, BatchNorm, Cell, Conv, ConvTranspose, Dropout, Embedding, Gru, GruGates, LayerNorm, Linear,
    Lstm, MultiheadAttention, Pool, RmsNorm, attention, causal_mask, padding_mask,
};

use super::{Double, check, check_function, labels};

fn lengths() -> Tensor<i64> {
    Tensor::from([4, 2])
}

#[test]
fn dense_layers() -> Result<()> {
    check("linear", |rng| Linear::new(rng, 3, 2), |layer, x| layer.forward(&x[0]))?;
    check(
        "linear_without_bias",
        |rng| Ok(Linear::new(rng, 3, 2)?.without_bias()),
        |layer, x| layer.forward(&x[0]),
    )?;
    check("embedding", |rng| Embedding::new(rng, 4, 2), |layer, _| layer.forward(&labels()))
}

#[test]
fn convolutions() -> Result<()> {
    let forward = |layer: &mut Conv<f64>, x: &[Double]| layer.forward(&x[0]);
    let strided = Sliding::new().stride([2]).padding([1]);
    let grouped = Sliding::new().padding([1, 0]).dilation([1, 2]).groups(2);
    check("conv1", |rng| Conv::new(rng, 2, 3, [3], strided.clone()), forward)?;
    check("conv2", |rng| Conv::new(rng, 4, 2, [3, 2], grouped.clone()), forward)?;
    check("conv3", |rng| Ok(Conv::new(rng, 1, 2, [2; 3], Sliding::new().same())?.without_bias()), forward)?;
    check(
        "conv_transpose",
        |rng| ConvTranspose::new(rng, 2, 4, [3, 3], strided.clone().groups(2)),
        |layer, x| layer.forward(&x[0]),
    )
}

#[test]
fn pools() -> Result<()> {
    let padded = Sliding::new().padding([1]);
    check_function("max_pool", |x| Pool::Max(vec![3, 3], padded.clone().stride([2])).forward(&x[0]))?;
    check_function("avg_pool", |x| Pool::Average(vec![2, 2], padded.clone()).forward(&x[0]))?;
    check_function("global_pool", |x| Pool::GlobalAverage.forward(&x[0]))
}

#[test]
fn norms() -> Result<()> {
    check("layer_norm", |_| Ok(LayerNorm::new([2, 3])), |layer, x| layer.forward(&x[0]))?;
    check("rms_norm", |_| Ok(RmsNorm::new([3])), |layer, x| layer.forward(&x[0]))?;
    check("batch_norm_train", |_| Ok(BatchNorm::new(2)), |layer, x| layer.train(&x[0]))?;
    check("batch_norm_eval", |_| Ok(BatchNorm::new(2)), |layer, x| layer.eval(&x[0]))
}

#[test]
fn activations() -> Result<()> {
    use Activation::*;
    let all = [
        Relu,
        Relu6,
        LeakyRelu(0.01),
        Elu(1.0),
        Gelu,
        GeluTanh,
        Silu,
        Mish,
        HardSwish,
        Softplus,
        Sigmoid,
        Tanh,
    ];
    check_function("activations", |x| {
        let outputs = all.iter().map(|activation| activation.forward(&(&x[0] * 1.5)));
        Tensor::stack(&outputs.collect::<Result<Vec<_>>>()?, 0)
    })
}

#[test]
fn attentions() -> Result<()> {
    let mask = causal_mask(4)? & padding_mask(&lengths(), 4)?;
    check(
        "self_attention",
        |rng| MultiheadAttention::new(rng, 4, 2),
        |layer, x| layer.forward(&x[0], Some(&mask), &mut Eval),
    )?;
    check(
        "cross_attention",
        |rng| Ok(MultiheadAttention::new(rng, 4, 2)?.without_bias()),
        |layer, x| layer.cross([&x[0], &x[1], &x[2]], None, &mut Eval),
    )?;
    let first_sees_nothing = Tensor::tri(3, 3, -1)?;
    check_function("attention", |x| {
        attention([&x[0], &x[1], &x[2]], Some(&first_sees_nothing), Dropout(0.0), &mut Eval)
    })
}

#[test]
fn recurrent_layers() -> Result<()> {
    fn joined((output, state): (Double, Vec<Double>)) -> Result<Double> {
        Tensor::concatenate(&[output].iter().chain(&state).map(Tensor::flatten).collect::<Vec<_>>(), 0)
    }
    check(
        "lstm",
        |rng| Lstm::new(rng, 3, 2, 2),
        |layer, x| joined(layer.forward(&x[0], Some(&x[1..]), None, &mut Eval)?),
    )?;
    check(
        "lstm_packed",
        |rng| Lstm::bidirectional(rng, 3, 2, 1),
        |layer, x| joined(layer.forward(&x[0], None, Some(&lengths()), &mut Eval)?),
    )?;
    check(
        "gru",
        |rng| Gru::bidirectional(rng, 3, 2, 2),
        |layer, x| joined(layer.forward(&x[0], None, None, &mut Eval)?),
    )?;
    check(
        "gru_cell",
        |rng| Cell::<GruGates, _>::new(rng, 3, 2),
        |cell, x| Ok(cell.forward(&x[0], &x[1..])?.remove(0)),
    )
}
