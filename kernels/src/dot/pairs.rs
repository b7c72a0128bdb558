//! Products with too few rows and columns to fill a vector, such as the dot product of two vectors or of each row of two
//! matrices.
//!
//! Each block of each result is a chain of its own. The lanes take neighbouring chains, so both operands, which are
//! contiguous along the inner axis, are transposed in registers.

use std::ops::Range;

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::{Backend, DType};
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use super::BLOCK;
use crate::leaf::{Leaf, Shared, Step, byte_loops, enter, for_runs, origin};
use crate::{Bases, Operand, Result};

/// With fewer chains in a batch, most lanes would idle.
const FEWEST_ITEMS: usize = 4;

/// Strides are in bytes: in the left operand, the right one and the output.
#[derive(Debug)]
pub(super) struct Pairs {
    origins: [isize; 3],
    cells: Loops<3>,
    inner: usize,
    dtype: DType,
}

impl Pairs {
    /// The plan, if a batch item has few results and both operands are contiguous along the inner axis.
    #[inline]
    pub fn new([lhs, rhs, out]: [&Operand; 3], batch: usize, inner_axes: usize) -> Option<Self> {
        let (dtype, first_inner) = (out.dtype, lhs.shape().rank() - inner_axes);
        let count = |extents: &[usize]| extents.iter().product::<usize>();
        let (results, inner) = (count(&out.shape()[batch..]), count(&lhs.shape()[first_inner..]));
        let has_chains = inner > BLOCK || count(&out.shape()[..batch]) >= FEWEST_ITEMS;
        let is_plain = matches!(dtype, DType::F32 | DType::F64) && [lhs.dtype, rhs.dtype] == [dtype; 2];
        (has_chains && is_plain && results < MAX_LANES && inner > 4 * (results - 1)).then_some(())?;
        let (size, steps) = (dtype.size(), byte_loops([(lhs, first_inner), (rhs, batch)], inner_axes));
        let is_contiguous = steps.len() == 1 && steps.inner().strides == [size as isize; 2];
        (is_contiguous && results * size <= Backend::active().vector_bytes()).then_some(())?;

        let mut cells = byte_loops([(lhs, 0), (rhs, 0), (out, 0)], batch);
        for &Loop { extent, strides: [left, to] } in
            byte_loops([(lhs, batch), (out, batch)], first_inner - batch).iter()
        {
            cells.push(Loop { extent, strides: [left, 0, to] });
        }
        let columns = [(rhs, batch + inner_axes), (out, first_inner)];
        for &Loop { extent, strides: [right, to] } in
            byte_loops(columns, out.shape().rank() - first_inner).iter()
        {
            cells.push(Loop { extent, strides: [0, right, to] });
        }
        Some(Self { origins: [lhs, rhs, out].map(origin), cells, inner, dtype })
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    pub unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: the type is that of the operands.
        unsafe {
            if self.dtype == DType::F32 { self.run_as::<f32>(bases) } else { self.run_as::<f64>(bases) }
        }
    }

    /// # Safety
    /// As for `run`, and the elements are of `T`.
    unsafe fn run_as<T: Real>(&self, bases: Bases<'_>) -> Result<()> {
        let (cells, blocks) = (self.cells.count(), self.inner.div_ceil(BLOCK));
        let start = |operand: usize, at: [isize; 3]| {
            bases.get::<u8>(operand).step(1, self.origins[operand]).step(1, at[operand]).cast::<T>()
        };
        // A result of several blocks keeps their sums apart until all are known.
        let chains = cells.saturating_mul(blocks);
        let mut room = Buffer::new(if blocks > 1 { chains.saturating_mul(size_of::<T>()) } else { 0 })?;
        let sums = Shared::new(room.bytes_mut());
        let cycles = cells.saturating_mul(8 + self.inner * size_of::<T>() / 8);
        Team::for_work(Cost::cycles(cycles)).try_split(chains.div_ceil(MAX_LANES), |groups| {
            let (mut group, own) =
                (Group::new(), groups.start * MAX_LANES..chains.min(groups.end * MAX_LANES));
            let mut chain = own.start;
            self.for_cells(own.start / blocks..own.end.div_ceil(blocks), |at| {
                let first = if chain == own.start { chain % blocks } else { 0 };
                for position in (first..blocks.min(first + own.end - chain)).map(|block| block * BLOCK) {
                    let to =
                        if blocks > 1 { sums.start().cast::<T>().wrapping_add(chain) } else { start(2, at) };
                    let from = [0, 1].map(|operand| start(operand, at).wrapping_add(position).cast_const());
                    chain += 1;
                    // SAFETY: the block is within the inner axis, and no other share has this chain's sum.
                    unsafe { group.push(from, BLOCK.min(self.inner - position), to, chain == own.end) };
                }
            });
            Result::<()>::Ok(())
        })?;
        let mut sums = bytemuck::cast_slice::<u8, T>(room.bytes()).chunks(blocks);
        self.for_cells(0..sums.len(), |at| {
            let total = sums.next().and_then(|own| own.iter().copied().reduce(|total, sum| total + sum));
            // SAFETY: the offset is of one of the output's cells.
            unsafe { start(2, at).write(total.expect("each cell has its blocks")) };
        });
        Ok(())
    }

