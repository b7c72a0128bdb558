//! Random tensors. The generators differ, so they are compared by their quantiles.

use abaca_autograd::{Parameters, Result, Rng, Sliding, Tensor};
use abaca_nn::{
    BatchNorm, Conv, ConvTranspose, Dropout, Embedding, LayerNorm, Linear, Lstm, Mode, MultiheadAttention,
    RmsNorm, init,
};

use super::{Double, FIXTURE, doubled};

const SHARES: [f64; 5] = [0.05, 0.25, 0.5, 0.75, 0.95];

/// Four standard errors of the gap between two normal samples' outer quantiles, in units of `std / sqrt(n)`.
const SAMPLING_ERROR: f64 = 12.0;

fn check(case: &str, drawn: impl Parameters) -> Result<()> {
    for (name, tensor) in drawn.named_tensors() {
        let name = format!("quantiles.{case}.{name}");
        let (sample, theirs) =
            (doubled(&tensor)?.flatten(), doubled(&FIXTURE.tensors()[name.trim_end_matches('.')])?);
        let count = sample.size() as f64;
        let ours = sample.sort(0)?.get(Tensor::from(SHARES.map(|share| (share * count) as i64)))?;
        let tolerance = SAMPLING_ERROR * sample.std([0])?.item()? / count.sqrt();
        assert!(ours.allclose(&theirs, 0.0, tolerance)?, "{name}:\n{ours}\n{theirs}");
    }
    Ok(())
}

#[test]
fn initialisers_and_dropout() -> Result<()> {
    let (rng, shape) = (&mut Rng::new(0), [40, 300, 3, 2]);
    check("uniform", init::uniform::<f32>(rng, shape, -1.0..3.0)?)?;
    check("normal", init::normal::<f32>(rng, shape, 0.02)?)?;
    check("truncated_normal", init::truncated_normal::<f32>(rng, shape, 2.0, -1.0..3.0)?)?;
    check("xavier_uniform", init::xavier_uniform::<f32>(rng, shape, 2.0)?)?;
    check("xavier_normal", init::xavier_normal::<f32>(rng, shape, 2.0)?)?;
    check("kaiming_uniform", init::kaiming_uniform::<f32>(rng, shape, 0.5)?)?;
    check("kaiming_normal", init::kaiming_normal::<f32>(rng, shape, 0.0)?)?;
    check("orthogonal", init::orthogonal::<f32>(rng, shape, 2.0)?)?;
    check("dropout", Dropout(0.3).forward(&Double::ones(shape), &mut Mode::Train(rng))?)
}

#[test]
fn new_layers() -> Result<()> {
    let (rng, grouped) = (&mut Rng::new(0), Sliding::new().groups(2));
    check("linear", Linear::<f32>::new(rng, 50, 2000)?)?;
    check("embedding", Embedding::<f32>::new(rng, 500, 100)?)?;
    check("conv", Conv::<f32>::new(rng, 20, 2000, [2, 2], grouped.clone())?)?;
    check("conv_transpose", ConvTranspose::<f32>::new(rng, 20, 2000, [2, 2], grouped)?)?;
    check("attention", MultiheadAttention::<f32>::new(rng, 200, 2)?)?;
    check("lstm", Lstm::<f32>::new(rng, 20, 200, 1)?)?;
    check("layer_norm", LayerNorm::<f32>::new([3]))?;
    check("rms_norm", RmsNorm::<f32>::new([3]))?;
    check("batch_norm", BatchNorm::<f32>::new(3))
}

#[test]
fn orthogonal_matrices_are_so_either_way_up() -> Result<()> {
    let rng = &mut Rng::new(0);
    let [wide, tall]: [Double; 2] =
        [init::orthogonal(rng, [5, 9], 1.0)?, init::orthogonal(rng, [9, 5], 1.0)?];
    for rows in [wide, tall.t()] {
        assert!(rows.matmul(&rows.t())?.allclose(&Tensor::eye(5)?, 0.0, 1e-14)?);
    }
    Ok(())
}
