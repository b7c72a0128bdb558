//! One operation on a few contiguous elements: a call of its tile function, with no plan.

use std::mem::MaybeUninit;

use abaca_scalar::tile::{self, Tile, TileFn};
use abaca_scalar::{DType, DefaultFloatMode, Op};

use crate::leaf::Step;

/// A scalar operand is repeated over this many bytes, and the others are read a piece of as many elements at a time.
const REPEATED_BYTES: usize = 1024;

/// An operation on operands of known types.
#[derive(Clone, Copy, Debug)]
pub struct SmallMap {
    function: TileFn,
    arity: usize,
    /// The bytes of an element of each operand.
    sizes: [usize; 3],
    result: DType,
}

impl SmallMap {
    /// There is none if `op` does not take these types, or computes in another.
    #[inline(always)]
    pub fn new(op: Op, types: &[DType]) -> Option<Self> {
        let (result, mut sizes) = (op.result(types)?, [0; 3]);
        sizes.iter_mut().zip(types).for_each(|(size, dtype)| *size = dtype.size());
        Some(Self { function: tile::function(op, *types.last()?)?, arity: types.len(), sizes, result })
    }

    /// The type of each result.
    #[inline(always)]
    pub fn result(&self) -> DType {
        self.result
    }

    /// Fills `target` on this thread. It does nothing unless all are aligned, and each source has as many elements or one.
    #[inline(always)]
    pub fn run<const N: usize>(&self, sources: &[&[u8]; N], target: &mut [u8]) -> Option<()> {
        let is_aligned = |bytes: &[u8], size: usize| (bytes.as_ptr().addr() | bytes.len()) & (size - 1) == 0;
        let (size, mut starts) = (self.result.size(), [(std::ptr::null(), false); N]);
        let len = target.len() >> size.trailing_zeros();
        (N == self.arity && is_aligned(target, size)).then_some(())?;
        for ((start, source), size) in starts.iter_mut().zip(sources).zip(self.sizes) {
            (is_aligned(source, size) && [size, len * size].contains(&source.len())).then_some(())?;
            *start = (source.as_ptr(), source.len() == size);
        }
        let _mode = DefaultFloatMode::enter();
        // SAFETY: the lengths and alignments are checked, and the borrows keep the target apart.
        unsafe { self.call(&starts, target.as_mut_ptr(), len) };
        Some(())
    }

    /// # Safety
    /// There is a start for each operand, with `len` aligned elements, or one if it is marked. The result has room for `len`,
    /// and is apart from each operand or is it.
    #[inline(always)]
    pub(super) unsafe fn call(&self, starts: &[(*const u8, bool)], result: *mut u8, len: usize) {
        let mut tile = Tile { result, operands: [std::ptr::null(); 3], len };
        tile.operands.iter_mut().zip(starts).for_each(|(operand, start)| *operand = start.0);
        let scalars = starts.iter().rfold(0, |marks, start| marks << 1 | u8::from(start.1));
        // SAFETY: either way each operand is read for as many elements as it has.
        unsafe {
            if len <= 1 || scalars == 0 {
                (self.function)(&tile)
            } else {
                self.call_repeating(&mut tile, scalars)
            }
        }
    }

    /// # Safety
    /// As for `call`, where the bits of `scalars` are the marks.
    #[inline(never)]
    unsafe fn call_repeating(&self, tile: &mut Tile, scalars: u8) {
        let mut rooms = [const { [MaybeUninit::<[u64; 4]>::uninit(); REPEATED_BYTES / 32] }; 3];
        let (mut left, piece, mut steps) = (tile.len, REPEATED_BYTES / 8, self.sizes);
        for (number, room) in rooms.iter_mut().enumerate().filter(|(number, _)| scalars >> number & 1 == 1) {
            let (from, size) = (tile.operands[number], std::mem::take(&mut steps[number]));
            // SAFETY: the operand has one aligned element of this size.
            let word = unsafe {
                match size {
                    1 => u64::from(from.read()) * (u64::MAX / 0xff),
                    2 => u64::from(from.cast::<u16>().read()) * (u64::MAX / 0xffff),
                    4 => u64::from(from.cast::<u32>().read()) * (u64::MAX / 0xffff_ffff),
                    _ => from.cast::<u64>().read(),
                }
            };
            room[..(left.min(piece) * size).div_ceil(32)].fill(MaybeUninit::new([word; 4]));
            tile.operands[number] = room.as_ptr().cast();
        }
        while left > 0 {
            tile.len = left.min(piece);
            // SAFETY: a room holds a piece, and the other operands and the result have `left` elements from here.
            unsafe { (self.function)(tile) };
            left -= tile.len;
            tile.result = tile.result.step(piece, self.result.size() as isize);
            tile.operands
                .iter_mut()
                .zip(steps)
                .for_each(|(start, step)| *start = start.step(piece, step as isize));
        }
    }
}
