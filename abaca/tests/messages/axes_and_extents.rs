use abaca::prelude::*;

fn main() {
    let x = Tensor::<f32>::ones([2, 3]);
    let _ = x.flip("rows");
    let _ = x.reshape(6.0);
}
