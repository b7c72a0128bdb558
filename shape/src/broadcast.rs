//! Which element of each operand an element of a broadcast reads.

use crate::{FiberPlan, Layout, Loop, Loops, Result, Shape};

/// One of the two operands of a broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The first.
    Left,
    /// The second.
    Right,
}

/// The output shape of a broadcast and its two index maps. All indices are row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BroadcastPlan {
    shape: Shape,
    loops: Loops<2>,
    /// Each operand's element count, which the loops cannot tell when the output is empty.
    counts: [usize; 2],
}

impl BroadcastPlan {
    /// The plan for operands of these shapes, by the rule of [`Shape::broadcast`].
    ///
    /// # Errors
    /// If they do not broadcast. The error names both shapes and the axis.
    pub fn new(left: &Shape, right: &Shape) -> Result<Self> {
        let shape = left.broadcast(right)?;
        let stretch = |operand: &Shape| Layout::contiguous(operand.clone()).broadcast(&shape);
        let loops = Loops::over([&stretch(left)?, &stretch(right)?], 0..shape.rank());
        Ok(Self { shape, loops, counts: [left.count(), right.count()] })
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
    pub fn sources(&self, index: usize) -> [usize; 2] {
        self.loops.at(index).map(|offset| offset as usize)
    }

    /// The transpose of one index map: for each cell of that operand, the output elements that read it.
    pub fn fibers(&self, side: Side) -> FiberPlan {
        let (mut cells, mut fiber) = (Loops::new(), Loops::new());
        let mut inside = self.shape.count();
        if inside == 0 {
            cells.push(Loop { extent: self.counts[side as usize], strides: [0, 1] });
            fiber.push(Loop { extent: 0, strides: [0] });
        } else {
            for &Loop { extent, strides } in self.loops.iter() {
                inside /= extent;
                match strides[side as usize] {
                    0 => fiber.push(Loop { extent, strides: [inside as isize] }),
                    stride => cells.push(Loop { extent, strides: [inside as isize, stride] }),
                }
            }
        }
        FiberPlan { cells, fiber, origins: [0; 2] }
    }
}
