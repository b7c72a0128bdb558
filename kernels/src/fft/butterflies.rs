//! Transforms in place, by decimation in time. Each lane is another sequence, so no step mixes lanes.

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd};
use abaca_shape::Fourier;

use super::tables::Stages;

/// A real and an imaginary part.
pub(super) type Pair<V> = [V; 2];

#[inline(always)]
pub(super) fn splat<V: Lanes>([re, im]: Pair<V::Elem>) -> Pair<V> {
    [V::splat(re), V::splat(im)]
}

#[inline(always)]
pub(super) fn times<V: Lanes>([a, b]: Pair<V>, [c, d]: Pair<V>) -> Pair<V> {
    [(-b).mul_add(d, a * c), b.mul_add(c, a * d)]
}

/// `x + y` and `x - y`.
#[inline(always)]
fn both<V: Lanes>(x: Pair<V>, y: Pair<V>) -> (Pair<V>, Pair<V>) {
    ([x[0] + y[0], x[1] + y[1]], [x[0] - y[0], x[1] - y[1]])
}

/// `x - iy` and `x + iy`.
#[inline(always)]
fn both_turned<V: Lanes>(x: Pair<V>, y: Pair<V>) -> (Pair<V>, Pair<V>) {
    ([x[0] + y[1], x[1] - y[0]], [x[0] - y[1], x[1] + y[0]])
}

/// From the transform of a real sequence's pairs as complex numbers, at `k` and `h - k`, to that of the sequence there.
#[inline(always)]
pub(super) fn untangle<V: Lanes>(x: Pair<V>, y: Pair<V>, factor: Pair<V>) -> (Pair<V>, Pair<V>) {
    let (even, half) = ([x[0] + y[0], x[1] - y[1]], V::constant(0.5));
    let odd = times([x[0] - y[0], x[1] + y[1]], factor);
    (
        [even[0].mul_add(half, odd[0]), even[1].mul_add(half, odd[1])],
        [even[0].mul_add(half, -odd[0]), (-even[1]).mul_add(half, odd[1])],
    )
}

/// The transpose of untangling. A conjugate's transform is the conjugate of the inverse, so this conjugates, and multiplies by
/// `i` so that the result has only its parts exchanged.
#[inline(always)]
pub(super) fn tangle<V: Lanes>([a, b]: Pair<V>, [c, d]: Pair<V>, factor: Pair<V>) -> (Pair<V>, Pair<V>) {
    let (low, high) = untangle([a, -b], [c, -d], factor);
    ([-low[1], low[0]], [-high[1], high[0]])
}

/// Transforms elements that are in the order of `stages.reversed`.
#[inline(always)]
pub(super) fn transform<S: Simd, T: Real>(stages: &Stages, elements: &mut [Pair<T::Vector<S>>]) {
    S::enter(Transform::<T, false> {
        stages,
        elements: elements[..stages.len].as_mut_ptr().cast(),
        own: &[],
    });
}

/// [`transform`] with twiddle factors of each lane's own, from that lane of rows as a [`Split`](super::tables::Split) has them.
#[inline(always)]
pub(super) fn join<S: Simd, T: Real>(stages: &Stages, elements: &mut [Pair<T::Vector<S>>], own: &[T]) {
    assert!(own.len() + MAX_LANES >= (stages.len - 1) * 2 * MAX_LANES + <T::Vector<S>>::LANES);
    S::enter(Transform::<T, true> { stages, elements: elements[..stages.len].as_mut_ptr().cast(), own });
}

struct Transform<'a, T, const JOINS: bool> {
    stages: &'a Stages,
    elements: *mut T,
    own: &'a [T],
}

impl<T: Real, const JOINS: bool> Job for Transform<'_, T, JOINS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (mut span, mut table) = (1, super::pairs::<T>(&self.stages.twiddles));
        for &radix in &self.stages.radices {
            let ((roots, rest), len) = (table.split_at(radix), self.stages.len);
            let (twiddles, rest) = rest.split_at(span * (radix - 1));
            // The stages before have had `span - 1` factors.
            let own = self.own.as_ptr().wrapping_add((span - 1) * 2 * MAX_LANES);
            let stage =
                Stage::<T::Vector<S>, JOINS> { elements: self.elements.cast(), len, span, twiddles, own };
            // SAFETY: `transform` passed `len` elements, and `span * radix` divides that.
            unsafe {
                match radix {
                    // The first stage has no twiddles, and its blocks are single butterflies.
                    4 if span == 1 && !JOINS => Stage { span: 1, twiddles: &twiddles[..3], ..stage }.fours(),
                    2 => stage.twos(),
                    4 => stage.fours(),
                    3 => stage.odd::<1>(&roots[..3]),
                    5 => stage.odd::<2>(&roots[..5]),
                    _ => stage.odd::<{ Fourier::LARGEST_PRIME / 2 }>(roots),
                }
            }
            (span, table) = (span * radix, rest);
        }
    }
}

