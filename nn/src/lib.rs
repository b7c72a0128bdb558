#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod batches;
#[cfg(feature = "safetensors")]
pub mod checkpoint;
mod compact;
mod fingerprint;
mod halves;
pub mod init;
mod layers;
pub mod loss;
mod optim;
mod shards;
mod training;
mod weights;

pub use batches::Batches;
pub use compact::{Compact, Narrow, Precision};
pub use fingerprint::fingerprint;
pub use layers::{
    Activation, BatchNorm, Cell, Conv, ConvTranspose, Dropout, Embedding, Gates, GroupNorm, Gru, GruGates,
    Interpolation, KeyValueCache, LayerNorm, Linear, Lora, Lstm, LstmGates, Mode, MultiheadAttention,
    PaddedConvTranspose, PaddedEmbedding, Pool, Recurrent, RmsNorm, Rotary, Upsample, attention, causal_mask,
    grouped_attention, padding_mask,
};
pub use optim::{Adam, AdamW, Lbfgs, Optimizer, Rule, Schedule, Sgd, Step, clip_norm, clip_value};
pub use shards::{Alone, Processes, Shards};
pub use training::Training;
pub use weights::Weights;

/// Returns [`abaca_autograd::Error::invalid`] unless a condition holds, or with `shapes:` or `types:` first, that cause.
macro_rules! ensure {
    ($cause:ident: $condition:expr, $operation:expr, $($why:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(abaca_autograd::Error::$cause($operation, format_args!($($why)+)));
        }
    };
    ($($rest:tt)+) => { $crate::ensure!(invalid: $($rest)+) };
}

use ensure;

/// Lets `work` draw from a generator, and puts that back as it was if `work` fails.
fn all_or_nothing<R>(
    rng: &mut abaca_autograd::Rng,
    work: impl FnOnce(&mut abaca_autograd::Rng) -> abaca_autograd::Result<R>,
) -> abaca_autograd::Result<R> {
    let before = rng.clone();
    work(rng).inspect_err(|_| *rng = before)
}
