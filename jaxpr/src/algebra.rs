//! Factorisations and triangular solves. As in JAX, a bad pivot gives NaN.

use abaca_program::complex::{Complexes, Number};
use abaca_program::lower::algebra::{self, adjoint, transposed};
use abaca_program::lower::solve_tridiagonal;
use abaca_program::{Atom, Builder, Emit, Primitive, Result, ensure};
use abaca_scalar::Op;
use abaca_shape::{MatrixOp, Triangle};

use crate::bind::{Bind, Lowered};

/// `x`, if this is `(x + xᵀ) / 2`.
fn symmetrised(b: &Builder, mean: Atom) -> Option<Atom> {
    let made = |atom: Atom, by: Primitive| {
        b.producer(atom).filter(|made| made.primitive == by).map(|made| &made.operands[..])
    };
    let &[sum, Atom::Literal(divisor)] = made(mean, Primitive::Map(Op::Div))? else { return None };
    let (&[x, mirror], rank) = (made(sum, Primitive::Map(Op::Add))?.first_chunk()?, b.shape(&mean).rank());
    let axes = (0..rank.checked_sub(2)?).chain([rank - 1, rank - 2]).collect();
    (divisor.to::<f64>() == 2.0
        && made(mirror, Primitive::Transpose(axes))? == [x]
        && b.shape(&x) == b.shape(&mean))
    .then_some(x)
}

impl Bind<'_> {
    pub(crate) fn algebra(&self, b: &mut Builder) -> Lowered {
        if self.name == "tridiagonal_solve" {
            ensure!(
                !self.optional("perturb_singular").map_or(Ok(false), |flag| flag.flag())?,
                self.name,
                "perturbing is not supported"
            );
            let [below, diagonal, above, right] = self.exactly()?;
            return Ok(Some(vec![solve_tridiagonal(b, [below, diagonal, above], right)?[0]]));
        }
        let operands: Vec<_> = self.operands.iter().map(|&x| x.into()).collect();
        Ok(self.factors(&mut Complexes(b), &operands)?.map(|results| results.iter().map(|z| z.re).collect()))
    }

    pub(crate) fn factors(&self, b: &mut Complexes<'_>, operands: &[Number]) -> Result<Option<Vec<Number>>> {
        let flag = |key: &str| self.get(key)?.flag();
        Ok(Some(match (self.name, operands) {
            ("cholesky", [a]) => {
                let whole = a.im.is_none().then(|| symmetrised(b.0, a.re)).flatten();
                let upper = whole.map_or_else(|| transposed(b, a), |whole| Ok(whole.into()))?;
                let cholesky = MatrixOp::Cholesky { checked: false, symmetrises: whole.is_some() };
                let u = b.one(Primitive::Matrix(cholesky), &[&upper])?;
                vec![transposed(b, &u)?]
            }
            ("triangular_solve", &[mut a, right]) => {
                let mut triangle = match (flag("lower")?, flag("unit_diagonal")?) {
                    (true, false) => Triangle::Lower,
                    (true, true) => Triangle::UnitLower,
                    (false, false) => Triangle::Upper,
                    (false, true) => Triangle::UnitUpper,
                };
                if flag("transpose_a")? {
                    (a, triangle) = (transposed(b, &a)?, triangle.transposed());
                }
                if self.optional("conjugate_a").map_or(Ok(false), |flag| flag.flag())? {
                    a = b.conjugate(&a)?;
                }
                vec![match flag("left_side")? {
                    true => algebra::solve(b, &a, triangle, &right, false)?,
                    false => algebra::solve_from_right(b, &a, triangle, &right)?,
                }]
            }
            ("lu", [a]) => {
                let packed = b.one(Primitive::Matrix(MatrixOp::Lu), &[a])?;
                let [factors, rows, swaps] = algebra::unpack_lu(b, &packed)?;
                vec![factors, swaps, rows]
            }
            ("qr", [a]) => {
                self.ignore(&["use_magma"]);
                ensure!(!flag("pivoting")?, self.name, "pivoting is not supported");
                algebra::qr(b, a, flag("full_matrices")?)?.into()
            }
            ("eigh", [a]) => {
                self.ignore(&["algorithm", "sort_eigenvalues"]);
                let upper = if flag("lower")? { adjoint(b, a)? } else { *a };
                let [_, vectors] = algebra::eigh(b, &upper)?;
                // JAX has no primitive for the values alone, whose derivative is far cheaper. The compiler merges the two.
                vec![vectors, algebra::eigvalsh(b, &upper)?]
            }
            ("svd", [a]) => {
                self.ignore(&["algorithm"]);
                let full = flag("full_matrices")?;
                if !flag("compute_uv")? {
                    return Ok(Some(vec![algebra::svdvals(b, a)?]));
                }
                let [u, values, vt] = algebra::svd(b, a, full)?;
                vec![values, u, vt]
            }
            _ => return Ok(None),
        }))
    }
}
