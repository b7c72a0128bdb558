//! Long products whose results fill only a few vectors, such as a regression's gradient `residuals @ x`.
//!
//! One block's chains would each wait for their last multiply-add. Blocks and rows do not depend on each other, so four go at once.

use std::array::from_fn;

use abaca_scalar::lanes::{Lanes, Real, Simd};
use abaca_scalar::{Backend, DType};
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use super::BLOCK;
use crate::leaf::{LINE, Leaf, Shared, Step, byte_loops, enter, origin};
use crate::reduce::add_rows_in_order;
use crate::{Bases, Operand, Result};

/// A multiply-add takes four cycles, and its two loads take one.
const CHAINS: usize = 4;

/// "Left" is the operand that is broadcast, and "right" fills the lanes. Strides are in bytes.
#[derive(Debug)]
pub(super) struct Thin {
    /// The numbers of the left operand, the right one and the output, and where each starts.
    operands: [(usize, isize); 3],
    batch: Loops<3>,
    /// With strides in the left and the output.
    rows: Loops<2>,
    inner: Loop<2>,
    /// They are contiguous in the right and the output.
    columns: usize,
    dtype: DType,
}

impl Thin {
    /// The plan, if one operand has contiguous columns, the inner axis is long, and there are few results.
    #[inline]
    pub fn new(arrays @ [lhs, rhs, out]: [&Operand; 3], batch: usize, inner_axes: usize) -> Option<Self> {
        let (dtype, first_inner) = (out.dtype, lhs.shape().rank() - inner_axes);
        let is_plain = matches!(dtype, DType::F32 | DType::F64) && [lhs.dtype, rhs.dtype] == [dtype; 2];
        (is_plain && lhs.shape()[first_inner..].iter().product::<usize>() >= BLOCK / 2).then_some(())?;
        let own = [
            byte_loops([(lhs, batch), (out, batch)], first_inner - batch),
            byte_loops([(rhs, batch + inner_axes), (out, first_inner)], out.shape().rank() - first_inner),
        ];
        let (inner_starts, vector) = ([first_inner, batch], Backend::active().vector_bytes());
        let plan = |[left, right]: [usize; 2]| {
            let [Loop { extent: columns, strides }] = own[right][..] else { return None };
            let [inner] =
                byte_loops([left, right].map(|side| (arrays[side], inner_starts[side])), inner_axes)[..]
            else {
                return None;
            };
            let vectors = (columns * dtype.size()).div_ceil(vector);
            // The general product would copy columns that do not fill a line, which takes as long as a pass here.
            let most = match columns * dtype.size() {
                ..LINE => CHAINS * inner.extent.div_ceil(BLOCK).min(2),
                _ if inner.extent > BLOCK * vectors.min(2) => CHAINS,
                _ => 0,
            };
            // Back ends of 16 bytes have no quick way to load part of a vector.
            let fits = strides == [dtype.size() as isize; 2]
                && vectors.saturating_mul(own[left].count()) <= most
                && (vectors > 1 || vector > 16);
            fits.then(|| Self {
                operands: [left, right, 2].map(|number| (number, origin(arrays[number]))),
                batch: byte_loops([left, right, 2].map(|number| (arrays[number], 0)), batch),
                rows: own[left].clone(),
                inner,
                columns,
                dtype,
            })
        };
        plan([0, 1]).or_else(|| plan([1, 0]))
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    pub unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (Loop { extent: inner, strides: steps }, rows) = (self.inner, self.rows.count());
        let (blocks, bytes) = (inner.div_ceil(BLOCK), self.columns * self.dtype.size());
        let (lines, groups) = (self.batch.count() * rows, (blocks * rows).div_ceil(CHAINS));
        // The start of each operand, for one row of one item.
        let starts = |line: usize| {
            let (item, [left, out]) = (self.batch.at(line / rows), self.rows.at(line % rows));
            from_fn::<_, 3, _>(|side| {
                let (number, origin) = self.operands[side];
                bases.get::<u8>(number).step(1, origin).step(1, item[side]).step(1, [left, 0, out][side])
            })
        };
        let mut room = Buffer::new((blocks * bytes).saturating_mul(lines))?;
        let room = Shared::new(room.bytes_mut());
        let sums = |line: usize, block: usize| room.start().step(line * blocks + block, bytes as isize);
        let cost = Cost::cycles((inner * bytes.div_ceil(32)).saturating_mul(lines));
        // An item's chains go block by block, so its rows read a block while it is in the cache, and short chains come last.
        Team::for_work(cost).try_split(self.batch.count() * groups, |tasks| {
            for task in tasks {
                let (item, first) = (task / groups, task % groups * CHAINS);
                let count = CHAINS.min(blocks * rows - first);
                let places: [_; CHAINS] = from_fn(|chain| {
                    let number = if chain < count { first + chain } else { first };
                    (item * rows + number % rows, number / rows)
                });
                let chains = Chains {
                    from: places.map(|(line, block)| {
                        let starts = starts(line);
                        from_fn(|side| starts[side].step(block * BLOCK, steps[side]))
                    }),
                    to: places.map(|(line, block)| sums(line, block)),
                    steps,
                    count,
                    whole: ((blocks - 1) * rows).saturating_sub(first).min(count),
                    last: inner - (blocks - 1) * BLOCK,
                    columns: self.columns,
                };
                // SAFETY: the blocks are within the inner axis, and no other task has their sums.
                unsafe {
                    if self.dtype == DType::F32 { enter::<f32, _>(&chains) } else { enter::<f64, _>(&chains) }
                }
            }
            Result::<()>::Ok(())
        })?;
        for line in 0..lines {
            // SAFETY: each of the line's blocks has its sums, and the output's row is contiguous.
            unsafe {
                add_rows_in_order(self.dtype, sums(line, 0), blocks - 1, bytes as isize, self.columns);
                starts(line)[2].copy_from_nonoverlapping(sums(line, 0), bytes);
            }
        }
        Ok(())
    }
}

