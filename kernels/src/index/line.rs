//! Indices that lie side by side. Most are in range, and one quick pass that shows it saves all other checks.

use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Simd, dispatch};
use bytemuck::cast_slice;
use num_traits::{AsPrimitive, PrimInt, WrappingSub};

/// At least one index into an axis. An unsigned one that is too large for its signed type counts as out of range.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    indices: Indices<'a>,
    extent: usize,
}

#[derive(Clone, Copy)]
enum Indices<'a> {
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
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

    /// The first index, which means nothing if it is out of range.
    #[inline]
    pub fn first(self) -> usize {
        match self.indices {
            Indices::Narrow(indices) => indices[0] as usize,
            Indices::Wide(indices) => indices[0] as usize,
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

    /// Whether all are in range, and among these slots.
    #[inline]
    pub fn is_within(self, slots: Range<usize>) -> bool {
        let slots = slots.start..slots.end.min(self.extent);
        match self.indices {
            Indices::Narrow(indices) => dispatch(Within(indices, slots)),
            Indices::Wide(indices) => dispatch(Within(indices, slots)),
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

    /// The indices, which are in range, as slots.
    ///
    /// # Safety
    /// `room` has a slot for each, and is not used otherwise while the result is.
    #[inline]
    pub unsafe fn slots(self, room: *mut usize) -> &'a [usize] {
        // SAFETY: each arm asks for as many slots as it has indices.
        let room = |len: usize| unsafe { std::slice::from_raw_parts_mut(room.cast(), len) };
        match self.indices {
            Indices::Wide(indices) if usize::BITS == 64 => cast_slice(indices),
            Indices::Wide(indices) => dispatch(Widen(indices, room(indices.len()))),
            Indices::Narrow(indices) => dispatch(Widen(indices, room(indices.len()))),
        }
    }
}

struct Within<'a, T>(&'a [T], Range<usize>);

impl<T: PrimInt + WrappingSub> Job for Within<'_, T> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self) -> bool {
        let (Some(least), false) = (T::from(self.1.start), self.1.is_empty()) else { return false };
        let greatest = T::from(self.1.end - 1).unwrap_or(T::max_value());
        // A difference that overflows has an index that is negative itself.
        let are_within = |indices: &[T]| {
            let mut signs = T::zero();
            for &index in indices {
                signs = signs | index | index.wrapping_sub(&least) | greatest.wrapping_sub(&index);
            }
            signs >= T::zero()
        };
        // Indices in no order soon fail.
        self.0.last_chunk::<16>().is_none_or(|last| are_within(last)) && are_within(self.0)
    }
}

struct Widen<'a, T>(&'a [T], &'a mut [MaybeUninit<usize>]);

impl<'a, T: AsPrimitive<usize>> Job for Widen<'a, T> {
    type Output = &'a [usize];

    #[inline(always)]
    fn run<S: Simd>(self) -> &'a [usize] {
        for (slot, index) in self.1.iter_mut().zip(self.0) {
            slot.write(index.as_());
        }
        // SAFETY: there is an index for each slot, so all were written.
        unsafe { self.1.assume_init_ref() }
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
