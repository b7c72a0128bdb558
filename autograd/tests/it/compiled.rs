//! What `compile` promises beyond its results: sharing, recovery, reuse of memory, and constants.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abaca_autograd::combinators::foreign;
use abaca_autograd::compiler::Plan;
use abaca_autograd::{Jaxpr, Result, Rng, Tensor, compile, fori_loop, value_and_grad};
use rayon::prelude::*;

use crate::oracle::{T, assert_fails, bits, noise};

fn peak(plan: &str) -> usize {
    plan.rsplit("peak memory: ").next().and_then(|rest| rest.split(' ').next()?.parse().ok()).unwrap()
}

#[test]
fn threads_share_one_compiled_function_inside_a_pool_too() -> Result<()> {
    let loss = |x: &Tensor<f32>| Ok(x.softmax(1)?.square().sum_all());
    let inputs: Vec<_> =
        (0..12).map(|seed| Tensor::randn(&mut Rng::new(seed), [200 + seed as usize % 3, 300])).collect();
    let alone = inputs.iter().map(|x| value_and_grad(loss).call(x)).collect::<Result<Vec<_>>>()?;
    let shared = compile(value_and_grad(loss));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    assert_eq!(
        pool.install(|| inputs.par_iter().map(|x| shared.call(x)).collect::<Result<Vec<_>>>())?,
        alone
    );
    std::thread::scope(|scope| {
        for (x, want) in inputs.iter().zip(&alone) {
            scope.spawn(|| assert_eq!(shared.call(&*x).unwrap(), *want));
        }
    });
    Ok(())
}

#[test]
#[cfg(target_pointer_width = "64")]
fn an_update_reuses_the_states_memory_and_keeps_it_if_memory_runs_out() -> Result<()> {
    let step = compile(|x: &Tensor<f32>, y: &Tensor<f32>| {
        Ok((x + 1.0, y.reshape([-1, 1, 1])? * y.reshape([-1, 1])? + y))
    });
    let mut x = Tensor::<f32>::arange(1000)? + 0.0;
    let address = x.as_slice().unwrap().as_ptr();
    let _ = step.update(&mut x, Tensor::arange(2)?)?;
    assert!(
        step.update(&mut x, Tensor::arange(1 << 17)?).unwrap_err().to_string().contains("cannot allocate")
    );
    assert_eq!((x.as_slice().unwrap().as_ptr(), x), (address, Tensor::arange(1000)? + 1.0));
    Ok(())
}

#[test]
fn a_panic_in_a_closure_or_a_kernel_leaves_the_function_usable() -> Result<()> {
    let function = compile(|x: &Tensor<i32>| {
        assert!(x.size() > 1, "while recording");
        foreign("halve", &(x + 1), x, |x| Ok(x.into_vec()?.into_iter().map(|x| 12 / x).collect()))
    });
    for fatal in [Tensor::from([1]), Tensor::from([1, -1])] {
        assert!(catch_unwind(AssertUnwindSafe(|| function.call(&fatal))).is_err());
        assert_eq!(function.call(Tensor::from([1, 2]))?.to_vec()?, [6, 4]);
    }
    Ok(())
}

#[test]
fn an_argument_that_is_given_up_is_updated_in_place() -> Result<()> {
    let address = |x: &Tensor<f32>| x.as_slice().unwrap().as_ptr();
    let decay = compile(|x: &Tensor<f32>| Ok(x * 0.5 - x.mean_all()));
    let append = compile(|x: &Tensor<f32>| fori_loop(3, x.clone(), |i, x| x.set(i, 9.0)));
    let x = Tensor::from(vec![1.0; 100_000]);
    let (before, kept) = (address(&x), decay.call(&x)?);
    assert_ne!(address(&kept), before);
    let x = append.call(decay.call(x)?)?;
    assert_eq!((address(&x), &x.to_vec()?[2..4]), (before, &[9.0, -0.5][..]));
    Ok(())
}

