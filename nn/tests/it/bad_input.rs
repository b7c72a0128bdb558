//! What does not fit is an error that names the cause.

use abaca_autograd::{Parameters, Result, Rng, Sliding, Tensor, compile, f16};
use abaca_nn::Mode::Eval;
use abaca_nn::{
    Adam, BatchNorm, Batches, Conv, Dropout, Embedding, Linear, Lstm, MultiheadAttention, Optimizer,
    Schedule, Sgd, causal_mask, fingerprint, init, loss,
};

use crate::assert_fails;

#[test]
fn layers_refuse_what_does_not_fit() -> Result<()> {
    let (rng, x) = (&mut Rng::new(0), Tensor::<f32>::ones([1, 5, 4]));
    assert_fails(Linear::new(rng, 3, 2)?.forward(&x), &["linear", "[1, 5, 4]", "3 inputs"]);
    assert_fails(Conv::<f32>::new(rng, 3, 4, [3], Sliding::new().groups(2)), &["2 groups"]);
    assert_fails(MultiheadAttention::<f32>::new(rng, 4, 3), &["3 heads"]);
    assert_fails(
        MultiheadAttention::new(rng, 4, 2)?.forward(&x, Some(&causal_mask(3)?), &mut Eval),
        &["mask", "[3, 3]"],
    );
    assert_fails(BatchNorm::new(4).eval(&x), &["4 channels"]);
    assert_fails(BatchNorm::new(4).train(&Tensor::<f32>::ones([1, 4])), &["too few"]);
    assert_fails(Dropout(1.5).forward(&x, &mut Eval), &["1.5"]);
    assert_fails(
        Lstm::new(rng, 4, 2, 1)?.forward(&x, Some(&[Tensor::zeros([1, 1, 2])]), None, &mut Eval),
        &["state"],
    );
    assert_fails(init::xavier_normal::<f32>(rng, [3], 1.0), &["[3]"]);
    assert_fails(Batches::new(10, 0, 0), &["batches of 0"]);
    Ok(())
}

#[test]
fn a_label_or_token_out_of_range_is_an_error_even_when_compiled() -> Result<()> {
    let (table, logits) = (Embedding::<f32>::new(&mut Rng::new(0), 4, 2)?, Tensor::<f32>::zeros([2, 4]));
    let score = |labels: &Tensor<i32>| loss::cross_entropy(&logits, labels);
    for (label, words) in [(9, &["9", "4"][..]), (-1, &["-1", "4"])] {
        let labels = Tensor::from([0, label]);
        assert_fails(score(&labels), words);
        assert_fails(compile(score).call(&labels), words);
        assert_fails(table.forward(&labels), words);
    }
    assert_fails(score(&Tensor::from([0])), &["one label for each row"]);
    assert_fails(loss::mse(&Tensor::<f32>::ones([3, 1]), &Tensor::ones([3])), &["[3, 1]", "[3]"]);
    Ok(())
}

#[test]
fn an_optimiser_refuses_another_model_and_changes_nothing() -> Result<()> {
    let rng = &mut Rng::new(0);
    let (mut layer, mut other) = (Linear::<f32>::new(rng, 3, 2)?, Linear::new(rng, 4, 2)?);
    let (mut optimizer, gradients) = (Optimizer::new(&layer, Adam::default(), 0.1)?, other.clone());
    let before = fingerprint(&(layer.clone(), other.clone(), optimizer.clone()))?;
    assert_fails(optimizer.step(&mut layer, &gradients), &["`weight`", "gradient"]);
    assert_fails(optimizer.step(&mut other, &gradients), &["`weight`", "made for"]);
    assert_eq!(fingerprint(&(layer.clone(), other, optimizer.clone()))?, before);

    assert_fails(optimizer.with_schedule(Schedule::OneCycle { steps: 0 }).next_rate(), &["OneCycle"]);
    assert_fails(Optimizer::new(&layer, Sgd::default(), f64::NAN), &["NaN"]);
    assert_fails(Optimizer::new(&layer, Adam { betas: [0.9, 1.0], ..Adam::default() }, 0.1), &["betas"]);
    Ok(())
}

#[test]
fn frozen_weights_stay_and_halves_do_not_divide_by_zero() -> Result<()> {
    let mut layer = Linear { weight: Tensor::<f16>::ones([2, 2]), bias: Some(Tensor::ones([2])) };
    layer.freeze(|name| name == "weight");
    let mut gradients = layer.clone();
    gradients.bias = Some(Tensor::from([0.0, 1e-4]).astype());
    Optimizer::new(&layer, Adam::default(), 0.25)?.step(&mut layer, &gradients)?;
    assert_eq!((layer.weight, layer.bias), (Tensor::ones([2, 2]), Some(Tensor::from([1.0, 0.75]).astype())));
    Ok(())
}

#[test]
fn options_that_do_not_fit_are_named() -> Result<()> {
    use abaca_nn::{
        ConvTranspose, GroupNorm, Interpolation, Lora, Pool, Rotary, Upsample, grouped_attention,
    };
    let (rng, x) = (&mut Rng::new(0), Tensor::<f32>::ones([1, 3, 2, 4]));
    assert_fails(GroupNorm::<f32>::new(2, 3), &["2 groups", "3 channels"]);
    assert_fails(GroupNorm::new(2, 4)?.forward(&x), &["4 channels"]);
    assert_fails(Upsample::By(vec![2; 3], Interpolation::Nearest).forward(&x), &["[1, 3, 2, 4]"]);
    assert_fails(Upsample::To(vec![0], Interpolation::Linear).forward(&x), &["[0]"]);
    assert_fails(Pool::AdaptiveMax(vec![0, 1]).forward(&x), &["[0, 1]"]);
    assert_fails(Rotary::new(3, 1e4).forward(&x, &Tensor::from([0, 1])), &["even"]);
    assert_fails(Rotary::new(4, 1e4).forward(&x, &Tensor::from([0])), &["[1]", "[1, 3, 2, 4]"]);
    let two = Tensor::ones([1, 2, 2, 4]);
    assert_fails(grouped_attention([&x, &two, &two], None, Dropout(0.0), &mut Eval), &["2 heads", "3"]);
    let transposed = ConvTranspose::new(rng, 3, 1, [1, 1], Sliding::new())?.with_output_padding([1]);
    assert_fails(transposed.forward(&x), &["output padding", "stride"]);
    assert_fails(Embedding::<f32>::new(rng, 4, 2)?.with_padding_idx(4), &["4", "range"]);
    let (layer, other) = (Linear::new(rng, 4, 2)?, Linear::new(rng, 4, 1)?);
    assert_fails(Lora::new(rng, &layer, 1, 1.0)?.forward(&other, &x), &["[2, 4]", "[1, 4]"]);
    Ok(())
}
