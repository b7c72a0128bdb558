//! Several kernels applied to one block of rows after another.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use abaca_scalar::Monoid;
use abaca_shape::{Axes, Shape};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use super::check::{apart, meet, require};
use super::partial::Partial;
use crate::{Bases, Kernel, Operand, Result};

/// The rows of a computation, and how they are dealt into blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// The axes that number the rows.
    pub shape: Shape,
    /// A block is this many positions of the last axis, or the fewer that are left at its end.
    pub step: usize,
}

/// Where a stage finds an array for one block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In the operand of this number, moved by so many elements for each position of each grid axis.
    Window(usize, Axes),
    /// In this range of a thread's own bytes. It starts at a multiple of 8.
    Scratch(Range<usize>),
}

/// What is done to a block.
#[derive(Debug)]
pub enum Stage {
    /// Runs a kernel on the places, by number, of its inputs and then its outputs.
    Launch(Arc<dyn Kernel>, Vec<usize>),
    /// Reduces across the blocks, in the order of a single reduction.
    Fold {
        /// How elements combine.
        monoid: Monoid,
        /// The number of the place that holds the block's `[fiber, cells]`, row-major.
        place: usize,
        /// How much of the fiber each row has.
        per_row: usize,
        /// The number of the operand that gets the cells.
        operand: usize,
    },
}

/// A kernel that takes each block of rows through all of its stages before the next, on threads.
#[derive(Debug)]
pub struct Blocks {
    operands: Vec<Operand>,
    inputs: usize,
    grid: Grid,
    places: Vec<Place>,
    /// The stages for a full block, and for the shorter one that ends the grid's last axis.
    stages: [Vec<Stage>; 2],
    scratch: usize,
    /// The most operands of any stage.
    widest: usize,
    /// For each operand: the bytes of a row, if every access to it stays within the block's own rows.
    row_bytes: Vec<Option<usize>>,
    /// For each variant of the stages and each operand: the last that reads it, or the first that writes it.
    access_times: [Vec<Option<usize>>; 2],
    /// About how long all the blocks take.
    cycles: usize,
}

impl Grid {
    fn last(&self) -> usize {
        self.shape[self.shape.rank() - 1]
    }

    /// The rows in a full block, and in the short one: 0 if there is none.
    pub fn sizes(&self) -> [usize; 2] {
        [self.step, self.last() % self.step]
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.shape.count() / self.last() * self.last().div_ceil(self.step)
    }

    /// The number of a block's first row.
    fn first_row(&self, block: usize) -> usize {
        let across = self.last().div_ceil(self.step);
        block / across * self.last() + block % across * self.step
    }

    /// The strides of an array whose rows are `row` elements each, end to end.
    pub fn packed(&self, row: usize) -> Axes {
        (1..=self.shape.rank())
            .map(|axis| self.shape[axis..].iter().product::<usize>().saturating_mul(row))
            .collect()
    }
}

impl Blocks {
    /// Plans stages over contiguous `operands`, of which the first `inputs` are read and the rest written.
    /// `stages` gives those for each of the grid's [`sizes`](Grid::sizes) that is not 0, and `cycles` is a
    /// guess at the whole cost.
    ///
    /// # Errors
    /// If a stage could reach outside its place, or touch rows that another block writes.
    pub fn new(
        operands: Vec<Operand>,
        inputs: usize,
        grid: Grid,
        places: Vec<Place>,
        stages: [Vec<Stage>; 2],
        cycles: usize,
    ) -> Result<Self> {
        require(
            grid.shape.rank() > 0 && grid.shape.count() > 0 && (1..=grid.last()).contains(&grid.step),
            "a grid has no blocks",
        )?;
        let plain = |operand: &Operand| operand.layout.is_contiguous() && operand.layout.offset() == 0;
        require(inputs <= operands.len() && operands.iter().all(plain), "blocks need contiguous operands")?;
        let (row_bytes, access_times) =
            (vec![Some(0); operands.len()], [0, 1].map(|_| vec![None; operands.len()]));
        let mut blocks = Self {
            operands,
            inputs,
            grid,
            places,
            stages: Default::default(),
            scratch: 0,
            widest: 0,
            row_bytes,
            access_times,
            cycles,
        };
        for place in &blocks.places {
            match place {
                Place::Window(operand, strides) => {
                    require(
                        *operand < blocks.operands.len() && strides.len() == blocks.grid.shape.rank(),
                        "a window is malformed",
                    )?;
                }
                Place::Scratch(range) => {
                    require(range.start.is_multiple_of(8), "a place is not aligned")?;
                    blocks.scratch = blocks.scratch.max(range.end);
                }
            }
        }
        for (variant, rows) in blocks.grid.sizes().into_iter().enumerate().filter(|&(_, rows)| rows > 0) {
            for (time, stage) in stages[variant].iter().enumerate() {
                blocks.check(stage, variant, rows, time)?;
            }
            require(
                folds(&stages[variant]).eq(folds(&stages[0])),
                "full and short blocks have different folds",
            )?;
        }
        require(
            blocks.row_bytes[inputs..].iter().all(Option::is_some),
            "a block reaches rows that another writes",
        )?;
        Ok(Self { stages, ..blocks })
    }

