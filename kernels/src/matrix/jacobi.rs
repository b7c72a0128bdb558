//! The symmetric eigenproblem and the SVD of a vector of tiny matrices, by Jacobi's rotations.
//!
//! A lane whose element is already negligible gets the identity for a rotation. That can change only the sign of a zero, which
//! is cleared before anything reads it, so no lane depends on another.

use abaca_scalar::lanes::Lanes;
use abaca_shape::MatrixOp;
use num_traits::Float;

use super::lanes::Vectors;
use super::small;

/// The most columns. Beyond, reflections and shifted sweeps take less arithmetic.
pub const SIDE: usize = 6;
/// Convergence is quadratic, and takes five or six sweeps. This many mean that something is wrong.
const MOST_SWEEPS: usize = 40;

/// Reads the upper triangle of `a`, and overwrites it all. A row of `packed` is a value, and its vector if it is that wide.
#[inline(always)]
pub fn eigh<V: Lanes>(n: usize, width: usize, a: &mut [V], packed: &mut [V]) {
    let (zero, one) = (V::constant(0.0), V::constant(1.0));
    let (mut largest, infinity) = (V::splat(V::Elem::min_positive_value()), V::constant(f64::INFINITY));
    for i in 0..n {
        for j in i..n {
            largest = largest.max_bits(a[i * n + j].abs());
        }
    }
    let (is_finite, scale) = (largest.lt(infinity), largest & infinity);
    let factor = one / scale;
    for i in 0..n {
        for j in i..n {
            a[i * n + j] = V::select(is_finite, a[i * n + j] * factor, zero);
        }
        packed[i * width] = a[i * n + i];
        for j in 1..width {
            packed[i * width + j] = if j == i + 1 { one } else { zero };
        }
    }
    let mut turned = is_finite;
    for _ in 0..MOST_SWEEPS {
        turned = sweep(n, a, packed, width);
        if V::mask_bits(turned) == 0 {
            break;
        }
    }
    sort(n, packed, width);
    for i in 0..n {
        let (value, vector) = packed[i * width..][..width].split_at_mut(1);
        let sign = leading_sign(vector);
        // Adding this clears the sign of a zero, or spoils a matrix that has no result.
        let blot = V::select(is_finite & !turned, zero, V::constant(f64::NAN));
        value[0] = value[0] * scale + blot;
        for x in vector {
            *x = (*x ^ sign) + blot;
        }
    }
}

/// Zeroes each element above the diagonal in turn. Gives the lanes in which one was not negligible.
#[inline(always)]
fn sweep<V: Lanes>(n: usize, a: &mut [V], packed: &mut [V], width: usize) -> V::Mask {
    let (zero, one, epsilon) = (V::constant(0.0), V::constant(1.0), V::splat(V::Elem::epsilon()));
    let mut turned = one.lt(zero);
    for p in 0..n {
        for q in p + 1..n {
            let (top, bottom, between) = (packed[p * width], packed[q * width], a[p * n + q]);
            let (gap, twice) = (bottom - top, between + between);
            let turns = (epsilon * (top.abs() + bottom.abs()).greater_or(epsilon)).lt((twice + twice).abs());
            if V::mask_bits(turns) == 0 {
                continue;
            }
            turned = turned | turns;
            let [tangent, cosine, sine] = angle(gap, twice, turns);
            packed[p * width] = (-tangent).mul_add(between, top);
            packed[q * width] = tangent.mul_add(between, bottom);
            a[p * n + q] = V::select(turns, zero, between);
            for other in (0..n).filter(|&other| other != p && other != q) {
                rotate(a, [p, q].map(|i| i.min(other) * n + i.max(other)), cosine, sine);
            }
            for j in 1..width {
                rotate(packed, [p * width + j, q * width + j], cosine, sine);
            }
        }
    }
    turned
}

