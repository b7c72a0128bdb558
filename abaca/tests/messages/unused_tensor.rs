#![deny(unused_must_use)]
use abaca::prelude::*;

fn main() {
    let x = Tensor::<f32>::ones([2]);
    x.relu();
}
