#![doc = include_str!("../README.md")]

mod cost;
mod job;
mod limit;
mod mailbox;
mod pool;
mod sync;
mod team;

pub use cost::Cost;
pub use limit::{available, set_limit, with_eager_helpers, with_limit};
pub use team::{Team, run, try_run};
