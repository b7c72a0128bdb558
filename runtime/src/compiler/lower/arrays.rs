//! Concatenations, pads and indexing.

use abaca_kernels::GatherScatter;
use abaca_program::{ArrayType, Emit, Padding, Primitive};
use abaca_scalar::Op;
use abaca_scalar::lanes::MAX_LANES;
use abaca_shape::{Axes, Bounds, Layout, Run, Shape, Strides};
use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::order::{extents, select, stored_as};
use crate::compiler::graph::{Kind, Node, NodeId, View};
use crate::{Array, Result};

/// An array of this size is worth blocks, and rows of this size are worth an index each.
const SHIFTED_BYTES: (usize, usize) = (64 << 10, 256);

/// To weave more columns than this takes longer than to copy them one by one, and fewer elements are not worth a loop.
const WOVEN_COLUMNS: usize = 6;
const WOVEN_ELEMENTS: usize = 1024;

type Runs = SmallVec<[Run; 4]>;
/// Some elements, and their place in an assembly.
pub(super) type Piece = (View, Runs);

pub(super) fn everything(shape: &Shape) -> Runs {
    shape.iter().map(|&extent| Run::all(extent)).collect()
}

/// The borders of a padded array of this shape, and the place of what they surround.
pub(super) fn frame(shape: &Shape, inner: &[usize], paddings: &[Padding]) -> (Vec<Runs>, Runs) {
    // Each axis adds its borders, within the part that the axes before it left.
    let (mut rest, mut borders) = (everything(shape), Vec::new());
    for (axis, padding) in paddings.iter().enumerate() {
        let ends =
            [Run::all(padding.low), Run { start: shape[axis] - padding.high, len: padding.high, step: 1 }];
        let spread = padding.interior > 0 && inner[axis] > 1;
        for run in if spread { smallvec![Run::all(shape[axis])] } else { SmallVec::from_buf(ends) } {
            let mut border = rest.clone();
            border[axis] = run;
            borders.push(border);
        }
        let step = if spread { padding.interior as isize + 1 } else { 1 };
        rest[axis] = Run { start: padding.low, len: inner[axis], step };
    }
    (borders, rest)
}

/// The pieces of a padded array of this shape.
pub(super) fn padded(x: &View, fill: &View, paddings: &[Padding], shape: &Shape) -> Result<Vec<Piece>> {
    let filled = |runs: Runs| {
        let shape = Shape::new(&runs.iter().map(|run| run.len).collect::<Axes>())?;
        Ok((View { node: fill.node, layout: fill.layout.broadcast(&shape)? }, runs))
    };
    if x.layout.shape().count() == 0 {
        return Ok(vec![filled(everything(shape))?]);
    }
    let (borders, rest) = frame(shape, x.layout.shape(), paddings);
    borders.into_iter().map(filled).chain([Ok((x.clone(), rest))]).collect()
}

