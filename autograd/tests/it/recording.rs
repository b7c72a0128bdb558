//! Recordings beside other threads' work, and what escapes from them.

use std::cell::RefCell;
use std::sync::LazyLock;

use abaca_autograd::combinators::generate;
use abaca_autograd::{
    Error, Result, Rng, Tensor, checkpoint, compile, cond, fori_loop, grad, hvp, scan, vmap, while_loop,
};
use rayon::prelude::*;

use crate::oracle::{T, bits, noise};

fn on_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

/// Runs `job` while this thread records something else, as rayon does with a job that it steals.
fn stolen<R>(job: impl FnOnce() -> R) -> R {
    let (mut job, mut result) = (Some(job), None);
    let run = RefCell::new(|| result = job.take().map(|job| job()));
    let host = compile(|x: &T| {
        run.borrow_mut()();
        Ok(x + 1.0)
    });
    assert_eq!(host.call(T::scalar(1.0)).unwrap().item().unwrap(), 2.0);
    drop(host);
    result.unwrap()
}

#[test]
fn a_stolen_job_gives_what_it_gives_alone() -> Result<()> {
    let shared = noise(1, &[4]).tracked();
    let job = || -> Result<Vec<T>> {
        let mut state = noise(2, &[4]);
        state += 1.0;
        let read = T::scalar(state.sum_all().item()?);
        let own = state.clone().tracked();
        let gradients = (&own * &shared).sin().sum_all().backward()?;
        let looped = |x: &T| Ok(fori_loop(3, x.clone(), |_, y| Ok(y.tanh() * x))?.sum_all());
        let by_shared = shared.exp().sum_all().backward()?.wrt(&shared)?;
        assert!(shared.exp().is_tracked() && !shared.stop_gradient().is_tracked());
        let noise = Rng::new(3).normal([2])?;
        Ok(vec![
            read,
            gradients.wrt(&own)?,
            gradients.wrt(&shared)?,
            by_shared,
            compile(grad(looped)).call(&state)?,
            state,
            noise,
        ])
    };
    assert_eq!(bits(&stolen(job)?), bits(&job()?));
    Ok(())
}

#[test]
fn a_stolen_part_of_a_derivative_stays_on_its_tape() -> Result<()> {
    let whole = |x: &T| Ok((x.sin() * x).sum_all());
    let in_part = |x: &T| Ok((stolen(|| x.sin()) * x).sum_all());
    let x = noise(1, &[5]);
    assert_eq!(bits(&grad(in_part).call(&x)?), bits(&grad(whole).call(&x)?));
    assert_eq!(bits(&compile(grad(in_part)).call(&x)?), bits(&grad(whole).call(&x)?));
    Ok(())
}

#[test]
fn a_long_deferred_chain_is_computed_and_dropped_without_recursion() -> Result<()> {
    let chain = || stolen(|| (0..50_000).fold(T::scalar(0.0), |sum, _| sum + 1.0));
    drop(chain());
    assert_eq!(chain().item()?, 50_000.0);
    Ok(())
}

#[test]
fn jobs_that_compile_beside_eager_ones_all_succeed() {
    let job = |number: usize| {
        let x = T::full([8], number as f64);
        if number % 2 == 1 {
            return (x + 1.0).sum_all().item();
        }
        let spread = |x: &T| {
            let parts: Vec<_> = (0..16).into_par_iter().map(|_| x / 16.0).collect();
            Ok(parts.iter().fold(T::ones([8]), |sum, part| sum + part).sum_all())
        };
        compile(spread).call(x)?.item()
    };
    let results: Vec<_> = on_threads(4, || (0..400).into_par_iter().map(job).collect());
    assert!(results.iter().enumerate().all(|(number, result)| *result == Ok(8.0 * (number + 1) as f64)));
}

#[test]
fn threads_inside_a_loops_body_give_one_gradient() -> Result<()> {
    let loss = |w: &Vec<T>| {
        let (total, _) = scan(noise(9, &[3]), &noise(8, &[5, 3]), |state, x| {
            let terms: Vec<_> =
                w.par_iter().map(|part| (part * &w[0]).sin() * &x + part.exp() * &state).collect();
            Ok((terms.iter().fold(state.clone(), |sum, term| sum + term * 0.01).tanh(), ()))
        })?;
        Ok(total.sum_all())
    };
    let w: Vec<_> = (0..12).map(|seed| noise(seed, &[3])).collect();
    let derivatives = || Ok::<_, Error>(bits(&(grad(loss).call(&w)?, hvp(loss, &w, &w)?)));
    let alone = on_threads(1, derivatives)?;
    // From outside the pool, every part runs on a thread that is not recording.
    assert_eq!(derivatives()?, alone);
    (0..10).try_for_each(|_| on_threads(4, derivatives).map(|found| assert_eq!(found, alone)))
}

