//! Replaying a routine. Each `SAFETY` note cites the rules in `check`.

use std::slice;
use std::sync::atomic::AtomicBool;

use abaca_loops::Tape;
use abaca_scalar::DefaultFloatMode;
use abaca_storage::Buffer;
use abaca_threads::{Cost, Trial, try_split_uneven};
use smallvec::SmallVec;

use super::{Routine, Row, Slot, Step, Storage, Trips, cancel};
use crate::kernel::check_buffer;
use crate::{Bases, Error};

/// Does the steps that no kernel can.
pub trait Host {
    /// Why a step failed.
    type Error: From<Error>;

    /// Where the routine's stacks are.
    fn tape(&mut self) -> &mut Tape;

    /// Does the step with this number.
    ///
    /// # Errors
    /// Any; the routine stops with it.
    fn call(&mut self, number: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]])
    -> Result<(), Self::Error>;

    /// The least workspace to ask the pool for. Routines that run in turn then share one block.
    fn room(&self) -> usize {
        0
    }

    /// Hears that a step is done, unless it is in a [`Step::Parallel`].
    fn stepped(&mut self, _step: &Step) {}

    /// Hears that the routine is about to fail, with this many of its outermost steps not done.
    fn failing(&mut self, _steps_left: usize) {}
}

impl Routine {
    /// Runs the steps on the caller's buffers.
    ///
    /// # Errors
    /// If a buffer is missing, too short or not aligned, memory runs out, a step fails, or the run is
    /// [cancelled](cancel::cancellable).
    pub fn run<H: Host>(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        host: &mut H,
    ) -> Result<(), H::Error> {
        if inputs.len() < self.needs[0].len() || outputs.len() < self.needs[1].len() {
            return Err(Error::operands("routine", "a buffer is missing").into());
        }
        let reads = inputs.iter().copied().zip(&self.needs[0]);
        for (bytes, &(size, align)) in reads.chain(outputs.iter().map(|bytes| &**bytes).zip(&self.needs[1])) {
            check_buffer(bytes.as_ptr(), bytes.len(), size, align)?;
        }
        let _mode = DefaultFloatMode::enter();
        let mut workspace = Buffer::default();
        if let bytes @ 1.. = self.workspace.max(host.room()) {
            workspace = Buffer::scratch(bytes).map_err(Error::from)?;
        }
        let workspace = workspace.bytes_mut().as_mut_ptr();
        // The lists are filled in place, since collecting one would copy all its room.
        let (mut targets, mut starts) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 64]>::new());
        outputs.iter_mut().for_each(|bytes| targets.push(bytes.as_mut_ptr()));
        let start = |&(storage, _): &(Storage, usize)| match storage {
            Storage::Input(number) => inputs[number].as_ptr().cast_mut(),
            Storage::Output(number) => targets[number],
            Storage::Workspace(offset) => workspace.wrapping_add(offset),
            Storage::Private(_) | Storage::Row => std::ptr::null_mut(),
        };
        self.slots.iter().for_each(|slot| starts.push(start(slot)));
        cancel::with_flag(|cancelled| {
            let mut replay =
                Replay { routine: self, starts: &mut starts, bases: SmallVec::new(), host, cancelled };
            for (done, step) in self.steps.iter().enumerate() {
                replay.step(step).inspect_err(|_| replay.host.failing(self.steps.len() - done))?;
            }
            Ok(())
        })
    }
}

impl Routine {
    fn fork(
        &self,
        starts: Bases<'_>,
        (trips, cost): (usize, Cost),
        rows: &[Vec<Row>; 2],
        private: &[Slot],
        body: &[Step],
        cancelled: &AtomicBool,
    ) -> Result<(), Error> {
        let range = |&slot: &Slot| match self.slots[slot] {
            (Storage::Private(offset), bytes) => offset..offset.saturating_add(bytes),
            _ => unreachable!("the slot was checked to be private"),
        };
        let bytes = private.iter().map(|slot| range(slot).end).max().unwrap_or(0);
        try_split_uneven(cost, trips, |mut trips| {
            let (mut starts, mut memory) =
                (SmallVec::<[_; 64]>::from_slice({ starts }.0), Buffer::scratch(bytes)?);
            let memory = memory.bytes_mut().as_mut_ptr();
            private.iter().for_each(|slot| starts[*slot] = memory.wrapping_add(range(slot).start));
            let mut replay = Replay {
                routine: self,
                starts: &mut starts,
                bases: SmallVec::new(),
                host: &mut NoHost::default(),
                cancelled,
            };
            trips.try_for_each(|trip| {
                cancel::poll(cancelled)?;
                rows.iter().for_each(|rows| move_rows(replay.starts, rows, trip));
                replay.steps(body)
            })
        })
    }
}

/// The host of a routine that has no host step.
#[derive(Debug, Default)]
pub struct NoHost(Tape);

impl Host for NoHost {
    type Error = Error;