impl Lowering<'_> {
    pub(super) fn joined(&mut self, operands: &[View], axis: usize, result: &ArrayType) -> Result<View> {
        let mut start = 0;
        let piece = |view: &View| {
            let (mut runs, len) = (everything(&result.shape), view.layout.shape()[axis]);
            runs[axis] = Run { start, len, step: 1 };
            start += len;
            (view.clone(), runs)
        };
        let pieces = operands.iter().map(piece).collect();
        let joined = self.assembled(pieces, result)?;
        self.note_roll(&joined, operands, axis);
        Ok(joined)
    }

    pub(super) fn assembled(&mut self, mut pieces: Vec<Piece>, ty: &ArrayType) -> Result<View> {
        pieces.retain(|(view, _)| view.layout.shape().count() > 0);
        if pieces.len() == 1 {
            return Ok(pieces.swap_remove(0).0);
        }
        if let Some(shifted) = self.shifted(&pieces, ty)? {
            return Ok(shifted);
        }
        let assembly = self.copied_pieces(pieces, ty)?;
        Ok(View { node: self.woven(assembly.node)?.unwrap_or(assembly.node), ..assembly })
    }

    /// An assembly, and never what stands for one.
    pub(super) fn copied_pieces(
        &mut self,
        mut pieces: Vec<Piece>,
        ArrayType { dtype, shape }: &ArrayType,
    ) -> Result<View> {
        pieces.retain(|(view, _)| view.layout.shape().count() > 0);
        // An axis along which every piece only repeats itself is not stored.
        let varies = |&axis: &usize| {
            let moves = |(view, runs): &(View, Runs)| {
                runs[axis].len < shape[axis] || view.layout.strides()[axis] != 0
            };
            shape[axis] > 1 && pieces.iter().any(moves)
        };
        let axes: Axes = (0..shape.rank()).filter(varies).collect();
        let whole = stored_as(shape, &axes)?;
        let operands =
            pieces.iter().map(|(view, _)| Ok(View { node: view.node, layout: select(&view.layout, &axes)? }));
        let parts =
            pieces.iter().map(|(_, runs)| select(&whole.slice(runs)?, &axes)).collect::<Result<_>>()?;
        let node = self.node(
            Kind::Assemble(parts),
            operands.collect::<Result<_>>()?,
            *dtype,
            extents(shape, &axes)?,
        )?;
        Ok(View { node, layout: whole })
    }

    /// An assembly of a few narrow columns, as a map that selects among them. Machine code does that with permutations, and
    /// joins it to the maps that read it.
    fn woven(&mut self, id: NodeId) -> Result<Option<NodeId>> {
        let Node { kind: Kind::Assemble(parts), operands, dtype, shape, .. } = self.graph.nodes[id].clone()
        else {
            return Ok(None);
        };
        let is_cut = |&axis: &usize| parts.iter().any(|part| part.shape()[axis] < shape[axis]);
        let axes: Axes = (0..shape.rank()).filter(is_cut).collect();
        let row = axes.first().map_or(usize::MAX, |&first| shape[first..].iter().product());
        if row > MAX_LANES
            || shape.count() < WOVEN_ELEMENTS
            || !abaca_loops::allows_machine_code().map_err(abaca_kernels::Error::from)?
        {
            return Ok(None);
        }
        // What is at each offset of a row, repeated along the axes that are cut. Later pieces overwrite earlier ones.
        let mut sources = vec![None; row];
        for (part, view) in parts.iter().zip(&operands) {
            let mut strides = Strides::from(view.layout.strides());
            axes.iter().for_each(|&axis| strides[axis] = 0);
            for (to, from) in select(part, &axes)?.offsets().zip(select(&view.layout, &axes)?.offsets()) {
                sources[to] =
                    Some(View { node: view.node, layout: Layout::new(shape.clone(), &strides, from)? });
            }
        }
        // Each source, and its columns as bits.
        let mut columns = Vec::<(View, u16)>::new();
        let count = sources.iter().flatten().count();
        for (column, source) in sources.into_iter().flatten().enumerate() {
            match columns.iter_mut().find(|known| known.0 == source) {
                Some(known) => known.1 |= 1 << column,
                None => columns.push((source, 1 << column)),
            }
        }
        if columns.len() > WOVEN_COLUMNS {
            return Ok(None);
        }
        let mut result = columns[0].0.clone();
        for (source, bits) in columns.into_iter().skip(1) {
            let mask = View { node: self.mask(bits, count)?, layout: stored_as(&shape, &axes)? };
            let node =
                self.node(Kind::Map(Op::Select), smallvec![mask, source, result], dtype, shape.clone())?;
            result = self.graph.whole(node);
        }
        let is_map = result.node > id;
        self.woven.extend(is_map.then_some((result.node, id)));
        Ok(is_map.then_some(result.node))
    }

    /// The first `len` of these bits, as booleans.
    fn mask(&mut self, bits: u16, len: usize) -> Result<NodeId> {
        if let Some(&known) = self.masks.get(&(bits, len)) {
            return Ok(known);
        }
        let mask = Array::from_vec((0..len).map(|bit| bits >> bit & 1 == 1).collect(), Shape::new(&[len])?)?;
        let node = self.constant(mask)?;
        Ok(*self.masks.entry((bits, len)).or_insert(node))
    }

    /// A roll or a pad with zeros along the first axis, as a gather of rows, which blocks can share out.
    fn shifted(&mut self, pieces: &[(View, Runs)], result: &ArrayType) -> Result<Option<View>> {
        let (shape, zero) = (&result.shape, Some(abaca_scalar::Scalar::zero(result.dtype)));
        let (source, row) = (pieces[pieces.len() - 1].0.node, shape.count() / shape[0]);
        let (last, node) = (&pieces[pieces.len() - 1].0, &self.graph.nodes[source]);
        // A map that is padded writes its result in place.
        let (count, is_computed) = (
            node.shape.count(),
            node.is_elementwise() && node.scope == self.scope && self.graph.is_whole(last),
        );
        if is_computed
            || result.bytes() < SHIFTED_BYTES.0
            || row * result.dtype.size() < SHIFTED_BYTES.1
            || !count.is_multiple_of(row)
        {
            return Ok(None);
        }
        let mut rows = vec![-1i64; shape[0]];
        for (view, runs) in pieces.iter().filter(|(view, _)| self.graph.literal(view) != zero) {
            let (step, first) = (view.layout.strides()[0], view.layout.offset());
            let one = select(&view.layout, &(1..shape.rank()).collect::<Axes>())?;
            let is_rows = one.is_contiguous()
                && **one.shape() == shape[1..]
                && first.is_multiple_of(row)
                && (runs[0].len == 1 || step % row as isize == 0);
            if view.node != source || !is_rows {
                return Ok(None);
            }
            for i in 0..runs[0].len {
                rows[runs[0].start + i * runs[0].step as usize] =
                    (first.wrapping_add_signed(step.wrapping_mul(i as isize)) / row) as i64;
            }
        }
        let rows = self.constant(Array::from_vec(rows, Shape::new(&shape[..1])?)?)?;
        let table = View {
            node: source,
            layout: Layout::contiguous(Shape::new(&[&[count / row], &shape[1..]].concat())?),
        };
        self.indexed(
            &Primitive::Gather { axis: 0, bounds: Bounds::Drop },
            &[table, self.graph.whole(rows)],
            result,
        )
        .map(Some)
    }

    /// The primitives that work along an axis, or through indices.
    pub(super) fn indexed(
        &mut self,
        primitive: &Primitive,
        operands: &[View],
        result: &ArrayType,
    ) -> Result<View> {
        let rank = operands[0].layout.shape().rank();
        let (kind, arrays) = match *primitive {
            Primitive::Cumulative { monoid, axis } => (Kind::Cumulative(monoid, rank - axis - 1), 1),
            Primitive::Sort(axis) => (Kind::Sort(rank - axis - 1), 1),
            Primitive::Argsort(axis) => (Kind::Argsort(rank - axis - 1), operands.len()),
            Primitive::Matrix(op) => (Kind::Matrix(op), operands.len()),
            Primitive::Gather { axis, bounds } => {
                (Kind::Gather(bounds, rank - axis - (operands.len() - 1)), 1)
            }
            Primitive::Scatter { axis, bounds, combine } => {
                (Kind::Scatter(bounds, rank - axis - (operands.len() - 2), combine), 2)
            }
            _ => unreachable!("{} is lowered elsewhere", primitive.name()),
        };
        let mut operands: SmallVec<[View; 2]> = operands.into();
        // A scatter adds whole vectors only if the rows of its updates are contiguous.
        if matches!(kind, Kind::Scatter(_, 1.., _))
            && let Some(reordered) = self.reordered(&operands[1])?
        {
            operands[1] = reordered;
        }
        let indices = &mut operands[arrays..];
        let shape =
            indices.iter().try_fold(Shape::scalar(), |shape, index| shape.broadcast(index.layout.shape()))?;
        for index in indices {
            index.layout = index.layout.broadcast(&shape)?;
        }
        let (kind, operands) = self.gathered_updates(&kind, &operands).unwrap_or((kind, operands));
        let whole = match *primitive {
            Primitive::Matrix(op) => op.with_vectors().map(Primitive::Matrix),
            _ => None,
        };
        let values = whole.map(|whole| self.first_column(&whole, &operands)).transpose()?;
        let node = self.node(kind, operands, result.dtype, result.shape.clone())?;
        // A derivative of the values needs the vectors, and then one factorisation serves for both.
        self.duplicates.extend(values.filter(|values| values.node < node).map(|values| (node, values)));
        Ok(self.graph.whole(node))
    }

    /// The node that reads a scatter's updates from their table, if they are many rows that are gathered from one.
    fn gathered_updates(&self, kind: &Kind, operands: &[View]) -> Option<(Kind, SmallVec<[View; 2]>)> {
        /// Fewer stay in the L1 cache.
        const LEAST_BYTES: usize = 32 << 10;
        let (&Kind::Scatter(bounds, after, combine), [target, updates, indices]) = (kind, operands) else {
            return None;
        };
        let rows = &self.graph.nodes[updates.node];
        let (&Kind::Gather(own, _), [table, sources]) = (&rows.kind, &rows.operands[..]) else { return None };
        let is_along_first = rows.kind == Kind::Gather(own, after)
            && [target, table].iter().all(|view| view.layout.shape().rank() == after + 1)
            && indices.layout.shape() == sources.layout.shape();
        // The table is now read later. One that is updated in place meanwhile would have to be copied.
        let source = &self.graph.nodes[table.node];
        let can_wait = matches!(source.kind, Kind::Argument(_) | Kind::Constant(_))
            && table.node != target.node
            || source.bytes() <= rows.bytes();
        let is_gain = rows.bytes() >= LEAST_BYTES && rows.scope == self.scope && can_wait;
        (is_gain
            && is_along_first
            && *updates == self.graph.whole(updates.node)
            && GatherScatter::takes(&self.graph.operand(table), &self.graph.operand(sources)))
        .then(|| {
            (
                Kind::GatherScatter([own, bounds], combine),
                [target, table, indices, sources].into_iter().cloned().collect(),
            )
        })
    }

    fn first_column(&mut self, factorisation: &Primitive, operands: &[View]) -> Result<View> {
        let packed = self.one(factorisation.clone(), &Vec::from_iter(operands))?;
        abaca_program::lower::algebra::columns(self, &packed, 0, 1)
    }
}
