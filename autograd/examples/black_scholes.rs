//! Prices a million European call options: a `map` over tuples, with a branch.

mod support;

use abaca_autograd::combinators::Delayed;
use abaca_autograd::{Result, Tensor, compile, cond};
use rayon::prelude::*;
use support::{Race, uniform};

const RATE: f32 = 0.02;
const VOLATILITY: f32 = 0.3;

/// Spot prices, strikes and years to expiry.
type Options = (Tensor<f32>, Tensor<f32>, Tensor<f32>);

fn prices(options: &Options) -> Result<Tensor<f32>> {
    let normal = |d: &Tensor<f32>| 0.5 + 0.5 * (d * std::f32::consts::FRAC_1_SQRT_2).erf();
    let price = |(spot, strike, years): Options| {
        let running = || {
            let spread = years.sqrt() * VOLATILITY;
            let d = ((&spot / &strike).log() + &years * RATE) / &spread + &spread / 2.0;
            Ok(&spot * normal(&d) - &strike * (&years * -RATE).exp() * normal(&(d - spread)))
        };
        cond(&years.greater(0.0)?, running, || (&spot - &strike).maximum(0.0))
    };
    Delayed::new(options, 1)?.map(price)?.compute()
}

fn plain_price((spot, strike, years): (&f32, &f32, &f32)) -> f32 {
    if *years <= 0.0 {
        return (spot - strike).max(0.0);
    }
    let normal = |d: f32| 0.5 + 0.5 * libm::erff(d * std::f32::consts::FRAC_1_SQRT_2);
    let spread = years.sqrt() * VOLATILITY;
    let d = ((spot / strike).ln() + years * RATE) / spread + spread / 2.0;
    spot * normal(d) - strike * (years * -RATE).exp() * normal(d - spread)
}

/// The job at a size, both ways.
pub fn race(count: usize) -> Result<Race<f32>> {
    let (spot, strike, years) =
        (uniform(0, count, 50.0, 150.0), uniform(1, count, 50.0, 150.0), uniform(2, count, -0.1, 2.0));
    let (options, compiled) =
        ((spot.clone().into(), strike.clone().into(), years.clone().into()), compile(prices));
    Ok(Race {
        abaca: Box::new(move || compiled.call(&options)),
        plain: Box::new(move || (&spot, &strike, &years).into_par_iter().map(plain_price).collect()),
    })
}

fn main() -> Result<()> {
    let prices = race(1 << 20)?.show()?;
    println!("the first prices: {:.2?}", &prices[..4]);
    Ok(())
}

#[test]
fn agrees_with_the_plain_loop() {
    assert!(race(1001).unwrap().difference().unwrap() < 1e-6);
}
