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

/// The version that the manifest pins a dependency to.
fn version(package: &str) -> Result<String> {
    let pin = |line: &'static str| line.strip_prefix(package)?.split_once("\"=")?.1.split('"').next();
    let number = include_str!("../Cargo.toml").lines().find_map(pin).context("a peer is not pinned")?;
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