#[test]
fn pairwise_terms_that_are_only_reduced_are_never_stored() -> Result<()> {
    let energy = |p: &Tensor<f32>| Ok(((p.expand_dims(1)? - p).square().sum([2])? + 0.01).rsqrt().sum_all());
    let plan = compile(value_and_grad(energy)).explain(&(Tensor::zeros([2000, 3]),))?;
    assert!(peak(&plan) < 200_000, "{plan}");
    Ok(())
}

#[test]
fn a_captured_matrix_is_laid_out_once() -> Result<()> {
    let weights = Tensor::<f32>::randn(&mut Rng::new(0), [40, 30]);
    let (layer, x) =
        (|x: &Tensor<f32>| x.matmul(&(&weights * 2.0).t()), Tensor::randn(&mut Rng::new(1), [2, 30]));
    let plan = compile(layer).explain(&(x.clone(),))?;
    assert!(plan.lines().count() == 2 && plan.contains("= dot arg0 const"), "{plan}");
    assert_eq!(compile(layer).call(&x)?, layer(&x)?);
    Ok(())
}

#[test]
fn a_plan_that_needs_more_memory_than_there_is_fails_cleanly() {
    let outer = compile(|x: &Tensor<f32>| {
        Ok((x.broadcast_to([1 << 20, 1 << 20, 1 << 20])? + Tensor::arange(1 << 20)?).cumsum(0)?.sum_all())
    });
    assert!(outer.call(Tensor::scalar(1.0)).is_err());
}

#[test]
fn a_long_count_is_right_without_being_kept() -> Result<()> {
    let shifted = compile(|x: &Tensor<i32>| Ok(Tensor::arange(300_007)? + x));
    assert_eq!(shifted.call(Tensor::scalar(5))?.to_vec()?, Vec::from_iter(5..300_012));
    Ok(())
}

#[test]
fn a_plan_runs_on_the_callers_memory() -> Result<()> {
    let text = "{ lambda ; a:f32[2]. let b:f32[2] = neg a; c:f32[2] = rev[dimensions=(0,)] b
        in (b, a, b, c, 5.0:f32[]) }";
    let plan = Plan::new(text.parse::<Jaxpr>().unwrap().program())?;
    let (x, mut all) = ([1f32, 2.0], [0f32; 9]);
    let mut results: Vec<_> = bytemuck::cast_slice_mut(&mut all).chunks_mut(8).collect();
    assert!(plan.run_into(&[bytemuck::bytes_of(&x[0])], &mut results).is_err());
    plan.run_into(&[bytemuck::bytes_of(&x)], &mut results)?;
    assert_eq!(all, [-1.0, -2.0, 1.0, 2.0, -1.0, -2.0, -2.0, -1.0, 5.0]);
    Ok(())
}

#[test]
fn a_search_down_columns_is_not_cut_into_narrow_blocks() -> Result<()> {
    let best = |x: &Tensor<f32>| Ok(x.argmax(0)?.astype::<i32>());
    let (x, compiled) = (Tensor::randn(&mut Rng::new(0), [300, 2048]), compile(best));
    let plan = compiled.explain(&(x.clone(),))?;
    assert!(plan.contains("blocks of 512 rows"), "{plan}");
    assert_eq!(compiled.call(&x)?, best(&x)?);
    Ok(())
}

