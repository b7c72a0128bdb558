//! Who takes part in a run, and how each is started.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use abaca_scalar::lanes::Backend;
use abaca_storage::threads;
use anyhow::{Context, Result, ensure};

use super::worker::Worker;
use crate::peers;

/// The switches that hold NumPy, JAX, PyTorch and the libraries under them to AVX2.
const HELD_TO_AVX2: [(&str, &str); 6] = [
    ("ATEN_CPU_CAPABILITY", "avx2"),
    ("MKL_ENABLE_INSTRUCTIONS", "AVX2"),
    ("ONEDNN_MAX_CPU_ISA", "AVX2"),
    ("XLA_FLAGS", "--xla_cpu_max_isa=AVX2"),
    ("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR"),
    ("OPENBLAS_CORETYPE", "Haswell"),
];

/// Two is among these so that the simulation can be held against real threads.
const SIMULATED_THREADS: [usize; 4] = [2, 8, 16, 64];

/// Where the peers are. What is not given is looked for where `install` puts it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Peers {
    /// A Python interpreter that has NumPy, JAX and PyTorch
    #[arg(long, value_name = "PROGRAM")]
    pub python: Option<PathBuf>,
    /// An interpreter with another version of JAX, to race as well
    #[arg(long, value_name = "PROGRAM")]
    pub other_jax: Vec<PathBuf>,
    /// The program built from bench-suite/peers/rust
    #[arg(long, value_name = "PROGRAM")]
    pub rust_peers: Option<PathBuf>,
    /// Also race torch.compile on the compiled rows; it needs a C++ compiler and several minutes
    #[arg(long)]
    pub torch_compile: bool,
    /// Leave out every library but Abaca
    #[arg(long, conflicts_with_all = ["python", "other_jax", "rust_peers", "torch_compile"])]
    pub no_peers: bool,
}

/// Why a contestant is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Peer(String),
    /// Abaca on another back end.
    Backend(Backend),
    /// Abaca with fewer threads.
    Threads(usize),
    /// Abaca on one thread, with the times that this many would take.
    Simulated(usize),
    Limit,
}

pub(super) struct Roster {
    pub ours: Worker,
    pub others: Vec<(Role, Worker)>,
    /// Every peer, with its version if it is present.
    pub versions: BTreeMap<String, Option<String>>,
}

impl Roster {
    /// Starts everyone. `program` is this crate's.
    pub fn start(program: &Path, peers: &Peers) -> Result<Self> {
        let own = |side: &str, setting: Option<(&str, String)>| {
            let mut command = Command::new(program);
            command.arg("worker").args(side.split(' ')).envs(setting);
            Worker::start(command).with_context(|| format!("cannot start the {side} side"))
        };
        let active = Backend::try_active()?;
        let (ours, plain) = (own("abaca", None)?, own("plain", None)?);
        let mut versions = BTreeMap::from([("plain".into(), Some(plain.version.clone()))]);
        let mut others = vec![(Role::Limit, own("limit", None)?), (Role::Peer("plain".into()), plain)];
        for backend in Backend::ALL.into_iter().filter(|&backend| backend != active && backend.is_supported())
        {
            others.push((Role::Backend(backend), own("abaca", Some(("ABACA_SIMD", backend.to_string())))?));
        }
        for count in (0..).map(|power| 1 << power).take_while(|&count| count < threads::available()) {
            others
                .push((Role::Threads(count), own("abaca", Some(("RAYON_NUM_THREADS", count.to_string())))?));
        }
        for count in SIMULATED_THREADS {
            others.push((Role::Simulated(count), own(&format!("abaca --simulate {count}"), None)?));
        }
        for (name, command) in peers.commands(active)? {
            let started = command.context("it is not installed").and_then(Worker::start);
            let version = started.as_ref().ok().map(|worker| worker.version.clone());
            // A second version of a library goes by its number.
            let name = match versions.contains_key(name) {
                true => format!("{name} {}", version.as_deref().unwrap_or("(another)")),
                false => name.into(),
            };
            versions.insert(name.clone(), version);
            match started {
                Ok(worker) => others.push((Role::Peer(name), worker)),
                Err(_) if peers.no_peers => {}
                Err(error) => eprintln!("{name} is absent: {error:#}"),
            }
        }
        Ok(Self { ours, others, versions })
    }
}

impl Peers {
    fn locate(&self, given: Option<&PathBuf>, usual: PathBuf) -> Result<Option<PathBuf>> {
        // A bare name is looked for on the PATH when it is started.
        if let Some(path) = given.filter(|path| path.components().count() > 1) {
            ensure!(path.exists(), "there is no program at {}", path.display());
        }
        Ok(given.cloned().or((!self.no_peers && usual.exists()).then_some(usual)))
    }

    fn commands(&self, backend: Backend) -> Result<Vec<(&'static str, Option<Command>)>> {
        let [usual, old_jax] = peers::pythons();
        let python = self.locate(self.python.as_ref(), usual)?;
        let mut others = self.other_jax.iter().map(Some).collect::<Vec<_>>();
        others.resize(others.len().max(1), None);
        let others = others
            .into_iter()
            .map(|given| self.locate(given, old_jax.clone()))
            .collect::<Result<Vec<_>>>()?;
        let rust = self.locate(self.rust_peers.as_ref(), peers::rust_program(backend))?;
        let in_python = |python: &Option<PathBuf>, name| {
            let mut command = python.as_ref().map(Command::new)?;
            command.arg(peers::python_worker()).arg(name);
            Some(command)
        };
        // Another JAX is left alone, since an old one stops at a flag that it does not know.
        let held = |mut command: Command| {
            command.envs(HELD_TO_AVX2.into_iter().filter(|_| backend == Backend::Avx2));
            command
        };
        let in_rust = |name| {
            let mut command = rust.as_ref().map(Command::new)?;
            command.arg(name);
            Some(command)
        };
        let pythons =
            ["numpy", "jax", "torch"].into_iter().chain(self.torch_compile.then_some("torch.compile"));
        let rusts =
            ["ndarray", "candle", "burn", "faer", "rustfft", "imbl"].map(|name| (name, in_rust(name)));
        let jaxes =
            others.iter().filter(|python| python.is_some()).map(|python| ("jax", in_python(python, "jax")));
        Ok(pythons.map(|name| (name, in_python(&python, name).map(held))).chain(jaxes).chain(rusts).collect())
    }
}
