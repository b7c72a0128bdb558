//! 256-bit vectors with fused multiply-add.

use std::arch::x86_64::*;

use super::{COMPRESSIONS, Job, Lanes, MAX_LANES, Simd, memory, methods, negation, operators};
use crate::f16;

/// Calls intrinsics that work on registers alone.
macro_rules! x86 {
    ($call:expr) => {
        // SAFETY: this module's types are only named by `dispatch`, for a back end that was `detected`.
        unsafe { $call }
    };
}

#[derive(Clone, Copy)]
pub struct Avx2;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && is_x86_feature_detected!("popcnt")
}

// SAFETY: a back end has no lanes of its own, and its vectors are sealed.
unsafe impl super::Sealed for Avx2 {}

impl Simd for Avx2 {
    type F32 = F32;
    type F64 = F64;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn enter<J: Job>(job: J) -> J::Output {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        #[inline(never)]
        fn avx2<J: Job>(job: J) -> J::Output {
            job.run::<Avx2>()
        }
        x86!(avx2(job))
    }

    methods! {
        fn widen_halves(x: [f16; 8]) -> [f32; 8] = bytemuck::cast(x86!(_mm256_cvtph_ps(bytemuck::cast(x))));
        fn widen_in_lanes(pairs: F32, high: bool) -> F32 = x86!({
            let order: [u8; 32] = std::array::from_fn(|byte| (byte % 8 / 2 * 4 + byte % 16 / 8 * 2 + byte % 2) as u8);
            let within = _mm256_shuffle_epi8(bytemuck::cast(pairs.0), bytemuck::cast(order));
            let sorted = _mm256_permute4x64_epi64::<0b11_01_10_00>(within);
            F32(_mm256_cvtph_ps(bytemuck::cast::<_, [__m128i; 2]>(sorted)[usize::from(high)]))
        });
        fn narrow_to_halves(x: [f32; 8]) -> [f16; 8] =
            bytemuck::cast(x86!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(x))));
    }
}

#[derive(Clone, Copy)]
pub struct F32(__m256);

#[derive(Clone, Copy)]
pub struct F64(__m256d);

operators! { F32, |a, b|
    Add add x86!(_mm256_add_ps(a, b));
    Sub sub x86!(_mm256_sub_ps(a, b));
    Mul mul x86!(_mm256_mul_ps(a, b));
    Div div x86!(_mm256_div_ps(a, b));
    BitAnd bitand x86!(_mm256_and_ps(a, b));
    BitOr bitor x86!(_mm256_or_ps(a, b));
    BitXor bitxor x86!(_mm256_xor_ps(a, b));
}
negation!(F32);

operators! { F64, |a, b|
    Add add x86!(_mm256_add_pd(a, b));
    Sub sub x86!(_mm256_sub_pd(a, b));
    Mul mul x86!(_mm256_mul_pd(a, b));
    Div div x86!(_mm256_div_pd(a, b));
    BitAnd bitand x86!(_mm256_and_pd(a, b));
    BitOr bitor x86!(_mm256_or_pd(a, b));
    BitXor bitxor x86!(_mm256_xor_pd(a, b));
}
negation!(F64);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
/// Exchanges the middle two of four 64-bit quarters.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

/// All ones in the first `words` 32-bit words.
#[inline(always)]
fn low_words(words: usize) -> __m256i {
    x86!(_mm256_cmpgt_epi32(_mm256_set1_epi32(words as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)))
}

/// Stores the first `words` 32-bit words in plain pieces. On AMD's CPUs a masked store takes far longer.
///
/// # Safety
/// They are writable, and at most 8.
#[inline(always)]
unsafe fn store_words(mut to: *mut f32, words: usize, vector: __m256) {
    // SAFETY: the pieces make up `words`.
    unsafe {
        if words == 8 {
            return _mm256_storeu_ps(to, vector);
        }
        let mut rest = _mm256_castps256_ps128(vector);
        if words & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(vector));
        }
        if words & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
        }
        if words & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }
}

impl std::ops::Not for F32 {
    type Output = Self;
    methods! { fn not(self) -> Self = self ^ Self::from_word(u64::MAX); }
}

impl F32 {
    methods! {
        fn bits(self) -> __m256i = bytemuck::cast(self.0);
        fn of(bits: __m256i) -> Self = Self(bytemuck::cast(bits));
        fn swap_middle(v: __m256) -> Self = Self::of(x86!(_mm256_permute4x64_epi64::<SWAP_MIDDLE>(Self(v).bits())));
        fn exchange_halves(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm256_permute2f128_ps::<0x20>(self.0, b.0)), Self(_mm256_permute2f128_ps::<0x31>(self.0, b.0))));
        fn transpose_quarters(rows: &mut [Self; MAX_LANES]) -> () = for _ in 0..2 {
            let old = *rows;
            for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                (rows[to], rows[to + 1]) = old[from].interleave_within(old[from + 2]);
            }
        };
    }
}

