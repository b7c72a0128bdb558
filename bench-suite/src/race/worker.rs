//! A contestant in a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::protocol::{Reply, Request};

/// A process that answers requests. It is suspended between its turns, because the idle threads of most
/// libraries spin for milliseconds, and would take cores from whoever runs next.
pub(super) struct Worker {
    pub version: String,
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(mut command: Command) -> Result<Self> {
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let (requests, replies) = child.stdin.take().zip(child.stdout.take()).context("it has no streams")?;
        let mut worker = Self { version: String::new(), child, requests, replies: BufReader::new(replies) };
        worker.version = match worker.listen()? {
            Reply::Version(version) => version,
            Reply::Failed(reason) => bail!(reason),
            other => bail!("it began with {other:?}"),
        };
        worker.set_running(false);
        Ok(worker)
    }

    /// Lets the process run while `turn` does.
    pub fn awake<R>(&mut self, turn: impl FnOnce(&mut Self) -> R) -> R {
        self.set_running(true);
        let result = turn(self);
        self.set_running(false);
        result
    }

    /// Asks it something. It must be awake.
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        let line = serde_json::to_string(request)? + "\n";
        self.requests.write_all(line.as_bytes()).context("its process has ended")?;
        self.listen()
    }

    /// The seconds that each of so many calls takes.
    pub fn time(&mut self, calls: u64) -> Result<f64> {
        match self.ask(&Request::Time(calls))? {
            Reply::Seconds(seconds) => Ok(seconds.max(1e-9) / calls as f64),
            Reply::Failed(reason) => bail!(reason),
            other => bail!("it gave {other:?} for a time"),
        }
    }

    fn listen(&mut self) -> Result<Reply> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "its process has ended");
        serde_json::from_str(&line).with_context(|| format!("it said {:?}", line.trim()))
    }

    #[cfg(unix)]
    fn set_running(&self, running: bool) {
        use rustix::process::{Pid, Signal, kill_process};
        // This fails only if the process has ended, which the next request reports.
        let _ = kill_process(Pid::from_child(&self.child), if running { Signal::CONT } else { Signal::STOP });
    }

    #[cfg(not(unix))]
    fn set_running(&self, _: bool) {}
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
