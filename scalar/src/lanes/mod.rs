//! Vectors of floats, and the back ends that provide them.
//!
//! Code is written once over [`Lanes`], wrapped in a [`Job`], and run by [`dispatch`] on the best
//! instruction set that the CPU has. Every method gives the same bits on every back end, but for a
//! NaN's sign and payload.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod backend;
mod fma;
mod portable;
mod single;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

pub use backend::{Backend, BackendError, Job, dispatch, dispatch_pairs, has_pairs};
pub use single::{OneLane, Single};

use crate::{Convert, Element};

/// Seals [`Simd`] and [`Lanes`], whose constants and methods `unsafe` code relies on. It is public only because
/// the generator of machine code, in another of Abaca's crates, is a back end too.
///
/// ```compile_fail
/// struct Mine;
/// impl abaca_scalar::lanes::Sealed for Mine {}
/// ```
///
/// ```
/// use abaca_scalar::lanes::{Lanes, Sealed, Simd};
///
/// fn is_sealed<T: Sealed>() {}
/// fn both_are<S: Simd, V: Lanes>() -> [fn(); 2] {
///     [is_sealed::<S>, is_sealed::<V>]
/// }
/// ```
///
/// # Safety
/// - `LANES` is a power of two, at most [`MAX_LANES`].
/// - No load or store touches an element beyond those that its documentation names.
/// - `mask_bits` sets no bit past the last lane.
#[doc(hidden)]
pub unsafe trait Sealed {}

/// `f32` or `f64`.
pub trait Real: Convert + bytemuck::Pod + num_traits::Float {
    /// The stored bits of the significand.
    const FRACTION_BITS: u32;
    /// The exponent's bias.
    const BIAS: u64;
    /// A vector of this type on back end `S`.
    type Vector<S: Simd>: Lanes<Elem = Self>;
}

impl Real for f32 {
    const FRACTION_BITS: u32 = 23;
    const BIAS: u64 = 127;
    type Vector<S: Simd> = S::F32;
}

impl Real for f64 {
    const FRACTION_BITS: u32 = 52;
    const BIAS: u64 = 1023;
    type Vector<S: Simd> = S::F64;
}

/// The vector types of one back end. The trait is sealed.
///
/// Those that need CPU features are private and reach a [`Job`] only after the features were
/// detected, which is what makes their methods safe.
pub trait Simd: Sealed + Copy + 'static {
    /// A vector of `f32`.
    type F32: Lanes<Elem = f32>;
    /// A vector of `f64`.
    type F64: Lanes<Elem = f64>;
    /// How many vectors the registers hold.
    const REGISTERS: usize;
    /// Whether [`Lanes::mul_add`] is one instruction.
    const HAS_FMA: bool = true;

    /// Runs `job` in a function of its own that is compiled for this back end.
    fn enter<J: Job>(job: J) -> J::Output;

    /// Takes each lane's bits as two `bf16`. Adds the product of the high ones to `sum` and then that of the low ones, each rounded
    /// once. Under [`dispatch_pairs`], subnormal operands and results count as zeros.
    #[inline(always)]
    fn mul_add_pairs(x: Self::F32, y: Self::F32, sum: Self::F32) -> Self::F32 {
        let high = Self::F32::from_word(0xffff_0000);
        x.shift_left(16).mul_add(y.shift_left(16), (x & high).mul_add(y & high, sum))
    }

    /// Converts eight `f16`.
    #[inline(always)]
    fn widen_halves(x: [crate::f16; 8]) -> [f32; 8] {
        x.map(Convert::convert)
    }

    /// Converts the `f16` in the low half of each lane's bits, or if `high` the other one.
    #[inline(always)]
    fn widen_in_lanes(pairs: Self::F32, high: bool) -> Self::F32 {
        let (mut lanes, shift) = (pairs.to_array(), if high { 16 } else { 0 });
        for eight in lanes[..Self::F32::LANES.max(8)].as_chunks_mut::<8>().0 {
            *eight =
                Self::widen_halves(eight.map(|pair| crate::f16::from_bits((pair.to_bits() >> shift) as u16)));
        }
        Lanes::from_array(&lanes)
    }

    /// Rounds eight `f32` to nearest, ties to even.
    #[inline(always)]
    fn narrow_to_halves(x: [f32; 8]) -> [crate::f16; 8] {
        x.map(Convert::convert)
    }
}

