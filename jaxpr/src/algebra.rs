//! Factorisations and triangular solves. As in JAX, a bad pivot gives NaN.

use abaca_program::lower::algebra::{self, transposed};
use abaca_program::{Builder, Emit, Primitive, ensure};
use abaca_shape::{MatrixOp, Triangle};

use crate::bind::{Bind, Lowered};

impl Bind<'_> {
    pub(crate) fn algebra(&self, b: &mut Builder) -> Lowered {
        let flag = |key: &str| self.get(key)?.flag();
        Ok(Some(match self.name {
            "cholesky" => {
                let upper = transposed(b, &self.exactly::<1>()?[0])?;
                let u = b.one(Primitive::Matrix(MatrixOp::Cholesky { checked: false }), &[&upper])?;
                vec![transposed(b, &u)?]
            }
            "triangular_solve" => {
                self.ignore(&["conjugate_a"]);
                let [mut a, right] = self.exactly()?;
                let mut triangle = match (flag("lower")?, flag("unit_diagonal")?) {
                    (true, false) => Triangle::Lower,
                    (true, true) => Triangle::UnitLower,
                    (false, false) => Triangle::Upper,
                    (false, true) => Triangle::UnitUpper,
                };
                if flag("transpose_a")? {
                    (a, triangle) = (transposed(b, &a)?, triangle.transposed());
                }
                vec![match flag("left_side")? {
                    true => algebra::solve(b, &a, triangle, &right, false)?,
                    false => algebra::solve_from_right(b, &a, triangle, &right)?,
                }]
            }
            "lu" => {
                let packed = b.one(Primitive::Matrix(MatrixOp::Lu), &[&self.exactly::<1>()?[0]])?;
                let [factors, rows, swaps] = algebra::unpack_lu(b, &packed)?;
                vec![factors, swaps, rows]
            }
            "qr" => {
                self.ignore(&["use_magma"]);
                ensure!(!flag("pivoting")?, self.name, "pivoting is not supported");
                algebra::qr(b, &self.exactly::<1>()?[0], flag("full_matrices")?)?.into()
            }
            "eigh" => {
                self.ignore(&["algorithm", "sort_eigenvalues"]);
                let [a] = self.exactly()?;
                let upper = if flag("lower")? { transposed(b, &a)? } else { a };
                let [values, vectors] = algebra::eigh(b, &upper)?;
                vec![vectors, values]
            }
            "svd" => {
                self.ignore(&["algorithm"]);
                let ([a], full) = (self.exactly()?, flag("full_matrices")?);
                if !flag("compute_uv")? {
                    return Ok(Some(vec![algebra::svdvals(b, &a)?]));
                }
                let [u, values, vt] = algebra::svd(b, &a, full)?;
                vec![values, u, vt]
            }
            _ => return Ok(None),
        }))
    }
}
