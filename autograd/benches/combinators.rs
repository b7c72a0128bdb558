//! Each example of the combinators beside its plain loop, and a stencil's gradient beside its value.
#![allow(dead_code, missing_docs, clippy::duplicate_mod, reason = "the examples are whole programs")]

use abaca_autograd::{Tensor, compile, value_and_grad};
use criterion::{Criterion, criterion_group, criterion_main};

macro_rules! examples {
    ($($name:ident $path:literal $size:expr;)*) => {
        $(#[path = $path] mod $name;)*

        fn examples(criterion: &mut Criterion) {$(
            let (race, mut group) = ($name::race($size).unwrap(), criterion.benchmark_group(stringify!($name)));
            group.bench_function("combinators", |bencher| bencher.iter(|| (race.abaca)().unwrap()));
            group.bench_function("plain", |bencher| bencher.iter(&race.plain));
            group.finish();
        )*}
    };
}

examples! {
    black_scholes "../examples/black_scholes.rs" 1 << 20;
    nbody "../examples/nbody.rs" 2000;
    heat "../examples/heat.rs" 500;
    mandelbrot "../examples/mandelbrot.rs" 1000;
    pagerank "../examples/pagerank.rs" 100_000;
    kmeans "../examples/kmeans.rs" 200_000;
}

fn stencil_gradient(criterion: &mut Criterion) {
    let plate = Tensor::from_fn([1000, 1000], |i| (i % 97) as f32).unwrap();
    let energy = |plate: &Tensor<f32>| Ok(heat::step(plate)?.square().sum_all());
    let (value, both, mut group) =
        (compile(energy), compile(value_and_grad(energy)), criterion.benchmark_group("stencil"));
    group.bench_function("value", |bencher| bencher.iter(|| value.call(&plate).unwrap()));
    group.bench_function("value and gradient", |bencher| bencher.iter(|| both.call(&plate).unwrap()));
}

criterion_group!(benches, examples, stencil_gradient);
criterion_main!(benches);