/// One register of floats. The bit operators work on the floats' bits. The trait is sealed.
pub trait Lanes:
    Sealed
    + Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// The type of a lane.
    type Elem: Real;
    /// A truth value for each lane.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;
    /// The number of lanes: a power of two, at most [`MAX_LANES`].
    const LANES: usize;

    /// `value` in every lane.
    fn splat(value: Self::Elem) -> Self;

    /// Reads a vector, aligned or not.
    ///
    /// # Safety
    /// `LANES` elements are readable at `from`.
    unsafe fn load(from: *const Self::Elem) -> Self;

    /// Writes the vector, aligned or not.
    ///
    /// # Safety
    /// `LANES` elements are writable at `to`.
    unsafe fn store(self, to: *mut Self::Elem);

    /// Reads the first `len` lanes. The others are `+0.0`.
    ///
    /// # Safety
    /// `len <= LANES`, and `len` elements are readable at `from`.
    unsafe fn load_first(from: *const Self::Elem, len: usize) -> Self;

    /// Writes the first `len` lanes.
    ///
    /// # Safety
    /// `len <= LANES`, and `len` elements are writable at `to`.
    unsafe fn store_first(self, to: *mut Self::Elem, len: usize);

    /// Reads the lanes where `mask` holds. The others are `+0.0`.
    ///
    /// # Safety
    /// Those lanes' elements are readable. No other is touched.
    #[inline(always)]
    unsafe fn load_where(from: *const Self::Elem, mask: Self::Mask) -> Self {
        let (mut lanes, wanted) = ([Self::Elem::default(); MAX_LANES], Self::mask_bits(mask));
        for (lane, x) in lanes[..Self::LANES].iter_mut().enumerate() {
            if wanted >> lane & 1 == 1 {
                // SAFETY: the caller promises this lane's element.
                *x = unsafe { from.wrapping_add(lane).read() };
            }
        }
        Self::from_array(&lanes)
    }

    /// Reads the first `split` lanes as `load(low)` would, and the others as `load(high)` would.
    ///
    /// # Safety
    /// `split <= LANES`, and those lanes' elements are readable. No other is touched.
    #[inline(always)]
    unsafe fn load_spliced(low: *const Self::Elem, high: *const Self::Elem, split: usize) -> Self {
        // SAFETY: each load reads only the lanes that are wanted from its side.
        unsafe { Self::load_first(low, split) | Self::load_where(high, !Self::first(split)) }
    }

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root, correctly rounded.
    fn sqrt(self) -> Self;

    /// `self < other`.
    fn lt(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn le(self, other: Self) -> Self::Mask;
    /// `self == other`.
    fn eq(self, other: Self) -> Self::Mask;
    /// `yes` where `mask` holds, and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// Bit `i` is lane `i` of `mask`.
    fn mask_bits(mask: Self::Mask) -> u32;

    /// Adds the lanes' bits as wrapping integers.
    fn add_bits(self, other: Self) -> Self;
    /// Subtracts the lanes' bits as wrapping integers.
    fn sub_bits(self, other: Self) -> Self;
    /// `self < other`, with the lanes' bits as signed integers.
    fn lt_bits(self, other: Self) -> Self::Mask;
    /// Shifts each lane's bits left by less than its width.
    fn shift_left(self, count: u32) -> Self;
    /// Shifts each lane's bits right by less than its width, filling with zeros.
    fn shift_right(self, count: u32) -> Self;

    /// Lane `i` of the result is the lane of `self` that the bits of lane `i` of `indices` number,
    /// modulo `LANES`.
    fn permute(self, indices: Self) -> Self;

    /// Alternates the lanes of two vectors: `a0 b0 a1 b1 …`, over both results.
    fn interleave(self, other: Self) -> (Self, Self);

    /// [`Lanes::interleave`] on each 16 bytes by themselves, which costs less. The default is for vectors of no more.
    #[inline(always)]
    fn interleave_within(self, other: Self) -> (Self, Self) {
        debug_assert!(Self::LANES * size_of::<Self::Elem>() <= 16);
        self.interleave(other)
    }

    /// Undoes [`Lanes::interleave`]: the even lanes of both vectors, and the odd ones.
    fn deinterleave(self, other: Self) -> (Self, Self);

    /// Moves the lanes where `mask` holds to the front, in order. The others are unspecified.
    #[inline(always)]
    fn compress(self, mask: Self::Mask) -> Self {
        let order = u64::from(COMPRESSIONS[Self::mask_bits(mask) as usize]);
        self.permute(Self::from_array(&std::array::from_fn(|lane| Element::from_word(order >> (4 * lane)))))
    }

    /// Transposes the square matrix in the first `LANES` rows.
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        for _ in 0..Self::LANES.ilog2() {
            let old = *rows;
            for i in 0..Self::LANES / 2 {
                (rows[2 * i], rows[2 * i + 1]) = old[i].interleave(old[i + Self::LANES / 2]);
            }
        }
    }

    /// A step in folding `LANES` vectors into one, whose lane `i` is the fold of vector `i`. For `width`
    /// from `LANES / 2` down to 1, vector `i` becomes the combination of the two results for it and vector
    /// `i + width`. Each fold then joins its lane `j` with its lane `j + width`.
    #[inline(always)]
    fn fold_step(self, other: Self, width: usize) -> (Self, Self) {
        let _ = width;
        self.interleave(other)
    }

    /// `value`, rounded, in every lane.
    #[inline(always)]
    fn constant(value: f64) -> Self {
        Self::splat(Convert::from_f64(value))
    }

    /// The float with the low bits of `word` in every lane.
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self::splat(Element::from_word(word))
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Elem; MAX_LANES] {
        let mut lanes = [Self::Elem::default(); MAX_LANES];
        // SAFETY: `LANES <= MAX_LANES`.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The vector of the first `LANES` elements.
    #[inline(always)]
    fn from_array(lanes: &[Self::Elem; MAX_LANES]) -> Self {
        // SAFETY: `LANES <= MAX_LANES`.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// Holds in the first `len` lanes.
    #[inline(always)]
    fn first(len: usize) -> Self::Mask {
        let numbers = std::array::from_fn(|lane| Convert::from_u64(lane as u64));
        Self::from_array(&numbers).lt(Self::splat(Convert::from_i64(len.min(MAX_LANES) as i64)))
    }

    /// Holds where the lane is NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// The sign bit alone.
    #[inline(always)]
    fn sign_bit(self) -> Self {
        self & Self::constant(-0.0)
    }

    /// The magnitude.
    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::from_word(Self::Elem::from_f64(-0.0).to_word() - 1)
    }

    /// `self` if it is greater, else `other`, which so wins a tie or a NaN. One instruction on x86.
    #[inline(always)]
    fn greater_or(self, other: Self) -> Self {
        Self::select(other.lt(self), self, other)
    }

    /// `self` if it is less, else `other`, which so wins a tie or a NaN. One instruction on x86.
    #[inline(always)]
    fn less_or(self, other: Self) -> Self {
        Self::select(self.lt(other), self, other)
    }

    /// The lesser lane, as a signed integer.
    #[inline(always)]
    fn min_bits(self, other: Self) -> Self {
        Self::select(self.lt_bits(other), self, other)
    }

    /// The greater lane, as a signed integer.
    #[inline(always)]
    fn max_bits(self, other: Self) -> Self {
        Self::select(self.lt_bits(other), other, self)
    }

    /// The lesser lane. NaN wins, and `-0.0 < +0.0`.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        // The two orders differ only for zeros and NaNs, and either sign bit or NaN survives an or.
        self.less_or(other) | other.less_or(self)
    }

    /// The greater lane. NaN wins, and `-0.0 < +0.0`.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        let (a, b) = (self.greater_or(other), other.greater_or(self));
        (a | b) ^ (a ^ b).sign_bit()
    }

    /// Rounds to the nearest integer, ties to even.
    #[inline(always)]
    fn round_even(self) -> Self {
        // From here up every float is an integer, so adding it rounds.
        let integral = Self::constant((1u64 << Self::Elem::FRACTION_BITS) as f64);
        let size = self.abs();
        Self::select(size.lt(integral), (size + integral - integral) | self.sign_bit(), self)
    }

    /// `self * 2^n`, rounded once, for `self` in `0.5..=2` and an integer `n` of magnitude under
    /// `2 * (BIAS - 2)`. It is given as `n + exponent_offset()`. A NaN in `self` is kept.
    #[inline(always)]
    fn scale(self, exponent: Self) -> Self {
        self.scale_by_halves(exponent)
    }

    /// [`Lanes::scale`] without an instruction for it: the first of two steps is exact.
    #[inline(always)]
    fn scale_by_halves(self, exponent: Self) -> Self {
        let half = exponent.shift_left(Self::Elem::FRACTION_BITS - 1) & Self::constant(f64::INFINITY);
        self * half * exponent.shift_left(Self::Elem::FRACTION_BITS).sub_bits(half)
    }

    /// A [`rounder`](Lanes::rounder) that leaves the biases of two exponents in the low bits.
    #[inline(always)]
    fn exponent_offset() -> Self {
        Self::rounder() + Self::constant(2.0 * Self::Elem::BIAS as f64)
    }

    /// Adding this rounds a small number to an integer, which the sum's low bits then hold.
    #[inline(always)]
    fn rounder() -> Self {
        Self::constant((3u64 << (Self::Elem::FRACTION_BITS - 1)) as f64)
    }
}

