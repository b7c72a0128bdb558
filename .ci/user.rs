//! A user's program, which `packages` builds from the packaged crates.

use abaca::nn::{Linear, checkpoint};
use abaca::prelude::*;

#[derive(Clone, Parameters)]
struct Model {
    layer: Linear,
}

fn main() -> Result<()> {
    let mut model = Model { layer: Linear::new(&mut Rng::new(0), 3, 1)? };
    let x = Tensor::from([1.0, 2.0, 3.0]);
    let gradient = compile(grad(|model: &Model| Ok(model.layer.forward(&x)?.sum_all()))).call(&model)?;
    checkpoint::save("gradient.safetensors", &gradient)?;
    checkpoint::load("gradient.safetensors", &mut model)?;
    assert_eq!(model.layer.weight.flatten(), x);
    println!("the gradient is {x}");
    Ok(())
}
