//! Implicit derivatives, sparse matrices, and the modes of a Jacobian.

use abaca_autograd::{
    Csr, Result, Stop, Tensor, check_gradient, compile, conjugate_gradients, custom_linear_solve, custom_vjp,
    grad, hessian, jacobian, newton, scan, vmap,
};

use crate::oracle::{T, assert_fails, assert_near, check, check_at, noise};

const STOP: Stop = Stop { tolerance: 1e-14, most_steps: 200 };

fn definite(a: &T) -> Result<T> {
    Ok(a.matmul(&a.t())? / 4.0 + T::eye(a.extent(0)?)?)
}

/// The solver sees no derivative, so all come from the operator.
fn solve_blindly(a: &T, b: &T) -> Result<T> {
    let fixed = a.stop_gradient();
    custom_linear_solve(|x| a.matmul(x), b, |_, b| fixed.solve(b), |_, b| fixed.t().solve(b))
}

#[test]
fn linear_solvers_have_both_modes_on_every_executor() {
    check_at(&[&[3, 3], &[3]], |x| solve_blindly(&(&x[0] + T::eye(3)? * 4.0), &x[1]));
    check_at(&[&[4, 4], &[4]], |x| {
        definite(&x[0]).and_then(|a| conjugate_gradients(|v| a.matmul(v), &x[1], STOP))
    });
}

#[test]
fn a_linear_solve_has_no_last_order() -> Result<()> {
    let inverse = |a: &T| solve_blindly(&a.reshape([1, 1])?, &T::ones([1]))?.squeeze(0);
    assert_near(&grad(grad(grad(grad(grad(grad(inverse)))))).call(T::scalar(2.0))?, [720.0 / 128.0]);
    check_gradient(|a: &T| solve_blindly(&(a + T::eye(2)? * 3.0), &T::ones([2])), &noise(0, &[2, 2]), 3)
}

#[test]
fn roots_have_both_modes_on_every_executor() -> Result<()> {
    let root = |x: &[T]| newton(|y| Ok(y * 4.0 + x[0].matmul(&y.sin())? - &x[1]), &T::zeros([3]), STOP);
    check_at(&[&[3, 3], &[3]], root);
    let cube_root = |a: &T| newton(|y| Ok(y.powi(3)? - a), &T::scalar(1.0), STOP);
    assert_near(&grad(grad(grad(cube_root))).call(T::scalar(8.0))?, [10.0 / 27.0 / 256.0]);
    // A whole step would overshoot for ever.
    assert_near(&newton(|y| Ok(y.atan()), &T::scalar(5.0), STOP)?, [0.0]);
    Ok(())
}

#[test]
fn a_solver_that_does_not_converge_gives_nan() -> Result<()> {
    let (a, b) = (definite(&noise(0, &[9, 9]))?, noise(1, &[9]));
    assert!(conjugate_gradients(|v| a.matmul(v), &b, Stop { most_steps: 2, ..STOP })?.is_nan().all_true()?);
    assert!(
        conjugate_gradients(|v| Ok(v * f64::NAN), &b, Stop { most_steps: usize::MAX, ..STOP })?
            .is_nan()
            .all_true()?
    );
    assert_eq!(conjugate_gradients(|v| a.matmul(v), &b.zeros_like(), STOP)?, b.zeros_like());
    let roots = vmap(|c: &T| newton(|y| Ok(y * y + c), &T::scalar(0.7), STOP))
        .call(T::from([-4.0, 1.0]))?
        .to_vec()?;
    assert!(roots[0] == 2.0 && roots[1].is_nan(), "{roots:?}");
    assert_fails(conjugate_gradients(|v| v.narrow(0, 0, 2), &b, STOP), &["[9]", "[2]"]);
    assert_fails(newton(|y| Ok(y.sum_all()), &b, STOP), &["newton", "shape"]);
    Ok(())
}

#[test]
fn a_sparse_product_is_the_dense_one() -> Result<()> {
    let (rows, columns) = ([3, 0, 3, 1, 0, 3], [1, 2, 1, 0, 0, 2]);
    let matrix = |values: &T| Csr::from_triplets([5, 3], &rows, &columns, values);
    let (a, x, y) = (matrix(&T::from([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))?, noise(0, &[3, 2]), noise(1, &[5]));
    assert_eq!(
        (a.values().to_vec()?, a.row_starts()),
        (vec![5.0, 2.0, 4.0, 4.0, 6.0], &[0, 2, 3, 3, 5, 5][..])
    );
    assert_near(&compile(|a: &Csr<f64>, x: &T| a.matmul(x)).call(&a, &x)?, a.to_dense()?.matmul(&x)?);
    assert_near(&a.transposed_matmul(&y)?, y.matmul(&a.to_dense()?)?);
    check_at(&[&[6], &[3, 2]], |x| matrix(&x[0])?.matmul(&x[1]));
    assert_fails(a.matmul(&y), &["matmul", "[5, 3]", "[5]"]);
    assert_fails(Csr::from_triplets([3, 3], &rows, &columns, &T::ones([6])), &["(3, 1)", "[3, 3]"]);
    assert_eq!(Csr::from_triplets([5, 3], &[], &[], &T::zeros([0]))?.matmul(&x)?, T::zeros([5, 2]));
    Ok(())
}

#[test]
fn every_mode_of_a_jacobian_agrees() -> Result<()> {
    let path = |(a, b): &(T, T)| Ok(scan(a.clone(), &T::arange(9)?, |x, t| Ok(((&x * b + t).sin(), x)))?.1);
    let point = (noise(0, &[2]), T::scalar(0.7));
    let reverse = jacobian(path).reverse().call(&point)?;
    for other in [jacobian(path).call(&point)?, jacobian(path).forward().call(&point)?] {
        assert_eq!((other.0.shape(), other.1.shape()), (&[9, 2, 2][..], &[9, 2][..]));
        assert_near(&other.0, reverse.0.clone());
        assert_near(&other.1, reverse.1.clone());
    }
    check(&[noise(0, &[2])], |x| jacobian(|x: &T| x.outer(&x.sin())?.tile([2, 1])).call(&x[0]));
    Ok(())
}

#[test]
fn a_jacobian_keeps_reverse_mode_where_it_must() -> Result<()> {
    let clipped =
        custom_vjp(|x: &T| Ok(x * T::arange(5)?), |_, _, ct| (ct * T::arange(5)?).sum_all().minimum(2.0));
    assert_eq!(jacobian(clipped).call(T::scalar(1.0))?.to_vec()?, [0.0, 1.0, 2.0, 2.0, 2.0]);
    let branching = |x: &T| Ok(if x.item()? > 0.0 { x * T::arange(3)? } else { T::zeros([3]) });
    assert_eq!(jacobian(branching).call(T::scalar(1.0))?.to_vec()?, [0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn a_hessian_has_a_block_for_each_pair_of_tensors() -> Result<()> {
    let loss = |(w, b, _): &(T, T, Tensor<i32>)| Ok(w.square().sum_all() * b.powi(3)?);
    let blocks = hessian(loss).blocks().call((T::from([1.0, 2.0]), T::scalar(2.0), Tensor::from([7])))?;
    assert_eq!(blocks.keys().collect::<Vec<_>>(), ["0", "1"]);
    assert_eq!([&blocks["0"].0, &blocks["0"].1], [&(T::eye(2)? * 16.0), &T::from([24.0, 48.0])]);
    assert_eq!((&blocks["1"].0, blocks["1"].1.item()?), (&blocks["0"].1, 60.0));
    Ok(())
}
