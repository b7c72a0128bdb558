//! The error of each float function, against correctly rounded ones.

use abaca_scalar::Op;
use abaca_scalar::lanes::Real;

use crate::{tiled, words};

type Oracle = fn(f64) -> f64;

/// Each function, its oracle, and the bounds that its docs state: in ULP from the true value for
/// `f32`, and from the correctly rounded one for `f64`.
const FUNCTIONS: &[(Op, Oracle, f64, f64)] = &[
    (Op::Sqrt, f64::sqrt, 0.5, 0.0),
    (Op::Rsqrt, pxfm::f_rsqrt, 1.5, 1.0),
    (Op::Exp, pxfm::f_exp, 0.93, 1.0),
    (Op::Exp2, pxfm::f_exp2, 0.93, 1.0),
    (Op::Expm1, pxfm::f_expm1, 1.34, 1.0),
    (Op::Log, pxfm::f_log, 0.92, 1.0),
    (Op::Log1p, pxfm::f_log1p, 0.92, 1.0),
    (Op::Sin, pxfm::f_sin, 1.18, 1.0),
    (Op::Cos, pxfm::f_cos, 1.19, 1.0),
    (Op::Tanh, pxfm::f_tanh, 1.23, 1.0),
    (Op::Sigmoid, pxfm::f_logistic, 1.49, 1.0),
    (Op::Erf, pxfm::f_erf, 1.19, 1.0),
    (Op::Ndtr, ndtr, 4.0, 5.0),
    (Op::Cbrt, pxfm::f_cbrt, 0.51, 1.0),
    (Op::Log2, pxfm::f_log2, 0.51, 1.0),
    (Op::Log10, pxfm::f_log10, 0.51, 1.0),
    (Op::Tan, pxfm::f_tan, 0.51, 1.0),
    (Op::Asin, pxfm::f_asin, 0.51, 1.0),
    (Op::Acos, pxfm::f_acos, 0.51, 1.0),
    (Op::Atan, pxfm::f_atan, 0.51, 1.0),
    (Op::Sinh, pxfm::f_sinh, 0.51, 1.0),
    (Op::Cosh, pxfm::f_cosh, 0.51, 1.0),
    (Op::Asinh, pxfm::f_asinh, 0.51, 1.0),
    (Op::Acosh, pxfm::f_acosh, 0.51, 1.0),
    (Op::Atanh, pxfm::f_atanh, 0.51, 1.0),
    (Op::Erfc, pxfm::f_erfc, 0.51, 2.0),
    (Op::ErfInv, pxfm::f_erfinv, 0.51, 0.0),
    (Op::Lgamma, pxfm::f_lgamma, 0.51, 2.0),
    (Op::Digamma, pxfm::f_digamma, 0.51, 1.0),
    (Op::BesselI0e, pxfm::f_i0e, 0.51, 2.0),
    (Op::BesselI1e, |x| pxfm::f_i1e(x.abs()).copysign(x), 0.51, 3.0),
];

/// `erfc(-x / √2) / 2`, corrected for the rounding of that argument.
fn ndtr(x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
    let x = x.clamp(-40.0, 40.0);
    let z = -x * FRAC_1_SQRT_2;
    let lost = (-x).mul_add(FRAC_1_SQRT_2, -z) + x * 4.833646656726457e-17;
    (pxfm::f_erfc(z) - lost * FRAC_2_SQRT_PI * pxfm::f_exp(-z * z)) / 2.0
}

/// How far `got` is from `want`, in units of `T`'s last place. A special value must be exact.
fn ulps<T: Real>(got: T, want: f64) -> f64 {
    let rounded = T::from_f64(want);
    if want.is_nan() || got.is_nan() || !rounded.is_finite() || want == 0.0 {
        let same = got.to_word() == rounded.to_word() || (got.is_nan() && want.is_nan());
        return if same { 0.0 } else { f64::INFINITY };
    }
    let binade =
        f64::from_bits(want.abs().max(T::min_positive_value().convert()).to_bits() & f64::INFINITY.to_bits());
    (got.convert::<f64>() - want).abs() / binade / T::epsilon().convert::<f64>()
}

