//! 512-bit vectors.

use std::arch::x86_64::*;
use std::sync::LazyLock;

use super::{Job, Lanes, MAX_LANES, Simd, memory, methods, negation, operators};
use crate::{DefaultFloatMode, f16};

/// Calls intrinsics that work on registers alone.
macro_rules! x86 {
    ($call:expr) => {
        // SAFETY: this module's types are only named by `dispatch`, for a back end that was `detected`.
        unsafe { $call }
    };
}

#[derive(Clone, Copy)]
pub struct Avx512;

pub fn detected() -> bool {
    super::avx2::detected()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512cd")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

// SAFETY: a back end has no lanes of its own, and its vectors are sealed.
unsafe impl super::Sealed for Avx512 {}

impl Simd for Avx512 {
    type F32 = F32;
    type F64 = F64;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter<J: Job>(job: J) -> J::Output {
        #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,f16c,bmi1,bmi2,lzcnt,popcnt")]
        #[inline(never)]
        fn avx512<J: Job>(job: J) -> J::Output {
            job.run::<Avx512>()
        }
        x86!(avx512(job))
    }

    methods! {
        fn widen_halves(x: [f16; 8]) -> [f32; 8] = super::avx2::Avx2::widen_halves(x);
        fn widen_in_lanes(pairs: F32, high: bool) -> F32 = x86!({
            let order: [u16; 32] = std::array::from_fn(|half| (half % 16 * 2 + half / 16) as u16);
            let sorted = _mm512_permutexvar_epi16(bytemuck::cast(order), pairs.bits());
            F32(_mm512_cvtph_ps(bytemuck::cast::<_, [__m256i; 2]>(sorted)[usize::from(high)]))
        });
        fn narrow_to_halves(x: [f32; 8]) -> [f16; 8] = super::avx2::Avx2::narrow_to_halves(x);
    }
}

/// [`Avx512`] with `vdpbf16ps`.
#[derive(Clone, Copy)]
pub struct WithPairs;

/// Intel's CPUs take longer over the instruction than over two multiply-adds.
pub fn has_pairs() -> bool {
    static HAS_PAIRS: LazyLock<bool> = LazyLock::new(|| {
        let CpuidResult { ebx, edx, ecx, .. } = __cpuid(0);
        let is_amd = bytemuck::bytes_of(&[ebx, edx, ecx]) == b"AuthenticAMD";
        let _mode = DefaultFloatMode::enter();
        is_amd
            && detected()
            && is_x86_feature_detected!("avx512bf16")
            && WithPairs::enter(PairSums) == Avx512::enter(PairSums)
    });
    *HAS_PAIRS
}

/// Sums that tell two rounded multiply-adds from any other order or rounding. Makers often build a dot-product
/// instruction to round less, and one CPU that did would break the promise of equal bits.
struct PairSums;

impl Job for PairSums {
    type Output = [f32; MAX_LANES];

    #[inline(always)]
    fn run<S: Simd>(self) -> Self::Output {
        let (mut sums, mut state) = (S::F32::from_word(0), 1u32);
        // Two `bf16` of either sign, from 2^-15 to 2.
        let mut pair = |_| {
            state = state.rotate_left(13).wrapping_mul(0x9e37_79b9);
            f32::from_bits(state & 0x87ff_87ff | 0x3800_3800)
        };
        for _ in 0..64 {
            let [x, y] = [std::array::from_fn(&mut pair), std::array::from_fn(&mut pair)];
            sums = S::mul_add_pairs(S::F32::from_array(&x), S::F32::from_array(&y), sums);
        }
        sums.to_array()
    }
}

// SAFETY: as for `Avx512`.
unsafe impl super::Sealed for WithPairs {}

impl Simd for WithPairs {
    type F32 = F32;
    type F64 = F64;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter<J: Job>(job: J) -> J::Output {
        #[target_feature(
            enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16,f16c,bmi1,bmi2,lzcnt,popcnt"
        )]
        #[inline(never)]
        fn with_pairs<J: Job>(job: J) -> J::Output {
            job.run::<WithPairs>()
        }
        x86!(with_pairs(job))
    }

    #[inline(always)]
    fn mul_add_pairs(x: F32, y: F32, sum: F32) -> F32 {
        use std::mem::transmute as cast;
        x86!(F32(_mm512_dpbf16_ps(sum.0, cast::<__m512, __m512bh>(x.0), cast::<__m512, __m512bh>(y.0))))
    }
}

