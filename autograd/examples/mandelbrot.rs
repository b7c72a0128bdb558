//! The Mandelbrot set: `generate`, with a `while` loop for each pixel. It writes `mandelbrot.png`.

mod support;

use abaca_autograd::combinators::generate;
use abaca_autograd::{Result, Tensor, compile, while_loop};
use rayon::prelude::*;
use support::{Race, write_picture};

const MOST_STEPS: i32 = 255;

fn escape_times(side: usize, pitch: &Tensor<f32>) -> Result<Tensor<i32>> {
    let pixels = generate([side, side], |[row, column]| {
        let (re, im) = (column.astype::<f32>() * pitch - 2.1, row.astype::<f32>() * pitch - 1.4);
        let (_, _, steps) = while_loop(
            (re.clone(), im.clone(), Tensor::scalar(0)),
            |(x, y, steps)| Ok((x * x + y * y).less_equal(4.0)? & steps.less(MOST_STEPS)?),
            |(x, y, steps)| Ok((&x * &x - &y * &y + &re, x * y * 2.0 + &im, steps + 1)),
        )?;
        Ok(steps)
    })?;
    pixels.compute()
}

fn plain_escape_time(re: f32, im: f32) -> i32 {
    let (mut x, mut y, mut steps) = (re, im, 0);
    while x * x + y * y <= 4.0 && steps < MOST_STEPS {
        (x, y, steps) = (x * x - y * y + re, x * y * 2.0 + im, steps + 1);
    }
    steps
}

/// The job at a size, both ways.
pub fn race(side: usize) -> Result<Race<i32>> {
    let (pitch, compiled) =
        (2.8 / side as f32, compile(move |pitch: &Tensor<f32>| escape_times(side, pitch)));
    let pixel =
        move |i: usize| plain_escape_time((i % side) as f32 * pitch - 2.1, (i / side) as f32 * pitch - 1.4);
    Ok(Race {
        abaca: Box::new(move || compiled.call(Tensor::scalar(pitch))),
        plain: Box::new(move || (0..side * side).into_par_iter().map(pixel).collect()),
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let brightness = |steps: i32| ((steps % MOST_STEPS) as f32 / 64.0).sqrt();
    write_picture("mandelbrot.png", 1000, race(1000)?.show()?.into_iter().map(brightness))
}

#[test]
fn equals_the_plain_loop() {
    assert_eq!(race(77).unwrap().difference().unwrap(), 0.0);
}
