//! Layers. Their tensors have the names, shapes and initial distributions of PyTorch's.
//!
//! A layer of halves works in `f32` and rounds its result once. One that fails leaves its generator as it was.

mod activation;
mod attention;
mod cache;
mod cell;
mod conv;
mod dropout;
mod linear;
mod multihead;
mod norm;
mod recurrent;

pub use activation::Activation;
pub use attention::{attention, causal_mask, padding_mask};
pub use cache::KeyValueCache;
pub use cell::{Cell, Gates, GruGates, LstmGates};
pub use conv::{Conv, ConvTranspose, Pool};
pub use dropout::{Dropout, Mode};
pub use linear::{Embedding, Linear};
pub use multihead::MultiheadAttention;
pub use norm::{BatchNorm, LayerNorm, RmsNorm};
pub use recurrent::{Gru, Lstm, Recurrent};
