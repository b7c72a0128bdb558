//! The `abaca` command: runs, differentiates and times functions written in JAX.
#![forbid(unsafe_code)]

mod arguments;
mod bench;
mod explain;
mod job;
mod load;

use std::io::{self, Write};
use std::process::ExitCode;

use abaca_autograd::AnyTensor;
use abaca_scalar::Backend;
use abaca_storage::threads;
use anyhow::Result;
use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::job::Job;

fn main() -> ExitCode {
    match run(Arguments::parse().command, &mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, out: &mut impl Write) -> Result<()> {
    let backend = Backend::try_active()?;
    match command {
        Command::Run { task, output } => {
            let (function, inputs) = load::task(&task)?;
            load::save(&output, &function, None, Job::new(&function, None, task.executor)?.call(&inputs)?)
        }
        Command::Grad { task, output, wrt } => {
            let (function, inputs) = load::task(&task)?;
            let wrt = wrt.unwrap_or_else(|| job::float_arguments(&function));
            load::save(
                &output,
                &function,
                Some(&wrt),
                Job::new(&function, Some(&wrt), task.executor)?.call(&inputs)?,
            )
        }
        Command::Bench { task, wrt, seconds, json, steps, simulate: Some(count) } => {
            let bench = Command::Bench { task, wrt, seconds, json, steps, simulate: None };
            threads::simulate(count.get(), || run(bench, out)).0
        }
        Command::Bench { task, wrt, steps: true, .. } => {
            let (function, inputs) = load::task(&task)?;
            let values = inputs.into_iter().map(AnyTensor::into_value).collect::<Result<Vec<_>, _>>()?;
            Ok(writeln!(out, "{}", job::plan(&function, wrt.as_deref())?.profile(&values)?)?)
        }
        Command::Bench { task, wrt, seconds, json, .. } => {
            let (function, inputs) = load::task(&task)?;
            let timing =
                bench::measure(|| Job::new(&function, wrt.as_deref(), task.executor), &inputs, seconds)?;
            Ok(writeln!(out, "{}", if json { timing.to_json() } else { timing.to_string() })?)
        }
        Command::Explain { program, wrt } => {
            explain::explain(&load::function(&program)?, wrt.as_deref(), out)
        }
        Command::Info => {
            let threads = threads::available();
            Ok(writeln!(
                out,
                "version: {}\nback end: {backend}\nthreads: {threads}",
                env!("CARGO_PKG_VERSION")
            )?)
        }
    }
}
