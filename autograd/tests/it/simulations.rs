//! Seeded random simulations: loops over a few numbers, an index and a table, which compile to one function.

use abaca_autograd::{
    Indices, Result, Tensor, compile, cond, fori_loop, s, scan, switch, value_and_grad, while_loop,
};
use fastrand::Rng;

use crate::generated::seeds;
use crate::oracle::{T, assert_fails, noise, same_bits};

/// A short vector, a table and a place in the table.
type State = (T, T, Tensor<i64>);

/// One step, which the seed fixes. Its values stay near 1 in size.
fn step(seed: u64, depth: usize, mut state: State, input: &T) -> Result<State> {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..rng.usize(2..6) {
        let ((y, table, place), inner_seed) = (state, rng.u64(..));
        let (width, extent) = (y.size() as i64, table.size() as i64);
        let (some, other) = (y.get(rng.i64(0..width))?, y.get(rng.i64(0..width))?);
        let inner = |offset: u64, state: State| step(inner_seed ^ offset, depth - 1, state, input);
        let same = || (y.clone(), table.clone(), place.clone());
        state = match rng.usize(..if depth == 0 { 11 } else { 15 }) {
            0 => ((&y * input).tanh() + some.sin(), table, place),
            1 if width > 100 => {
                let is_up = y.greater(&some)?.roll(rng.isize(-9..9), 0)?;
                (is_up.select(y.roll(-1, 0)?, &y * input)?.set(rng.i64(0..width), other)?.sin(), table, place)
            }
            3 if width > 100 => {
                let rows = y.reshape([10, y.size() / 10])?;
                let mixed = rows.matmul(&rows.transpose([1, 0])?)?.mean([0])?.expand_dims(1)? * 0.01
                    + rows.max([0])?;
                ((mixed + rows.argmax(0)?.astype::<f64>()).reshape([y.size()])?.sin(), table, place)
            }
            1 => {
                let slope = |i| Ok((y.get(i)? * &some - y.get((i + 1) % width)? * input).sin());
                let slopes = (0..width).map(slope).collect::<Result<Vec<_>>>()?;
                (T::stack(&slopes.iter().collect::<Vec<_>>(), 0)?, table, place)
            }
            2 => (&y / (y.square().sum_all() + 1.0).sqrt() + (other * 0.1).exp(), table, place),
            3 => (y.expand_dims(1)?.matmul(&y.cos().expand_dims(0)?)?.mean([rng.isize(0..2)])?, table, place),
            4 => (y.less(&some)?.select(y.cumsum(0)?.sin(), y.max_all()? * 0.5)?, table, place),
            5 => (y, table, (place * 5 + (some * 7.0).abs().astype::<i64>()) % extent),
            6 => ((y + table.get(&place)?).sin(), table, place),
            7 => {
                let decayed = table.get(&place)? * 0.9 + some;
                (y, table.set(&place, decayed)?, place)
            }
            8 => {
                let near = T::arange(y.size())?.astype::<i64>() + &place;
                let table = table.scatter_add((&near).at().drop(), y.sin() * 0.1)?;
                (y + table.get(near.at().clamp())?.sin() * 0.5, table, place)
            }
            9 => (y.set(&place % width, input * other.cos())?, table, place),
            10 => ((y.astype::<f32>() * 0.7).sin().astype::<f64>().roll(1, 0)?, table, (place + 1) % extent),
            11 => cond(&some.greater(input)?, || inner(0, same()), || inner(1, same()))?,
            12 => switch(&(&place % 3), 3, |arm| inner(arm as u64, same()))?,
            13 => fori_loop(rng.usize(1..4), same(), |_, state| inner(0, state))?,
            _ => {
                let next = |(time, state): (T, State)| {
                    Ok((time + state.0.get(0)?.cos() * 0.3 + 0.4, inner(0, state)?))
                };
                while_loop((T::scalar(0.0), same()), |(time, _)| time.less(1.1), next)?.1
            }
        };
    }
    Ok(state)
}

