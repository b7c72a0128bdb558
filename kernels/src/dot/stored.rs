//! The types that the transposing leaf reads where they lie.

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::{bf16, f16};

pub(super) type Vector<S, T> = <<T as Stored>::Working as Real>::Vector<S>;

/// Where a lane holds several elements, they are transposed together and taken apart afterward.
pub(super) trait Stored: Copy + Default {
    type Working: Real;
    /// The elements in a lane.
    const DEPTH: usize = size_of::<Self::Working>() / size_of::<Self>();
    const IS_SCALED: bool = false;

    /// # Safety
    /// `DEPTH` elements are readable for each lane.
    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const Self) -> Vector<S, Self> {
        // SAFETY: those elements have a vector's bytes, and a load needs no alignment.
        unsafe { Lanes::load(from.cast()) }
    }

    /// The element of this number in each lane.
    #[inline(always)]
    fn unpack<S: Simd>(lanes: Vector<S, Self>, _: usize) -> Vector<S, Self> {
        lanes
    }
}

impl Stored for f32 {
    type Working = f32;
}

impl Stored for f64 {
    type Working = f64;
}

impl Stored for bf16 {
    type Working = f32;

    #[inline(always)]
    fn unpack<S: Simd>(lanes: S::F32, number: usize) -> S::F32 {
        if number == 0 { lanes.shift_left(16) } else { lanes & Lanes::from_word(0xffff_0000) }
    }
}

impl Stored for f16 {
    type Working = f32;
    const DEPTH: usize = 1;

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const Self) -> S::F32 {
        let mut lanes = [0.0; MAX_LANES];
        for first in (0..S::F32::LANES).step_by(8) {
            let mut eight = [f16::ZERO; 8];
            // SAFETY: no more are read than a vector has lanes.
            unsafe { from.add(first).copy_to_nonoverlapping(eight.as_mut_ptr(), S::F32::LANES.min(8)) };
            lanes[first..first + 8].copy_from_slice(&S::widen_halves(eight));
        }
        Lanes::from_array(&lanes)
    }
}

/// An `i8`, with a factor or without.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Byte<const IS_SCALED: bool>(i8);

impl<const IS_SCALED: bool> Stored for Byte<IS_SCALED> {
    type Working = f32;
    const IS_SCALED: bool = IS_SCALED;

    /// With its sign flipped, a byte is put in the fraction of a float whose unit lies there. Taking that float and 128
    /// away is exact.
    #[inline(always)]
    fn unpack<S: Simd>(lanes: S::F32, number: usize) -> S::F32 {
        let (shift, half) = (8 * (number as u32 % 2), lanes.shift_right(16 * (number as u32 / 2)));
        let biased = S::F32::constant(f64::from(1 << (23 - shift)) + 128.0);
        (half & Lanes::from_word(0xff << shift) ^ biased) - biased
    }
}