/// Joins neighbouring transforms of `span` elements. For each method, `span` times its radix must divide `len`, which is
/// the number of elements, and there must be `span` rows of twiddles, and if it `JOINS`, a vector's `own` for each.
#[derive(Clone, Copy)]
struct Stage<'a, V: Lanes, const JOINS: bool> {
    elements: *mut Pair<V>,
    len: usize,
    span: usize,
    twiddles: &'a [Pair<V::Elem>],
    own: *const V::Elem,
}

/// Runs a body for each butterfly of a stage, with `read(k)` for its input `k` and `write(k, y)` for its output.
macro_rules! each_butterfly {
    ($stage:ident, $radix:expr, |$read:ident, $write:ident| $body:block) => {
        let (span, radix) = ($stage.span, $radix);
        let mut start = 0;
        while start < $stage.len {
            for (j, twiddles) in $stage.twiddles.chunks_exact(radix - 1).enumerate() {
                let first = $stage.elements.wrapping_add(start + j);
                macro_rules! $read {
                    ($k:expr) => {{
                        let k: usize = $k;
                        // SAFETY: `k < radix` and `j < span`, so it is in this block of `span * radix` elements.
                        let x = unsafe { first.add(k * span).read() };
                        if k == 0 || span == 1 && !JOINS {
                            x
                        } else if JOINS {
                            let own = $stage.own.wrapping_add((j * (radix - 1) + k - 1) * 2 * MAX_LANES);
                            // SAFETY: the stage has a row of real and imaginary parts for each twiddle.
                            times(x, unsafe { [V::load(own), V::load(own.add(MAX_LANES))] })
                        } else {
                            times(x, splat(twiddles[k.wrapping_sub(1)]))
                        }
                    }};
                }
                // SAFETY: as for reading.
                let $write = |k: usize, y: Pair<V>| unsafe { first.add(k * span).write(y) };
                $body
            }
            start += span * radix;
        }
    };
}

impl<V: Lanes, const JOINS: bool> Stage<'_, V, JOINS> {
    #[inline(always)]
    unsafe fn twos(self) {
        each_butterfly!(self, 2, |read, write| {
            let (sum, difference) = both(read!(0), read!(1));
            write(0, sum);
            write(1, difference);
        });
    }

    #[inline(always)]
    unsafe fn fours(self) {
        each_butterfly!(self, 4, |read, write| {
            let ((a, b), (c, d)) = (both(read!(0), read!(2)), both(read!(1), read!(3)));
            let ((y0, y2), (y1, y3)) = (both(a, c), both_turned(b, d));
            write(0, y0);
            write(1, y1);
            write(2, y2);
            write(3, y3);
        });
    }

    /// An odd radix of at most `2 * HALF + 1`. Inputs `k` and `radix - k` meet the same cosines, and opposite sines.
    #[inline(always)]
    unsafe fn odd<const HALF: usize>(self, roots: &[Pair<V::Elem>]) {
        let (radix, zero) = (roots.len(), [V::constant(0.0); 2]);
        let folded = &mut [(zero, zero); HALF][..radix / 2];
        each_butterfly!(self, radix, |read, write| {
            let x0 = read!(0);
            let mut total = x0;
            for (k, fold) in folded.iter_mut().enumerate() {
                *fold = both(read!(k + 1), read!(radix - 1 - k));
                total = both(total, fold.0).0;
            }
            write(0, total);
            for i in 1..radix / 2 + 1 {
                let (mut even, mut odd, mut power) = (x0, zero, 0);
                for (sum, difference) in &*folded {
                    power = if power + i >= radix { power + i - radix } else { power + i };
                    let [cos, sin] = splat::<V>(roots[power]);
                    even = [sum[0].mul_add(cos, even[0]), sum[1].mul_add(cos, even[1])];
                    odd = [difference[0].mul_add(sin, odd[0]), difference[1].mul_add(sin, odd[1])];
                }
                let (high, low) = both_turned(even, odd);
                write(i, low);
                write(radix - i, high);
            }
        });
    }
}
