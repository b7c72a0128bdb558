//! Each derivative at the edges of its range, in both modes, against its formula in wider arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

use abaca_autograd::{Float, Result, Scalar, Tensor, bf16, compile, f16, grad, hessian, jvp};

use crate::oracle::{T, assert_near};

type Function<F> = fn(&Tensor<F>) -> Result<Tensor<F>>;
type Oracle = fn(f64) -> f64;

fn normal_density(x: f64) -> f64 {
    FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0 * (-x * x / 2.0).exp()
}

fn ndtr(x: f64) -> f64 {
    libm::erfc(-x * FRAC_1_SQRT_2) / 2.0
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[rustfmt::skip]
fn rules<F: Float>() -> Vec<(&'static str, Function<F>, Oracle)> {
    vec![
        ("sqrt", |x| Ok(x.sqrt()), |x| 0.5 / x.sqrt()),
        ("rsqrt", |x| Ok(x.rsqrt()), |x| -0.5 * x.powf(-1.5)),
        ("cbrt", |x| Ok(x.cbrt()), |x| x.cbrt() / x / 3.0),
        ("reciprocal", |x| Ok(x.reciprocal()), |x| -1.0 / (x * x)),
        ("exp", |x| Ok(x.exp()), f64::exp),
        ("exp2", |x| Ok(x.exp2()), |x| x.exp2() * LN_2),
        ("expm1", |x| Ok(x.expm1()), f64::exp),
        ("log", |x| Ok(x.log()), f64::recip),
        ("log2", |x| Ok(x.log2()), |x| 1.0 / (x * LN_2)),
        ("log10", |x| Ok(x.log10()), |x| 1.0 / (x * LN_10)),
        ("log1p", |x| Ok(x.log1p()), |x| 1.0 / (1.0 + x)),
        ("sin", |x| Ok(x.sin()), f64::cos),
        ("cos", |x| Ok(x.cos()), |x| -x.sin()),
        ("tan", |x| Ok(x.tan()), |x| x.cos().powi(-2)),
        ("asin", |x| Ok(x.asin()), |x| 1.0 / (1.0 - x * x).sqrt()),
        ("acos", |x| Ok(x.acos()), |x| -1.0 / (1.0 - x * x).sqrt()),
        ("atan", |x| Ok(x.atan()), |x| 1.0 / (1.0 + x * x)),
        ("sinh", |x| Ok(x.sinh()), f64::cosh),
        ("cosh", |x| Ok(x.cosh()), f64::sinh),
        ("asinh", |x| Ok(x.asinh()), |x| 1.0 / x.hypot(1.0)),
        ("acosh", |x| Ok(x.acosh()), |x| 1.0 / (x * x - 1.0).sqrt()),
        ("atanh", |x| Ok(x.atanh()), |x| 1.0 / (1.0 - x * x)),
        ("erf", |x| Ok(x.erf()), |x| FRAC_2_SQRT_PI * (-x * x).exp()),
        ("erfc", |x| Ok(x.erfc()), |x| -FRAC_2_SQRT_PI * (-x * x).exp()),
        ("erfinv", |x| Ok(x.erfinv()), |x| T::scalar(x).erfinv().square().exp().item().unwrap() / FRAC_2_SQRT_PI),
        ("ndtr", |x| Ok(x.ndtr()), normal_density),
        ("powi(-12)", |x| x.powi(-12), |x| -12.0 * x.powi(-13)),
        ("powi(-2)", |x| x.powi(-2), |x| -2.0 * x.powi(-3)),
        ("powi(5)", |x| x.powi(5), |x| 5.0 * x.powi(4)),
        ("x^0.1", |x| x.pow(0.1f32), |x| f64::from(0.1f32) * x.powf(f64::from(0.1f32) - 1.0)),
        ("x^-1.5", |x| x.pow(-1.5), |x| -1.5 * x.powf(-2.5)),
        ("atan2(x, x / 2)", |x| x.atan2((x * 0.5).stop_gradient()), |x| if x.abs() < 1e-4 { f64::NAN } else { 0.4 / x }),
        ("atan2(2, x)", |x| Tensor::<f64>::scalar(2.0).astype().atan2(x), |x| -2.0 / (4.0 + x * x)),
        ("elu", |x| Ok(x.elu(1.0)), |x| x.min(0.0).exp()),
        ("softplus", |x| Ok(x.softplus()), sigmoid),
        ("log_sigmoid", |x| Ok(x.log_sigmoid()), |x| sigmoid(-x)),
        // Between these bounds the slopes cross zero, where no relative error is small.
        ("gelu", |x| Ok(x.gelu()), |x| if (-1.5..-0.3).contains(&x) { f64::NAN } else { ndtr(x) + x * normal_density(x) }),
        ("silu", |x| Ok(x.silu()), |x| if (-2.5..-0.6).contains(&x) || x > 4.0 { f64::NAN } else { sigmoid(x) * (1.0 + x * sigmoid(-x)) }),
    ]
}

/// Holds each rule to a few units in the last place, wherever the value and the derivative are normal.
fn sweep<F: Float>(epsilon: f64, least: f64) -> Result<()> {
    let sizes = (-380..380)
        .map(|power| 1.26f64.powi(power))
        .chain((1..24).flat_map(|bits| [1.0, -1.0].map(|side| 1.0 + side / 2f64.powi(bits))));
    let x: Tensor<F> = sizes.flat_map(|size| [size, -size]).collect::<T>().astype();
    let wide = |tensor: &Tensor<F>| tensor.astype::<f64>().to_vec();
    let is_normal =
        |value: f64| value.abs() >= least && Scalar::from_f64(F::DTYPE, value * 1.01).to::<f64>().is_finite();
    let mut faults = Vec::new();
    for (name, function, oracle) in rules::<F>() {
        let (values, forward) = jvp(function, &x, &Tensor::<f64>::ones(x.shape()).astype())?;
        let reverse = grad(|x: &Tensor<F>| Ok(function(x)?.sum_all()));
        let (points, values, mut checked) = (wide(&x)?, wide(&values)?, 0);
        for found in [forward, reverse.call(&x)?, compile(&reverse).call(&x)?] {
            for ((&x, &value), found) in points.iter().zip(&values).zip(wide(&found)?) {
                let expected = oracle(x);
                if is_normal(x) && is_normal(value) && is_normal(expected) {
                    checked += 1;
                    let is_near = (found / expected - 1.0).abs() <= 6.0 * epsilon;
                    faults
                        .extend((!is_near).then(|| format!("{name}'({x:e}) is {found:e}, not {expected:e}")));
                }
            }
        }
        assert!(checked >= 30, "{name} was checked at {checked} points");
    }
    faults.dedup_by_key(|fault| fault[..fault.find('\'').unwrap()].to_owned());
    assert!(faults.is_empty(), "{}: {faults:#?}", F::DTYPE);
    Ok(())
}

#[test]
fn every_rule_is_accurate_over_the_whole_range() -> Result<()> {
    sweep::<f32>(f32::EPSILON.into(), f32::MIN_POSITIVE.into())?;
    sweep::<f16>(f16::EPSILON.into(), f16::MIN_POSITIVE.into())?;
    sweep::<bf16>(bf16::EPSILON.into(), bf16::MIN_POSITIVE.into())
}

/// The expected values are mpmath's, at 50 digits.
#[test]
fn rules_on_doubles_are_accurate_at_their_edges() -> Result<()> {
    let cases: [(Function<f64>, f64, f64); 11] = [
        (|x| Ok(x.asinh()), 1e200, 1e-200),
        (|x| Ok(x.acosh()), 1e200, 1e-200),
        (|x| Ok(x.log10()), 1e307, 4.342944819032518e-308),
        (|x| Ok(x.expm1()), -300.0, 5.148200222412013e-131),
        (|x| Ok(x.erf()), 25.3, 1.1611815798116988e-278),
        (|x| Ok(x.erfinv()), 0.999999999999999, 86852921546858.67),
        (|x| Ok(x.gelu()), -30.1, -2.194955407450478e-196),
        (|x| x.powi(-12), 1e-20, -1.2000000000000008e261),
        (|x| x.pow(0.1), 1e250, 1.0000000000000033e-226),
        (|x| x.atan2(3e-200), 4e-200, 1.2e199),
        (|x| x.atan2(3e200), 4e200, 1.2e-201),
    ];
    for (function, x, expected) in cases {
        let x = T::scalar(x);
        for found in [grad(function).call(&x)?.item()?, jvp(function, &x, &T::scalar(1.0))?.1.item()?] {
            assert!(
                (found / expected - 1.0).abs() <= 6.0 * f64::EPSILON,
                "at {x}: {found:e}, not {expected:e}"
            );
        }
    }
    Ok(())
}

#[track_caller]
fn assert_slopes(function: impl Fn(&T) -> Result<T>, x: &[f64], expected: &[f64]) -> Result<()> {
    let x = T::from_vec(x.to_vec(), [x.len()])?;
    let total = |x: &T| Ok(function(x)?.sum_all());
    assert_eq!(grad(total).call(&x)?.to_vec()?, expected);
    assert_eq!(compile(grad(total)).call(&x)?.to_vec()?, expected);
    for (position, &expected) in expected.iter().enumerate() {
        assert_eq!(jvp(total, &x, &T::zeros(x.shape()).set(position, 1.0)?)?.1.item()?, expected);
    }
    Ok(())
}

#[test]
fn a_zero_derivative_stays_zero_beside_an_infinity() -> Result<()> {
    let none = f64::NEG_INFINITY;
    assert_slopes(|x| Ok(x.clip(-1.0, 1.0)?.acos()), &[1.5, -2.0, 0.0], &[0.0, 0.0, -1.0])?;
    let nested = |x: &T| T::stack(&[x.narrow(0, 0, 2)?.logsumexp([0])?, x.get(2)?], 0)?.logsumexp([0]);
    assert_slopes(nested, &[none, none, 2.0], &[0.0, 0.0, 1.0])?;
    assert_slopes(
        |x| x.greater(0.0)?.select(x.sqrt() * x.log().exp() / x, 0.0),
        &[-1.0, 0.0, 1.0],
        &[0.0, 0.0, 0.5],
    )?;
    assert_slopes(|x| x.std([0]), &[1.0; 3], &[0.0; 3])?;
    assert_slopes(|x| x.std([0]), &[0.1; 3], &[0.0; 3])?;
    assert_slopes(|x| x.norm([0]), &[0.0; 2], &[0.0; 2])?;
    assert_slopes(|x| Ok(x.max([0])?.sqrt()), &[-1.0, 4.0], &[0.0, 0.25])?;
    assert_slopes(|x| x.cumprod(0)?.get(0), &[2.0, f64::INFINITY], &[1.0, 0.0])?;
    // The cotangent that reaches `sin` is zero here, yet its own derivative is not.
    assert_near(&hessian(|x: &T| Ok(x.sin().square())).call(T::scalar(0.0))?, [2.0]);
    Ok(())
}

#[test]
fn values_do_not_cancel_where_the_result_does_not() -> Result<()> {
    let is_near = |found: f32, expected: f64| (f64::from(found) / expected - 1.0).abs() < 1e-6;
    assert!(is_near(Tensor::scalar(-6f32).gelu().item()?, -6.0 * ndtr(-6.0)));
    let inner = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (-6.0 - 0.044715 * 216.0);
    assert!((T::scalar(-6.0).gelu_tanh().item()? / (-6.0 * sigmoid(inner)) - 1.0).abs() < 1e-13);
    for level in [9999.9f32, 10001.7, 12345.678] {
        let (x, one) = (Tensor::full([768], level), Tensor::ones([768]));
        assert_eq!(x.layer_norm(&one, &(&one - 1.0), 1e-5)?.abs().max_all()?.item()?, 0.0);
        assert_eq!(x.var([0])?.item()?, 0.0);
    }
    Ok(())
}
