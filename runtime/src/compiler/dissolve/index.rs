//! Gathers and scatters. Constant indices pick among values, and others address memory.

use abaca_loops::{Address, Outside, Position, Value};
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Layout};
use smallvec::SmallVec;

use super::{Array, Dissolver, at};
use crate::compiler::graph::{NodeId, View};
use crate::compiler::lower::select;

/// The cell that one tuple of indices names, in elements from that of zeros.
struct Pick {
    offset: isize,
    terms: SmallVec<[(Position, isize); 2]>,
    /// Whether the indices are in range, where they are dropped otherwise. Then they have been clamped.
    is_inside: Value,
}

impl Pick {
    fn address(&self, start: &Address, offset: isize, dtype: DType) -> Address {
        let step = |address: Address, &(position, stride): &(Position, isize)| {
            address.stepped(position, stride * dtype.size() as isize)
        };
        self.terms.iter().fold(at(start, offset + self.offset, dtype), step)
    }
}

impl Dissolver<'_> {
    /// Each tuple of indices into the axes of `table` before its last `after`.
    fn picks(&mut self, table: &Layout, indices: &[View], bounds: Bounds, after: usize) -> Option<Vec<Pick>> {
        let first = table.shape().rank() - after - indices.len();
        let indices = indices.iter().map(|view| self.elements(view)).collect::<Option<Vec<_>>>()?;
        let pick = |number: usize| {
            let mut pick =
                Pick { offset: 0, terms: SmallVec::new(), is_inside: self.b.constant(true.into()) };
            for (axis, index) in (first..).zip(indices.iter().map(|index| index[number])) {
                let (extent, stride) = (table.shape()[axis], table.strides()[axis]);
                if bounds == Bounds::Drop {
                    // A negative index is a large one when it is unsigned.
                    let (index, extent) = (
                        self.b.apply(Op::Convert(DType::U64), &[index]),
                        self.b.constant((extent as u64).into()),
                    );
                    let is_inside = self.b.apply(Op::Lt, &[index, extent]);
                    pick.is_inside = self.b.apply(Op::And, &[pick.is_inside, is_inside]);
                }
                let outside = match bounds {
                    Bounds::Check => Outside::WrapsOrFails,
                    Bounds::Strict => Outside::Fails,
                    Bounds::Clamp | Bounds::Drop => Outside::Clamps,
                };
                match self.b.known(index).and_then(|index| outside.position(index, extent).ok()) {
                    Some(position) => pick.offset += position as isize * stride,
                    None => pick.terms.push((self.b.position(index, extent, outside), stride)),
                }
            }
            pick
        };
        Some((0..indices.first().map_or(1, Vec::len)).map(pick).collect())
    }

    pub(super) fn gather(&mut self, id: NodeId, bounds: Bounds, after: usize) -> Option<Vec<Value>> {
        let node = &self.graph.nodes[id];
        let (table, indices) = node.operands.split_first()?;
        (table.layout.shape().count() > 0).then_some(())?;
        let picks = self.picks(&table.layout, indices, bounds, after)?;
        let elements =
            self.array(table.node).elements.filter(|_| picks.iter().all(|pick| pick.terms.is_empty()));
        let start = if elements.is_none() { Some(self.start(table.node)?) } else { None };
        let zero = self.b.constant(Scalar::zero(node.dtype));
        let element = |(offset, pick): (isize, &Pick)| {
            let value = match (&elements, &start) {
                (Some(elements), _) => elements[(offset + pick.offset) as usize],
                (None, start) => self.b.load(node.dtype, &pick.address(start.as_ref()?, offset, node.dtype)),
            };
            Some(self.b.apply(Op::Select, &[pick.is_inside, value, zero]))
        };
        cells(&table.layout, &picks, indices.len(), after)?.into_iter().map(element).collect()
    }

    pub(super) fn scatter(
        &mut self,
        id: NodeId,
        bounds: Bounds,
        after: usize,
        combine: Option<Monoid>,
    ) -> Option<Array> {
        let node = &self.graph.nodes[id];
        let ([target, updates], indices) = node.operands.split_first_chunk()?;
        let layout = Layout::contiguous(node.shape.clone());
        let (picks, updates) = (self.picks(&layout, indices, bounds, after)?, self.elements(updates)?);
        let cells = cells(&layout, &picks, indices.len(), after)?;
        // Sums of `f32` are kept in `f64`. One addition gives the same bits in either.
        let is_widened = combine == Some(Monoid::Sum) && node.dtype == DType::F32 && picks.len() > 1;
        let dtype = if is_widened { DType::F64 } else { node.dtype };
        let combined = |this: &mut Self, old: Value, pick: &Pick, update: Value| {
            let update = this.b.apply(Op::Convert(dtype), &[update]);
            let new = combine.map_or(update, |monoid| this.b.apply(monoid.op(), &[old, update]));
            this.b.apply(Op::Select, &[pick.is_inside, new, old])
        };
        let converted = |this: &mut Self, values: Vec<Value>, to: DType| -> Vec<Value> {
            values.into_iter().map(|value| this.b.apply(Op::Convert(to), &[value])).collect()
        };
        let is_direct = picks.iter().all(|pick| pick.terms.is_empty())
            && self.sizes.fits(node)
            && self.writable(target).is_none();
        let memory = if is_direct || is_widened {
            let elements = self.elements(target)?;
            let mut elements = converted(self, elements, dtype);
            if is_direct {
                for (&(offset, pick), &update) in cells.iter().zip(&updates) {
                    let cell = &mut elements[(offset + pick.offset) as usize];
                    *cell = combined(self, *cell, pick, update);
                }
                return Some(converted(self, elements, node.dtype).into());
            }
            self.new_table(dtype, &elements)
        } else {
            self.table_of(target)?
        };
        // Without outer axes each pick's cells are neighbours, and are all read before any is written.
        for row in cells.iter().zip(&updates).collect::<Vec<_>>().chunk_by(|a, b| std::ptr::eq(a.0.1, b.0.1))
        {
            let addresses: Vec<_> =
                row.iter().map(|((offset, pick), _)| pick.address(&memory.start, *offset, dtype)).collect();
            let update = |(((_, pick), update), address): (&(&(isize, &Pick), &Value), &Address)| {
                let old = self.b.load(dtype, address);
                combined(self, old, pick, **update)
            };
            let values: Vec<_> = row.iter().zip(&addresses).map(update).collect();
            addresses.iter().zip(values).for_each(|(address, value)| self.b.store(address, value));
        }
        if !is_widened {
            return Some(memory.into());
        }
        let sums = (0..node.shape.count() as isize)
            .map(|offset| self.b.load(dtype, &at(&memory.start, offset, dtype)))
            .collect();
        Some(converted(self, sums, node.dtype).into())
    }
}

/// For each element of a gather's result, its offset in the table but for the indices, and its pick.
fn cells<'p>(
    table: &Layout,
    picks: &'p [Pick],
    indexed: usize,
    after: usize,
) -> Option<Vec<(isize, &'p Pick)>> {
    let rank = table.shape().rank();
    let [outer, inner] = [0..rank - after - indexed, rank - after..rank]
        .map(|axes| select(table, &axes.collect::<Axes>()).ok());
    let (outer, inner) = (
        outer?,
        inner?.offsets().map(|offset| offset as isize - table.offset() as isize).collect::<Vec<_>>(),
    );
    let picked = outer.offsets().flat_map(|outer| picks.iter().map(move |pick| (outer as isize, pick)));
    Some(picked.flat_map(|(outer, pick)| inner.iter().map(move |inner| (outer + inner, pick))).collect())
}
