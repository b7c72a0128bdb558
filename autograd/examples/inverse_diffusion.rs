//! Recovers a plate's conductivity from its temperatures. Each loss solves `-∇·(k ∇u) = f` with a sparse matrix and conjugate
//! gradients, and its gradient takes one more solve, whatever the number of iterations.

use std::f64::consts::PI;

use abaca_autograd::{Csr, Result, Stop, Tensor, compile, conjugate_gradients, value_and_grad};

type T = Tensor<f64>;

/// The logarithm of the conductivity is a sum of this many cosines along each side.
const MODES: usize = 3;

/// The matrix that takes the temperatures of a square of cells to their differences across each face. The outside is at zero.
fn differences(side: usize) -> Result<Csr<f64>> {
    let (mut faces, mut cells, faces_each_way) = (Vec::new(), Vec::new(), side * (side + 1));
    for (row, column) in (0..side * side).map(|cell| (cell / side, cell % side)) {
        let (west, north) = (row * (side + 1) + column, faces_each_way + row * side + column);
        faces.extend([west, west + 1, north, north + side]);
        cells.extend([row * side + column; 4]);
    }
    Csr::from_triplets(
        [2 * faces_each_way, side * side],
        &faces,
        &cells,
        &T::from([1.0, -1.0]).tile([2 * side * side])?,
    )
}

/// The conductivity at each face.
fn conductivity(weights: &T, side: usize) -> Result<T> {
    let waves = |places: T| Result::<_>::Ok((places.outer(&T::arange(MODES)?)? * (PI / side as f64)).cos());
    let (centres, edges) = (waves(T::arange(side)? + 0.5)?, waves(T::arange(side + 1)?)?);
    let field =
        |rows: &T, columns: &T| Result::<_>::Ok(rows.matmul(weights)?.matmul(&columns.t())?.flatten());
    Ok(T::concatenate(&[field(&centres, &edges)?, field(&edges, &centres)?], 0)?.exp())
}

fn temperatures(weights: &T, differences: &Csr<f64>, side: usize) -> Result<T> {
    let (k, heat) = (conductivity(weights, side)?, T::full([side * side], 1.0 / (side * side) as f64));
    let outflow = |u: &T| differences.transposed_matmul(&(&k * differences.matmul(u)?));
    conjugate_gradients(outflow, &heat, Stop { tolerance: 1e-10, most_steps: 20 * side })
}

/// The greatest error of the weights that BFGS finds.
fn recover(side: usize) -> Result<f64> {
    let (truth, differences) =
        (T::from([[0.2, 0.5, 0.0], [-0.4, 0.3, 0.1], [0.0, -0.2, 0.15]]), differences(side)?);
    let seen = temperatures(&truth, &differences, side)?;
    let misfit = compile(value_and_grad(|weights: &T, seen: &T| {
        let found = temperatures(&weights.reshape([MODES, MODES])?, &differences, side)?;
        Ok((found - seen).square().sum_all() / seen.square().sum_all())
    }));

    let (mut weights, mut inverse) = (T::zeros([MODES * MODES]), T::eye(MODES * MODES)?);
    let (mut loss, mut slope) = misfit.call(&weights, &seen)?;
    for _ in 0..200 {
        if loss.item()? < 1e-14 {
            break;
        }
        let mut step = -inverse.matmul(&slope)?;
        let mut next = misfit.call(&weights + &step, &seen)?;
        while !next.0.less_equal(&loss)?.item()? && step.norm(0)?.item()? > 1e-12 {
            step *= 0.5;
            next = misfit.call(&weights + &step, &seen)?;
        }
        let change = &next.1 - slope;
        if step.dot(&change)?.item()? > 0.0 {
            let projection = T::eye(MODES * MODES)? - step.outer(&change)? / step.dot(&change)?;
            inverse = projection.matmul(&inverse)?.matmul(&projection.t())?
                + step.outer(&step)? / step.dot(&change)?;
        }
        (weights, (loss, slope)) = (weights + step, next);
    }
    (weights - truth.flatten()).abs().max_all()?.item()
}

fn main() -> Result<()> {
    println!("greatest error of the conductivity's weights: {:.1e}", recover(48)?);
    Ok(())
}

#[test]
fn finds_the_conductivity() {
    assert!(recover(10).unwrap() < 1e-4);
}
