//! Which code converts between each two types.

use bytemuck::Pod;

use super::loops::{Loop, compiled, elements};
use super::{Tile, TileFn};
use crate::lanes::{Simd, Single};
use crate::{Convert, DType, bf16, f16, with_element};

/// A type whose every bit pattern is an element.
pub trait Number: Convert + Pod {}
impl<T: Convert + Pod> Number for T {}

/// The conversion from `f16` to `f32` if `WIDENS`, and otherwise back.
struct Halves<const WIDENS: bool>;

impl<const WIDENS: bool> Loop for Halves<WIDENS> {
    #[inline(always)]
    unsafe fn run<S: Simd>(Tile { result, operands: [x, ..], len }: Tile) {
        // SAFETY: this is the tile function's own contract.
        unsafe {
            if WIDENS {
                in_eights(x.cast(), result.cast(), len, S::widen_halves)
            } else {
                in_eights(x.cast(), result.cast(), len, S::narrow_to_halves)
            }
        }
    }
}

/// # Safety
/// `len` elements are readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn in_eights<A: Convert, B: Convert>(
    from: *const A,
    to: *mut B,
    len: usize,
    convert: impl Fn([A; 8]) -> [B; 8],
) {
    let whole = len - len % 8;
    // SAFETY: every offset is under `len`, and each eight ends by `whole`.
    unsafe {
        for at in (0..whole).step_by(8) {
            to.add(at).cast::<[B; 8]>().write(convert(from.add(at).cast::<[A; 8]>().read()));
        }
        for at in whole..len {
            to.add(at).write_volatile(from.add(at).read().convert());
        }
    }
}

pub fn pair<S: Simd, A: Number, B: Convert>() -> TileFn {
    elements!(S, <A: Number, B: Convert>, |x: A| -> B { x.convert() })
}

pub fn convert<S: Simd>(from: DType, to: DType) -> TileFn {
    match (from, to) {
        (DType::F16, DType::F32) => compiled::<S, Halves<true>>(),
        (DType::F32, DType::F16) => compiled::<S, Halves<false>>(),
        _ => by_element::<S>(from, to),
    }
}

fn by_element<S: Simd>(from: DType, to: DType) -> TileFn {
    // Only the common pairs are compiled for each back end.
    macro_rules! pairs {
        ($($from:pat => $A:ty: $($to:ident $B:ty),*;)*) => {
            match from {
                $($from => match to {
                    $(DType::$to => pair::<S, $A, $B>(),)*
                    _ => with_element!(to, B => pair::<Single, $A, B>()),
                },)*
            }
        };
    }
    pairs! {
        DType::Bool | DType::U8 => u8: I32 i32, I64 i64, F32 f32, F64 f64;
        DType::I8 => i8: F32 f32;
        DType::I16 => i16: F32 f32;
        DType::U16 => u16: F32 f32;
        DType::I32 => i32: I64 i64, F32 f32, F64 f64;
        DType::U32 => u32: U64 u64, F32 f32;
        DType::I64 => i64: I32 i32, F32 f32, F64 f64;
        DType::U64 => u64: U32 u32, F32 f32, F64 f64;
        DType::F16 => f16: F64 f64;
        DType::BF16 => bf16: F32 f32;
        DType::F32 => f32: I32 i32, BF16 bf16, F64 f64;
        DType::F64 => f64: I32 i32, I64 i64, F32 f32;
    }
}

pub fn bitcast<S: Simd>(from: DType) -> TileFn {
    macro_rules! canonical {
        ($t:ty, $infinity:expr, $nan:expr) => {
            elements!(S, |x: $t| -> $t { if x & (<$t>::MAX >> 1) > $infinity { $nan } else { x } })
        };
    }
    match (from, from.size()) {
        (DType::F16, _) => canonical!(u16, 0x7c00, 0x7e00),
        (DType::BF16, _) => canonical!(u16, 0x7f80, 0x7fc0),
        (DType::F32, _) => canonical!(u32, 0x7f80 << 16, 0x7fc0 << 16),
        (DType::F64, _) => canonical!(u64, 0x7ff0 << 48, 0x7ff8 << 48),
        (_, 1) => pair::<Single, u8, u8>(),
        (_, 2) => pair::<Single, u16, u16>(),
        (_, 4) => pair::<Single, u32, u32>(),
        _ => pair::<Single, u64, u64>(),
    }
}