fn simulation(seed: u64, xs: &[T]) -> Result<T> {
    let start = (xs[0].clone(), xs[1].clone(), Tensor::scalar(0));
    let ((y, table, _), seen) = scan(start, &xs[2], |state, input| {
        let state = step(seed, (seed % 3) as usize, state, &input)?;
        let seen = state.0.get(0)?.sin();
        Ok((state, seen))
    })?;
    T::concatenate(&[&y, &table, &seen], 0)
}

#[test]
fn every_executor_gives_the_same_bits() -> Result<()> {
    let seeds = seeds(24);
    let whole = agree(seeds.clone(), [[1, 2, 3, 4, 7, 9], [3, 8, 12, 40, 300, 1000], [1, 2, 5, 16, 19, 33]])?;
    // The interpreter takes only loops of a few scalars.
    let expected =
        if abaca_loops::allows_machine_code().unwrap() { seeds.end * 3 / 4 } else { 1 }..=seeds.end;
    assert!(expected.contains(&whole), "{whole} simulations became functions");
    Ok(())
}

#[test]
fn vectors_of_hundreds_give_the_same_bits() -> Result<()> {
    agree(seeds(12), [[110, 130, 200, 250, 410, 520], [8, 140, 250, 300, 500, 1000], [1, 2, 2, 3, 3, 5]])
        .map(drop)
}

#[test]
fn a_loop_over_as_many_vectors_as_a_kernel_costs_is_one_function() -> Result<()> {
    let Some(target) = abaca_loops::Target::active().filter(|_| abaca_loops::allows_machine_code().unwrap())
    else {
        return Ok(());
    };
    let step = |_, u: T| Ok(u.roll(1, 0)? * u.sum_all() - &u);
    for (vectors, is_whole) in [(64, true), (65, false)] {
        let u = noise(0, &[vectors * target.vector_bytes() / size_of::<f64>()]);
        let plan = compile(|u: &T| fori_loop(5, u.clone(), step)).explain(&(u,))?;
        assert_eq!(plan.contains("carrying"), is_whole, "{plan}");
    }
    Ok(())
}

#[test]
fn a_short_sort_in_a_loop_is_stable_and_puts_nan_last() -> Result<()> {
    let numbers = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0, -2.5, 5e-324];
    let mut rng = Rng::with_seed(0);
    for (shape, axis) in [([1, 1], 1), ([1, 2], 1), ([1, 9], 1), ([16, 1], 0), ([5, 3], 0), ([3, 5], 1)] {
        let drawn: Vec<_> = (0..40 * shape[0] * shape[1]).map(|_| rng.choice(numbers).unwrap()).collect();
        let rows = T::from_vec(drawn, [40, shape[0], shape[1]])?;
        let step = |x: &T, axis: isize| -> Result<_> {
            let orders = [x.argsort(axis)?, x.astype::<f32>().argsort(axis)?, x.greater(0.0)?.argsort(axis)?];
            Ok((x.sort(axis)?.bitcast::<i64>()?, orders.to_vec(), x.astype::<i8>().sort(axis)?))
        };
        let looped =
            compile(|rows: &T| scan(T::scalar(0.0), rows, |count, x| Ok((count + 1.0, step(&x, axis)?))));
        let (found, expected) = (looped.call(&rows)?.1, step(&rows, axis + 1)?);
        assert_eq!((found.0.to_vec()?, found.2.to_vec()?), (expected.0.to_vec()?, expected.2.to_vec()?));
        for (found, expected) in found.1.iter().zip(&expected.1) {
            assert_eq!(found.to_vec()?, expected.to_vec()?, "{shape:?}");
        }
        let plan = looped.explain(&(rows,))?;
        assert!(!plan.contains("sort") || !abaca_loops::allows_machine_code().unwrap(), "{plan}");
    }
    Ok(())
}

