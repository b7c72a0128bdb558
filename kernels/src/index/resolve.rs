//! Turns indices into slots.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use abaca_scalar::lanes::Simd;
use abaca_scalar::{Convert, DType, Scalar, with_element};
use abaca_shape::{Bounds, Loop, Loops, Shape};
use smallvec::SmallVec;

use super::line::Line;
use super::{CHUNK, DROPPED};
use crate::leaf::{Leaf, Mover, Plane, Stage, Step, byte_loops, enter, origin};
use crate::{Bases, Error, Operand, Result};

/// One array of indices, stretched over the picks.
#[derive(Debug)]
struct Index {
    dtype: DType,
    origin: isize,
    loops: Loops<1>,
    extent: usize,
    /// What one step along its axis adds to a slot.
    weight: isize,
}

impl Index {
    /// The indices of some picks if they lie side by side, or the one that they all repeat.
    ///
    /// # Safety
    /// They are readable in the buffer at `base` while the result is used, and there is a pick.
    #[inline]
    unsafe fn line<'a>(&self, base: *mut u8, picks: Range<usize>) -> Option<Line<'a>> {
        let (size @ 4.., &[.., Loop { extent, strides: [stride] }]) = (self.dtype.size(), &self.loops[..])
        else {
            return None;
        };
        (self.loops.len() == 1 || picks.start % extent + picks.len() <= extent).then_some(())?;
        let len = if stride == 0 { 1 } else { (stride == size as isize).then_some(picks.len())? };
        let start = base.step(1, self.origin).step(1, self.loops.at(picks.start)[0]);
        // SAFETY: one run of the innermost loop has these indices.
        Some(Line::new(unsafe { slice::from_raw_parts(start, len * size) }, size, self.extent))
    }
}

/// Shorter runs of indices are quicker copied together than resolved one by one.
const LEAST_RUN: usize = 192;

/// Every slot, however many there are.
pub(super) const ALL: Range<usize> = 0..usize::MAX;

#[derive(Debug)]
pub(super) struct Resolver {
    indices: SmallVec<[Index; 1]>,
    /// The slot of indices that are all 0. It is large enough that no slot is negative.
    pub zero: usize,
    bounds: Bounds,
    /// If an index starts afresh after each so many picks, as a row's number does in `take_along_axis`, chunks end there.
    run: Option<usize>,
}

/// Takes `len` slots one axis further in, by contiguous indices, and notes whether any is dropped.
/// If the index `is_slot` by itself, the slots need not be initialised.
struct Refine {
    indices: *const u8,
    slots: *mut usize,
    len: usize,
    is_slot: bool,
    extent: usize,
    weight: isize,
    bounds: Bounds,
    dropped: *mut bool,
}

impl<T: Convert> Leaf<[T; 1]> for Refine {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let extent = self.extent as i64;
        // SAFETY: `with` asks only for what a `Refine` has.
        unsafe {
            if self.bounds == Bounds::Clamp {
                self.with::<T>(
                    #[inline(always)]
                    |index| index.max(0).min(extent - 1),
                );
            } else {
                let wrap = if self.bounds == Bounds::Check { extent } else { 0 };
                self.with::<T>(
                    #[inline(always)]
                    |index| index + if index < 0 { wrap } else { 0 },
                );
            }
        }
    }
}

impl Refine {
    /// # Safety
    /// As for [`Refine`].
    #[inline(always)]
    unsafe fn with<T: Convert>(&self, bounded: impl Fn(i64) -> i64) {
        let position = |index: T| {
            let index: i64 = if T::DTYPE == DType::U64 {
                index.to_word().min(i64::MAX as u64) as i64
            } else {
                index.convert()
            };
            let at = bounded(index);
            if (at as u64) < self.extent as u64 { at as usize } else { DROPPED }
        };
        let mut seen = 0;
        // SAFETY: there are `len` contiguous indices and slots, which are initialised unless `is_slot`.
        unsafe {
            let indices = slice::from_raw_parts(self.indices.cast::<T>(), self.len);
            if self.is_slot {
                for (slot, &index) in
                    slice::from_raw_parts_mut(self.slots.cast::<MaybeUninit<usize>>(), self.len)
                        .iter_mut()
                        .zip(indices)
                {
                    seen |= *slot.write(position(index));
                }
            } else {
                // Vectors multiply 32 bits in one step, and 64 in seven.
                let narrow = u32::try_from(self.weight).ok().filter(|_| u32::try_from(self.extent).is_ok());
                let pairs = slice::from_raw_parts_mut(self.slots, self.len).iter_mut().zip(indices);
                macro_rules! refine {
                    (|$at:ident| $step:expr) => {
                        for (slot, &index) in pairs {
                            let $at = position(index);
                            *slot =
                                if (*slot | $at) & DROPPED == 0 { slot.wrapping_add($step) } else { DROPPED };
                            seen |= *slot;
                        }
                    };
                }
                match narrow {
                    Some(weight) => refine!(|at| (at as u32 as usize).wrapping_mul(weight as usize)),
                    None => refine!(|at| at.wrapping_mul(self.weight as usize)),
                }
            }
            *self.dropped |= seen & DROPPED != 0;
        }
    }
}

