//! The tables of offsets that leaves read.

use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_shape::Loops;

use super::micro::SPARE_ROWS;
use crate::leaf::for_runs;

/// How the rows, inner positions or columns lie in one array.
#[derive(Clone, Copy)]
pub(super) enum Spacing<'a> {
    /// This far apart, in scratch memory that starts with the first one wanted.
    Packed(isize),
    /// As these loops say, by their stride of this number.
    Operand(&'a Loops<2>, usize),
}

/// The stride that the loops keep throughout one operand, if they do.
#[inline]
pub(super) fn even_stride(loops: &Loops<2>, operand: usize) -> Option<isize> {
    let continues = |pair: &[abaca_shape::Loop<2>]| {
        pair[0].strides[operand] == pair[1].strides[operand].wrapping_mul(pair[1].extent as isize)
    };
    loops.windows(2).all(continues).then(|| loops.inner().strides[operand])
}

/// Writes the offsets of `range`, and then [`SPARE_ROWS`] copies of the last.
#[inline(always)]
pub(super) fn fill<'a>(
    room: &'a mut [MaybeUninit<isize>],
    spacing: Spacing<'_>,
    range: Range<usize>,
) -> &'a [isize] {
    let (room, mut last) = (&mut room[..range.len() + SPARE_ROWS], 0);
    let mut done = 0;
    let mut write = |first: isize, len: usize, stride: isize| {
        // Whole groups of four need no loop for the rest; the next run or the spare rows overwrite the excess.
        let mut group = [0, 1, 2, 3].map(|i| first.wrapping_add(stride.wrapping_mul(i)));
        for entries in room[done..done + len.next_multiple_of(4)].as_chunks_mut::<4>().0 {
            *entries = group.map(MaybeUninit::new);
            group = group.map(|offset| offset.wrapping_add(stride.wrapping_mul(4)));
        }
        (done, last) = (done + len, first.wrapping_add(stride.wrapping_mul(len as isize - 1)));
    };
    match spacing {
        Spacing::Packed(stride) => write(0, range.len(), stride),
        Spacing::Operand(loops, operand) => {
            let stride = loops.inner().strides[operand];
            for_runs(loops, range.clone(), |at, len| write(at[operand], len, stride));
        }
    }
    room[range.len()..][..SPARE_ROWS].fill(MaybeUninit::new(last));
    // SAFETY: the runs make up the range, and the spare rows follow them.
    unsafe { room.assume_init_ref() }
}

/// Offsets that remember what they are of, so that strips, blocks and batch items can share them. One
/// table serves one operand's loops.
pub(super) struct Table<'a> {
    room: &'a mut [MaybeUninit<isize>],
    /// How many there are, and their stride if it is even, or else their first index.
    key: Option<(usize, Result<isize, usize>)>,
}

impl<'a> Table<'a> {
    #[inline(always)]
    pub fn new(room: &'a mut [MaybeUninit<isize>]) -> Self {
        Self { room, key: None }
    }

    /// An offset to add to all, and the offsets of `range` with the spare ones after them.
    #[inline]
    pub fn get(&mut self, spacing: Spacing<'_>, range: &Range<usize>) -> (isize, &[isize]) {
        let (shift, even) = match spacing {
            Spacing::Packed(stride) => (0, Some(stride)),
            Spacing::Operand(loops, operand) => even_stride(loops, operand)
                .map_or((0, None), |stride| (stride.wrapping_mul(range.start as isize), Some(stride))),
        };
        let key = Some((range.len(), even.ok_or(range.start)));
        if self.key != key {
            self.key = key;
            self.refill(even.map_or(spacing, Spacing::Packed), range.clone());
        }
        // SAFETY: the key says that this many were filled.
        (shift, unsafe { self.room[..range.len() + SPARE_ROWS].assume_init_ref() })
    }

    #[inline(never)]
    fn refill(&mut self, spacing: Spacing<'_>, range: Range<usize>) {
        fill(self.room, spacing, range);
    }
}
