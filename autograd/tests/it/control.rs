//! Branches, loops, calls and sums.

use std::sync::atomic::{AtomicBool, Ordering};

use abaca_autograd::{
    Either, Maybe, Recorder, Result, Tensor, cancellable, check_gradient, checkpoint, compile, cond,
    fori_loop, grad, hessian, jacobian, scan, scan_reverse, switch, vjp, vmap, while_loop,
};
use abaca_program::{Equation, Primitive};

use crate::oracle::{T, assert_fails, assert_near, bits, check, check_at, noise};

fn grow(x: &T, rate: &T, limit: f64) -> Result<T> {
    while_loop(x.square() + 1.0, |y| y.sum_all().less(limit), |y| Ok(&y * 1.25 + (&y * rate).sin() * 0.1))
}

#[test]
fn branches() {
    for sign in [1.0, -1.0] {
        check_at(&[&[3], &[3]], |x| {
            cond(&(x[0].sum_all() * sign).greater(0.0)?, || Ok(x[0].sin() * &x[1]), || Ok(x[1].exp().tanh()))
        });
    }
    for index in [-4, 1, 2, 9] {
        check_at(&[&[3], &[3]], |x| {
            switch(&Tensor::scalar(index), 3, |arm| {
                Ok([x[0].sin().sin(), x[1].clone(), T::ones([3])][arm].clone())
            })
        });
    }
}

#[test]
fn scans() {
    let step = |w: &T, h: T, x: T| Ok(((w.matmul(&h)? + x).tanh(), h.square().sum_all()));
    check_at(&[&[2, 2], &[2], &[4, 2]], |x| Ok(scan(x[1].clone(), &x[2], |h, row| step(&x[0], h, row))?.0));
    check_at(&[&[2, 2], &[2], &[4, 2]], |x| {
        Ok(scan_reverse(x[1].clone(), &x[2], |h, row| step(&x[0].sin(), h, row))?.1)
    });
    check_at(&[&[2], &[0, 2]], |x| Ok(scan(x[0].clone(), &x[1], |h, row| Ok((h.sin() * row, ())))?.0));
    check_at(&[&[5]], |x| {
        fori_loop(4, x[0].clone(), |i, v| v.clone().set(&i + 1, v.get(&i)?.sin() * v.get(&i + 1)?))
    });
}

#[test]
fn carries_that_rotate_stay_fixed_or_start_constant() {
    check_at(&[&[2], &[2]], |x| {
        Ok(fori_loop(5, (x[0].clone(), T::ones([2]), T::ones([2]), x[1].clone()), |_, (a, b, c, d)| {
            Ok((c.sin() * &d, a, b, d))
        })?
        .1)
    });
}

#[test]
fn loops_whose_length_depends_on_the_data() {
    for limit in [0.0, 9.0] {
        check_at(&[&[2], &[2]], |x| grow(&x[0], &x[1], limit));
    }
}

#[test]
fn a_loop_has_a_third_derivative() -> Result<()> {
    check_gradient(|x: &T| grow(x, &x.cos(), 5.0), &noise(1, &[2]), 3)
}

#[test]
fn constructs_nest_in_each_other() {
    check_at(&[&[2], &[3, 2]], |x| {
        let step = |h: T, row: T| {
            cond(&row.sum_all().greater(0.0)?, || Ok(grow(&h, &row, 5.0)?.sin()), || Ok(&h * &x[0]))
        };
        Ok(scan(x[0].clone(), &x[1], |h, row| Ok((step(h, row)?, ())))?.0)
    });
    check_at(&[&[2]], |x| {
        let inner = checkpoint(|y: &T| fori_loop(2, y.clone(), |_, z| Ok(grow(&z, &x[0], 4.0)?.sin() + y)));
        Ok(while_loop(
            (Tensor::scalar(0), x[0].clone()),
            |(n, _)| n.less(2),
            |(n, y)| Ok((n + 1, inner.call(y)?)),
        )?
        .1)
    });
}

#[test]
fn deep_nests_keep_their_tapes_in_frames() {
    fn nest(depth: usize, x: &T, weight: &T) -> Result<T> {
        match depth {
            0 => Ok((x * weight).sin()),
            _ if depth.is_multiple_of(3) => {
                fori_loop(1 + depth % 2, x.cos(), |_, y| Ok(nest(depth - 1, &y, weight)?.tanh()))
            }
            _ => cond(
                &x.sum_all().less(100.0)?,
                || Ok(nest(depth - 1, &x.sin(), weight)?.exp()),
                || Ok(x.clone()),
            ),
        }
    }
    check_at(&[&[2], &[2]], |x| nest(7, &x[0], &x[1]));
}

