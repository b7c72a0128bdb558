//! One elementwise operation or copy, planned and run in one call.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use abaca_scalar::{DType, DefaultFloatMode, Op};
use abaca_shape::Layout;
use abaca_storage::Cache;
use smallvec::SmallVec;

use super::{Formula, Map, SmallMap};
use crate::kernel::check_buffer;
use crate::{Bases, Error, Kernel, Operand, Result};

/// Contiguous operands up to this many elements skip planning: no thread would help them.
const UNPLANNED: usize = 8192;
/// A call of a plan costs about as much as this many elements do.
const CALL_ELEMENTS: usize = 64;
/// A plan that has been used on this many elements is worth machine code.
const COMPILED_AFTER: usize = 1 << 20;

/// An array that [`map`] or [`copy`] reads.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// The element type, layout and buffer of an array. It is broadcast to the target's shape.
    Array(DType, &'a Layout, &'a [u8]),
    /// The target itself, as it was before the call.
    Target,
}

/// The element type, layout and buffer of an array that [`map`] or [`copy`] writes.
#[derive(Debug)]
pub struct Target<'a>(pub DType, pub &'a Layout, pub &'a mut [u8]);

/// Applies `op` to each element.
///
/// ```
/// use abaca_kernels::{Source, Target, map};
/// use abaca_scalar::{DType::U8, Op};
/// use abaca_shape::{Layout, Shape};
///
/// let (matrix, row) = (Layout::contiguous(Shape::new(&[2, 2])?), Layout::contiguous(Shape::new(&[2])?));
/// let mut x = [1, 2, 3, 4];
/// map(Op::Add, &[Source::Target, Source::Array(U8, &row, &[10, 20])], Target(U8, &matrix, &mut x))?;
/// assert_eq!(x, [11, 22, 13, 24]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// If types, shapes or buffers do not fit, or the target's elements overlap.
pub fn map(op: Op, sources: &[Source<'_>], target: Target<'_>) -> Result<()> {
    run(Some(op), sources, target)
}

/// Copies an array from one layout to another.
///
/// # Errors
/// As for [`map`].
pub fn copy(source: Source<'_>, target: Target<'_>) -> Result<()> {
    if matches!(source, Source::Target) { Ok(()) } else { run(None, &[source], target) }
}

/// An operand and its buffer.
#[derive(Clone, Copy)]
struct Placed<'a> {
    dtype: DType,
    layout: &'a Layout,
    base: *mut u8,
    len: usize,
}

impl Placed<'_> {
    /// Checks that the buffer holds the elements up to an offset.
    #[inline(always)]
    fn check(&self, end: usize) -> Result<()> {
        check_buffer(self.base, self.len, end.saturating_mul(self.dtype.size()), self.dtype.size())
    }

    /// The first element, if the buffer holds this many from there.
    #[inline(always)]
    fn first(&self, count: usize) -> Option<*mut u8> {
        self.check(self.layout.offset().saturating_add(count)).ok()?;
        Some(self.base.wrapping_add(self.layout.offset().wrapping_mul(self.dtype.size())))
    }
}

