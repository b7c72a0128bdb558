//! Which elements each cell of a reduction combines.

use crate::{Error, Layout, Loop, Loops, Result};

/// A reduction's loops: over the cells of the output, and over the fiber of each.
///
/// A cell's fiber is the input elements that it combines, in row-major order of the reduced axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FiberPlan {
    /// The row-major loops over the kept axes, with the input's and the output's strides.
    pub cells: Loops<2>,
    /// The row-major loops over the reduced axes, with the input's strides.
    pub fiber: Loops<1>,
    /// The offsets of the input's and the output's first elements.
    pub origins: [usize; 2],
}

impl FiberPlan {
    /// The plan that reduces `input` over `axes`, given in any order. The output's shape either lacks
    /// those axes or has extent 1 on them.
    ///
    /// # Errors
    /// If there is no such axis, one is named twice, or the output has another shape.
    #[inline]
    pub fn new(input: &Layout, axes: &[usize], output: &Layout) -> Result<Self> {
        let reduced = input.shape.marks(axes)?;
        let refuse = || Error::Reduced {
            input: input.shape.to_vec(),
            axes: axes.to_vec(),
            output: output.shape.to_vec(),
        };
        let keeps_axes = output.shape.rank() == input.shape.rank();
        let mut targets = output.shape.iter().zip(&output.strides);
        let mut plan =
            Self { cells: Loops::new(), fiber: Loops::new(), origins: [input.offset, output.offset] };
        for ((&extent, &stride), &reduced) in input.shape.iter().zip(&input.strides).zip(&reduced) {
            if reduced {
                plan.fiber.push(Loop { extent, strides: [stride] });
                if keeps_axes && targets.next().is_none_or(|(&kept, _)| kept != 1) {
                    return Err(refuse());
                }
            } else {
                let (_, &target) = targets.next().filter(|&(&kept, _)| kept == extent).ok_or_else(refuse)?;
                plan.cells.push(Loop { extent, strides: [stride, target] });
            }
        }
        if targets.next().is_some() { Err(refuse()) } else { Ok(plan) }
    }

    /// The output offset of cell number `cell`.
    pub fn target_of(&self, cell: usize) -> usize {
        self.origins[1].wrapping_add_signed(self.cells.at(cell)[1])
    }

    /// The input offsets of the fiber of cell number `cell`, in order.
    pub fn fiber_of(&self, cell: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let first = self.origins[0].wrapping_add_signed(self.cells.at(cell)[0]);
        self.fiber.offsets(0).map(move |[offset]| first.wrapping_add_signed(offset))
    }
}
