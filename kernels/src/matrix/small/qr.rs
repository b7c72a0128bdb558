//! QR by Householder reflections. Unless a square would overflow or underflow, its steps are those of larger matrices.

use abaca_scalar::DType;

use super::{Arithmetic, dot, eliminate};

/// With more rows, a lone matrix is quicker with its columns in the lanes.
pub const ROWS: usize = 12;

/// Writes `[Qᵀ Rᵀ]` of the row-major `a`, and gives 0 if that is not finite, or else -1.
#[inline(always)]
pub fn qr<A: Arithmetic>(
    on: &mut A,
    [m, n]: [usize; 2],
    a: &[A::Value],
    packed: &mut [A::Value],
) -> A::Value {
    let (width, zero, one) = (m + n, on.constant(0.0), on.constant(1.0));
    let (mut taus, mut poison) = ([zero; ROWS], zero);
    // Each row of `Qᵀ` holds a column, and then its reflection.
    for j in 0..n {
        let mut own = zero;
        for i in 0..m {
            (packed[j * width + i], own) = (a[i * n + j], on.mul_add(a[i * n + j], zero, own));
        }
        poison = on.add(poison, own);
    }
    for j in 0..n {
        let (row, later) = packed[j * width..].split_at_mut(width);
        let (column, r) = row.split_at_mut(m);
        for i in 0..n {
            r[i] = if i <= j { column[i] } else { zero };
        }
        column[..j].fill(zero);
        if j + 1 < m {
            (r[j], taus[j]) = reflection(on, &mut column[j..], |below| a[(j + below) * n + j]);
        }
        for other in 0..n - j - 1 {
            reflect(on, &mut later[other * width..][j..m], &column[j..], taus[j]);
        }
    }
    for j in (0..n).rev() {
        let (row, later) = packed[j * width..].split_at_mut(width);
        for other in 0..n - j - 1 {
            reflect(on, &mut later[other * width..][j..m], &row[j..m], taus[j]);
        }
        row[j] = on.less_product(one, taus[j], one);
        for x in &mut row[j + 1..m] {
            *x = on.less_product(zero, taus[j], *x);
        }
    }
    let (is_finite, none) = (on.equal(poison, zero), on.constant(-1.0));
    on.select(is_finite, none, zero)
}

#[inline(always)]
fn reflect<A: Arithmetic>(on: &mut A, x: &mut [A::Value], v: &[A::Value], tau: A::Value) {
    let dot = dot(on, x, v);
    let factor = on.multiply(tau, dot);
    eliminate(on, x, factor, v);
}

/// As [`reflection`](crate::matrix::reflections::reflection), where `given` has what each element was at first.
#[inline(always)]
fn reflection<A: Arithmetic>(
    on: &mut A,
    x: &mut [A::Value],
    given: impl Fn(usize) -> A::Value,
) -> (A::Value, A::Value) {
    let (zero, one, unscaled) = (on.constant(0.0), on.constant(1.0), x[0]);
    let epsilon = on.constant(if on.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON });
    let (mut largest, mut signal) = (on.abs(x[0]), zero);
    for (i, &x) in x.iter().enumerate().skip(1) {
        let (size, mut noise) = (on.abs(x), on.abs(given(i)));
        for _ in 0..2 {
            noise = on.multiply(noise, epsilon);
        }
        let (wins, is_signal) = (on.less(largest, size), on.less(noise, size));
        (largest, signal) = (on.select(wins, size, largest), on.select(is_signal, one, signal));
    }
    let (is_noise, [scale, inverse]) = (on.equal(signal, zero), scales(on, largest));
    for x in &mut *x {
        *x = on.multiply(*x, scale);
    }
    let first = std::mem::replace(&mut x[0], one);
    let squares = dot(on, &x[1..], &x[1..]);
    let ends = [first, on.sqrt(squares)];
    let squares = dot(on, &ends, &ends);
    // A reciprocal has the sign of a zero too.
    let (length, reciprocal) = (on.sqrt(squares), on.divide(one, first));
    let (is_negative, negated) = (on.less(reciprocal, zero), on.negate(length));
    let multiple = on.select(is_negative, length, negated);
    let divisor = on.less_product(first, multiple, one);
    for x in &mut x[1..] {
        let quotient = on.divide(*x, divisor);
        *x = on.select(is_noise, zero, quotient);
    }
    let (multiple, tau) = (on.multiply(multiple, inverse), tau(on, x));
    (on.select(is_noise, unscaled, multiple), on.select(is_noise, zero, tau))
}