#[test]
fn division_by_a_constant_is_a_multiplication_with_the_same_results() -> Result<()> {
    macro_rules! check {
        ($($t:ty),*) => {$(
            let edges = [<$t>::MIN, <$t>::MIN + 1, <$t>::MAX / 2, <$t>::MAX / 2 + 1, <$t>::MAX - 1, <$t>::MAX];
            for divisor in [1, 2, 3, 7, 10, 64, 641, -1, -2, -7i64].map(|number| number as $t).into_iter().chain(edges) {
                let word = |i: u64| i.wrapping_mul(0x9e37_79b9_7f4a_7c15) as $t;
                let beside = |i: u64| word(i).checked_div(divisor).unwrap_or(0).wrapping_mul(divisor);
                let numbers = (0..300).flat_map(|i| [word(i), beside(i), beside(i).wrapping_sub(1)]).chain(edges);
                let x: Vec<$t> = numbers.collect();
                let quotient = |x: &$t| if divisor == 0 { !0 } else { x.wrapping_div(divisor) };
                let remainder = |x: &$t| if divisor == 0 { *x } else { x.wrapping_rem(divisor) };
                let both = move |x: &Tensor<$t>| Result::<_>::Ok((x / divisor, x % divisor));
                let compiled = compile(both);
                // One element takes the general registers, and many the vectors.
                for part in [&x[..], &x[4..5], &x[x.len() - 6..][..1], &x[x.len() - 1..]] {
                    let expected = (part.iter().map(quotient).collect(), part.iter().map(remainder).collect());
                    let part = Tensor::from(part.to_vec());
                    assert_eq!([&both(&part)?, &compiled.call(&part)?], [&expected; 2], "by {divisor}");
                }
                assert_eq!(compiled.explain(&(Tensor::from(x),))?.rsplit("\nplan").next().unwrap().contains("div"), divisor == 0);
            }
        )*};
    }
    check!(i8, u8, i16, u16, i32, u32, i64, u64);
    Ok(())
}

#[test]
fn an_update_writes_a_few_elements_in_place_and_takes_them_back_on_an_error() -> Result<()> {
    let step = compile(|table: &T, rows: &Tensor<i64>, read: &Tensor<i64>| {
        let table = table.clone().set(rows, noise(2, &[3, 8]))?;
        let row = table.get(read)?;
        let checked = foreign("check", &row, &row, |row: T| {
            Ok(if row == noise(1, &[1000, 8]).get(0)? { panic!() } else { row })
        })?;
        Ok((table, checked))
    });
    let address = |table: &T| Ok::<_, abaca_autograd::Error>(table.as_any().array()?.bytes()?.as_ptr());
    let (mut table, old) = (noise(1, &[1000, 8]), noise(1, &[1000, 8]));
    let before = address(&table)?;
    for (rows, read) in [([5, 7, 5], 1000), ([5, 7, 1000], 5)] {
        assert_fails(step.update(&mut table, Tensor::from(rows), Tensor::scalar(read)), &["index 1000"]);
        assert_eq!((bits(&table), address(&table)?), (bits(&old), before));
    }
    let fatal = || step.update(&mut table, Tensor::from([5, 6, 7]), Tensor::scalar(0));
    assert!(catch_unwind(AssertUnwindSafe(fatal)).is_err());
    assert_eq!(bits(&table), bits(&old));
    let row = step.update(&mut table, Tensor::from([5, 7, -1]), Tensor::scalar(7))?;
    assert_eq!((row, address(&table)?), (noise(2, &[3, 8]).get(1)?, before));
    assert_eq!(table, old.set(Tensor::from([5, 7, -1]), noise(2, &[3, 8]))?);
    Ok(())
}

#[test]
fn a_captured_matrix_in_panels_gives_the_eager_bits() -> Result<()> {
    let (plain, turned) = (noise(1, &[300, 96]), noise(1, &[96, 300]));
    // A transposed one is copied only for a single row.
    for (rows, is_turned, has_panels) in
        [(9, false, true), (400, false, true), (1, true, true), (9, true, false)]
    {
        let weights = || if is_turned { turned.t() } else { plain.clone() };
        let loss = value_and_grad(|x: &T| Ok(x.matmul(&weights())?.sin().sum_all()));
        let (x, compiled) = (noise(2, &[rows, 300]), compile(|x: &T| loss.call(x)));
        assert_eq!(bits(&compiled.call(&x)?), bits(&loss.call(&x)?));
        assert_eq!(compiled.explain(&(x,))?.contains(", 3, 32] = dot"), has_panels, "{rows} rows");
    }
    Ok(())
}

