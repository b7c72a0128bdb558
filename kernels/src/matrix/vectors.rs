//! Loops over one or two rows. Each fixes its order of operations, so any width of vector gives the same bits.

use std::ops::Add;

use abaca_scalar::lanes::{Job, Real, Simd, dispatch};

use super::Fault;

/// The chains that a dot product deals its terms into.
pub const STRIPES: usize = 16;

/// The rows in one chain of a sum. Like terms round alike, so a chain's error grows as its length.
pub const CHAIN: usize = 24;

/// Runs `work` compiled for the active back end. It must be `#[inline(always)]`, as must all that it calls.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    struct Work<F>(F);

    impl<R, F: FnOnce() -> R> Job for Work<F> {
        type Output = R;

        #[inline(always)]
        fn run<S: Simd>(self) -> R {
            self.0()
        }
    }

    dispatch(Work(work))
}

/// `y += a * x`, fused.
#[inline(always)]
pub fn axpy<T: Real>(y: &mut [T], a: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y = a.mul_add(x, *y);
    }
}

#[inline(always)]
pub fn divide<T: Real>(y: &mut [T], divisor: T) {
    for y in y {
        *y = *y / divisor;
    }
}

/// Whole rounds of stripes are chains of fused multiply-adds that then add by halves. The other terms are one more chain,
/// since added one by one to a large sum, like terms would all round the same way.
#[inline(always)]
pub fn dot<T: Real>(x: &[T], y: &[T]) -> T {
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<STRIPES>(), y[..x.len()].as_chunks::<STRIPES>());
    let mut sum = T::zero();
    for (&x, &y) in x_rest.iter().zip(y_rest) {
        sum = x.mul_add(y, sum);
    }
    if !xs.is_empty() {
        let mut stripes = [T::zero(); STRIPES];
        for (x, y) in xs.iter().zip(ys) {
            for i in 0..STRIPES {
                stripes[i] = x[i].mul_add(y[i], stripes[i]);
            }
        }
        sum = sum + folded(stripes);
    }
    sum
}

/// Adds the stripes by halves.
#[inline(always)]
pub fn folded<T: Real>(stripes: [T; STRIPES]) -> T {
    // Seen through, the halving makes the compiler keep the stripes in pairs and not in whole vectors.
    let mut stripes = std::hint::black_box(stripes);
    halve(&mut stripes)
}

/// The sum of the stripes by halves, with no loop left for the compiler to keep.
#[inline(always)]
pub fn halve<T: Copy + Add<Output = T>>(stripes: &mut [T; STRIPES]) -> T {
    unrolled!(i < 8, { stripes[i] = stripes[i] + stripes[i + 8] });
    unrolled!(i < 4, { stripes[i] = stripes[i] + stripes[i + 4] });
    (stripes[0] + stripes[2]) + (stripes[1] + stripes[3])
}

/// The greatest magnitude, or NaN if an element is NaN. As integers, the bits of magnitudes are in that order.
#[inline(always)]
pub fn largest<T: Real>(x: &[T]) -> T {
    let mut most = 0;
    for x in x {
        most = most.max(x.abs().to_word() as i64);
    }
    T::from_word(most as u64)
}

/// The position of the first element of the greatest magnitude, among some.
#[inline(always)]
pub fn first_largest<T: Real>(x: &[T]) -> usize {
    let most = largest(x);
    x.iter().position(|x| x.abs() == most || x.is_nan()).unwrap_or(0)
}

/// A number below which a square's or a quotient's digits may be lost to underflow.
#[inline(always)]
pub fn tiny<T: Real>() -> T {
    T::min_positive_value() / T::epsilon()
}

/// What is left of a singular matrix's columns counts as zero below this, which is far under the rounding of any element.
pub fn noise<T: Real>(elements: &[T]) -> T {
    // Less one, the bits of magnitudes keep their order, and those of zero come last.
    let least = vectorised(
        #[inline(always)]
        || elements.iter().fold(i64::MAX, |least, x| least.min((x.abs().to_word() as i64 - 1) & i64::MAX)),
    );
    let least = if least == i64::MAX { T::zero() } else { T::from_word(least as u64 + 1) };
    (least * T::epsilon() * T::epsilon()).max(tiny())
}

/// The Euclidean length, with no overflow or underflow on the way.
#[inline(always)]
pub fn norm<T: Real>(x: &[T]) -> T {
    let squares = dot(x, x);
    if squares > tiny() && squares.is_finite() { squares.sqrt() } else { scaled_norm(x) }
}

#[cold]
fn scaled_norm<T: Real>(x: &[T]) -> T {
    let most = largest(x);
    if most == T::zero() {
        most
    } else {
        most * x.iter().fold(T::zero(), |sum, &x| sum + (x / most) * (x / most)).sqrt()
    }
}

/// Divides by the power of two that brings the largest element near 1, and returns it.
pub(super) fn normalise<T: Real>(x: &mut [T]) -> Result<T, Fault> {
    vectorised(
        #[inline(always)]
        || {
            let most = Some(largest(x)).filter(|most| most.is_finite()).ok_or(Fault::NoResult)?;
            let scale = T::from_word(most.to_word() >> T::FRACTION_BITS << T::FRACTION_BITS)
                .max(T::min_positive_value());
            let factor = scale.recip();
            for x in x {
                *x = *x * factor;
            }
            Ok(scale)
        },
    )
}
