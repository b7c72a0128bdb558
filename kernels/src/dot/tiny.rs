//! Many products of a few elements each, such as a rotation for each point. Some items at a time are transposed into a
//! stage, where lanes run across them as they do in a [`Batched`](super::batched::Batched) product.

use abaca_scalar::DType;
use abaca_shape::{Loop, Loops};
use abaca_threads::{Cost, Team};

use super::batched::Strip;
use crate::leaf::{Mover, Plane, Stage, Step, byte_loops, origin};
use crate::{Bases, Operand, Result};

/// The most elements of one item in each array, and the fewest items.
const MOST_ELEMENTS: usize = 36;
const FEWEST_ITEMS: usize = 16;
/// The bytes of one element of all the items in a stage.
const ROW_BYTES: usize = 256;

/// Strides are in bytes: in the left operand, the right one and the output.
#[derive(Debug)]
pub(super) struct Tiny {
    origins: [isize; 3],
    items: Loop<3>,
    /// The elements of an item in each array, which lie side by side.
    counts: [usize; 3],
    /// The strides of these are in the stages.
    rows: Loop<3>,
    columns: Loop<3>,
    /// Each inner position's offset in the left and the right stage.
    inner: [Vec<isize>; 2],
    dtype: DType,
}

impl Tiny {
    /// The plan, if the items are small, many and evenly spaced, and the elements of each have no gaps.
    #[inline]
    pub fn new([lhs, rhs, out]: [&Operand; 3], batch: usize, inner_axes: usize) -> Option<Box<Self>> {
        let (dtype, first_inner) = (out.dtype, lhs.shape().rank() - inner_axes);
        let is_plain = matches!(dtype, DType::F32 | DType::F64) && [lhs.dtype, rhs.dtype] == [dtype; 2];
        (is_plain && batch > 0).then_some(())?;
        let counts = [lhs, rhs, out].map(|array| array.shape()[batch..].iter().product::<usize>());
        let items = only(byte_loops([(lhs, 0), (rhs, 0), (out, 0)], batch))?;
        let is_small = counts.iter().all(|count| (1..=MOST_ELEMENTS).contains(count));
        (is_small && items.extent >= FEWEST_ITEMS && !items.strides.contains(&0)).then_some(())?;

        let rows = only(byte_loops([(lhs, batch), (out, batch)], first_inner - batch))?;
        let inner = only(byte_loops([(lhs, first_inner), (rhs, batch)], inner_axes))?;
        let columns = [(rhs, batch + inner_axes), (out, first_inner)];
        let columns = only(byte_loops(columns, out.shape().rank() - first_inner))?;
        let size = dtype.size() as isize;
        let is_dense = |(a, i): (Loop<2>, usize), (b, j): (Loop<2>, usize)| {
            let steps = |own: Loop<2>, side: usize, by: usize| {
                own.extent == 1 || own.strides[side] == size * by as isize
            };
            steps(a, i, 1) && steps(b, j, a.extent) || steps(b, j, 1) && steps(a, i, b.extent)
        };
        (is_dense((rows, 0), (inner, 0))
            && is_dense((inner, 1), (columns, 0))
            && is_dense((rows, 1), (columns, 1)))
        .then_some(())?;

        let staged = |stride: isize| stride.wrapping_mul(ROW_BYTES as isize / size);
        Some(Box::new(Self {
            origins: [lhs, rhs, out].map(origin),
            items,
            counts,
            rows: Loop { extent: rows.extent, strides: [rows.strides[0], 0, rows.strides[1]].map(staged) },
            columns: Loop {
                extent: columns.extent,
                strides: [0, columns.strides[0], columns.strides[1]].map(staged),
            },
            inner: inner
                .strides
                .map(|stride| (0..inner.extent as isize).map(|i| staged(i * stride)).collect()),
            dtype,
        }))
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    pub unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (size, mover) = (self.dtype.size(), Mover::new(self.dtype, self.dtype));
        let (width, elements) = (ROW_BYTES / size, self.counts.iter().sum::<usize>());
        let cost = Cost::cycles(self.items.extent.saturating_mul(4 + elements * size / 8));
        Team::for_work(cost).try_split(self.items.extent.div_ceil(width), |chunks| {
            let mut stages = [(); 3].map(|()| Stage::<{ MOST_ELEMENTS * ROW_BYTES }>::new());
            let stages = stages.each_mut().map(Stage::start);
            for first in chunks.map(|chunk| chunk * width) {
                let lanes = width.min(self.items.extent - first);
                let sides = |operand: usize| {
                    let (stride, start) = (self.items.strides[operand], bases.get::<u8>(operand));
                    let array =
                        (start.step(1, self.origins[operand]).step(first, stride), [size as isize, stride]);
                    [array, (stages[operand], [ROW_BYTES as isize, size as isize])]
                };
                let copy = |operand: usize, (from, from_strides): (*mut u8, _), (to, to_strides)| {
                    let extents = [self.counts[operand], lanes];
                    // SAFETY: these items exist and have no gaps, and a stage has a row for each of their elements.
                    unsafe { mover.run(Plane { extents, from, from_strides, to, to_strides }) }
                };
                for operand in 0..2 {
                    let [array, stage] = sides(operand);
                    copy(operand, array, stage);
                }
                for column in 0..self.columns.extent {
                    let [lhs, rhs, out] = [0, 1, 2].map(|n| stages[n].step(column, self.columns.strides[n]));
                    let inner = [&self.inner[0][..], &self.inner[1]];
                    // SAFETY: the strides and offsets are those of the items' elements in the stages.
                    unsafe {
                        Strip { lhs, rhs, out, rows: self.rows, lanes, inner, adds: false }
                            .multiply(self.dtype)
                    };
                }
                let [array, stage] = sides(2);
                copy(2, stage, array);
            }
            Ok(())
        })
    }
}

fn only<const N: usize>(loops: Loops<N>) -> Option<Loop<N>> {
    (loops.len() <= 1).then(|| loops.inner())
}
