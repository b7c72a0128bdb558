//! Seeded random programs with nested control flow.

use abaca_autograd::{Indices, Result, checkpoint, cond, fori_loop, scan, switch, vmap, while_loop};
use abaca_autograd::{Tensor, check_gradient};

use crate::oracle::{T, noise, same_bits};

const SIDE: usize = 3;

/// A function from square matrices to one, which the seed fixes. Its values stay near 1 in size.
fn program(seed: u64, depth: usize, inputs: &[T]) -> Result<T> {
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(seed), inputs.to_vec());
    for _ in 0..rng.usize(2..5) {
        let (x, y) = (&seen[seen.len() - 1], &seen[rng.usize(..seen.len())]);
        let (axis, inner_seed) = (rng.isize(0..2), rng.u64(..));
        let inner = |offset: u64, z: &T| {
            program(inner_seed ^ offset, depth - 1, &[&seen[..], std::slice::from_ref(z)].concat())
        };
        let next = match rng.usize(..if depth == 0 { 10 } else { 17 }) {
            0 => x.tanh() + y.sin(),
            1 => x.sin() * y,
            2 => x / (y.square() + 1.0),
            3 => x.t() - y.mean_keepdims([axis])?,
            4 => x.tanh().matmul(&y.sin())?,
            5 => x.roll(1, axis)? - y.flip([axis])? * 0.5,
            6 => x.cumsum(axis)?.sin(),
            7 => x.softmax(axis)? + y.cos(),
            8 => x.take(Tensor::from([2, 0, 2]), axis)? * y.cos(),
            9 => x.clone().set(Tensor::from([1, 1]).at().axis(axis), y.narrow(axis, 1, 2)?.sin())?,
            10 => cond(&y.sum_all().greater(0.123)?, || inner(0, x), || inner(1, y))?,
            11 => switch(&(y.sum_all() + 1.234).astype::<i32>(), 3, |arm| inner(arm as u64, x))?,
            12 => fori_loop(2, x.clone(), |i, z| Ok(inner(0, &z)?.tanh() + z.get(i)?.sin()))?,
            13 => scan(x.clone(), y, |z, row| Ok((inner(0, &(&z + row))?.sin(), z.sum([axis])?.sin())))?.1,
            14 => {
                let step =
                    |(time, z): (T, T)| Ok((time + z.mean_all().cos() * 0.3 + 0.4, inner(0, &z)?.sin()));
                while_loop((T::scalar(0.0), x.clone()), |(time, _)| time.less(1.1), step)?.1
            }
            15 => checkpoint(|z: &T| inner(0, z)).call(x)?,
            _ => vmap(|row: &T| inner(0, &(y * row.sin()))?.mean([axis])).call(x)?,
        };
        seen.push(next);
    }
    Ok(seen.swap_remove(seen.len() - 1))
}

/// Set `ABACA_PROGRAMS` to try more.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("ABACA_PROGRAMS").map_or(default, |count| count.parse().unwrap())
}

fn arguments(seed: u64) -> Vec<T> {
    println!("seed {seed}");
    vec![noise(seed, &[SIDE, SIDE]), noise(!seed, &[SIDE, SIDE])]
}

#[test]
fn every_executor_gives_the_same_bits() -> Result<()> {
    seeds(16).try_for_each(|seed| same_bits(&|xs| program(seed, 2, xs), &arguments(seed)))
}

#[test]
fn derivatives_agree_with_finite_differences_to_second_order() -> Result<()> {
    seeds(10).try_for_each(|seed| check_gradient(|xs: &Vec<T>| program(seed, 2, xs), &arguments(seed), 2))
}
