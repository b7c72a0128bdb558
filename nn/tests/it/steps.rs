//! A step trains, happens whole or not at all, and counts for each weight.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abaca_autograd::{Error, Float, Parameters, Result, Rng, Tensor, bf16, compile, grad, value_and_grad};
use abaca_nn::Mode::Train;
use abaca_nn::{
    Adam, BatchNorm, Dropout, Lbfgs, Linear, Lstm, Optimizer, Rule, Sgd, Step, Training, attention,
    fingerprint, loss,
};

use crate::assert_fails;

#[test]
fn a_loss_that_ignores_its_model_is_an_error() -> Result<()> {
    let (mut rng, x) = (Rng::new(0), Tensor::<f32>::ones([1, 2]));
    let model = Linear::new(&mut rng, 2, 2)?;
    let mut training = Training { optimizer: Optimizer::new(&model, Adam::default(), 0.1)?, model, rng };
    let mistaken = |training: &Training<Linear, Adam>| {
        training.clone().step(|_, _| loss::mse(&training.model.forward(&x)?, &x))
    };
    assert_fails(mistaken(&training), &["nothing would be trained", "captures"]);
    assert_fails(compile(mistaken).call(&training), &["nothing would be trained"]);
    assert_fails(mistaken(&training.clone().tracked()), &["nothing would be trained"]);

    training.model.freeze(|_| true);
    let gradients = training.model.clone();
    assert_fails(training.optimizer.step(&mut training.model, &gradients), &["no trainable tensor"]);
    Ok(())
}

#[test]
fn a_weight_that_is_thawed_late_starts_as_if_new() -> Result<()> {
    let mut model = [Tensor::<f64>::zeros([]), Tensor::zeros([])];
    let mut optimizer = Optimizer::new(&model, Adam::default(), 0.01)?;
    let mut step = |model: &mut [Tensor<f64>; 2]| {
        optimizer.step(model, &grad(|[a, b]: &[Tensor<f64>; 2]| Ok(a + b)).call(&*model)?)
    };
    model.freeze(|name| name == "1");
    (0..1000).try_for_each(|_| step(&mut model))?;
    model.freeze(|_| false);
    for steps in 1..=20 {
        step(&mut model)?;
        assert!((model[1].item()? + 0.01 * f64::from(steps)).abs() < 1e-8);
    }
    Ok(())
}

/// Momentum, which goes wrong in one way for a weight of three elements.
#[derive(Clone, Copy, Debug, Parameters)]
enum Faulty {
    Refuses,
    Panics,
    Reshapes,
    IndexesByGradient,
}

