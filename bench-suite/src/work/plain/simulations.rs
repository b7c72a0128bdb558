//! The simulations, on one thread.

use std::array::from_fn;

use abaca_bench_rows::{Operation, Result, Row, Work, not_here};

use super::dual::Dual;
use super::{giving, widened};

type Simulation = fn(&[Vec<f64>], usize) -> Vec<Vec<f64>>;

pub(super) fn work(row: &Row, inputs: Vec<Vec<f32>>) -> Result<Work> {
    let simulation: Simulation = match (row.operation, row.gradients) {
        (Operation::Oscillator, 0) => |x, steps| listed(oscillator::<0>(&x[0], steps)),
        (Operation::Oscillator, _) => |x, steps| listed(oscillator::<2>(&x[0], steps)),
        (Operation::Garch, 0) => |x, _| listed(garch::<0>(&x[0], &x[1])),
        (Operation::Garch, _) => |x, _| listed(garch::<3>(&x[0], &x[1])),
        (Operation::Kalman, 0) => |x, _| listed(kalman::<0>(&x[0], &x[1])),
        (Operation::Kalman, _) => |x, _| listed(kalman::<2>(&x[0], &x[1])),
        (Operation::Warping, _) => |x, _| vec![vec![warping(&x[0], &x[1])]],
        (Operation::Kepler, _) => {
            |x, _| vec![x[0].iter().zip(&x[1]).map(|(&mean, &e)| kepler(mean, e)).collect()]
        }
        (Operation::Orbits, _) => |x, steps| vec![orbits(&x[0], steps)],
        _ => return Err(not_here(row)),
    };
    let (inputs, size) = (inputs.into_iter().map(widened).collect::<Vec<_>>(), row.size);
    giving(move || simulation(&inputs, size))
}

fn listed<const N: usize>(result: Dual<N>) -> Vec<Vec<f64>> {
    [vec![result.value]].into_iter().chain((N > 0).then(|| result.slopes.to_vec())).collect()
}

fn oscillator<const N: usize>(parameters: &[f64], steps: usize) -> Dual<N> {
    const STEP: f64 = 0.01;
    let [damping, stiffness] = Dual::<N>::parameters(parameters);
    let slope = |[x, v]: [Dual<N>; 2]| [v, damping * (Dual::constant(1.0) - x * x) * v - stiffness * x];
    let mut y = [1.0, 0.0].map(Dual::<N>::constant);
    for _ in 0..steps {
        let k1 = slope(y);
        let k2 = slope(from_fn(|i| y[i] + k1[i] * (STEP / 2.0)));
        let k3 = slope(from_fn(|i| y[i] + k2[i] * (STEP / 2.0)));
        let k4 = slope(from_fn(|i| y[i] + k3[i] * STEP));
        y = from_fn(|i| y[i] + (k1[i] + (k2[i] + k3[i]) * 2.0 + k4[i]) * (STEP / 6.0));
    }
    y[0] * y[0] + y[1] * y[1]
}

fn garch<const N: usize>(weights: &[f64], returns: &[f64]) -> Dual<N> {
    let [base, news, memory] = Dual::<N>::parameters(weights);
    let [mut variance, mut total] = [1.0, 0.0].map(Dual::<N>::constant);
    for x in returns {
        total = total + (variance.ln() + Dual::constant(x * x) / variance);
        variance = base + news * (x * x) + memory * variance;
    }
    total
}

/// The covariance is `[[a, b], [b, c]]`.
fn kalman<const N: usize>(variances: &[f64], positions: &[f64]) -> Dual<N> {
    let [drift, noise] = Dual::<N>::parameters(variances);
    let [mut x, mut v, mut a, mut b, mut c, mut total] =
        [0.0, 0.0, 1.0, 0.0, 1.0, 0.0].map(Dual::<N>::constant);
    for &position in positions {
        x = x + v * 0.1;
        (a, b, c) = (a + b * 0.2 + c * 0.01 + drift, b + c * 0.1, c + drift);
        let (error, spread) = (Dual::constant(position) - x, a + noise);
        let gain = [a / spread, b / spread];
        (x, v) = (x + gain[0] * error, v + gain[1] * error);
        (a, b, c) = (a - gain[0] * a, b - gain[0] * b, c - gain[1] * b);
        total = total + (spread.ln() + error * error / spread);
    }
    total
}

fn warping(a: &[f64], b: &[f64]) -> f64 {
    let mut cells = vec![f64::INFINITY; b.len()];
    for (row, a) in a.iter().enumerate() {
        let (mut diagonal, mut left) = (if row == 0 { 0.0 } else { f64::INFINITY }, f64::INFINITY);
        for (cell, b) in cells.iter_mut().zip(b) {
            left = (a - b).abs() + cell.min(diagonal).min(left);
            diagonal = std::mem::replace(cell, left);
        }
    }
    cells[b.len() - 1]
}

fn kepler(mean: f64, eccentricity: f64) -> f64 {
    let mut anomaly = mean;
    loop {
        let (sin, cos) = anomaly.sin_cos();
        let misfit = anomaly - eccentricity * sin - mean;
        if misfit.abs() <= 1e-12 {
            return anomaly;
        }
        anomaly -= misfit / (1.0 - eccentricity * cos);
    }
}

fn orbits(start: &[f64], steps: usize) -> Vec<f64> {
    const STEP: f64 = 1e-3;
    let mut positions = start.as_chunks::<3>().0.to_vec();
    let mut velocities = vec![[0.0; 3]; positions.len()];
    for _ in 0..steps {
        for (own, velocity) in positions.iter().zip(&mut velocities) {
            let pull = positions.iter().fold([0.0; 3], |pull, other| {
                let gap: [f64; 3] = from_fn(|i| other[i] - own[i]);
                let square = gap.iter().map(|x| x * x).sum::<f64>() + 0.1;
                let scale = (square.sqrt() * square).recip();
                from_fn(|i| pull[i] + gap[i] * scale)
            });
            *velocity = from_fn(|i| velocity[i] + pull[i] * STEP);
        }
        for (position, velocity) in positions.iter_mut().zip(&velocities) {
            *position = from_fn(|i| position[i] + velocity[i] * STEP);
        }
    }
    positions.into_flattened()
}
