//! Cutting an iteration space into tiles.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use crate::Operand;

/// Rows at least this long are a tile each: the cost of starting a tile is small beside theirs.
const LONG_ROW: usize = 192;

/// An axis of the iteration space, with its stride in each operand, in elements.
#[derive(Clone, Debug)]
pub struct Axis {
    pub extent: usize,
    pub strides: SmallVec<[isize; 4]>,
}

/// An axis that is walked `step` positions at a time.
#[derive(Clone, Debug)]
pub struct Cut {
    pub axis: Axis,
    pub step: usize,
}

impl Cut {
    /// Takes at most `most` positions at a time: a multiple of `unit` that makes the tiles about even.
    pub fn new(axis: Axis, most: usize, unit: usize) -> Self {
        let even = axis.extent.div_ceil(axis.extent.div_ceil(most.max(1)));
        let step = if even < unit { even } else { even.next_multiple_of(unit).min(axis.extent) };
        Self { axis, step }
    }

    pub fn tiles(&self) -> usize {
        self.axis.extent.div_ceil(self.step)
    }

    /// The positions in tile number `tile`.
    #[inline]
    pub fn size(&self, tile: usize) -> usize {
        self.step.min(self.axis.extent - tile * self.step)
    }
}

/// A tile is some rows, by all of the middle axes, by some columns, at one position of the outer axes.
#[derive(Clone, Debug)]
pub struct Tiling {
    pub outer: Vec<Axis>,
    pub rows: Cut,
    pub middle: Vec<Axis>,
    pub columns: Cut,
}

impl Tiling {
    /// Tiles of about `most` elements, for operands of one shape that is not empty. The walk follows
    /// the memory order of operand `leader`.
    pub fn new(operands: &[Operand], leader: usize, most: usize) -> Self {
        let mut axes = merged_axes(operands, leader);
        let unit = || Axis { extent: 1, strides: smallvec![0; operands.len()] };
        let columns = axes.pop().unwrap_or_else(unit);

        if columns.extent >= LONG_ROW {
            let rows = Cut { axis: axes.pop().unwrap_or_else(unit), step: 1 };
            return Self { outer: axes, rows, middle: Vec::new(), columns: Cut::new(columns, most, 128) };
        }
        let (mut middle, mut row) = (Vec::new(), columns.extent);
        let mut rows = axes.pop().unwrap_or_else(unit);
        while row * rows.extent <= most
            && let Some(next) = axes.pop()
        {
            row *= rows.extent;
            middle.insert(0, std::mem::replace(&mut rows, next));
        }
        let whole_vectors = 16 >> row.trailing_zeros().min(4);
        let columns = Cut { step: columns.extent, axis: columns };
        Self { outer: axes, rows: Cut::new(rows, most / row, whole_vectors), middle, columns }
    }

    /// The elements in the middle axes.
    pub fn depth(&self) -> usize {
        self.middle.iter().map(|axis| axis.extent).product()
    }

    /// The elements in a full tile.
    pub fn len(&self) -> usize {
        self.rows.step * self.depth() * self.columns.step
    }

    /// The extent and stride of each axis of a full tile in `operand`, outermost first.
    pub fn tile_axes(&self, operand: usize) -> impl DoubleEndedIterator<Item = (usize, isize)> + Clone {
        let middle = self.middle.iter().map(|axis| (axis.extent, axis));
        let axes = [(self.rows.step, &self.rows.axis)]
            .into_iter()
            .chain(middle)
            .chain([(self.columns.step, &self.columns.axis)]);
        axes.filter(|&(extent, _)| extent > 1).map(move |(extent, axis)| (extent, axis.strides[operand]))
    }

    /// Whether every tile of `operand` is one run of memory, in order.
    pub fn is_direct(&self, operand: usize) -> bool {
        let packed = |next: isize, (extent, stride)| (stride == next).then_some(next * extent as isize);
        self.tile_axes(operand).rev().try_fold(1, packed).is_some()
    }

    /// Whether every tile of `operand` repeats one element.
    pub fn is_uniform(&self, operand: usize) -> bool {
        self.tile_axes(operand).all(|(_, stride)| stride == 0)
    }

    /// Whether `operand` has the same tile all along the fastest axis that has several.
    pub fn is_invariant(&self, operand: usize) -> bool {
        if self.columns.tiles() > 1 {
            // Several rows would be packed differently in a narrower last tile.
            self.rows.step == 1 && self.columns.axis.strides[operand] == 0
        } else {
            self.rows.axis.strides[operand] == 0
        }
    }
}

/// The axes in the leader's memory order, merged wherever every operand allows it.
pub fn merged_axes(operands: &[Operand], leader: usize) -> Vec<Axis> {
    let layout = &operands[leader].layout;
    let mut order: SmallVec<[usize; 4]> =
        (0..layout.shape().rank()).filter(|&a| layout.shape()[a] > 1).collect();
    order.sort_by_key(|&axis| Reverse(layout.strides()[axis].unsigned_abs()));
    let mut axes = Vec::<Axis>::with_capacity(order.len());
    for axis in order {
        let extent = layout.shape()[axis];
        let strides: SmallVec<_> = operands.iter().map(|operand| operand.layout.strides()[axis]).collect();
        let continues = |(outer, inner): (&isize, &isize)| inner.checked_mul(extent as isize) == Some(*outer);
        match axes.last_mut() {
            Some(outer) if outer.strides.iter().zip(&strides).all(continues) => {
                *outer = Axis { extent: outer.extent * extent, strides };
            }
            _ => axes.push(Axis { extent, strides }),
        }
    }
    axes
}

/// The offset of each position of some axes, given as extent and stride, in row-major order.
pub fn offsets(axes: impl Iterator<Item = (usize, isize)>) -> SmallVec<[isize; 1]> {
    axes.fold(smallvec![0], |outer, (extent, stride)| {
        outer.iter().flat_map(|&start| (0..extent as isize).map(move |i| start + i * stride)).collect()
    })
}
