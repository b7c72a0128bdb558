#![doc = include_str!("../README.md")]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use abaca_autograd::{Error, Result};
pub use abaca_nn::Processes;
use mpi::environment::Universe;
use mpi::request::{Request, Scope, scope};
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::{Communicator, Destination, Equivalence, Source};
use mpi::{Tag, Threading};

const DATA: Tag = 0;
/// A process's last message. Without it the others would wait for its data while it waits for them to finish.
const GOODBYE: Tag = 1;
/// MPI counts a message's bytes in an `i32`.
const LONGEST_MESSAGE: usize = 1 << 30;

/// All the processes that `mpirun` started, or this one alone if it was started by itself.
///
/// A process that ends early, by an error or a panic, makes the others' next step an error. One that is killed
/// makes `mpirun` end them all. Dropping the world waits until every process has dropped its own.
pub struct World {
    /// A communicator of our own, so that no message of the program's is taken for ours.
    processes: SimpleCommunicator,
    /// The ranks that have said goodbye.
    gone: RefCell<BTreeSet<usize>>,
    timeout: Duration,
    /// It ends MPI when it is dropped, so it comes last.
    _universe: Universe,
}

impl World {
    /// Starts MPI. Only this thread then calls it.
    ///
    /// # Errors
    /// If this process has started MPI before.
    pub fn join() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or_else(|| Error::invalid("mpi", "a process can start MPI only once"))?;
        let processes = universe.world().duplicate();
        Ok(Self {
            processes,
            gone: RefCell::default(),
            timeout: Duration::from_secs(30 * 60),
            _universe: universe,
        })
    }

    /// Sets how long to wait for a process that is alive but silent, before ending the whole run with a message.
    /// At first it is 30 minutes.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    fn process(&self, rank: usize) -> Process<'_> {
        self.processes.process_at_rank(rank as mpi::Rank)
    }

    /// Polls until there is a result. MPI cannot take back a message that is under way, so on a timeout there is
    /// no returning.
    fn wait<T>(&self, rank: usize, mut poll: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(result) = poll() {
                return result;
            }
            if start.elapsed() > self.timeout {
                eprintln!(
                    "error: process {} has heard nothing from process {rank} for {:?}",
                    self.rank(),
                    self.timeout
                );
                self.processes.abort(1);
            }
            // There may be more processes than cores.
            std::thread::yield_now();
        }
    }

    fn finish<'a, S: Scope<'a>>(&self, rank: usize, request: Request<'a, [u8], S>) {
        let mut request = Some(request);
        self.wait(rank, || request.take()?.test().map_err(|pending| request = Some(pending)).ok());
    }

    /// Fills `bytes` with a process's next message, unless it has gone.
    fn receive(&self, rank: usize, bytes: &mut [u8]) {
        if self.gone.borrow().contains(&rank) {
            return;
        }
        let (message, status) = self.wait(rank, || self.process(rank).immediate_matched_probe());
        let is_goodbye = status.tag() == GOODBYE;
        debug_assert!(is_goodbye || status.count(u8::equivalent_datatype()) as usize == bytes.len());
        scope(|scope| self.finish(rank, message.immediate_matched_receive_into(scope, bytes)));
        self.gone.borrow_mut().extend(is_goodbye.then_some(rank));
    }
}

impl Processes for World {
    fn rank(&self) -> usize {
        self.processes.rank() as usize
    }

    fn count(&self) -> usize {
        self.processes.size() as usize
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        // Even if one has gone the others' messages are all received, so that no send is left pending.
        scope(|scope| {
            let mut pending = Vec::new();
            for &(rank, bytes) in sends {
                let send = |chunk| (rank, self.process(rank).immediate_send_with_tag(scope, chunk, DATA));
                pending.extend(bytes.chunks(LONGEST_MESSAGE).map(send));
            }
            for (rank, bytes) in receives {
                bytes.chunks_mut(LONGEST_MESSAGE).for_each(|chunk| self.receive(*rank, chunk));
            }
            pending.into_iter().for_each(|(rank, request)| self.finish(rank, request));
        });
        match self.gone.borrow().first() {
            Some(rank) => Err(Error::invalid("mpi", format_args!("process {rank} has left the run"))),
            None => Ok(()),
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let others = (0..self.count()).filter(|&rank| rank != self.rank());
        scope(|scope| {
            let send = |rank| self.process(rank).immediate_send_with_tag(scope, &[0u8; 0][..], GOODBYE);
            let goodbyes: Vec<_> = others.map(send).collect();
            // What the others still send is thrown away, so that they reach their error.
            while self.gone.borrow().len() + 1 < self.count() {
                let Some((message, status)) = self.processes.any_process().immediate_matched_probe() else {
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                };
                message.matched_receive_into(
                    &mut vec![0u8; status.count(u8::equivalent_datatype()) as usize][..],
                );
                self.gone
                    .borrow_mut()
                    .extend((status.tag() == GOODBYE).then_some(status.source_rank() as usize));
            }
            goodbyes.into_iter().for_each(Request::wait_without_status);
        });
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(process {} of {})", self.rank(), self.count())
    }
}
