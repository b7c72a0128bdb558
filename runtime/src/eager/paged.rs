//! Arrays that are trees of pages.
//!
//! A few writes to a large array that is shared, or uniform, make it a tree instead of copying it. That
//! keeps a taped history cheap and a gradient sparse. Indexed reads and writes, sums of two trees and
//! reductions then go page by page; anything else makes the array dense once.

use abaca_kernels::{Reducer, View};
use abaca_program::{ArrayType, List, Primitive, Program, Reduction, Type};
use abaca_scalar::with_element;
use abaca_shape::{Axes, Bounds, Layout, Shape};
use abaca_storage::{History, PAGE_BYTES, Piece, Tree};

use super::planned;
use crate::reference::{Elements, indices, position, source};
use crate::{Array, Result};

/// Pages pay off for an array of at least this many bytes, of which at most one part in so many is touched.
const LEAST_BYTES: usize = 1 << 18;
const LEAST_SPARSITY: usize = 8;

/// The rows that a gather or scatter reaches: contiguous runs, if it indexes the leading axes.
struct Rows {
    /// The number of elements in each.
    len: usize,
    /// The shape of the indices.
    picks: Axes,
}

impl Rows {
    /// The rows of `x` that `picked` has, if they are few.
    fn few(x: &ArrayType, picked: &Shape, axis: usize, indexed: usize) -> Option<Self> {
        if x.bytes() < LEAST_BYTES || x.shape[..axis].iter().any(|&extent| extent != 1) {
            return None;
        }
        let row = &x.shape[axis + indexed..];
        let (len, picks): (usize, Axes) =
            (row.iter().product(), picked[axis..picked.rank() - row.len()].into());
        let touched = picks.iter().product::<usize>().saturating_mul(PAGE_BYTES.max(len * x.dtype.size()));
        (touched <= x.bytes() / LEAST_SPARSITY).then_some(Self { len, picks })
    }

    /// The row that each pick names, unless it is dropped.
    fn resolve(&self, extents: &[usize], at: &[Array], bounds: Bounds) -> Result<Vec<Option<usize>>> {
        let (extents, at) = (&extents[..at.len()], at.iter().map(Elements::new).collect::<Result<Vec<_>>>()?);
        indices(&self.picks)
            .map(|pick| Ok(source(extents, 0, &at, bounds, &pick)?.map(|cell| position(extents, &cell))))
            .collect()
    }

    /// A dense array of some rows of a tree, with zeros for those that are missing.
    fn read(&self, tree: &Tree, rows: impl ExactSizeIterator<Item = Option<usize>>) -> Result<Array> {
        let mut result = Array::allocate(tree.dtype(), Shape::new(&[rows.len(), self.len])?)?;
        for (bytes, row) in result.fresh().2.chunks_exact_mut(self.len * tree.dtype().size()).zip(rows) {
            match row {
                Some(row) => tree.read(row * self.len, bytes)?,
                None => bytes.fill(0),
            }
        }
        Ok(result)
    }
}

/// Whether running a program eagerly may leave a tree, which a plan would make dense.
pub fn makes_trees(program: &Program) -> bool {
    program.equations().iter().any(|equation| match (&equation.primitive, &equation.operands[..]) {
        (&Primitive::Scatter { axis, .. }, &[x, updates, ref at @ ..]) => {
            match (program.type_of(x), program.type_of(updates)) {
                (Type::Array(x), Type::Array(updates)) => {
                    Rows::few(&x, &updates.shape, axis, at.len()).is_some()
                }
                _ => false,
            }
        }
        _ => false,
    })
}

/// The tree that holds just this array, in row-major order.
#[inline]
fn whole_tree(x: &Array) -> Option<&Tree> {
    x.tree().filter(|tree| tree.len() == x.shape().count() && x.layout().is_contiguous())
}

/// The result of a primitive, if it is best computed page by page.
#[inline]
pub(super) fn compute(primitive: &Primitive, operands: &mut List<Array>) -> Result<Option<Array>> {
    if let &Primitive::Scatter { axis, bounds, combine } = primitive {
        operands[0].settle();
        let on_rows = Primitive::Scatter { axis: 0, bounds: Bounds::Drop, combine };
        return scatter(&on_rows, operands, axis, bounds);
    }
    let Some((x, tree)) = operands.first().and_then(|x| Some((x, x.tree()?))) else { return Ok(None) };
    let types: List<Type> = operands.iter().map(|operand| operand.ty().into()).collect();
    let Some(Type::Array(ty)) = primitive.infer(&types)?.pop() else { return Ok(None) };
    let result = match (primitive, whole_tree(x)) {
        (Primitive::Slice(runs), _) if ty.shape.count() <= tree.len() / LEAST_SPARSITY => {
            read_view(tree, &x.layout().slice(runs)?)?
        }
        (&Primitive::Gather { axis, bounds }, Some(tree)) => {
            let Some(rows) = Rows::few(&x.ty(), &ty.shape, axis, operands.len() - 1) else { return Ok(None) };
            rows.read(tree, rows.resolve(&x.shape()[axis..], &operands[1..], bounds)?.into_iter())?
        }
        (Primitive::Reduce { reduction: reduction @ Reduction::Fold(_), axes }, Some(tree)) => {
            let reducer = Reducer::new(crate::kernel::kernel_reduction(*reduction))
                .over(&axes.iter().map(|&axis| axis as isize).collect::<Vec<_>>());
            let view = View::tree(tree, x.shape())?;
            with_element!(ty.dtype, T => Array::from_vec(reducer.to_vec::<T>(&view)?, ty.shape.clone())?)
        }
        _ => return Ok(None),
    };
    Ok(Some(result.view(Layout::contiguous(ty.shape))))
}

