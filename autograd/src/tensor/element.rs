//! Kinds of element types.

use abaca_scalar::{Element, bf16, f16};

/// Any element type, with the type that its sums and products have.
pub trait Summable: Element {
    /// As in NumPy: a float's own type, and otherwise 64 bits.
    type Total: Number;
}

/// An integer or a float.
pub trait Number: Summable {}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Number<Total = Self> {
    /// The type that it is computed in: `f32` for a half, and otherwise itself.
    type Working: Float<Working = Self::Working>;
}

/// An integer or `bool`.
pub trait Bits: Element {}

/// An integer, signed or not.
pub trait Integer: Number + Bits {}

macro_rules! kinds {
    ($($($t:ty),+ => $total:ty: $kinds:tt;)*) => {$($(
        impl Summable for $t {
            type Total = $total;
        }
        kinds!(@each $t $kinds);
    )+)*};
    (@each $t:ty [$($kind:ident),+]) => { $(impl $kind for $t {})+ };
}

kinds! {
    bool => i64: [Bits];
    i8, i16, i32, i64 => i64: [Number, Bits, Integer];
    u8, u16, u32, u64 => u64: [Number, Bits, Integer];
    f16, bf16, f32, f64 => Self: [Number];
}

macro_rules! floats {
    ($($t:ty => $working:ty),*) => {$(
        impl Float for $t {
            type Working = $working;
        }
    )*};
}

floats!(f16 => f32, bf16 => f32, f32 => f32, f64 => f64);
