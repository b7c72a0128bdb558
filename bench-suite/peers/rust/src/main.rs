//! ndarray, candle or burn as a contestant of the benchmark suite. The one argument says which.

#[path = "../../../src/protocol.rs"]
mod protocol;
#[path = "../../../src/row.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod row;
mod with_burn;
mod with_candle;
mod with_ndarray;

use anyhow::{Context, Result, bail};

/// The version of a dependency that this program was built with.
fn version(package: &str) -> Result<String> {
    let (_, entry) = include_str!("../Cargo.lock")
        .split_once(&format!("name = \"{package}\""))
        .context("the lock file lacks a peer")?;
    let number = entry.split('"').nth(1).context("the lock file lacks a version")?;
    Ok(format!("{number}, AVX-512 products {}", if cfg!(feature = "avx512") { "allowed" } else { "off" }))
}

fn main() -> Result<()> {
    // A panic is reported in the reply.
    std::panic::set_hook(Box::new(|_| {}));
    match std::env::args().nth(1).as_deref() {
        Some("ndarray") => protocol::serve(version("ndarray")?, with_ndarray::spell),
        Some("candle") => protocol::serve(version("candle-core")?, with_candle::spell),
        Some("burn") => protocol::serve(version("burn")?, with_burn::spell),
        _ => bail!("the argument must be ndarray, candle or burn"),
    }
}
