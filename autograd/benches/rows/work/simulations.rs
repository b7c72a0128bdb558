//! Loops of small steps, written the natural way.

use std::path::Path;

use abaca_autograd::{Result, Tensor, fori_loop, scan, vmap, while_loop};
use abaca_bench_rows::{Operation, Row, Work, anyhow, not_here};

use super::tensors::model;

type T = Tensor<f64>;

pub(super) fn work(row: &Row, folder: &Path) -> anyhow::Result<Work> {
    let simulation: fn(&[&T], usize) -> Result<T> = match row.operation {
        Operation::Oscillator => |x, steps| oscillator(x[0], steps),
        Operation::Garch => |x, _| garch(x[0], x[1]),
        Operation::Kalman => |x, _| kalman(x[0], x[1]),
        Operation::Warping => |x, _| warping(x[0], x[1]),
        Operation::Kepler => |x, _| vmap(kepler).call(&(x[0].clone(), x[1].clone())),
        Operation::Orbits => |x, steps| orbits(x[0], steps),
        _ => return Err(not_here(row)),
    };
    let size = row.size;
    model(row, folder, Box::new(move |x, _| simulation(x, size)))
}

fn oscillator(parameters: &T, steps: usize) -> Result<T> {
    const STEP: f64 = 0.01;
    let (damping, stiffness) = (parameters.get(0)?, parameters.get(1)?);
    let slope = |state: &T| {
        let (x, v) = (state.get(0)?, state.get(1)?);
        T::stack(&[v.clone(), &damping * (1.0 - x.square()) * v - &stiffness * x], 0)
    };
    let last = fori_loop(steps, T::from([1.0, 0.0]), |_, y| {
        let k1 = slope(&y)?;
        let k2 = slope(&(&y + &k1 * (STEP / 2.0)))?;
        let k3 = slope(&(&y + &k2 * (STEP / 2.0)))?;
        let k4 = slope(&(&y + &k3 * STEP))?;
        Ok(y + (k1 + (k2 + k3) * 2.0 + k4) * (STEP / 6.0))
    })?;
    Ok(last.square().sum_all())
}

fn garch(weights: &T, returns: &T) -> Result<T> {
    let (base, news, memory) = (weights.get(0)?, weights.get(1)?, weights.get(2)?);
    let (_, terms) = scan(T::scalar(1.0), returns, |variance, x| {
        Ok((&base + &news * x.square() + &memory * &variance, variance.log() + x.square() / variance))
    })?;
    Ok(terms.sum_all())
}

fn kalman(variances: &T, positions: &T) -> Result<T> {
    let (motion, drift, noise) =
        (T::from([[1.0, 0.1], [0.0, 1.0]]), T::eye(2)? * variances.get(0)?, variances.get(1)?);
    let (_, terms) = scan((T::zeros([2]), T::eye(2)?), positions, |(mean, covariance), position| {
        let (mean, covariance) =
            (motion.matmul(&mean)?, motion.matmul(&covariance)?.matmul(&motion.t())? + &drift);
        let (error, spread) = (position - mean.get(0)?, covariance.get((0, 0))? + &noise);
        let gain = covariance.get(0)? / &spread;
        let next = (mean + &gain * &error, covariance - gain.outer(&gain)? * &spread);
        Ok((next, spread.log() + error.square() / spread))
    })?;
    Ok(terms.sum_all())
}

fn warping(a: &T, b: &T) -> Result<T> {
    let (len, far) = (b.size(), T::scalar(f64::INFINITY));
    let (last, ()) = scan(T::full([len + 1], f64::INFINITY).set(0, 0.0)?, a, |above, a| {
        let neighbours = (b.clone(), above.narrow(0, 0, len)?, above.narrow(0, 1, len)?);
        let (_, cells) = scan(far.clone(), &neighbours, |left, (b, diagonal, up)| {
            let cell = (&a - b).abs() + diagonal.minimum(up)?.minimum(left)?;
            Ok((cell.clone(), cell))
        })?;
        Ok((T::concatenate(&[far.expand_dims(0)?, cells], 0)?, ()))
    })?;
    last.get(-1)
}

fn kepler((mean, eccentricity): &(T, T)) -> Result<T> {
    let misfit = |anomaly: &T| anomaly - eccentricity * anomaly.sin() - mean;
    while_loop(
        mean.clone(),
        |anomaly| misfit(anomaly).abs().greater(1e-12),
        |anomaly| Ok(&anomaly - misfit(&anomaly) / (1.0 - eccentricity * anomaly.cos())),
    )
}

fn orbits(start: &T, steps: usize) -> Result<T> {
    const STEP: f64 = 1e-3;
    let (positions, _) =
        fori_loop(steps, (start.clone(), start.zeros_like()), |_, (positions, velocities)| {
            let gaps = positions.expand_dims(0)? - positions.expand_dims(1)?;
            let squares = gaps.square().sum_keepdims(-1)? + 0.1;
            let velocities = velocities + (gaps * (1.0 / (squares.sqrt() * squares))).sum(1)? * STEP;
            Ok((positions + &velocities * STEP, velocities))
        })?;
    Ok(positions)
}
