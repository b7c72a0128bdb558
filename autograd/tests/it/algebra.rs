//! Factorisations and solves: residuals on hard matrices, derivatives, and bad input.

use abaca_autograd::{
    Error, Float, Indices, MatrixNorm, Result, Tensor, Triangle, compile, cond, fori_loop, grad, scan, vmap,
};

use crate::oracle::{T, assert_fails, assert_near, bits, check, noise};

/// Plain, ill-conditioned, graded both ways, clustered, of low rank, all ones, zero, and near overflow and underflow.
fn hard_matrices(m: usize, n: usize, range: f64) -> Result<Vec<T>> {
    let (k, plain) = (m.min(n), noise((m * n) as u64, &[m, n]));
    let (left, right) = (noise(1, &[m, k]).qr()?.0, noise(2, &[n, k]).qr()?.0);
    let with_values = |values: T| (&left * values).matmul(&right.t());
    let falling = |len: usize, to: f64| Result::<_>::Ok(T::linspace(0.0, to.ln(), len)?.exp());
    let graded = &plain * falling(n, 1.0 / range.sqrt())? * falling(m, 1.0 / range.sqrt())?.expand_dims(1)?;
    Ok(vec![
        with_values(falling(k, 1e-15)?)?,
        with_values(T::arange(k)? * 1e-15 + 1.0)?,
        with_values(T::arange(k)?.less(2.0)?.astype())?,
        graded.flip([0, 1])?,
        graded,
        T::ones([m, n]),
        T::zeros([m, n]),
        &plain * range,
        &plain / range,
        plain,
    ])
}

/// Asserts that two matrices differ by a few roundings of the second's norm, for each root of their side.
#[track_caller]
fn assert_rounded<F: Float>(found: Result<Tensor<F>>, expected: &Tensor<F>, what: &str) {
    let (found, expected) = (found.unwrap().astype::<f64>(), expected.astype::<f64>());
    let epsilon = if size_of::<F>() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    let largest = expected.abs().max_all().unwrap().maximum(f64::MIN_POSITIVE).unwrap();
    let norm = |x: T| (x / &largest).square().sum_all().sqrt().item().unwrap();
    let side = *expected.shape().iter().max().unwrap() as f64;
    let (error, scale) = (norm(found - &expected), norm(expected));
    assert!(error <= 4.0 * side.sqrt() * epsilon * scale, "{what}: {error:e} of {scale:e}");
}

#[test]
fn qr_adds_no_errors_of_noise_but_keeps_small_rows() -> Result<()> {
    for (n, value) in [(40, 1.0), (80, 1.0), (120, 0.37), (120, 1.0), (300, 0.37)] {
        let a = Tensor::<f32>::full([n, n], value);
        let (q, r) = a.qr()?;
        let (q, r, a, identity) = (q.astype::<f64>(), r.astype::<f64>(), a.astype::<f64>(), T::eye(n)?);
        for (found, expected) in [(q.matmul(&r)?, a), (q.t().matmul(&q)?, identity)] {
            let error =
                ((found - &expected).square().sum_all() / expected.square().sum_all()).sqrt().item()?;
            // LAPACK's errors are 3 ε at 120 rows, and over 100 ε at 300.
            assert!(error < 6.0 * f64::from(f32::EPSILON), "{error:e} at {n} rows of {value}");
        }
    }
    let r = Tensor::from([[1.0f32, 1.0], [0.0, 3e-30], [0.0, 4e-30]]).qr()?.1.to_vec()?;
    assert!((r[3] / -5e-30 - 1.0).abs() < 1e-6, "{r:?}");
    Ok(())
}

