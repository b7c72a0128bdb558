//! Layers and activations.

use abaca_autograd::{Parameters, Result, Rng, Sliding, Tensor};
use abaca_nn::Mode::{Eval, Train};
use abaca_nn::{
    Activation, BatchNorm, Cell, Conv, ConvTranspose, Dropout, Embedding, GroupNorm, Gru, GruGates,
    Interpolation, LayerNorm, Linear, Lora, Lstm, MultiheadAttention, Pool, RmsNorm, Rotary, Upsample,
    attention, causal_mask, grouped_attention, padding_mask,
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
    check(
        "batch_norm_train",
        |_| Ok(BatchNorm::new(2)),
        |layer, x| layer.forward(&x[0], &Train(&mut Rng::new(0))),
    )?;
    check("group_norm", |_| GroupNorm::new(2, 6), |layer, x| layer.forward(&x[0]))?;
    check("batch_norm_eval", |_| Ok(BatchNorm::new(2)), |layer, x| layer.forward(&x[0], &Eval))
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

#[test]
fn options_for_padding() -> Result<()> {
    check(
        "padding_idx",
        |rng| Embedding::new(rng, 4, 2)?.with_padding_idx(0),
        |layer, _| layer.forward(&labels()),
    )?;
    let sliding = Sliding::new().stride([2, 3]);
    check(
        "output_padding",
        |rng| {
            Ok(ConvTranspose::new(rng, 2, 3, [3, 3], sliding.clone().padding([1, 0]))?
                .with_output_padding([1, 2]))
        },
        |layer, x| layer.forward(&x[0]),
    )?;
    let sliding = sliding.padding([0, 1]);
    (3..9).try_for_each(|extent| {
        check_function(&format!("max_ceil{extent}"), |x| {
            Pool::MaxCeil(vec![3, 2], sliding.clone()).forward(&x[0])
        })?;
        check_function(&format!("avg_ceil{extent}"), |x| {
            Pool::AverageCeil(vec![3, 2], sliding.clone()).forward(&x[0])
        })
    })
}

#[test]
fn resizing() -> Result<()> {
    use Interpolation::*;
    check_function("adaptive_max", |x| Pool::AdaptiveMax(vec![3, 2]).forward(&x[0]))?;
    check_function("adaptive_avg", |x| Pool::AdaptiveAverage(vec![3, 5]).forward(&x[0]))?;
    let cases = [
        ("nearest_by", Upsample::By(vec![2], Nearest)),
        ("nearest_to", Upsample::To(vec![7, 2], Nearest)),
        ("linear_by", Upsample::By(vec![2, 3], Linear)),
        ("linear_to", Upsample::To(vec![7, 2, 3], Linear)),
        ("aligned", Upsample::To(vec![7, 1], LinearAligned)),
    ];
    cases.iter().try_for_each(|(case, layer)| check_function(case, |x| layer.forward(&x[0])))
}

#[test]
fn rotary_embeddings_and_grouped_queries() -> Result<()> {
    let (rotary, positions) = (Rotary::new(4, 100.0), Tensor::from([[0, 1, 2], [7, 8, 900]]));
    check_function("rotary", |x| rotary.forward(&x[0], &positions))?;
    check_function("rotary_interleaved", |x| {
        Rotary { interleaved: true, ..rotary }.forward(&x[0], &positions)
    })?;
    let each_head = Tensor::<i32>::arange(3)?.less_equal((Tensor::arange(6)? % 3).reshape([6, 1, 1])?)?;
    check_function("grouped", |x| {
        grouped_attention([&x[0], &x[1], &x[2]], Some(&each_head), Dropout(0.0), &mut Eval)
    })
}

#[test]
fn a_low_rank_adapter_apart_and_merged() -> Result<()> {
    #[derive(Clone, Parameters)]
    struct Adapted {
        base: Linear<f64>,
        #[abaca(rename = "")]
        adapter: Lora<f64>,
    }
    let build = |rng: &mut Rng| {
        let base = Linear::new(rng, 4, 3)?;
        Ok(Adapted { adapter: Lora::new(rng, &base, 2, 6.0)?, base })
    };
    check("lora", build, |both, x| both.adapter.forward(&both.base, &x[0]))?;
    check("lora", build, |both, x| both.adapter.merged(&both.base)?.forward(&x[0]))
}
