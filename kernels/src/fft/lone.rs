//! A short sequence that has no neighbours to fill the lanes, as in each step of a spectral solver.
//!
//! Its first stages transform interleaved parts of it, and its last ones join those position by position. So they are two
//! passes whose lanes are the parts and then the positions. Each butterfly is one that a single pass has, with its bits.

use abaca_scalar::Element;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_shape::{Fourier, Loop, Loops};
use abaca_storage::Buffer;

use super::butterflies::{Pair, tangle, untangle};
use super::tables::Split;
use super::{Extra, Pass, halves};
use crate::{Bases, Result};

/// One sequence: the starts of its real and imaginary parts and of the result's, and the steps in its two parts. The result's
/// elements adjoin.
#[derive(Clone, Copy)]
pub(super) struct Sequence<T> {
    from: Pair<*mut T>,
    to: Pair<*mut T>,
    steps: [isize; 2],
}

impl<T> Sequence<T> {
    pub fn new(starts: [*mut u8; 4], steps: [isize; 2]) -> Self {
        let [a, b, c, d] = starts.map(<*mut u8>::cast);
        Self { from: [a, b], to: [c, d], steps }
    }
}

/// `factors` are those that untangle a real transform.
///
/// # Safety
/// The sequence has the lengths of this kind of transform, and no other thread uses its result.
pub(super) unsafe fn run<T: Real>(
    kind: Fourier,
    split: &Split,
    factors: &Buffer,
    sequence: Sequence<T>,
) -> Result<()> {
    let (Sequence { from, to, steps }, len, factors) =
        (sequence, split.first.len * split.second.len, halves::<T>(factors));
    // SAFETY: a real sequence is `len` pairs, and its spectrum has `len + 1` elements, as each part of the room does.
    unsafe {
        match kind {
            Fourier::Complex => passes(split, (from, steps), to, (to, 1)),
            Fourier::Real => {
                passes(split, ([from[0], from[0].offset(steps[0])], [2 * steps[0]; 2]), to, (to, 1))?;
                to.iter().for_each(|part| part.add(len).write(part.read()));
                dispatch(Mirror::<T, false> { parts: to, len, factors });
                Ok(())
            }
            Fourier::RealTransposed => {
                let mut room = Buffer::new(4 * (len + 1) * size_of::<T>())?;
                let start = room.bytes_mut().as_mut_ptr().cast::<T>();
                let [parts, middle] =
                    [[0, 1], [2, 3]].map(|pair| pair.map(|part| start.add(part * (len + 1))));
                for part in 0..2 {
                    (0..=len).for_each(|k| {
                        parts[part].add(k).write(from[part].offset(k as isize * steps[part]).read())
                    });
                }
                for [re, im] in [0, len].map(|end| parts.map(|part| part.add(end))) {
                    (*re, *im) = (*re + *re, T::zero());
                }
                dispatch(Mirror::<T, true> { parts, len, factors });
                // The result comes with its parts exchanged.
                passes(split, (parts, [1; 2]), middle, ([to[0].add(1), to[0]], 2))
            }
        }
    }
}

/// Transforms from parts with their steps to parts with one step, by way of contiguous ones, which may be the latter.
///
/// # Safety
/// Each part has the split's length, and those that are written are this thread's and apart from the first.
unsafe fn passes<T: Real>(
    Split { first, second, twiddles }: &Split,
    (from, [re, im]): (Pair<*mut T>, [isize; 2]),
    middle: Pair<*mut T>,
    (to, step): (Pair<*mut T>, isize),
) -> Result<()> {
    let pass = |stages, extra, [from, to]: [Pair<*mut T>; 2], across, steps| {
        let bases = [from[0], from[1], to[0], to[1]].map(<*mut T>::cast);
        Pass { stages, extra, bases: Bases(&bases), outer: Loops::default(), across, steps }.run(T::DTYPE)
    };
    let (row, width) = (first.len as isize, second.len as isize);
    let parts = Loop { extent: second.len, strides: [re, im, row, 0] };
    pass(first, Extra::Nothing, [from, middle], parts, [re * width, im * width, 1])?;
    let positions = Loop { extent: first.len, strides: [1, 1, step, 1] };
    pass(second, Extra::Join { twiddles }, [middle, to], positions, [row, row, row * step])
}

/// Untangles `len + 1` elements in place, or does the transpose if it `TANGLES`, with neighbours in the lanes.
struct Mirror<'a, T, const TANGLES: bool> {
    parts: Pair<*mut T>,
    len: usize,
    /// There is one for each element up to the middle.
    factors: Pair<&'a [T]>,
}

impl<T: Real, const TANGLES: bool> Job for Mirror<'_, T, TANGLES> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (Self { parts: [re, im], len, factors }, lanes) = (self, <T::Vector<S>>::LANES);
        let rising = <T::Vector<S>>::from_array(&std::array::from_fn(|lane| Element::from_word(lane as u64)));
        for k in (0..factors[0].len()).step_by(lanes) {
            let count = lanes.min(factors[0].len() - k);
            let (high, backward) =
                (len + 1 - k - count, <T::Vector<S>>::from_word(count as u64 - 1).sub_bits(rising));
            // SAFETY: only `run` makes one, of parts that have `len + 1` elements, and `k + count` is at most `len / 2 + 1`.
            unsafe {
                macro_rules! load {
                    ($start:expr, $at:expr) => {
                        <T::Vector<S>>::load_first($start.add($at), count)
                    };
                }
                let x = [load!(re, k), load!(im, k)];
                let y = [load!(re, high).permute(backward), load!(im, high).permute(backward)];
                let factor = [load!(factors[0].as_ptr(), k), load!(factors[1].as_ptr(), k)];
                let (x, y) = if TANGLES { tangle(x, y, factor) } else { untangle(x, y, factor) };
                let mut results = [(k, x), (high, [y[0].permute(backward), y[1].permute(backward)])];
                // The middle element is written twice, in the order of a single pass.
                if TANGLES {
                    results.swap(0, 1);
                }
                for (at, [real, imaginary]) in results {
                    real.store_first(re.add(at), count);
                    imaginary.store_first(im.add(at), count);
                }
            }
        }
    }
}
