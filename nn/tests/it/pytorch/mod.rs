//! Agreement with PyTorch, whose results `fixtures/pytorch.py` has saved.

mod distributions;
mod layers;
mod losses;
mod optimizers;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use abaca_autograd::files::safetensors;
use abaca_autograd::{AnyTensor, DType, Parameters, Result, Rng, Tensor, compile, value_and_grad};
use abaca_nn::{Weights, fingerprint};

type Double = Tensor<f64>;

/// Both sides work in `f64`, so only the order of rounding differs.
const TOLERANCE: f64 = 1e-10;

static FIXTURE: LazyLock<Weights> = LazyLock::new(|| {
    let contents = safetensors::from_bytes(include_bytes!("../../fixtures/pytorch.safetensors"));
    Weights::new("the fixture", contents.expect("the fixture is whole").tensors)
});

fn saved(prefix: &str) -> Weights {
    FIXTURE.clone().within(prefix)
}

fn doubled(tensor: &AnyTensor) -> Result<Double> {
    tensor.convert(DType::F64)?.typed()
}

#[track_caller]
fn assert_agrees(name: &str, ours: &AnyTensor) -> Result<()> {
    let theirs = FIXTURE.tensors().get(name).unwrap_or_else(|| panic!("the fixture has no {name}"));
    let (ours, theirs) = (doubled(ours)?, doubled(theirs)?);
    assert_eq!(ours.shape(), theirs.shape(), "{name}");
    assert!(ours.allclose(&theirs, TOLERANCE, TOLERANCE)?, "{name}:\n{ours}\n{theirs}");
    Ok(())
}

/// Loads a layer with PyTorch's weights, and checks its output, its gradients and its state afterwards. A
/// compiled run must give the eager bits.
fn check<M: Parameters>(
    case: &str,
    build: impl Fn(&mut Rng) -> Result<M>,
    forward: impl Fn(&mut M, &[Double]) -> Result<Double>,
) -> Result<()> {
    let layer = saved(&format!("{case}.before")).load(&mut Rng::new(0), build)?;
    let inputs =
        saved(&format!("{case}.inputs")).tensors().values().map(doubled).collect::<Result<Vec<_>>>()?;
    let arguments = (layer, inputs);
    let run = value_and_grad(|(layer, inputs): &(M, Vec<Double>)| {
        let mut layer = layer.clone();
        let output = forward(&mut layer, inputs)?;
        Ok(((output.flatten() * Double::arange(output.size())?.cos()).sum_all(), output, layer))
    });
    let results = run.call(&arguments)?;
    assert_eq!(fingerprint(&compile(&run).call(&arguments)?)?, fingerprint(&results)?, "{case}");

    let ((_, output, layer), gradients) = results;
    assert_agrees(&format!("{case}.output"), output.as_any())?;
    let gradients = gradients.named_trainable();
    assert_eq!(gradients.len(), saved(&format!("{case}.gradients")).tensors().len(), "{case}");
    for (name, gradient) in gradients {
        assert_agrees(&format!("{case}.gradients.{name}"), &gradient)?;
    }
    let state = BTreeMap::from_iter(layer.named_tensors());
    for name in saved(&format!("{case}.after")).tensors().keys() {
        assert_agrees(&format!("{case}.after.{name}"), &state[name])?;
    }
    Ok(())
}

/// [`check`] for a function that has no weights.
fn check_function(case: &str, function: impl Fn(&[Double]) -> Result<Double>) -> Result<()> {
    check(case, |_| Ok(()), |(), inputs| function(inputs))
}

fn labels() -> Tensor<i64> {
    Tensor::from([2, 0, 3, 0, 1])
}
