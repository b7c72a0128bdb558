use abaca::prelude::*;

fn main() {
    let _ = grad(|x: Tensor<f32>| Ok(x.sum_all()));
}
