//! The forward rules of factorisations and solves. `t` is the tangent of the matrix `A`.
//!
//! Gaps between eigenvalues or singular values divide with strong zeros, so a function of the values alone has a finite
//! gradient where they repeat.

use abaca_scalar::{Op, Scalar};
use abaca_shape::Triangle::{Lower, UnitLower, UnitUpper, Upper};
use abaca_shape::{Axes, MatrixOp};

use crate::lower::algebra::{
    columns, compared, extents, permuted, product, solve, solve_from_right, transposed, triangle, unpack_lu,
};
use crate::{Atom, Builder, Emit, Primitive, Result};

pub(super) fn tangent(
    b: &mut Builder,
    op: MatrixOp,
    a: Atom,
    result: Atom,
    tangents: &[Option<Atom>],
) -> Result<Atom> {
    match (op, tangents) {
        // `A Ẋ = Ḃ - Ȧ X`.
        (MatrixOp::Solve { triangle: part, .. }, &[ta, tb]) => {
            let moved =
                ta.map(|t| triangle(b, &t, part).and_then(|t| product(b, &t, &result))).transpose()?;
            let right = match (tb, moved) {
                (Some(tb), Some(moved)) => b.map(Op::Sub, &[&tb, &moved])?,
                (None, Some(moved)) => b.map(Op::Neg, &[&moved])?,
                (tb, None) => tb.expect("some tangent is not zero"),
            };
            solve(b, &a, part, &right, false)
        }
        (MatrixOp::Cholesky { .. }, &[Some(t)]) => cholesky(b, result, t),
        (MatrixOp::Lu, &[Some(t)]) => lu(b, result, t),
        (MatrixOp::Qr, &[Some(t)]) => qr(b, result, t),
        (MatrixOp::Eigh { vectors }, &[Some(t)]) => {
            let packed = if vectors {
                result
            } else {
                b.one(Primitive::Matrix(MatrixOp::Eigh { vectors: true }), &[&a])?
            };
            eigh(b, packed, t, vectors)
        }
        (MatrixOp::Svd { vectors }, &[Some(t)]) => {
            let packed = if vectors {
                result
            } else {
                b.one(Primitive::Matrix(MatrixOp::Svd { vectors: true }), &[&a])?
            };
            svd(b, packed, t, vectors)
        }
        _ => unreachable!("some tangent is not zero"),
    }
}

/// The symmetric matrix of an upper triangle.
fn mirrored(b: &mut Builder, x: Atom) -> Result<Atom> {
    let (is_upper, mirror) = (compared(b, &x, Op::Le, false)?, transposed(b, &x)?);
    b.map(Op::Select, &[&is_upper, &x, &mirror])
}

fn with_transpose(b: &mut Builder, op: Op, x: Atom) -> Result<Atom> {
    let mirror = transposed(b, &x)?;
    b.map(op, &[&x, &mirror])
}

/// `x - y z`.
fn less_product(b: &mut Builder, x: Atom, y: Atom, z: Atom) -> Result<Atom> {
    let product = product(b, &y, &z)?;
    b.map(Op::Sub, &[&x, &product])
}

fn beside(b: &mut Builder, parts: &[Atom]) -> Result<Atom> {
    b.concat(parts, b.shape(&parts[0]).rank() - 1)
}

/// The dot product of each row of `x` with that row of `y`, as a column.
fn row_dots(b: &mut Builder, x: Atom, y: Atom) -> Result<Atom> {
    let (terms, mut shape) = (b.map(Op::Mul, &[&x, &y])?, Axes::from_slice(&b.shape(&x)));
    let sums = b.sum(&terms, &[shape.len() - 1])?;
    *shape.last_mut().expect("a matrix has axes") = 1;
    b.reshape(&sums, &shape)
}

/// `x[i, j] / gaps[i, j]`, and zero on the diagonal.
fn over_gaps(b: &mut Builder, x: Atom, gaps: Atom) -> Result<Atom> {
    let (is_off, one) = (compared(b, &x, Op::Ne, false)?, b.literal(Scalar::one(b.dtype(&x)))?);
    let gaps = b.map(Op::Select, &[&is_off, &gaps, &one])?;
    let quotients = b.map(Op::StrongDiv, &[&x, &gaps])?;
    b.masked(&is_off, &quotients)
}

/// `U̇ = Φ(U⁻ᵀ Ȧ U⁻¹) U`, where `Φ` keeps the upper triangle and half of the diagonal.
fn cholesky(b: &mut Builder, u: Atom, t: Atom) -> Result<Atom> {
    let (t, l) = (mirrored(b, t)?, transposed(b, &u)?);
    let half_solved = solve(b, &l, Lower, &t, false)?;
    let half_solved = transposed(b, &half_solved)?;
    let solved = solve(b, &l, Lower, &half_solved, false)?;
    let (is_diagonal, halved) = (compared(b, &u, Op::Eq, false)?, b.map_with(Op::Mul, &solved, 0.5)?);
    let above = triangle(b, &solved, UnitUpper)?;
    let phi = b.map(Op::Select, &[&is_diagonal, &halved, &above])?;
    product(b, &phi, &u)
}

