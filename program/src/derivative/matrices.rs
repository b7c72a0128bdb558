//! The forward rules of factorisations and solves. `t` is the tangent of the matrix `A`.
//!
//! Gaps between eigenvalues or singular values divide with strong zeros, so a function of the values alone has a finite
//! gradient where they repeat.

use abaca_scalar::{Op, Scalar};
use abaca_shape::Triangle::{Lower, UnitLower, UnitUpper, Upper};
use abaca_shape::{Axes, MatrixOp};

use crate::complex::{Complexes, Number};
use crate::lower::algebra::{
    adjoint, columns, compared, extents, mirrored, permuted, product, solve, solve_from_right, transposed,
    triangle, unpack_lu, with_real_diagonal,
};
use crate::{Atom, Builder, Emit, Padding, Primitive, Result};

/// A triangle of more rows than this is cut into this many bands, so that products and solves skip most of its zeros.
const BANDED_FROM: usize = 192;
const BANDS: usize = 4;

pub(super) fn tangent(
    b: &mut Builder,
    op: MatrixOp,
    operands: &[Atom],
    result: Atom,
    tangents: &[Option<Atom>],
) -> Result<Atom> {
    let a = operands[0];
    let filled = |b: &mut Builder| {
        tangents.iter().map(|t| t.map_or_else(|| b.zeros(&b.type_of(&a)), Ok)).collect::<Result<Vec<_>>>()
    };
    let with_vectors = |b: &mut Builder| {
        op.with_vectors()
            .map_or(Ok(result), |whole| Result::<_>::Ok(b.apply(Primitive::Matrix(whole), operands)?[0]))
    };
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
        (MatrixOp::Fourier(_), _) => {
            let parts = filled(b)?;
            Ok(b.apply(Primitive::Matrix(op), &parts)?[0])
        }
        (MatrixOp::Complex(factorisation), _) => {
            let (packed, t) = (with_vectors(b)?, filled(b)?);
            let (axis, c) = (b.shape(&a).rank() - 2, &mut Complexes(b));
            let packed = c.unstacked(packed, axis)?;
            let moved = of_factors(c, factorisation.real(), packed, [t[0], t[1]].into())?;
            let parts = c.parts(moved)?;
            b.concat(&parts, axis)
        }
        (_, &[Some(t)]) => {
            let packed = with_vectors(b)?;
            Ok(of_factors(&mut Complexes(b), op, packed.into(), t.into())?.re)
        }
        _ => unreachable!("some tangent is not zero"),
    }
}

/// The rules below serve real and complex matrices. Orthogonal factors are packed as transposes, and those rules take adjoints.
fn of_factors(b: &mut Complexes<'_>, op: MatrixOp, packed: Number, t: Number) -> Result<Number> {
    let adjoints = match op {
        MatrixOp::Cholesky { symmetrises, .. } => return cholesky(b, packed, t, symmetrises),
        MatrixOp::Lu => return lu(b, packed, t),
        _ => b.conjugate(&packed)?,
    };
    let moved = match op {
        MatrixOp::Eigh { vectors } => eigh(b, adjoints, t, vectors)?,
        MatrixOp::Svd { vectors } => svd(b, adjoints, t, vectors)?,
        _ => qr(b, adjoints, t)?,
    };
    b.conjugate(&moved)
}

fn with_adjoint(b: &mut Complexes<'_>, op: Op, x: Number) -> Result<Number> {
    let mirror = adjoint(b, &x)?;
    b.map(op, &[&x, &mirror])
}

/// `x - y z`.
fn less_product(b: &mut Complexes<'_>, x: Number, y: Number, z: Number) -> Result<Number> {
    let product = product(b, &y, &z)?;
    b.map(Op::Sub, &[&x, &product])
}

fn beside(b: &mut Complexes<'_>, parts: &[Number]) -> Result<Number> {
    b.concat(parts, b.shape(&parts[0]).rank() - 1)
}

