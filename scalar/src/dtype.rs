//! Element types, as values and as Rust types.

use std::fmt;

use half::{bf16, f16};

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each variant is named after its Rust type")]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    /// Every element type.
    pub const ALL: [Self; 13] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64]
    };

    /// Bytes in one element. It is also the element's alignment.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The name of the Rust type.
    pub const fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"]
            [self as usize]
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is `f16` or `bf16`, which are computed in `f32`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether this is a signed integer.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an integer, signed or not. `bool` is none.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The unsigned integer of the same size.
    pub const fn unsigned(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that arrays can hold. There is one for each [`DType`].
///
/// All are plain data with no padding. Every bit pattern is valid, except that a `bool` is 0 or 1.
pub trait Element:
    sealed::Sealed
    + bytemuck::NoUninit
    + bytemuck::CheckedBitPattern
    + Default
    + PartialOrd
    + fmt::Debug
    + fmt::Display
    + Send
    + Sync
{
    /// This type as a value.
    const DTYPE: DType;

    /// The element's bits, extended with zeros.
    fn to_word(self) -> u64;

    /// The element in the low bits of `word`. Any low byte but zero is `true`.
    fn from_word(word: u64) -> Self;
}

macro_rules! elements {
    ($($dtype:ident: $t:ty, |$x:ident| $to:expr, |$word:ident| $from:expr;)*) => {$(
        impl sealed::Sealed for $t {}
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $x = self;
                u64::from($to)
            }
            #[inline(always)]
            fn from_word($word: u64) -> Self {
                $from
            }
        }
    )*};
}

elements! {
    Bool: bool, |x| x, |w| w as u8 != 0;
    I8: i8, |x| x as u8, |w| w as i8;
    I16: i16, |x| x as u16, |w| w as i16;
    I32: i32, |x| x as u32, |w| w as i32;
    I64: i64, |x| x as u64, |w| w as i64;
    U8: u8, |x| x, |w| w as u8;
    U16: u16, |x| x, |w| w as u16;
    U32: u32, |x| x, |w| w as u32;
    U64: u64, |x| x, |w| w;
    F16: f16, |x| x.to_bits(), |w| f16::from_bits(w as u16);
    BF16: bf16, |x| x.to_bits(), |w| bf16::from_bits(w as u16);
    F32: f32, |x| x.to_bits(), |w| f32::from_bits(w as u32);
    F64: f64, |x| x.to_bits(), |w| f64::from_bits(w);
}

/// Evaluates an expression with a type alias bound to the [`Element`] of a [`DType`].
///
/// ```
/// use abaca_scalar::{DType, with_element};
/// assert_eq!(with_element!(DType::I16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body, Bool bool, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8,
            U16 u16, U32 u32, U64 u64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $t:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $t;
                $body
            })*
        }
    };
}