#[derive(Clone, Copy)]
pub struct F32(__m512);

#[derive(Clone, Copy)]
pub struct F64(__m512d);

operators! { F32, |a, b|
    Add add x86!(_mm512_add_ps(a, b));
    Sub sub x86!(_mm512_sub_ps(a, b));
    Mul mul x86!(_mm512_mul_ps(a, b));
    Div div x86!(_mm512_div_ps(a, b));
    BitAnd bitand x86!(_mm512_and_ps(a, b));
    BitOr bitor x86!(_mm512_or_ps(a, b));
    BitXor bitxor x86!(_mm512_xor_ps(a, b));
}
negation!(F32);

operators! { F64, |a, b|
    Add add x86!(_mm512_add_pd(a, b));
    Sub sub x86!(_mm512_sub_pd(a, b));
    Mul mul x86!(_mm512_mul_pd(a, b));
    Div div x86!(_mm512_div_pd(a, b));
    BitAnd bitand x86!(_mm512_and_pd(a, b));
    BitOr bitor x86!(_mm512_or_pd(a, b));
    BitXor bitxor x86!(_mm512_xor_pd(a, b));
}
negation!(F64);

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

#[inline(always)]
fn low_bits(len: usize) -> u32 {
    x86!(_bzhi_u32(u32::MAX, len as u32))
}

impl F32 {
    #[inline(always)]
    fn bits(self) -> __m512i {
        bytemuck::cast(self.0)
    }

    #[inline(always)]
    fn of(bits: __m512i) -> Self {
        Self(bytemuck::cast(bits))
    }

    /// Lane `i` is lane `source(i)` of the two vectors laid end to end.
    #[inline(always)]
    fn pick(self, other: Self, source: impl Fn(usize) -> usize) -> Self {
        let indices: [u32; 16] = std::array::from_fn(|lane| source(lane) as u32);
        Self(x86!(_mm512_permutex2var_ps(self.0, bytemuck::cast(indices), other.0)))
    }
}

// SAFETY: `LANES` is the register's width, and partial loads and stores are masked.
unsafe impl super::Sealed for F32 {}

impl Lanes for F32 {
    type Elem = f32;
    type Mask = __mmask16;
    const LANES: usize = 16;

    memory!(
        |v, at, len| _mm512_loadu_ps(at),
        _mm512_storeu_ps(at, v),
        _mm512_maskz_loadu_ps(low_bits(len) as _, at),
        _mm512_mask_storeu_ps(at, low_bits(len) as _, v)
    );

    #[inline(always)]
    unsafe fn load_where(from: *const f32, mask: u16) -> Self {
        // SAFETY: the caller promises the lanes that the mask selects, and no other is touched.
        unsafe { Self(_mm512_maskz_loadu_ps(mask, from)) }
    }

    #[inline(always)]
    unsafe fn load_spliced(low: *const f32, high: *const f32, split: usize) -> Self {
        // SAFETY: the caller promises the lanes that the masks select, and no other is touched.
        unsafe { Self(_mm512_mask_loadu_ps(Self::load_first(low, split).0, !Self::first(split), high)) }
    }