/// The real part of the inner product of each row of `x` with that row of `y`, as a column.
fn row_dots(b: &mut Complexes<'_>, x: Number, y: Number) -> Result<Number> {
    let y = b.conjugate(&y)?;
    let (terms, mut shape) = (b.map(Op::Mul, &[&x, &y])?.re.into(), Axes::from_slice(&b.shape(&x)));
    let sums = b.sum(&terms, &[shape.len() - 1])?;
    *shape.last_mut().expect("a matrix has axes") = 1;
    b.reshape(&sums, &shape)
}

/// `x[i, j] / gaps[i, j]`, and zero on the diagonal.
fn over_gaps(b: &mut Complexes<'_>, x: Number, gaps: Number) -> Result<Number> {
    let (is_off, one) = (compared(b, &x, Op::Ne, false)?, b.literal(Scalar::one(b.dtype(&x)))?);
    let gaps = b.map(Op::Select, &[&is_off, &gaps, &one])?;
    let quotients = b.map(Op::StrongDiv, &[&x, &gaps])?;
    b.masked(&is_off, &quotients)
}

/// `U̇ = Φ(U⁻ᵀ Ȧ U⁻¹) U`, where `Φ` keeps the upper triangle and half of the diagonal.
fn cholesky(b: &mut Complexes<'_>, u: Number, t: Number, symmetrises: bool) -> Result<Number> {
    let (t, share) = if symmetrises { (with_adjoint(b, Op::Add, t)?, 0.5) } else { (mirrored(b, &t)?, 1.0) };
    let (l, (batch, [n, _])) = (transposed(b, &u)?, extents(b, "cholesky", &u)?);
    let half_solved = solve(b, &l, Lower, &t, false)?;
    let half_solved = transposed(b, &half_solved)?;
    let step = if n > BANDED_FROM { n.div_ceil(BANDS) } else { n.max(1) };
    let bands = || (0..n.max(1)).step_by(step).map(|start| (start, n.min(start + step)));
    let zero = Atom::Literal(Scalar::zero(b.dtype(&u))).into();
    let padded = |b: &mut Complexes<'_>, x: Number, axis: usize, [low, high]: [usize; 2]| {
        let paddings = (0..batch + 2)
            .map(|other| if other == axis { Padding { low, high, interior: 0 } } else { Padding::default() });
        if low + high == 0 { Ok(x) } else { b.one(Primitive::Pad(paddings.collect()), &[&x, &zero]) }
    };
    let mut parts = Vec::new();
    for (start, end) in bands() {
        let (corner, right) = (square(b, l, 0, end)?, columns(b, &half_solved, start, end - start)?);
        let right = b.narrow(&right, batch, 0, end)?;
        let solved = solve(b, &corner, Lower, &right, false)?;
        parts.push(padded(b, solved, batch, [0, n - end])?);
    }
    let solved = beside(b, &std::mem::take(&mut parts))?;
    let (is_diagonal, halved) = (compared(b, &u, Op::Eq, false)?, b.map_with(Op::Mul, &solved, share / 2.0)?);
    let whole = b.map_with(Op::Mul, &solved, share)?;
    let above = triangle(b, &whole, UnitUpper)?;
    let phi = b.map(Op::Select, &[&is_diagonal, &halved, &above])?;
    for (start, end) in bands() {
        let (rows, corner) = (b.narrow(&phi, batch, start, end - start)?, square(b, u, start, n)?);
        let rows = columns(b, &rows, start, n - start)?;
        let moved = product(b, &rows, &corner)?;
        parts.push(padded(b, moved, batch + 1, [start, 0])?);
    }
    b.concat(&parts, batch)
}

/// The rows and the columns in `start..end`.
fn square(b: &mut Complexes<'_>, x: Number, start: usize, end: usize) -> Result<Number> {
    let part = columns(b, &x, start, end - start)?;
    b.narrow(&part, b.shape(&x).rank() - 2, start, end - start)
}

