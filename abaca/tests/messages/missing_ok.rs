use abaca::prelude::*;

fn loss(x: &Tensor<f32>) -> Tensor<f32> {
    x.sum_all()
}

fn main() {
    let _ = grad(loss);
}
