//! A whole map as machine code.
//!
//! `nest` lays the loops over the operands, and `abaca-loops` writes their code. Values then stay in registers from the
//! first load to the last store, and a broadcast costs a load. The tile machine gives the same bits, and does whatever
//! this cannot.

mod nest;

use std::ops::Range;

use abaca_loops::map::{Map, MapCode, Vector};
use abaca_loops::{DEAR, Target, weight};
use abaca_scalar::{DType, Op};
use smallvec::SmallVec;

use self::nest::Nest;
use super::Formula;
use super::formula::Node;
use super::schedule::depth_first;
use super::tiling::Axis;
use crate::{Bases, Operand};

/// Registers in flight for each value. Spills cost less than idle pipelines, however few the registers.
const COPIES: usize = 4;
/// More steps than this would not stay in the instruction cache.
const MOST_STEPS: usize = 4000;
/// About how many elements of a long axis make one piece of work.
const PIECE: usize = 4096;

#[derive(Debug)]
pub struct Native {
    code: MapCode,
    /// The outer axes, with strides in bytes. The code walks the last itself, and `along` inside that.
    outer: Vec<Axis>,
    along: Axis,
    /// The positions of `along` in a trip of the code's inner loop, and in a piece of work.
    unit: usize,
    piece: usize,
    /// The trips of a whole row.
    trips: usize,
    /// For each input, the step that reads it; for each output, the step that writes it.
    pub times_of_access: Vec<usize>,
    /// Whether it can meet a strong zero beside an infinity, which only the tile machine then computes.
    pub can_fail: bool,
}

/// Gives `work` the map of a formula for a target, with its loops and the positions of an inner trip, unless the formula
/// or the layouts do not suit machine code.
pub(super) fn with_map<R>(
    target: Target,
    formula: &Formula,
    operands: &[Operand],
    work: impl FnOnce(&Map<'_>, &Nest<'_>, usize) -> Option<R>,
) -> Option<R> {
    let (lanes, order) = (Map::lanes(target, &formula.types), depth_first(formula));
    let nest = Nest::new(operands, formula.inputs.len(), lanes);
    let (inputs, outputs) = operands.split_at(formula.inputs.len());
    let may_be_in_place =
        inputs.iter().any(|input| outputs.iter().any(|output| input.layout == output.layout));
    let parts = |dtype: DType| (lanes * dtype.size()).div_ceil(target.vector_bytes());
    let steps = order.iter().map(|&node| match formula.nodes[node] {
        Node::Apply(op, _) => weight(op, formula.types[node]) as usize * parts(formula.types[node]),
        Node::Input(input) => {
            nest.along.strides[input].unsigned_abs().div_ceil(nest.inner_count()).clamp(1, Map::SPREAD)
        }
        Node::Constant(_) => 1,
    });
    let (steps, widest) = (steps.sum::<usize>(), formula.types.iter().map(|&dtype| parts(dtype)).max()?);
    // Wide types that only cheap steps have, such as a label that is compared, leave the others their copies.
    let narrow = order.iter().filter(|&&node| parts(formula.types[node]) == 1).count();
    let most = if 2 * narrow > order.len() { COPIES } else { COPIES / widest };
    let unrolled = |(copies, unit): (usize, usize)| {
        let extent = nest.along.extent;
        let vectors: [Vec<Vector>; 2] =
            [nest.vectors(if unit <= extent { unit } else { 0 })?, nest.vectors(extent % unit)?];
        ((vectors[0].len() + vectors[1].len()) * steps <= MOST_STEPS).then_some((copies, unit, vectors))
    };
    let fuller = nest.fuller_unit(nest.unit(most)).filter(|&unit| 4 * unit <= nest.along.extent);
    // A chain of maths functions waits for each step unless it has its copies, and the tile machine calls them at little cost.
    let is_dear = |&&node: &&usize| matches!(formula.nodes[node], Node::Apply(op, _) if weight(op, formula.types[node]) >= DEAR);
    let least = if 4 * order.iter().filter(is_dear).count() >= order.len() { most } else { 1 };
    let units = (least..=most).rev().map(|copies| (copies, nest.unit(copies)));
    let (copies, unit, vectors) =
        fuller.map(|unit| (most, unit)).into_iter().chain(units).find_map(unrolled)?;
    let rows = nest.outer.last()?;
    let strides = |(number, operand): (usize, &Operand)| {
        (operand.dtype, [rows.strides[number], nest.along.strides[number].wrapping_mul(unit as isize)])
    };
    let checks = nan_checks(formula, &order, may_be_in_place);
    let map = Map {
        nodes: &formula.nodes,
        types: &formula.types,
        order: &order,
        outputs: &formula.outputs,
        checks: checks.as_deref(),
        prefetches: &formula.prefetches,
        operands: &operands.iter().enumerate().map(strides).collect::<Vec<_>>(),
        has_rows: rows.extent > 1,
        vectors: [&vectors[0], &vectors[1]],
        copies,
    };
    work(&map, &nest, unit)
}

/// The nodes to check for NaN, if the code is to use IEEE arithmetic in place of strong zeros. The two differ
/// only where IEEE gives NaN, which arithmetic passes on, so only the ends of its chains are checked. A
/// failed check reruns the map from its inputs, so a map that may work in place spells out a few strong zeros instead.
fn nan_checks(formula: &Formula, order: &[usize], may_be_in_place: bool) -> Option<Vec<bool>> {
    const MOST_SPELLED_OUT: usize = 2;
    let (mut carries, mut strong) = (vec![false; formula.nodes.len()], 0);
    let mut checks = carries.clone();
    // Only what is computed counts: a chain's end that no output needs would never be checked.
    for (node, kind) in order.iter().map(|&node| (node, &formula.nodes[node])) {
        use Op::*;
        let Node::Apply(op @ (Add | Sub | Neg | Mul | MulAdd | Div | StrongMul | StrongDiv), operands) = kind
        else {
            continue;
        };
        strong += usize::from(op.ieee().is_some());
        carries[node] = op.ieee().is_some() || operands.iter().any(|&operand| carries[operand]);
        checks[node] = carries[node];
        operands.iter().for_each(|&operand| checks[operand] = false);
    }
    (strong > if may_be_in_place { MOST_SPELLED_OUT } else { 0 }).then_some(checks)
}

