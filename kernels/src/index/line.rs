//! Indices that lie side by side. Most are in range, and one quick pass that shows it saves all other checks.

use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Simd, dispatch};
use bytemuck::cast_slice;
use num_traits::{AsPrimitive, PrimInt};

/// At least one index into an axis. One whose highest bit is set counts as out of range, whether or not it is signed.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    indices: Indices<'a>,
    extent: usize,
}

#[derive(Clone, Copy)]
enum Indices<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl<'a> Line<'a> {
    /// Each index has `size` bytes, which is 4 or 8.
    #[inline]
    pub fn new(bytes: &'a [u8], size: usize, extent: usize) -> Self {
        Self {
            indices: if size == 4 {
                Indices::Narrow(cast_slice(bytes))
            } else {
                Indices::Wide(cast_slice(bytes))
            },
            extent,
        }
    }

    /// Writes the indices at some positions from `first`. They are in range.
    #[inline]
    pub fn pick<'b>(
        self,
        first: usize,
        positions: &[usize],
        room: &'b mut [MaybeUninit<usize>],
    ) -> &'b [usize] {
        let room = &mut room[..positions.len()];
        let pairs = room.iter_mut().zip(positions);
        match self.indices {
            Indices::Narrow(indices) => {
                pairs.for_each(|(to, &at)| _ = to.write(indices[first + at] as usize))
            }
            Indices::Wide(indices) => pairs.for_each(|(to, &at)| _ = to.write(indices[first + at] as usize)),
        }
        // SAFETY: there is a position for each, so all were written.
        unsafe { room.assume_init_ref() }
    }

    /// The slots from the least index to the greatest, if all are in range.
    #[inline]
    pub fn span(self) -> Option<Range<usize>> {
        match self.indices {
            Indices::Narrow(indices) => dispatch(Span(indices, self.extent, None)),
            Indices::Wide(indices) => dispatch(Span(indices, self.extent, None)),
        }
    }

    /// Adds each index times `weight` to its slot, or to `start` if there is one. They are in range, and below 2³².
    ///
    /// # Safety
    /// There is a slot for each, which is initialised unless there is a `start`.
    #[inline]
    pub unsafe fn add_to(self, slots: *mut usize, start: Option<usize>, weight: u32) {
        // SAFETY: each arm asks for as many slots as it has indices.
        let room = |len: usize| unsafe { std::slice::from_raw_parts_mut(slots.cast(), len) };
        match self.indices {
            Indices::Narrow(indices) => dispatch(Weigh(indices, room(indices.len()), start, weight)),
            Indices::Wide(indices) => dispatch(Weigh(indices, room(indices.len()), start, weight)),
        }
    }

    /// The indices as slots, and their [`span`](Self::span).
    ///
    /// # Safety
    /// `room` has a slot for each, and is not used otherwise while the result is.
    #[inline]
    pub unsafe fn slots(self, room: *mut usize) -> Option<(&'a [usize], Range<usize>)> {
        // SAFETY: each arm asks for as many slots as it has indices.
        let lend = |len: usize| Some(unsafe { std::slice::from_raw_parts_mut(room.cast(), len) });
        let (len, span) = match self.indices {
            Indices::Wide(indices) if usize::BITS == 64 => return Some((cast_slice(indices), self.span()?)),
            Indices::Wide(indices) => {
                (indices.len(), dispatch(Span(indices, self.extent, lend(indices.len()))))
            }
            Indices::Narrow(indices) => {
                (indices.len(), dispatch(Span(indices, self.extent, lend(indices.len()))))
            }
        };
        // SAFETY: `Span` wrote them all.
        Some((unsafe { std::slice::from_raw_parts(room, len) }, span?))
    }
}

/// Finds the span of indices into an extent, and copies them to any room as it goes.
struct Span<'a, T>(&'a [T], usize, Option<&'a mut [MaybeUninit<usize>]>);

impl<T: PrimInt + AsPrimitive<usize>> Job for Span<'_, T> {
    type Output = Option<Range<usize>>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Self::Output {
        let (Self(indices, extent, room), mut least, mut greatest) = (self, T::max_value(), T::zero());
        match room {
            Some(room) => {
                for (slot, &index) in room.iter_mut().zip(indices) {
                    (least, greatest) = (least.min(index), greatest.max(index));
                    slot.write(index.as_());
                }
            }
            None => {
                indices.iter().for_each(|&index| (least, greatest) = (least.min(index), greatest.max(index)))
            }
        }
        let last = greatest.to_usize().filter(|&last| last < extent && greatest.leading_zeros() > 0)?;
        Some(least.as_()..last + 1)
    }
}

/// Made only by `Line::add_to`, whose contract it leans on.
struct Weigh<'a, T>(&'a [T], &'a mut [MaybeUninit<usize>], Option<usize>, u32);

impl<T: AsPrimitive<u32>> Job for Weigh<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let Self(indices, slots, start, weight) = self;
        // Vectors multiply 32 bits in one step, and 64 in seven.
        let pairs = slots.iter_mut().zip(indices.iter().map(|index| index.as_() as usize * weight as usize));
        match start {
            Some(start) => pairs.for_each(|(slot, step)| _ = slot.write(start + step)),
            // SAFETY: with no start, the slots are initialised.
            None => pairs.for_each(|(slot, step)| unsafe { *slot.assume_init_mut() += step }),
        }
    }
}