impl Resolver {
    /// Each of `indices` is an integer array that broadcasts to `picks`, and has one of `extents` and of `weights`.
    pub fn new(
        indices: &[Operand],
        extents: &[usize],
        weights: &[isize],
        picks: &Shape,
        bounds: Bounds,
    ) -> Result<Self> {
        let mut resolver = Self { indices: SmallVec::new(), zero: 0, bounds, run: None };
        for ((index, &extent), &weight) in indices.iter().zip(extents).zip(weights) {
            let stretched = Operand { dtype: index.dtype, layout: index.layout.broadcast(picks)? };
            let loops = byte_loops([(&stretched, 0)], picks.rank());
            resolver.indices.push(Index { dtype: index.dtype, origin: origin(index), loops, extent, weight });
            resolver.zero += extent.saturating_sub(1) * weight.min(0).unsigned_abs();
        }
        let runs = resolver.indices.iter().filter(|index| index.loops.len() > 1);
        resolver.run = runs.map(|index| index.loops.inner().extent).min().filter(|&run| run >= LEAST_RUN);
        Ok(resolver)
    }

    /// The first chunk of some picks.
    #[inline]
    pub fn chunk(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        start..end.min(start + self.run.map_or(CHUNK, |run| CHUNK.min(run - start % run)))
    }

    /// Calls `visit` with the number of the first pick, the slots, and whether those are known to be all `owned`, for each
    /// chunk of `picks`. It may leave out chunks of which none is.
    ///
    /// # Errors
    /// If an index is out of bounds that do not allow it, or `visit` fails.
    ///
    /// # Safety
    /// The indices are readable from operand 1 on, and the picks exist.
    #[inline]
    pub unsafe fn for_chunks(
        &self,
        bases: Bases<'_>,
        mut picks: Range<usize>,
        owned: &Range<usize>,
        mut visit: impl FnMut(usize, &[usize], bool) -> Result<()>,
    ) -> Result<()> {
        let mut room = Stage::<{ CHUNK * size_of::<usize>() }>::new();
        while !picks.is_empty() {
            let (slots, chunk) = (room.start().cast(), self.chunk(picks.clone()));
            let first = std::mem::replace(&mut picks.start, chunk.end);
            // SAFETY: the chunk is some of the picks, the room has a slot for each, and `resolve` writes them all.
            unsafe {
                if let Some((slots, span)) =
                    self.line(bases, chunk.clone()).and_then(|line| line.slots(slots))
                {
                    if span.start < owned.end && owned.start < span.end {
                        visit(first, slots, owned.start <= span.start && span.end <= owned.end)?;
                    }
                    continue;
                }
                let has_dropped = self.resolve_in_range(bases, chunk.clone(), slots).is_none()
                    && self.resolve(bases, chunk.clone(), slots);
                if has_dropped && self.bounds != Bounds::Drop {
                    return Err(self.first_error(bases, chunk));
                }
                visit(first, slice::from_raw_parts(slots, chunk.len()), !has_dropped && *owned == ALL)?;
            }
        }
        Ok(())
    }

