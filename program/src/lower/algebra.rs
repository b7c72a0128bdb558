//! Factorisations and solves, with their factors unpacked. The matrices are the last two axes.

use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Axes, Bounds, MatrixOp, Triangle};

use super::{index_dtype, move_axis};
use crate::error::ensure;
use crate::{Builder, CallKind, Emit, Emitted, Primitive};

/// Some factors, or an emitter's error.
type Factors<E, const N: usize> = Result<[<E as Emit>::Value; N], <E as Emit>::Error>;

/// The number of batch axes, and the rows and columns.
pub fn extents<E: Emit>(e: &E, operation: &str, x: &E::Value) -> Result<(usize, [usize; 2]), E::Error> {
    let shape = e.shape(x);
    ensure!(shapes: shape.rank() >= 2, operation, "shape {shape} has fewer than two axes");
    Ok((shape.rank() - 2, [shape[shape.rank() - 2], shape[shape.rank() - 1]]))
}

/// Each matrix's transpose.
pub fn transposed<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    let (batch, _) = extents(e, "transpose", x)?;
    move_axis(e, x, batch, batch + 1)
}

/// Each matrix's conjugate transpose.
pub fn adjoint<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    let mirror = transposed(e, x)?;
    e.conjugate(&mirror)
}

/// The symmetric or Hermitian matrix of an upper triangle.
pub fn mirrored<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    let (is_upper, mirror) = (compared(e, x, Op::Le, false)?, adjoint(e, x)?);
    let whole = e.map(Op::Select, &[&is_upper, x, &mirror])?;
    with_real_diagonal(e, &whole)
}

/// Drops the imaginary parts of the diagonal, if there are any.
pub fn with_real_diagonal<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    let Some(real) = e.real(x) else { return Ok(x.clone()) };
    let is_diagonal = compared(e, x, Op::Eq, false)?;
    e.map(Op::Select, &[&is_diagonal, &real, x])
}

/// The products of two batches of one shape.
pub fn product<E: Emit>(e: &mut E, x: &E::Value, y: &E::Value) -> Emitted<E> {
    let (batch, _) = extents(e, "matmul", x)?;
    e.one(Primitive::Dot { batch, inner: 1 }, &[x, y])
}

/// Where `row op column` holds, for matrices like `x`.
pub fn compared<E: Emit>(e: &mut E, x: &E::Value, op: Op, is_swapped: bool) -> Emitted<E> {
    let (batch, [m, n]) = extents(e, "triangle", x)?;
    let dtype = index_dtype(m.max(n));
    let (row, column) = (e.iota(dtype, m, batch, batch + 2)?, e.iota(dtype, n, batch + 1, batch + 2)?);
    e.map(op, &if is_swapped { [&column, &row] } else { [&row, &column] })
}

/// The elements that a solve reads, and zeros elsewhere.
pub fn triangle<E: Emit>(e: &mut E, x: &E::Value, part: Triangle) -> Emitted<E> {
    let mask = compared(e, x, if part.is_unit() { Op::Lt } else { Op::Le }, !part.is_upper())?;
    e.masked(&mask, x)
}

/// `len` columns of each matrix.
pub fn columns<E: Emit>(e: &mut E, x: &E::Value, start: usize, len: usize) -> Emitted<E> {
    let (batch, _) = extents(e, "slice", x)?;
    e.narrow(x, batch + 1, start, len)
}

/// A column of real numbers.
fn column<E: Emit>(e: &mut E, x: &E::Value, position: usize) -> Emitted<E> {
    let x = &e.real(x).unwrap_or_else(|| x.clone());
    let (column, shape) = (columns(e, x, position, 1)?, e.shape(x));
    e.reshape(&column, &shape[..shape.rank() - 1])
}

fn transposed_columns<E: Emit>(e: &mut E, x: &E::Value, start: usize, len: usize) -> Emitted<E> {
    let part = columns(e, x, start, len)?;
    transposed(e, &part)
}

/// Row `i` of each result is row `rows[i]` of that matrix.
pub fn permuted<E: Emit>(e: &mut E, x: &E::Value, rows: &E::Value) -> Emitted<E> {
    let shape = e.shape(rows);
    if e.shape(x).count() == 0 {
        return Ok(x.clone());
    }
    let batch = 0..shape.rank() - 1;
    let mut indices = batch
        .map(|axis| e.iota(index_dtype(shape[axis]), shape[axis], axis, shape.rank()))
        .collect::<Result<Vec<_>, _>>()?;
    indices.push(rows.clone());
    e.gather(x, 0, &indices, Bounds::Clamp)
}

/// `X` with `AX = B`, from a triangle of `A`.
pub fn solve<E: Emit>(
    e: &mut E,
    a: &E::Value,
    triangle: Triangle,
    b: &E::Value,
    checked: bool,
) -> Emitted<E> {
    e.one(Primitive::Matrix(MatrixOp::Solve { triangle, checked }), &[a, b])
}

/// `X` with `XA = B`, from a triangle of `A`.
pub fn solve_from_right<E: Emit>(e: &mut E, a: &E::Value, triangle: Triangle, b: &E::Value) -> Emitted<E> {
    let (a, b) = (transposed(e, a)?, transposed(e, b)?);
    let x = solve(e, &a, triangle.transposed(), &b, false)?;
    transposed(e, &x)
}

