use abaca::prelude::*;

fn main() {
    let _ = grad(|x: &Tensor<f32>| x.sum_all());
}
