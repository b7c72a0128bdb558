//! Which code computes each operation on integers and `bool`.

use super::TileFn;
use super::loops::elements;
use crate::lanes::Simd;
use crate::{DType, Op};

pub fn find<S: Simd>(op: Op, dtype: DType) -> Option<TileFn> {
    /// The operations that tell signed from unsigned.
    macro_rules! ordered {
        ($t:ty) => {
            match op {
                Op::Min => elements!(S, |x: $t, y: $t| -> $t { x.min(y) }),
                Op::Max => elements!(S, |x: $t, y: $t| -> $t { x.max(y) }),
                Op::Lt => elements!(S, |x: $t, y: $t| -> bool { x < y }),
                Op::Le => elements!(S, |x: $t, y: $t| -> bool { x <= y }),
                Op::Abs => elements!(S, |x: $t| -> $t { x.abs_diff(0) as $t }),
                Op::Sign => elements!(S, |x: $t| -> $t { x.cmp(&0) as $t }),
                Op::Div if const { size_of::<$t>() < 8 } => {
                    elements!(S, |x: $t, y: $t| -> $t {
                        if y == 0 { !0 } else { quotient(x as f64, y as f64) as $t }
                    })
                }
                Op::Rem if const { size_of::<$t>() < 8 } => {
                    elements!(S, |x: $t, y: $t| -> $t {
                        x.wrapping_sub(y.wrapping_mul(quotient(x as f64, y as f64) as $t))
                    })
                }
                Op::Div => {
                    elements!(serial, |x: $t, y: $t| -> $t { if y == 0 { !0 } else { x.wrapping_div(y) } })
                }
                Op::Rem => {
                    elements!(serial, |x: $t, y: $t| -> $t { if y == 0 { x } else { x.wrapping_rem(y) } })
                }
                _ => return None,
            }
        };
    }
    macro_rules! width {
        ($t:ty, $signed:ty) => {
            match op {
                Op::Neg => elements!(S, |x: $t| -> $t { x.wrapping_neg() }),
                Op::Not => elements!(S, |x: $t| -> $t { !x }),
                Op::CountOnes => elements!(serial, |x: $t| -> $t { x.count_ones() as $t }),
                Op::LeadingZeros => elements!(serial, |x: $t| -> $t { x.leading_zeros() as $t }),
                Op::TrailingZeros => elements!(serial, |x: $t| -> $t { x.trailing_zeros() as $t }),
                Op::Add => elements!(S, |x: $t, y: $t| -> $t { x.wrapping_add(y) }),
                Op::Sub => elements!(S, |x: $t, y: $t| -> $t { x.wrapping_sub(y) }),
                Op::Mul => elements!(S, |x: $t, y: $t| -> $t { x.wrapping_mul(y) }),
                Op::And => elements!(S, |x: $t, y: $t| -> $t { x & y }),
                Op::Or => elements!(S, |x: $t, y: $t| -> $t { x | y }),
                Op::Xor => elements!(S, |x: $t, y: $t| -> $t { x ^ y }),
                Op::Eq => elements!(S, |x: $t, y: $t| -> bool { x == y }),
                Op::Ne => elements!(S, |x: $t, y: $t| -> bool { x != y }),
                Op::ShiftLeft => {
                    elements!(S, |x: $t, y: $t| -> $t { if y < <$t>::BITS as $t { x << y } else { 0 } })
                }
                Op::ShiftRightLogical => {
                    elements!(S, |x: $t, y: $t| -> $t { if y < <$t>::BITS as $t { x >> y } else { 0 } })
                }
                Op::ShiftRightArithmetic => {
                    elements!(S, |x: $signed, y: $t| -> $signed { x >> y.min(<$t>::BITS as $t - 1) })
                }
                Op::Select => {
                    elements!(S, |choice: u8, x: $t, y: $t| -> $t { if choice != 0 { x } else { y } })
                }
                _ if dtype.is_signed() => ordered!($signed),
                _ => ordered!($t),
            }
        };
    }
    Some(match (op, dtype.size()) {
        (Op::Not, _) if dtype == DType::Bool => elements!(S, |x: u8| -> bool { x == 0 }),
        (Op::Threefry, _) => elements!(S, |key: u64, counter: u64| -> u64 { threefry(key, counter) }),
        (_, 1) => width!(u8, i8),
        (_, 2) => width!(u16, i16),
        (_, 4) => width!(u32, i32),
        _ => width!(u64, i64),
    })
}

/// The low bits of a quotient of integers of at most 32 bits. Vectors divide only floats, and in `f64` no such quotient
/// rounds up to a whole number. The last sum leaves the integer in the low bits.
#[inline(always)]
fn quotient(x: f64, y: f64) -> u32 {
    ((x / y).trunc() + (3u64 << 51) as f64).to_bits() as u32
}

/// Threefry-2x32 with 20 rounds (Salmon et al., SC 2011). The low half of each word is the first.
#[inline(always)]
fn threefry(key: u64, counter: u64) -> u64 {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let (mut x, mut y) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    // Written out, because the compiler vectorises only an innermost loop.
    macro_rules! rounds {
        ($($injection:literal: $($rotation:literal)*;)*) => {$(
            $(
                x = x.wrapping_add(y);
                y = y.rotate_left($rotation) ^ x;
            )*
            x = x.wrapping_add(keys[$injection % 3]);
            y = y.wrapping_add(keys[($injection + 1) % 3].wrapping_add($injection));
        )*};
    }
    rounds! { 1: 13 15 26 6; 2: 17 29 16 24; 3: 13 15 26 6; 4: 17 29 16 24; 5: 13 15 26 6; }
    u64::from(x) | u64::from(y) << 32
}
