//! Where the peers are kept, and how they get there.

use std::path::{Path, PathBuf};
use std::process::Command;

use abaca_scalar::lanes::Backend;
use anyhow::{Context, Result, ensure};

fn folder(rest: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(rest)
}

fn environment() -> PathBuf {
    folder("python/target/venv")
}

/// The Rust peers choose AVX-512 by a Cargo feature, so holding them to AVX2 takes a second build.
fn rust_target(backend: Backend) -> PathBuf {
    folder(if backend == Backend::Avx2 { "rust/target/avx2" } else { "rust/target" })
}

pub(crate) fn python() -> PathBuf {
    environment().join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" })
}

pub(crate) fn python_worker() -> PathBuf {
    folder("python/worker.py")
}

pub(crate) fn rust_program(backend: Backend) -> PathBuf {
    rust_target(backend).join("release/abaca-bench-peers").with_extension(std::env::consts::EXE_EXTENSION)
}

fn finish(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Makes a virtual environment from `interpreter`, with the pinned NumPy, JAX and PyTorch.
pub fn install_python(interpreter: &Path) -> Result<()> {
    finish(Command::new(interpreter).args(["-m", "venv"]).arg(environment()))?;
    finish(Command::new(python()).args(["-m", "pip", "install", "-r"]).arg(folder("python/requirements.txt")))
}

/// Builds ndarray, candle and burn, without their AVX-512 kernels if Abaca's back end is AVX2.
pub fn install_rust() -> Result<()> {
    let backend = Backend::try_active()?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(rust_target(backend));
    finish(
        cargo.args((backend == Backend::Avx2).then_some("--no-default-features")).current_dir(folder("rust")),
    )
}
