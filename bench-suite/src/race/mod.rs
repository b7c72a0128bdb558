//! Runs rows on every contestant: checks their results against ours, then times them.

pub mod check;
mod machine;
mod roster;
mod turns;
mod worker;

use std::path::Path;
use std::time::SystemTime;

use abaca_scalar::lanes::Backend;
use abaca_storage::threads;
use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
pub use roster::Peers;
use roster::{Role, Roster};
pub use turns::Pace;
use turns::time_in_turn;
use worker::Worker;

use crate::inputs::write_inputs;
use crate::protocol::{Reply, Request, Sample};
use crate::report::one_line;
use crate::results::{FORMAT, Limit, Measured, Outcome, Results, Timing};
use crate::row::Row;
use crate::work::{cost, is_excused, limits_of, swept_operations};

/// Races `rows`. `program` is this crate's, which is started once for each of its contestants.
pub fn run(program: &Path, rows: &[Row], peers: &Peers, pace: Pace) -> Result<Results> {
    let (mut roster, folder) = (Roster::start(program, peers)?, tempfile::tempdir()?);
    let (date, commit) =
        (humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), machine::commit());
    let mut about = machine::about();
    about.push(("Abaca".into(), roster.ours.version.clone()));
    about.push(("Samples".into(), format!("{} of {} ms each", pace.rounds, pace.sample * 1e3)));
    let limits = limits(&mut roster, folder.path(), pace)?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let progress = ProgressBar::new(rows.len() as u64).with_style(style);
    let mut measured = Vec::new();
    for (done, row) in rows.iter().enumerate() {
        progress.set_message(row.id());
        let row = race(&mut roster, row, folder.path(), pace)
            .with_context(|| format!("cannot run {}", row.id()))?;
        progress.suspend(|| eprintln!("[{}/{}] {}", done + 1, rows.len(), one_line(&row)));
        progress.inc(1);
        measured.push(row);
    }
    progress.finish_and_clear();
    Ok(Results {
        format: FORMAT,
        date: Some(date),
        commit,
        about,
        peers: roster.versions,
        limits,
        rows: measured,
    })
}

/// A contestant's results for a row, or `None` if it has no way to do it.
fn prepare(worker: &mut Worker, row: &Row, folder: &Path) -> Result<Option<Vec<Sample>>> {
    let request = Request::Prepare { row: Box::new(row.clone()), folder: folder.into() };
    match worker.awake(|worker| worker.ask(&request))? {
        Reply::Ready(results) => Ok(Some(results)),
        Reply::Unsupported => Ok(None),
        Reply::Failed(reason) => bail!(reason),
        other => bail!("it gave {other:?} for a row"),
    }
}

/// Prepares the limit that binds, and says whether there is one.
fn prepare_slowest(worker: &mut Worker, limits: &[Row], folder: &Path) -> Result<bool> {
    let mut slowest = (0.0, limits.first());
    for limit in limits.iter().filter(|_| limits.len() > 1) {
        let time = time_alone(worker, limit, folder, Pace { rounds: 3, ..Pace::QUICK })?.median;
        if time > slowest.0 {
            slowest = (time, Some(limit));
        }
    }
    slowest.1.map_or(Ok(false), |limit| Ok(prepare(worker, limit, folder)?.is_some()))
}

fn time_alone(worker: &mut Worker, row: &Row, folder: &Path, pace: Pace) -> Result<Timing> {
    prepare(worker, row, folder)?;
    time_in_turn(&mut [worker], pace).remove(0)
}

fn limits(roster: &mut Roster, folder: &Path, pace: Pace) -> Result<Vec<Limit>> {
    let (_, worker) =
        roster.others.iter_mut().find(|(role, _)| *role == Role::Limit).context("no one times limits")?;
    let measure = |(name, unit, amount, row): (String, &str, u64, Row)| {
        Ok(Limit { name, unit: unit.into(), amount, time: time_alone(worker, &row, folder, pace)? })
    };
    machine::limits().into_iter().map(measure).collect()
}

fn race(roster: &mut Roster, row: &Row, folder: &Path, pace: Pace) -> Result<Measured> {
    write_inputs(row, folder)?;
    let expected = prepare(&mut roster.ours, row, folder)?.context("Abaca has no way to do it")?;
    let mut measured = untimed(row);
    let (mut roles, mut workers) = (Vec::new(), vec![&mut roster.ours]);
    for (role, worker) in &mut roster.others {
        if qualifies(role, worker, row, folder, &expected, &mut measured)? {
            roles.push(role.clone());
            workers.push(worker);
        }
    }
    let mut times = time_in_turn(&mut workers, pace);
    measured.ours = times.remove(0)?;
    if row.varied {
        measured.backends.insert(Backend::active().to_string(), measured.ours);
        measured.threads.insert(threads::available(), measured.ours);
    }
    for (role, time) in roles.into_iter().zip(times) {
        match role {
            Role::Peer(name) => drop(measured.peers.insert(name, time.map_or_else(failure, Outcome::Timed))),
            Role::Backend(backend) => drop(measured.backends.insert(backend.to_string(), time?)),
            Role::Threads(count) => drop(measured.threads.insert(count, time?)),
            Role::Simulated(count) => drop(measured.simulated.insert(count, time?)),
            Role::Limit => measured.limit = Some(time?),
        }
    }
    Ok(measured)
}

/// Prepares a contestant, and says whether to time it. A peer that goes wrong is noted in `measured`.
fn qualifies(
    role: &Role,
    worker: &mut Worker,
    row: &Row,
    folder: &Path,
    expected: &[Sample],
    measured: &mut Measured,
) -> Result<bool> {
    match role {
        Role::Limit => prepare_slowest(worker, &limits_of(row), folder),
        Role::Backend(_) | Role::Threads(_) | Role::Simulated(_) if !row.varied => Ok(false),
        Role::Backend(_) | Role::Threads(_) | Role::Simulated(_) => {
            let results = prepare(worker, row, folder)?.unwrap_or_default();
            match check::difference(expected, &results, 0.0) {
                Some(difference) => bail!("Abaca ({}) gives other bits: {difference}", worker.version),
                None => Ok(true),
            }
        }
        // A row with no results to check has no peers, and a sweep's rows are held against each other.
        Role::Peer(_) if expected.is_empty() || measured.swept_operations > 0 => Ok(false),
        Role::Peer(name) => {
            let trouble = match prepare(worker, row, folder) {
                Ok(None) => return Ok(false),
                Ok(Some(results)) => {
                    check::difference(expected, &results, check::tolerance(row)).map(Outcome::Differs)
                }
                Err(error) => Some(failure(error)),
            };
            let is_sound = trouble.is_none();
            measured.peers.extend(trouble.map(|outcome| (name.into(), outcome)));
            Ok(is_sound)
        }
    }
}

fn failure(error: anyhow::Error) -> Outcome {
    // Some libraries add a backtrace to the message.
    Outcome::Failed(format!("{error:#}").lines().next().unwrap_or_default().into())
}

fn untimed(row: &Row) -> Measured {
    let cost = cost(row);
    Measured {
        family: row.family.clone(),
        package: row.package.clone(),
        operation: row.operation.to_string(),
        name: row.name(),
        mode: row.mode,
        gradient: row.gradients > 0,
        excused: is_excused(row),
        bytes: cost.bytes(),
        flops: cost.flops,
        swept_operations: swept_operations(row),
        series: row.series.clone(),
        ..Measured::default()
    }
}