fn read_view(tree: &Tree, layout: &Layout) -> Result<Array> {
    let (mut result, mut loops) = (Array::allocate(tree.dtype(), layout.shape().clone())?, layout.loops());
    let run = if loops.inner().strides == [1] { loops.pop().extent } else { 1 };
    for (bytes, [offset]) in
        result.fresh().2.chunks_exact_mut(run.max(1) * tree.dtype().size()).zip(loops.offsets(0))
    {
        tree.read(layout.offset().wrapping_add_signed(offset), bytes)?;
    }
    Ok(result)
}

/// Copies out the rows that are touched, scatters into those with the kernel, and replays them as a history.
fn scatter(
    on_rows: &Primitive,
    operands: &mut List<Array>,
    axis: usize,
    bounds: Bounds,
) -> Result<Option<Array>> {
    let [x, updates, at @ ..] = &operands[..] else { return Ok(None) };
    let Some(rows) = Rows::few(&x.ty(), updates.shape(), axis, at.len()).filter(|_| !x.is_reusable()) else {
        return Ok(None);
    };
    let Some(tree) = x.as_tree()? else { return Ok(None) };
    let picked = rows.resolve(&x.shape()[axis..], at, bounds)?;
    let mut touched: Vec<_> = picked.iter().flatten().copied().collect();
    touched.sort_unstable();
    touched.dedup();
    let slots: Vec<i64> = picked
        .iter()
        .map(|row| row.and_then(|row| touched.binary_search(&row).ok()).map_or(-1, |slot| slot as i64))
        .collect();
    let updates = super::moves::reshape(updates, &Shape::new(&[slots.len(), rows.len])?)?;
    let (shape, slots) = (x.shape().clone(), Array::from_vec(slots, Shape::new(&[picked.len()])?)?);
    let written =
        planned::scatter(on_rows, rows.read(&tree, touched.iter().copied().map(Some))?, &[&updates, &slots])?;
    // Pages that only the operand shared can now be written in place.
    operands.truncate(0);
    let (row_bytes, mut history) = (rows.len * tree.dtype().size(), History::after(tree));
    for (bytes, row) in written.bytes()?.chunks_exact(row_bytes).zip(touched) {
        history.write_run(row * rows.len, bytes)?;
    }
    Array::from_tree(history.into_tree()?, shape).map(Some)
}

/// The sum of two trees of one shape, which costs the pages that both have.
#[inline]
pub(super) fn add(x: &Array, y: &Array) -> Result<Option<Array>> {
    match whole_tree(x).zip(whole_tree(y)) {
        Some((left, right)) if x.shape() == y.shape() && left.geometry() == right.geometry() => {
            Array::from_tree(left.add(right)?, x.shape().clone()).map(Some)
        }
        _ => Ok(None),
    }
}

/// The positions along the first axis where an array is not all zeros. A tree's empty pages are skipped.
pub fn touched_rows(x: &Array) -> Result<Vec<usize>> {
    let (len, size) = (x.shape().iter().skip(1).product::<usize>(), x.dtype().size());
    let tree = match x.as_tree()? {
        Some(tree) => tree,
        None => Tree::borrow(x.dtype(), x.clone().into_buffer()?.into(), 0..x.shape().count())?,
    };
    let is_zero = |element: &[u8]| {
        element
            .iter()
            .rev()
            .enumerate()
            .all(|(i, &byte)| byte == 0 || (i == 0 && byte == 0x80 && x.dtype().is_float()))
    };
    let mut rows = Vec::new();
    for (elements, piece) in tree.pieces() {
        match piece {
            Piece::Uniform(value) if !value.to::<bool>() => {}
            Piece::Uniform(_) => rows.extend(elements.start / len..elements.end.div_ceil(len)),
            Piece::Dense(bytes) => {
                for (at, _) in elements.zip(bytes.chunks_exact(size)).filter(|(_, element)| !is_zero(element))
                {
                    rows.extend(Some(at / len).filter(|row| rows.last() != Some(row)));
                }
            }
        }
    }
    rows.dedup();
    Ok(rows)
}
