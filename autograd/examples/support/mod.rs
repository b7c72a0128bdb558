//! What the examples of combinators share.
#![allow(dead_code, reason = "each example uses a part")]

use std::error::Error;
use std::fs::File;
use std::time::Instant;

use abaca_autograd::{Element, Result, Scalar, Tensor};

/// One job, done with combinators and with a plain Rust loop on rayon's threads.
pub struct Race<T> {
    pub abaca: Box<dyn Fn() -> Result<Tensor<T>>>,
    pub plain: Box<dyn Fn() -> Vec<T>>,
}

impl<T: Element> Race<T> {
    /// Runs both, prints their times, and returns Abaca's result.
    pub fn show(&self) -> Result<Vec<T>> {
        let result = (self.abaca)()?.into_vec()?;
        let best = |work: &dyn Fn()| {
            let time = |_| {
                let start = Instant::now();
                work();
                start.elapsed()
            };
            (0..10).map(time).min().unwrap_or_default()
        };
        println!(
            "combinators: {:.2?}; plain loop: {:.2?}",
            best(&|| drop((self.abaca)())),
            best(&|| drop((self.plain)()))
        );
        Ok(result)
    }

    /// The greatest difference between the two results, as a share of the largest element.
    pub fn difference(&self) -> Result<f64> {
        let wide =
            |elements: Vec<T>| elements.into_iter().map(|x| Scalar::from(x).to::<f64>()).collect::<Vec<_>>();
        let (ours, theirs) = (wide((self.abaca)()?.into_vec()?), wide((self.plain)()));
        assert_eq!(ours.len(), theirs.len());
        let greatest = |values: &mut dyn Iterator<Item = f64>| {
            values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
        };
        Ok(greatest(&mut ours.iter().zip(&theirs).map(|(a, b)| a - b))
            / greatest(&mut theirs.iter().copied()))
    }
}

/// Seeded numbers between two bounds.
pub fn uniform(seed: u64, len: usize, low: f32, high: f32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| low + rng.f32() * (high - low)).collect()
}

/// Writes rows of brightnesses between 0 and 1 as a PNG file.
pub fn write_picture(
    path: &str,
    width: usize,
    brightness: impl Iterator<Item = f32>,
) -> Result<(), Box<dyn Error>> {
    let pixels: Vec<u8> = brightness.map(|value| (value * 255.0) as u8).collect();
    let encoder =
        png::Encoder::new(File::create(path)?, width.try_into()?, (pixels.len() / width).try_into()?);
    encoder.write_header()?.write_image_data(&pixels)?;
    println!("wrote {path}");
    Ok(())
}
