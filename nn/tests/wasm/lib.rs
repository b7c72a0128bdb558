//! The sweeps of the tests, for `run.mjs`. WebAssembly with no system has no test harness that can print.

#[allow(dead_code, reason = "only the training run is needed")]
#[path = "../it/models.rs"]
mod models;
#[path = "../it/sweep.rs"]
mod sweep;

fn numbered(number: usize) -> sweep::Sweep {
    sweep::KERNELS.get(number).copied().unwrap_or(sweep::TRAINING)
}

/// How many sweeps there are.
#[unsafe(no_mangle)]
pub extern "C" fn sweeps() -> usize {
    sweep::KERNELS.len() + 1
}

/// The fingerprint that a sweep must have.
#[unsafe(no_mangle)]
pub extern "C" fn committed(number: usize) -> u64 {
    numbered(number).1
}

/// Runs a sweep, and gives its fingerprint. An error traps.
#[unsafe(no_mangle)]
pub extern "C" fn found(number: usize) -> u64 {
    numbered(number).0().and_then(|results| abaca_nn::fingerprint(&results)).expect("the sweep runs")
}
