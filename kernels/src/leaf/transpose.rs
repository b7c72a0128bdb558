//! Transposes a block of words, in square tiles of vectors.

use abaca_scalar::lanes::{Lanes, MAX_LANES, prefetch};

use super::{LINE, Plane, Step};

/// Rows that are a multiple of this many bytes apart share a few sets of each cache.
const CROWDED: isize = 1024;
/// Such rows are written in this many groups, each two lines further along than the last, and so in other sets.
const GROUPS: usize = 4;

/// # Safety
/// As [`Plane`] says; rows are contiguous at `to`, and columns at `from`.
#[inline(always)]
pub(super) unsafe fn transpose<V: Lanes>(plane: &Plane) {
    let is_wide = plane.extents[1] * size_of::<V::Elem>() >= GROUPS * 2 * LINE;
    // SAFETY: both orders have this function's contract.
    unsafe {
        match is_wide && plane.to_strides[0] % CROWDED == 0 {
            true => in_strips::<V, true>(plane),
            false => in_strips::<V, false>(plane),
        }
    }
}

/// # Safety
/// As for [`transpose`]. If `SKEWED`, a row is at least two lines for each group.
#[inline(always)]
unsafe fn in_strips<V: Lanes, const SKEWED: bool>(plane: &Plane) {
    let ([rows, columns], size) = (plane.extents, size_of::<V::Elem>() as isize);
    let (from_stride, to_stride) = (plane.from_strides[1], plane.to_strides[0]);
    // Prefetchers lose track of so many short streams. But where those share their cache sets, a prefetch evicts what is in use.
    let ahead = if from_stride % (2 * CROWDED) == 0 { 0 } else { 2 * V::LANES };
    // Neighbouring tiles fill a whole line of each row at `to`.
    let line = (LINE / size as usize).max(V::LANES);
    // Long columns are also fetched a little ahead along themselves.
    let is_tall = rows >= 16 * line;
    let end = columns.next_multiple_of(line);
    for strip in (0..columns).step_by(line) {
        let (mut row, mut first, mut column) = (0, strip, strip);
        while row < rows {
            let (height, width) = (V::LANES.min(rows - row), V::LANES.min(columns - column));
            let from = plane.from.step(row, size).step(column, from_stride);
            let to = plane.to.step(column, size).step(row, to_stride);
            let mut tile = [V::constant(0.0); MAX_LANES];
            // SAFETY: the tile is `height` by `width` elements of the plane.
            unsafe {
                if width == V::LANES && height == V::LANES {
                    for (i, vector) in tile[..V::LANES].iter_mut().enumerate() {
                        *vector = V::load(from.step(i, from_stride).cast());
                    }
                    if ahead > 0 && row % line == 0 {
                        (0..V::LANES).for_each(|i| prefetch(from.step(i + ahead, from_stride)));
                    }
                    if is_tall && row % line == 0 {
                        (0..V::LANES)
                            .for_each(|i| prefetch(from.step(i, from_stride).wrapping_add(2 * LINE)));
                    }
                    V::transpose(&mut tile);
                    for (i, vector) in tile[..V::LANES].iter().enumerate() {
                        vector.store(to.step(i, to_stride).cast());
                    }
                } else {
                    for (i, vector) in tile[..V::LANES].iter_mut().enumerate() {
                        *vector = V::load_first(from.step(i.min(width - 1), from_stride).cast(), height);
                    }
                    V::transpose(&mut tile);
                    for (i, vector) in tile[..V::LANES].iter().enumerate() {
                        if i < height {
                            vector.store_first(to.step(i, to_stride).cast(), width);
                        }
                    }
                }
            }
            column += V::LANES;
            if column >= columns.min(first + line) {
                row += V::LANES;
                if SKEWED {
                    first = strip + row / line % GROUPS * 2 * line;
                    first -= if first < end { 0 } else { end };
                }
                column = first;
            }
        }
    }
}
