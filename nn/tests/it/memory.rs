//! Memory stays flat, and large tensors are not copied.

use abaca_autograd::{Parameters, Result, Rng, Tensor, compile};
use abaca_nn::{Adam, KeyValueCache, Linear, MultiheadAttention, Optimizer, Training, Weights, fingerprint};
use abaca_storage::pool;

use crate::models::{Sizes, TINY, step};
use crate::process::alone;

/// Where the elements of each matrix are.
fn addresses(value: &impl Parameters) -> Result<Vec<*const u8>> {
    let matrices = value.tensors().into_iter().filter(|tensor| tensor.shape().rank() >= 2);
    matrices.map(|tensor| Ok(tensor.array()?.bytes()?.as_ptr())).collect()
}

#[test]
fn training_takes_flat_memory() {
    alone(|| {
        let (compiled, batch) = (compile(step), TINY.data()?);
        let mut run = TINY.start()?;
        let mut live_after = |compiled_steps, eager_steps| -> Result<usize> {
            for _ in 0..eager_steps {
                run = step(&run, &batch)?.0;
            }
            for _ in 0..compiled_steps {
                run = compiled.call(&run, &batch)?.0;
            }
            assert!(run.tensors().iter().all(|tensor| !tensor.is_tracked()));
            Ok(pool::statistics().live)
        };
        let steps = if cfg!(debug_assertions) { 2_000 } else { 100_000 };
        assert_eq!(live_after(10, 10)?, live_after(steps, steps / 20)?);
        Ok(())
    });
}

#[test]
fn tracked_weights_take_flat_memory() {
    alone(|| {
        let (mut rng, x) = (Rng::new(0), Tensor::<f32>::ones([4, 32]));
        let mut model = Linear::new(&mut rng, 32, 32)?;
        let mut optimizer = Optimizer::new(&model, Adam { weight_decay: 0.1, ..Adam::default() }, 1e-3)?;
        let mut training = Training { model: model.clone().tracked(), optimizer: optimizer.clone(), rng };
        let loss = |model: &Linear| Ok(model.forward(&x)?.square().mean_all());
        let mut live = Vec::new();
        for _ in 0..30 {
            model = model.tracked();
            let gradients = loss(&model)?.backward()?.wrt(&model)?;
            optimizer.step(&mut model, &gradients)?;
            (training, _) = training.step(|model, _| loss(model))?;
            live.push(pool::statistics().live);
        }
        assert_eq!((live[9], fingerprint(&model)?), (live[29], fingerprint(&training.model)?));
        Ok(())
    });
}

#[test]
fn an_eager_step_keeps_no_second_copy() {
    alone(|| {
        let rng = &mut Rng::new(0);
        let mut layers = || (0..8).map(|_| Linear::new(rng, 512, 512)).collect::<Result<Vec<Linear>>>();
        let (mut model, gradients) = (layers()?, layers()?);
        let mut optimizer = Optimizer::new(&model, Adam::default(), 0.1)?.with_clip_norm(1.0);
        optimizer.step(&mut model, &gradients)?;
        pool::reset_peak();
        let before = pool::statistics().live;
        optimizer.step(&mut model, &gradients)?;
        let extra = pool::statistics().peak - before;
        assert!(extra <= 2 * 4 * 512 * 512, "{extra} bytes");
        Ok(())
    });
}

#[test]
fn attention_holds_the_scores_of_few_queries() {
    alone(|| {
        abaca_storage::threads::set_limit(1);
        let (x, mask) = (Tensor::<f32>::ones([4096, 16]).contiguous()?, abaca_nn::causal_mask(4096)?);
        pool::reset_peak();
        let before = pool::statistics().live;
        assert_eq!(x.attention(&x, &x, Some(&mask), None)?.shape(), x.shape());
        let (extra, result, scores) = (pool::statistics().peak - before, 4096 * 16 * 4, 32 * 4096 * 4);
        assert!(extra <= result + 2 * scores, "{extra} bytes");
        Ok(())
    });
}

