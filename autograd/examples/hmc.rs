//! Samples a hierarchical model by Hamiltonian Monte Carlo: groups whose intercepts and slopes come from one correlated normal
//! distribution. A whole chain is one compiled loop, and `vmap` runs several.

use abaca_autograd::{
    Parameters, Result, Rng, Tensor, Triangle, compile, fori_loop, scan, value_and_grad, vmap,
};

type T = Tensor<f64>;

const GROUPS: usize = 12;
const POINTS: usize = 6;
const NOISE: f64 = 0.5;
const MEANS: [f64; 2] = [1.0, -2.0];
/// The means, the logarithms of the two spreads, the correlation's inverse tanh, and then each group's line.
const SHARED: usize = 5;
const UNKNOWNS: usize = SHARED + 2 * GROUPS;
const LEAPS: usize = 16;

#[derive(Clone, Parameters)]
struct Data {
    x: T,
    y: T,
}

fn predict(lines: &T, x: &T) -> Result<T> {
    Ok(lines.narrow(1, 0, 1)? + lines.narrow(1, 1, 1)? * x)
}

/// The negative logarithm of the posterior. It is NaN where the covariance has no factor, and the sampler then rejects.
fn energy(position: &T, data: &Data) -> Result<T> {
    let (shared, lines) =
        (position.narrow(0, 0, SHARED)?, position.narrow(0, SHARED, 2 * GROUPS)?.reshape([GROUPS, 2])?);
    let spreads = shared.narrow(0, 2, 2)?.exp();
    let covariance = Tensor::<bool>::eye(2)?.select(1.0, shared.get(4)?.tanh())? * spreads.outer(&spreads)?;
    let (factor, _) = covariance.cholesky_or_nan()?;
    let (whitened, _) =
        factor.solve_triangular_or_nan(&(&lines - shared.narrow(0, 0, 2)?).t(), Triangle::Lower)?;
    let misfit = (predict(&lines, &data.x)? - &data.y) / NOISE;
    let squares = misfit.square().sum_all()
        + whitened.square().sum_all()
        + (shared / T::from([5.0, 5.0, 1.0, 1.0, 1.0])).square().sum_all();
    Ok(squares * 0.5 + factor.diagonal()?.log().sum_all() * GROUPS as f64)
}

/// One transition, and whether it moved.
fn transition(rng: &mut Rng, position: T, data: &Data) -> Result<(T, Tensor<bool>)> {
    let (measure, momentum) = (value_and_grad(energy), rng.normal([UNKNOWNS])?);
    let total = |energy: &T, momentum: &T| energy + momentum.square().sum_all() * 0.5;
    let (start, step) = (measure.call(&position, data)?, rng.uniform::<f64>([])? * 0.06 + 0.04);
    let before = total(&start.0, &momentum);
    let (proposal, momentum, (energy, _)) =
        fori_loop(LEAPS, (position.clone(), momentum, start), |_, (position, momentum, (_, slope))| {
            let momentum = momentum - slope * &step * 0.5;
            let position = position + &momentum * &step;
            let next = measure.call(&position, data)?;
            Ok((position, momentum - &next.1 * &step * 0.5, next))
        })?;
    let moves = rng.uniform::<f64>([])?.log().less(before - total(&energy, &momentum))?;
    Ok((moves.select(proposal, position)?, moves))
}

/// The posterior's mean and deviation for the population's line, and the share of transitions that moved.
fn sample(chains: usize, steps: usize) -> Result<(T, T, f64)> {
    let rng = &mut Rng::new(1);
    let lines = T::randn(rng, [GROUPS, 2]).matmul(&T::from([[1.0, 0.3], [0.0, 0.6]]))? + T::from(MEANS);
    let x = T::randn(rng, [GROUPS, POINTS]);
    let data = Data { y: predict(&lines, &x)? + T::randn(rng, [GROUPS, POINTS]) * NOISE, x };

    let chain = |rng: &Rng, data: &Data| {
        let step = |(mut rng, position): (Rng, T), _| {
            let (position, moved) = transition(&mut rng, position, data)?;
            Ok(((rng, position.clone()), (position.narrow(0, 0, 2)?, moved)))
        };
        Ok(scan((rng.clone(), T::zeros([UNKNOWNS])), &Tensor::<i32>::arange(steps)?, step)?.1)
    };
    let (draws, moved) = compile(vmap(chain).in_axes([Some(0), None])).call(rng.split(chains)?, data)?;
    let warm = draws.narrow(1, steps / 4, steps - steps / 4)?;
    Ok((warm.mean([0, 1])?, warm.std([0, 1])?, moved.astype::<f64>().mean_all().item()?))
}

fn main() -> Result<()> {
    let (mean, deviation, moved) = sample(8, 2000)?;
    println!(
        "intercept and slope: {mean:.2} ± {deviation:.2}, drawn from {MEANS:?}; {:.0}% of the proposals kept",
        moved * 100.0
    );
    Ok(())
}

#[test]
fn the_posterior_holds_the_truth() -> Result<()> {
    let (mean, deviation, moved) = sample(2, 200)?;
    assert!((&mean - T::from(MEANS)).abs().less(&deviation * 3.0)?.all_true()?, "{mean} ± {deviation}");
    assert!(moved > 0.7 && deviation.less(0.5)?.all_true()?, "{moved} {deviation}");
    Ok(())
}