impl Native {
    /// The code for operands of one shape, if the CPU, the system, the formula and the layouts allow.
    pub fn new(formula: &Formula, operands: &[Operand]) -> Option<Self> {
        with_map(Target::active()?, formula, operands, |map, nest, unit| {
            Self::of(formula, operands, map, nest, unit)
        })
    }

    fn of(
        formula: &Formula,
        operands: &[Operand],
        map: &Map<'_>,
        nest: &Nest<'_>,
        unit: usize,
    ) -> Option<Self> {
        // An input is read by its first reader, before that is written. Outputs that are leaves are written last.
        let mut times = vec![usize::MAX; formula.nodes.len()];
        for (time, &node) in
            map.order.iter().enumerate().rev().filter(|(_, node)| !formula.operands(**node).is_empty())
        {
            let leaves =
                formula.operands(node).iter().filter(|&&operand| formula.operands(operand).is_empty());
            leaves.chain([&node]).for_each(|&node| times[node] = time);
        }
        let last = |output: usize| {
            map.order.len() + formula.outputs.iter().position(|&node| node == output).unwrap_or(0)
        };
        let read = |&node: &usize| match times[node] {
            time if formula.outputs.contains(&node) => time.min(last(node)),
            // An input that is only prefetched stands in the way of no output.
            usize::MAX => 0,
            time => time,
        };
        let written =
            |&node: &usize| if formula.operands(node).is_empty() { last(node) } else { times[node] };
        let times_of_access =
            formula.inputs.iter().map(read).chain(formula.outputs.iter().map(written)).collect();
        let piece = (PIECE / nest.inner_count()).next_multiple_of(unit);
        let in_bytes = |axis: &Axis| {
            let strides = axis
                .strides
                .iter()
                .zip(operands)
                .map(|(stride, operand)| stride.wrapping_mul(operand.dtype.size() as isize));
            Axis { extent: axis.extent, strides: strides.collect() }
        };
        Some(Self {
            code: map.compile()?,
            unit,
            trips: nest.along.extent / unit,
            outer: nest.outer.iter().map(in_bytes).collect(),
            along: in_bytes(&nest.along),
            piece,
            times_of_access,
            can_fail: map.checks.is_some(),
        })
    }

    fn pieces_along(&self) -> usize {
        self.along.extent.div_ceil(self.piece)
    }

    /// How many pieces of work there are.
    pub fn pieces(&self) -> usize {
        self.outer.iter().map(|axis| axis.extent).product::<usize>() * self.pieces_along()
    }

    /// Runs everything, and tells whether the results are right.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run).
    #[inline]
    pub unsafe fn run_all(&self, bases: Bases<'_>) -> bool {
        // SAFETY: with one outer axis the bases are its first row's, and otherwise the pieces are all there are.
        unsafe {
            match &self.outer[..] {
                [only] => self.call(bases.0, only.extent, self.along.extent),
                _ => self.run(bases, 0..self.pieces()),
            }
        }
    }

    /// Runs some of the pieces, and tells whether the results are right.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), for those pieces.
    pub unsafe fn run(&self, bases: Bases<'_>, pieces: Range<usize>) -> bool {
        let (across, last) = (self.pieces_along(), self.outer[self.outer.len() - 1].extent);
        let (mut starts, mut piece, mut is_right) =
            (SmallVec::<[*mut u8; 32]>::from_slice(bases.0), pieces.start, true);
        while piece < pieces.end {
            let (row, first) = (piece / across, piece % across * self.piece);
            starts.copy_from_slice(bases.0);
            let positions = self.outer.iter().rev().scan(row, |rest, axis| {
                Some((axis, std::mem::replace(rest, *rest / axis.extent) % axis.extent))
            });
            for (axis, position) in positions.chain([(&self.along, first)]) {
                let moves = starts.iter_mut().zip(&axis.strides);
                moves.for_each(|(start, stride)| {
                    *start = start.wrapping_offset(stride.wrapping_mul(position as isize))
                });
            }
            let whole_rows =
                if first == 0 { ((pieces.end - piece) / across).min(last - row % last) } else { 0 };
            let done = if whole_rows > 0 {
                whole_rows * across
            } else {
                (across - piece % across).min(pieces.end - piece)
            };
            // SAFETY: these are whole rows, or part of one that starts at a multiple of the unit.
            is_right &= unsafe {
                self.call(&starts, whole_rows.max(1), (done * self.piece).min(self.along.extent - first))
            };
            piece += done;
        }
        is_right
    }

    /// # Safety
    /// `starts` are each operand's base, moved to the first of these rows and positions. The positions
    /// are whole units or reach the axis's end, and are all of it if there are several rows.
    #[inline(always)]
    unsafe fn call(&self, starts: &[*mut u8], rows: usize, positions: usize) -> bool {
        // The tail is shorter than a unit, so it is there exactly if whole units leave something over.
        let trips = if positions == self.along.extent { self.trips } else { positions / self.unit };
        // SAFETY: the nest's vectors cover the operands' layouts, and these rows and trips are among its own.
        unsafe { self.code.run(|operand| starts[operand], rows, trips, trips * self.unit < positions) }
    }
}
