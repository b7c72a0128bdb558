//! Factorisations and triangular solves, of each matrix of a batch.
//!
//! | File | What it holds |
//! | --- | --- |
//! | `views` | parts of matrices, their copies, and their products through [`Dot`](crate::Dot) |
//! | `vectors`, `update` | the loops over rows, and the product in place, that all else is made of |
//! | `triangular`, `cholesky`, `lu` | blocks, so that products do most of the work |
//! | `reflections`, `across`, `rotations` | Householder's, also with a short row in each lane, and Givens's |
//! | `secular`, `merge` | the conquering step of divide and conquer |
//! | `qr`, `bidiagonal`, `eigh`, `svd` | what is built from those |
//! | `complex` | complex factorisations, which end in real ones |
//! | `lanes`, `small`, `jacobi` | small matrices, one in each lane |

mod across;
mod bidiagonal;
mod cholesky;
mod complex;
mod eigh;
mod jacobi;
mod lanes;
mod lu;
mod merge;
mod qr;
mod reflections;
mod rotations;
mod secular;
pub mod small;
mod svd;
mod triangular;
mod update;
mod vectors;
mod views;

use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::DType;
use abaca_scalar::lanes::{MAX_LANES, Real, dispatch};
use abaca_shape::{Loops, MatrixOp};
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use self::views::{Block, Rows};
use crate::{Bases, Error, Kernel, Operand, Result};

/// About what a matrix costs however small it is.
const MATRIX_CYCLES: usize = 200;
/// About this many of its multiply-adds are in loops too short for register tiles.
const SMALL_WORK: usize = 1 << 18;

/// Applies a [`MatrixOp`] to each matrix of a batch, of `f32` or `f64`. The inputs may have any strides.
///
/// # Order
/// A matrix's extents alone fix the order of its arithmetic, so it has the same bits alone and in a batch.
#[derive(Debug)]
pub struct Matrices {
    op: MatrixOp,
    inputs: SmallVec<[Operand; 2]>,
    output: Operand,
    /// The loops over the batch, with the first input's strides and the last one's.
    batch: Loops<2>,
    lanes: Option<lanes::Plan>,
}

/// Why one matrix has no result.
enum Fault {
    /// The position of a bad pivot.
    Pivot(usize),
    /// It is not finite, or an iteration did not converge.
    NoResult,
    Kernel(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Kernel(error)
    }
}

impl Matrices {
    /// The plan, whose output is contiguous.
    ///
    /// # Errors
    /// If the shapes do not fit, or the types are not all `f32` or all `f64`.
    pub fn new(op: MatrixOp, inputs: &[Operand]) -> Result<Self> {
        let shapes: SmallVec<[&[usize]; 2]> = inputs.iter().map(|input| &input.shape()[..]).collect();
        let extents = op.result(&shapes).map_err(|why| Error::operands(op.name(), why))?;
        let (first, last) = (&inputs[0], &inputs[inputs.len() - 1]);
        if !matches!(first.dtype, DType::F32 | DType::F64) || first.dtype != last.dtype {
            return Err(Error::operands(op.name(), "it takes f32 or f64"));
        }
        let output = Operand::contiguous(first.dtype, abaca_shape::Shape::new(&extents)?);
        let batch = Loops::over([&first.layout, &last.layout], 0..extents.len() - 2);
        let layouts: SmallVec<[_; 3]> =
            inputs.iter().chain([&output]).map(|operand| &operand.layout).collect();
        let lanes = lanes::Plan::new(op, &layouts, batch.count());
        drop(layouts);
        Ok(Self { op, inputs: inputs.into(), output, batch, lanes })
    }