    /// The indices of some picks, if they lie side by side and each is its slot unless it is out of range.
    ///
    /// # Safety
    /// As for `for_chunks`, and there is a pick. The indices outlive the result.
    #[inline]
    pub unsafe fn line<'a>(&self, bases: Bases<'a>, picks: Range<usize>) -> Option<Line<'a>> {
        let [index @ Index { weight: 1, .. }] = &self.indices[..] else { return None };
        // SAFETY: the one index is operand 1.
        unsafe { index.line(bases.get(1), picks).filter(|_| index.loops.inner().strides != [0]) }
    }

    /// Writes the slots of at most a chunk of picks, if there are several indices, all in range, that each lie side by side or repeat.
    ///
    /// # Safety
    /// As for `resolve`.
    #[inline]
    unsafe fn resolve_in_range(
        &self,
        bases: Bases<'_>,
        picks: Range<usize>,
        slots: *mut usize,
    ) -> Option<()> {
        (self.indices.len() > 1).then_some(())?;
        let (mut start, mut moving) = (self.zero, SmallVec::<[_; 4]>::new());
        for (axis, index) in self.indices.iter().enumerate() {
            // SAFETY: that operand has this index.
            let line = unsafe { index.line(bases.get(1 + axis), picks.clone()) }?;
            let (weight, span) = (u32::try_from(index.weight).ok()?, line.span()?);
            u32::try_from(span.end).ok()?;
            match index.loops.inner().strides {
                [0] => start += span.start * weight as usize,
                _ => moving.push((line, weight)),
            }
        }
        for (number, &(line, weight)) in moving.iter().enumerate() {
            // SAFETY: there is room for the slots, and the first line writes them all.
            unsafe { line.add_to(slots, (number == 0).then_some(start), weight) };
        }
        (!moving.is_empty()).then_some(())
    }

    /// Writes the slots of at most a chunk of picks, and says whether any is dropped.
    ///
    /// # Safety
    /// As for `for_chunks`, and there is room for the slots.
    unsafe fn resolve(&self, bases: Bases<'_>, picks: Range<usize>, slots: *mut usize) -> bool {
        let (mut stage, mut dropped, len) = (Stage::<{ CHUNK * 8 }>::new(), false, picks.len());
        // SAFETY: the stage has room for a chunk of the widest indices.
        unsafe {
            let is_slot = matches!(self.indices[..], [Index { weight: 1, .. }]);
            if !is_slot {
                slice::from_raw_parts_mut(slots.cast(), len).fill(MaybeUninit::new(self.zero));
            }
            for (axis, index) in self.indices.iter().enumerate() {
                let (start, stride) =
                    (bases.get::<u8>(1 + axis).step(1, index.origin), index.loops.inner().strides[0]);
                let (dtype, refine): (_, unsafe fn(&Refine)) = match index.dtype {
                    DType::U64 => (DType::U64, enter::<[u64; 1], _>),
                    DType::U32 | DType::I64 => (DType::I64, enter::<[i64; 1], _>),
                    _ => (DType::I32, enter::<[i32; 1], _>),
                };
                let size = dtype.size() as isize;
                let mut indices = start.step(picks.start, stride);
                if dtype != index.dtype || index.loops.len() > 1 || len > 1 && stride != size {
                    let (mover, mut to) = (Mover::new(index.dtype, dtype), stage.start());
                    indices = to;
                    for_planes(&index.loops, picks.clone(), |at, extents, from_strides| {
                        let to_strides = [size * extents[1] as isize, size];
                        mover.run(Plane { extents, from: start.step(1, at), from_strides, to, to_strides });
                        to = to.step(extents[0], to_strides[0]);
                    });
                }
                refine(&Refine {
                    indices,
                    slots,
                    len,
                    is_slot,
                    weight: index.weight,
                    extent: index.extent,
                    bounds: self.bounds,
                    dropped: &raw mut dropped,
                });
            }
        }
        dropped
    }

    /// The error of the first pick that has one.
    ///
    /// # Safety
    /// As for `for_chunks`.
    #[cold]
    unsafe fn first_error(&self, bases: Bases<'_>, picks: Range<usize>) -> Error {
        let mut all = picks
            .flat_map(|pick| self.indices.iter().enumerate().map(move |(axis, index)| (pick, axis, index)));
        let error = all.find_map(|(pick, axis, &Index { dtype, origin, ref loops, extent, .. })| {
            let at = bases.get::<u8>(1 + axis).step(1, origin).step(1, loops.at(pick)[0]);
            // SAFETY: the pick is one of `picks`, so its index is in the operand.
            let value: Scalar = unsafe { with_element!(dtype, T => at.cast::<T>().read().into()) };
            let index = if dtype.is_signed() { value.to::<i64>().into() } else { value.word().into() };
            let least = if self.bounds == Bounds::Check { -(extent as i128) } else { 0 };
            let outside = !(least..extent as i128).contains(&index);
            (extent == 0 || outside && self.bounds.can_fail()).then_some(Error::Index { index, extent })
        });
        error.expect("an index was out of bounds")
    }
}

/// Calls `visit` with the offset, the extents and the strides of each block of the two innermost loops that makes up `range`.
#[inline]
fn for_planes(
    loops: &Loops<1>,
    mut range: Range<usize>,
    mut visit: impl FnMut(isize, [usize; 2], [isize; 2]),
) {
    let (outer, inner) = (loops.iter().nth_back(1).copied().unwrap_or(Loop::ONCE), loops.inner());
    while !range.is_empty() {
        let (row, position) = (range.start / inner.extent, range.start % inner.extent);
        let extents = match range.len() / inner.extent {
            rows @ 1.. if position == 0 => [rows.min(outer.extent - row % outer.extent), inner.extent],
            _ => [1, range.len().min(inner.extent - position)],
        };
        visit(loops.at(range.start)[0], extents, [outer.strides[0], inner.strides[0]]);
        range.start += extents[0] * extents[1];
    }
}