/// A power of two that brings a magnitude to where its square keeps every digit, and its inverse. Mostly they are 1.
#[inline(always)]
fn scales<A: Arithmetic>(on: &mut A, size: A::Value) -> [A::Value; 2] {
    let range = if on.dtype() == DType::F32 { f32::MAX_EXP } else { f64::MAX_EXP };
    let power =
        |on: &mut A, parts: i32| on.constant(f64::from_bits(((1023 + range / 32 * parts) as u64) << 52));
    let (high, low, mut scales) = (power(on, 15), power(on, -11), [on.constant(1.0); 2]);
    for (is_extreme, parts) in [(on.less(high, size), -20), (on.less(size, low), 25)] {
        let (scale, inverse) = (power(on, parts), power(on, -parts));
        scales = [on.select(is_extreme, scale, scales[0]), on.select(is_extreme, inverse, scales[1])];
    }
    scales
}

/// `2 / vᵀv`, rounded once. Squares that are added to 4 round to one unit, so what they lose is known.
#[inline(always)]
fn tau<A: Arithmetic>(on: &mut A, v: &[A::Value]) -> A::Value {
    let (zero, half, two) = (on.constant(0.0), on.constant(0.5), on.constant(2.0));
    let (start, less_start) = (on.constant(4.0), on.constant(-4.0));
    let (mut length, mut lost) = (zero, [zero; ROWS]);
    for (&x, lost) in v.iter().zip(&mut lost) {
        let sum = on.mul_add(x, x, start);
        let square = on.add(sum, less_start);
        let negated = on.negate(square);
        (length, *lost) = (on.add(length, square), on.mul_add(x, x, negated));
    }
    for step in [8, 4, 2, 1] {
        for i in step..v.len().min(2 * step) {
            lost[i - step] = on.add(lost[i - step], lost[i]);
        }
    }
    let whole = on.add(length, lost[0]);
    let tau = on.divide(two, whole);
    let miss = on.less_product(two, tau, length);
    let (miss, slope) = (on.less_product(miss, tau, lost[0]), on.multiply(tau, half));
    on.mul_add(miss, slope, tau)
}

#[cfg(test)]
mod tests {
    use abaca_scalar::lanes::Real;
    use abaca_shape::{MatrixOp, Shape};
    use bytemuck::{cast_slice, cast_slice_mut};

    use crate::matrix::views::Rows;
    use crate::{Matrices, Operand, launch};

    fn agree<T: Real>(rng: &mut fastrand::Rng) {
        let m = rng.usize(1..=super::ROWS);
        let (n, zeros) = (rng.usize(1..=m), rng.f64());
        let mut draw = |_| T::from_f64((rng.f64() - 0.5) * if rng.f64() < zeros { 0.0 } else { 10.0 });
        let mut a: Vec<T> = (0..m * n).map(&mut draw).collect();
        let (mut small, mut plain) = (vec![T::zero(); n * (m + n)], vec![T::zero(); n * (m + n)]);
        let kernel =
            Matrices::new(MatrixOp::Qr, &[Operand::contiguous(T::DTYPE, Shape::new(&[m, n]).unwrap())]);
        launch(&kernel.unwrap(), &[cast_slice(&a)], &mut [cast_slice_mut(&mut small)]).unwrap();
        let outcome =
            crate::matrix::qr::qr(Rows::new(&mut a, m, n).block(), &mut Rows::new(&mut plain, n, m + n));
        assert!(outcome.is_ok() && small == plain, "{m} by {n}: {a:?}");
    }

    #[test]
    fn ordinary_matrices_get_the_numbers_of_the_code_for_large_ones() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            agree::<f32>(rng);
            agree::<f64>(rng);
        }
    }
}