fn residuals<F: Float>(range: f64) -> Result<()> {
    for (m, n) in [
        (1, 1),
        (2, 2),
        (3, 3),
        (4, 4),
        (6, 6),
        (12, 6),
        (5, 2),
        (2, 7),
        (12, 11),
        (17, 17),
        (40, 33),
        (33, 70),
        (150, 150),
    ] {
        for (kind, a) in hard_matrices(m, n, range)?.iter().enumerate() {
            let (a, identity) = (a.astype::<F>(), Tensor::<F>::eye(m.min(n))?);
            let what = |name: &str| format!("{name} of kind {kind}, {m} by {n}");
            let (rows, l, u) = a.lu()?;
            assert_rounded(l.matmul(&u), &a.get(&rows)?, &what("lu"));
            assert!(l.abs().less_equal(1.0)?.all_true()?);

            let (q, r) = a.qr()?;
            assert_rounded(q.matmul(&r), &a, &what("qr"));
            assert_rounded(q.t().matmul(&q), &identity, &what("q"));
            assert_eq!(r.triu(0)?.narrow(1, 0, m.min(n))?, r.narrow(1, 0, m.min(n))?);

            let (u, s, vt) = a.svd()?;
            assert_rounded((&u * &s).matmul(&vt), &a, &what("svd"));
            assert_rounded(u.t().matmul(&u), &identity, &what("u"));
            assert_rounded(vt.matmul(&vt.t()), &identity, &what("v"));
            assert_eq!(bits(&[s.abs().sort(0)?.flip(0)?, a.svdvals()?]), bits(&[s.clone(), s]));
            if m == n {
                let symmetric = &a + a.t();
                let (w, v) = symmetric.eigh()?;
                assert_rounded((&v * &w).matmul(&v.t()), &symmetric, &what("eigh"));
                assert_rounded(v.t().matmul(&v), &identity, &what("eigenvectors"));
                assert_eq!([w.sort(0)?, symmetric.eigvalsh()?], [w.clone(), w]);
            }
        }
    }
    Ok(())
}

#[test]
fn factors_of_hard_matrices_multiply_back_in_f64() -> Result<()> {
    residuals::<f64>(1e290)
}

#[test]
fn factors_of_hard_matrices_multiply_back_in_f32() -> Result<()> {
    residuals::<f32>(1e28)
}

fn definite(a: &T) -> Result<T> {
    Ok(a.matmul(&a.mt()?)? / a.extent(-1)? as f64 + T::eye(a.extent(-2)?)?)
}

/// A well-conditioned matrix that needs pivots.
fn regular(a: &T) -> Result<T> {
    (definite(a)? + a.triu(0)? / a.extent(-1)? as f64).flip(-2)
}

#[test]
fn solutions_multiply_back_at_every_depth_of_recursion() -> Result<()> {
    for (n, columns) in [(1, 1), (4, 3), (16, 45), (17, 1), (33, 8), (100, 37), (300, 2)] {
        let (x, b) = (noise(0, &[n, n]), noise(1, &[n, columns]));
        let (spd, a) = (definite(&x)?, regular(&x)?);
        let l = spd.cholesky()?;
        assert_rounded(l.matmul(&l.t()), &spd, "cholesky");
        assert_eq!(l.tril(0)?, l);
        assert_rounded(spd.matmul(&l.cho_solve(&b)?), &b, "cho_solve");
        assert_rounded(a.matmul(&a.solve(&b)?), &b, "solve");
        assert_rounded(a.matmul(&a.inv()?), &T::eye(n)?, "inv");
        let (full, identity) = ((&l + l.t()).flip([0, 1])?, T::eye(n)?);
        for (triangle, read) in [
            (Triangle::Lower, full.tril(0)?),
            (Triangle::Upper, full.triu(0)?),
            (Triangle::UnitLower, full.tril(-1)? + &identity),
            (Triangle::UnitUpper, full.triu(1)? + &identity),
        ] {
            assert_rounded(read.matmul(&full.solve_triangular(&b, triangle)?), &b, "solve_triangular");
        }
        assert_near(&spd.slogdet()?.1, l.diagonal()?.log().sum_all() * 2.0);
    }
    Ok(())
}

