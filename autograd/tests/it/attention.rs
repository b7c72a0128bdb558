//! Attention in blocks against its whole equations and against the plain formula.

use abaca_autograd::compiler::Plan;
use abaca_autograd::{
    AnyTensor, Float, Parameters, Recorded, Recorder, Result, Rng, Tensor, bf16, compile, jvp,
    value_and_grad, vmap,
};

use crate::oracle::{T, assert_fails, bits, noise};

type Three = (T, T, T);

fn operands(heads: usize, queries: usize, keys: usize) -> Three {
    (noise(1, &[2, heads, queries, 5]), noise(2, &[2, 1, keys, 5]), noise(3, &[2, 1, keys, 3]))
}

fn causal(queries: usize, keys: usize, seen_first: i64) -> Result<Tensor<bool>> {
    Tensor::<i64>::arange(keys)?.less(Tensor::<i64>::arange(queries)?.expand_dims(1)? + seen_first)
}

fn with_gradients(mix: impl Fn(&Three) -> Result<T>, x: &Three) -> Result<(T, Three)> {
    Ok((mix(x)?, value_and_grad(|x: &Three| Ok(mix(x)?.sin().sum_all())).call(x)?.1))
}

#[test]
fn blocks_have_the_bits_of_the_whole_equations() -> Result<()> {
    let lengths = Tensor::<i64>::arange(300)?.less(Tensor::from([40i64, 0]).reshape([2, 1, 1, 1])?)?;
    for (queries, mask) in
        [(300, Some(causal(300, 300, 1)?)), (270, Some(causal(270, 300, -3)?)), (3, Some(lengths)), (2, None)]
    {
        for probability in [0.0, 0.25] {
            let mix =
                |(q, k, v): &Three| q.attention(k, v, mask.as_ref(), Some((probability, &mut Rng::new(7))));
            let x = operands(2, queries, 300);
            let blocks = with_gradients(mix, &x)?;
            // `vmap` rewrites the equations, and so runs them whole.
            let one = (x.0.expand_dims(0)?, x.1.expand_dims(0)?, x.2.expand_dims(0)?);
            let (y, (q, k, v)) = vmap(|x: &Three| with_gradients(mix, x)).call(&one)?;
            assert_eq!(bits(&blocks), bits(&(y.get(0)?, (q.get(0)?, k.get(0)?, v.get(0)?))));
            let compiled = compile(|x: &Three| with_gradients(mix, x));
            assert_eq!(bits(&compiled.call(&x)?), bits(&blocks));
            assert!(compiled.explain(&(x.clone(),))?.contains("= attention"));
        }
    }
    Ok(())
}

#[test]
fn any_mask_and_any_strides_give_the_bits_of_the_whole_equations() -> Result<()> {
    let (queries, keys) = (420, 333);
    let whole = causal(queries, keys, 70)?;
    let hole = Tensor::<i64>::arange(keys)?.not_equal(97)?;
    let masks = [
        &whole & !causal(queries, keys, -50)?,
        &whole & &hole,
        whole.t().contiguous()?.t(),
        Tensor::stack(&[whole, causal(queries, keys, 400)?], 0)?,
    ];
    // Positions come before heads, as a projection leaves them.
    let [q, k, v] = [(1, queries), (2, keys), (3, keys)].map(|(seed, len)| noise(seed, &[1, len, 2, 5]));
    let x = (q.swapaxes(1, 2)?, k.swapaxes(1, 2)?, v.swapaxes(1, 2)?);
    for mask in &masks {
        let mix = |(q, k, v): &Three| q.attention(k, v, Some(mask), None);
        let (y, (q, k, v)) = vmap(|x: &Three| with_gradients(mix, x)).call(&x)?;
        let blocks = with_gradients(mix, &x)?;
        assert_eq!(bits(&blocks), bits(&(y, (q, k, v))));
    }
    Ok(())
}

fn drawn_passes<F: Float>(seed: u64) -> Result<()> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    for case in 0..24 {
        let queries = if case % 5 == 1 { rng.usize(257..600) } else { rng.usize(14..150) };
        let (depth, width) = (rng.usize(..20), rng.usize(1..20));
        let keys = if case % 8 == 0 { rng.usize(2049..2200) } else { rng.usize(129..600) };
        let shift = rng.i64(-40..keys as i64);
        let scattered = |shape: &[usize]| noise(case, shape).less(0.3);
        let mask = match case % 6 {
            0 => Some(causal(queries, keys, shift)?),
            1 => Some(causal(queries, keys, shift)? & !causal(queries, keys, shift - 50)?),
            2 => Some(causal(1, keys, shift)?),
            3 => Some(scattered(&[queries, keys])?),
            4 => Some(scattered(&[queries, 1])?),
            _ => None,
        };
        let [q, k, v] = [[queries, depth], [keys, depth], [keys, width]]
            .map(|[len, width]| (noise(rng.u64(..), &[1, 2, len, width]) * 3.0).astype::<F>());
        let mix = |(q, k, v): &(Tensor<F>, Tensor<F>, Tensor<F>)| q.attention(k, v, mask.as_ref(), None);
        let both = |x: &(Tensor<F>, Tensor<F>, Tensor<F>)| {
            let (q, k, v) = value_and_grad(|x: &_| Ok(mix(x)?.sin().sum_all())).call(x)?.1;
            Ok([mix(x)?, q, k, v].map(|y| y.astype::<f64>()))
        };
        let x = (q, k, v);
        let (blocks, whole) = (both(&x)?, vmap(both).call(&x)?);
        assert_eq!(bits(&blocks), bits(&whole), "case {case}");
    }
    Ok(())
}

