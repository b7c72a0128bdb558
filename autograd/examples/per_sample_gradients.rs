//! One gradient for each sample of a batch, from `vmap(grad(loss))`, used to find mislabelled samples.
//!
//! A logistic model is fitted to points of which a few have the wrong label. Those few then have the
//! largest gradients.

use abaca_autograd::{Parameters, Result, Rng, Tensor, compile, grad, vmap};

const SAMPLES: usize = 500;
const FEATURES: usize = 4;

#[derive(Clone, Parameters)]
struct Model {
    weight: Tensor<f32>,
    bias: Tensor<f32>,
}

/// The loss of one sample, whose label is 1 or -1.
fn loss(model: &Model, x: &Tensor<f32>, label: &Tensor<f32>) -> Result<Tensor<f32>> {
    Ok(-((x.dot(&model.weight)? + &model.bias) * label).log_sigmoid())
}

/// The samples whose labels were flipped, and as many suspects.
fn find_mislabelled() -> Result<(Vec<i64>, Vec<i64>)> {
    let mut rng = Rng::new(1);
    let truth = rng.bernoulli(0.5, [SAMPLES])?.select(1.0, -1.0)?;
    let x = Tensor::randn(&mut rng, [SAMPLES, FEATURES]) + truth.expand_dims(1)? * 1.5;
    let flipped = rng.permutation(SAMPLES)?.narrow(0, 0, 5)?;
    let labels = truth.scatter_mul(&flipped, -1.0)?;

    // The model is shared, and the samples are the rows.
    let rows = [None, Some(0), Some(0)];
    let mean_gradient =
        compile(grad(|model: &Model| Ok(vmap(loss).in_axes(rows).call(model, &x, &labels)?.mean_all())));
    let mut model = Model { weight: Tensor::zeros([FEATURES]), bias: Tensor::zeros([]) };
    for _ in 0..100 {
        let step = mean_gradient.call(&model)?.scaled(-0.5)?;
        model = model.accumulate(&step)?;
    }

    let each = vmap(grad(loss)).in_axes(rows).call(&model, &x, &labels)?;
    let sizes = each.weight.square().sum([1])? + each.bias.square();
    Ok((flipped.sort(0)?.into_vec()?, sizes.top_k(flipped.size(), 0)?.1.sort(0)?.into_vec()?))
}

fn main() -> Result<()> {
    let (flipped, suspects) = find_mislabelled()?;
    println!("flipped labels:    {flipped:?}\nlargest gradients: {suspects:?}");
    Ok(())
}

#[test]
fn the_largest_gradients_are_those_of_the_flipped_labels() -> Result<()> {
    let (flipped, suspects) = find_mislabelled()?;
    assert_eq!(suspects, flipped);
    Ok(())
}
