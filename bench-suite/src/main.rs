//! The command that runs the benchmark suite and shows its results.
#![forbid(unsafe_code)]

use std::io::Write;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use abaca_bench_suite::race::{self, Pace, Peers};
use abaca_bench_suite::results::Results;
use abaca_bench_suite::row::Row;
use abaca_bench_suite::work::Side;
use abaca_bench_suite::{catalogue, peers, report};
use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};

/// Races Abaca against other array libraries and the limits of the machine.
#[derive(Parser)]
enum Command {
    /// Time the rows, and write results.json and index.html
    Run(Run),
    /// Print the names of the rows
    List(Selection),
    /// List the changes between two runs that exceed their noise, and fail if a row became slower
    Compare {
        /// The results of the earlier run
        before: PathBuf,
        /// The results of the later run
        after: PathBuf,
        /// The least change that counts, in percent
        #[arg(long, default_value_t = 10)]
        threshold: u32,
    },
    /// Print the geometric means of a run and the rows that it loses, as Markdown
    Summary {
        /// A results file
        results: PathBuf,
    },
    /// Draw each family's speed over the fastest peer
    Chart {
        /// A results file
        results: PathBuf,
        /// The SVG file to write
        #[arg(long)]
        out: PathBuf,
    },
    /// Write the dashboard of saved results
    Page {
        /// Results files, oldest first. The last is shown, and the others are each row's history
        #[arg(required = true)]
        results: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Get peers, and keep them where `run` looks
    #[command(subcommand)]
    Install(Install),
    #[command(hide = true)]
    Worker {
        side: Side,
        #[arg(long)]
        simulate: Option<NonZero<usize>>,
    },
}

#[derive(Subcommand)]
enum Install {
    /// Make virtual environments with the pinned NumPy, JAXes and PyTorch
    Python {
        /// The interpreter to make it from
        #[arg(long, default_value = "python3")]
        from: PathBuf,
    },
    /// Build ndarray, candle, burn, faer, RustFFT and imbl
    Rust,
}

#[derive(Args)]
struct Run {
    /// Take fewer and shorter samples
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peers: Peers,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
struct Selection {
    /// Keep the rows whose names contain any of these
    filters: Vec<String>,
    /// How many rows of random shapes to add
    #[arg(long, value_name = "ROWS", default_value_t = 20)]
    random: usize,
    /// The seed of those rows [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Args)]
struct Output {
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "target/dashboard")]
    out: PathBuf,
    /// Add the rows of another results file
    #[arg(long, value_name = "FILE")]
    merge: Vec<PathBuf>,
}

impl Selection {
    /// The rows, and the seed that the random ones have.
    fn rows(&self) -> Result<(Vec<Row>, u64)> {
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let mut rows = [catalogue::fixed(), catalogue::random(seed, self.random)].concat();
        rows.retain(|row| self.filters.is_empty() || self.filters.iter().any(|part| row.id().contains(part)));
        ensure!(
            !rows.is_empty(),
            "no row's name contains any of {:?}; `list` prints the names",
            self.filters
        );
        Ok((rows, seed))
    }
}

impl Output {
    /// Saves what `results` gives. A bad file or folder is found first, before a run takes minutes.
    fn save(&self, earlier: &[PathBuf], results: impl FnOnce() -> Result<Results>) -> Result<()> {
        let read =
            |paths: &[PathBuf]| paths.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>>>();
        let (extras, earlier) = (read(&self.merge)?, read(earlier)?);
        std::fs::create_dir_all(&self.out).with_context(|| format!("cannot make {}", self.out.display()))?;
        let mut results = results()?;
        extras.into_iter().for_each(|extra| results.merge(extra));
        write(&self.out.join("results.json"), &serde_json::to_string_pretty(&results)?)?;
        write(&self.out.join("index.html"), &report::page(&results, &earlier)?)
    }
}

impl Run {
    fn race(&self) -> Result<Results> {
        let (rows, seed) = self.selection.rows()?;
        let pace = if self.quick { Pace::QUICK } else { Pace::FULL };
        let mut results = race::run(&std::env::current_exe()?, &rows, &self.peers, pace)?;
        let build = if cfg!(debug_assertions) { "debug, so these times mean little" } else { "release" };
        results
            .about
            .extend([("Build".into(), build.into()), ("Seed of the random rows".into(), seed.to_string())]);
        Ok(results)
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

/// Prints a line. A reader that has left, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn obey(command: Command) -> Result<()> {
    match command {
        Command::Run(run) => run.output.save(&[], || run.race()),
        Command::List(selection) => selection.rows()?.0.iter().try_for_each(|row| print(row.id())),
        Command::Compare { before, after, threshold } => {
            let threshold = f64::from(threshold) / 100.0;
            let comparison = report::compare(&Results::read(&before)?, &Results::read(&after)?, threshold);
            ensure!(comparison.common > 0, "the two runs have no row in common");
            print(&comparison)?;
            ensure!(comparison.regressions() == 0, "{} is slower than {}", after.display(), before.display());
            Ok(())
        }
        Command::Summary { results } => print(report::summary(&Results::read(&results)?).trim_end()),
        Command::Chart { results, out } => write(&out, &report::overview(&Results::read(&results)?)?),
        Command::Page { results, output } => {
            let (last, earlier) = results.split_last().context("there is no results file")?;
            output.save(earlier, || Results::read(last))
        }
        Command::Install(Install::Python { from }) => peers::install_python(&from),
        Command::Install(Install::Rust) => peers::install_rust(),
        Command::Worker { side, simulate: None } => side.serve(),
        Command::Worker { side, simulate: Some(threads) } => side.simulate(threads.get()),
    }
}

fn main() -> std::process::ExitCode {
    match obey(Command::parse()) {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            std::process::ExitCode::FAILURE
        }
    }
}