/// On the leading square, `X = L⁻¹ PȦ U⁻¹` gives `L̇ = L tril(X)` and `U̇ = triu(X) U`. The rest follows by a solve.
fn lu(b: &mut Complexes<'_>, packed: Number, t: Number) -> Result<Number> {
    let ([factors, rows, _], (batch, [m, n])) = (unpack_lu(b, &packed)?, extents(b, "lu", &t)?);
    let (t, k) = (permuted(b, &t, &rows)?, m.min(n));
    let (square, leading) = (square(b, factors, 0, k)?, square(b, t, 0, k)?);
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

/// With `C = Ȧ R⁻¹`, `QᴴC` is a skew part plus the upper `Ṙ R⁻¹`, and `Q̇ = C - Q Ṙ R⁻¹`. Here all is their adjoints.
fn qr(b: &mut Complexes<'_>, packed: Number, t: Number) -> Result<Number> {
    let (_, [m, n]) = extents(b, "qr", &t)?;
    let (qt, rt, t) = (columns(b, &packed, 0, m)?, columns(b, &packed, m, n)?, adjoint(b, &t)?);
    let (ct, q) = (solve(b, &rt, Lower, &t, false)?, adjoint(b, &qt)?);
    let inner = product(b, &ct, &q)?;
    let (own, above) = (triangle(b, &inner, Lower)?, triangle(b, &inner, UnitUpper)?);
    let folded = adjoint(b, &above)?;
    let growth = b.map(Op::Add, &[&own, &folded])?;
    let growth = with_real_diagonal(b, &growth)?;
    let parts = [less_product(b, ct, growth, qt)?, product(b, &rt, &growth)?];
    beside(b, &parts)
}

/// With `M = VᴴȦV`, the values move by its diagonal, and vector `i` by `M[i, j] / (w[i] - w[j])` of vector `j`.
fn eigh(b: &mut Complexes<'_>, packed: Number, t: Number, vectors: bool) -> Result<Number> {
    let (_, [n, _]) = extents(b, "eigh", &t)?;
    let (w, vt, t) = (columns(b, &packed.re.into(), 0, 1)?, columns(b, &packed, 1, n)?, mirrored(b, &t)?);
    let left = product(b, &vt, &t)?;
    let values = row_dots(b, left, vt)?;
    if !vectors {
        return Ok(values);
    }
    let (v, gaps) = (adjoint(b, &vt)?, with_adjoint(b, Op::Sub, w)?);
    let inner = product(b, &left, &v)?;
    let weights = over_gaps(b, inner, gaps)?;
    let moved = product(b, &weights, &vt)?;
    beside(b, &[values, moved])
}

/// With `M = UᴴȦV`, its symmetric part over the values' differences turns `U` and `V` together, and its skew part over their
/// sums turns them apart. A tall `U` also moves out of its own span.
fn svd(b: &mut Complexes<'_>, packed: Number, t: Number, vectors: bool) -> Result<Number> {
    let (_, [m, n]) = extents(b, "svd", &t)?;
    let (s, ut, vt) =
        (columns(b, &packed.re.into(), 0, 1)?, columns(b, &packed, 1, m)?, columns(b, &packed, 1 + m, n)?);
    let t = adjoint(b, &t)?;
    let pushed = product(b, &vt, &t)?;
    let values = row_dots(b, pushed, ut)?;
    if !vectors {
        return Ok(values);
    }
    let u = adjoint(b, &ut)?;
    let inner = product(b, &pushed, &u)?;
    let mut turn = |op: Op, gap: Op| {
        let (part, gaps) = (with_adjoint(b, op, inner)?, with_adjoint(b, gap, s)?);
        let gaps = b.map_with(Op::Mul, &gaps, 2.0)?;
        // The skew part of a complex matrix has a diagonal, which moves the phases.
        if op == Op::Sub && part.im.is_some() {
            b.map(Op::StrongDiv, &[&part, &gaps])
        } else {
            over_gaps(b, part, gaps)
        }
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
