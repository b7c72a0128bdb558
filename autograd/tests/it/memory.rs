//! What tapes and training loops hold. The pool's figures are the whole process's, so each test runs
//! again alone in a new one.

use std::process::Command;

use abaca_autograd::{
    Parameters, Result, Rng, Tensor, checkpoint, compile, fori_loop, free_memory, grad, jacobian, s,
    value_and_grad,
};
use abaca_storage::pool;

type F = Tensor<f32>;

fn alone(name: &str, test: impl FnOnce() -> Result<()>) -> Result<()> {
    const ALONE: &str = "ABACA_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("memory::{name}")])
        .env(ALONE, "")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    Ok(())
}

/// The most bytes of buffers that `work` adds.
fn peak<R>(work: impl FnOnce() -> Result<R>) -> Result<usize> {
    pool::reset_peak();
    let before = pool::statistics().live;
    work().map(|_| pool::statistics().peak - before)
}

#[test]
fn checkpoints_cut_a_long_loops_peak_twentyfold() -> Result<()> {
    alone("checkpoints_cut_a_long_loops_peak_twentyfold", || {
        let (x, steps) = (F::arange(1024)?, |count, y: &F| fori_loop(count, y.clone(), |_, y| Ok(y.sin())));
        let stretch = checkpoint(|y: &F| steps(100, y));
        let whole = peak(|| grad(|x: &F| Ok(steps(10_000, x)?.sum_all())).call(&x))?;
        let cut =
            peak(|| grad(|x: &F| Ok(fori_loop(100, x.clone(), |_, y| stretch.call(y))?.sum_all())).call(&x))?;
        assert!(whole >= 20 * cut, "{whole} and {cut}");
        Ok(())
    })
}

#[test]
fn a_tape_keeps_only_what_its_dual_reads() -> Result<()> {
    alone("a_tape_keeps_only_what_its_dual_reads", || {
        let (x, before) = (F::arange(1 << 18)?.tracked(), pool::statistics().live);
        let y = (0..10).fold(x.exp(), |y, _| -(&y * 2.0 + &x));
        // The exponential's result, and `y`.
        assert_eq!((pool::statistics().live - before) >> 20, 2);
        y.sum_all().backward().map(drop)
    })
}

#[test]
fn a_history_of_updates_costs_the_pages_that_they_touch() -> Result<()> {
    alone("a_history_of_updates_costs_the_pages_that_they_touch", || {
        let update = |x: F, i: usize| x.clone().set(i * 7919, x.get(i)?.sin());
        let x = F::zeros([10_000_000]).contiguous()?;
        assert!(
            peak(|| grad(|x: &F| Ok((0..500).try_fold(x.clone(), update)?.sum_all())).call(&x))?
                < 500 * 16_384
        );
        Ok(())
    })
}

#[test]
fn training_holds_no_more_as_it_goes() -> Result<()> {
    alone("training_holds_no_more_as_it_goes", || {
        let descend = |w: F, _| {
            Ok::<_, abaca_autograd::Error>(
                (&w - 0.1 * w.tanh().square().mean_all().backward()?.wrt(&w)?).tracked(),
            )
        };
        let w = (0..10).try_fold(F::arange(100)?.tracked(), descend)?;
        let live = pool::statistics().live;
        let _w = (0..3000).try_fold(w, descend)?;
        assert_eq!(pool::statistics().live, live);
        Ok(())
    })
}

#[test]
fn plans_share_one_packed_copy_of_a_captured_matrix() -> Result<()> {
    alone("plans_share_one_packed_copy_of_a_captured_matrix", || {
        // Other threads' small spare buffers count as live.
        abaca_storage::threads::set_limit(1);
        let weight = F::arange(1 << 18)?.reshape([512, 512])?.contiguous()?;
        let (layer, before) =
            (compile(|x: &F| x.matmul(&weight.transpose([1, 0])?)), pool::statistics().live);
        (1..=40).try_for_each(|rows| layer.call(F::ones([rows, 512])).map(drop))?;
        assert_eq!((pool::statistics().live - before) >> 20, 1);
        free_memory();
        assert_eq!(pool::statistics().live, before);
        Ok(())
    })
}

