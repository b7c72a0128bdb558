//! Conversions of halves against the `half` crate, and the cases that rounding twice gets wrong.

use abaca_scalar::lanes::{Job, Lanes, Simd, dispatch};
use abaca_scalar::{Backend, Convert, DType, Scalar, bf16, f16};

#[test]
fn halves_convert_as_the_half_crate_does() {
    for bits in 0..=u16::MAX {
        let (short, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
        for (got, want) in [(short.convert::<f32>(), short.to_f32()), (brain.convert(), brain.to_f32())] {
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:x}");
        }
        // The ties of both types, and their neighbours.
        for low in [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001] {
            let x = f32::from_bits(u32::from(bits) << 16 | low);
            if x.is_nan() {
                assert!(x.convert::<f16>().is_nan() && x.convert::<bf16>().is_nan());
            } else {
                assert_eq!(x.convert::<f16>().to_bits(), f16::from_f32(x).to_bits(), "{x:e}");
                assert_eq!(x.convert::<bf16>().to_bits(), bf16::from_f32(x).to_bits(), "{x:e}");
            }
        }
    }
}

#[test]
fn every_back_end_converts_halves_as_one_element_does() {
    struct Check;
    impl Job for Check {
        type Output = ();
        #[inline(always)]
        fn run<S: Simd>(self) {
            let agree = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            for bits in 0..=u16::MAX {
                let half = f16::from_bits(bits);
                assert!(agree(S::widen_halves([half; 8])[0], half.convert()), "{half}");
                let pairs = S::F32::from_word(u64::from(bits) | u64::from(!bits) << 16);
                for (high, half) in [(false, half), (true, f16::from_bits(!bits))] {
                    let lanes = S::widen_in_lanes(pairs, high).to_array();
                    assert!(lanes[..S::F32::LANES].iter().all(|&got| agree(got, half.convert())), "{half}");
                }
                let near_ties = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x4000, 0x8000];
                let singles = near_ties.map(|low| f32::from_bits(u32::from(bits) << 16 | low));
                for (got, x) in S::narrow_to_halves(singles).into_iter().zip(singles) {
                    assert!(agree(got.convert(), x.convert::<f16>().convert()), "{x:e}");
                }
            }
        }
    }
    Backend::for_each(|_| dispatch(Check));
}

#[test]
fn wide_values_round_to_halves_once() {
    assert_eq!((2049.0 + 1e-9).convert::<f16>().to_f32(), 2050.0);
    assert_eq!((-2051.0 + 1e-9).convert::<f16>().to_f32(), -2050.0);
    assert_eq!(((257i64 << 40) + 1).convert::<bf16>().to_f64(), (258i64 << 40) as f64);
    assert_eq!((-1e300).convert::<bf16>(), bf16::NEG_INFINITY);
}

#[test]
fn integers_wrap_and_floats_saturate() {
    assert_eq!(300.convert::<u8>(), 44);
    assert_eq!(
        (300.7f32.convert::<u8>(), (-1.9f64).convert::<i8>(), f32::NAN.convert::<i32>()),
        (255, -1, 0)
    );
    assert_eq!((256.convert::<bool>(), (-0.0).convert::<bool>()), (true, false));
    assert_eq!((Scalar::lowest(DType::I16), Scalar::highest(DType::U64)), (i16::MIN.into(), u64::MAX.into()));
}