fn joined(parts: &[T]) -> Result<T> {
    T::concatenate(&parts.iter().map(T::flatten).collect::<Vec<_>>(), 0)
}

#[test]
fn solves_have_both_modes_on_every_executor() {
    let xs = [noise(0, &[2, 3, 3]), noise(1, &[3, 2])];
    check(&xs, |x| definite(&x[0])?.cholesky()?.cho_solve(&x[1]));
    check(&xs, |x| regular(&x[0])?.solve(&x[1]));
    check(&xs, |x| definite(&x[0])?.solve_triangular(&x[1], Triangle::UnitUpper));
    check(&xs[..1], |x| joined(&[regular(&x[0])?.inv()?, x[0].det()?, regular(&x[0])?.slogdet()?.1]));
    check(&xs[..1], |x| Ok((&x[0] * 2.5).expm()? * 0.01));
}

#[test]
fn factors_have_both_modes_on_every_executor() {
    for shape in [[3, 3], [4, 2], [2, 4]] {
        let xs = [noise(3, &shape), noise(4, &shape[..1])];
        check(&xs[..1], |x| x[0].lu().and_then(|(_, l, u)| joined(&[l, u])));
        check(&xs[..1], |x| x[0].qr().and_then(|(q, r)| joined(&[q, r])));
        check(&xs[..1], |x| x[0].svd().and_then(|(u, s, vt)| joined(&[u, s, vt, x[0].svdvals()?])));
        check(&xs, |x| joined(&[x[0].pinv()?, x[0].lstsq(&x[1])?]));
    }
    check(&[noise(5, &[2, 3, 3])], |x| x[0].eigh().and_then(|(w, v)| joined(&[w, v, x[0].eigvalsh()?])));
}

#[test]
fn functions_of_values_have_gradients_where_they_repeat() -> Result<()> {
    let identity = T::eye(3)?;
    assert_near(&grad(|a: &T| Ok(a.eigh()?.0.square().sum_all())).call(&identity)?, &identity * 2.0);
    assert_near(&grad(|a: &T| Ok(a.svd()?.1.square().sum_all())).call(T::zeros([3, 2]))?, T::zeros([3, 2]));
    assert_near(&grad(|a: &T| a.matrix_norm(MatrixNorm::Nuclear)).call(&identity)?, identity.clone());
    assert_near(&grad(|a: &T| a.pinv()?.trace()).call(&identity)?, -&identity);
    let batch = T::from([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 2.0], [3.0, 4.0]], [[0.0; 2]; 2]]);
    let cofactors = [4.0, -2.0, -2.0, 1.0, 4.0, -3.0, -2.0, 1.0, 0.0, 0.0, 0.0, 0.0];
    assert_near(&grad(|a: &T| Ok(a.det()?.sum_all())).call(batch)?, cofactors);
    Ok(())
}

#[test]
fn an_exponential_is_that_of_the_eigenvalues() -> Result<()> {
    for scale in [0.0, 0.3, 9.0] {
        let a = (definite(&noise(0, &[6, 6]))? - 1.0) * scale;
        let (w, v) = a.eigh()?;
        let expected = (&v * w.exp()).matmul(&v.t())?;
        assert!(a.expm()?.allclose(&expected, 0.0, expected.abs().max_all()?.item()? * 1e-13)?);
    }
    Ok(())
}

