//! Training gives the same bits everywhere.

use abaca_autograd::{Parameters, Result, Tensor, compile};
use abaca_nn::fingerprint;
use abaca_scalar::Backend;

use crate::models::{Sizes, TINY, step, with_threads};

/// Large enough that products, maps and sums are split among threads, and odd so that they split unevenly.
const THREADED: Sizes = Sizes { batch: 131, inputs: 301, hidden: 523 };

/// A release that changes this says so in the changelog.
const TRAINED: u64 = 0x166e_5e1c_9f8f_0575;

#[test]
fn fingerprint_of_training_holds_on_every_thread_count_and_back_end() {
    Backend::for_each(|backend| {
        for threads in [1, 2, 3, 7] {
            let found =
                with_threads(threads, || fingerprint(&THREADED.train(THREADED.start()?, 3)?)).unwrap();
            assert_eq!(found, TRAINED, "{found:#018x} on {backend} with {threads} threads");
        }
    });
}

#[test]
fn fingerprint_sees_bits_types_and_shapes_but_not_strides_or_which_nan() -> Result<()> {
    let x = Tensor::from([[1.0f32, 0.0, 3.0], [4.0, 5.0, f32::NAN]]);
    let ours = fingerprint(&x)?;
    assert_eq!(ours, fingerprint(&x.t().contiguous()?.t())?);
    assert_eq!(ours, fingerprint(&x.clone().set((1, 2), f32::from_bits(0xffc0_1234))?)?);
    assert_ne!(ours, fingerprint(&x.clone().set((0, 1), -0.0)?)?);
    assert_ne!(ours, fingerprint(&x.flatten())?);
    assert_ne!(ours, fingerprint(&x.bitcast::<u32>()?)?);
    Ok(())
}

#[test]
fn compiled_steps_freeze_no_state() -> Result<()> {
    let compiled = compile(step);
    let (mut replayed, mut eager) = (TINY.start()?, TINY.start()?);
    for steps in 1..=3 {
        let before = replayed.clone();
        replayed = TINY.train_with(&compiled, replayed, steps)?;
        eager = TINY.train_with(step, eager, steps)?;
        assert_eq!(fingerprint(&replayed)?, fingerprint(&eager)?);
        for ((name, old), new) in before.named_tensors().into_iter().zip(replayed.tensors()) {
            let is_fixed = ["rng.key", "optimizer.rate"].contains(&name.as_str());
            assert_eq!(fingerprint(&old)? == fingerprint(&new)?, is_fixed, "{name}");
        }
    }
    assert_eq!(compiled.misses(), 1);
    Ok(())
}
