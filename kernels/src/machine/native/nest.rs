//! The loops of a map's machine code, and where each of its vectors is in each operand.
//!
//! Short last axes are unrolled and flattened, so lanes run across rows of 3 or 10. A broadcast operand
//! is then read by a load and a permutation, and one column of such rows by a few of each.

use abaca_loops::map::{Map, Vector};
use smallvec::smallvec;

use crate::Operand;
use crate::machine::tiling::{Axis, merged_axes, offsets};

/// Last axes of up to this many vectors are unrolled.
const UNROLLED_VECTORS: usize = 8;
/// The most vectors that rows are laid end to end over, only to fill their lanes.
const MOST_FLATTENED: usize = 14;

pub struct Nest<'a> {
    operands: &'a [Operand],
    inputs: usize,
    lanes: usize,
    /// There is at least one.
    pub outer: Vec<Axis>,
    /// The axis of the innermost loop, which takes a unit of positions at a time.
    pub along: Axis,
    inner: Vec<Axis>,
}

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

    /// The positions in one pass of the innermost loop: whole vectors if a few will do, and at least `vectors`.
    pub fn unit(&self, vectors: usize) -> usize {
        let count = self.inner_count();
        let whole = self.lanes >> count.trailing_zeros().min(self.lanes.ilog2());
        let step = if count < self.lanes { whole } else { 1 };
        (vectors * self.lanes / count).max(1).next_multiple_of(step)
    }

    /// More positions than `unit`, if they leave far fewer lanes idle: five rows of 33 take 11 vectors of 16, and not 15.
    pub fn fuller_unit(&self, unit: usize) -> Option<usize> {
        let vectors = |positions: usize| (positions * self.inner_count()).div_ceil(self.lanes);
        let is_full =
            |&positions: &usize| 12 * positions * self.inner_count() >= 11 * vectors(positions) * self.lanes;
        let mut few = (unit..).take_while(|&positions| vectors(positions) <= MOST_FLATTENED);
        few.find(is_full).filter(|&fuller| 9 * vectors(fuller) * unit <= 8 * vectors(unit) * fuller)
    }

    /// The vectors that cover this many positions, unless most of their lanes would be idle.
    pub fn vectors(&self, positions: usize) -> Option<Vec<Vector>> {
        let place = |operand: usize| {
            let mut offsets = offsets(
                [(positions, self.along.strides[operand])]
                    .into_iter()
                    .chain(self.inner.iter().map(|axis| (axis.extent, axis.strides[operand]))),
            );
            offsets.iter_mut().for_each(|offset| *offset += self.operands[operand].layout.offset() as isize);
            offsets
        };
        let places: Vec<_> = (0..self.operands.len()).map(place).collect();
        let (count, mut first, mut vectors) = (positions * self.inner_count(), 0, Vec::new());
        while first < count {
            let most = self.lanes.min(count - first);
            let lanes = places
                .iter()
                .enumerate()
                .fold(most, |lanes, (operand, place)| self.reach(operand, &place[first..first + lanes]));
            vectors.push(places.iter().map(|place| place[first..first + lanes].into()).collect());
            first += lanes;
        }
        (vectors.len() <= 2 * count.div_ceil(self.lanes)).then_some(vectors)
    }

    /// How many of these offsets one access can take.
    fn reach(&self, operand: usize, offsets: &[isize]) -> usize {
        if operand >= self.inputs {
            return offsets.iter().zip(offsets[0]..).take_while(|(offset, next)| *offset == next).count();
        }
        // An operand that lies across the outputs would be read once for each of its columns, so it is better transposed.
        let step = self.along.strides[operand].unsigned_abs();
        let is_across =
            self.outer.iter().any(|axis| (1..step).contains(&axis.strides[operand].unsigned_abs()));
        let most = self.lanes * if is_across { 1 } else { Map::SPREAD };
        let widen = |(low, high): &mut (isize, isize), &offset: &isize| {
            (*low, *high) = (offset.min(*low), offset.max(*high));
            (high.abs_diff(*low) < most).then_some(())
        };
        offsets.iter().scan((offsets[0], offsets[0]), widen).count()
    }
}
