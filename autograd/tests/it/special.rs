//! Special functions, searches and samplers.

use abaca_autograd::{Result, Rng, Tensor, compile, grad};

use crate::oracle::{T, assert_fails, bits, check, check_at, noise};

// The operands, and then the values that mpmath gives at 40 digits.
const GAMMA: [[f64; 4]; 8] = [
    [0.01, 1e-05, 0.8963367982671973, 0.1036632017328028],
    [0.5, 1.6, 0.9263617298796973, 0.07363827012030265],
    [1.0, 30.0, 0.9999999999999064, 9.357622968840175e-14],
    [3.0, 0.001, 1.6654171665278076e-10, 0.9999999998334583],
    [7.5, 8.4, 0.6690396277402917, 0.3309603722597083],
    [40.0, 200.0, 1.0, 4.626465961509817e-44],
    [10000.0, 9800.0, 0.022207543813969693, 0.9777924561860303],
    [1000000.0, 1001000.0, 0.8413447863683403, 0.15865521363165971],
];
const BETA: [[f64; 4]; 6] = [
    [0.1, 0.2, 0.3, 0.6228433547203174],
    [1.0, 1.0, 0.25, 0.25],
    [2.5, 7.0, 0.9, 0.9999984479014958],
    [30.0, 2.0, 0.1, 2.8000000000000047e-29],
    [500.0, 700.0, 0.4, 0.12051628908943207],
    [0.5, 2000.0, 0.001, 0.9545402415621452],
];
const LOG_NDTR: [[f64; 2]; 5] = [
    [-1000.0, -500007.82669481216],
    [-20.5, -214.0667289632638],
    [-19.5, -194.0169657774975],
    [-1.0, -1.8410216450092636],
    [9.0, -1.1285884059538405e-19],
];
const POLYGAMMA: [[f64; 3]; 5] = [
    [0.0, 2.5, 0.7031566406452432],
    [2.0, 0.01, -2000002.340398677],
    [3.0, -40.3, 769.0208848947725],
    [4.0, -0.75, -24483.2395861688],
    [12.0, 30.0, -9.121334210785209e-11],
];

fn columns<const N: usize>(rows: &[[f64; N]]) -> [T; N] {
    std::array::from_fn(|column| T::from_fn([rows.len()], |row| rows[row][column]).unwrap())
}

#[track_caller]
fn assert_digits(found: &T, expected: &T, tolerance: f64) {
    assert!(found.allclose(expected, tolerance, 0.0).unwrap(), "{}", (found / expected - 1.0));
}

#[test]
fn special_functions_keep_their_digits_in_the_tails() -> Result<()> {
    let [a, x, lower, upper] = columns(&GAMMA);
    assert_digits(&a.gammainc(&x)?, &lower, 1e-12);
    assert_digits(&a.gammaincc(&x)?, &upper, 1e-12);
    let [a, b, x, share] = columns(&BETA);
    assert_digits(&a.betainc(&b, &x)?, &share, 1e-12);
    let [x, log] = columns(&LOG_NDTR);
    assert_digits(&x.log_ndtr(), &log, 1e-15);
    assert_digits(&x.astype::<f32>().log_ndtr().astype(), &log, 1e-6);
    for [order, x, value] in POLYGAMMA {
        assert_digits(&T::scalar(x).polygamma(order as u8), &T::scalar(value), 1e-14);
    }
    Ok(())
}

#[test]
fn special_functions_know_their_ends() -> Result<()> {
    let (x, nan) = (T::from([0.0, f64::INFINITY, -1.0, f64::NAN]), f64::NAN);
    assert_eq!(bits(&T::scalar(2.0).gammainc(&x)?), bits(&T::from([0.0, 1.0, nan, nan])));
    assert_eq!(bits(&x.gammaincc(2.0)?), bits(&T::from([0.0, nan, nan, nan])));
    assert_eq!(
        bits(&T::scalar(2.0).betainc(3.0, T::from([0.0, 1.0, 1.5]))?),
        bits(&T::from([0.0, 1.0, nan]))
    );
    assert_eq!(bits(&x.entr()), bits(&T::from([0.0, f64::NEG_INFINITY, f64::NEG_INFINITY, nan])));
    assert_eq!(bits(&T::scalar(0.0).xlogy(&x)?), bits(&T::from([0.0, 0.0, 0.0, nan])));
    assert_eq!(x.sinc().narrow(0, 0, 3)?.to_vec()?, [1.0, 0.0, 0.0]);
    assert_eq!(grad(|x: &T| T::scalar(1.0).gammainc(x)).call(T::scalar(0.0))?.item()?, 1.0);
    assert_fails(x.hypot(T::ones([3])), &["hypot", "[4]", "[3]"]);
    Ok(())
}

