//! What tapes and training loops hold. The pool's figures are the whole process's, so each test runs
//! again alone in a new one.

use std::process::Command;

use abaca_autograd::{Result, Tensor, checkpoint, fori_loop, grad};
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