#[test]
fn a_bad_pivot_names_its_matrix() -> Result<()> {
    let batch = T::eye(40)?.broadcast_to([2, 3, 40, 40])?.set((1, 2, 35, 35), 0.0)?;
    let b = T::ones([40]);
    assert_fails(batch.cholesky(), &["cholesky", "[1, 2]", "not positive definite", "35"]);
    assert_fails(batch.solve(&b), &["[1, 2]", "singular"]);
    assert_fails(compile(|a: &T| a.inv()).call(&batch), &["[1, 2]", "singular"]);
    assert!(
        matches!(batch.solve_triangular(&b, Triangle::Upper), Err(Error::Singular { matrix, .. }) if matrix == [1, 2])
    );
    for (x, flag) in [batch.cholesky_or_nan()?, batch.solve_or_nan(&b)?, batch.inv_or_nan()?] {
        assert_eq!(flag.to_vec()?, [true, true, true, true, true, false]);
        assert!(x.get((1, 2))?.is_nan().all_true()?);
    }
    // A row that takes the other arm raises no error.
    let guarded = |a: &T| cond(&a.get((35, 35))?.greater(0.0)?, || a.cholesky(), || Ok(a.clone()));
    assert_eq!(vmap(guarded).call(batch.get(1)?)?, batch.get(1)?);
    assert_fails(T::ones([2, 3]).cholesky(), &["cholesky", "[2, 3]", "square"]);
    assert_fails(T::ones([2, 2]).solve(&b), &["[2, 2]", "[40]"]);
    assert_fails(Tensor::<abaca_autograd::f16>::eye(2)?.inv(), &["f32 or f64"]);
    Ok(())
}

#[test]
fn a_matrix_that_is_not_finite_gives_no_plausible_number() -> Result<()> {
    for (bad, place) in
        [f64::NAN, f64::INFINITY].into_iter().flat_map(|bad| (0..9).map(move |place| (bad, place)))
    {
        let a = T::eye(3)?.flatten().set(place.at(), bad)?.reshape([3, 3])?;
        assert!(a.cholesky().is_err() && a.inv().is_err(), "{a}");
        for result in [a.qr()?.1, a.eigvalsh()?, a.svdvals()?, a.det()?, a.slogdet()?.1, a.pinv()?, a.expm()?]
        {
            assert!((!result.is_finite()).all_true()?, "{a} gives {result}");
        }
    }
    Ok(())
}

#[test]
fn empty_matrices_have_empty_factors() -> Result<()> {
    let none = T::zeros([2, 0, 0]);
    assert_eq!([none.cholesky()?, none.inv()?, none.eigh()?.1, none.expm()?], [(); 4].map(|()| none.clone()));
    assert_eq!(none.det()?.to_vec()?, [1.0; 2]);
    for shape in [[3, 0], [0, 3]] {
        let a = T::zeros(shape);
        assert_eq!([a.qr()?.0.size(), a.svd()?.0.size(), a.lu()?.1.size(), a.pinv()?.size()], [0; 4]);
    }
    Ok(())
}

#[test]
fn a_kalman_filter_solves_inside_its_loop() {
    check(&[noise(0, &[2, 2]) * 0.5, noise(1, &[6, 2])], |x| {
        let step = |(mean, spread): (T, T), seen: T| {
            let (mean, spread) = (x[0].matmul(&mean)?, x[0].matmul(&spread)?.matmul(&x[0].t())? + T::eye(2)?);
            let gain = (&spread + T::eye(2)?).cholesky()?.cho_solve(&spread)?.t();
            let mean = &mean + gain.matmul(&(seen - &mean))?;
            Ok(((mean.clone(), &spread - gain.matmul(&spread)?), mean))
        };
        Ok(scan((T::zeros([2]), T::eye(2)?), &x[1], step)?.1)
    });
}

/// Each factor or solution of some matrices.
fn small_results(a: &T) -> Result<Vec<T>> {
    let ((rows, l, u), square) = (a.lu()?, a.narrow(-1, 0, a.extent(-2)?)?);
    let mut results = vec![rows.astype(), l, u, definite(a)?.cholesky()?, square.cholesky_or_nan()?.0];
    for (triangle, columns) in
        [(Triangle::Lower, 1), (Triangle::UnitUpper, 2), (Triangle::Upper, a.extent(-1)?)]
    {
        results.push(square.solve_triangular_or_nan(&a.narrow(-1, 0, columns)?, triangle)?.0);
    }
    results.extend(<[T; 2]>::from(a.mt()?.qr()?));
    results.extend(<[T; 3]>::from(a.svd()?));
    Ok([results, square.eigh().map(|(w, v)| vec![w, v])?].concat())
}

