//! The types that the transposing leaf reads where they lie.

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::{bf16, f16};

pub(super) type Vector<S, T> = <<T as Stored>::Working as Real>::Vector<S>;

/// Where a lane holds several elements, they are transposed together and taken apart afterward.
pub(super) trait Stored: Copy + Default {
    type Working: Real;
    /// The elements in a lane.
    const DEPTH: usize = size_of::<Self::Working>() / size_of::<Self>();
    /// Whether each run of elements has a factor. The working type is then `f32`.
    const IS_SCALED: bool = false;

    /// The lanes in 16 bytes.
    const WORDS: usize = 16 / size_of::<Self::Working>();

    /// A vector whose every 16 bytes are from a place of their own.
    ///
    /// # Safety
    /// `WORDS * DEPTH` elements are readable at the place of each.
    #[inline(always)]
    unsafe fn load<S: Simd>(place: impl Fn(usize) -> *const Self) -> Vector<S, Self> {
        let mut lanes = [Self::Working::default(); MAX_LANES];
        for piece in 0..Vector::<S, Self>::LANES / Self::WORDS {
            // SAFETY: those elements have 16 bytes, as the piece has.
            unsafe {
                lanes.as_mut_ptr().cast::<[u8; 16]>().add(piece).write(place(piece).cast::<[u8; 16]>().read())
            };
        }
        Lanes::from_array(&lanes)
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

    #[inline(always)]
    fn unpack<S: Simd>(lanes: S::F32, number: usize) -> S::F32 {
        S::widen_in_lanes(lanes, number == 1)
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
