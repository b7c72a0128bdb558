#![doc = include_str!("../README.md")]

mod cost;
mod job;
mod limit;
mod mailbox;
mod pool;
mod simulation;
mod sync;
mod team;
mod trial;
mod turns;
mod watch;

pub use cost::Cost;
#[cfg(feature = "testing")]
pub use limit::with_eager_helpers;
pub use limit::{available, set_limit, with_limit};
pub use pool::tell_workers;
pub use simulation::{Simulation, now, simulate};
pub use team::{Team, run, try_run, try_split_uneven};
pub use trial::Trial;
pub use turns::Turns;
pub use watch::Watch;