/// Hints that the cache line at `at` will be read soon. Any address is harmless.
#[inline(always)]
pub fn prefetch<T>(at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
    }
    let _ = at;
}

/// [`prefetch`] into the L2 cache, for a line that is not read for a while.
#[inline(always)]
pub fn prefetch_far<T>(at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(at.cast());
    }
    let _ = at;
}

/// For each mask of eight lanes, the numbers of those that hold, in four bits each.
static COMPRESSIONS: [u32; 256] = {
    let (mut orders, mut mask) = ([0; 256], 255usize);
    while mask > 0 {
        let mut rest = mask;
        while rest > 0 {
            orders[mask] = orders[mask] << 4 | rest.ilog2();
            rest ^= 1 << rest.ilog2();
        }
        mask -= 1;
    }
    orders
};

/// The most lanes in any vector.
pub const MAX_LANES: usize = 16;

/// Implements operators on a one-field wrapper.
macro_rules! operators {
    ($t:ty, |$a:ident, $b:ident| $($operator:ident $method:ident $body:expr;)*) => {$(
        impl std::ops::$operator for $t {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                Self($body)
            }
        }
    )*};
}
use operators;

/// Implements negation as a flip of the sign bit.
macro_rules! negation {
    ($t:ty) => {
        impl std::ops::Neg for $t {
            type Output = Self;
            #[inline(always)]
            fn neg(self) -> Self {
                self ^ Self::constant(-0.0)
            }
        }
    };
}
use negation;

