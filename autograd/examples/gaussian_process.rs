//! Fits a Gaussian process to noisy samples of a wave, by Newton's method on the marginal likelihood, and predicts between them.

use abaca_autograd::{Result, Rng, Tensor, Triangle, compile, grad, hessian};

type T = Tensor<f64>;

const NOISE: f64 = 0.1;

/// The covariance of two sets of places. `logs` holds the logarithms of the amplitude, the length scale and the noise.
fn covariance(logs: &T, x: &T, y: &T) -> Result<T> {
    let gaps = (x.expand_dims(1)? - y) / logs.get(1)?.exp();
    Ok((logs.get(0)? * 2.0 - gaps.square() * 0.5).exp())
}

fn factor(logs: &T, x: &T) -> Result<T> {
    (covariance(logs, x, x)? + T::eye(x.size())? * (logs.get(2)? * 2.0).exp()).cholesky()
}

fn negative_log_likelihood(logs: &T, x: &T, y: &T) -> Result<T> {
    let factor = factor(logs, x)?;
    Ok(factor.solve_triangular(y, Triangle::Lower)?.square().sum_all() * 0.5
        + factor.diagonal()?.log().sum_all())
}

/// The noise that it finds, and the greatest error of its predictions.
fn fit(samples: usize) -> Result<(f64, f64)> {
    let rng = &mut Rng::new(0);
    let x = T::rand(rng, [samples]) * 10.0;
    let y = x.sin() + T::randn(rng, [samples]) * NOISE;

    let (slope, curvature) =
        (compile(grad(negative_log_likelihood)), compile(hessian(negative_log_likelihood)));
    let mut logs = T::from([0.0, 0.0, -1.0]);
    for _ in 0..12 {
        // Curvatures count by their sizes, so each step goes downhill.
        let (values, vectors) = curvature.call(&logs, &x, &y)?.eigh()?;
        let step = vectors.matmul(&(slope.call(&logs, &x, &y)?.matmul(&vectors)? / values.abs()))?;
        logs -= &step / step.norm(0)?.maximum(1.0)?;
    }
    println!("amplitude, length scale and noise: {:.3}", logs.exp());

    let places = T::linspace(1.0, 9.0, 50)?;
    let mean = covariance(&logs, &places, &x)?.matmul(&factor(&logs, &x)?.cho_solve(&y)?)?;
    Ok((logs.get(2)?.exp().item()?, (mean - places.sin()).abs().max_all()?.item()?))
}

fn main() -> Result<()> {
    println!("greatest error of the predicted wave: {:.3}", fit(400)?.1);
    Ok(())
}

#[test]
fn finds_the_noise_and_the_wave() {
    let (noise, error) = fit(120).unwrap();
    assert!((noise - NOISE).abs() < 0.02 && error < 0.08, "{noise} {error}");
}
