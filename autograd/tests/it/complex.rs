//! Complex tensors and Fourier transforms.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use abaca_autograd::{Complex, Float, Result, Tensor, Triangle, compile, grad, s};

use crate::oracle::{T, assert_fails, assert_near, bits, check, check_at, noise};

type C = Complex<f64>;

fn complex_noise(seed: u64, shape: &[usize]) -> C {
    C::new(noise(seed, shape), noise(seed + 100, shape)).unwrap()
}

/// The length of a difference, as a share of the second's.
fn distance<F: Float>(found: &Complex<F>, expected: &C) -> Result<f64> {
    assert_eq!(found.shape(), expected.shape());
    let length = |z: &C| z.abs().square().sum_all().sqrt().item();
    Ok(length(&(found.astype::<f64>() - expected))? / length(expected)?.max(f64::MIN_POSITIVE))
}

#[track_caller]
fn assert_close(found: Result<C>, expected: &C, what: &str) {
    let distance = distance(&found.unwrap(), expected).unwrap();
    assert!(distance < 1e-14, "{what}: {distance:e}");
}

/// Some terms of the transform of a vector, by its definition.
fn by_definition(x: &C, terms: &[usize]) -> Result<C> {
    let n = x.shape()[0];
    let angles = T::from_fn([terms.len(), n], |i| (terms[i / n] * (i % n) % n) as f64 / n as f64 * -TAU)?;
    (C::from_polar(1.0, angles)? * x).sum(1)
}

const LENGTHS: [usize; 12] = [64, 67, 122, 360, 1024, 1025, 1031, 2048, 3721, 4096, 4100, 30_030];

#[test]
fn transforms_of_every_kind_of_length_are_their_definitions() -> Result<()> {
    for n in (1..=36).chain(LENGTHS) {
        let (x, terms) = (complex_noise(n as u64, &[n]), Vec::from_iter((0..n).step_by(1 + n / 23)));
        let (expected, what) = (by_definition(&x, &terms)?, format!("length {n}"));
        let picked = Tensor::from_fn([terms.len()], |i| terms[i] as i64)?;
        assert!(distance(&x.fft(0)?.get(&picked)?, &expected)? < 8.0 * f64::EPSILON, "{what}");
        assert!(
            distance(&x.astype::<f32>().fft(0)?.get(&picked)?, &expected)? < 4.0 * f64::from(f32::EPSILON),
            "{what}"
        );
        assert_close(x.fft(0)?.ifft(0), &x, &what);
        assert_close(x.real().rfft(0), &C::from(x.real()).fft(0)?.narrow(0, 0, n / 2 + 1)?, &what);
        assert_close(x.real().rfft(0)?.irfft(0, n).map(C::from), &x.real().into(), &what);
    }
    Ok(())
}

#[test]
fn a_sequence_has_the_same_bits_alone_and_in_any_layout() -> Result<()> {
    same_bits_alone::<f32>().and_then(|()| same_bits_alone::<f64>())
}

fn same_bits_alone<F: Float>() -> Result<()> {
    let split = [90, 126, 384, 488, 675, 1000, 1024, 4096].map(|n| (n, 17));
    for (n, count) in
        [(6, 37), (40, 3), (67, 5), (256, 19), (512, 2), (1200, 3), (1080, 21)].into_iter().chain(split)
    {
        let rows = complex_noise(0, &[count, n]).astype::<F>();
        let columns = rows.mt()?.map_parts(Tensor::contiguous)?;
        let all = |z: &Complex<F>, axis: isize| -> Result<_> {
            let half = z.real().rfft(axis)?;
            Ok([z.fft(axis)?, half.irfft(axis, n)?.into(), half])
        };
        let (together, across, mirrored) = (all(&rows, 1)?, all(&columns, 0)?, all(&rows.flip(0)?, 1)?);
        for (kind, together) in together.iter().enumerate() {
            assert_eq!(bits(&across[kind].mt()?), bits(together), "length {n}");
            assert_eq!(bits(&mirrored[kind].flip(0)?), bits(together), "length {n}");
            for last in [rows.get(count - 1)?, columns.mt()?.get(count - 1)?] {
                assert_eq!(bits(&all(&last, 0)?[kind]), bits(&together.get(count - 1)?), "length {n}");
            }
        }
    }
    Ok(())
}

