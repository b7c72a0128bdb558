//! The running cotangent of each variable during a backward sweep.

use std::collections::BTreeMap;

use abaca_scalar::{Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Run};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arrays::sum;
use crate::lower::{SignedPadding, flip, pad, slice_indices};
use crate::{Atom, Builder, Emit, Result, Var};

/// A slice is scattered into the running sum, not padded to full size, if it is at most this share of
/// an array of at least [`SPARSE_FROM`] elements.
const SPARSE_SHARE: usize = 16;
const SPARSE_FROM: usize = 4096;

/// Cotangents of disjoint ranges along one axis. Joining them costs less than adding their pads.
struct Pieces {
    axis: usize,
    /// Each piece's end and cotangent, by its start.
    ranges: BTreeMap<usize, (usize, Atom)>,
}

/// The dual under construction, and what has been added up so far. A missing sum is zero.
pub(super) struct Cotangents {
    pub builder: Builder,
    sums: FxHashMap<Var, Atom>,
    pieces: FxHashMap<Var, Pieces>,
    /// Views of the number one, which need no multiplying by.
    ones: FxHashSet<Var>,
}

impl Cotangents {
    pub fn new(builder: Builder) -> Self {
        Self { builder, sums: FxHashMap::default(), pieces: FxHashMap::default(), ones: FxHashSet::default() }
    }

    pub fn is_one(&self, atom: Atom) -> bool {
        match atom {
            Atom::Literal(value) => value == Scalar::one(value.dtype()),
            Atom::Var(var) => self.ones.contains(&var),
        }
    }

    /// Notes that `view` has only elements of `source`.
    pub fn note_view(&mut self, source: Atom, view: Atom) {
        if self.is_one(source) {
            self.ones.extend(view.var());
        }
    }

    /// Removes a variable's sum. Adding to what is returned, then adding that back, accumulates.
    pub fn take(&mut self, var: Var) -> Result<Option<Atom>> {
        self.join_pieces(var)?;
        Ok(self.sums.remove(&var))
    }

    /// As [`Self::take`], with zeros spelled out.
    pub fn take_or_zeros(&mut self, var: Var) -> Result<Atom> {
        let ty = self.builder.type_of(&var.into());
        self.take(var)?.map_or_else(|| self.builder.zeros(&ty), Ok)
    }

    pub fn add(&mut self, var: Var, cotangent: Atom) -> Result<()> {
        let before = self.take(var)?;
        self.sums.extend(sum(&mut self.builder, before, Some(cotangent))?.map(|total| (var, total)));
        Ok(())
    }

    pub fn subtract(&mut self, var: Var, cotangent: Atom) -> Result<()> {
        let total = match self.take(var)? {
            Some(before) => self.builder.map(Op::Sub, &[&before, &cotangent])?,
            None => self.builder.map(Op::Neg, &[&cotangent])?,
        };
        self.add(var, total)
    }

    /// Adds the cotangent of a gather from `var` into its running sum.
    pub fn add_at(
        &mut self,
        var: Var,
        axis: usize,
        indices: &[Atom],
        bounds: Bounds,
        cotangent: Atom,
    ) -> Result<()> {
        let before = self.take_or_zeros(var)?;
        let total = self.builder.scatter(before, &cotangent, axis, indices, bounds, Some(Monoid::Sum))?;
        self.add(var, total)
    }

    /// Adds the cotangent of a slice of `var`.
    pub fn add_slice(&mut self, var: Var, runs: &[Run], cotangent: Atom) -> Result<()> {
        if runs.iter().any(|run| run.len == 0) {
            return Ok(());
        }
        let cut = self.cut_axes(var, runs);
        let &[axis] = &cut[..] else { return self.place(var, runs, cotangent) };
        let Run { start, len, step: 1 } = runs[axis] else { return self.place(var, runs, cotangent) };
        let overlaps = |pieces: &Pieces| {
            pieces.ranges.range(..start + len).next_back().is_some_and(|(_, &(end, _))| end > start)
        };
        if self.pieces.get(&var).is_some_and(|pieces| pieces.axis != axis || overlaps(pieces)) {
            self.join_pieces(var)?;
        }
        self.pieces
            .entry(var)
            .or_insert(Pieces { axis, ranges: BTreeMap::new() })
            .ranges
            .insert(start, (start + len, cotangent));
        Ok(())
    }

    fn cut_axes(&self, var: Var, runs: &[Run]) -> Axes {
        let shape = self.builder.shape(&var.into());
        (0..runs.len()).filter(|&axis| runs[axis] != Run { start: 0, len: shape[axis], step: 1 }).collect()
    }

    fn join_pieces(&mut self, var: Var) -> Result<()> {
        let Some(Pieces { axis, ranges }) = self.pieces.remove(&var) else { return Ok(()) };
        let (shape, dtype) = (self.builder.shape(&var.into()), self.builder.dtype(&var.into()));
        let covered: usize = ranges.iter().map(|(start, (end, _))| end - start).sum();
        if ranges.len() == 1 || is_sparse(shape.count() / shape[axis] * covered, shape.count()) {
            let mut runs: Vec<_> = shape.iter().map(|&len| Run { start: 0, len, step: 1 }).collect();
            return ranges.into_iter().try_for_each(|(start, (end, piece))| {
                runs[axis] = Run { start, len: end - start, step: 1 };
                self.place(var, &runs, piece)
            });
        }
        let (mut parts, mut reached, mut gap) = (Vec::new(), 0, Axes::from_slice(&shape));
        for (start, end, piece) in ranges
            .into_iter()
            .map(|(start, (end, piece))| (start, end, Some(piece)))
            .chain([(shape[axis], 0, None)])
        {
            gap[axis] = start - std::mem::replace(&mut reached, end);
            if gap[axis] > 0 {
                parts.push(self.builder.full(Scalar::zero(dtype), &gap)?);
            }
            parts.extend(piece);
        }
        let joined = self.builder.concat(&parts, axis)?;
        self.add(var, joined)
    }

    fn place(&mut self, var: Var, runs: &[Run], cotangent: Atom) -> Result<()> {
        let shape = self.builder.shape(&var.into());
        let b = &mut self.builder;
        if is_sparse(b.shape(&cotangent).count(), shape.count()) {
            let (axis, indices) = slice_indices(b, &shape, runs)?;
            return self.add_at(var, axis, &indices, Bounds::Clamp, cotangent);
        }
        let padding = |(run, &extent): (&Run, &usize)| {
            let step = if run.len > 1 { run.step.unsigned_abs() } else { 1 };
            let reach = (run.len - 1) * step;
            let low = if run.step < 0 { run.start - reach } else { run.start };
            SignedPadding { low: low as isize, high: (extent - low - reach - 1) as isize, interior: step - 1 }
        };
        let backward: Axes = (0..runs.len()).filter(|&axis| runs[axis].step < 0).collect();
        let rising = flip(b, &cotangent, &backward)?;
        let padded = pad(b, &rising, None, &runs.iter().zip(&*shape).map(padding).collect::<Vec<_>>())?;
        self.add(var, padded)
    }
}

fn is_sparse(touched: usize, elements: usize) -> bool {
    elements >= SPARSE_FROM && touched <= elements / SPARSE_SHARE
}
