//! The pull of gravity on each of 2,000 bodies: a `fold` over all pairs, which are never stored.

mod support;

use std::array::from_fn;

use abaca_autograd::combinators::Delayed;
use abaca_autograd::{Result, Tensor, compile};
use rayon::prelude::*;
use support::{Race, uniform};

const SOFTENING: f32 = 0.01;

/// Coordinates and masses.
type Bodies = ([Tensor<f32>; 3], Tensor<f32>);

fn accelerations(bodies: &Bodies) -> Result<Tensor<f32>> {
    let others = Delayed::new(bodies, 1)?;
    let pulls = others.replicate(1, 1)?.zip_with(&others, |(here, _), (there, mass)| {
        let d: [_; 3] = from_fn(|axis| &there[axis] - &here[axis]);
        let square = d[0].square() + d[1].square() + d[2].square() + SOFTENING;
        let strength = mass / (square.sqrt() * square);
        Ok(d.map(|d| d * &strength))
    })?;
    let total: [_; 3] = pulls
        .fold(from_fn(|_| Tensor::scalar(0.0)), |sum, pull| Ok(from_fn(|axis| &sum[axis] + &pull[axis])))?;
    Tensor::stack(&total, 1)
}

fn plain_acceleration(here: &[f32; 4], bodies: &[[f32; 4]]) -> [f32; 3] {
    bodies.iter().fold([0.0; 3], |sum, there| {
        let d: [f32; 3] = from_fn(|axis| there[axis] - here[axis]);
        let square = d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + SOFTENING;
        let strength = there[3] / (square.sqrt() * square);
        from_fn(|axis| sum[axis] + d[axis] * strength)
    })
}

/// The job at a size, both ways.
pub fn race(count: usize) -> Result<Race<f32>> {
    let columns: [_; 4] = from_fn(|column| uniform(column as u64, count, 0.0, 1.0));
    let rows: Vec<[f32; 4]> = (0..count).map(|body| from_fn(|column| columns[column][body])).collect();
    let [x, y, z, mass] = columns.map(Tensor::from);
    let (bodies, compiled) = (([x, y, z], mass), compile(accelerations));
    Ok(Race {
        abaca: Box::new(move || compiled.call(&bodies)),
        plain: Box::new(move || {
            rows.par_iter().map(|here| plain_acceleration(here, &rows)).collect::<Vec<_>>().into_flattened()
        }),
    })
}

fn main() -> Result<()> {
    println!("the first body's acceleration: {:?}", &race(2000)?.show()?[..3]);
    Ok(())
}

#[test]
fn has_the_bits_of_the_plain_loop() {
    assert_eq!(race(601).unwrap().difference().unwrap(), 0.0);
}
