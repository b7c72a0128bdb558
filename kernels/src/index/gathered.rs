//! A scatter whose updates are rows of a table, as in `segment_sum(take(table, words), bags)`.

use abaca_scalar::Monoid;
use abaca_shape::{Bounds, Layout, Shape};
use abaca_storage::Buffer;

use super::line::Line;
use super::{Gather, Scatter};
use crate::{Bases, Error, Kernel, Operand, Result};

/// A [`Gather`] along the first axis, and a [`Scatter`] of its result along the first axis, with their bits and their errors.
///
/// The inputs are the table, the scatter's indices and the gather's. Rows are read where they lie. Only if one of the gather's
/// indices is negative or out of range are they copied first.
#[derive(Debug)]
pub struct GatherScatter {
    inputs: [Operand; 3],
    direct: Scatter,
    gather: Gather,
    scatter: Scatter,
}

impl GatherScatter {
    /// Whether it takes a table and the gather's indices that lie so.
    pub fn takes(table: &Operand, sources: &Operand) -> bool {
        let is_line =
            sources.shape().rank() == 1 && sources.layout.contiguous_count().is_some_and(|len| len > 1);
        is_line
            && sources.dtype.size() >= 4
            && table.layout.strides().first().is_some_and(|&stride| stride > 0)
    }

    /// `bounds` are the gather's and then the scatter's.
    ///
    /// # Errors
    /// As for the two kernels, or unless it [`takes`](Self::takes) the operands.
    pub fn new(
        inputs: [Operand; 3],
        bounds: [Bounds; 2],
        combine: Option<Monoid>,
        target: Operand,
    ) -> Result<Self> {
        let [table, indices, sources] = &inputs;
        if !Self::takes(table, sources) || indices.shape() != sources.shape() {
            return Err(Error::operands("scatter", "the rows' indices are not one contiguous line"));
        }
        let shape = Shape::new(&[&sources.shape()[..], &table.shape()[1..]].concat())?;
        let rows = Operand::contiguous(table.dtype, shape.clone());
        let gather = Gather::new(table.clone(), std::slice::from_ref(sources), 0, bounds[0], rows.clone())?;
        let scatter = |updates| {
            Scatter::new(updates, std::slice::from_ref(indices), 0, bounds[1], combine, target.clone())
        };
        // Pick `i` of these updates is row `i` of the table, and `direct` is given each pick's source in place of its number.
        let layout = Layout::new(shape, table.layout.strides(), table.layout.offset())?;
        let direct = scatter(Operand { dtype: table.dtype, layout })?;
        Ok(Self { scatter: scatter(rows)?, inputs, direct, gather })
    }
}

// SAFETY: `direct` reads only the rows that were found to be in the table, and the others are kernels of these operands.
unsafe impl Kernel for GatherScatter {
    fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    fn outputs(&self) -> &[Operand] {
        self.scatter.outputs()
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let [table, indices, sources, target] = [0, 1, 2, 3].map(|operand| bases.get::<u8>(operand));
        let (Operand { dtype, layout }, extent) = (&self.inputs[2], self.inputs[0].shape()[0]);
        // SAFETY: the sources are contiguous, and each kernel is given its own operands, of which the rows are new.
        unsafe {
            let bytes = sources.add(layout.offset() * dtype.size());
            let line = Line::new(
                std::slice::from_raw_parts(bytes, layout.shape()[0] * dtype.size()),
                dtype.size(),
                extent,
            );
            if line.span().is_some() {
                return self.direct.run_from(Bases(&[table, indices, target]), Some(line));
            }
            let mut rows = Buffer::new(self.gather.outputs()[0].bytes())?;
            let rows = rows.bytes_mut().as_mut_ptr();
            self.gather.run(Bases(&[table, sources, rows]))?;
            self.scatter.run(Bases(&[rows, indices, target]))
        }
    }
}