/// The parts of the result of [`MatrixOp::Lu`]: the factors, and as `i32` the order of the rows and the swaps.
pub fn unpack_lu<E: Emit>(e: &mut E, packed: &E::Value) -> Factors<E, 3> {
    let n = extents(e, "lu", packed)?.1[1].saturating_sub(2);
    let (rows, swaps) = (column(e, packed, n)?, column(e, packed, n + 1)?);
    let ((batch, [m, _]), factors) = (extents(e, "lu", packed)?, columns(e, packed, 0, n)?);
    let swaps = e.narrow(&swaps, batch, 0, m.min(n))?;
    Ok([factors, e.convert(&rows, DType::I32)?, e.convert(&swaps, DType::I32)?])
}

/// A tall matrix with columns of zeros that make it square. Its factors then complete the orthogonal ones.
fn squared<E: Emit>(e: &mut E, a: &E::Value) -> Emitted<E> {
    let ((batch, [m, n]), mut shape) = (extents(e, "pad", a)?, Axes::from_slice(&e.shape(a)));
    shape[batch + 1] = m - n;
    let zeros = e.full(Scalar::zero(e.dtype(a)), &shape)?;
    e.concat(&[a.clone(), zeros], batch + 1)
}

/// Orthonormal columns, and then as many more as make them square. Any such would do, so those have no derivative.
fn completed<E: Emit>(e: &mut E, name: &str, q: E::Value) -> Emitted<E> {
    let ((batch, [m, n]), square) = (extents(e, name, &q)?, squared(e, &q)?);
    let [whole, _] = qr(e, &square, false)?;
    let rest = columns(e, &whole, n, m - n)?;
    let why = "the extra vectors of a full factor are not unique; ask for the thin one".into();
    let body = Builder::build(&[e.type_of(&rest)], |_, inputs| Ok(inputs.to_vec()))?;
    let rest =
        e.one(Primitive::Call { body, kind: CallKind::Opaque { name: name.into(), why } }, &[&rest])?;
    e.concat(&[q, rest], batch + 1)
}

/// `[Q, R]`. If `full`, `Q` is square, and has a derivative only if it would be anyway.
pub fn qr<E: Emit>(e: &mut E, a: &E::Value, full: bool) -> Factors<E, 2> {
    let (batch, [m, n]) = extents(e, "qr", a)?;
    if m < n {
        let (square, rest) = (columns(e, a, 0, m)?, columns(e, a, m, n - m)?);
        let [q, r] = qr(e, &square, full)?;
        let inverse = adjoint(e, &q)?;
        let rest = product(e, &inverse, &rest)?;
        return Ok([q, e.concat(&[r, rest], batch + 1)?]);
    }
    if m > n && full {
        let [q, r] = qr(e, a, false)?;
        let below = e.zeros(&e.type_of(a))?;
        let below = e.narrow(&below, batch, n, m - n)?;
        return Ok([completed(e, "qr", q)?, e.concat(&[r, below], batch)?]);
    }
    let packed = e.one(Primitive::Matrix(MatrixOp::Qr), &[a])?;
    Ok([transposed_columns(e, &packed, 0, m)?, transposed_columns(e, &packed, m, n)?])
}

/// The rising eigenvalues and, as columns, their vectors, from the upper triangle.
pub fn eigh<E: Emit>(e: &mut E, a: &E::Value) -> Factors<E, 2> {
    let (packed, (_, [n, _])) =
        (e.one(Primitive::Matrix(MatrixOp::Eigh { vectors: true }), &[a])?, extents(e, "eigh", a)?);
    Ok([column(e, &packed, 0)?, transposed_columns(e, &packed, 1, n)?])
}

/// The rising eigenvalues, from the upper triangle.
pub fn eigvalsh<E: Emit>(e: &mut E, a: &E::Value) -> Emitted<E> {
    let packed = e.one(Primitive::Matrix(MatrixOp::Eigh { vectors: false }), &[a])?;
    column(e, &packed, 0)
}

/// `[U, s, Vᴴ]`. If `full`, `U` and `V` are square, and have derivatives only if they would be anyway.
pub fn svd<E: Emit>(e: &mut E, a: &E::Value, full: bool) -> Factors<E, 3> {
    let (_, [m, n]) = extents(e, "svd", a)?;
    if m < n {
        let tall = adjoint(e, a)?;
        let [u, s, vt] = svd(e, &tall, full)?;
        return Ok([adjoint(e, &vt)?, s, adjoint(e, &u)?]);
    }
    let packed = e.one(Primitive::Matrix(MatrixOp::Svd { vectors: true }), &[a])?;
    let mut u = transposed_columns(e, &packed, 1, m)?;
    if m > n && full {
        u = completed(e, "svd", u)?;
    }
    let v = columns(e, &packed, 1 + m, n)?;
    Ok([u, column(e, &packed, 0)?, e.conjugate(&v)?])
}

/// The falling singular values.
pub fn svdvals<E: Emit>(e: &mut E, a: &E::Value) -> Emitted<E> {
    let (_, [m, n]) = extents(e, "svd", a)?;
    let tall = if m < n { adjoint(e, a)? } else { a.clone() };
    let packed = e.one(Primitive::Matrix(MatrixOp::Svd { vectors: false }), &[&tall])?;
    column(e, &packed, 0)
}
