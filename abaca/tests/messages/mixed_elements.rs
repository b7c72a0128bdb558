use abaca::prelude::*;

fn main() {
    let (single, double) = (Tensor::<f32>::ones([2]), Tensor::<f64>::ones([2]));
    let _ = &single + &double;
    let _ = single.logaddexp(double);
}