fn run(op: Option<Op>, sources: &[Source<'_>], Target(dtype, layout, bytes): Target<'_>) -> Result<()> {
    let _mode = DefaultFloatMode::enter();
    let arity = op.map_or(1, Op::arity);
    let mut operands = [Placed { dtype, layout, base: bytes.as_mut_ptr(), len: bytes.len() }; 4];
    let mut types = [dtype; 3];
    for (position, source) in sources.iter().enumerate().take(arity) {
        if let &Source::Array(dtype, layout, bytes) = source {
            operands[position] = Placed { dtype, layout, base: bytes.as_ptr().cast_mut(), len: bytes.len() };
            types[position] = dtype;
        }
    }
    let (operands, types) = (&operands[..=arity], &types[..arity]);
    if sources.len() != arity || op.map_or(Some(types[0]), |op| op.result(types)) != Some(dtype) {
        return Err(Error::operands(
            op.map_or("copy", Op::name),
            format_args!("{} operands of {types:?} do not give {dtype}", sources.len()),
        ));
    }
    if op.and_then(|op| run_unplanned(op, types, operands)).is_some() {
        return Ok(());
    }
    let mut bases = [std::ptr::null_mut(); 4];
    for (base, operand) in bases.iter_mut().zip(operands) {
        let span = operand.layout.span();
        operand.check(span.end)?;
        *base = operand.base.wrapping_add(span.start * operand.dtype.size());
    }
    let remembered = plan(op, operands)?;
    let plan = remembered.used();
    // SAFETY: the buffers are checked, and the borrows keep sources apart from the target. One
    // operation reads the target's element before it writes it.
    unsafe { plan.run(Bases(&bases[..=arity])) }
}

/// Calls the tile function itself, if the operands are small and contiguous.
#[inline]
fn run_unplanned(op: Op, types: &[DType], operands: &[Placed<'_>]) -> Option<()> {
    let (target, sources) = operands.split_last()?;
    let (shape, len) =
        (target.layout.shape(), target.layout.contiguous_count().filter(|&len| len <= UNPLANNED)?);
    let mut starts = [(std::ptr::null(), false); 3];
    for (start, source) in starts.iter_mut().zip(sources) {
        let (layout, is_scalar) = (source.layout, source.layout.shape().is_empty());
        (is_scalar || layout.shape().iter().eq(shape.iter()) && layout.is_contiguous()).then_some(())?;
        *start = (source.first(if is_scalar { 1 } else { len })?.cast_const(), is_scalar);
    }
    // SAFETY: `first` checked each operand's elements. A source is apart from the target, or is it.
    unsafe { SmallMap::new(op, types)?.call(&starts[..sources.len()], target.first(len)?, len) };
    Some(())
}

struct Remembered {
    formula: Formula,
    interpreted: Map,
    /// Machine code, once the plan has run on enough elements to pay for it.
    compiled: OnceLock<Map>,
    elements: AtomicUsize,
}

impl Remembered {
    /// The plan for one more use.
    fn used(&self) -> &Map {
        let (plan, before) = (&self.interpreted, self.elements.load(Ordering::Relaxed));
        if before <= COMPILED_AFTER {
            let elements = before.saturating_add(plan.outputs()[0].shape().count().max(CALL_ELEMENTS));
            self.elements.store(elements, Ordering::Relaxed);
            // Code whose guard can fail reruns the map from its inputs, so it must not overwrite them.
            let is_in_time = |map: &Map| {
                (0..map.inputs().len())
                    .all(|input| map.may_overwrite(input, 0) || !plan.may_overwrite(input, 0))
            };
            if elements > COMPILED_AFTER
                && let Ok(map) = Map::compiled(&self.formula, [plan.inputs(), plan.outputs()].concat())
                && is_in_time(&map)
            {
                self.compiled.get_or_init(|| map);
            }
        }
        self.compiled.get().unwrap_or(plan)
    }
}

/// A plan's machine code takes a page, and the rest of it about as much.
const PLAN_BYTES: usize = 8 << 10;

static PLANS: Cache<(Option<Op>, Vec<Operand>), Remembered> = Cache::new(16 << 20);

/// Drops the plans that [`map`] and [`copy`] remember.
pub fn free_plans() {
    PLANS.clear();
}

/// A plan is for buffers that start at their operands' lowest elements, so all the slices of an array share one.
fn plan(op: Option<Op>, operands: &[Placed<'_>]) -> Result<Arc<Remembered>> {
    let numbers = operands.iter().flat_map(|operand| {
        let layout = operand.layout;
        layout
            .shape()
            .iter()
            .copied()
            .chain(layout.strides().iter().map(|&s| s as usize))
            .chain([operand.dtype as usize])
    });
    let name = op.map_or("", Op::name).bytes().map(usize::from);
    let hash = numbers
        .chain(name)
        .fold(0u64, |hash, n| (hash.rotate_left(23) ^ n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let fits = |(old, olds): &(Option<Op>, Vec<Operand>)| {
        let is_alike = |(a, b): (&Operand, &Placed<'_>)| {
            (a.dtype, a.shape(), a.layout.strides()) == (b.dtype, b.layout.shape(), b.layout.strides())
        };
        *old == op && olds.iter().zip(operands).all(is_alike)
    };
    if let Some(remembered) = PLANS.find(hash, fits) {
        return Ok(remembered);
    }

    let mut formula = Formula::default();
    let terms: SmallVec<[_; 3]> =
        operands[..operands.len() - 1].iter().map(|source| formula.input(source.dtype)).collect();
    let result = op.map_or(Ok(terms[0]), |op| formula.apply(op, &terms))?;
    formula.output(result)?;
    let lowest = |&Placed { dtype, layout, .. }: &Placed<'_>| {
        let offset = if layout.span().is_empty() { 0 } else { layout.offset() - layout.span().start };
        Ok(Operand { dtype, layout: Layout::new(layout.shape().clone(), layout.strides(), offset)? })
    };
    let operands = operands.iter().map(lowest).collect::<Result<Vec<_>>>()?;
    let interpreted = Map::new(&formula, operands.clone())?;
    let remembered =
        Arc::new(Remembered { formula, interpreted, compiled: OnceLock::new(), elements: 0.into() });
    PLANS.insert(hash, (op, operands), remembered.clone(), PLAN_BYTES);
    Ok(remembered)
}
