//! Kernels and training give the same bits everywhere. Each CPU that runs the tests checks that.

use abaca_autograd::{Parameters, Result, Tensor, compile};
use abaca_nn::fingerprint;
use abaca_scalar::Backend;

use crate::models::{TINY, step};
use crate::sweep::{KERNELS, Sweep, TRAINING};
use crate::with_threads;

fn assert_committed((work, committed): Sweep, place: &str) {
    let found = fingerprint(&work().unwrap()).unwrap();
    assert_eq!(found, committed, "{found:#018x} in place of {committed:#018x}, on {place}");
}

#[test]
fn fingerprint_of_training_holds_on_every_thread_count_and_back_end() {
    Backend::for_each(|backend| {
        for threads in [1, 2, 3, 7] {
            with_threads(threads, || {
                assert_committed(TRAINING, &format!("{backend} with {threads} threads"))
            });
        }
    });
}

#[test]
fn every_kernel_has_its_committed_fingerprint() {
    Backend::for_each(|backend| {
        KERNELS.into_iter().for_each(|sweep| assert_committed(sweep, backend.name()))
    });
}

/// A thread passes its mode on to those that it starts, so the pool's workers have it too.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_callers_floating_point_mode_changes_no_bit() {
    use std::hint::black_box;
    const FLUSHING_AND_ROUNDING_UP: u32 = 0x1f80 | 0x8040 | 0x4000;
    let large = || {
        let x = (abaca_autograd::Rng::new(0).normal::<f32>([600, 500])? * 1e-20).square();
        let rows = compile(|x: &Tensor<f32>| Ok((x - x.mean_keepdims([1])?, Tensor::scalar(1e-39f32) * 0.1)));
        fingerprint(&(x.sum_all(), x.t().matmul(&x.sqrt().narrow(1, 0, 8)?)?, &x / 3.0, rows.call(&x)?))
    };
    let expected = large().unwrap();
    let caller = move || {
        // SAFETY: no reserved bit is set and every exception stays masked. The thread ends with the test.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &FLUSHING_AND_ROUNDING_UP) };
        assert_eq!(with_threads(3, large).unwrap(), expected);
        every_kernel_has_its_committed_fingerprint();
        assert_eq!(black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits(), 0, "the caller keeps its mode");
    };
    std::thread::spawn(caller).join().unwrap();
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
