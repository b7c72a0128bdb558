//! Forward-mode numbers: the quickest plain way to a gradient by a few parameters.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};

/// A value with its slopes along `N` parameters. With none it costs what an `f64` does.
#[derive(Clone, Copy)]
pub(super) struct Dual<const N: usize> {
    pub value: f64,
    pub slopes: [f64; N],
}

impl<const N: usize> Dual<N> {
    pub fn constant(value: f64) -> Self {
        Self { value, slopes: [0.0; N] }
    }

    pub fn parameters<const COUNT: usize>(values: &[f64]) -> [Self; COUNT] {
        from_fn(|own| Self { value: values[own], slopes: from_fn(|along| f64::from(along == own)) })
    }

    pub fn ln(self) -> Self {
        Self { value: self.value.ln(), slopes: self.slopes.map(|slope| slope / self.value) }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident: |$a:ident, $da:ident, $b:ident, $db:ident| $both:expr, $with_constant:expr;)*) => {$(
        impl<const N: usize> $name for Dual<N> {
            type Output = Self;

            #[inline]
            #[allow(unused_variables, clippy::suspicious_arithmetic_impl, reason = "these are the rules of derivatives")]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.value, other.value);
                let slope = |$da: f64, $db: f64| $both;
                Self { value: $a.$method($b), slopes: from_fn(|i| slope(self.slopes[i], other.slopes[i])) }
            }
        }

        impl<const N: usize> $name<f64> for Dual<N> {
            type Output = Self;

            #[inline]
            fn $method(self, $b: f64) -> Self {
                Self { value: self.value.$method($b), slopes: self.slopes.map(|$da| $with_constant) }
            }
        }
    )*};
}

operators! {
    Add add: |a, da, b, db| da + db, da;
    Sub sub: |a, da, b, db| da - db, da;
    Mul mul: |a, da, b, db| da * b + a * db, da * b;
    Div div: |a, da, b, db| (da - a / b * db) * b.recip(), da / b;
}
