//! Factorisations and solves of complex matrices.
//!
//! With each `a + ib` as the block `[[a, -b], [b, a]]`, a complex matrix is a real one of twice the side. A Cholesky factor or a
//! unit triangle stays one in that form, so the real code serves for those. The others have a primitive.

use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Factorisation, MatrixOp, Run, Triangle};

use super::{Complexes, Number, ending, unsupported};
use crate::lower::algebra::{columns, compared, extents, mirrored, solve, transposed};
use crate::lower::{expand_dims, stack};
use crate::{Atom, Emit, Primitive, Reduction, Result};

impl Complexes<'_> {
    pub(super) fn matrix(&mut self, op: MatrixOp, operands: &[Number]) -> Result<Number> {
        let parts: Vec<_> = operands.iter().map(|z| z.re).collect();
        Primitive::Matrix(op).infer(&self.0.types_of(&parts)?)?;
        let (a, (_, [m, n])) = (operands[0], extents(self, op.name(), &operands[0])?);
        let (packed, vectors) = match op {
            MatrixOp::Cholesky { symmetrises, .. } => return self.cholesky(op, symmetrises, a),
            MatrixOp::Solve { triangle, checked } => {
                return self.substituted(a, triangle, operands[1], checked);
            }
            MatrixOp::Lu => return self.factored(Factorisation::Lu, a),
            MatrixOp::Qr => return self.factored(Factorisation::Qr, a),
            MatrixOp::Eigh { vectors } => {
                let hermitian = mirrored(self, &a)?;
                (self.factored(Factorisation::Eigh { vectors }, hermitian)?, vectors.then_some(1))
            }
            MatrixOp::Svd { vectors } => {
                (self.factored(Factorisation::Svd { vectors }, a)?, vectors.then_some(1 + m))
            }
            MatrixOp::Complex(_) | MatrixOp::Fourier(_) => return Err(unsupported(op.name())),
        };
        match vectors {
            Some(first) if n > 0 => self.with_real_leads(packed, first, n),
            _ => Ok(packed),
        }
    }

    fn factored(&mut self, factorisation: Factorisation, a: Number) -> Result<Number> {
        let (parts, rank) = (self.parts(a)?, self.shape(&a).rank());
        let packed = self.0.apply(Primitive::Matrix(MatrixOp::Complex(factorisation)), &parts)?[0];
        self.unstacked(packed, rank - 2)
    }

    /// Turns each row's vectors so that the first largest element of the one at `first` is real and positive. These steps are
    /// differentiated too, so the derivative is that of vectors which keep the rule.
    fn with_real_leads(&mut self, packed: Number, first: usize, n: usize) -> Result<Number> {
        let (values, vectors) = (columns(self, &packed, 0, 1)?, columns(self, &packed, 1, first + n - 1)?);
        let (own, last) = (columns(self, &packed, first, n)?, self.shape(&packed).rank() - 1);
        let sizes = self.map(Op::Abs, &[&own])?;
        let (position, positions) =
            (self.reduce(Reduction::ArgMax, &sizes, &[last])?, self.iota(DType::I64, n, last, last + 1)?);
        let position = expand_dims(self, &position, &[last])?;
        let is_lead = self.map(Op::Eq, &[&positions, &position])?;
        let lead = self.masked(&is_lead, &own)?;
        let lead = self.sum(&lead, &[last])?;
        let phase = self.map(Op::Sign, &[&lead])?;
        let phase = self.conjugate(&phase)?;
        let phase = expand_dims(self, &phase, &[last])?;
        let turned = self.map(Op::Mul, &[&vectors, &phase])?;
        self.concat(&[values, turned], last)
    }

    /// Each row's real parts, and below them its imaginary ones.
    fn with_rows_apart(&mut self, z: Number) -> Result<Atom> {
        let ((batch, [m, n]), parts) = (extents(self, "complex", &z)?, self.parts(z)?);
        let both = stack(self.0, &parts, batch + 1)?;
        self.0.reshape(&both, &ending(&self.shape(&z), 2, &[2 * m, n]))
    }

    fn with_rows_joined(&mut self, both: Atom) -> Result<Number> {
        let (batch, [rows, _]) = extents(self.0, "complex", &both)?;
        let mut every_other = |start| self.0.slice_axis(&both, batch, Run { start, len: rows / 2, step: 2 });
        Ok([every_other(0)?, every_other(1)?].into())
    }

    /// The real matrix of twice the side.
    fn blocks(&mut self, a: Number) -> Result<Atom> {
        let ((batch, [m, n]), [re, im]) = (extents(self, "complex", &a)?, self.parts(a)?);
        let turned = [self.0.map(Op::Neg, &[&im])?, re];
        let both = stack(self, &[a, turned.into()], batch + 2)?;
        let both = self.reshape(&both, &ending(&self.shape(&a), 2, &[m, 2 * n]))?;
        self.with_rows_apart(both)
    }

    fn cholesky(&mut self, op: MatrixOp, symmetrises: bool, a: Number) -> Result<Number> {
        let hermitian = if symmetrises { a } else { mirrored(self, &a)? };
        let (blocks, (batch, [n, _])) = (self.blocks(hermitian)?, extents(self, "cholesky", &a)?);
        let factor = self.0.one(Primitive::Matrix(op), &[&blocks])?;
        let first_columns = self.0.slice_axis(&factor, batch + 1, Run { start: 0, len: n, step: 2 })?;
        self.with_rows_joined(first_columns)
    }

    /// Divides each row by its pivot. A real solve with the pivots' magnitudes finds the bad ones.
    fn substituted(
        &mut self,
        mut a: Number,
        triangle: Triangle,
        mut b: Number,
        checked: bool,
    ) -> Result<Number> {
        if a.im.is_none() {
            return self.partwise(
                &Primitive::Matrix(MatrixOp::Solve { triangle, checked }),
                &[a, b],
                |position| position == 1,
            );
        }
        let (is_diagonal, last) = (compared(self, &a, Op::Eq, false)?, self.shape(&a).rank() - 1);
        if !triangle.is_unit() {
            let pivots = self.masked(&is_diagonal, &a)?;
            let pivots = self.sum(&pivots, &[last])?;
            let pivots = expand_dims(self, &pivots, &[last])?;
            let sizes = self.map(Op::Abs, &[&pivots])?;
            let (diagonal, ones) = (
                self.masked(&is_diagonal, &sizes)?,
                self.full(Scalar::one(self.dtype(&a)), &self.shape(&sizes))?,
            );
            let (diagonal, phases) = (transposed(self, &diagonal)?, self.map(Op::Sign, &[&pivots])?);
            let (inverses, phases) =
                (solve(self, &diagonal, Triangle::Lower, &ones, checked)?, self.conjugate(&phases)?);
            let factors = self.map(Op::Mul, &[&phases, &inverses])?;
            let read = crate::lower::algebra::triangle(self, &a, triangle)?;
            (a, b) = (self.map(Op::Mul, &[&read, &factors])?, self.map(Op::Mul, &[&b, &factors])?);
        }
        let unit = if triangle.is_upper() { Triangle::UnitUpper } else { Triangle::UnitLower };
        let strict = crate::lower::algebra::triangle(self, &a, unit)?;
        let (blocks, right) = (self.blocks(strict)?, self.with_rows_apart(b)?);
        let x = solve(self.0, &blocks, unit, &right, false)?;
        self.with_rows_joined(x)
    }
}