/// Rotates the columns of `a` until they are orthogonal. QR then gives their lengths, and directions even for those that vanish.
/// A row of `packed` is a value, and its two vectors if it is that wide. `a` is overwritten, and `room` has [`svd_room`].
#[inline(always)]
pub fn svd<V: Lanes>([m, n]: [usize; 2], width: usize, a: &mut [V], packed: &mut [V], room: &mut [V]) {
    let (zero, one, infinity) = (V::constant(0.0), V::constant(1.0), V::constant(f64::INFINITY));
    let mut largest = V::splat(V::Elem::min_positive_value());
    for x in &*a {
        largest = largest.max_bits(x.abs());
    }
    let (is_finite, scale, pitch) = (largest.lt(infinity), largest & infinity, width.max(1 + m));
    // Each row has a key to sort by, a column, and any right vector.
    let ((rows, factors), factor, mut squares) = (room.split_at_mut(n * pitch), one / scale, zero);
    for j in 0..n {
        let (column, right) = rows[j * pitch + 1..][..pitch - 1].split_at_mut(m);
        for (i, x) in column.iter_mut().enumerate() {
            *x = V::select(is_finite, a[i * n + j] * factor, zero);
        }
        for (i, x) in right.iter_mut().enumerate() {
            *x = if i == j { one } else { zero };
        }
        squares = squares + dot(column, column);
    }
    // It always converges, but rounding can keep a lane turning by angles that change nothing.
    for _ in 0..MOST_SWEEPS {
        if !sweep_columns([m, n], rows, pitch, squares) {
            break;
        }
    }
    for j in 0..n {
        let column = &rows[j * pitch + 1..][..m];
        rows[j * pitch] = -dot(column, column);
    }
    sort(n, rows, pitch);
    for j in 0..n {
        for i in 0..m {
            a[i * n + j] = rows[j * pitch + 1 + i] + zero;
        }
    }
    small::apply(&mut Vectors::new(), MatrixOp::Qr, [m, n], a, &mut factors[..n * (m + n)]);
    for j in 0..n {
        let (direction, length) = (&factors[j * (m + n)..][..m], factors[j * (m + n) + m + j]);
        rows[j * pitch] = -length.abs();
        for (x, &along) in rows[j * pitch + 1..].iter_mut().zip(direction) {
            *x = along ^ length.sign_bit();
        }
    }
    sort(n, rows, pitch);
    let blot = V::select(is_finite, zero, V::constant(f64::NAN));
    for j in 0..n {
        let (row, result) = (&rows[j * pitch..][..pitch], &mut packed[j * width..][..width]);
        let sign = leading_sign(&row[1 + m..]);
        result[0] = -row[0] * scale + blot;
        for (to, &x) in result.iter_mut().zip(row).skip(1) {
            *to = (x ^ sign) + blot;
        }
    }
}

/// The vectors of scratch that [`svd`] takes.
pub fn svd_room([m, n]: [usize; 2]) -> usize {
    2 * n * (1 + m + n)
}

/// Makes each pair of columns orthogonal in turn, and says whether one was not. `squares` is the sum of all their elements'.
#[inline(always)]
fn sweep_columns<V: Lanes>([m, n]: [usize; 2], rows: &mut [V], pitch: usize, squares: V) -> bool {
    let (epsilon, mut turned) = (V::splat(V::Elem::epsilon()), false);
    for p in 0..n {
        for q in p + 1..n {
            let (x, y) = (&rows[p * pitch + 1..][..m], &rows[q * pitch + 1..][..m]);
            let (first, second, between) = (dot(x, x), dot(y, y), dot(x, y));
            // What the longer column has of the shorter is negligible under a rounding of that, or a part of one of the matrix.
            let shorter =
                squares.mul_add(V::constant(1.0 / 64.0), V::select(first.lt(second), first, second));
            let turns = (epsilon * epsilon * shorter * first.greater_or(second)).lt(between * between);
            if V::mask_bits(turns) != 0 {
                let [_, cosine, sine] = angle(second - first, between + between, turns);
                for j in 1..pitch {
                    rotate(rows, [p * pitch + j, q * pitch + j], cosine, sine);
                }
                turned = true;
            }
        }
    }
    turned
}

#[inline(always)]
fn dot<V: Lanes>(x: &[V], y: &[V]) -> V {
    small::dot(&mut Vectors::new(), x, y)
}

/// The tangent, cosine and sine that diagonalise a symmetric matrix of two rows, given its diagonal's rise and its other
/// elements' sum. They are the identity's in a lane that does not turn.
#[inline(always)]
fn angle<V: Lanes>(gap: V, twice: V, turns: V::Mask) -> [V; 3] {
    let (zero, one) = (V::constant(0.0), V::constant(1.0));
    let tangent = twice / (gap.abs() + gap.mul_add(gap, twice * twice).sqrt());
    let tangent = V::select(turns, V::select(gap.lt(zero), -tangent, tangent), zero);
    let cosine = one / tangent.mul_add(tangent, one).sqrt();
    [tangent, cosine, tangent * cosine]
}

/// The sign bit of the first largest element.
#[inline(always)]
fn leading_sign<V: Lanes>(vector: &[V]) -> V {
    let mut first_largest = V::constant(0.0);
    for &x in vector {
        first_largest = V::select(first_largest.abs().lt(x.abs()), x, first_largest);
    }
    first_largest.sign_bit()
}

#[inline(always)]
fn rotate<V: Lanes>(elements: &mut [V], [i, j]: [usize; 2], cosine: V, sine: V) {
    let (x, y) = (elements[i], elements[j]);
    (elements[i], elements[j]) = (cosine.mul_add(x, -(sine * y)), cosine.mul_add(y, sine * x));
}

/// Orders the rows by their first elements, with equal ones in their order.
#[inline(always)]
fn sort<V: Lanes>(n: usize, packed: &mut [V], width: usize) {
    for end in (1..n).rev() {
        for i in 0..end {
            let (upper, lower) = packed[i * width..].split_at_mut(width);
            let swaps = lower[0].lt(upper[0]);
            for (x, y) in upper.iter_mut().zip(lower) {
                (*x, *y) = (V::select(swaps, *y, *x), V::select(swaps, *x, *y));
            }
        }
    }
}