    #[inline(always)]
    fn for_cells(&self, cells: Range<usize>, mut visit: impl FnMut([isize; 3])) {
        let strides = self.cells.inner().strides;
        for_runs(&self.cells, cells, |at, len| {
            (0..len as isize)
                .for_each(|i| visit(std::array::from_fn(|n| at[n].wrapping_add(strides[n].wrapping_mul(i)))))
        });
    }
}

/// The first `count` of some chains: where their two factors start, their lengths, and where their sums go.
struct Group<T> {
    from: [[*const T; 2]; MAX_LANES],
    lens: [usize; MAX_LANES],
    to: [*mut T; MAX_LANES],
    count: usize,
}

impl<T: Real> Group<T> {
    fn new() -> Self {
        let nowhere = std::ptr::null_mut();
        Self { from: [[nowhere; 2]; MAX_LANES], lens: [0; MAX_LANES], to: [nowhere; MAX_LANES], count: 0 }
    }

    /// Adds a chain, and computes all if the group is then full or this `is_last`.
    ///
    /// # Safety
    /// `len` elements are readable at each of `from` and one is writable at `to`, until the last is pushed.
    #[inline(always)]
    unsafe fn push(&mut self, from: [*const T; 2], len: usize, to: *mut T, is_last: bool) {
        (self.from[self.count], self.lens[self.count], self.to[self.count]) = (from, len, to);
        self.count += 1;
        if is_last || self.count == MAX_LANES {
            // Idle lanes repeat the last chain.
            self.from[self.count..].fill(from);
            self.lens[self.count..].fill(len);
            // SAFETY: each lane has a chain that was pushed.
            unsafe { enter::<T, _>(self) };
            self.count = 0;
        }
    }

    /// One operand's elements from position `first` on, a vector for each position. Unless `FULL`, chains may end sooner.
    ///
    /// # Safety
    /// The lanes from `lane` on have chains, and if `FULL` each has a vector from that position.
    #[inline(always)]
    unsafe fn tile<V: Lanes<Elem = T>, const FULL: bool>(
        &self,
        operand: usize,
        lane: usize,
        first: usize,
    ) -> [V; MAX_LANES] {
        let mut tile = [V::constant(0.0); MAX_LANES];
        unrolled!(i < V::LANES, {
            let from = self.from[lane + i][operand].wrapping_add(first);
            let len = self.lens[lane + i].saturating_sub(first).min(V::LANES);
            // SAFETY: the chain has `len` elements from there, which is a vector if `FULL`.
            tile[i] = unsafe { if FULL { V::load(from) } else { V::load_first(from, len) } };
            // Past a chain's end the product is `-0.0`, the one addend that changes no sum.
            if !FULL && operand == 0 {
                tile[i] = V::select(V::first(len), tile[i], V::constant(-0.0));
            }
        });
        V::transpose(&mut tile);
        tile
    }

    /// # Safety
    /// As for [`tile`](Self::tile).
    #[inline(always)]
    unsafe fn step<V: Lanes<Elem = T>, const FULL: bool>(&self, mut sums: V, lane: usize, first: usize) -> V {
        // SAFETY: both tiles are of the same chains and positions.
        let [left, right] =
            unsafe { [self.tile::<V, FULL>(0, lane, first), self.tile::<V, FULL>(1, lane, first)] };
        unrolled!(i < V::LANES, { sums = left[i].mul_add(right[i], sums) });
        sums
    }
}

impl<T: Real> Leaf<T> for Group<T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let lanes = <T::Vector<S>>::LANES;
        for lane in (0..self.count.min(MAX_LANES)).step_by(lanes) {
            let lens = self.lens[lane..][..lanes].iter();
            let (least, most) = lens.fold((BLOCK, 0), |(least, most), &len| (len.min(least), len.max(most)));
            let (whole, mut sums) = (least - least % lanes, <T::Vector<S>>::constant(0.0));
            // SAFETY: every lane has a chain of at least `least` positions, and the first `count` a place for their sum.
            unsafe {
                for first in (0..whole).step_by(lanes) {
                    sums = self.step::<_, true>(sums, lane, first);
                }
                for first in (whole..most).step_by(lanes) {
                    sums = self.step::<_, false>(sums, lane, first);
                }
                for (to, sum) in self.to[lane..self.count].iter().zip(&sums.to_array()[..lanes]) {
                    to.write(*sum);
                }
            }
        }
    }
}
