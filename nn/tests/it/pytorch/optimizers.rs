//! Optimisers, clipping and schedules.

use abaca_autograd::{Result, Tensor, grad, value_and_grad};
use abaca_nn::{Adam, AdamW, Lbfgs, Optimizer, Rule, Schedule, Sgd, clip_value};

use super::{Double, assert_agrees};

type Point = [Double; 2];

fn start() -> Point {
    [Tensor::from([-1.2, 0.5]), Tensor::from([1.0, -0.3])]
}

fn rosenbrock([x, y]: &Point) -> Result<Double> {
    Ok(((y - x * x).square() * 10.0 + (x - 1.0).square()).sum_all())
}

fn check_path(case: &str, steps: usize, mut step: impl FnMut(&mut Point) -> Result<()>) -> Result<()> {
    let mut point = start();
    let path = (0..steps).map(|_| step(&mut point).and_then(|()| Tensor::concatenate(&point, 0)));
    assert_agrees(&format!("paths.{case}"), Tensor::stack(&path.collect::<Result<Vec<_>>>()?, 0)?.as_any())
}

fn check_descent(case: &str, mut optimizer: Optimizer<impl Rule>) -> Result<()> {
    check_path(case, 6, |point| optimizer.step(point, &grad(rosenbrock).call(&*point)?))
}

fn sgd(rule: Sgd) -> Result<Optimizer<Sgd>> {
    Optimizer::new(&start(), rule, 0.01)
}

#[test]
fn gradient_descent() -> Result<()> {
    check_descent("sgd", sgd(Sgd::default())?)?;
    check_descent(
        "momentum",
        sgd(Sgd { momentum: 0.9, dampening: 0.2, weight_decay: 0.1, nesterov: false })?,
    )?;
    check_descent("nesterov", sgd(Sgd { momentum: 0.8, nesterov: true, ..Sgd::default() })?)
}

#[test]
fn adam() -> Result<()> {
    check_descent("adam", Optimizer::new(&start(), Adam::default(), 0.1)?)?;
    let options = Adam { betas: [0.5, 0.9], epsilon: 0.01, weight_decay: 0.3 };
    check_descent("adam_options", Optimizer::new(&start(), options, 0.1)?)?;
    let cosine = Schedule::Cosine { steps: 6, floor: 0.0 };
    check_descent("adamw", Optimizer::new(&start(), AdamW::default(), 0.1)?.with_schedule(cosine))?;
    let rule_for =
        |name: &str| AdamW { weight_decay: if name == "0" { 0.5 } else { 0.01 }, ..AdamW::default() };
    check_descent("groups", Optimizer::by_name(&start(), rule_for, 0.1)?)
}

#[test]
fn clipping() -> Result<()> {
    check_descent("clip_norm", sgd(Sgd::default())?.with_clip_norm(15.0))?;
    let mut optimizer = sgd(Sgd::default())?;
    check_path("clip_value", 6, |point| {
        optimizer.step(point, &clip_value(grad(rosenbrock).call(&*point)?, 5.0)?)
    })
}

#[test]
fn lbfgs() -> Result<()> {
    let objective = value_and_grad(rosenbrock);
    for (case, steps, history, rate, max_iterations, line_search) in [
        ("lbfgs", 6, 3, 0.5, 4, false),
        ("lbfgs_defaults", 1, 100, 1.0, 20, false),
        ("wolfe", 2, 5, 1.0, 8, true),
        ("wolfe_short", 2, 5, 0.01, 8, true),
        ("wolfe_long", 2, 5, 30.0, 8, true),
    ] {
        let mut optimizer = Lbfgs::new(&start(), history);
        (optimizer.rate, optimizer.max_iterations, optimizer.line_search) =
            (rate, max_iterations, line_search);
        check_path(case, steps, |point| optimizer.step(point, |point| objective.call(point)).map(drop))?;
    }
    Ok(())
}

#[test]
fn schedules() -> Result<()> {
    for (case, schedule) in [
        ("step", Schedule::Decay { period: 5, factor: 0.1 }),
        ("exponential", Schedule::Decay { period: 1, factor: 0.9 }),
        ("milestones", Schedule::Milestones { steps: vec![2, 7], factor: 0.5 }),
        ("linear", Schedule::Linear { from: 0.2, to: 0.9, steps: 6 }),
        ("cosine", Schedule::Cosine { steps: 11, floor: 0.05 }),
        ("one_cycle", Schedule::OneCycle { steps: 12 }),
        ("warm_cosine", Schedule::Cosine { steps: 9, floor: 0.0 }.after_warmup(3)),
    ] {
        assert_agrees(
            &format!("rates.{case}"),
            schedule.rate(&Tensor::scalar(0.5), &Tensor::arange(12)?)?.as_any(),
        )?;
    }
    Ok(())
}