#[test]
fn transforms_over_several_axes_are_one_after_another() -> Result<()> {
    let z = complex_noise(0, &[5, 3, 12]).slice(s![.., .., ..;2])?;
    assert_close(z.fft([0, 2]), &z.fft(0)?.fft(2)?, "fft");
    assert_close(z.real().rfft([2, 0]), &z.real().rfft(0)?.fft(2)?, "rfft");
    assert_close(z.real().rfft([1, 2, 0])?.irfft([1, 2, 0], 5).map(C::from), &z.real().into(), "irfft");
    assert_eq!(z.narrow(0, 0, 0)?.fft(1)?.shape(), [0, 3, 6]);
    assert_fails(z.narrow(0, 0, 0)?.fft(0), &["fft", "empty"]);
    assert_fails(z.fft([0, -3]), &["fft"]);
    assert_fails(z.irfft(0, 3), &["irfft", "2 terms"]);
    assert_fails(z.astype::<abaca_autograd::f16>().fft(0), &["f32 or f64"]);
    Ok(())
}

/// [`check_at`] for a function of one complex tensor.
#[track_caller]
fn check_complex(shape: &[usize], function: impl Fn(&C) -> Result<Vec<C>>) {
    check_at(&[shape, shape], |x| {
        let results = function(&C::new(&x[0], &x[1])?)?;
        T::concatenate(&results.iter().map(|z| z.interleaved().flatten()).collect::<Vec<_>>(), 0)
    });
}

#[test]
fn transforms_have_both_modes_on_every_executor() {
    for n in [4, 5, 67] {
        check_complex(&[2, n], |z| {
            let filtered = (z.real().rfft([0, 1])? * z.narrow(1, 0, n / 2 + 1)?).irfft([0, 1], n)?;
            Ok(vec![z.fft(1)?.powi(2)?.ifft([0, 1])? / n as f64, filtered.into()])
        });
    }
}

#[test]
fn elementary_functions_have_both_modes_on_every_executor() {
    let functions: [fn(&C) -> C; 18] = [
        C::sign,
        C::sqrt,
        C::exp,
        C::expm1,
        C::log,
        C::log1p,
        C::sin,
        C::cos,
        C::tan,
        C::sinh,
        C::cosh,
        C::tanh,
        C::asin,
        C::acos,
        C::atan,
        C::asinh,
        C::acosh,
        C::atanh,
    ];
    for function in functions {
        check_complex(&[5], |z| Ok(vec![function(z)]));
    }
    check_complex(&[2, 3], |z| {
        Ok(vec![z / z.flip(1)?.conj(), z.pow(z.get(0)?)?, z.abs().into(), z.prod(1)?, z.cumprod(0)?])
    });
}

#[test]
fn functions_keep_their_digits_and_their_branches() -> Result<()> {
    let z = |re: f64, im: f64| C::new(re, im).unwrap();
    let parts = |z: C| z.to_vec().unwrap()[0];
    assert_eq!(
        [z(3e300, 4e300), z(3e-310, 4e-310), z(f64::NAN, f64::INFINITY)].map(|z| z.abs().item().unwrap()),
        [3e300f64.hypot(4e300), 5e-310, f64::INFINITY]
    );
    assert_eq!(
        [z(-4.0, 0.0), z(-4.0, -0.0), z(0.0, 0.0)].map(|z| parts(z.sqrt())),
        [[0.0, 2.0], [0.0, -2.0], [0.0; 2]]
    );
    assert_eq!([z(-1.0, 0.0), z(-1.0, -0.0)].map(|z| parts(z.log())), [[0.0, PI], [0.0, -PI]]);
    assert_eq!(parts(z(1e300, 1e300) / z(1e300, -1e300)), [0.0, 1.0]);
    assert_eq!([z(1e-20, 1e-30).log1p(), z(1e-20, 1e-30).expm1()].map(parts), [[1e-20, 1e-30]; 2]);
    assert_eq!(
        [z(800.0, 1.0).tanh(), z(800.0, 0.0).exp(), z(0.0, 0.0).pow(2.0)?].map(parts),
        [[1.0, 0.0], [f64::INFINITY, 0.0], [0.0; 2]]
    );
    assert_near(&z(2.0, -0.0).asin().interleaved(), [FRAC_PI_2, -(2f64.acosh())]);
    assert_eq!(grad(|z: &C| Ok(z.abs())).call(z(0.0, 0.0))?, z(0.0, 0.0));
    assert_fails(z(1.0, 0.0).broadcast_to([2])?.try_mul(T::ones([3])), &["mul", "[2]", "[3]"]);
    Ok(())
}

