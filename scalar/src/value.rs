//! One element whose type is known at run time.

use std::fmt;

use crate::{DType, DefaultFloatMode, Element, with_element};

/// One element of any type. Two are equal when their types and bits are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    word: u64,
}

impl Scalar {
    /// The element of type `dtype` in the low bits of `word`.
    #[inline]
    pub fn from_word(dtype: DType, word: u64) -> Self {
        with_element!(dtype, T => T::from_word(word).into())
    }

    /// `value` converted to `dtype`, as [`Scalar::convert`] does it.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        Self::from(value).convert(dtype)
    }

    /// `value` converted to `dtype`, as [`Scalar::convert`] does it.
    pub fn from_i64(dtype: DType, value: i64) -> Self {
        Self::from(value).convert(dtype)
    }

    /// `0`, `+0.0` or `false`.
    pub const fn zero(dtype: DType) -> Self {
        Self { dtype, word: 0 }
    }

    /// `1` or `true`.
    pub fn one(dtype: DType) -> Self {
        Self::from_i64(dtype, 1)
    }

    /// The least value of the type: `-inf` for a float.
    pub fn lowest(dtype: DType) -> Self {
        if dtype == DType::Bool { false.into() } else { Self::from_f64(dtype, f64::NEG_INFINITY) }
    }

    /// The greatest value of the type: `inf` for a float.
    pub fn highest(dtype: DType) -> Self {
        Self::from_f64(dtype, f64::INFINITY)
    }

    /// The element's type.
    #[inline]
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The element's bits, extended with zeros.
    #[inline]
    pub const fn word(self) -> u64 {
        self.word
    }

    /// The element converted to `T`.
    #[inline]
    pub fn to<T: Element>(self) -> T {
        T::from_word(if self.dtype == T::DTYPE { self.word } else { self.convert(T::DTYPE).word })
    }

    /// Converts as Rust's `as` does: integers wrap, floats round to nearest, and a float becomes an
    /// integer by truncation, saturating, with NaN as 0. Anything but zero is `true`.
    pub fn convert(self, dtype: DType) -> Self {
        use crate::convert::Convert;
        DefaultFloatMode::apply(
            self.word,
            |word| with_element!(self.dtype, A => with_element!(dtype, B => A::from_word(word).convert::<B>().into())),
        )
    }
}

impl<T: Element> From<T> for Scalar {
    #[inline]
    fn from(value: T) -> Self {
        Self { dtype: T::DTYPE, word: value.to_word() }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_element!(self.dtype, T => fmt::Debug::fmt(&T::from_word(self.word), f))
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.dtype)
    }
}
