//! GPT-2 on Abaca: the model, its pretrained weights, decoding and fine-tuning.

pub mod generate;
pub mod model;
pub mod pretrained;
pub mod tune;
