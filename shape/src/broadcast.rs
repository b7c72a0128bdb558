//! Which element of each operand an element of a broadcast reads.

use crate::{Axes, Error, FiberPlan, Layout, Loop, Loops, Result, Shape};

/// One of the two operands of a broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The first.
    Left,
    /// The second.
    Right,
}

/// The output shape of a broadcast, its two index maps and their transposes. All indices are row-major.
///
/// A map kernel walks the loops that [`Layout::broadcast`] gives, which are this plan's. A gradient sums over
/// the plan's [`stretched_axes`](Self::stretched_axes), and its kernel walks the plan's [`fibers`](Self::fibers).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BroadcastPlan {
    shape: Shape,
    operands: [Shape; 2],
    loops: Loops<2>,
}

impl BroadcastPlan {
    /// The plan for operands of these shapes, by the rule of [`Shape::broadcast`].
    ///
    /// # Errors
    /// If they do not broadcast. The error names both shapes and the axis.
    pub fn new(left: &Shape, right: &Shape) -> Result<Self> {
        Self::with_output(left.broadcast(right)?, [left, right])
    }

    /// The plan whose left operand is stretched to the shape of its right one.
    ///
    /// # Errors
    /// If it does not stretch to that shape.
    pub fn stretching(from: &Shape, to: &Shape) -> Result<Self> {
        Self::with_output(to.clone(), [from, to])
    }

    fn with_output(shape: Shape, operands: [&Shape; 2]) -> Result<Self> {
        let [left, right] = operands.map(|operand| Layout::contiguous(operand.clone()).broadcast(&shape));
        let loops = Loops::over([&left?, &right?], 0..shape.rank());
        Ok(Self { shape, operands: operands.map(Shape::clone), loops })
    }

    /// The output's shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The loops over the output, with axes merged, and each operand's strides.
    pub fn loops(&self) -> &Loops<2> {
        &self.loops
    }

    /// The elements of the left and right operands that output element `index` reads.
    ///
    /// # Panics
    /// If the output has no such element. [`try_sources`](Self::try_sources) returns that error.
    #[track_caller]
    pub fn sources(&self, index: usize) -> [usize; 2] {
        match self.try_sources(index) {
            Ok(sources) => sources,
            Err(error) => panic!("{error}"),
        }
    }

    /// [`sources`](Self::sources), without a panic.
    ///
    /// # Errors
    /// If the output has no such element.
    pub fn try_sources(&self, index: usize) -> Result<[usize; 2]> {
        if index >= self.shape.count() {
            return Err(Error::Element { index, extents: self.shape.to_vec() });
        }
        Ok(self.loops.at(index).map(|offset| offset as usize))
    }

    /// The output's elements in order, each `combine` of the two that it reads.
    ///
    /// # Errors
    /// If an operand does not have its shape's number of elements.
    pub fn zip_with<A, B, R>(
        &self,
        left: &[A],
        right: &[B],
        mut combine: impl FnMut(&A, &B) -> R,
    ) -> Result<Vec<R>> {
        if let Some((len, shape)) = [left.len(), right.len()]
            .into_iter()
            .zip(&self.operands)
            .find(|(len, shape)| *len != shape.count())
        {
            return Err(Error::Count { len, extents: shape.to_vec() });
        }
        let (mut output, mut outer) = (Vec::with_capacity(self.shape.count()), self.loops.clone());
        let (Loop { extent, strides }, rows) = (outer.pop(), outer.pop());
        let starts = outer.offsets(0).take_while(|_| extent > 0);
        // A stride of the innermost loop is 0 or 1, and each case is a loop that the compiler can vectorise.
        match strides {
            [0, _] => for_rows(starts, rows, |a, b| {
                output.extend(right[b..][..extent].iter().map(|b| combine(&left[a], b)));
            }),
            [_, 0] => for_rows(starts, rows, |a, b| {
                output.extend(left[a..][..extent].iter().map(|a| combine(a, &right[b])));
            }),
            _ => for_rows(starts, rows, |a, b| {
                output.extend(
                    left[a..][..extent].iter().zip(&right[b..][..extent]).map(|(a, b)| combine(a, b)),
                );
            }),
        }
        Ok(output)
    }

    /// The output's axes, in increasing order, along which an operand is repeated. Its gradient sums over them.
    pub fn stretched_axes(&self, side: Side) -> impl Iterator<Item = usize> {
        let (operand, shape) = (&self.operands[side as usize], &self.shape);
        let added = shape.rank() - operand.rank();
        (0..shape.rank())
            .filter(move |&axis| shape[axis] != axis.checked_sub(added).map_or(1, |own| operand[own]))
    }

    /// The transpose of one index map: for each cell of that operand, the output elements that read it.
    pub fn fibers(&self, side: Side) -> FiberPlan {
        let axes: Axes = self.stretched_axes(side).collect();
        let plan = self.shape.without(&axes).and_then(|cells| {
            FiberPlan::new(&Layout::contiguous(self.shape.clone()), &axes, &Layout::contiguous(cells))
        });
        plan.expect("the axes are the output's, and the cells are an operand's")
    }
}

/// Visits where each operand's row starts. The loop over neighbouring rows is a plain one, since rows may be short.
#[inline(always)]
fn for_rows(starts: impl Iterator<Item = [isize; 2]>, rows: Loop<2>, mut visit: impl FnMut(usize, usize)) {
    for [a, b] in starts {
        for row in 0..rows.extent as isize {
            visit((a + row * rows.strides[0]) as usize, (b + row * rows.strides[1]) as usize);
        }
    }
}
