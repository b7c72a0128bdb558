//! Loading by name.

use abaca_autograd::{Parameters, Result, Rng, Tensor, f16};
use abaca_nn::{Linear, Weights, fingerprint};

use crate::assert_fails;
use crate::models::TINY;

fn theirs() -> Result<Weights> {
    Ok(Weights::new("theirs", TINY.network(&mut Rng::new(7))?.named_tensors()))
}

#[test]
fn a_misfit_is_named_and_changes_nothing() -> Result<()> {
    let mut model = TINY.network(&mut Rng::new(0))?;
    let before = fingerprint(&model)?;
    let without_bias = || Ok::<_, abaca_autograd::Error>(theirs()?.skip(|name| name == "output.bias"));
    let named = |name: &str| [(name.to_owned(), Tensor::<f16>::zeros([10]).into_any())];
    for (weights, words) in [
        (without_bias()?, "`output.bias` is missing"),
        (theirs()?.with(named("spare"))?, "`spare` is not in the model"),
        (without_bias()?.with(named("output.bias"))?, "`output.bias` is f16[10], but the model's is f32[10]"),
        (theirs()?.transpose(|name| name == "hidden.weight")?.cast(), "`hidden.weight` is f32[3"),
        (theirs()?.rename(|name| format!("base.{name}"))?, "and 10 more"),
    ] {
        assert_fails(weights.load_into(&mut model), &["theirs", words]);
    }
    assert_eq!(fingerprint(&model)?, before);
    assert_fails(theirs()?.rename(|name| name.replace("output", "hidden")), &["two tensors", "hidden.bias"]);
    assert_fails(theirs()?.transpose(|_| true), &["hidden.bias", "not a matrix"]);
    Ok(())
}

#[test]
fn fresh_tensors_are_those_of_a_new_model() -> Result<()> {
    let (mut rng, mut plain_rng) = (Rng::new(0), Rng::new(0));
    let loaded =
        theirs()?.leave_fresh(|name| name.starts_with("output.")).load(&mut rng, |rng| TINY.network(rng))?;
    let (new, given) = (TINY.network(&mut plain_rng)?, TINY.network(&mut Rng::new(7))?);
    assert_eq!(
        fingerprint(&(loaded.hidden, loaded.output, rng))?,
        fingerprint(&(given.hidden, new.output, plain_rng))?
    );
    Ok(())
}

#[test]
fn loading_casts_and_keeps_a_tensor_frozen() -> Result<()> {
    let halves = Linear::<f16>::new(&mut Rng::new(0), 3, 2)?;
    let mut layer = Linear::<f32>::new(&mut Rng::new(1), 3, 2)?;
    layer.freeze(|name| name == "weight");
    Weights::new("halves", halves.named_tensors()).cast().load_into(&mut layer)?;
    assert_eq!((layer.parameter_count(), layer.weight), (2, halves.weight.astype()));
    Ok(())
}

#[cfg(feature = "safetensors")]
#[test]
fn data_need_not_be_aligned() -> Result<()> {
    let mut header = r#"{"weight":{"dtype":"F64","shape":[1,2],"data_offsets":[0,16]}}"#.to_owned();
    let (folder, data) = (tempfile::tempdir().unwrap(), [1.5f64, -2.0].map(f64::to_le_bytes));
    for _ in 0..8 {
        header.push(' ');
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data.as_flattened()].concat();
        let path = folder.path().join("weights.safetensors");
        std::fs::write(&path, &bytes).unwrap();
        for weights in [Weights::from_bytes(&bytes)?, Weights::read(&path)?] {
            let layer =
                weights.load(&mut Rng::new(0), |rng| Ok(Linear::<f64>::new(rng, 2, 1)?.without_bias()))?;
            assert_eq!(layer.weight.to_vec()?, [1.5, -2.0]);
        }
    }
    Ok(())
}

#[cfg(feature = "safetensors")]
#[test]
fn only_the_tensors_that_are_asked_for_are_read() -> Result<()> {
    let header = r#"{"weight":{"dtype":"F8_E4M3","shape":[2,1],"data_offsets":[0,2]},"phases":{"dtype":"C64","shape":[1,1],"data_offsets":[2,10]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0x3c, 0xc0], &[0; 8]].concat();
    let folder = tempfile::tempdir().unwrap();
    let (shard, index) =
        (folder.path().join("1.safetensors"), folder.path().join("model.safetensors.index.json"));
    std::fs::write(&shard, &bytes).unwrap();
    std::fs::write(&index, r#"{"weight_map": {"weight": "1.safetensors", "phases": "absent.safetensors"}}"#)
        .unwrap();
    for weights in [Weights::from_bytes(&bytes)?, Weights::read(&shard)?, Weights::read(&index)?] {
        assert!(weights.names().eq(["phases", "weight"]) && weights.try_tensors().is_err());
        let weights = weights.transpose(|_| true)?.skip(|name| name == "phases").cast();
        let layer =
            weights.load(&mut Rng::new(0), |rng| Ok(Linear::<f32>::new(rng, 2, 1)?.without_bias()))?;
        assert_eq!(layer.weight, Tensor::from([[1.5, -2.0]]));
    }
    Ok(())
}

#[test]
fn a_name_that_is_given_twice_is_an_error() {
    let twice = [1, 2].map(|value| (String::new(), Tensor::scalar(value).into_any()));
    assert_fails(Weights::new("theirs", twice).load_into(&mut Tensor::scalar(0)), &["two tensors"]);
}
