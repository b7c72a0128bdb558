use abaca::prelude::*;

fn loss(x: Tensor<f32>) -> Result<Tensor<f32>> {
    Ok(x.sum_all())
}

fn main() {
    let _ = grad(loss);
}