// SAFETY: `LANES` is the register's width, and partial loads and stores are masked.
unsafe impl super::Sealed for F32 {}

impl Lanes for F32 {
    type Elem = f32;
    type Mask = Self;
    const LANES: usize = 8;

    memory!(
        |v, at, len| _mm256_loadu_ps(at),
        _mm256_storeu_ps(at, v),
        _mm256_maskload_ps(at, low_words(len)),
        store_words(at, len, v)
    );

    #[inline(always)]
    unsafe fn load_where(from: *const f32, mask: Self) -> Self {
        // SAFETY: the caller promises the lanes that the mask selects, and no other is touched.
        unsafe { Self(_mm256_maskload_ps(from, mask.bits())) }
    }

    methods! {
        fn splat(value: f32) -> Self = Self(x86!(_mm256_set1_ps(value)));
        fn mul_add(self, b: Self, c: Self) -> Self = Self(x86!(_mm256_fmadd_ps(self.0, b.0, c.0)));
        fn sqrt(self) -> Self = Self(x86!(_mm256_sqrt_ps(self.0)));
        fn lt(self, b: Self) -> Self = Self(x86!(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, b.0)));
        fn le(self, b: Self) -> Self = Self(x86!(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, b.0)));
        fn eq(self, b: Self) -> Self = Self(x86!(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, b.0)));
        fn select(mask: Self, yes: Self, no: Self) -> Self = Self(x86!(_mm256_blendv_ps(no.0, yes.0, mask.0)));
        fn mask_bits(mask: Self) -> u32 = x86!(_mm256_movemask_ps(mask.0)) as u32;
        fn first(len: usize) -> Self = Self::of(low_words(len.min(MAX_LANES)));
        fn add_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_add_epi32(self.bits(), b.bits())));
        fn sub_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_sub_epi32(self.bits(), b.bits())));
        fn lt_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_cmpgt_epi32(b.bits(), self.bits())));
        fn min_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_min_epi32(self.bits(), b.bits())));
        fn max_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_max_epi32(self.bits(), b.bits())));
        fn shift_left(self, n: u32) -> Self = Self::of(x86!(_mm256_sll_epi32(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn shift_right(self, n: u32) -> Self = Self::of(x86!(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn compress(self, mask: Self) -> Self = x86!({
            let order = _mm256_set1_epi32(COMPRESSIONS[Self::mask_bits(mask) as usize] as i32);
            self.permute(Self::of(_mm256_srlv_epi32(order, _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))))
        });
        fn permute(self, indices: Self) -> Self = Self(x86!(_mm256_permutevar8x32_ps(self.0, indices.bits())));
        fn interleave_within(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm256_unpacklo_ps(self.0, b.0)), Self(_mm256_unpackhi_ps(self.0, b.0))));
        fn interleave(self, b: Self) -> (Self, Self) = {
            let (low, high) = self.interleave_within(b);
            low.exchange_halves(high)
        };
        fn deinterleave(self, b: Self) -> (Self, Self) = (
            Self::swap_middle(x86!(_mm256_shuffle_ps::<0b10_00_10_00>(self.0, b.0))),
            Self::swap_middle(x86!(_mm256_shuffle_ps::<0b11_01_11_01>(self.0, b.0))),
        );
        fn fold_step(self, b: Self, width: usize) -> (Self, Self) =
            if width == 4 { self.exchange_halves(b) } else { self.interleave_within(b) };
        fn transpose(rows: &mut [Self; MAX_LANES]) -> () = {
            for i in 0..4 {
                (rows[i], rows[i + 4]) = rows[i].exchange_halves(rows[i + 4]);
            }
            Self::transpose_quarters(rows);
        };
        fn greater_or(self, b: Self) -> Self = Self(x86!(_mm256_max_ps(self.0, b.0)));
        fn less_or(self, b: Self) -> Self = Self(x86!(_mm256_min_ps(self.0, b.0)));
        fn round_even(self) -> Self = Self(x86!(_mm256_round_ps::<NEAREST>(self.0)));
    }
}

impl std::ops::Not for F64 {
    type Output = Self;
    methods! { fn not(self) -> Self = self ^ Self::from_word(u64::MAX); }
}

impl F64 {
    methods! {
        fn bits(self) -> __m256i = bytemuck::cast(self.0);
        fn of(bits: __m256i) -> Self = Self(bytemuck::cast(bits));
        fn swap_middle(v: __m256d) -> Self = Self(x86!(_mm256_permute4x64_pd::<SWAP_MIDDLE>(v)));
        fn exchange_halves(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm256_permute2f128_pd::<0x20>(self.0, b.0)), Self(_mm256_permute2f128_pd::<0x31>(self.0, b.0))));
    }
}

