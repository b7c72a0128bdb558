use abaca::prelude::*;

#[derive(Clone)]
struct Line {
    slope: Tensor<f32>,
}

fn main() {
    let _ = grad(|line: &Line| Ok(line.slope.sum_all()));
}