impl Rule for Faulty {
    fn buffers(&self) -> usize {
        1
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn update<T: Float>(
        &self,
        weight: Tensor<T>,
        gradient: Tensor<T>,
        buffers: &mut [Tensor<T>],
        _: &Step,
    ) -> Result<Tensor<T>> {
        buffers[0] += &gradient;
        match self {
            _ if weight.size() != 3 => Ok(weight - &buffers[0]),
            Self::Refuses => Err(Error::invalid("faulty", "it refuses")),
            Self::Panics => panic!("it panics"),
            Self::Reshapes => Ok(weight.sum_all()),
            Self::IndexesByGradient => Ok(weight.get(gradient.astype::<i64>())? - &buffers[0]),
        }
    }
}

#[test]
fn a_rule_that_fails_changes_nothing() -> Result<()> {
    let filled = |value| {
        Ok::<_, Error>([
            Tensor::<f32>::full([1000], value).contiguous()?,
            Tensor::full([3], value).contiguous()?,
        ])
    };
    for rule in [Faulty::Refuses, Faulty::Panics, Faulty::Reshapes, Faulty::IndexesByGradient] {
        let mut run = (filled(5.0)?, Optimizer::new(&filled(5.0)?, rule, 1.0)?);
        let (before, wrong) = (fingerprint(&run)?, filled(7.0)?);
        for _retry in 0..2 {
            let outcome = catch_unwind(AssertUnwindSafe(|| run.1.step(&mut run.0, &wrong)));
            assert_eq!(
                outcome.ok().map(|result| result.is_err()),
                (!matches!(rule, Faulty::Panics)).then_some(true)
            );
            assert_eq!(fingerprint(&run)?, before, "{rule:?}");
        }
        if let Faulty::IndexesByGradient = rule {
            run.1.step(&mut run.0, &filled(1.0)?)?;
            assert_eq!((run.0, run.1.steps()?), (filled(4.0)?, 1));
        }
    }
    let mut tracked = filled(5.0)?.tracked();
    assert_fails(
        Optimizer::new(&tracked, Faulty::Refuses, 1.0)?.step(&mut tracked, &filled(1.0)?),
        &["refuses"],
    );
    assert!(tracked[0].is_tracked());
    Ok(())
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_step_that_runs_out_of_memory_changes_nothing() -> Result<()> {
    let mut model = (Tensor::<f32>::arange(1000)?, Tensor::<bf16>::ones([1 << 50]));
    let (mut optimizer, gradients) =
        (Optimizer::new(&model, Adam::default(), 1.0)?, (Tensor::ones([1000]), model.1.clone()));
    assert_fails(optimizer.step(&mut model, &gradients), &["cannot allocate"]);
    assert_eq!(
        (&model.0, model.1.get(7)?.item()?, optimizer.steps()?),
        (&Tensor::arange(1000)?, bf16::ONE, 0)
    );

    let mut gradients = gradients;
    [&mut model, &mut gradients].into_iter().for_each(|value| value.freeze(|name| name == "1"));
    optimizer.step(&mut model, &gradients)?;
    assert!(model.0.allclose(&(Tensor::arange(1000)? - 1.0), 0.0, 1e-4)?);
    Ok(())
}

#[test]
fn lbfgs_changes_nothing_if_a_later_evaluation_fails() -> Result<()> {
    let objective = value_and_grad(|x: &Tensor<f32>| Ok(x.cosh().square().sum_all()));
    let x = Tensor::from([1.0, -2.0, 0.5]);
    let (mut run, mut calls) = ((Lbfgs::new(&x, 4), x), 0);
    let before = fingerprint(&run)?;
    let tiring = |x: &Tensor<f32>| {
        calls += 1;
        if calls < 4 { objective.call(x) } else { Err(Error::invalid("objective", "no more")) }
    };
    assert_fails(run.0.step(&mut run.1, tiring), &["no more"]);
    assert_eq!(fingerprint(&run)?, before);
    Ok(())
}

#[test]
fn a_layer_that_fails_keeps_its_statistics_and_its_generator() -> Result<()> {
    let (mut rng, x) = (Rng::new(0), Tensor::<f32>::ones([2, 3, 4]));
    let mut norm = BatchNorm { bias: Tensor::zeros([5]), ..BatchNorm::new(3) };
    let mut lstm = Lstm::new(&mut rng, 4, 2, 2)?;
    (lstm.dropout, lstm.cells[1]) = (Dropout(0.5), lstm.cells[0].clone());
    let before = fingerprint(&(norm.clone(), rng.clone()))?;
    assert!(norm.train(&x).is_err());
    assert!(lstm.forward(&x, None, None, &mut Train(&mut rng)).is_err());
    assert!(attention([&x, &x, &Tensor::ones([2, 5, 4])], None, Dropout(0.5), &mut Train(&mut rng)).is_err());
    assert!(Linear::<f32>::new(&mut rng, 0, usize::MAX / 16).is_err());
    assert_eq!(fingerprint(&(norm, rng))?, before);
    Ok(())
}

#[test]
fn grad_follows_a_step() -> Result<()> {
    fn check<T: Float>() -> Result<()> {
        let after_step = |start: &Tensor<T>| {
            let mut weight = start.clone();
            let gradient = grad(|weight: &Tensor<T>| Ok(weight.square())).call(&weight)?;
            Optimizer::new(&weight, Sgd::default(), 0.125)?.step(&mut weight, &gradient).map(|()| weight)
        };
        for start in [0.0, 2.0] {
            assert_eq!(
                grad(after_step).call(Tensor::scalar(start).astype::<T>())?.astype::<f64>().item()?,
                0.75
            );
        }
        Ok(())
    }
    check::<f32>().and(check::<bf16>())
}
