//! The kernel that builds arrays from parts: a concatenation, a pad, or the update of a box.

use std::ops::Range;

use abaca_scalar::lanes::{Job, Simd, dispatch};
use abaca_shape::{Layout, Loops};
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use super::map::Share;
use super::{Formula, Map};
use crate::leaf::{Plane, Step};
use crate::{Bases, Error, Kernel, Operand, Result};

/// A copy of more elements than this is dealt out to threads: by its rows if it has this many, or else by a plan of its own.
const INLINE_ELEMENTS: usize = 1 << 15;
const SHARED_ROWS: usize = 16;
/// Every pair of parts is compared, so no more than these are found to be apart.
const MOST_APART: usize = 32;

/// Fills the parts of contiguous outputs with copies of inputs, and with the results of a formula.
///
/// Parts that overlap are filled in order. If they are [apart](Self::are_apart), each thread does the same share of all of
/// them, so that a row's ends stay in the cache that has its middle. An output may then be in the buffer of an input, and
/// what is already in its place is not copied.
#[derive(Debug)]
pub struct Assemble {
    operands: Vec<Operand>,
    inputs: usize,
    /// The output that each copy fills a part of, and then each result of the map.
    parts: Vec<(usize, Layout)>,
    /// One for each of the first inputs. The map reads the others.
    copies: Vec<Piece>,
    map: Option<Map>,
    are_apart: bool,
    cost: Cost,
}

#[derive(Debug)]
enum Piece {
    /// Runs of elements of 4 or 8 bytes.
    Rows(Rows),
    Planned(Box<Map>),
}

/// The bytes to a part's first element and between its rows, in the input and in the output.
#[derive(Clone, Copy, Debug)]
struct Rows {
    from: (usize, isize),
    to: (usize, isize),
    rows: usize,
    len: usize,
    /// The bytes of an element, and those between two of a row in the input, which are 0 for a fill.
    size: isize,
    step: isize,
}

impl Assemble {
    /// Plans the copy of each input to a layout of its shape in the contiguous `output`'s buffer.
    ///
    /// # Errors
    /// If types or shapes differ, or a part leaves the output or overlaps itself.
    pub fn new(parts: Vec<(Operand, Layout)>, output: Operand) -> Result<Self> {
        let (mut operands, parts): (Vec<_>, _) =
            parts.into_iter().map(|(input, part)| (input, (0, part))).unzip();
        operands.push(output);
        Self::computing(&Formula::default(), operands, parts)
    }

    /// Plans copies and a formula. The operands are what is copied, the formula's inputs, and the outputs. `parts` has an
    /// output's number and a layout in it for each copy, and then for each of the formula's results.
    ///
    /// # Errors
    /// As for `new` and [`Map::compiled`], or if there are results and the parts of an output are not apart.
    pub fn computing(formula: &Formula, operands: Vec<Operand>, parts: Vec<(usize, Layout)>) -> Result<Self> {
        let unfit = |why: &str| Error::operands("assemble", why);
        let copied =
            parts.len().checked_sub(formula.outputs.len()).ok_or_else(|| unfit("a result has no part"))?;
        let (inputs, outputs) = operands
            .split_at_checked(copied + formula.inputs.len())
            .ok_or_else(|| unfit("an input is missing"))?;
        let target = |(number, part): &(usize, Layout)| {
            let (output, own) = (outputs.get(*number)?, part.span());
            let is_inside = own.is_empty()
                || output.layout.span().start <= own.start && own.end <= output.layout.span().end;
            (is_inside && part.has_no_overlap())
                .then(|| Operand { dtype: output.dtype, layout: part.clone() })
        };
        let mut targets = (parts.iter().map(target).collect::<Option<Vec<_>>>())
            .filter(|_| outputs.iter().all(|output| output.layout.is_contiguous()))
            .ok_or_else(|| unfit("a part overlaps itself, or is not within a contiguous output"))?;
        let of = |output: usize| parts.iter().filter(move |part| part.0 == output).map(|part| &part.1);
        let are_apart = (0..outputs.len()).all(|output| Self::are_apart(of(output)));
        let map = match targets.split_off(copied) {
            results if results.is_empty() => None,
            results if are_apart => Some(Map::compiled(formula, [&inputs[copied..], &results].concat())?),
            _ => return Err(unfit("a result may overlap another part")),
        };
        let bytes = targets.iter().map(|part| part.shape().count().saturating_mul(part.dtype.size()));
        let lines = bytes.fold(0, usize::saturating_add) / 64;
        let cost = Cost::cycles(lines.saturating_mul(8).saturating_add(map.as_ref().map_or(0, Map::cycles)));
        let copies = inputs
            .iter()
            .zip(targets)
            .map(|(input, part)| Piece::new(input, part, are_apart))
            .collect::<Result<_>>()?;
        Ok(Self { inputs: inputs.len(), operands, parts, copies, map, are_apart, cost })
    }

    /// Whether these layouts surely have no offset in common. That is found for a few boxes of one array.
    pub fn are_apart<'a>(layouts: impl Iterator<Item = &'a Layout>) -> bool {
        let layouts: SmallVec<[_; 8]> = layouts.take(MOST_APART + 1).collect();
        let is_apart = |a: &Layout, b: &Layout| {
            let miss = |a: Range<usize>, b: Range<usize>| a.end <= b.start || b.end <= a.start;
            let mut periods = a.strides().iter().chain(b.strides()).filter(|&&stride| stride > 1);
            miss(a.span(), b.span())
                || periods.any(|&period| {
                    remainders(a, period).zip(remainders(b, period)).is_some_and(|(a, b)| miss(a, b))
                })
        };
        layouts.len() <= MOST_APART
            && (0..layouts.len()).all(|i| layouts[..i].iter().all(|other| is_apart(layouts[i], other)))
    }
}

