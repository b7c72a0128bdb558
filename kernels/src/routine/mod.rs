//! Kernels composed into whole computations. Their use of memory is checked once, when they are
//! made, so a replay does nothing but work.
//!
//! - A [`Routine`] runs kernels, loops and branches over planned buffers.
//! - [`Blocks`] is a kernel that takes a few rows at a time through a chain of others, so that what
//!   passes between them stays in the cache.

mod blocks;
pub mod cancel;
mod check;
mod function;
mod run;

use std::sync::Arc;

use abaca_shape::Layout;
use abaca_threads::{Cost, Trial};

pub use blocks::{Blocks, Grid, Place, Stage};
pub use function::Function;
pub use run::{Host, NoHost};

use crate::{Kernel, Result};

/// An index into a routine's table of [`Storage`].
pub type Slot = usize;

/// Where a slot's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The caller's read-only buffer of this number.
    Input(usize),
    /// The caller's writable buffer of this number.
    Output(usize),
    /// The routine's own memory from this offset, a multiple of 8.
    Workspace(usize),
    /// A thread's own memory in a [`Step::Parallel`], from this offset, a multiple of 8.
    Private(usize),
    /// A part of another slot, which a loop moves along.
    Row,
}

/// A loop's moving part of a slot.
#[derive(Clone, Debug)]
pub struct Row {
    /// The slot of the part, whose storage is [`Storage::Row`].
    pub slot: Slot,
    /// The slot of the whole.
    pub of: Slot,
    /// The byte offset at each trip: a layout of one axis.
    pub offsets: Layout,
}

/// How long a loop runs.
#[derive(Clone, Debug)]
pub enum Trips {
    /// A fixed number of trips, with rows that move.
    Count(usize, Vec<Row>),
    /// As long as the `bool` in this slot is true.
    While(Slot),
}

/// One step of a routine.
#[derive(Debug)]
pub enum Step {
    /// Runs a kernel on the slots of its inputs and then its outputs.
    Launch(Arc<dyn Kernel>, Vec<Slot>),
    /// Runs a function as a kernel, on the [`Host`]'s tape.
    Call(Arc<Function>, Vec<Slot>),
    /// Repeats steps.
    Loop {
        /// How often.
        trips: Trips,
        /// After each trip the first slot of each pair holds what the second did, at no cost, and the
        /// second holds anything.
        swaps: Vec<[Slot; 2]>,
        /// Whether each trip gives back the frames that it has put on the tape.
        frees: bool,
        /// Whether its trips have proved quicker on threads. It starts as the default.
        trial: Trial,
        /// The steps of one trip.
        body: Vec<Step>,
    },
    /// Runs trips that do not depend on each other, on threads. They write only their own rows and
    /// private slots, and hold no host step or other parallel one.
    Parallel {
        /// How many.
        trips: usize,
        /// A guess at the cost of them all.
        cost: Cost,
        /// The rows that a trip reads, and those that it writes.
        rows: [Vec<Row>; 2],
        /// The slots whose storage is [`Storage::Private`].
        private: Vec<Slot>,
        /// The steps of one trip.
        body: Vec<Step>,
    },
    /// Runs the arm that the `i64` in a slot numbers, clamped into range.
    Branch(Slot, Vec<Vec<Step>>),
    /// Calls the [`Host`] with a number, slots to read and slots to write.
    Host(usize, Vec<Slot>, Vec<Slot>),
}

/// Steps whose every access is known to be in bounds and free of unwanted overlap.
#[derive(Debug)]
pub struct Routine {
    /// Each slot's storage and size in bytes.
    slots: Vec<(Storage, usize)>,
    steps: Vec<Step>,
    /// The size and alignment that each of the caller's inputs and outputs needs.
    needs: [Vec<(usize, usize)>; 2],
    workspace: usize,
}

impl Routine {
    /// A routine over slots, each given as its storage and its size in bytes.
    ///
    /// # Errors
    /// If a step could reach outside a slot, write to an input, or write what it also reads.
    pub fn new(slots: Vec<(Storage, usize)>, steps: Vec<Step>) -> Result<Self> {
        let (needs, workspace) = check::routine(&slots, &steps)?;
        Ok(Self { slots, steps, needs, workspace })
    }

    /// Its outermost steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The bytes of its own memory, which it takes from the pool for each run.
    pub fn workspace(&self) -> usize {
        self.workspace
    }
}
