//! Holds derivatives against finite differences.

use super::{jvp, vjp};
use crate::error::ensure;
use crate::parameters::each_trainable;
use crate::{AnyTensor, Error, Parameters, Result, Rng, Tensor};

/// The step of a central difference, and how far a derivative may be from it, as a share of its size.
const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;
/// How far the two modes' inner products may be from each other, as a share of their terms' sizes.
const ROUNDING: f64 = 1e-11;

type Point = Vec<Tensor<f64>>;

/// Checks the derivatives of `function` at `argument` up to `order`, along fixed random directions.
///
/// Forward mode is held against central differences, and reverse mode against forward mode by inner
/// products. If the function reads values, so that it cannot be recorded, reverse mode is held against the
/// differences. Keep the argument away from kinks, and of a size near 1.
///
/// ```
/// use abaca_autograd::{Tensor, check_gradient, custom_vjp};
///
/// let x = Tensor::from([0.5, 1.5]);
/// let right = custom_vjp(|x: &Tensor<f64>| Ok(x.sin()), |x, _, cotangent| Ok(cotangent * x.cos()));
/// let wrong = custom_vjp(|x: &Tensor<f64>| Ok(x.sin()), |_, y, cotangent| Ok(cotangent * y));
/// assert!(check_gradient(right, &x, 2).is_ok() && check_gradient(wrong, &x, 1).is_err());
/// ```
///
/// # Errors
/// If a derivative is off, a float is not `f64`, or `function` fails.
pub fn check_gradient<P: Parameters, R: Parameters>(
    function: impl Fn(&P) -> Result<R>,
    argument: &P,
    order: usize,
) -> Result<()> {
    let on_lists = |point: &Point| {
        let (mut argument, mut point) = (argument.clone(), point.iter());
        each_trainable(&mut argument, |tensor| {
            point.next().into_iter().for_each(|next| *tensor = next.as_any().clone())
        });
        doubles(function(&argument)?.tensors())
    };
    check(&on_lists, &doubles(argument.trainable())?, 1, order)
}

fn doubles(tensors: Vec<AnyTensor>) -> Result<Point> {
    let floats = tensors.into_iter().filter(|tensor| tensor.dtype().is_float());
    floats
        .map(|tensor| {
            tensor
                .typed()
                .map_err(|_| Error::types("check_gradient", "finite differences need every float to be f64"))
        })
        .collect()
}

fn flat(point: &Point) -> Result<Vec<f64>> {
    Ok(point.iter().map(Tensor::to_vec).collect::<Result<Vec<_>>>()?.concat())
}

/// An inner product, and the sum of its terms' sizes.
fn inner(x: &[f64], y: &[f64]) -> (f64, f64) {
    x.iter().zip(y).fold((0.0, 0.0), |(sum, size), (x, y)| (sum + x * y, size + (x * y).abs()))
}

fn check(
    function: &dyn Fn(&Point) -> Result<Point>,
    x: &Point,
    order: usize,
    last_order: usize,
) -> Result<()> {
    if order > last_order {
        return Ok(());
    }
    let mut rng = Rng::new(order as u64);
    let (y, pullback) = vjp(function, x)?;
    let [direction, weights]: [Point; 2] =
        [x, &y].map(|like| like.iter().map(|tensor| Tensor::randn(&mut rng, tensor.shape())).collect());
    let moved = |step: f64| {
        flat(&function(&x.iter().zip(&direction).map(|(x, direction)| x + direction * step).collect())?)
    };
    let differences: Vec<_> = moved(STEP)?
        .iter()
        .zip(moved(-STEP)?)
        .map(|(after, before)| (after - before) / (2.0 * STEP))
        .collect();
    let (tangents, is_recordable) = match jvp(function, x, &direction) {
        Err(Error::Recording) => (differences.clone(), false),
        other => (flat(&other?.1)?, true),
    };
    let scale = differences.iter().fold(1.0, |scale, difference| difference.abs().max(scale));
    for (position, (tangent, difference)) in tangents.iter().zip(&differences).enumerate() {
        let agrees = (tangent - difference).abs() <= TOLERANCE * scale;
        ensure!(
            agrees,
            "check_gradient",
            "at order {order}, element {position} has derivative {tangent}, but finite differences give {difference}"
        );
    }
    let (forward, forward_size) = inner(&flat(&weights)?, &tangents);
    let (reverse, reverse_size) = inner(&flat(&pullback.call(&weights)?)?, &flat(&direction)?);
    let agrees = (forward - reverse).abs()
        <= if is_recordable { ROUNDING } else { TOLERANCE } * (1.0 + forward_size + reverse_size);
    ensure!(
        agrees,
        "check_gradient",
        "at order {order}, reverse mode gives the inner product {reverse}, not {forward}"
    );
    check(&|x| vjp(function, x)?.1.call(&weights), x, order + 1, last_order)?;
    if is_recordable {
        check(&|x| Ok(jvp(function, x, &direction)?.1), x, order + 1, last_order)
    } else {
        Ok(())
    }
}
