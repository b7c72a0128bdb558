//! Models whose matrices are stored in fewer bits.

use abaca_autograd::{Parameters, Result, Rng, Tensor, bf16, compile, grad};
use abaca_nn::{Compact, Embedding, Linear, Precision, Weights, fingerprint};

use crate::assert_fails;

type Model = (Embedding, Linear, Linear);

const INT8: Precision = Precision::Int8 { block: 32 };

fn build(rng: &mut Rng) -> Result<Model> {
    Ok((Embedding::new(rng, 50, 64)?, Linear::new(rng, 64, 40)?, Linear::new(rng, 40, 3)?))
}

#[test]
fn a_byte_is_within_half_a_step_of_its_weight() -> Result<()> {
    let mut model = build(&mut Rng::new(0))?;
    model.1.weight = model.1.weight.set(0, 0.0)?;
    let widened = Compact::new(model.clone(), INT8, |_| true)?.model()?;
    // Rows of 40 have one block each.
    for (ours, exact, block) in
        [(widened.1.weight, model.1.weight, 32), (widened.2.weight, model.2.weight, 40)]
    {
        let (ours, exact) = (ours.reshape([-1, block])?, exact.reshape([-1, block])?);
        let step = exact.abs().max_keepdims(1)? / 127.0;
        assert!((&ours - &exact).abs().less_equal(step * 0.5001)?.all_true()? && ours != exact);
    }
    assert_eq!(widened.1.bias, model.1.bias);
    Ok(())
}

#[test]
fn compiled_products_and_lookups_have_the_bits_of_the_widened_model() -> Result<()> {
    let (model, tokens) = (build(&mut Rng::new(0))?, Tensor::from([[3, 49], [0, 3]]));
    let forward = compile(|small: &Compact<Model>, tokens: &Tensor<i32>| {
        let (_, first, second) = small.model()?;
        second.forward(&first.forward(&small.tensor("0.weight")?.rows(tokens)?)?)
    });
    for precision in [Precision::F16, Precision::Bf16, INT8] {
        let small = Compact::new(model.clone(), precision, |name| name != "2.weight")?;
        let (table, first, second) = small.model()?;
        assert_eq!(
            forward.call(&small, &tokens)?,
            second.forward(&first.forward(&table.forward(&tokens)?)?)?
        );
        assert!(second.weight == model.2.weight && first.weight != model.1.weight);
    }
    let halves = Compact::new(model.clone(), Precision::Bf16, |_| true)?.model()?;
    assert_eq!(halves.1.weight, model.1.weight.astype::<bf16>().astype());
    Ok(())
}

#[test]
fn only_the_tensors_that_stay_whole_are_trained() -> Result<()> {
    let small = Compact::new(build(&mut Rng::new(0))?, INT8, |name| name != "2.weight")?;
    let loss = |model: &Model| Ok(model.2.forward(&model.1.forward(&Tensor::ones([64]))?)?.sum_all());
    let gradients = grad(|small: &Compact<Model>| loss(&small.model()?)).call(&small)?.named_trainable();
    let mut expected = grad(loss).call(small.model()?)?.named_trainable();
    expected.retain(|(name, _)| ["1.bias", "2.weight", "2.bias"].contains(&name.as_str()));
    assert_eq!(fingerprint(&gradients)?, fingerprint(&expected)?);
    Ok(())
}

#[test]
fn it_is_loaded_from_wide_weights_and_from_its_own() -> Result<()> {
    let (model, rng) = (build(&mut Rng::new(0))?, &mut Rng::new(1));
    let small = Compact::new(model.clone(), INT8, |_| true)?;
    let from_wide = Weights::new("wide", model.named_tensors()).load_compact(rng, build, INT8, |_| true)?;
    let own = Weights::new("own", small.named_tensors());
    assert!(own.names().any(|name| name == "1.weight.factors"));
    let from_own = own.load(rng, |rng| Compact::new(build(rng)?, INT8, |_| true))?;
    for loaded in [from_wide, from_own] {
        assert_eq!(fingerprint(&loaded.model()?)?, fingerprint(&small.model()?)?);
    }
    Ok(())
}

#[test]
#[cfg(feature = "safetensors")]
fn loading_never_holds_the_wide_model() {
    use abaca_storage::pool;
    crate::process::alone(|| {
        let build =
            |rng: &mut Rng| (0..64).map(|_| Linear::new(rng, 512, 512)).collect::<Result<Vec<Linear>>>();
        let (folder, bytes) = (tempfile::tempdir().unwrap(), 64 * 512 * 512 * 9 / 8);
        abaca_nn::checkpoint::save(folder.path().join("wide"), &build(&mut Rng::new(0))?)?;
        pool::reset_peak();
        Weights::read(folder.path().join("wide"))?.load_compact(&mut Rng::new(0), build, INT8, |_| true)?;
        let peak = pool::statistics().peak;
        assert!(peak < bytes + bytes / 3, "{peak} bytes for a model of {bytes}");
        Ok(())
    });
}

#[test]
fn narrowing_a_large_table_makes_no_wide_copy() {
    use abaca_storage::pool;
    crate::process::alone(|| {
        let table = Embedding { weight: Rng::new(0).normal::<bf16>([8192, 512])? };
        let before = pool::statistics().live;
        pool::reset_peak();
        Compact::new(table.clone(), INT8, |_| true)?;
        let extra = pool::statistics().peak - before;
        assert!(extra < 2 * table.weight.size(), "{extra} bytes");
        Ok(())
    });
}

#[test]
fn what_cannot_be_stored_is_named() -> Result<()> {
    let of = |x: f32| Linear { weight: Tensor::full([2, 2], x), bias: None };
    assert_fails(Compact::new(of(1e6), Precision::F16, |_| true), &["`weight`", "f16"]);
    assert_fails(Compact::new(of(f32::NAN), INT8, |_| true), &["`weight`", "not finite"]);
    assert_fails(Compact::new(of(1.0), Precision::Int8 { block: 0 }, |_| true), &["block"]);
    let small = Compact::new(of(1.0), INT8, |_| true)?;
    assert_fails(small.tensor("bias"), &["`bias`"]);
    assert_fails(small.tensor("weight")?.rows::<f32, _>(&Tensor::from([-1])), &["range"]);
    Ok(())
}
