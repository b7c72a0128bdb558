//! 128-bit vectors from `wide`: NEON on ARM, SSE2 on x86, and plain arrays elsewhere.

use std::array::from_fn;
use std::ptr;

use bytemuck::cast;
use wide::{f32x4, f64x2, i32x4, i64x2, u32x4, u64x2};

use super::{Job, Lanes, Simd, fma, memory, methods, negation, operators};

/// NEON instructions on 16-byte operands that `wide` has no method for. Their result is `{0}`.
#[cfg(target_arch = "aarch64")]
macro_rules! neon {
    ($instructions:expr, $($operand:expr),*) => {{
        let result: std::arch::aarch64::uint8x16_t;
        // SAFETY: every AArch64 CPU has NEON, and these instructions touch only the registers that are named.
        unsafe {
            std::arch::asm!(
                $instructions,
                out(vreg) result,
                $(in(vreg) cast::<_, std::arch::aarch64::uint8x16_t>($operand),)*
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        cast::<_, u32x4>(result)
    }};
}

#[derive(Clone, Copy)]
pub struct Portable;

// SAFETY: a back end has no lanes of its own, and its vectors are sealed.
unsafe impl super::Sealed for Portable {}

impl Simd for Portable {
    type F32 = F32;
    type F64 = F64;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };
    const HAS_FMA: bool = fma::NATIVE;

    #[inline(never)]
    fn enter<J: Job>(job: J) -> J::Output {
        job.run::<Self>()
    }

    #[cfg(target_arch = "aarch64")]
    methods! {
        fn widen_halves(x: [crate::f16; 8]) -> [f32; 8] =
            cast([neon!("fcvtl {0:v}.4s, {1:v}.4h", x), neon!("fcvtl2 {0:v}.4s, {1:v}.8h", x)]);
        fn narrow_to_halves(x: [f32; 8]) -> [crate::f16; 8] = {
            let [low, high] = cast::<_, [f32x4; 2]>(x);
            cast(neon!("fcvtn {0:v}.4h, {1:v}.4s\nfcvtn2 {0:v}.8h, {2:v}.4s", low, high))
        };
    }
}

macro_rules! vector {
    ($name:ident($wide:ident), $elem:ty, $bits:ty, $signed:ty, $lanes:literal, $fma:path, $neon:literal) => {
        #[derive(Clone, Copy)]
        pub struct $name($wide);

        operators! { $name, |a, b|
            Add add a + b; Sub sub a - b; Mul mul a * b; Div div a / b;
            BitAnd bitand a & b; BitOr bitor a | b; BitXor bitxor a ^ b;
        }
        negation!($name);

        impl std::ops::Not for $name {
            type Output = Self;
            methods! { fn not(self) -> Self = Self(!self.0); }
        }

        impl $name {
            methods! {
                fn bits(self) -> $bits = cast(self.0);
                fn pick(self, other: Self, source: impl Fn(usize) -> usize) -> Self = {
                    let both: [$elem; 2 * $lanes] = cast([self.0, other.0]);
                    Self($wide::from_array(from_fn(|lane| both[source(lane)])))
                };
            }

            /// Nearly every x86 CPU has a wider back end, so there this is called, which keeps builds short.
            #[cfg_attr(target_arch = "x86_64", inline(never))]
            #[cfg_attr(not(target_arch = "x86_64"), inline(always))]
            unsafe fn read_lanes(at: *const $elem, len: usize) -> $wide {
                // SAFETY: `load_first` has `len` readable elements, and only those are read.
                $wide::from_array(from_fn(|lane| if lane < len { unsafe { at.add(lane).read() } } else { 0.0 }))
            }
        }

        // SAFETY: `LANES` is the vector's width, and partial loads and stores copy only `len` elements.
        unsafe impl super::Sealed for $name {}

        impl Lanes for $name {
            type Elem = $elem;
            type Mask = Self;
            const LANES: usize = $lanes;

            memory!(|v, at, len| ptr::read_unaligned(at.cast()), ptr::write_unaligned(at.cast(), v),
                Self::read_lanes(at, len),
                for (lane, x) in v.to_array().into_iter().enumerate() {
                    if lane < len {
                        at.add(lane).write(x);
                    }
                });

            methods! {
                fn splat(value: $elem) -> Self = Self($wide::splat(value));
                fn mul_add(self, b: Self, c: Self) -> Self =
                    Self($wide::from_array($fma(self.0.to_array(), b.0.to_array(), c.0.to_array())));
                fn sqrt(self) -> Self = Self(self.0.sqrt());
                fn lt(self, b: Self) -> Self = Self(self.0.simd_lt(b.0));
                fn le(self, b: Self) -> Self = Self(self.0.simd_le(b.0));
                fn eq(self, b: Self) -> Self = Self(self.0.simd_eq(b.0));
                fn select(mask: Self, yes: Self, no: Self) -> Self = Self(mask.0.select(yes.0, no.0));
                fn mask_bits(mask: Self) -> u32 = mask.0.to_bitmask() as u32;
                fn add_bits(self, b: Self) -> Self = Self(cast(self.bits() + b.bits()));
                fn sub_bits(self, b: Self) -> Self = Self(cast(self.bits() - b.bits()));
                fn lt_bits(self, b: Self) -> Self = Self(cast(cast::<_, $signed>(self.0).simd_lt(cast::<_, $signed>(b.0))));
                fn shift_left(self, count: u32) -> Self = Self(cast(self.bits() << count));
                fn shift_right(self, count: u32) -> Self = Self(cast(self.bits() >> count));
                fn interleave(self, b: Self) -> (Self, Self) = (
                    self.pick(b, |i| i / 2 + i % 2 * $lanes),
                    self.pick(b, |i| $lanes / 2 + i / 2 + i % 2 * $lanes),
                );
                fn deinterleave(self, b: Self) -> (Self, Self) = (self.pick(b, |i| 2 * i), self.pick(b, |i| 2 * i + 1));
            }

            #[cfg(not(target_arch = "aarch64"))]
            methods! {
                fn permute(self, indices: Self) -> Self =
                    self.pick(self, |lane| indices.bits().to_array()[lane] as usize % $lanes);
            }

            #[cfg(target_arch = "aarch64")]
            methods! {
                // A lane's first byte gives each of its bytes their source.
                fn permute(self, indices: Self) -> Self = {
                    const WIDTH: u8 = 16 / $lanes;
                    let [firsts, within] = [!(WIDTH - 1), WIDTH - 1].map(|part| from_fn::<u8, 16, _>(|byte| byte as u8 & part));
                    let starts = neon!("tbl {0:v}.16b, {{{1:v}.16b}}, {2:v}.16b", indices.shift_left(WIDTH.ilog2()).0, firsts);
                    let sources = starts & u32x4::splat(0x0f0f_0f0f) | cast::<_, u32x4>(within);
                    Self(cast(neon!("tbl {0:v}.16b, {{{1:v}.16b}}, {2:v}.16b", self.0, sources)))
                };
                fn minimum(self, b: Self) -> Self =
                    Self(cast(neon!(concat!("fmin {0:v}", $neon, ", {1:v}", $neon, ", {2:v}", $neon), self.0, b.0)));
                fn maximum(self, b: Self) -> Self =
                    Self(cast(neon!(concat!("fmax {0:v}", $neon, ", {1:v}", $neon, ", {2:v}", $neon), self.0, b.0)));
                fn round_even(self) -> Self = Self(cast(neon!(concat!("frintn {0:v}", $neon, ", {1:v}", $neon), self.0)));
            }
        }
    };
}

vector!(F32(f32x4), f32, u32x4, i32x4, 4, fma::narrow, ".4s");
vector!(F64(f64x2), f64, u64x2, i64x2, 2, fma::wide, ".2d");
