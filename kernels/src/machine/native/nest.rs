//! The loops of a map's machine code, and where each of its vectors is in each operand.
//!
//! Short last axes are unrolled and flattened, so lanes run across rows of 3 or 10. A broadcast operand
//! is then read by a load and a permutation.

use smallvec::{SmallVec, smallvec};

use crate::Operand;
use crate::machine::tiling::{Axis, merged_axes, offsets};

/// Last axes of up to this many vectors are unrolled.
const UNROLLED_VECTORS: usize = 8;

pub struct Nest<'a> {
    pub operands: &'a [Operand],
    inputs: usize,
    lanes: usize,
    /// There is at least one.
    pub outer: Vec<Axis>,
    /// The axis of the innermost loop, which takes a unit of positions at a time.
    pub along: Axis,
    inner: Vec<Axis>,
}

/// How one vector lies in one operand. Offsets are in elements.
#[derive(Clone, Debug)]
pub enum Access {
    /// This many lanes, side by side from an offset.
    Run(isize, usize),
    /// One element in every lane.
    Repeat(isize),
    /// Each lane at its own distance from an offset, all within one vector of it.
    Scattered(isize, SmallVec<[u8; 16]>),
}

/// An access for each operand.
pub type Vector = Vec<Access>;

impl<'a> Nest<'a> {
    pub fn new(operands: &'a [Operand], inputs: usize, lanes: usize) -> Self {
        let (mut outer, mut inner, mut count) = (merged_axes(operands, inputs), Vec::new(), 1);
        while let Some(axis) = outer.pop_if(|axis| count * axis.extent <= UNROLLED_VECTORS * lanes) {
            count *= axis.extent;
            inner.insert(0, axis);
        }
        let once = || Axis { extent: 1, strides: smallvec![0; operands.len()] };
        let along = outer.pop().unwrap_or_else(once);
        if outer.is_empty() {
            outer.push(once());
        }
        Self { operands, inputs, lanes, outer, along, inner }
    }

    pub fn inner_count(&self) -> usize {
        self.inner.iter().map(|axis| axis.extent).product()
    }

    /// Whether an input has one element throughout the innermost loop, and is no `bool`.
    pub fn is_uniform(&self, input: usize) -> bool {
        let has_several = self.along.extent * self.inner_count() > 1;
        has_several
            && self.operands[input].dtype.size() > 1
            && self.inner.iter().chain([&self.along]).all(|axis| axis.strides[input] == 0)
    }

    /// The positions in one pass of the innermost loop: whole vectors if a few will do, and at least `vectors`.
    pub fn unit(&self, vectors: usize) -> usize {
        let count = self.inner_count();
        let whole = self.lanes >> count.trailing_zeros().min(self.lanes.ilog2());
        let step = if count < self.lanes { whole } else { 1 };
        (vectors * self.lanes / count).max(1).next_multiple_of(step)
    }

    /// The vectors that cover this many positions, unless most of their lanes would be idle.
    pub fn vectors(&self, positions: usize) -> Option<Vec<Vector>> {
        let place = |operand: usize| {
            offsets(
                [(positions, self.along.strides[operand])]
                    .into_iter()
                    .chain(self.inner.iter().map(|axis| (axis.extent, axis.strides[operand]))),
            )
        };
        let places: Vec<_> = (0..self.operands.len()).map(place).collect();
        let (count, mut first, mut vectors) = (positions * self.inner_count(), 0, Vec::new());
        while first < count {
            let most = self.lanes.min(count - first);
            let lanes = places
                .iter()
                .enumerate()
                .fold(most, |lanes, (operand, place)| self.reach(operand, &place[first..first + lanes]));
            vectors.push(places.iter().map(|place| Access::of(&place[first..first + lanes])).collect());
            first += lanes;
        }
        (vectors.len() <= 2 * count.div_ceil(self.lanes)).then_some(vectors)
    }

    /// How many of these offsets one access can take.
    fn reach(&self, operand: usize, offsets: &[isize]) -> usize {
        if operand >= self.inputs || self.operands[operand].dtype.size() == 1 {
            return offsets.iter().zip(offsets[0]..).take_while(|(offset, next)| *offset == next).count();
        }
        let widen = |(low, high): &mut (isize, isize), &offset: &isize| {
            (*low, *high) = (offset.min(*low), offset.max(*high));
            (high.abs_diff(*low) < self.lanes).then_some(())
        };
        offsets.iter().scan((offsets[0], offsets[0]), widen).count()
    }
}

impl Access {
    fn of(offsets: &[isize]) -> Self {
        let low = offsets.iter().copied().fold(isize::MAX, isize::min);
        if offsets.iter().copied().eq(low..low + offsets.len() as isize) {
            Self::Run(low, offsets.len())
        } else if offsets.iter().all(|&offset| offset == low) {
            Self::Repeat(low)
        } else {
            Self::Scattered(low, offsets.iter().map(|offset| (offset - low) as u8).collect())
        }
    }
}
