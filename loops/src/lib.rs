#![doc = include_str!("../README.md")]

mod builder;
mod compiled;
mod error;
mod interpret;
mod ir;
mod machine;
mod neon;
mod permission;
mod print;
mod simplify;
mod tape;
mod vectorise;
mod x86;

pub use builder::{Builder, supports};
pub use compiled::Compiled;
pub use error::{Error, Result};
pub use ir::{Address, Function, Outside, Position, Storage, Value};
pub use machine::{Target, map};
pub use permission::{allows_machine_code, forbid_machine_code};
pub use simplify::{unchanged_operand, weakened};
pub use tape::Tape;
pub use vectorise::{DEAR, VECTOR_BYTES, weight};