    fn check(&mut self, stage: &Stage, variant: usize, rows: usize, time: usize) -> Result<()> {
        match stage {
            Stage::Launch(kernel, places) => {
                let inputs = kernel.inputs().len();
                self.widest = self.widest.max(places.len());
                require(
                    places.len() == inputs + kernel.outputs().len(),
                    "there is not one place for each operand",
                )?;
                for (i, operand) in kernel.inputs().iter().chain(kernel.outputs()).enumerate() {
                    self.access(
                        places[i],
                        operand.bytes(),
                        operand.dtype.size(),
                        i >= inputs,
                        (variant, rows, time),
                    )?;
                }
                let pair = |a: usize, b: usize| (&self.places[places[a]], &self.places[places[b]]);
                let overlap = |a, b| match pair(a, b) {
                    (Place::Scratch(a), Place::Scratch(b)) => meet(a, b),
                    (Place::Window(a, _), Place::Window(b, _)) => a == b,
                    _ => false,
                };
                apart(&**kernel, overlap, |a, b| pair(a, b).0 == pair(a, b).1)
            }
            &Stage::Fold { place, per_row, operand, .. } => {
                require(
                    (self.inputs..self.operands.len()).contains(&operand),
                    "a fold's result is no output",
                )?;
                let cells = &self.operands[operand];
                require(
                    per_row.checked_mul(self.grid.shape.count()).is_some(),
                    "a fold's fiber is too long",
                )?;
                let bytes = cells.bytes().saturating_mul(per_row).saturating_mul(rows);
                self.access(place, bytes, cells.dtype.size(), false, (variant, rows, time))
            }
        }
    }

    /// Checks one use of a place by a stage, and notes what it means for overwriting.
    fn access(
        &mut self,
        place: usize,
        bytes: usize,
        align: usize,
        writes: bool,
        (variant, rows, time): (usize, usize, usize),
    ) -> Result<()> {
        let (number, strides) = match self.places.get(place) {
            Some(Place::Window(number, strides)) => (*number, strides),
            other => {
                return require(
                    matches!(other, Some(Place::Scratch(range)) if bytes <= range.len()),
                    "a place is missing or too small",
                );
            }
        };
        let (operand, is_input) = (&self.operands[number], number < self.inputs);
        let (size, axes) = (operand.dtype.size(), strides.len() - 1);
        let last_start = (self.grid.last() / self.grid.step + variant - 1) * self.grid.step;
        let ends = self.grid.shape[..axes].iter().map(|extent| extent - 1).chain([last_start]);
        let shift = ends
            .zip(strides)
            .fold(0usize, |shift, (end, &stride)| shift.saturating_add(end.saturating_mul(stride)));
        require(
            shift.saturating_mul(size).saturating_add(bytes) <= operand.bytes().min(isize::MAX as usize),
            "a window leaves its array",
        )?;
        require(align <= size && !(writes && is_input), "a window is not aligned, or writes an input")?;

        let row = strides[axes].saturating_mul(size);
        let confined = *strides == self.grid.packed(strides[axes]) && bytes <= row.saturating_mul(rows);
        let known = &mut self.row_bytes[number];
        *known = known.filter(|&known| confined && (known == 0 || known == row)).map(|_| row);
        let noted = &mut self.access_times[variant][number];
        if is_input || noted.is_none() {
            *noted = Some(time);
        }
        Ok(())
    }

