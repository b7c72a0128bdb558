//! Layers, losses and optimisers on halves work in `f32` and round once.

use abaca_autograd::{Float, Parameters, Result, Rng, Sliding, Tensor, bf16, compile, f16, value_and_grad};
use abaca_nn::Mode::{Eval, Train};
use abaca_nn::loss::{self, CrossEntropy, each};
use abaca_nn::{
    Activation, Adam, BatchNorm, Cell, Conv, ConvTranspose, Dropout, Gru, LayerNorm, Lbfgs, Linear, Lstm,
    LstmGates, MultiheadAttention, Optimizer, Pool, RmsNorm, Sgd, Weights, attention, causal_mask, clip_norm,
    fingerprint,
};

/// Every layer and loss in the type `T`, on weights and inputs that the type `H` holds exactly.
fn results<H: Float, T: Float>(scale: f64) -> Result<Vec<(&'static str, Tensor<H>)>> {
    let rng = &mut Rng::new(0);
    let mut draw = |shape: &[usize]| {
        Ok::<_, abaca_autograd::Error>((rng.normal::<f32>(shape)? * scale).astype::<H>().astype::<T>())
    };
    let (x, y, state) = (draw(&[3, 4, 6])?, draw(&[3, 4, 6])?, draw(&[4, 5])?);
    let (p, labels) = (
        y.astype::<f32>().softmax(-1)?.astype::<H>().astype::<T>(),
        Tensor::<i64>::arange(12)?.reshape([3, 4])? % 6,
    );
    macro_rules! layer {
        ($layer:ident $(<$gates:ty>)?, $($argument:expr),*) => {{
            let halves = $layer::<$($gates,)? H>::new(&mut Rng::new(1), $($argument),*)?;
            Weights::new("halves", halves.named_tensors()).cast().load(&mut Rng::new(1), |rng| $layer::<$($gates,)? T>::new(rng, $($argument),*))?
        }};
    }
    let mut norm = BatchNorm::<T>::new(4);
    let smoothed = CrossEntropy { smoothing: 0.1, weights: Some(p.get((0, 0))?), ..CrossEntropy::default() };
    let results = vec![
        ("linear", layer!(Linear, 6, 5).forward(&x)?),
        ("linear without bias", layer!(Linear, 6, 5).without_bias().forward(&x)?),
        ("conv", layer!(Conv, 4, 2, [3], Sliding::new()).forward(&x)?),
        ("conv without bias", layer!(Conv, 4, 2, [3], Sliding::new()).without_bias().forward(&x)?),
        ("transposed", layer!(ConvTranspose, 4, 2, [3], Sliding::new().stride([2])).forward(&x)?),
        (
            "transposed without bias",
            layer!(ConvTranspose, 4, 2, [3], Sliding::new().stride([2])).without_bias().forward(&x)?,
        ),
        ("cell", layer!(Cell<LstmGates>, 6, 5).forward(&x.get(0)?, &[state.clone(), state])?.remove(1)),
        ("lstm", layer!(Lstm, 6, 5, 2).forward(&x, None, None, &mut Eval)?.0),
        ("gru", layer!(Gru, 6, 5, 2).forward(&x, None, None, &mut Eval)?.0),
        ("batch norm", norm.train(&x)?),
        ("batch norm in inference", norm.eval(&x)?),
        ("layer norm", LayerNorm::new([6]).forward(&x)?),
        ("rms norm", RmsNorm::new([6]).forward(&x)?),
        ("pool", Pool::Average(vec![3], Sliding::new()).forward(&x)?),
        ("global pool", Pool::GlobalAverage.forward(&x)?),
        ("dropout", Dropout(0.3).forward(&x, &mut Train(&mut Rng::new(2)))?),
        ("mish", Activation::Mish.forward(&x)?),
        ("hard swish", Activation::HardSwish.forward(&x)?),
        ("attention", attention([&x, &y, &x], Some(&causal_mask(4)?), Dropout(0.0), &mut Eval)?),
        ("mse", loss::mse(&x, &y)?),
        ("each mse", each::mse(&x, &y)?),
        ("l1", loss::l1(&x, &y)?),
        ("huber", each::huber(&x, &y, 0.7)?),
        ("binary", each::binary_cross_entropy_with_logits(&x, &p)?),
        ("soft", each::soft_cross_entropy(&x, &p)?),
        ("kl", each::kl_divergence(&x, &p)?),
        ("nll", loss::nll(&x, &labels)?),
        ("cross-entropy", loss::cross_entropy(&x, &labels)?),
        ("smoothed", smoothed.each(&x, &labels)?),
    ];
    Ok(results.into_iter().map(|(name, result)| (name, result.astype())).collect())
}

#[test]
fn every_layer_and_loss_gives_the_f32_result_rounded() -> Result<()> {
    fn check<H: Float>(scale: f64) -> Result<()> {
        for ((name, ours), (_, exact)) in results::<H, H>(scale)?.into_iter().zip(results::<H, f32>(scale)?) {
            assert_eq!(ours, exact, "{name} in {} at scale {scale}", H::DTYPE);
        }
        Ok(())
    }
    [1.0, 150.0, 15_000.0].into_iter().try_for_each(|scale| check::<f16>(scale).and(check::<bf16>(scale)))
}

