//! Where the peers are kept, and how they get there.

use std::path::{Path, PathBuf};
use std::process::Command;

use abaca_scalar::lanes::Backend;
use anyhow::{Context, Result, ensure};

fn folder(rest: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(rest)
}

/// Each virtual environment, and its requirements. JAX 0.4.31 compiles small loops whole, and is often the fastest.
const ENVIRONMENTS: [(&str, &str); 2] = [
    ("python/target/venv", "python/requirements.txt"),
    ("python/target/old-jax", "python/requirements-old-jax.txt"),
];

/// The Rust peers choose AVX-512 by a Cargo feature, so holding them to AVX2 takes a second build.
fn rust_target(backend: Backend) -> PathBuf {
    folder(if backend == Backend::Avx2 { "rust/target/avx2" } else { "rust/target" })
}

/// The interpreter of the newer libraries, and that of the old JAX.
pub(crate) fn pythons() -> [PathBuf; 2] {
    ENVIRONMENTS
        .map(|(place, _)| folder(place).join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" }))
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

/// Makes virtual environments from `interpreter`, with the pinned NumPy, JAXes and PyTorch.
pub fn install_python(interpreter: &Path) -> Result<()> {
    let install = |index: usize| {
        let (place, requirements) = ENVIRONMENTS[index];
        finish(Command::new(interpreter).args(["-m", "venv"]).arg(folder(place)))?;
        finish(Command::new(&pythons()[index]).args(["-m", "pip", "install", "-r"]).arg(folder(requirements)))
    };
    install(0)?;
    // It has no wheels for the newest Pythons, which should not cost the other peers.
    if let Err(error) = install(1) {
        eprintln!("the old JAX is absent: {error:#}");
    }
    Ok(())
}

/// Builds the Rust peers, without their AVX-512 kernels if Abaca's back end is AVX2.
pub fn install_rust() -> Result<()> {
    let backend = Backend::try_active()?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--target-dir"]).arg(rust_target(backend));
    finish(
        cargo
            .args(["--features", "algebra,tensors"])
            .args((backend == Backend::Avx2).then_some("--no-default-features"))
            .current_dir(folder("rust")),
    )
}