/// The greatest error and where it is.
fn worst<T: Real>(op: Op, x: &[T], y: &[T], oracle: impl Fn(f64, f64) -> f64) -> (f64, T, T) {
    let results = tiled(op, x, y);
    let errors = (0..x.len()).map(|i| (ulps(results[i], oracle(x[i].convert(), y[i].convert())), x[i], y[i]));
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn specials<T: Real>() -> Vec<T> {
    let plain =
        [0.0, 0.5, 1.0, 2.0, 3.0, 88.7, 709.7, 103.9, 745.0, f64::INFINITY, f64::NAN].map(T::from_f64);
    let extremes = [T::from_word(1), T::min_positive_value(), T::max_value()];
    plain.into_iter().chain(extremes).flat_map(|x| [x, -x]).collect()
}

/// Specials, random bits, everyday magnitudes, and neighbours of 1 and of the multiples of π/2.
fn samples<T: Real>(seed: u64, count: usize) -> Vec<T> {
    let draw = |(i, word): (usize, u64)| {
        let unit = (word as i64) as f64 / 2f64.powi(63);
        match i % 6 {
            0 => T::from_word(word),
            1 => T::from_f64(unit * 800.0),
            2 => T::from_f64(1.0 + unit / f64::from(1u32 << (word % 24))),
            3 => T::from_f64((word >> (34 + word % 28)) as f64 * std::f64::consts::FRAC_PI_2),
            _ => T::from_f64(unit * f64::from(1u32 << (word % 10)) / 16.0),
        }
    };
    specials().into_iter().chain(words(seed).take(count).enumerate().map(draw)).collect()
}

fn within_bounds<T: Real>(count: usize) {
    let x = samples::<T>(1, count);
    let mut results: Vec<_> = FUNCTIONS
        .iter()
        .map(|&(op, oracle, single, double)| (op, worst(op, &x, &x, |x, _| oracle(x)), [single, double]))
        .collect();

    let specials = specials::<T>();
    let pairs = specials.iter().flat_map(|&x| specials.iter().map(move |&y| (x, y)));
    // Exponents that bring the power close to overflow, where the logarithm's error counts most.
    let reach = T::max_value().convert::<f64>().ln();
    let steep = x.iter().zip(words(3)).map(|(&x, word)| {
        (x, T::from_f64((word as i64) as f64 / 2f64.powi(63) * reach / x.convert::<f64>().ln()))
    });
    let (x, y): (Vec<T>, Vec<T>) =
        pairs.chain(steep).chain(x.iter().copied().zip(samples(2, count).into_iter().rev())).unzip();
    results.push((Op::Pow, worst(Op::Pow, &x, &y, pxfm::f_pow), [1.07, 1.0]));
    let scales = [0.5, 1.0].map(T::from_f64).repeat(x.len());
    let gaussian = |x: f64, y: f64| {
        let x = x.clamp(-40.0, 40.0);
        pxfm::f_exp(-x * x * y).mul_add(-x.mul_add(x, -x * x) * y, pxfm::f_exp(-x * x * y))
    };
    results.push((Op::Gaussian, worst(Op::Gaussian, &x, &scales[..x.len()], gaussian), [1.5, 2.0]));
    results.push((Op::Atan2, worst(Op::Atan2, &x, &y, pxfm::f_atan2), [0.51, 1.0]));

    results.iter().for_each(|(op, worst, _)| println!("{} {op}: {worst:?}", T::DTYPE));
    results.retain(|(_, worst, bounds)| worst.0 > bounds[size_of::<T>() / 8]);
    assert!(results.is_empty(), "{results:?}");
}

#[test]
fn sampled_errors_are_within_the_stated_bounds() {
    within_bounds::<f32>(20_000);
    within_bounds::<f64>(20_000);
}

#[test]
#[ignore = "takes a minute"]
fn ten_million_samples_are_within_the_stated_bounds() {
    within_bounds::<f32>(10_000_000);
    within_bounds::<f64>(10_000_000);
}

#[test]
#[ignore = "takes a minute or two for each function"]
fn every_f32_is_within_the_stated_bound() {
    let mut over = Vec::new();
    for &(op, oracle, bound, _) in FUNCTIONS {
        let blocks = (0..1u32 << 16).map(|high| {
            let x: Vec<f32> = (0..1 << 16).map(|low| f32::from_bits(high << 16 | low)).collect();
            worst(op, &x, &x, |x, _| oracle(x))
        });
        let (error, at, _) = blocks.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{op}: {error:.3} ULP at {at:e}");
        over.extend((error > bound).then_some(op));
    }
    assert_eq!(over, []);
}

#[test]
fn a_single_erfinv_is_the_double_one_rounded() {
    // Of these, about a dozen are so near a tie that the polynomial cannot decide.
    let x: Vec<f32> = (0x3c00_0000..=0x3f80_0000).step_by(64).map(f32::from_bits).collect();
    let rounded = x.iter().map(|&x| pxfm::f_erfinv(x.into()) as f32);
    assert!(tiled(Op::ErfInv, &x, &x).into_iter().eq(rounded));
}

#[test]
fn a_double_erfinv_is_correctly_rounded() {
    let mut rng = fastrand::Rng::with_seed(0);
    let edges = [0.0, -0.0, 1e-150, 1e-310, 0.99, 1.0, -1.0, 1.5, f64::INFINITY, f64::NAN];
    let drawn = (0..200_000).map(|i| (2.0 * rng.f64() - 1.0) * [1.0, 1.0, 1.0, 1e-3, 1e-9][i % 5]);
    let x: Vec<f64> = drawn.chain(edges).collect();
    for (&x, y) in x.iter().zip(tiled(Op::ErfInv, &x, &x)) {
        let expected = pxfm::f_erfinv(x);
        assert!(y.to_bits() == expected.to_bits() || y.is_nan() && expected.is_nan(), "{x:e}");
    }
}

#[test]
fn rounding_agrees_with_the_standard_library() {
    let ties =
        (-9..9).map(|i| f64::from(i) + 0.5).chain([0.49999999999999994, 4503599627370495.5, 8388607.5]);
    let x: Vec<f64> = samples(4, 2000).into_iter().chain(ties).collect();
    let narrow: Vec<f32> = x.iter().map(|&x| x as f32).collect();
    let oracles: [(Op, Oracle); 5] = [
        (Op::Floor, f64::floor),
        (Op::Ceil, f64::ceil),
        (Op::Trunc, f64::trunc),
        (Op::RoundAway, f64::round),
        (Op::RoundEven, f64::round_ties_even),
    ];
    for (op, oracle) in oracles {
        assert_eq!(worst(op, &x, &x, |x, _| oracle(x)).0, 0.0, "{op}");
        assert_eq!(worst(op, &narrow, &narrow, |x, _| oracle(x)).0, 0.0, "{op}");
    }
}
