//! Losses.

use abaca_autograd::{Result, Tensor};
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