/// `count` chains, each one block of one row. After the first `whole` they have only `last` positions. The others repeat the first.
struct Chains {
    from: [[*mut u8; 2]; CHAINS],
    steps: [isize; 2],
    count: usize,
    whole: usize,
    last: usize,
    columns: usize,
    /// Room for each one's sums.
    to: [*mut u8; CHAINS],
}

impl Chains {
    /// # Safety
    /// As for [`Chains`]. From each of `columns` there is a vector if `FULL`, and otherwise they are 0.
    #[inline(always)]
    unsafe fn tile<V: Lanes, const VECTORS: usize, const FULL: bool>(&self, columns: [usize; VECTORS]) {
        let (mut sums, mut from) = ([[V::constant(0.0); VECTORS]; CHAINS], self.from);
        let end = if self.whole > 0 { BLOCK } else { self.last };
        // Once the short chains have ended, they repeat the first too.
        for (positions, count) in [(0..self.last, self.count), (self.last..end, self.whole)] {
            // SAFETY: each chain has these positions, and each access has lanes that are columns.
            unsafe {
                for position in positions {
                    unrolled!(chain < CHAINS, v < VECTORS, {
                        let [left, right] = [0, 1]
                            .map(|side| from[chain][side].step(position, self.steps[side]).cast::<V::Elem>());
                        let right = right.add(columns[v]);
                        let lanes = if FULL { V::load(right) } else { V::load_first(right, self.columns) };
                        sums[chain][v] = V::splat(left.read()).mul_add(lanes, sums[chain][v]);
                    });
                }
                unrolled!(chain < CHAINS, v < VECTORS, {
                    if chain < count {
                        let to = self.to[chain].cast::<V::Elem>().add(columns[v]);
                        sums[chain][v].store_first(to, self.columns.min(V::LANES));
                    }
                });
            }
            from = from_fn(|chain| self.from[if chain < self.whole { chain } else { 0 }]);
        }
    }
}

impl<T: Real> Leaf<T> for Chains {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let lanes = <T::Vector<S>>::LANES;
        // SAFETY: the last vector steps back over columns that are done, so each is whole.
        unsafe {
            if self.columns <= lanes {
                return self.tile::<T::Vector<S>, 1, false>([0]);
            }
            for first in (0..self.columns).step_by(2 * lanes) {
                self.tile::<T::Vector<S>, 2, true>(
                    [first, first + lanes].map(|at| at.min(self.columns - lanes)),
                );
            }
        }
    }
}