/// Implements methods of [`Lanes`], one to a line.
macro_rules! methods {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result { $body }
    )*};
}
use methods;

/// Implements the four ways in which [`Lanes`] reaches memory. The bodies lean on their contracts.
macro_rules! memory {
    (|$vector:ident, $at:ident, $len:ident| $load:expr, $store:expr, $load_first:expr, $store_first:expr) => {
        #[inline(always)]
        unsafe fn load($at: *const Self::Elem) -> Self {
            // SAFETY: the caller promises `LANES` readable elements.
            unsafe { Self($load) }
        }
        #[inline(always)]
        unsafe fn store(self, $at: *mut Self::Elem) {
            let $vector = self.0;
            // SAFETY: the caller promises `LANES` writable elements.
            unsafe { $store }
        }
        #[inline(always)]
        unsafe fn load_first($at: *const Self::Elem, $len: usize) -> Self {
            // SAFETY: the caller promises `len` readable elements, and no other lane is touched.
            unsafe { Self($load_first) }
        }
        #[inline(always)]
        unsafe fn store_first(self, $at: *mut Self::Elem, $len: usize) {
            let $vector = self.0;
            // SAFETY: the caller promises `len` writable elements, and no other lane is touched.
            unsafe { $store_first }
        }
    };
}
use memory;