// SAFETY: `LANES` is the register's width, and partial loads and stores are masked.
unsafe impl super::Sealed for F64 {}

impl Lanes for F64 {
    type Elem = f64;
    type Mask = Self;
    const LANES: usize = 4;

    memory!(
        |v, at, len| _mm256_loadu_pd(at),
        _mm256_storeu_pd(at, v),
        _mm256_maskload_pd(at, low_words(2 * len)),
        store_words(at.cast(), 2 * len, _mm256_castpd_ps(v))
    );

    #[inline(always)]
    unsafe fn load_where(from: *const f64, mask: Self) -> Self {
        // SAFETY: the caller promises the lanes that the mask selects, and no other is touched.
        unsafe { Self(_mm256_maskload_pd(from, mask.bits())) }
    }

    methods! {
        fn splat(value: f64) -> Self = Self(x86!(_mm256_set1_pd(value)));
        fn mul_add(self, b: Self, c: Self) -> Self = Self(x86!(_mm256_fmadd_pd(self.0, b.0, c.0)));
        fn sqrt(self) -> Self = Self(x86!(_mm256_sqrt_pd(self.0)));
        fn lt(self, b: Self) -> Self = Self(x86!(_mm256_cmp_pd::<_CMP_LT_OQ>(self.0, b.0)));
        fn le(self, b: Self) -> Self = Self(x86!(_mm256_cmp_pd::<_CMP_LE_OQ>(self.0, b.0)));
        fn eq(self, b: Self) -> Self = Self(x86!(_mm256_cmp_pd::<_CMP_EQ_OQ>(self.0, b.0)));
        fn select(mask: Self, yes: Self, no: Self) -> Self = Self(x86!(_mm256_blendv_pd(no.0, yes.0, mask.0)));
        fn mask_bits(mask: Self) -> u32 = x86!(_mm256_movemask_pd(mask.0)) as u32;
        fn first(len: usize) -> Self = Self::of(low_words(2 * len.min(MAX_LANES)));
        fn add_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_add_epi64(self.bits(), b.bits())));
        fn sub_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_sub_epi64(self.bits(), b.bits())));
        fn lt_bits(self, b: Self) -> Self = Self::of(x86!(_mm256_cmpgt_epi64(b.bits(), self.bits())));
        fn shift_left(self, n: u32) -> Self = Self::of(x86!(_mm256_sll_epi64(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn shift_right(self, n: u32) -> Self = Self::of(x86!(_mm256_srl_epi64(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn compress(self, mask: Self) -> Self = Self::of(F32::of(self.bits()).compress(F32::of(mask.bits())).bits());
        // AVX2 permutes only 32-bit words by a vector of indices: lane `i` is words `2i` and `2i + 1`.
        fn permute(self, indices: Self) -> Self = x86!({
            let low = _mm256_shuffle_epi32::<0b10_10_00_00>(indices.shift_left(1).bits());
            Self::of(_mm256_permutevar8x32_epi32(self.bits(), _mm256_or_si256(low, _mm256_set1_epi64x(1 << 32))))
        });
        fn interleave_within(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm256_unpacklo_pd(self.0, b.0)), Self(_mm256_unpackhi_pd(self.0, b.0))));
        fn interleave(self, b: Self) -> (Self, Self) = {
            let (low, high) = self.interleave_within(b);
            low.exchange_halves(high)
        };
        fn fold_step(self, b: Self, width: usize) -> (Self, Self) =
            if width == 2 { self.exchange_halves(b) } else { self.interleave_within(b) };
        fn transpose(rows: &mut [Self; MAX_LANES]) -> () = {
            let (low, high) = (rows[0].exchange_halves(rows[2]), rows[1].exchange_halves(rows[3]));
            ((rows[0], rows[1]), (rows[2], rows[3])) = (low.0.interleave_within(high.0), low.1.interleave_within(high.1));
        };
        fn deinterleave(self, b: Self) -> (Self, Self) = (
            Self::swap_middle(x86!(_mm256_unpacklo_pd(self.0, b.0))),
            Self::swap_middle(x86!(_mm256_unpackhi_pd(self.0, b.0))),
        );
        fn greater_or(self, b: Self) -> Self = Self(x86!(_mm256_max_pd(self.0, b.0)));
        fn less_or(self, b: Self) -> Self = Self(x86!(_mm256_min_pd(self.0, b.0)));
        fn round_even(self) -> Self = Self(x86!(_mm256_round_pd::<NEAREST>(self.0)));
    }
}