#[test]
fn one_loop_tape_serves_two_pullbacks_under_a_derivative() -> Result<()> {
    let twice = |x: &T| {
        let (y, pullback) = vjp(|x| grow(x, x, 6.0), x)?;
        Ok(pullback.call(&y)? * pullback.call(x)?)
    };
    check_gradient(twice, &noise(2, &[2]), 2)?;
    let total = |x: &T| Ok(grow(x, x, 6.0)?.sum_all());
    check_gradient(|x| hessian(total).call(x), &noise(2, &[2]), 1)
}

#[test]
fn rows_take_their_own_arms_and_trip_counts() -> Result<()> {
    let x = T::from([[0.1, 0.2], [2.0, -3.0], [1.0, 0.5]]);
    let alone = x.unstack(0)?.iter().map(|row| grow(row, row, 9.0)).collect::<Result<Vec<_>>>()?;
    let batched = vmap(|row: &T| grow(row, row, 9.0));
    assert_eq!(bits(&batched.call(&x)?.unstack(0)?), bits(&alone));
    check(&[x.clone(), noise(3, &[2])], |x| vmap(|row: &T| grow(row, &x[1], 9.0)).call(&x[0]));
    assert_eq!(batched.call(T::zeros([0, 2]))?.shape(), [0, 2]);
    Ok(())
}

#[test]
fn each_rows_gradient_through_a_loop_stays_in_lanes() -> Result<()> {
    type Loss = fn(&T) -> Result<T>;
    let losses: [(Loss, bool); 4] = [
        (|x| Ok(grow(x, x, 9.0)?.sum_all()), true),
        (|x| Ok(fori_loop(3, x.clone(), |_, y| Ok(grow(&y, x, 5.0)?.sin()))?.sum_all()), true),
        (
            |x| {
                Ok(while_loop(
                    x.abs(),
                    |y| y.sum_all().less(40.0),
                    |y| Ok(grow(&y.sin(), x, 6.0)?.abs() + y),
                )?
                .sum_all())
            },
            true,
        ),
        (|x| cond(&x.sum_all().greater(0.0)?, || Ok(grow(x, x, 9.0)?.sum_all()), || Ok(x.sum_all())), false),
    ];
    let x = T::from([[0.1, 0.2], [2.0, -3.0], [1.0, 0.5], [20.0, 30.0], [0.3, -0.1], [0.7, 0.9], [1.5, 0.0]]);
    for (case, (loss, is_in_lanes)) in losses.into_iter().enumerate() {
        let curvature = |x: &T| grad(|x: &T| Ok(grad(loss).call(x)?.square().sum_all())).call(x);
        let alone = |f: &dyn Fn(&T) -> Result<T>| x.unstack(0)?.iter().map(f).collect::<Result<Vec<_>>>();
        let batched = compile(vmap(grad(loss)));
        assert_eq!(
            bits(&batched.call(&x)?.unstack(0)?),
            bits(&alone(&|row| grad(loss).call(row))?),
            "case {case}"
        );
        let mut recorder = Recorder::default();
        let _ = recorder.record_like(&x, |x| batched.call(x))?;
        let is_over_rows =
            |equation: &Equation| matches!(equation.primitive, Primitive::Scan { length: 7, .. });
        assert_ne!(
            recorder.finish()?.programs[0].equations().iter().any(is_over_rows),
            is_in_lanes,
            "case {case}"
        );
        let each = T::stack(&alone(&curvature)?, 0)?;
        assert_eq!(bits(&vmap(curvature).call(&x)?.unstack(0)?), bits(&each.unstack(0)?), "case {case}");
        assert_near(&grad(|x: &T| Ok(vmap(grad(loss)).call(x)?.square().sum_all())).call(&x)?, each);
    }
    Ok(())
}

#[test]
fn an_arm_that_a_row_does_not_take_leaks_no_nan() -> Result<()> {
    let (x, scale, table) = (T::from([4.0, -4.0, 9.0]), T::scalar(1.0), T::from([1.0, 1.0]));
    // A scalar is guarded, and so is a read of a table; a product with one needs a row to stand in.
    let weights: [fn(&T, &T) -> Result<T>; 3] =
        [|scale, _| Ok(scale.clone()), |_, table| table.get(1), |_, table| Ok(table.dot(table)? * 0.5)];
    for (weight, expected) in weights.into_iter().zip([[2.5, 0.0, 0.0], [0.0, 0.0, 2.5], [0.0, 2.5, 2.5]]) {
        let total = |(x, scale, table): &(T, T, T)| {
            Ok(vmap(|x: &T| cond(&x.greater(0.0)?, || Ok((x * weight(scale, table)?).sqrt()), || Ok(-x)))
                .call(x)?
                .sum_all())
        };
        let (dx, dscale, dtable) = grad(total).call((x.clone(), scale.clone(), table.clone()))?;
        assert_near(&dx, [0.25, -1.0, 1.0 / 6.0]);
        assert_near(&T::concatenate(&[dscale.flatten(), dtable], 0)?, expected);
    }
    Ok(())
}

