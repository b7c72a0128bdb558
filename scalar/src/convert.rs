//! Conversions between element types. They have no branches, so loops of them become vector code.

use half::{bf16, f16};

use crate::Element;

/// Conversion between any two element types, by the rule of [`Scalar::convert`](crate::Scalar::convert).
///
/// Each type widens without loss to one of four carriers, and narrows from it with one rounding.
pub trait Convert: Element {
    /// `self` as a `T`.
    fn convert<T: Convert>(self) -> T;
    /// Narrows an `i64`.
    fn from_i64(x: i64) -> Self;
    /// Narrows a `u64`.
    fn from_u64(x: u64) -> Self;
    /// Narrows or widens an `f32`.
    fn from_f32(x: f32) -> Self;
    /// Narrows an `f64`.
    fn from_f64(x: f64) -> Self;
}

macro_rules! convert {
    ($($t:ty: $carrier:ident($widen:path), |$x:ident| [$i64:expr, $u64:expr, $f32:expr, $f64:expr];)*) => {$(
        impl Convert for $t {
            #[inline(always)]
            fn convert<T: Convert>(self) -> T { T::$carrier($widen(self)) }
            #[inline(always)]
            fn from_i64($x: i64) -> Self { $i64 }
            #[inline(always)]
            fn from_u64($x: u64) -> Self { $u64 }
            #[inline(always)]
            fn from_f32($x: f32) -> Self { $f32 }
            #[inline(always)]
            fn from_f64($x: f64) -> Self { $f64 }
        }
    )*};
    ($carrier:ident: $($t:ty),*) => {
        convert! { $($t: $carrier(From::from), |x| [x as _, x as _, x as _, x as _];)* }
    };
}

convert!(from_i64: i8, i16, i32, i64);
convert!(from_u64: u8, u16, u32, u64);
convert!(from_f32: f32);
convert!(from_f64: f64);
convert! {
    bool: from_u64(u64::from), |x| [x != 0, x != 0, x != 0.0, x != 0.0];
    f16: from_f32(widen_f16), |x| [narrow_f16(x as f32), narrow_f16(x as f32), narrow_f16(x), narrow_f16(to_odd(x))];
    bf16: from_f32(widen_bf16), |x| [
        narrow_bf16(integer_to_odd(x.unsigned_abs()).copysign(x as f32)),
        narrow_bf16(integer_to_odd(x)),
        narrow_bf16(x),
        narrow_bf16(to_odd(x))
    ];
}

/// Rounds an inexact value to the neighbour whose last bit is set, so that rounding it again to
/// fewer bits gives what one rounding would.
#[inline(always)]
fn to_odd(x: f64) -> f32 {
    let near = x as f32;
    let overshot = f64::from(near).abs() > x.abs();
    f32::from_bits((near.to_bits() - u32::from(overshot)) | u32::from(f64::from(near) != x))
}

#[inline(always)]
fn integer_to_odd(x: u64) -> f32 {
    let dropped = 40u32.saturating_sub(x.leading_zeros());
    (((x >> dropped) | u64::from(x.trailing_zeros() < dropped)) << dropped) as f32
}

#[inline(always)]
fn widen_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
fn narrow_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16;
    bf16::from_bits(if x.is_nan() { 0x7fc0 } else { rounded } as u16)
}

/// The difference of the exponent biases of `f32` and `f16`, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
fn widen_f16(x: f16) -> f32 {
    let bits = u32::from(x.to_bits());
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { normal })
}

#[inline(always)]
fn narrow_f16(x: f32) -> f16 {
    let magnitude = x.abs().to_bits();
    // The last place of 0.5 is worth the least f16, so this addition does the rounding.
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal =
        (magnitude.wrapping_sub(REBIAS).wrapping_add(0xfff + ((magnitude >> 13) & 1)) >> 13).min(0x7c00);
    let number = if magnitude < REBIAS + (1 << 23) { subnormal } else { normal };
    f16::from_bits(((x.to_bits() >> 16) & 0x8000 | if x.is_nan() { 0x7e00 } else { number }) as u16)
}