#[test]
fn a_matrix_has_the_same_bits_alone_in_lanes_and_in_a_loop() -> Result<()> {
    for (n, count) in [(1, 3), (2, 35), (3, 9), (4, 17), (6, 5), (9, 19), (24, 6), (31, 3)] {
        // Whole numbers make ties, zeros and singular matrices.
        let batch = T::concatenate(&[noise(0, &[count, n, n + 1]), noise(1, &[count, n, n + 1]).round()], 0)?;
        let together = small_results(&batch)?;
        for (number, a) in batch.unstack(0)?.iter().enumerate() {
            let own = together.iter().map(|all| all.get(number)).collect::<Result<Vec<_>>>()?;
            assert_eq!(bits(&small_results(a)?), bits(&own), "side {n}");
        }
        assert_eq!(bits(&small_results(&batch.mt()?.contiguous()?.mt()?)?), bits(&together), "side {n}");
        if n <= 4 {
            let step = |sum: T, a: T| {
                small_results(&(a + &sum * 0.0)).map(|mut all| (sum + 1.0, Vec::from_iter(all.drain(..10))))
            };
            let looped = compile(|batch: &T| Ok(scan(T::scalar(0.0), batch, step)?.1)).call(&batch)?;
            assert_eq!(bits(&looped), bits(&small_results(&(&batch + 0.0))?[..10].to_vec()), "side {n}");
        }
    }
    Ok(())
}

#[test]
fn a_loop_reports_a_bad_pivot() {
    let shrinking = |steps: usize, last: fn(&T) -> Result<T>| {
        let step = move |_, (a, _): (T, T)| Ok((&a - T::from([0.0, 1.0]).diag()?, last(&a)?));
        compile(|a: &T| fori_loop(steps, (a.clone(), a.clone()), step)).call(T::eye(2)? * 3.0)
    };
    assert!(shrinking(3, T::cholesky).is_ok() && shrinking(3, T::inv).is_ok());
    assert_fails(shrinking(4, T::cholesky), &["cholesky", "not positive definite", "pivot 1"]);
    assert_fails(shrinking(4, T::inv), &["solve", "singular", "pivot 1"]);
}

#[test]
fn a_tridiagonal_solve_is_the_dense_one() -> Result<()> {
    for n in [1, 2, 3, 50] {
        let (below, diagonal, above, b) =
            (noise(0, &[n - 1]), noise(1, &[2, n]), noise(2, &[n - 1]), noise(3, &[n, 3]));
        let off = below.diag()?.pad([(1, 0), (0, 1)], 0.0)? + above.diag()?.pad([(0, 1), (1, 0)], 0.0)?;
        let dense = diagonal.expand_dims(1)? * T::eye(n)? + off;
        assert!(diagonal.solve_tridiagonal(&below, &above, &b)?.allclose(&dense.solve(&b)?, 1e-10, 1e-12)?);
    }
    let xs = [noise(1, &[4]), noise(2, &[3]), noise(3, &[3]) + 2.0, noise(4, &[4])];
    check(&xs, |x| (&x[0] + 1.5).solve_tridiagonal(&(&x[1] * 3.0), &x[2], &x[3]));
    let (band, diagonals) = (T::ones([1]), T::from([[2.0, 1.0], [1.0, 1.0]]));
    assert_fails(diagonals.solve_tridiagonal(&band, &band, &T::ones([2])), &["[1]", "singular"]);
    assert_fails(diagonals.solve_tridiagonal(&diagonals, &band, &T::ones([2])), &["bands", "[2, 2]"]);
    Ok(())
}
