//! The symmetric eigenproblem of a vector of tiny matrices, by Jacobi's rotations.
//!
//! A lane whose element is already negligible gets the identity for a rotation. That can change only the sign of a zero, which
//! nothing reads and the end clears, so no lane depends on another.

use abaca_scalar::lanes::Lanes;
use num_traits::Float;

/// The most rows. Beyond, reflections and shifted sweeps take less arithmetic.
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
        let mut first_largest = zero;
        for &x in &*vector {
            first_largest = V::select(first_largest.abs().lt(x.abs()), x, first_largest);
        }
        // Adding this clears the sign of a zero, or spoils a matrix that has no result.
        let blot = V::select(is_finite & !turned, zero, V::constant(f64::NAN));
        value[0] = value[0] * scale + blot;
        for x in vector {
            *x = (*x ^ first_largest.sign_bit()) + blot;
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
            let tangent = twice / (gap.abs() + gap.mul_add(gap, twice * twice).sqrt());
            let tangent = V::select(turns, V::select(gap.lt(zero), -tangent, tangent), zero);
            let cosine = one / tangent.mul_add(tangent, one).sqrt();
            let sine = tangent * cosine;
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
