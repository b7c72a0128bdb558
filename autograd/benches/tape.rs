//! What eager operations and the tape cost, in time and in memory: `cargo bench --bench tape [section]`.

use std::hint::black_box;
use std::time::Instant;

use abaca_autograd::{Result, Tensor, checkpoint, compile, fori_loop, grad};
use abaca_storage::pool;

type F = Tensor<f32>;
type Operation = fn(&F, &F) -> Result<F>;
type Section = fn() -> Result<()>;

/// The median seconds that `work` takes.
fn time<R>(rounds: usize, mut work: impl FnMut() -> R) -> f64 {
    let round = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64()
    };
    let mut samples: Vec<_> = (0..rounds).map(round).collect();
    samples.sort_by(f64::total_cmp);
    samples[rounds / 2]
}

/// The most megabytes of buffers that `work` adds.
fn peak<R>(work: impl FnOnce() -> Result<R>) -> Result<f64> {
    pool::reset_peak();
    let before = pool::statistics().live;
    work()?;
    Ok((pool::statistics().peak - before) as f64 / 1e6)
}

fn overhead() -> Result<()> {
    const CALLS: usize = 2000;
    let operations: [(&str, Operation); 9] = [
        ("x + y", |x, y| Ok(x + y)),
        ("x * y", |x, y| Ok(x * y)),
        ("x * 2.0", |x, _| Ok(x * 2.0)),
        ("exp", |x, _| Ok(x.exp())),
        ("reshape", |x, _| x.reshape([4])),
        ("sum", |x, _| x.sum([1])),
        ("matmul", |x, y| x.matmul(y)),
        ("get", |x, _| x.get(1)),
        ("relu", |x, _| Ok(x.relu())),
    ];
    let plain = F::from([[1.0, 2.0], [3.0, 4.0]]);
    println!("nanoseconds for an operation on [2, 2], with dropping its result: plain, on a tape");
    for (name, operation) in operations {
        let [plain, taped] = [plain.clone(), plain.clone().tracked()]
            .map(|x| time(51, || (0..CALLS).for_each(|_| drop(black_box(operation(black_box(&x), &x))))));
        println!("  {name:8} {:5.0} {:5.0}", plain * 1e9 / CALLS as f64, taped * 1e9 / CALLS as f64);
    }
    Ok(())
}

fn step(y: F) -> F {
    y.sin() * 0.5 + &y * 0.5
}

fn length() -> Result<()> {
    let x = F::ones([8]).contiguous()?;
    println!("milliseconds for the gradient of a Rust loop");
    for steps in [6_000, 60_000] {
        let gradient = grad(|x: &F| Ok((0..steps).fold(x.clone(), |y, _| step(y)).sum_all()));
        println!("  {steps:6} steps {:6.1}", time(3, || gradient.call(&x)) * 1e3);
    }
    Ok(())
}

fn checkpoints() -> Result<()> {
    let (x, stretch) =
        (F::ones([4096]).contiguous()?, checkpoint(|y: &F| fori_loop(100, y.clone(), |_, y| Ok(step(y)))));
    let whole =
        peak(|| grad(|x: &F| Ok(fori_loop(10_000, x.clone(), |_, y| Ok(step(y)))?.sum_all())).call(&x))?;
    let cut =
        peak(|| grad(|x: &F| Ok(fori_loop(100, x.clone(), |_, y| stretch.call(y))?.sum_all())).call(&x))?;
    println!("peak MB for the gradient of 10,000 steps on [4096]: {whole:.1}, and {cut:.1} with checkpoints");
    Ok(())
}

fn history() -> Result<()> {
    println!("a taped loop of updates, each to a tensor that is still shared, forward and backward");
    for (len, updates) in [(1_000_000, 10_000), (10_000_000, 1_000), (10_000_000, 10_000usize)] {
        let update = |x: F, i: usize| x.clone().set(i * 7919 % len, x.get(i * 104_729 % len)?.sin());
        let (x, gradient) =
            (F::arange(len)?, grad(|x: &F| Ok((0..updates).try_fold(x.clone(), update)?.sum_all())));
        let (memory, seconds) = (peak(|| gradient.call(&x))?, time(3, || gradient.call(&x)));
        println!("  {len:8} elements, {updates:5} updates: {:5.1} ms, {memory:5.1} MB", seconds * 1e3);
    }
    Ok(())
}

fn leaks() -> Result<()> {
    let resident = || {
        std::fs::read_to_string("/proc/self/status")
            .ok()?
            .lines()
            .find_map(|line| Some(line.strip_prefix("VmRSS:")?.trim().to_owned()))
    };
    let descend =
        |w: &F| Ok(w - 0.01 * grad(|w: &F| Ok(w.matmul(w)?.tanh().softmax(1)?.square().mean_all())).call(w)?);
    let (compiled, mut w) = (compile(descend), F::eye(4)?);
    for steps in [1_000, 100_000] {
        w = (0..steps).try_fold(w, |w, _| compiled.call(descend(&w)?))?;
        println!("resident after {steps} more eager and compiled steps: {}", resident().unwrap_or_default());
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    // Options are meant for criterion, in the other benchmarks of the same command.
    if arguments.iter().any(|argument| argument.starts_with('-')) {
        return Ok(());
    }
    let filter = arguments.into_iter().next().unwrap_or_default();
    let sections: [(&str, Section); 5] = [
        ("overhead", overhead),
        ("leaks", leaks),
        ("length", length),
        ("checkpoints", checkpoints),
        ("history", history),
    ];
    sections.into_iter().filter(|(name, _)| name.contains(&filter)).try_for_each(|(_, section)| section())
}
