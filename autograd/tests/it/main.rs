//! Tests through the public API.

mod algebra;
mod attention;
mod combinators;
mod compiled;
mod complex;
mod control;
mod derivatives;
mod edge_cases;
#[cfg(all(feature = "npy", feature = "safetensors"))]
mod files;
mod generated;
mod implicit;
mod memory;
mod misuse;
mod models;
mod oracle;
mod parameters;
mod random;
mod recording;
mod scaling;
mod simulations;
mod slopes;
mod sparse;
mod special;
mod tensor;
mod transforms;