#[test]
fn queries_in_lanes_have_the_bits_of_the_whole_equations() -> Result<()> {
    drawn_passes::<f32>(0)?;
    drawn_passes::<f64>(1)?;
    drawn_passes::<bf16>(2)
}

#[test]
fn both_modes_agree_with_the_plain_formula() -> Result<()> {
    for len in [6, 140] {
        let (x, mask) = (operands(3, len, len), causal(len, len, 1)?);
        let ours = |(q, k, v): &Three| q.attention(k, v, Some(&mask), None);
        let plain = |(q, k, v): &Three| {
            mask.select(q.matmul(&k.mt()?)? / 5f64.sqrt(), f64::NEG_INFINITY)?.softmax(-1)?.matmul(v)
        };
        let all = |mix: &dyn Fn(&Three) -> Result<T>| {
            let (y, (q, k, v)) = with_gradients(mix, &x)?;
            let second = with_gradients(|x| Ok(with_gradients(mix, x)?.1.1), &x)?.1.0;
            Result::<_>::Ok([y, q, k, v, second, jvp(|x: &Three| mix(x), &x, &x)?.1])
        };
        for (found, expected) in all(&ours)?.iter().zip(all(&plain)?) {
            assert!(found.allclose(&expected, 1e-10, 1e-12)?);
        }
    }
    Ok(())
}

#[test]
fn a_masked_key_adds_nothing_whatever_it_holds() -> Result<()> {
    for len in [8, 300] {
        let ((q, k, v), mask, last) = (operands(2, len, len), causal(len, len, 1)?, len - 1);
        let is_clean = Tensor::<i64>::arange(len)?.expand_dims(1)?.less(last as i64)?;
        let mix = |k: &T, v: &T| q.attention(k, v, Some(&mask), None);
        for spoiled in
            [mix(&is_clean.select(&k, f64::NAN)?, &v)?, mix(&k, &is_clean.select(&v, f64::INFINITY)?)?]
        {
            assert_eq!(bits(&spoiled.narrow(2, 0, last)?), bits(&mix(&k, &v)?.narrow(2, 0, last)?));
            assert!(spoiled.narrow(2, last, 1)?.to_vec()?.iter().all(|x| x.is_nan()));
        }
        let unseen = &mask & is_clean.t();
        let gradients = |k: T, v: T| {
            with_gradients(|(q, k, v)| q.attention(k, v, Some(&unseen), None), &(q.clone(), k, v))
        };
        let padded = gradients(is_clean.select(&k, f64::NAN)?, is_clean.select(&v, f64::NAN)?)?;
        assert_eq!(bits(&padded), bits(&gradients(k, v)?));
    }
    Ok(())
}

#[test]
fn attention_that_is_spelled_out_is_recognised() -> Result<()> {
    let x = (noise(1, &[520, 2, 3]), noise(2, &[520, 2, 3]), noise(3, &[520, 2, 4]));
    for (fill, is_found) in [(-1e35, true), (-20.0, false)] {
        let spelled = |(q, k, v): Three| {
            let scores = causal(520, 520, 0)?.select(T::einsum("qhw,khw->hqk", &[q, k])? * 0.5, fill)?;
            let powers = (&scores - scores.max_keepdims(-1)?.stop_gradient()).exp();
            let mixed = T::einsum("khw,hqk->qhw", &[v, &powers / powers.sum_keepdims(-1)?])?;
            Ok((mixed * noise(4, &[520, 2, 4])).sum_all())
        };
        let mut recorder = Recorder::default();
        let _ = recorder.record_like(&x, spelled)?;
        let Recorded { programs, captured } = recorder.finish()?;
        let (first, recognised) = (captured.len(), programs[0].with_attention()?);
        assert_eq!(recognised.to_string().contains("attention"), is_found);
        let arguments =
            captured.into_iter().chain(x.tensors()).map(AnyTensor::into_value).collect::<Result<Vec<_>>>()?;
        let [expected, found] = [&programs[0], &recognised].map(|program| {
            Plan::new(&abaca_program::value_and_grad(program, &[first, first + 1, first + 2])?)?
                .run(arguments.clone())
        });
        for (expected, found) in expected?.into_iter().zip(found?) {
            let [expected, found] = [expected, found].map(|value| AnyTensor::from(value).typed::<f64>());
            assert!(found?.allclose(&expected?, 1e-10, 1e-12)?);
        }
    }
    Ok(())
}

#[test]
fn operands_that_do_not_fit_are_named() {
    let (q, k, v) = operands(2, 3, 4);
    assert_fails(q.attention(&v, &v, None, None), &["attention", "[2, 1, 4, 3]"]);
    assert_fails(q.attention(&noise(0, &[5]), &v, None, None), &["attention", "[5]"]);
    assert_fails(q.attention(&k, &v, Some(&Tensor::from([true; 5])), None), &["mask", "[2, 2, 3, 4]"]);
    assert_fails(q.attention(&k, &v, None, Some((1.5, &mut Rng::new(0)))), &["1.5"]);
}