#[test]
#[cfg(feature = "safetensors")]
fn loading_a_model_does_not_read_its_optimiser() {
    use abaca_nn::checkpoint;
    alone(|| {
        let (sizes, folder) = (Sizes { batch: 2, inputs: 512, hidden: 512 }, tempfile::tempdir().unwrap());
        checkpoint::save(folder.path().join("run"), &sizes.start()?)?;
        pool::reset_peak();
        let weights = checkpoint::read(folder.path().join("run"))?.within("model");
        let model = weights.load(&mut Rng::new(0), |rng| sizes.network(rng))?;
        // Checking the one large matrix takes a copy of it.
        assert!(pool::statistics().peak < 4 * model.parameter_count() * 9 / 4);
        Ok(())
    });
}

#[test]
#[cfg(feature = "safetensors")]
fn one_layer_is_all_that_is_read_from_a_file_or_its_bytes() {
    alone(|| {
        let (folder, build) =
            (tempfile::tempdir().unwrap(), |rng: &mut Rng| Linear::<f32>::new(rng, 512, 512));
        let path = folder.path().join("layers");
        abaca_nn::checkpoint::save(&path, &vec![build(&mut Rng::new(0))?; 8])?;
        pool::reset_peak();
        for weights in [Weights::read(&path)?, Weights::from_owned_bytes(std::fs::read(&path).unwrap())?] {
            weights.within("5").load(&mut Rng::new(0), build)?;
        }
        assert!(pool::statistics().peak < 4 * 512 * 512 * 9 / 8);
        Ok(())
    });
}

#[test]
fn a_compiled_step_updates_weights_and_moments_in_place() -> Result<()> {
    let (sizes, compiled) = (Sizes { batch: 8, inputs: 64, hidden: 96 }, compile(step));
    let run = sizes.train_with(&compiled, sizes.start()?, 2)?;
    let before = addresses(&run)?;
    assert_eq!(addresses(&sizes.train_with(&compiled, run, 3)?)?, before);
    Ok(())
}

#[test]
fn an_eager_step_updates_weights_and_moments_in_place() -> Result<()> {
    let rng = &mut Rng::new(0);
    let (mut layer, gradients) = (Linear::<f32>::new(rng, 64, 96)?, Linear::new(rng, 64, 96)?);
    let mut optimizer = Optimizer::new(&layer, Adam::default(), 0.1)?;
    optimizer.step(&mut layer, &gradients)?;
    let before = (addresses(&layer)?, addresses(&optimizer)?);
    optimizer.step(&mut layer, &gradients)?;
    assert_eq!((addresses(&layer)?, addresses(&optimizer)?), before);
    Ok(())
}

#[test]
fn a_cache_is_updated_in_place() -> Result<()> {
    let layer = MultiheadAttention::<f32>::new(&mut Rng::new(0), 32, 2)?;
    let step = compile(|x: &Tensor<f32>, cache: &KeyValueCache| layer.decode(x, cache.clone()));
    let (x, cache) = step.call(Tensor::ones([1, 1, 32]), layer.cache(1, 100)?)?;
    let before = addresses(&cache)?;
    assert_eq!(addresses(&step.call(x, cache)?.1)?, before);
    Ok(())
}

#[test]
fn loading_takes_little_more_than_the_weights() {
    alone(|| {
        let build =
            |rng: &mut Rng| (0..24).map(|_| Linear::new(rng, 512, 512)).collect::<Result<Vec<Linear>>>();
        let weights = Weights::new("layers", build(&mut Rng::new(0))?.named_tensors());
        let size = pool::statistics().live;
        pool::reset_peak();
        weights.transpose(|name| name.ends_with("weight"))?.cast().load(&mut Rng::new(1), build)?;
        let peak = pool::statistics().peak;
        assert!(peak < size + size / 8, "{peak} bytes for weights of {size}");
        Ok(())
    });
}