/// A range that has each offset's remainder by `period`, unless they wrap.
fn remainders(layout: &Layout, period: isize) -> Option<Range<usize>> {
    let first = layout.offset() % period as usize;
    let mut axes = layout.shape().iter().zip(layout.strides());
    let last = axes.try_fold(first, |last, (&extent, stride)| {
        last.checked_add(extent.saturating_sub(1).checked_mul(stride.rem_euclid(period) as usize)?)
    })?;
    (last < period as usize).then_some(first..last + 1)
}

impl Piece {
    fn new(input: &Operand, part: Operand, are_apart: bool) -> Result<Self> {
        if (input.dtype, input.shape()) != (part.dtype, part.shape()) {
            return Err(Error::operands("assemble", format_args!("{input:?} does not fit {part:?}")));
        }
        let (size, count) = (input.dtype.size(), part.shape().count());
        let mut loops = Loops::over([&input.layout, &part.layout], 0..part.shape().rank());
        let run = matches!(loops.inner().strides, [0 | 1, 1]).then(|| loops.pop());
        let rows = loops.pop();
        let is_shared = are_apart && run.is_some() && rows.extent >= SHARED_ROWS;
        if size >= 4 && loops.is_empty() && count > 0 && (count <= INLINE_ELEMENTS || is_shared) {
            let side =
                |layout: &Layout, side: usize| (layout.offset() * size, rows.strides[side] * size as isize);
            return Ok(Self::Rows(Rows {
                from: side(&input.layout, 0),
                to: side(&part.layout, 1),
                rows: rows.extent,
                len: run.map_or(1, |run| run.extent),
                size: size as isize,
                step: run.map_or(1, |run| run.strides[0]) * size as isize,
            }));
        }
        let mut formula = Formula::default();
        let element = formula.input(input.dtype);
        formula.output(element)?;
        Ok(Self::Planned(Box::new(Map::new(&formula, vec![input.clone(), part])?)))
    }
}

// SAFETY: `computing` keeps each part within an output, all of whose span is its elements.
unsafe impl Kernel for Assemble {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    /// The input must be read from one part, and so lies apart from what the others write.
    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let copied = self.copies.len();
        let is_in_place = match (&self.map, input.checked_sub(copied)) {
            (Some(map), Some(input)) => (self.parts[copied..].iter().enumerate())
                .any(|(result, part)| part.0 == output && map.may_overwrite(input, result)),
            (None, Some(_)) => false,
            (_, None) => self.parts[input].0 == output && self.parts[input].1 == self.operands[input].layout,
        };
        self.are_apart && is_in_place
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        match self.map.is_none() && !self.cost.is_worth_sharing() {
            true => dispatch(Copies(self, &bases, None)),
            // SAFETY: the bases are this kernel's.
            false => unsafe { self.run_on_team(bases) },
        }
    }
}

impl Assemble {
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(never)]
    unsafe fn run_on_team(&self, bases: Bases<'_>) -> Result<()> {
        let (team, copied) = (Team::for_work(self.cost), self.copies.len());
        let copy = |share: Option<Share>| dispatch(Copies(self, &bases, share.as_ref()));
        let Some(map) = &self.map else {
            return match team.size() {
                threads @ 2.. if self.are_apart => {
                    team.try_run(threads, |share| copy(Some(Share { own: share..share + 1, all: threads })))
                }
                _ => copy(None),
            };
        };
        let mut own = SmallVec::<[*mut u8; 32]>::new();
        own.extend_from_slice(&bases.0[copied..self.inputs]);
        self.parts[copied..].iter().for_each(|part| own.push(bases.get(self.inputs + part.0)));
        // SAFETY: those are the map's inputs, and the outputs that its results are parts of. The copies are apart from them.
        unsafe { map.run_beside(Bases(&own), &team, |share| copy(Some(share))) }
    }
}

/// A share of each copy, or all of each in turn, on threads of its own. It leans on the contract of `Assemble::run`.
struct Copies<'a>(&'a Assemble, &'a Bases<'a>, Option<&'a Share>);

impl Job for Copies<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Result<()> {
        let Self(plan, bases, share) = self;
        for (input, (piece, part)) in plan.copies.iter().zip(&plan.parts).enumerate() {
            let starts = [input, plan.inputs + part.0].map(|operand| bases.get::<u8>(operand));
            // SAFETY: each piece covers just its input's elements and its part's, and no other thread has this share.
            unsafe {
                match (piece, share) {
                    _ if starts[0] == starts[1] && part.1 == plan.operands[input].layout => {}
                    (Piece::Planned(map), None) => map.run(Bases(&starts))?,
                    (Piece::Planned(map), Some(share)) => map.interpret(Bases(&starts), share)?,
                    (&Piece::Rows(Rows { from, to, rows, len, size, step }), _) => {
                        let rows = share.map_or(0..rows, |share| share.of(rows));
                        let plane = Plane {
                            extents: [rows.len(), len],
                            from: starts[0].wrapping_add(from.0).step(rows.start, from.1),
                            from_strides: [from.1, step],
                            to: starts[1].wrapping_add(to.0).step(rows.start, to.1),
                            to_strides: [to.1, size],
                        };
                        if size == 4 { plane.copy_rows::<S::F32>() } else { plane.copy_rows::<S::F64>() }
                    }
                }
            }
        }
        Ok(())
    }
}