#[test]
fn the_spare_buffers_of_other_threads_are_freed_too() -> Result<()> {
    alone("the_spare_buffers_of_other_threads_are_freed_too", || {
        rayon::ThreadPoolBuilder::new().num_threads(3).build_global().unwrap();
        assert_eq!(abaca_storage::threads::available(), 3);
        rayon::broadcast(|_| drop(abaca_storage::Buffer::new(1 << 16)));
        assert_eq!(pool::statistics().live, 3 << 16);
        free_memory();
        // Each thread takes its broadcasts in order.
        rayon::broadcast(|_| ());
        assert_eq!((pool::statistics().live, pool::statistics().pooled), (0, 0));
        Ok(())
    })
}

#[test]
fn a_tall_jacobian_takes_about_its_own_size() -> Result<()> {
    alone("a_tall_jacobian_takes_about_its_own_size", || {
        let (times, mut found) = (F::arange(3001)?, None);
        let curve = |p: &F| Ok(&times * p.get(0)? + p.get(1)?);
        let bytes = peak(|| jacobian(curve).call(F::ones([3])).map(|jacobian| found = Some(jacobian)))?;
        assert!(bytes < 4 << 20, "{bytes}");
        assert_eq!(found, Some(F::stack(&[times, F::ones([3001]), F::zeros([3001])], 1)?));
        Ok(())
    })
}

#[test]
fn an_update_works_in_place_and_keeps_its_state_when_it_fails() -> Result<()> {
    alone("an_update_works_in_place_and_keeps_its_state_when_it_fails", || {
        let loss = |w: &Vec<F>, x: &F, label: &Tensor<i64>| {
            w.iter()
                .try_fold(x.clone(), |x, w| Ok::<_, abaca_autograd::Error>(x.matmul(w)?.tanh()))?
                .get((0, label))
        };
        let step = compile(|state: &(F, Vec<F>), x: &F, label: &Tensor<i64>| {
            // The count is overwritten before the label is read, unless the plan takes care.
            let count = &state.0 + 1.0;
            let (loss, gradient) = value_and_grad(loss).call(&state.1, x, label)?;
            Ok(((count, state.1.clone().accumulate(&gradient.scaled(-0.1)?)?), loss))
        });
        let weight = |seed| F::randn(&mut Rng::new(seed), [512, 512]) * 0.05;
        let (mut state, x) = ((F::arange(1000)?, vec![weight(0), weight(1), weight(2)]), F::ones([4, 512]));
        let expected = step.call(&state, &x, Tensor::scalar(3))?;
        assert_eq!((step.update(&mut state, &x, Tensor::scalar(3))?, &state), (expected.1, &expected.0));
        assert!(step.update(&mut state, &x, Tensor::scalar(512)).is_err());
        assert_eq!(state, expected.0);
        let places =
            |state: &(F, Vec<F>)| state.1.iter().map(|w| w.as_slice().unwrap().as_ptr()).collect::<Vec<_>>();
        let before = places(&state);
        let _ = step.update(&mut state, &x, Tensor::scalar(3))?;
        assert_eq!(places(&state), before);
        Ok(())
    })
}

#[test]
fn a_compiled_gradient_through_updates_keeps_one_version() -> Result<()> {
    alone("a_compiled_gradient_through_updates_keeps_one_version", || {
        let x = F::linspace(1.0, 2.0, 1 << 18)?;
        let step = |y: F, i: isize| {
            let next = y.slice(s![i - 1])?.sin();
            y.set(i, next)
        };
        let slope = grad(|x: &F| Ok((1..=1000).try_fold(x.clone(), step)?.sum_all()));
        let compiled = compile(&slope);
        let bytes = peak(|| compiled.call(&x))?;
        assert!(bytes < 6 << 20, "{bytes}");
        assert_eq!(compiled.call(&x)?, slope.call(&x)?);
        Ok(())
    })
}

#[test]
fn the_eager_gradient_of_attention_holds_no_square() -> Result<()> {
    alone("the_eager_gradient_of_attention_holds_no_square", || {
        const LEN: usize = 8192;
        let mask = Tensor::<i64>::arange(2 * LEN - 1)?.less(LEN as i64)?.windows(0, LEN, 1)?.flip([0])?;
        let x = Rng::new(0).normal::<f32>([LEN, 2])?;
        let gradient = grad(|x: &F| Ok(x.attention(x, x, Some(&mask), None)?.sum_all()));
        // A tape that comes again is planned.
        let bytes = peak(|| (0..3).try_for_each(|_| gradient.call(&x).map(drop)))?;
        // Each thread holds the scores of 32 queries twice, where a chain of a product has 256.
        let threads = rayon::current_num_threads().min(LEN / 256);
        assert!(bytes < (1 + threads) * 4 * 32 * LEN * size_of::<f32>(), "{bytes}");
        Ok(())
    })
}