#[test]
fn batch_norm_holds_statistics_that_halves_cannot() -> Result<()> {
    let x = Tensor::from([[300.0f32], [-300.0]]).tile([500, 1])?;
    let (mut norm, signs) = (BatchNorm::<f16>::new(1), x.sign().astype::<f16>());
    for _ in 0..200 {
        assert_eq!(norm.train(&x.astype())?, signs);
    }
    assert!(norm.eval(&x.astype())?.allclose(&signs, 1e-3, 0.0)?);
    norm.running_var = Tensor::from([9.0f32]).astype();
    assert_eq!(norm.eval(&x.astype())?, signs * 100.0);

    let mut slow = BatchNorm::<bf16> { momentum: 1e-3, ..BatchNorm::new(1) };
    (0..700).try_for_each(|_| slow.train(&Tensor::ones([2, 1])).map(drop))?;
    assert_eq!(slow.running_var.item()?, bf16::from_f64(0.999f64.powi(700)));
    Ok(())
}

#[test]
fn attention_does_not_overflow_and_decodes_as_it_attends() -> Result<()> {
    let x = Tensor::<f16>::ones([1, 3, 64]) * 100.0;
    assert_eq!(attention([&x, &x, &x], None, Dropout(0.0), &mut Eval)?, x);

    let rng = &mut Rng::new(0);
    let (layer, x) = (MultiheadAttention::<f16>::new(rng, 64, 1)?, rng.normal([1, 3, 64])? * 500.0);
    let whole = layer.forward(&x, Some(&causal_mask(3)?), &mut Eval)?;
    assert!(whole.is_finite().all([0, 1, 2])?.item()?);
    let (_, cache) = layer.decode(&x.narrow(1, 0, 2)?, layer.cache(1, 5)?)?;
    assert_eq!(layer.decode(&x.narrow(1, 2, 1)?, cache)?.0, whole.narrow(1, 2, 1)?);
    Ok(())
}

#[test]
fn a_weight_of_halves_moves_as_an_f32_does_until_it_is_set() -> Result<()> {
    let (mut half, mut full) = (Tensor::<bf16>::ones([2]), Tensor::<f32>::ones([2]));
    let mut optimizers =
        (Optimizer::new(&half, Adam::default(), 1e-3)?, Optimizer::new(&full, Adam::default(), 1e-3)?);
    for _ in 0..500 {
        optimizers.0.step(&mut half, &Tensor::ones([2]))?;
        optimizers.1.step(&mut full, &Tensor::ones([2]))?;
        assert_eq!(half, full.astype());
    }
    assert_eq!(half.astype::<f32>().to_vec()?, [0.5, 0.5]);
    half = half.set(1, 8.0)?;
    optimizers.0.step(&mut half, &Tensor::ones([2]))?;
    assert_eq!(half.astype::<f32>().to_vec()?, [255.0 / 512.0, 8.0]);
    Ok(())
}

#[test]
fn a_compiled_step_keeps_the_copy_too() -> Result<()> {
    type Run = (Tensor<f16>, Optimizer<Sgd>);
    let step = |(weight, optimizer): &Run| {
        let (mut weight, mut optimizer) = (weight.clone(), optimizer.clone());
        optimizer.step(&mut weight, &Tensor::ones([])).map(|()| (weight, optimizer))
    };
    let start = (Tensor::ones([]), Optimizer::new(&Tensor::<f16>::ones([]), Sgd::default(), 1e-4)?);
    let (compiled, mut replayed, mut eager) = (compile(step), start.clone(), start);
    for _ in 0..100 {
        (replayed, eager) = (compiled.call(replayed)?, step(&eager)?);
    }
    assert_eq!((replayed.0.item()?, fingerprint(&replayed)?), (f16::from_f32(0.99), fingerprint(&eager)?));
    Ok(())
}

#[test]
fn lbfgs_adds_up_small_moves() -> Result<()> {
    let (objective, mut x) = (value_and_grad(|x: &Tensor<bf16>| Ok(x.sum_all())), Tensor::<bf16>::ones([1]));
    let mut optimizer = Lbfgs::new(&x, 3);
    (optimizer.rate, optimizer.max_iterations) = (1e-3, 1);
    (0..250).try_for_each(|_| optimizer.step(&mut x, |x| objective.call(x)).map(drop))?;
    assert_eq!(x.astype::<f32>().to_vec()?, [0.75]);
    Ok(())
}

#[test]
fn clipping_by_a_factor_that_a_half_cannot_hold() -> Result<()> {
    let gradient = Tensor::from([30_000.0f32, 40_000.0]).astype::<f16>();
    assert_eq!(clip_norm(gradient, 1e-3)?.0, Tensor::from([6e-4f32, 8e-4]).astype());
    Ok(())
}
