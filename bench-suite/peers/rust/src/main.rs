//! A Rust library as a contestant of the benchmark suite. The one argument says which.

#[path = "../../../rows/src/protocol.rs"]
mod protocol;
#[path = "../../../rows/src/row.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod row;
#[cfg(feature = "tensors")]
mod with_burn;
#[cfg(feature = "tensors")]
mod with_candle;
#[cfg(feature = "algebra")]
mod with_faer;
mod with_imbl;
mod with_ndarray;
#[cfg(feature = "algebra")]
mod with_rustfft;

use anyhow::{Context, Result, bail};

/// The version that the manifest pins a dependency to.
fn version(package: &str) -> Result<String> {
    let pin = |line: &'static str| line.strip_prefix(package)?.split_once("\"=")?.1.split('"').next();
    let number = include_str!("../Cargo.toml").lines().find_map(pin).context("a peer is not pinned")?;
    let has_switch = ["ndarray", "candle-core", "burn"].contains(&package);
    let products = if cfg!(feature = "avx512") { "allowed" } else { "off" };
    Ok(if has_switch { format!("{number}, AVX-512 products {products}") } else { number.into() })
}

fn main() -> Result<()> {
    // A panic is reported in the reply.
    std::panic::set_hook(Box::new(|_| {}));
    match std::env::args().nth(1).as_deref() {
        Some("ndarray") => protocol::serve(version("ndarray")?, with_ndarray::spell),
        Some("imbl") => protocol::serve(version("imbl")?, with_imbl::spell),
        #[cfg(feature = "algebra")]
        Some("faer") => protocol::serve(version("faer")?, with_faer::spell),
        #[cfg(feature = "algebra")]
        Some("rustfft") => protocol::serve(version("rustfft")?, with_rustfft::spell),
        #[cfg(feature = "tensors")]
        Some("candle") => protocol::serve(version("candle-core")?, with_candle::spell),
        #[cfg(feature = "tensors")]
        Some("burn") => protocol::serve(version("burn")?, with_burn::spell),
        _ => bail!("the argument must be a library that this was built with"),
    }
}
