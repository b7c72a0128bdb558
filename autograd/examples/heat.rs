//! Heat spreading over a plate with insulated edges: a `stencil` in a loop. It writes `heat.png`.

mod support;

use abaca_autograd::combinators::Edge;
use abaca_autograd::{Result, Tensor, compile, fori_loop};
use rayon::prelude::*;
use support::{Race, write_picture};

const STEPS: usize = 100;
const CONDUCTIVITY: f32 = 0.2;

/// One step of time.
pub fn step(plate: &Tensor<f32>) -> Result<Tensor<f32>> {
    let next = plate.delay().stencil([1, 1], Edge::Clamp, |u| {
        let around = u.at([-1, 0])? + u.at([1, 0])? + u.at([0, -1])? + u.at([0, 1])?;
        Ok(u.at([0, 0])? + (around - u.at([0, 0])? * 4.0) * CONDUCTIVITY)
    })?;
    next.compute()
}

fn plain_steps(mut plate: Vec<f32>, side: usize) -> Vec<f32> {
    let mut next = plate.clone();
    for _ in 0..STEPS {
        next.par_chunks_mut(side).enumerate().for_each(|(y, next)| {
            let [above, row, below] =
                [y.saturating_sub(1), y, (y + 1).min(side - 1)].map(|y| &plate[y * side..][..side]);
            for (x, next) in next.iter_mut().enumerate() {
                let around = above[x] + below[x] + row[x.saturating_sub(1)] + row[(x + 1).min(side - 1)];
                *next = row[x] + (around - row[x] * 4.0) * CONDUCTIVITY;
            }
        });
        std::mem::swap(&mut plate, &mut next);
    }
    plate
}

/// The job at a size, both ways.
pub fn race(side: usize) -> Result<Race<f32>> {
    let is_hot = |i: usize| (i / side * 8 / side + i % side * 8 / side).is_multiple_of(3);
    let start: Vec<f32> = (0..side * side).map(|i| if is_hot(i) { 1.0 } else { 0.1 }).collect();
    let plate = Tensor::from_slice(&start, [side, side])?;
    let compiled = compile(|plate: &Tensor<f32>| fori_loop(STEPS, plate.clone(), |_, plate| step(&plate)));
    Ok(Race {
        abaca: Box::new(move || compiled.call(&plate)),
        plain: Box::new(move || plain_steps(start.clone(), side)),
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    write_picture("heat.png", 500, race(500)?.show()?.into_iter())
}

#[test]
fn has_the_bits_of_the_plain_loop() {
    assert_eq!(race(131).unwrap().difference().unwrap(), 0.0);
}