#[test]
fn wide_sums_across_blocks_and_factorisations_keep_their_bits_on_many_threads() -> Result<()> {
    let (x, a) = (noise(1, &[1003, 333]), noise(2, &[330, 330]));
    let sums = compile(|x: &T| Ok((x.sin().exp().sum(0)?, x.sin().max(0)?)));
    let work = || -> Result<_> {
        let gram = a.matmul(&a.t())?;
        let factors = (gram.cholesky()?, a.solve(&gram)?, a.qr()?, gram.eigh()?, a.svd()?);
        Ok(bits(&(sums.call(&x)?, factors)))
    };
    let expected = abaca_storage::threads::with_limit(1, work)?;
    assert_eq!(bits(&sums.call(&x)?), bits(&(x.sin().exp().sum(0)?, x.sin().max(0)?)));
    for threads in [5, 16, 64] {
        assert!(abaca_storage::threads::simulate(threads, work).0? == expected, "{threads}");
    }
    assert!(rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap().install(work)? == expected);
    Ok(())
}

#[test]
fn a_plan_can_still_overwrite_an_argument_after_runs_that_kept_it() -> Result<()> {
    let table = noise(0, &[40, 30]).transpose([1, 0])?;
    let step = compile(|x: &T| Ok(x + table.exp()));
    let x = noise(1, &[30, 40]);
    let (want, address) = (step.call(&x)?, x.as_slice().unwrap().as_ptr());
    let found = step.call(x)?;
    assert_eq!((found.as_slice().unwrap().as_ptr(), bits(&found), step.misses()), (address, bits(&want), 1));
    Ok(())
}

#[test]
fn a_stencil_copies_its_array_once_and_writes_its_result_in_place() -> Result<()> {
    let x = noise(1, &[70, 90]);
    let periodic = |x: &T| Ok(x.roll(1, 0)? + x.roll(-1, 0)? + x.roll(2, 1)?.roll(1, 0)?);
    let padded = |x: &T| (x.narrow(0, 1, 69)? - x.narrow(0, 0, 69)?).pad([(1, 0), (2, 2)], 1.0);
    let [rolls, pads] = [compile(periodic).explain(&(x.clone(),))?, compile(padded).explain(&(x.clone(),))?];
    assert!(rolls.lines().count() == 3 && rolls.contains("[72, 92] = assemble"), "{rolls}");
    assert!(pads.lines().count() == 2 && pads.contains("map(sub assemble)"), "{pads}");
    assert_eq!(bits(&compile(periodic).call(&x)?), bits(&periodic(&x)?));
    assert_eq!(bits(&compile(padded).call(&x)?), bits(&padded(&x)?));
    Ok(())
}

#[test]
fn a_profile_times_the_steps_of_a_loop() -> Result<()> {
    let sorted = |x: &T| fori_loop(3, x.clone(), |_, x: T| x.matmul(&x)?.sort(0));
    let table = compile(sorted).profile(&(noise(1, &[60, 60]),))?;
    let micros = |step: &str| -> f64 {
        let line = table.lines().find(|line| line.contains(step)).expect(step);
        line.split("µs").next().unwrap().trim().parse().expect(line)
    };
    assert!(micros("= scan") + 0.2 >= micros("= dot") + micros("= sort"), "{table}");
    Ok(())
}

#[test]
fn rows_overwrite_what_their_last_loop_prefetches() -> Result<()> {
    let scores = |x: &Tensor<f32>, w: &Tensor<f32>| {
        let y = x.matmul(&w.t())?.square();
        let scaled = (&y / y.sum([1])?.expand_dims(1)?).tanh();
        scaled.matmul(w)
    };
    let plan = compile(scores).explain(&(Tensor::zeros([200, 64]), Tensor::zeros([4000, 64])))?;
    assert!(peak(&plan) < 200 * 4000 * 4 * 5 / 4, "{plan}");
    Ok(())
}
