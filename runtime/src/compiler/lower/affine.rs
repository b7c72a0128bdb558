//! Indices that are known to step evenly, as those of `u.at[1:-1].add(d)` do. They are layouts, and need no indexing.

use abaca_program::{ArrayType, Emit, Padding};
use abaca_scalar::{Monoid, Scalar};
use abaca_shape::{Layout, Shape};

use super::Lowering;
use super::arrays::frame;
use super::parts::Part;
use crate::Result;
use crate::compiler::graph::{Kind, NodeId, View};

impl Lowering<'_> {
    /// The first element of a node of integers and what each next one adds, if that is known.
    fn progression(&self, id: NodeId) -> Option<(i64, i64)> {
        let node = &self.graph.nodes[id];
        let value = |number: Scalar| {
            if number.dtype().is_signed() { Some(number.to()) } else { number.word().try_into().ok() }
        };
        match node.kind {
            _ if self.counters.contains(&id) => Some((0, 1)),
            Kind::Literal(number) => Some((value(number)?, 0)),
            Kind::Constant(index) => {
                let array = &self.graph.constants[index];
                let at = |position: usize| value(array.element_at(array.layout().offset() + position).ok()?);
                let (first, count) = (at(0)?, node.shape.count());
                let step = at(1.min(count - 1))?.checked_sub(first)?;
                let fits = |position: usize| {
                    at(position).and_then(|next| next.checked_sub(at(position - 1)?)) == Some(step)
                };
                (2..count).all(fits).then_some((first, step))
            }
            _ => None,
        }
    }

    /// A gather of this shape, which is not empty, as a layout of its table, if each index steps evenly and stays in range.
    pub(super) fn strided(
        &self,
        table: &Layout,
        indices: &[View],
        axis: usize,
        shape: &Shape,
    ) -> Option<Layout> {
        let (before, after) = (&table.strides()[..axis], &table.strides()[axis + indices.len()..]);
        let picks = Shape::new(&shape[axis..shape.rank() - after.len()]).ok()?;
        let (mut offset, mut strides) = (table.offset(), vec![0; picks.rank()]);
        for (index, axis) in indices.iter().zip(axis..) {
            let ((first, rise), index) =
                (self.progression(index.node)?, index.layout.broadcast(&picks).ok()?);
            let position = |offset: usize| {
                let position = first.checked_add(rise.checked_mul(offset as i64)?)?;
                usize::try_from(position).ok().filter(|&position| position < table.shape()[axis])
            };
            let (span, step) = (index.span(), table.strides()[axis]);
            position(span.start).and(position(span.end - 1))?;
            offset = offset.wrapping_add_signed(position(index.offset())? as isize * step);
            for ((stride, own), _) in
                strides.iter_mut().zip(index.strides()).zip(picks.iter()).filter(|(_, extent)| **extent > 1)
            {
                *stride += own * rise as isize * step;
            }
        }
        Layout::new(shape.clone(), &[before, &strides, after].concat(), offset).ok()
    }

    /// A scatter as an assembly of the new elements and the old ones around them, if it changes a box that is most of its
    /// target. A smaller part is quicker in place.
    pub(super) fn boxed(
        &mut self,
        operands: &[View],
        axis: usize,
        combine: Option<Monoid>,
        result: &ArrayType,
    ) -> Result<Option<View>> {
        let ([x, updates, indices @ ..], ArrayType { dtype, shape }) = (operands, result) else {
            return Ok(None);
        };
        let is_most = updates.layout.shape().count() >= shape.count().div_ceil(2)
            && combine.is_none_or(|monoid| monoid.op().result(&[*dtype; 2]).is_some());
        let cells = is_most
            .then(|| self.strided(&Layout::contiguous(shape.clone()), indices, axis, updates.layout.shape()));
        let Some(part) =
            cells.flatten().filter(Layout::has_no_overlap).and_then(|cells| Part::of(&cells, shape))
        else {
            return Ok(None);
        };
        let padding = |axis: usize| Padding {
            low: part.starts[axis],
            high: shape[axis] - part.starts[axis] - part.lens[axis],
            interior: 0,
        };
        let (borders, runs) = frame(shape, &part.lens, &(0..shape.rank()).map(padding).collect::<Vec<_>>());
        let old = |runs: &[_]| Ok::<_, crate::Error>(View { node: x.node, layout: x.layout.slice(runs)? });
        let mut new = View { node: updates.node, layout: part.upright(&updates.layout)? };
        // A sum of two is the same whether or not it is first rounded to a wider type.
        if let Some(monoid) = combine {
            new = self.map(monoid.op(), &[&old(&runs)?, &new])?;
        }
        let borders = borders.into_iter().map(|border| Ok((old(&border)?, border)));
        self.assembled(borders.chain([Ok((new, runs))]).collect::<Result<_>>()?, result).map(Some)
    }
}
