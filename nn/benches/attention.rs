//! The time and memory of long causal attention, on Linux: `cargo bench -p abaca-nn --bench attention`.
//!
//! `bench-suite/peers/python/attention.py` prints the same for PyTorch.

use std::error::Error;
use std::time::Instant;

use abaca_autograd::{Rng, Tensor, free_memory, value_and_grad};
use abaca_nn::causal_mask;

type F = Tensor<f32>;

const SHAPE: [usize; 4] = [1, 8, 4096, 64];

fn peak_megabytes() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kibibytes.ok_or("the system reports no peak")?.parse::<f64>()? * 1024e-6)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    // Options are meant for criterion, in the other benchmarks of the same command.
    if arguments.iter().any(|argument| argument.starts_with('-')) {
        return Ok(());
    }
    let has_gradients = arguments.iter().any(|argument| argument == "gradients");
    let rng = &mut Rng::new(0);
    let x = (F::randn(rng, SHAPE), F::randn(rng, SHAPE), F::randn(rng, SHAPE));
    let mix = |(q, k, v): &(F, F, F)| q.attention(k, v, Some(&causal_mask(SHAPE[2])?), None);
    // The calls get no spare buffer, and the peak starts again from what is resident.
    free_memory();
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = peak_megabytes()?;
    for _ in 0..5 {
        let start = Instant::now();
        match has_gradients {
            true => drop(value_and_grad(|x: &(F, F, F)| Ok(mix(x)?.sum_all())).call(&x)?),
            false => drop(mix(&x)?),
        }
        println!("{:.0} ms, {:.1} MB", start.elapsed().as_secs_f64() * 1e3, peak_megabytes()? - before);
    }
    Ok(())
}
