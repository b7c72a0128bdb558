//! Layers. Their tensors have the names, shapes and initial distributions of PyTorch's.
//!
//! A layer of halves works in `f32` and rounds its result once. One that fails leaves its generator as it was.

mod activation;
mod attention;
mod cache;
mod cell;
mod conv;
mod dropout;
mod grouped;
mod linear;
mod lora;
mod multihead;
mod norm;
mod pool;
mod recurrent;
mod rotary;
mod upsample;

pub use activation::Activation;
pub use attention::{attention, causal_mask, padding_mask};
pub use cache::KeyValueCache;
pub use cell::{Cell, Gates, GruGates, LstmGates};
pub use conv::{Conv, ConvTranspose, PaddedConvTranspose};
pub use dropout::{Dropout, Mode};
pub use grouped::grouped_attention;
pub use linear::{Embedding, Linear, PaddedEmbedding};
pub use lora::Lora;
pub use multihead::MultiheadAttention;
pub use norm::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use pool::Pool;
pub use recurrent::{Gru, Lstm, Recurrent};
pub use rotary::Rotary;
pub use upsample::{Interpolation, Upsample};