/// Draws the extents of a vector, a table and the inputs for each seed, and counts the simulations that become functions.
fn agree(seeds: std::ops::Range<u64>, extents: [[usize; 6]; 3]) -> Result<u64> {
    let mut whole = 0;
    for seed in seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let xs: Vec<_> =
            extents.iter().zip(seed..).map(|(some, seed)| noise(seed, &[some[rng.usize(..6)]])).collect();
        same_bits(&|xs| simulation(seed, xs), &xs)?;
        let plan = compile(|xs: &Vec<T>| simulation(seed, xs)).explain(&(xs,))?;
        whole += u64::from(plan.contains("carrying"));
    }
    Ok(whole)
}

#[test]
fn every_executor_gives_the_same_bits_with_no_machine_code() {
    let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
    tests.args([
        "--exact",
        "simulations::every_executor_gives_the_same_bits",
        "simulations::a_bad_index_in_a_loop_is_named",
    ]);
    let report = String::from_utf8(tests.env("ABACA_MACHINE_CODE", "off").output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 2 passed"), "{report}");
}

#[test]
fn a_recurrent_gradient_that_adds_several_steps_at_once_has_the_same_bits() -> Result<()> {
    let loss = |xs: &Vec<T>| {
        let cell = |h: T, x: T| {
            let h = (xs[0].matmul(&h)? * 0.1 + x.matmul(&xs[1])? + h.matmul(&xs[0])? * 0.1).tanh();
            Ok((h.clone(), h.sum_all()))
        };
        Ok(scan(T::zeros([32]), &xs[2], cell)?.1.square().sum_all())
    };
    for steps in [16, 19, 21] {
        let xs = vec![noise(0, &[32, 32]), noise(1, &[20, 32]), noise(2, &[steps, 20])];
        same_bits(&loss, &xs)?;
        let plan = compile(value_and_grad(loss)).explain(&(xs,))?;
        assert!(plan.contains(&"mul add ".repeat(5)), "{plan}");
    }
    // A forward scan, whose rows and whose last carry are both results.
    let moments = |xs: &Vec<T>| {
        let step =
            |(total, mean): (T, T), x: T| Ok(((total * 0.9 + x.outer(&mean)?, (&mean + x) * 0.5), mean));
        let ((total, _), means) = scan((T::zeros([24, 24]), T::ones([24])), &xs[0], step)?;
        Ok((means.matmul(&total)? * &xs[0]).sum_all())
    };
    same_bits(&moments, &vec![noise(3, &[23, 24])])
}

#[test]
fn a_stencil_in_a_loop_indexes_nothing_and_pads_once() -> Result<()> {
    let loss = |xs: &Vec<T>| {
        let step = |_, u: T| {
            let around = u.slice(s![2.., 1..-1])?
                + u.slice(s![..-2, 1..-1])?
                + u.slice(s![1..-1, 2..])?
                + u.slice(s![1..-1, ..-2])?;
            u.set_slice(s![1..-1, 1..-1], around * 0.25)
        };
        Ok(fori_loop(3, xs[0].clone(), step)?.square().sum_all())
    };
    let xs = vec![noise(0, &[30, 41])];
    same_bits(&loss, &xs)?;
    let plan = compile(value_and_grad(loss)).explain(&(xs,))?;
    assert!(
        !plan.contains("scatter") && !plan.contains("gather") && plan.matches("f64[32, 43] = ").count() == 1,
        "{plan}"
    );
    Ok(())
}

#[test]
fn a_bad_index_in_a_loop_is_named() {
    let walk = |table: &T, places: &Tensor<i64>| {
        Ok(scan(T::scalar(0.0), places, |total, place| Ok((total + table.get(place)?, ())))?.0)
    };
    let (table, places) = (noise(0, &[5]), Tensor::from([1, -5, 4, 17, 2]));
    assert_fails(compile(walk).call(&table, &places), &["17", "5"]);
    assert_fails(compile(value_and_grad(walk)).call(&table, &places), &["17", "5"]);
}