#[test]
fn what_another_thread_tapes_in_an_untaken_arm_adds_nothing() -> Result<()> {
    let w = Tensor::from([[-1.0, 2.0]]).tracked();
    let root = || {
        Ok(std::thread::scope(|s| s.spawn(|| w.sqrt().matmul(&w.transpose([1, 0])?)).join().unwrap())?
            .sum_all())
    };
    let y = cond(&Tensor::scalar(false), root, || Ok(w.sum_all()))?;
    assert_eq!(y.backward()?.wrt(&w)?.to_vec()?, [1.0, 1.0]);
    Ok(())
}

#[test]
fn a_lazy_tensor_that_is_first_used_in_a_recording_stays_usable() -> Result<()> {
    static TABLE: LazyLock<T> = LazyLock::new(|| T::arange(3).unwrap() * 2.0);
    let scaled = || compile(|x: &T| Ok(x * &*TABLE)).call(T::ones([3]))?.to_vec();
    assert_eq!([scaled()?, TABLE.to_vec()?, scaled()?], [[0.0, 2.0, 4.0]; 3]);
    Ok(())
}

#[test]
fn a_symbol_that_outlives_its_function_is_an_error() -> Result<()> {
    let leaked = RefCell::new(None);
    let _ = compile(|x: &T| Ok(leaked.borrow_mut().insert(x.sin()).clone())).call(T::ones([2]))?;
    let leaked = leaked.take().unwrap();
    assert_eq!(leaked.try_add(1.0).unwrap_err(), Error::Escaped);
    assert_eq!(leaked.to_vec().unwrap_err(), Error::Recording);
    Ok(())
}

#[test]
#[should_panic(expected = "no elements while a function is being recorded")]
fn comparing_a_symbol_panics() {
    let _ = vmap(|x: &T| Ok(if *x == T::scalar(1.0) { x * 10.0 } else { x * 20.0 })).call(T::ones([2]));
}

#[test]
fn a_function_that_runs_many_times_cannot_borrow_a_generator() {
    let rng = RefCell::new(Rng::new(0));
    let noisy = |x: &T| Ok(x + rng.borrow_mut().normal::<f64>([])?);
    let (zero, rows) = (T::scalar(0.0), T::zeros([3]));
    let results = [
        scan(zero.clone(), &rows, |sum, _| Ok((noisy(&sum)?, ()))).map(|(sum, ())| sum),
        while_loop(zero.clone(), |x| x.less(9.0), |x| noisy(&x)),
        fori_loop(3, zero.clone(), |i, x| cond(&i.less(2)?, || noisy(&x), || Ok(x.clone()))),
        fori_loop(3, zero.clone(), |_, x| Ok(x + rng.borrow_mut().fork().normal::<f64>([])?)),
        vmap(noisy).call(&rows),
        compile(noisy).call(&zero),
        rows.delay().map(|x| noisy(&x)).and_then(|array| array.compute()),
        generate([3], |_| noisy(&zero)).and_then(|array| array.compute()),
        compile(|rng: &Rng| {
            let mut rng = rng.clone();
            fori_loop(3, T::scalar(0.0), |_, x| Ok(x + rng.normal::<f64>([])?))
        })
        .call(Rng::new(0)),
    ];
    for (case, result) in results.into_iter().enumerate() {
        assert!(matches!(result, Err(Error::BorrowedGenerator { .. })), "case {case}: {result:?}");
    }
}

/// Runs `work` on another thread, as rayon may.
fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn a_borrowed_generator_is_refused_on_whatever_thread_it_is_used() -> Result<()> {
    let (mut rng, zero, weight) = (Rng::new(0), T::scalar(0.0), T::scalar(2.0).tracked());
    let double = compile(|x: &T| Ok(x * 2.0));
    type Noise<'a> = &'a dyn Fn(&mut Rng) -> Result<T>;
    let cases: [Noise<'_>; 6] = [
        &|rng| elsewhere(|| rng.normal([])),
        &|rng| elsewhere(|| Ok(rng.fork().normal::<f64>([])? * &weight)),
        &|rng| rng.normal::<f64>([]).map(|noise| elsewhere(|| &noise * 2.0)),
        &|rng| rng.normal::<f64>([]).and_then(|noise| elsewhere(|| double.call(&noise))),
        &|rng| cond(&Tensor::scalar(true), || elsewhere(|| rng.normal([])), || Ok(T::scalar(0.0))),
        &|rng| rng.normal::<f64>([]).and_then(|noise| elsewhere(|| noise.item()).map(|_| noise)),
    ];
    for (case, noise) in cases.into_iter().enumerate() {
        let result = fori_loop(3, zero.clone(), |_, x| Ok(x + noise(&mut rng)?));
        assert!(matches!(result, Err(Error::BorrowedGenerator { .. })), "case {case}: {result:?}");
    }

    // A number that was drawn before the loop, or that the loop does not use, is no fault.
    let (mut again, before) = (rng.clone(), stolen(|| rng.normal::<f64>([]))?);
    let mut unused = None;
    let total = fori_loop(2, zero, |_, x| {
        unused = Some(elsewhere(|| rng.normal::<f64>([]))?);
        Ok(x + elsewhere(|| &before * 0.5))
    })?;
    assert_eq!([total, unused.unwrap()], [again.normal([])?, again.normal([])?]);
    Ok(())
}