    methods! {
        fn splat(value: f32) -> Self = Self(x86!(_mm512_set1_ps(value)));
        fn mul_add(self, b: Self, c: Self) -> Self = Self(x86!(_mm512_fmadd_ps(self.0, b.0, c.0)));
        fn sqrt(self) -> Self = Self(x86!(_mm512_sqrt_ps(self.0)));
        fn lt(self, b: Self) -> u16 = x86!(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, b.0));
        fn le(self, b: Self) -> u16 = x86!(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, b.0));
        fn eq(self, b: Self) -> u16 = x86!(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, b.0));
        fn select(mask: u16, yes: Self, no: Self) -> Self = Self(x86!(_mm512_mask_blend_ps(mask, no.0, yes.0)));
        fn mask_bits(mask: u16) -> u32 = mask.into();
        fn first(len: usize) -> u16 = low_bits(len.min(MAX_LANES)) as u16;
        fn add_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_add_epi32(self.bits(), b.bits())));
        fn sub_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_sub_epi32(self.bits(), b.bits())));
        fn lt_bits(self, b: Self) -> u16 = x86!(_mm512_cmplt_epi32_mask(self.bits(), b.bits()));
        fn min_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_min_epi32(self.bits(), b.bits())));
        fn max_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_max_epi32(self.bits(), b.bits())));
        fn compress(self, mask: u16) -> Self = Self(x86!(_mm512_mask_compress_ps(self.0, mask, self.0)));
        fn shift_left(self, n: u32) -> Self = Self::of(x86!(_mm512_sll_epi32(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn shift_right(self, n: u32) -> Self = Self::of(x86!(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn permute(self, indices: Self) -> Self = Self(x86!(_mm512_permutexvar_ps(indices.bits(), self.0)));
        fn interleave_within(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm512_unpacklo_ps(self.0, b.0)), Self(_mm512_unpackhi_ps(self.0, b.0))));
        fn interleave(self, b: Self) -> (Self, Self) =
            (self.pick(b, |i| i / 2 + i % 2 * 16), self.pick(b, |i| 8 + i / 2 + i % 2 * 16));
        fn deinterleave(self, b: Self) -> (Self, Self) = (self.pick(b, |i| 2 * i), self.pick(b, |i| 2 * i + 1));
        // Fixed shuffles overwrite no operand and need no indices, so the matrix stays in registers.
        fn transpose(rows: &mut [Self; MAX_LANES]) -> () = x86!({
            for _ in 0..2 {
                let old = *rows;
                for to in (0..16).step_by(2) {
                    let from = to - to % 4 / 2;
                    rows[to] = Self(_mm512_unpacklo_ps(old[from].0, old[from + 2].0));
                    rows[to + 1] = Self(_mm512_unpackhi_ps(old[from].0, old[from + 2].0));
                }
            }
            for _ in 0..2 {
                let old = *rows;
                for to in 0..8 {
                    let from = to + to / 4 * 4;
                    rows[to] = Self(_mm512_shuffle_f32x4::<0b10_00_10_00>(old[from].0, old[from + 4].0));
                    rows[to + 8] = Self(_mm512_shuffle_f32x4::<0b11_01_11_01>(old[from].0, old[from + 4].0));
                }
            }
        });
        fn greater_or(self, b: Self) -> Self = Self(x86!(_mm512_max_ps(self.0, b.0)));
        fn less_or(self, b: Self) -> Self = Self(x86!(_mm512_min_ps(self.0, b.0)));
        fn round_even(self) -> Self = Self(x86!(_mm512_roundscale_ps::<NEAREST>(self.0)));
        fn scale(self, e: Self) -> Self = Self(x86!(_mm512_scalef_ps(self.0, (e - Self::exponent_offset()).0)));
    }
}

impl F64 {
    #[inline(always)]
    fn bits(self) -> __m512i {
        bytemuck::cast(self.0)
    }

    #[inline(always)]
    fn of(bits: __m512i) -> Self {
        Self(bytemuck::cast(bits))
    }

    /// Lane `i` is lane `source(i)` of the two vectors laid end to end.
    #[inline(always)]
    fn pick(self, other: Self, source: impl Fn(usize) -> usize) -> Self {
        let indices: [u64; 8] = std::array::from_fn(|lane| source(lane) as u64);
        Self(x86!(_mm512_permutex2var_pd(self.0, bytemuck::cast(indices), other.0)))
    }
}

// SAFETY: `LANES` is the register's width, and partial loads and stores are masked.
unsafe impl super::Sealed for F64 {}

impl Lanes for F64 {
    type Elem = f64;
    type Mask = __mmask8;
    const LANES: usize = 8;

    memory!(
        |v, at, len| _mm512_loadu_pd(at),
        _mm512_storeu_pd(at, v),
        _mm512_maskz_loadu_pd(low_bits(len) as _, at),
        _mm512_mask_storeu_pd(at, low_bits(len) as _, v)
    );

    #[inline(always)]
    unsafe fn load_where(from: *const f64, mask: u8) -> Self {
        // SAFETY: the caller promises the lanes that the mask selects, and no other is touched.
        unsafe { Self(_mm512_maskz_loadu_pd(mask, from)) }
    }

    #[inline(always)]
    unsafe fn load_spliced(low: *const f64, high: *const f64, split: usize) -> Self {
        // SAFETY: the caller promises the lanes that the masks select, and no other is touched.
        unsafe { Self(_mm512_mask_loadu_pd(Self::load_first(low, split).0, !Self::first(split), high)) }
    }

    methods! {
        fn splat(value: f64) -> Self = Self(x86!(_mm512_set1_pd(value)));
        fn mul_add(self, b: Self, c: Self) -> Self = Self(x86!(_mm512_fmadd_pd(self.0, b.0, c.0)));
        fn sqrt(self) -> Self = Self(x86!(_mm512_sqrt_pd(self.0)));
        fn lt(self, b: Self) -> u8 = x86!(_mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, b.0));
        fn le(self, b: Self) -> u8 = x86!(_mm512_cmp_pd_mask::<_CMP_LE_OQ>(self.0, b.0));
        fn eq(self, b: Self) -> u8 = x86!(_mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self.0, b.0));
        fn select(mask: u8, yes: Self, no: Self) -> Self = Self(x86!(_mm512_mask_blend_pd(mask, no.0, yes.0)));
        fn mask_bits(mask: u8) -> u32 = mask.into();
        fn first(len: usize) -> u8 = low_bits(len.min(MAX_LANES)) as u8;
        fn add_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_add_epi64(self.bits(), b.bits())));
        fn sub_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_sub_epi64(self.bits(), b.bits())));
        fn lt_bits(self, b: Self) -> u8 = x86!(_mm512_cmplt_epi64_mask(self.bits(), b.bits()));
        fn min_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_min_epi64(self.bits(), b.bits())));
        fn max_bits(self, b: Self) -> Self = Self::of(x86!(_mm512_max_epi64(self.bits(), b.bits())));
        fn compress(self, mask: u8) -> Self = Self(x86!(_mm512_mask_compress_pd(self.0, mask, self.0)));
        fn shift_left(self, n: u32) -> Self = Self::of(x86!(_mm512_sll_epi64(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn shift_right(self, n: u32) -> Self = Self::of(x86!(_mm512_srl_epi64(self.bits(), _mm_cvtsi32_si128(n as _))));
        fn permute(self, indices: Self) -> Self = Self(x86!(_mm512_permutexvar_pd(indices.bits(), self.0)));
        fn interleave_within(self, b: Self) -> (Self, Self) =
            x86!((Self(_mm512_unpacklo_pd(self.0, b.0)), Self(_mm512_unpackhi_pd(self.0, b.0))));
        fn interleave(self, b: Self) -> (Self, Self) =
            (self.pick(b, |i| i / 2 + i % 2 * 8), self.pick(b, |i| 4 + i / 2 + i % 2 * 8));
        fn deinterleave(self, b: Self) -> (Self, Self) = (self.pick(b, |i| 2 * i), self.pick(b, |i| 2 * i + 1));
        fn greater_or(self, b: Self) -> Self = Self(x86!(_mm512_max_pd(self.0, b.0)));
        fn less_or(self, b: Self) -> Self = Self(x86!(_mm512_min_pd(self.0, b.0)));
        fn round_even(self) -> Self = Self(x86!(_mm512_roundscale_pd::<NEAREST>(self.0)));
        fn scale(self, e: Self) -> Self = Self(x86!(_mm512_scalef_pd(self.0, (e - Self::exponent_offset()).0)));
    }
}