    fn tape(&mut self) -> &mut Tape {
        &mut self.0
    }

    fn call(&mut self, number: usize, _: &[&[u8]], _: &mut [&mut [u8]]) -> Result<(), Error> {
        Err(Error::operands("routine", format_args!("step {number} needs a host")))
    }
}

#[inline]
fn move_rows(starts: &mut [*mut u8], rows: &[Row], trip: usize) {
    for row in rows {
        let offset = row.offsets.offset().wrapping_add_signed(trip as isize * row.offsets.strides()[0]);
        starts[row.slot] = starts[row.of].wrapping_add(offset);
    }
}

/// The starts of some slots, side by side.
#[inline]
fn gathered<'a>(bases: &'a mut SmallVec<[*mut u8; 32]>, starts: &[*mut u8], slots: &[Slot]) -> Bases<'a> {
    if bases.len() < slots.len() {
        bases.resize(slots.len(), std::ptr::null_mut());
    }
    let bases = &mut bases[..slots.len()];
    bases.iter_mut().zip(slots).for_each(|(base, &slot)| *base = starts[slot]);
    Bases(bases)
}

struct Replay<'a, H> {
    routine: &'a Routine,
    starts: &'a mut [*mut u8],
    bases: SmallVec<[*mut u8; 32]>,
    host: &'a mut H,
    cancelled: &'a AtomicBool,
}

impl<H: Host> Replay<'_, H> {
    fn steps(&mut self, steps: &[Step]) -> Result<(), H::Error> {
        for step in steps {
            self.step(step)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, step: &Step) -> Result<(), H::Error> {
        match step {
            Step::Launch(kernel, slots) => {
                // SAFETY: rules 1 to 6, and `run` checked the caller's buffers.
                unsafe { kernel.run(gathered(&mut self.bases, self.starts, slots)) }?
            }
            // SAFETY: as for a launch.
            Step::Call(function, slots) => unsafe {
                function.run_on(
                    gathered(&mut self.bases, self.starts, slots),
                    self.host.tape(),
                    self.cancelled,
                )
            }?,
            Step::Loop { trips, swaps, frees, trial, body } => {
                self.repeat(trips, swaps, *frees, trial, body)?
            }
            Step::Parallel { trips, cost, rows, private, body } => {
                self.routine.fork(
                    Bases(self.starts),
                    (*trips, *cost),
                    rows,
                    private,
                    body,
                    self.cancelled,
                )?;
            }
            Step::Branch(index, arms) => {
                // SAFETY: rule 1.
                let index = unsafe { self.starts[*index].cast::<i64>().read() };
                self.steps(&arms[index.clamp(0, arms.len() as i64 - 1) as usize])?;
            }
            Step::Host(number, inputs, outputs) => self.call_host(*number, inputs, outputs)?,
        }
        self.host.stepped(step);
        Ok(())
    }

    fn repeat(
        &mut self,
        trips: &Trips,
        swaps: &[[Slot; 2]],
        frees: bool,
        trial: &Trial,
        body: &[Step],
    ) -> Result<(), H::Error> {
        let (mut trip, top) = (0usize, self.host.tape().top());
        trial.repeat(|| {
            match trips {
                Trips::Count(count, _) if trip == *count => return Ok(false),
                Trips::Count(_, rows) => move_rows(self.starts, rows, trip),
                // SAFETY: rule 1.
                Trips::While(flag) if unsafe { self.starts[*flag].read() } == 0 => return Ok(false),
                Trips::While(_) => {}
            }
            cancel::poll(self.cancelled)?;
            self.steps(body)?;
            swaps.iter().for_each(|&[a, b]| self.starts.swap(a, b));
            if frees {
                self.host.tape().truncate(top);
            }
            trip = trip.wrapping_add(1);
            Ok::<_, H::Error>(true)
        })?;
        // After an odd number of swaps each result is in its partner's memory.
        for &[a, b] in swaps.iter().filter(|_| trip % 2 == 1) {
            self.starts.swap(a, b);
            // SAFETY: swapped slots are writable, apart, and of one size.
            unsafe { self.starts[a].copy_from_nonoverlapping(self.starts[b], self.routine.slots[a].1) };
        }
        Ok(())
    }

    fn call_host(&mut self, number: usize, inputs: &[Slot], outputs: &[Slot]) -> Result<(), H::Error> {
        let part = |&slot: &Slot| (self.starts[slot], self.routine.slots[slot].1);
        // SAFETY: each slot is that many initialised bytes, and by rule 4 no output overlaps another slot.
        let (inputs, mut outputs): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = unsafe {
            (
                inputs.iter().map(part).map(|(start, len)| slice::from_raw_parts(start, len)).collect(),
                outputs.iter().map(part).map(|(start, len)| slice::from_raw_parts_mut(start, len)).collect(),
            )
        };
        self.host.call(number, &inputs, &mut outputs)
    }
}
