//! Several kernels applied to one block of rows after another.
//!
//! | File | Its part |
//! | --- | --- |
//! | this one | the plan, and the checks that make it safe |
//! | `run` | takes blocks through their stages, on threads |
//! | `partial` | a thread's stretch of a fold |
//! | `ordered` | keeps the order of scatters among threads |

mod ordered;
mod partial;
mod run;

use std::ops::Range;
use std::sync::Arc;

use abaca_scalar::Monoid;
use abaca_shape::{Axes, Shape};

use super::check::{apart, meet, require};
use crate::{Bases, DType, Kernel, Operand, Result, Scatter};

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
    /// Updates an operand that no other stage uses, in the order of a single scatter.
    Scatter {
        /// The scatter of one block. Its target is the operand, or `f64` sums that stand for it until the last block.
        kernel: Box<Scatter>,
        /// The places, by number, of its updates and its indices. No later stage writes them.
        places: Vec<usize>,
        /// The number of the operand.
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
    /// The scratch places that scatters read, each with its offset among the bytes that a block holds until their turn.
    held: Vec<(usize, usize)>,
    held_bytes: usize,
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
            held: Vec::new(),
            held_bytes: 0,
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
            require(blocks.scatters_can_wait(&stages[variant]), "a scatter reads a place that is not final")?;
            require(
                folds(&stages[variant]).eq(folds(&stages[0]))
                    && scatters(&stages[variant]).eq(scatters(&stages[0])),
                "full and short blocks have different folds or scatters",
            )?;
            for (_, target) in scatters(&stages[0]) {
                let is_alone = scatters(&stages[0]).filter(|other| other.1 == target).count() == 1;
                require(
                    is_alone
                        && blocks.access_times[variant][target].is_none()
                        && folds(&stages[0]).all(|fold| fold.2 != target),
                    "a scatter's target has another use",
                )?;
            }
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
            Stage::Scatter { kernel, places, operand } => {
                let (sums, target) = (
                    &kernel.outputs()[0],
                    self.operands[self.inputs..].get(operand.wrapping_sub(self.inputs)),
                );
                let fits = |target: &Operand| {
                    target.layout == sums.layout && [target.dtype, DType::F64].contains(&sums.dtype)
                };
                require(
                    target.is_some_and(fits) && places.len() == kernel.inputs().len(),
                    "a scatter is malformed",
                )?;
                require(kernel.inputs().iter().all(|input| input.shape().count() > 0), "a scatter is empty")?;
                self.widest = self.widest.max(places.len() + 1);
                for (&place, input) in places.iter().zip(kernel.inputs()) {
                    // It may have to wait until after the block's last stage.
                    self.access(
                        place,
                        input.bytes(),
                        input.dtype.size(),
                        false,
                        (variant, rows, usize::MAX),
                    )?;
                    if let Place::Scratch(range) = &self.places[place]
                        && self.held.iter().all(|held| held.0 != place)
                    {
                        self.held.push((place, self.held_bytes));
                        self.held_bytes =
                            self.held_bytes.saturating_add(range.len().div_ceil(64).saturating_mul(64));
                    }
                }
                Ok(())
            }
        }
    }

    /// Whether each scatter's places stay as they are until the block's end. One in the scratch moves, so only its number finds it.
    fn scatters_can_wait(&self, stages: &[Stage]) -> bool {
        let is_same = |a: usize, b: usize| match (&self.places[a], &self.places[b]) {
            (Place::Window(a, _), Place::Window(b, _)) => a == b,
            _ => a == b,
        };
        let writes = |stages: &[Stage], place: usize| {
            stages.iter().any(|stage| {
                let Stage::Launch(kernel, places) = stage else { return false };
                places[kernel.inputs().len()..].iter().any(|&written| is_same(written, place))
            })
        };
        stages.iter().enumerate().all(|(time, stage)| {
            let Stage::Scatter { places, .. } = stage else { return true };
            let is_made =
                |place| matches!(self.places[place], Place::Window(..)) || writes(&stages[..time], place);
            places.iter().all(|&place| is_made(place) && !writes(&stages[time..], place))
        })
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
            *noted = Some(time).max(*noted);
        }
        Ok(())
    }
}

fn folds(stages: &[Stage]) -> impl Iterator<Item = (Monoid, usize, usize)> {
    stages.iter().filter_map(|stage| match *stage {
        Stage::Fold { monoid, per_row, operand, .. } => Some((monoid, per_row, operand)),
        _ => None,
    })
}

/// The array that each scatter's kernel updates, and the number of the operand that it is or stands for.
fn scatters(stages: &[Stage]) -> impl Iterator<Item = (&Operand, usize)> {
    stages.iter().filter_map(|stage| match stage {
        Stage::Scatter { kernel, operand, .. } => Some((&kernel.outputs()[0], *operand)),
        _ => None,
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
                let Some(Stage::Launch(kernel, places)) = stages.get(read) else { return false };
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
        // SAFETY: the bases are this kernel's.
        unsafe { self.run_all(bases) }
    }
}
