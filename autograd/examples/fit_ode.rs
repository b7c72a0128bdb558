//! Fits the rates of a predator–prey model by differentiating through an adaptive-step solver.
//!
//! How many steps the solver takes depends on the rates, so it is a `while_loop`. Gauss–Newton gets its
//! Jacobian by reverse mode through that loop, inside a scan over the times of observation.

use abaca_autograd::{Parameters, Result, Tensor, compile, cond, fori_loop, jacobian, scan, while_loop};

type T = Tensor<f64>;

const TRUE_RATES: [f64; 4] = [1.1, 0.4, 0.4, 0.1];
const TOLERANCE: f64 = 1e-6;

/// Lotka and Volterra's equations, for `y = [prey, predators]`.
fn slope(rates: &T, y: &T) -> Result<T> {
    let ([growth, predation, death, feeding], [prey, predators]) = (rates.chunks(0)?, y.chunks(0)?);
    Ok(y * T::concatenate(&[growth - predation * predators, feeding * prey - death], 0)?)
}

#[derive(Clone, Parameters)]
struct Solver {
    time: T,
    y: T,
    step: T,
}

/// Tries one step of the Bogacki–Shampine pair, and adapts the next to its error.
fn attempt(rates: &T, solver: Solver, until: &T) -> Result<Solver> {
    let Solver { time, y, step } = solver;
    let h = step.minimum(until - &time)?;
    let k1 = slope(rates, &y)?;
    let k2 = slope(rates, &(&y + &k1 * &h * 0.5))?;
    let k3 = slope(rates, &(&y + &k2 * &h * 0.75))?;
    let next = &y + (&k1 * 2.0 + &k2 * 3.0 + &k3 * 4.0) * &h / 9.0;
    let error = ((k2 * 6.0 - k1 * 5.0 + k3 * 8.0 - slope(rates, &next)? * 9.0) * &h / 72.0).norm([0])?;
    // The choice of step is no part of the solution, so it has no derivative.
    let step = (&h * ((TOLERANCE / &error).cbrt() * 0.9).clip(0.2, 5.0)?).stop_gradient();
    let (time, y) = cond(&error.less(TOLERANCE)?, || Ok((&time + &h, next)), || Ok((time.clone(), y)))?;
    Ok(Solver { time, y, step })
}

/// Both populations at times 1 to 8.
fn populations(rates: &T) -> Result<T> {
    let start = Solver { time: T::scalar(0.0), y: T::from([6.0, 2.0]), step: T::scalar(0.1) };
    let advance = |solver: Solver, until: T| {
        let solver =
            while_loop(solver, |solver| solver.time.less(&until), |solver| attempt(rates, solver, &until))?;
        Ok((solver.clone(), solver.y))
    };
    Ok(scan(start, &T::linspace(1.0, 8.0, 8)?, advance)?.1.flatten())
}

/// Solves `a x = b`, where `a` is positive definite, by Gauss–Jordan elimination.
fn solve(a: &T, b: &T) -> Result<T> {
    let eliminate = |i: Tensor<i64>, rows: T| {
        let pivot = rows.get(&i)? / rows.get((&i, &i))?;
        (&rows - rows.take(&i, 1)?.outer(&pivot)?).set(&i, pivot)
    };
    fori_loop(b.size(), T::concatenate(&[a.clone(), b.expand_dims(1)?], 1)?, eliminate)?.take(-1, 1)
}

fn fit(mut report: impl FnMut(f64, &T)) -> Result<T> {
    let observed = populations(&T::from(TRUE_RATES))?;
    let improve = compile(|rates: &T| {
        let (misfit, slopes) = (populations(rates)? - &observed, jacobian(populations).call(rates)?);
        Ok((rates - solve(&slopes.t().matmul(&slopes)?, &misfit.matmul(&slopes)?)?, misfit.norm([0])?))
    });
    let mut rates = T::from([1.0, 0.35, 0.45, 0.12]);
    for _ in 0..6 {
        let (better, misfit) = improve.call(&rates)?;
        report(misfit.item()?, &std::mem::replace(&mut rates, better));
    }
    Ok(rates)
}

fn main() -> Result<()> {
    let rates = fit(|misfit, rates| println!("misfit {misfit:8.1e} at {rates:.6}"))?;
    println!("fitted {rates:.6}; the truth is {TRUE_RATES:?}");
    Ok(())
}

#[test]
fn the_rates_are_recovered() -> Result<()> {
    assert!(fit(|_, _| {})?.allclose(&T::from(TRUE_RATES), 1e-6, 0.0)?);
    Ok(())
}
