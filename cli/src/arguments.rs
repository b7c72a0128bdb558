//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Runs, differentiates and times functions written in JAX.
#[derive(Parser)]
#[command(
    name = "abaca",
    version,
    after_help = "RAYON_NUM_THREADS sets the number of threads, and ABACA_SIMD the back end: portable, avx2 or avx512. Neither changes a bit of any result."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs a program and writes its outputs
    Run {
        #[command(flatten)]
        task: Task,
        /// The .npz file for the outputs, named arr_0, arr_1, …
        #[arg(long)]
        output: PathBuf,
    },
    /// Writes the value of a program that returns one float, then its gradients
    Grad {
        #[command(flatten)]
        task: Task,
        /// The .npz file for the value and the gradients, named arr_0, arr_1, …
        #[arg(long)]
        output: PathBuf,
        /// Positions among the inputs to differentiate by [default: every float argument]
        #[arg(long, value_delimiter = ',')]
        wrt: Option<Vec<usize>>,
    },
    /// Times a program
    Bench {
        #[command(flatten)]
        task: Task,
        /// Time the value and the gradients by the inputs at these positions
        #[arg(long, value_delimiter = ',')]
        wrt: Option<Vec<usize>>,
        /// How long to keep measuring
        #[arg(long, default_value = "1", value_parser = duration)]
        seconds: Duration,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Print the compiled plan, with the time of each step
        #[arg(long, conflicts_with_all = ["json", "executor", "seconds"])]
        steps: bool,
        /// Give the times that this many threads would take, as simulated on one
        #[arg(long, value_name = "THREADS")]
        simulate: Option<NonZeroUsize>,
    },
    /// Prints a program, the values that it tapes, and its plan
    Explain {
        /// A file from abaca.export, or the text of str(jax.make_jaxpr(f)(*args))
        program: PathBuf,
        /// Explain the value and the gradients by the inputs at these positions
        #[arg(long, value_delimiter = ',')]
        wrt: Option<Vec<usize>>,
    },
    /// Prints the version, the back end and the number of threads
    Info,
}

/// A program, its inputs, and what runs it.
#[derive(Args)]
pub struct Task {
    /// A file from abaca.export, or the text of str(jax.make_jaxpr(f)(*args))
    pub program: PathBuf,
    /// An .npz file with arr_0, arr_1, …: the arguments' leaves, after the constants of printed text
    #[arg(long)]
    pub inputs: PathBuf,
    /// What runs the program; all give the same bits
    #[arg(long, value_enum, default_value_t)]
    pub executor: Executor,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Executor {
    /// Fused and planned once, then replayed
    #[default]
    Compiled,
    /// One tensor operation at a time, with gradients from the tape
    Eager,
    /// One element at a time
    Reference,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