    /// Runs some of the blocks, and gives their part of each fold.
    ///
    /// # Safety
    /// As for [`Kernel::run`], for those blocks.
    unsafe fn run_blocks(&self, operands: Bases<'_>, blocks: Range<usize>) -> Result<Vec<Partial>> {
        let start = |(monoid, per_row, operand): (Monoid, usize, usize)| {
            Partial::new(monoid, &self.operands[operand], self.grid.first_row(blocks.start) * per_row)
        };
        let mut accumulators = folds(&self.stages[0]).map(start).collect::<Result<Vec<_>>>()?;
        let mut scratch = Buffer::scratch(self.scratch)?;
        let scratch = scratch.bytes_mut().as_mut_ptr();
        let start = |place: &Place| {
            if let Place::Scratch(range) = place { scratch.wrapping_add(range.start) } else { scratch }
        };
        let mut starts: SmallVec<[*mut u8; 64]> = self.places.iter().map(start).collect();
        let mut bases = SmallVec::<[*mut u8; 32]>::from_elem(scratch, self.widest);
        let (starts, bases) = (&mut starts[..], &mut bases[..]);
        for block in blocks {
            let mut row = self.grid.first_row(block);
            let mut position = Axes::from_slice(&self.grid.shape);
            position.iter_mut().rev().for_each(|extent| (*extent, row) = (row % *extent, row / *extent));
            for (start, place) in starts.iter_mut().zip(&self.places) {
                if let Place::Window(operand, strides) = place {
                    let shift = position
                        .iter()
                        .zip(strides)
                        .fold(0usize, |shift, (i, &stride)| shift.wrapping_add(i.wrapping_mul(stride)));
                    *start = operands
                        .get::<u8>(*operand)
                        .wrapping_add(shift.wrapping_mul(self.operands[*operand].dtype.size()));
                }
            }
            let rows = self.grid.step.min(self.grid.last() - position[position.len() - 1]);
            let mut accumulators = accumulators.iter_mut();
            for stage in &self.stages[usize::from(rows < self.grid.step)] {
                match *stage {
                    Stage::Launch(ref kernel, ref places) => {
                        let bases = &mut bases[..places.len()];
                        bases.iter_mut().zip(places).for_each(|(base, &place)| *base = starts[place]);
                        // SAFETY: `check` bounded each place and kept it apart from other blocks' writes.
                        unsafe { kernel.run(Bases(bases)) }?;
                    }
                    Stage::Fold { place, per_row, operand, .. } => {
                        // SAFETY: `check` bounded the place, and nothing writes it meanwhile.
                        let chunk = unsafe {
                            std::slice::from_raw_parts(
                                starts[place],
                                rows * per_row * self.operands[operand].bytes(),
                            )
                        };
                        accumulators.next().expect("each variant has the same folds").feed(chunk)?;
                    }
                }
            }
        }
        Ok(accumulators)
    }
}

fn folds(stages: &[Stage]) -> impl Iterator<Item = (Monoid, usize, usize)> {
    stages.iter().filter_map(|stage| match *stage {
        Stage::Fold { monoid, per_row, operand, .. } => Some((monoid, per_row, operand)),
        Stage::Launch(..) => None,
    })
}

// SAFETY: `new` keeps every window within its contiguous operand, and lets stages write outputs alone.
unsafe impl Kernel for Blocks {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let output = self.inputs + output;
        let in_time = |(stages, access_times): (&Vec<Stage>, &Vec<Option<usize>>)| match (
            access_times[input],
            access_times[output],
        ) {
            (Some(read), Some(written)) if read == written => {
                let Stage::Launch(kernel, places) = &stages[read] else { return false };
                let inputs = kernel.inputs().len();
                let uses = |operand| {
                    (0..places.len()).filter(
                        move |&i| matches!(self.places[places[i]], Place::Window(o, _) if o == operand),
                    )
                };
                uses(input).all(|i| uses(output).all(|o| o >= inputs && kernel.may_overwrite(i, o - inputs)))
            }
            (read, written) => read.zip(written).is_none_or(|(read, written)| read < written),
        };
        self.row_bytes[input] == self.row_bytes[output]
            && self.stages.iter().zip(&self.access_times).all(in_time)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (blocks, has_folds) = (self.grid.blocks(), folds(&self.stages[0]).next().is_some());
        // Each share has 16 stripes of its own for each fold, which are then made and joined at 16 cycles a line.
        let folded = folds(&self.stages[0]).map(|(_, _, operand)| 16 * self.operands[operand].bytes()).sum();
        let (cost, join) = (Cost::cycles(self.cycles), Cost::per_line(folded, 16));
        let team = Team::for_work(cost);
        let parts = Mutex::new(SmallVec::<[_; 4]>::new());
        let work = |blocks: Range<usize>| {
            let start = blocks.start;
            // SAFETY: no two shares have a block in common.
            let accumulators = unsafe { self.run_blocks(bases, blocks) }?;
            if has_folds {
                parts.lock().unwrap_or_else(PoisonError::into_inner).push((start, accumulators));
            }
            Result::<_>::Ok(())
        };
        if !has_folds {
            return team.try_split(blocks, work);
        }
        // Shares that start at round positions have few subtrees to hand over.
        let each = blocks.div_ceil(team.size().min(1 << cost.threads_with(join).ilog2()));
        let each = each.next_multiple_of((each / 16).next_power_of_two());
        team.try_run(blocks.div_ceil(each), |share| work(share * each..blocks.min((share + 1) * each)))?;
        drop(team);

        let mut parts = parts.into_inner().unwrap_or_else(PoisonError::into_inner);
        parts.sort_unstable_by_key(|part| part.0);
        for (fold, (_, _, operand)) in folds(&self.stages[0]).enumerate() {
            // SAFETY: the output is contiguous, and every share has ended.
            let cells =
                unsafe { std::slice::from_raw_parts_mut(bases.get(operand), self.operands[operand].bytes()) };
            Partial::join(
                &mut parts.iter_mut().map(|part| &mut part.1[fold]).collect::<SmallVec<[_; 4]>>(),
                cells,
            )?;
        }
        Ok(())
    }
}
