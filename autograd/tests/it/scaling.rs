//! Wide branches and loops, whose derivatives must grow no faster than they do.

use std::sync::Arc;

use abaca_autograd::{Recorder, Result, Tensor, compile, fori_loop, grad, switch, vmap};
use abaca_program::Program;

use crate::oracle::{T, bits};

/// The variables of a program and of all that it holds.
fn variables(program: &Arc<Program>) -> usize {
    let inner = program.equations().iter().flat_map(|equation| equation.primitive.programs());
    program.types().len() + inner.map(variables).sum::<usize>()
}

fn weights(count: usize) -> Vec<T> {
    (0..count).map(|i| T::scalar(i as f64)).collect()
}

fn picked<I: abaca_autograd::Integer>(weights: &[T], index: &Tensor<I>) -> Result<T> {
    switch(index, weights.len(), |arm| Ok(weights[arm].square()))
}

#[test]
fn the_gradient_of_a_wide_switch_is_not_quadratic() -> Result<()> {
    let slopes = grad(|weights: &Vec<T>, index: &Tensor<i64>| picked(weights, index));
    let mut recorder = Recorder::default();
    recorder
        .record_like(&(weights(1000), Tensor::scalar(0)), |(weights, index)| slopes.call(weights, index))?;
    let size = variables(&recorder.finish()?.programs[0]);
    assert!(size < 300 * 1000, "{size}");

    let found = compile(slopes).call(weights(1000), Tensor::scalar(777))?;
    assert!(
        found.iter().enumerate().all(|(i, slope)| slope.item() == Ok(if i == 777 { 1554.0 } else { 0.0 }))
    );
    Ok(())
}

#[test]
fn a_wide_switch_clamps_its_index() -> Result<()> {
    let (weights, indices) = (weights(70), Tensor::from([i64::MIN, -1, 1, 2, 3, 68, 69, 70, i64::MAX]));
    let expected = [0, 0, 1, 2, 3, 68, 69, 69, 69].map(|arm| f64::from(arm * arm));
    assert_eq!(vmap(|index: &Tensor<i64>| picked(&weights, index)).call(indices)?.to_vec()?, expected);
    assert_eq!(picked(&weights, &Tensor::scalar(u64::MAX))?.item()?, 69.0 * 69.0);
    assert_eq!(picked(&weights, &Tensor::scalar(33i8))?.item()?, 33.0 * 33.0);
    Ok(())
}

#[test]
fn a_derivative_passes_down_a_long_chain_of_carries() -> Result<()> {
    const CARRIES: usize = 4000;
    let chain = |x: &T| {
        let start: Vec<_> = [x.clone()].into_iter().chain(weights(CARRIES - 1)).collect();
        let end = fori_loop(3, start, |_, c| {
            Ok((0..CARRIES).map(|i| &c[(i + CARRIES - 1) % CARRIES] * 2.0).collect())
        })?;
        Ok(&end[3] + &end[CARRIES - 1])
    };
    assert_eq!(bits(&compile(grad(chain)).call(T::scalar(1.0))?), bits(&T::scalar(8.0)));
    Ok(())
}
