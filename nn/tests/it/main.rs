//! Tests of the crate's public interface.

mod bad_input;
mod batches;
#[cfg(feature = "safetensors")]
mod checkpoints;
mod compact;
mod halves;
mod memory;
mod models;
mod process;
mod pytorch;
mod same_bits;
mod sequences;
mod shards;
mod steps;
mod sweep;
mod weights;

use abaca_autograd::Result;

/// Asserts that a call failed with a message that holds each of some words.
#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("the call should fail").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

fn with_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .expect("threads can start")
        .install(|| abaca_threads::with_eager_helpers(work))
}