#[test]
fn a_loop_cannot_read_a_borrowed_draw_on_any_thread() {
    let is_refused = |rng: &mut Rng| {
        let walk = fori_loop(3, T::scalar(0.0), |_, x| Ok(x + rng.normal::<f64>([])?.item()?));
        matches!(walk, Err(Error::BorrowedGenerator { .. }))
    };
    let mut generators: Vec<_> = (0..200).map(Rng::new).collect();
    assert!(is_refused(&mut generators[0]));
    for threads in [1, 4] {
        assert!(on_threads(threads, || generators.par_iter_mut().all(is_refused)));
    }
    // A long task, with another waiting behind it, whose loops hold loops.
    let nested = |rng: &mut Rng| {
        let step = |_, x: T| Ok(fori_loop(2, x, |_, y| Ok(y + 1.0))? + rng.normal::<f64>([])?.item()?);
        matches!(fori_loop(3, T::scalar(0.0), step), Err(Error::BorrowedGenerator { .. }))
    };
    assert!(on_threads(1, || rayon::join(|| (0..2000).all(|_| nested(&mut generators[0])), || ()).0));
}

#[test]
fn a_job_that_runs_while_a_loop_waits_can_read_its_own_draws() {
    let draw = |rng: &mut Rng| rng.normal::<f64>([])?.item();
    let wait = || {
        let step = |_, x: T| {
            while rayon::yield_now() == Some(rayon::Yield::Executed) {}
            Ok(x + 1.0)
        };
        fori_loop(3, T::scalar(0.0), step)?.item()
    };
    let expected: Vec<_> = (0..200).map(|seed| (Ok(3.0), draw(&mut Rng::new(seed)))).collect();
    for threads in [1, 4] {
        let mut generators: Vec<_> = (0..200).map(Rng::new).collect();
        let both = |rng: &mut Rng| {
            // An earlier loop's mark lies under the job.
            fori_loop(1, T::scalar(0.0), |_, x| Ok(x)).map(drop).unwrap();
            rayon::join(wait, || draw(rng))
        };
        assert_eq!(on_threads(threads, || generators.par_iter_mut().map(both).collect::<Vec<_>>()), expected);
    }
}

#[test]
fn a_generator_serves_as_state_and_in_a_function_that_runs_once() -> Result<()> {
    let expected = |rng: &mut Rng| [(); 3].map(|()| rng.normal::<f64>([]).unwrap().item().unwrap());
    let (_, drawn) = scan(Rng::new(0), &T::zeros([3]), |mut rng, _| {
        let number = cond(&Tensor::scalar(true), || rng.normal::<f64>([]), || Ok(T::scalar(0.0)))?;
        Ok((rng, number))
    })?;
    assert_eq!(drawn.to_vec()?, expected(&mut Rng::new(0)));

    let rng = RefCell::new(Rng::new(0));
    let draw = checkpoint(|x: &T| Ok(x + rng.borrow_mut().normal::<f64>([])?));
    let numbers = [(); 3].map(|()| draw.call(T::scalar(0.0)).unwrap().item().unwrap());
    assert_eq!(numbers, expected(&mut Rng::new(0)));
    Ok(())
}

#[test]
fn a_compiled_call_is_replayed_while_another_thread_records_and_passes_a_borrowed_draw_on() {
    let (double, mut rng) = (compile(|x: &T| Ok(x * 2.0)), Rng::new(0));
    for is_used in [false, true] {
        let outcome = fori_loop(2, T::scalar(1.0), |_, x: T| {
            let drawn =
                std::thread::scope(|scope| scope.spawn(|| double.call(rng.normal::<f64>([])?)).join());
            Ok(if is_used { x + drawn.unwrap()? } else { x })
        });
        assert_eq!(matches!(outcome, Err(Error::BorrowedGenerator { .. })), is_used, "{outcome:?}");
    }
    assert_eq!(double.misses(), 1);
}