#[test]
fn special_functions_have_both_modes_on_every_executor() {
    let positive =
        [T::from([0.4, 3.0, 25.0, 2.0]), T::from([2.0, 1.1, 24.0, 7.5]), T::from([0.1, 0.5, 0.55, 0.9])];
    check(&positive[..2], |x| Ok(x[0].gammainc(&x[1])? + x[1].gammaincc(&x[0])? * 2.0));
    check(&positive, |x| x[0].betainc(&x[1], &x[2]));
    check(&positive[..2], |x| {
        Ok(x[0].xlogy(&x[1])? + x[0].entr() + (&x[1] + 1.0).zeta(&x[0] + 1.0)? + x[1].polygamma(2))
    });
    check(&[T::from([-25.0, -3.0, 0.0, 0.2, 4.0])], |x| Ok(x[0].log_ndtr() / 100.0 + x[0].sinc()));
    check_at(&[&[2, 5], &[5]], |x| x[0].hypot(&x[1])?.logcumsumexp(1));
    check_at(&[&[7], &[4]], |x| x[0].interp(&(T::linspace(-1.0, 1.0, 4)? + &x[1] * 0.1), &x[1]));
}

#[test]
fn a_search_counts_what_comes_before() -> Result<()> {
    let values = T::from([f64::NEG_INFINITY, -1.0, 0.0, 0.5, 1.0, 7.0, f64::NAN]);
    for len in 0..20 {
        let sorted =
            T::concatenate(&[noise(len as u64, &[len]).round(), T::full([len % 3], f64::NAN)], 0)?.sort(0)?;
        let key = |x: f64| if x.is_nan() { f64::INFINITY } else { x };
        let (elements, keys) = (sorted.to_vec()?, values.to_vec()?.into_iter().map(key));
        let counts = |is_before: fn(&f64, &f64) -> bool| {
            keys.clone()
                .map(|value| elements.iter().filter(|&&x| is_before(&key(x), &value)).count() as i64)
                .collect::<Vec<_>>()
        };
        assert_eq!(sorted.searchsorted(&values)?.to_vec()?, counts(f64::lt));
        assert_eq!(sorted.searchsorted_right(&values)?.to_vec()?, counts(f64::le));
    }
    Ok(())
}

const SAMPLES: usize = 10_000;
/// Kolmogorov's statistic passes this one time in a thousand.
const GREATEST_GAP: f64 = 1.95 / 100.0;

#[test]
fn samples_follow_their_distributions() -> Result<()> {
    for shape in [0.05, 1.0, 3.5, 1e4] {
        let shares = T::scalar(shape).gammainc(Rng::new(1).gamma(&T::full([SAMPLES], shape))?.sort(0)?)?;
        assert!(
            (shares - T::linspace(0.0, 1.0, SAMPLES)?).abs().max_all()?.item()? < GREATEST_GAP,
            "shape {shape}"
        );
    }
    for rate in [0.3, 9.9, 10.0, 800.0] {
        let samples = Rng::new(2).poisson(&T::full([SAMPLES], rate))?.sort(0)?;
        let counts = (T::linspace(-3.0, 3.0, 25)? * rate.sqrt() + rate).floor().maximum(0.0)?;
        let shares = samples.searchsorted_right(&counts)?.astype::<f64>() / SAMPLES as f64;
        assert!(
            (shares - (counts + 1.0).gammaincc(rate)?).abs().max_all()?.item()? < GREATEST_GAP,
            "rate {rate}"
        );
    }
    Ok(())
}

#[test]
fn samplers_compile_and_refuse_bad_parameters() -> Result<()> {
    let draw = |rng: &Rng, x: &Tensor<f32>| Ok((rng.clone().gamma(x)?, rng.clone().poisson(x)?));
    let x = Tensor::from([0.0, -1.0, f32::NAN, f32::INFINITY, 0.5, 50.0]);
    let (gamma, poisson) = draw(&Rng::new(0), &x)?;
    assert_eq!(gamma.is_nan().to_vec()?, [true, true, true, true, false, false]);
    assert_eq!(poisson.is_nan().to_vec()?, [false, true, true, true, false, false]);
    assert_eq!(bits(&compile(draw).call(Rng::new(0), &x)?), bits(&(gamma, poisson)));
    // The mean is the shape, so its derivative is 1.
    let slope =
        grad(|a: &T| Ok(Rng::new(3).gamma(&a.broadcast_to([2000])?)?.mean_all())).call(T::scalar(2.0))?;
    assert!((slope.item()? - 1.0).abs() < 0.03, "{slope}");
    Ok(())
}