#[test]
fn factors_of_complex_matrices_multiply_back() -> Result<()> {
    for (m, n) in [(1, 1), (3, 3), (7, 4), (4, 7), (40, 40)] {
        let (plain, k) = (complex_noise(1, &[m, n]), m.min(n));
        let low_rank = plain.narrow(1, 0, 1)?.matmul(&plain.narrow(0, 0, 1)?)?;
        for a in [&plain * 1e-150, low_rank, T::ones([m, n]).into(), plain] {
            let (identity, what) = (&T::eye(k)?.into(), &format!("{m} by {n}"));
            let ((rows, l, u), (q, r), (left, values, right)) = (a.lu()?, a.qr()?, a.svd()?);
            assert_close(l.matmul(&u), &a.get(&rows)?, what);
            assert_close(q.matmul(&r), &a, what);
            assert_close(q.adjoint()?.matmul(&q), identity, what);
            assert_close((&left * &values).matmul(&right), &a, what);
            assert_close(left.adjoint()?.matmul(&left), identity, what);
            assert_close(right.matmul(&right.adjoint()?), identity, what);
            assert_eq!(a.svdvals()?, values);
            if m == n {
                let (hermitian, (w, v)) = (&a + a.adjoint()?, (&a * 2.0).eigh()?);
                assert_close((&v * w).matmul(&v.adjoint()?), &hermitian, what);
                assert_close(v.adjoint()?.matmul(&v), identity, what);
                assert_near(&v.real().max(0)?, v.abs().max(0)?);
            }
        }
    }
    Ok(())
}

fn definite(a: &C) -> Result<C> {
    Ok(a.matmul(&a.adjoint()?)? / a.shape()[a.shape().len() - 1] as f64
        + T::eye(a.shape()[a.shape().len() - 2])?)
}

#[test]
fn complex_solutions_multiply_back() -> Result<()> {
    for n in [1, 5, 37] {
        let (x, b) = (complex_noise(0, &[n, n]), complex_noise(1, &[n, 3]));
        let (positive, a) = (definite(&x)?, (definite(&x)? + &x / n as f64).flip(0)?);
        let l = positive.cholesky()?;
        assert_close(l.matmul(&l.adjoint()?), &positive, "cholesky");
        assert_close(positive.matmul(&l.cho_solve(&b)?), &b, "cho_solve");
        assert_close(a.matmul(&a.solve(&b)?), &b, "solve");
        assert_near(&positive.slogdet()?.1, l.diagonal()?.real().log().sum_all() * 2.0);
    }
    let singular = C::stack(&[T::eye(2)?.into(), C::new(T::ones([2, 2]), 1.0)?], 0)?;
    assert_fails(singular.inv(), &["[1]", "singular", "pivot 1"]);
    assert_fails(compile(|a: &C| (-a).cholesky()).call(&singular), &["[0]", "not positive definite"]);
    Ok(())
}

#[test]
fn complex_factors_have_both_modes_on_every_executor() {
    for shape in [[3, 3], [3, 2], [2, 3]] {
        check_complex(&shape, |z| z.lu().map(|(_, l, u)| vec![l, u]));
        check_complex(&shape, |z| z.qr().map(|(q, r)| vec![q, r]));
        check_complex(&shape, |z| z.svd().map(|(u, s, vh)| vec![u, s.into(), vh]));
    }
    check_complex(&[2, 3, 3], |z| z.eigh().map(|(w, v)| vec![w.into(), v]));
    check_complex(&[3, 3], |z| Ok(vec![z.eigvalsh()?.into(), z.svdvals()?.into()]));
    check_complex(&[3, 3], |z| {
        Ok(vec![definite(z)?.cholesky()?, z.det()?, (z + T::eye(3)? * 4.0).solve(z)?])
    });
    check(&[noise(0, &[2, 2])], |x| {
        Ok(C::new(&x[0], 2.0)?.solve_triangular(&x[0].clone().into(), Triangle::Upper)?.abs())
    });
}

#[test]
fn complex_values_are_the_same_without_their_vectors() -> Result<()> {
    for n in [4, 13, 40] {
        let z = complex_noise(0, &[2, n, n]);
        assert_eq!(bits(&(z.eigvalsh()?, z.svdvals()?)), bits(&(z.eigh()?.0, z.svd()?.1)), "{n}");
    }
    Ok(())
}
