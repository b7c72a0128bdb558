//! Memory stays flat, and large tensors are not copied.

use abaca_autograd::{Parameters, Result, Rng, Tensor, compile};
use abaca_nn::{Adam, KeyValueCache, Linear, MultiheadAttention, Optimizer, Weights};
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