/// On the leading square, `X = L⁻¹ PȦ U⁻¹` gives `L̇ = L tril(X)` and `U̇ = triu(X) U`. The rest follows by a solve.
fn lu(b: &mut Builder, packed: Atom, t: Atom) -> Result<Atom> {
    let ([factors, rows, _], (batch, [m, n])) = (unpack_lu(b, &packed)?, extents(b, "lu", &t)?);
    let (t, k) = (permuted(b, &t, &rows)?, m.min(n));
    let mut corner = |x: &Atom| b.narrow(x, batch, 0, k).and_then(|x| columns(b, &x, 0, k));
    let (square, leading) = (corner(&factors)?, corner(&t)?);
    let x = solve(b, &square, UnitLower, &leading, false)?;
    let x = solve_from_right(b, &square, Upper, &x)?;
    let (below, above) = (triangle(b, &x, UnitLower)?, triangle(b, &x, Upper)?);
    let (strict_l, u) = (triangle(b, &square, UnitLower)?, triangle(b, &square, Upper)?);
    let (tl, tu) = (product(b, &strict_l, &below)?, product(b, &above, &u)?);
    let tl = b.map(Op::Add, &[&tl, &below])?;
    let mut whole = b.map(Op::Add, &[&tl, &tu])?;
    if m > k {
        let (rest, l) = (b.narrow(&t, batch, k, m - k)?, b.narrow(&factors, batch, k, m - k)?);
        let rest = less_product(b, rest, l, tu)?;
        let rest = solve_from_right(b, &square, Upper, &rest)?;
        whole = b.concat(&[whole, rest], batch)?;
    } else if n > k {
        let (rest, u) = (columns(b, &t, k, n - k)?, columns(b, &factors, k, n - k)?);
        let rest = less_product(b, rest, tl, u)?;
        let rest = solve(b, &square, UnitLower, &rest, false)?;
        whole = beside(b, &[whole, rest])?;
    }
    let numbers = columns(b, &packed, n, 2)?;
    let zeros = b.zeros(&b.type_of(&numbers))?;
    beside(b, &[whole, zeros])
}

/// With `C = Ȧ R⁻¹`, `QᵀC` is a skew part plus the upper `Ṙ R⁻¹`, and `Q̇ = C - Q Ṙ R⁻¹`. All is transposed here.
fn qr(b: &mut Builder, packed: Atom, t: Atom) -> Result<Atom> {
    let (_, [m, n]) = extents(b, "qr", &t)?;
    let (qt, rt, t) = (columns(b, &packed, 0, m)?, columns(b, &packed, m, n)?, transposed(b, &t)?);
    let (ct, q) = (solve(b, &rt, Lower, &t, false)?, transposed(b, &qt)?);
    let inner = product(b, &ct, &q)?;
    let (own, above) = (triangle(b, &inner, Lower)?, triangle(b, &inner, UnitUpper)?);
    let folded = transposed(b, &above)?;
    let growth = b.map(Op::Add, &[&own, &folded])?;
    let parts = [less_product(b, ct, growth, qt)?, product(b, &rt, &growth)?];
    beside(b, &parts)
}

/// With `M = VᵀȦV`, the values move by its diagonal, and vector `i` by `M[i, j] / (w[i] - w[j])` of vector `j`.
fn eigh(b: &mut Builder, packed: Atom, t: Atom, vectors: bool) -> Result<Atom> {
    let (_, [n, _]) = extents(b, "eigh", &t)?;
    let (w, vt, t) = (columns(b, &packed, 0, 1)?, columns(b, &packed, 1, n)?, mirrored(b, t)?);
    let left = product(b, &vt, &t)?;
    let values = row_dots(b, left, vt)?;
    if !vectors {
        return Ok(values);
    }
    let (v, gaps) = (transposed(b, &vt)?, with_transpose(b, Op::Sub, w)?);
    let inner = product(b, &left, &v)?;
    let weights = over_gaps(b, inner, gaps)?;
    let moved = product(b, &weights, &vt)?;
    beside(b, &[values, moved])
}

/// With `M = UᵀȦV`, its symmetric part over the values' differences turns `U` and `V` together, and its skew part over their
/// sums turns them apart. A tall `U` also moves out of its own span.
fn svd(b: &mut Builder, packed: Atom, t: Atom, vectors: bool) -> Result<Atom> {
    let (_, [m, n]) = extents(b, "svd", &t)?;
    let (s, ut, vt) =
        (columns(b, &packed, 0, 1)?, columns(b, &packed, 1, m)?, columns(b, &packed, 1 + m, n)?);
    let t = transposed(b, &t)?;
    let pushed = product(b, &vt, &t)?;
    let values = row_dots(b, pushed, ut)?;
    if !vectors {
        return Ok(values);
    }
    let u = transposed(b, &ut)?;
    let inner = product(b, &pushed, &u)?;
    let mut turn = |op: Op, gap: Op| {
        let (part, gaps) = (with_transpose(b, op, inner)?, with_transpose(b, gap, s)?);
        let gaps = b.map_with(Op::Mul, &gaps, 2.0)?;
        over_gaps(b, part, gaps)
    };
    let (together, apart) = (turn(Op::Add, Op::Sub)?, turn(Op::Sub, Op::Add)?);
    let (left, right) = (b.map(Op::Add, &[&together, &apart])?, b.map(Op::Sub, &[&together, &apart])?);
    let (mut tu, tv) = (product(b, &left, &ut)?, product(b, &right, &vt)?);
    if m > n {
        let outside = less_product(b, pushed, inner, ut)?;
        let outside = b.map(Op::StrongDiv, &[&outside, &s])?;
        tu = b.map(Op::Add, &[&tu, &outside])?;
    }
    beside(b, &[values, tu, tv])
}
