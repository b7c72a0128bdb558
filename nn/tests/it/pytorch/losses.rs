//! Losses.

use abaca_autograd::{Result, Tensor, value_and_grad};
use abaca_nn::loss::{self, CrossEntropy};

use super::{check_function, labels};

#[test]
fn losses_against_values() -> Result<()> {
    check_function("mse", |x| loss::mse(&x[0], &x[1]))?;
    check_function("l1", |x| loss::l1(&x[0], &x[1]))?;
    check_function("huber", |x| loss::huber(&x[0], &x[1], 2.0))
}

#[test]
fn losses_against_probabilities() -> Result<()> {
    check_function("binary", |x| loss::binary_cross_entropy_with_logits(&x[0], &x[1].sigmoid()))?;
    check_function("soft", |x| loss::soft_cross_entropy(&x[0], &x[1].softmax(-1)?))?;
    check_function("kl", |x| loss::kl_divergence(&x[0].log_softmax(-1)?, &x[1].softmax(-1)?))
}

#[test]
fn losses_against_labels() -> Result<()> {
    let padded = labels().set(1, -100)?;
    let weighted = CrossEntropy {
        smoothing: 0.2,
        weights: Some(Tensor::from([1.0, 2.0, 0.5, 3.0])),
        ..Default::default()
    };
    check_function("nll", |x| loss::nll(&x[0], &labels()))?;
    check_function("cross_entropy", |x| loss::cross_entropy(&x[0], &padded))?;
    check_function("weighted", |x| weighted.mean(&x[0], &padded))?;
    check_function("weighted_each", |x| weighted.each(&x[0], &padded))
}

#[test]
fn an_impossible_class_costs_nothing_unless_it_is_the_target() -> Result<()> {
    let logits = Tensor::from([[0.0, f32::NEG_INFINITY]]).tracked();
    let certain = Tensor::from([[1.0, 0.0]]);
    for loss in [
        loss::cross_entropy(&logits, &Tensor::from([0]))?,
        loss::soft_cross_entropy(&logits, &certain)?,
        loss::kl_divergence(&logits.log_softmax(-1)?, &certain)?,
    ] {
        assert_eq!((loss.item()?, loss.backward()?.wrt(&logits)?.to_vec()?), (0.0, vec![0.0, 0.0]));
    }
    assert_eq!(loss::cross_entropy(&logits, &Tensor::from([1]))?.item()?, f32::INFINITY);
    Ok(())
}

#[test]
fn losses_at_their_kinks_and_infinities() -> Result<()> {
    type Loss = fn(&Tensor<f32>, &Tensor<f32>) -> Result<Tensor<f32>>;
    let (huber, binary): (Loss, Loss) =
        (|x, y| loss::huber(x, y, 2.0), loss::binary_cross_entropy_with_logits);
    let infinity = f32::INFINITY;
    for (loss, input, target, expected) in [
        (loss::l1 as Loss, 3.0, 3.0, [0.0, 0.0]),
        (loss::l1, -1e-45, 0.0, [1e-45, -1.0]),
        (loss::mse, 3.0, 3.0, [0.0, 0.0]),
        (huber, 3.0, 3.0, [0.0, 0.0]),
        (huber, -2.0, 0.0, [2.0, -2.0]),
        (huber, 1e30, 0.0, [2e30, 2.0]),
        (huber, infinity, 0.0, [infinity, 2.0]),
        (binary, 0.0, 1.0, [std::f32::consts::LN_2, -0.5]),
        (binary, infinity, 1.0, [0.0, 0.0]),
        (binary, -infinity, 0.0, [0.0, 0.0]),
        (binary, infinity, 0.0, [infinity, 1.0]),
    ] {
        let (value, slope) = value_and_grad(loss).call(Tensor::from([input]), Tensor::from([target]))?;
        assert_eq!([value.item()?, slope.to_vec()?[0]], expected, "{input} against {target}");
    }
    Ok(())
}

#[test]
fn an_item_or_a_class_that_does_not_count_may_hold_anything() -> Result<()> {
    let (nan, never, labels) = (f32::NAN, f32::NEG_INFINITY, Tensor::from([0, -100, -100]));
    let logits = Tensor::from([[0.0, 0.0, never], [nan, nan, nan], [never, never, never]]);
    let smoothed =
        CrossEntropy { smoothing: 0.75, weights: Some(Tensor::from([1.0, 1.0, 0.0])), ..Default::default() };
    for (options, share, slope) in [(CrossEntropy::default(), 1.0, 0.5), (smoothed, 0.75, 0.125)] {
        let (value, gradient) =
            value_and_grad(|logits: &Tensor<f32>| options.mean(logits, &labels)).call(&logits)?;
        assert!(value.allclose(&Tensor::scalar(share * std::f32::consts::LN_2), 1e-6, 0.0)?, "{value}");
        assert!(
            gradient.allclose(&Tensor::from([[-slope, slope, 0.0], [0.0; 3], [0.0; 3]]), 1e-6, 0.0)?,
            "{gradient}"
        );
    }
    Ok(())
}