#[test]
fn an_arm_that_a_row_does_not_take_neither_fails_nor_spins() -> Result<()> {
    let table = Tensor::from([10, 20]);
    let read = vmap(|i: &Tensor<i32>| cond(&i.less(2)?, || table.get(i), || Ok(Tensor::scalar(-1))));
    assert_eq!(read.call(Tensor::from([1, 7, 0]))?.to_vec()?, [20, -1, 10]);
    assert_fails(read.call(Tensor::from([1, -7])), &["-7", "2"]);
    let doubled = |n: &Tensor<i32>| while_loop(n.clone(), |n| n.less(9), |n| Ok(n * 2));
    let guarded = vmap(|n: &Tensor<i32>| cond(&n.greater(0)?, || doubled(n), || Ok(n.clone())));
    assert_eq!(guarded.call(Tensor::from([0, 3, 0, 1]))?.to_vec()?, [0, 12, 0, 16]);
    assert_eq!(guarded.call(Tensor::from([0, 0]))?.to_vec()?, [0, 0]);
    Ok(())
}

#[test]
fn only_the_arm_of_a_sum_that_ran_contributes() -> Result<()> {
    let through = |x: &T| {
        let sum = Either::choose(&x.greater(0.0)?, || Ok((x.square(), T::ones([2]) * x)), || Ok(x.log()))?;
        sum.case(|(square, pair)| Ok(square + pair.sum_all()), |log| Ok(log * 3.0))
    };
    assert_near(&vmap(grad(through)).call(T::from([-2.0, 0.0, 2.0]))?, [-2.0, 2.0, 1.5]);
    let first_positive = |xs: &T| {
        let step = |found: Maybe<T>, x: T| {
            found.case(|()| Maybe::when(&x.greater(0.0)?, || Ok(x.sqrt())), |_| Ok(found.clone()))
        };
        scan(Maybe::left((), &T::scalar(0.0)), xs, |found, x| Ok((step(found, x)?, ())))?
            .0
            .unwrap_or(T::scalar(0.0))
    };
    assert_near(&jacobian(first_positive).call(T::from([-1.0, 4.0, 9.0]))?, [0.0, 0.25, 0.0]);
    Ok(())
}

#[test]
fn misuse_is_named() {
    let (yes, x) = (Tensor::scalar(true), T::ones([2]));
    assert_fails(cond(&yes, || Ok(x.clone()), || Ok(x.sum_all())), &["cond", "f64[2]", "f64[]"]);
    assert_fails(cond(&yes, || Ok(Some(1)), || Ok(None)), &["cond", "Either"]);
    assert_fails(cond(&Tensor::from([true]), || Ok(()), || Ok(())), &["cond", "[1]"]);
    assert_fails(fori_loop(2, x.clone(), |_, x| Ok(&x * x.sum_all().item()?)), &["recorded", "while_loop"]);
    assert_fails(fori_loop(2, x.clone(), |_, x| x.tile([2])), &["scan", "f64[4]"]);
    assert_fails(scan((), &(x.clone(), T::ones([3])), |(), _| Ok(((), ()))), &["scan", "[2]", "[3]"]);
    let mut escaped = None;
    let _ = fori_loop(1, x, |_, x| Ok(escaped.insert(x).clone())).unwrap();
    assert_fails(escaped.unwrap().try_add(1.0), &["outlived"]);
    fn forever() -> Result<()> {
        cond(&Tensor::scalar(true), forever, || Ok(()))
    }
    assert_fails(forever(), &["nest more than"]);
}

#[test]
fn another_thread_can_cancel_an_endless_loop() -> Result<()> {
    let halve = |x: &T| while_loop(x.clone(), |y| y.greater(1.0), |y| Ok(y * 0.5));
    let (compiled, endless, flag) = (compile(halve), T::scalar(f64::INFINITY), AtomicBool::new(false));
    let rows = compile(|x: &T| scan((), x, |(), row| Ok(((), halve(&row)?))));
    let long = |x: &T| fori_loop(1 << 40, x.clone(), |_, y| Ok(y.sin()));
    std::thread::scope(|threads| {
        threads.spawn(|| flag.store(true, Ordering::Relaxed));
        cancellable(&flag, || {
            assert_fails(compiled.call(&endless), &["cancelled"]);
            assert_fails(rows.call(T::from([f64::INFINITY; 4096])), &["cancelled"]);
            assert_fails(halve(&endless), &["cancelled"]);
            assert_fails(long(&endless), &["cancelled"]);
            assert_fails(compile(long).call(&endless), &["cancelled"]);
        });
    });
    assert_near(&compiled.call(T::scalar(6.0))?, T::scalar(0.75));
    Ok(())
}