    /// # Safety
    /// As for [`Kernel::run`], with operands of `T`; no other thread has these matrices.
    unsafe fn run_some<T: Real>(&self, bases: Bases<'_>, matrices: Range<usize>) -> Result<()> {
        if let Some(plan) = &self.lanes {
            let (kernel, element) = (self, PhantomData);
            return match lanes::reflects(self.op) {
                true => dispatch(lanes::Share::<T, true> { kernel, plan, bases, matrices, element }),
                false => dispatch(lanes::Share::<T, false> { kernel, plan, bases, matrices, element }),
            };
        }
        let [rows, columns] = last_two(self.output.shape());
        for (number, offsets) in matrices.clone().zip(self.batch.offsets(matrices.start)) {
            let [a, b] = [(0, offsets[0]), (self.inputs.len() - 1, offsets[1])].map(|(input, offset)| {
                let layout = &self.inputs[input].layout;
                let start = bases.get::<T>(input).wrapping_add(layout.offset()).wrapping_offset(offset);
                // SAFETY: these are elements of an input's layout, which nothing writes during the run.
                unsafe { Block::from_raw(start, last_two(layout.shape()), last_two(layout.strides())) }
            });
            let start = bases.get::<T>(self.inputs.len()).wrapping_add(number * rows * columns);
            // SAFETY: the output is contiguous and initialised, and this matrix of it is this thread's alone.
            let mut result =
                Rows::new(unsafe { std::slice::from_raw_parts_mut(start, rows * columns) }, rows, columns);
            match self.apply(a, b, &mut result) {
                Ok(()) => {}
                Err(Fault::Kernel(error)) => return Err(error),
                Err(Fault::Pivot(pivot)) if self.op.can_fail() => return Err(self.bad_pivot(number, pivot)),
                Err(_) => result.fill(T::nan()),
            }
        }
        Ok(())
    }

    #[inline]
    fn apply<T: Real>(
        &self,
        a: Block<'_, T>,
        b: Block<'_, T>,
        result: &mut Rows<'_, T>,
    ) -> Result<(), Fault> {
        match self.op {
            MatrixOp::Cholesky { symmetrises, .. } => cholesky::cholesky(a, symmetrises, result),
            MatrixOp::Solve { triangle, .. } => triangular::solve(a, triangle, b, result),
            MatrixOp::Lu => Ok(lu::lu(a, result)?),
            MatrixOp::Qr => qr::qr(a, result),
            MatrixOp::Eigh { vectors } => eigh::eigh(a, vectors, result),
            MatrixOp::Svd { vectors } => svd::svd(a, vectors, result),
            MatrixOp::Complex(factorisation) => complex::factorise(factorisation, [a, b], result),
            MatrixOp::Fourier(_) => unreachable!("a transform takes the whole batch at once"),
        }
    }

    #[cold]
    fn bad_pivot(&self, mut number: usize, pivot: usize) -> Error {
        let mut matrix = self.output.shape()[..self.output.shape().rank() - 2].to_vec();
        for position in matrix.iter_mut().rev() {
            (*position, number) = (number % *position, number / *position);
        }
        Error::Pivot { op: self.op, matrix, pivot }
    }
}

fn last_two<T: Copy>(items: &[T]) -> [T; 2] {
    *items.last_chunk().expect("a matrix has two axes")
}

// SAFETY: a `Block` reads only its matrix of an input, and each share writes its own matrices of the contiguous output.
unsafe impl Kernel for Matrices {
    fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.output)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        if self.output.shape().count() == 0 {
            return Ok(());
        }
        if let MatrixOp::Fourier(kind) = self.op {
            // SAFETY: `new` made the contiguous output from these inputs, and the caller promises their buffers.
            return unsafe { crate::fft::run(kind, &self.inputs, &self.output, bases) };
        }
        let work = self.op.work(last_two(self.inputs[0].shape()), last_two(self.output.shape())[1]);
        let (count, run) = (
            self.batch.count(),
            if self.output.dtype == DType::F32 { Self::run_some::<f32> } else { Self::run_some::<f64> },
        );
        // One matrix leaves the threads to its products.
        let (step, each) = if self.lanes.is_some() {
            (MAX_LANES, MATRIX_CYCLES / 4 + work / 2)
        } else {
            (1, MATRIX_CYCLES + work.min(SMALL_WORK) / 2 + work / 8)
        };
        let most = if count == 1 { 1 } else { usize::MAX };
        let team = Team::of_at_most(most, Cost::cycles(count.saturating_mul(each)));
        // SAFETY: `run` is for the operands' type, and the ranges do not overlap.
        team.try_split(count.div_ceil(step), |part| unsafe {
            run(self, bases, part.start * step..count.min(part.end * step))
        })
    }
}
