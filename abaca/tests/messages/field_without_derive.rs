use abaca::prelude::*;

#[derive(Clone)]
struct Options;

#[derive(Clone, Parameters)]
struct Model {
    weight: Tensor<f32>,
    options: Options,
}

fn main() {}
