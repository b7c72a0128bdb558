//! Cholesky, LU, QR and the triangular solve with no branch on a value, so that they run on vectors of matrices, or on the
//! symbols of a compiler.
//!
//! Up to [`SIDE`] rows and columns, all but QR have the bits of the code for one matrix: an element loses its products one by
//! one, each with one rounding, in the order that their factors become known, and is then divided.

mod qr;

use abaca_scalar::DType;
use abaca_shape::{MatrixOp, Triangle};

use crate::Error;

/// The most rows and columns.
pub const SIDE: usize = 32;

/// The steps that these algorithms are made of.
pub trait Arithmetic {
    /// A float.
    type Value: Copy;
    /// A truth value.
    type Mask: Copy;

    /// The type of a value's elements.
    fn dtype(&self) -> DType;
    /// A number.
    fn constant(&mut self, value: f64) -> Self::Value;
    /// `-x`.
    fn negate(&mut self, x: Self::Value) -> Self::Value;
    /// `x + y`.
    fn add(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    /// `x y`.
    fn multiply(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    /// `x y + z`, rounded once.
    fn mul_add(&mut self, x: Self::Value, y: Self::Value, z: Self::Value) -> Self::Value;
    /// `x / y`.
    fn divide(&mut self, x: Self::Value, y: Self::Value) -> Self::Value;
    /// The square root.
    fn sqrt(&mut self, x: Self::Value) -> Self::Value;
    /// The magnitude.
    fn abs(&mut self, x: Self::Value) -> Self::Value;
    /// `x == y`.
    fn equal(&mut self, x: Self::Value, y: Self::Value) -> Self::Mask;
    /// `x < y`.
    fn less(&mut self, x: Self::Value, y: Self::Value) -> Self::Mask;
    /// `x > y`, where NaN is above every number.
    fn above(&mut self, x: Self::Value, y: Self::Value) -> Self::Mask;
    /// `yes` where `mask` holds, and `no` elsewhere.
    fn select(&mut self, mask: Self::Mask, yes: Self::Value, no: Self::Value) -> Self::Value;
    /// False only if `mask` is known to hold nowhere.
    fn may_hold(&mut self, mask: Self::Mask) -> bool;

    /// `x - y z`, rounded once.
    #[inline(always)]
    fn less_product(&mut self, x: Self::Value, y: Self::Value, z: Self::Value) -> Self::Value {
        let negated = self.negate(y);
        self.mul_add(negated, z, x)
    }
}

/// Whether [`apply`] takes an operation on matrices of these extents.
pub fn takes(op: MatrixOp, extents: [usize; 2]) -> bool {
    let side = match op {
        MatrixOp::Cholesky { .. } | MatrixOp::Solve { .. } | MatrixOp::Lu => SIDE,
        MatrixOp::Qr => qr::ROWS,
        _ => return false,
    };
    extents.iter().all(|extent| (1..=side).contains(extent))
}

const CHECKED: [MatrixOp; 2] = [
    MatrixOp::Cholesky { checked: true, symmetrises: false },
    MatrixOp::Solve { triangle: Triangle::Upper, checked: true },
];

/// A compiled function can fail only on an index. To report a bad pivot, it indexes an axis of one element by this plus the
/// pivot's position.
pub fn first_fault(op: MatrixOp) -> i64 {
    i64::MIN + if matches!(op, MatrixOp::Cholesky { .. }) { 0 } else { SIDE as i64 }
}

/// The error that such an index stands for.
pub(crate) fn fault(index: i128, extent: usize) -> Option<Error> {
    let code = usize::try_from(index - i128::from(i64::MIN)).ok().filter(|_| extent == 1)?;
    Some(Error::Pivot { op: *CHECKED.get(code / SIDE)?, matrix: Vec::new(), pivot: code % SIDE })
}

/// Applies an operation in place. `result` is row-major, and starts with the last operand in its first columns. For a solve and
/// for QR, `a` is the first operand. Gives the position of the first bad pivot, or -1.
///
/// # Panics
/// If it is not one that this [`takes`], or the lengths do not fit.
#[inline(always)]
pub fn apply<A: Arithmetic>(
    on: &mut A,
    op: MatrixOp,
    [m, n]: [usize; 2],
    a: &[A::Value],
    result: &mut [A::Value],
) -> A::Value {
    let none = on.constant(-1.0);
    let fault = match op {
        MatrixOp::Cholesky { symmetrises, .. } => {
            let result = &mut result[..n * n];
            for i in 0..if symmetrises { n } else { 0 } {
                for j in i + 1..n {
                    let half = on.constant(0.5);
                    let halves = [on.multiply(result[i * n + j], half), on.multiply(result[j * n + i], half)];
                    result[i * n + j] = on.add(halves[0], halves[1]);
                }
            }
            cholesky(on, n, result);
            first_bad_pivot(on, n, result)
        }
        MatrixOp::Solve { triangle, .. } => {
            substitute(on, n, triangle, a, result);
            if triangle.is_unit() { none } else { first_bad_pivot(on, n, a) }
        }
        MatrixOp::Lu => {
            lu(on, [m, n], &mut result[..m * (n + 2)]);
            return none;
        }
        MatrixOp::Qr => qr::qr(on, [m, n], a, result),
        _ => panic!("{} has no small form", op.name()),
    };
    let (is_bad, nan) = (on.above(fault, none), on.constant(f64::NAN));
    if on.may_hold(is_bad) {
        for x in result {
            *x = on.select(is_bad, nan, *x);
        }
    }
    fault
}

#[inline(always)]
fn first_bad_pivot<A: Arithmetic>(on: &mut A, n: usize, a: &[A::Value]) -> A::Value {
    let (mut fault, zero, infinity) = (on.constant(-1.0), on.constant(0.0), on.constant(f64::INFINITY));
    for i in (0..n).rev() {
        let (size, position) = (on.abs(a[i * (n + 1)]), on.constant(i as f64));
        let (is_zero, is_finite) = (on.equal(size, zero), on.above(infinity, size));
        fault = on.select(is_zero, position, fault);
        fault = on.select(is_finite, fault, position);
    }
    fault
}

/// One chain of fused multiply-adds.
#[inline(always)]
pub(super) fn dot<A: Arithmetic>(on: &mut A, x: &[A::Value], y: &[A::Value]) -> A::Value {
    let mut sum = on.constant(0.0);
    for (&x, &y) in x.iter().zip(y) {
        sum = on.mul_add(x, y, sum);
    }
    sum
}

/// `row -= factor * other`.
#[inline(always)]
fn eliminate<A: Arithmetic>(on: &mut A, row: &mut [A::Value], factor: A::Value, other: &[A::Value]) {
    for (x, &y) in row.iter_mut().zip(other) {
        *x = on.less_product(*x, factor, y);
    }
}

#[inline(always)]
fn cholesky<A: Arithmetic>(on: &mut A, n: usize, u: &mut [A::Value]) {
    for i in 0..n {
        let (row, below) = u[i * n..].split_at_mut(n);
        row[..i].fill(on.constant(0.0));
        row[i] = on.sqrt(row[i]);
        for j in i + 1..n {
            row[j] = on.divide(row[j], row[i]);
        }
        for j in i + 1..n {
            eliminate(on, &mut below[(j - i - 1) * n + j..], row[j], &row[j..]);
        }
    }
}

#[inline(always)]
fn substitute<A: Arithmetic>(on: &mut A, n: usize, triangle: Triangle, a: &[A::Value], x: &mut [A::Value]) {
    let (columns, is_upper) = (x.len() / n, triangle.is_upper());
    for column in 0..columns {
        for step in 0..n {
            let j = if is_upper { n - 1 - step } else { step };
            let mut known = x[j * columns + column];
            if !triangle.is_unit() {
                known = on.divide(known, a[j * (n + 1)]);
                x[j * columns + column] = known;
            }
            for later in step + 1..n {
                let i = if is_upper { n - 1 - later } else { later };
                x[i * columns + column] = on.less_product(x[i * columns + column], a[i * n + j], known);
            }
        }
    }
}

#[inline(always)]
fn lu<A: Arithmetic>(on: &mut A, [m, n]: [usize; 2], packed: &mut [A::Value]) {
    let (width, zero, one) = (n + 2, on.constant(0.0), on.constant(1.0));
    for i in 0..m {
        packed[i * width + n..][..2].fill(on.constant(i as f64));
    }
    for j in 0..m.min(n) {
        let (row, below) = packed[j * width..].split_at_mut(width);
        let (mut largest, mut chosen) = (on.abs(row[j]), row[n + 1]);
        for i in 0..m - j - 1 {
            let size = on.abs(below[i * width + j]);
            let wins = on.above(size, largest);
            (largest, chosen) =
                (on.select(wins, size, largest), on.select(wins, below[i * width + n + 1], chosen));
        }
        row[n + 1] = chosen;
        for i in 0..m - j - 1 {
            let other = &mut below[i * width..][..width];
            let swaps = on.equal(chosen, other[n + 1]);
            if on.may_hold(swaps) {
                for (x, y) in row[..n + 1].iter_mut().zip(other) {
                    (*x, *y) = (on.select(swaps, *y, *x), on.select(swaps, *x, *y));
                }
            }
        }
        let is_zero = on.equal(row[j], zero);
        let pivot = on.select(is_zero, one, row[j]);
        for i in 0..m - j - 1 {
            let other = &mut below[i * width..][..n];
            let factor = on.divide(other[j], pivot);
            other[j] = factor;
            eliminate(on, &mut other[j + 1..], factor, &row[j + 1..n]);
        }
    }
}
