//! NumPy's basic slicing.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::shape::from_end;
use crate::{Axes, Error, Result, Run, Shape};

/// One item of a slice. A negative position counts from the end. [`s!`](crate::s) writes a list of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// One position. The axis is dropped.
    At(isize),
    /// NumPy's `start:stop:step`. Ends outside the axis are clipped to it.
    Range {
        /// The first position; by default the end that the step leaves from.
        start: Option<isize>,
        /// The position to stop before; by default there is none.
        stop: Option<isize>,
        /// The distance between positions, negative to go backward.
        step: isize,
    },
    /// A new axis of extent 1.
    NewAxis,
    /// Every axis that the other items leave.
    Ellipsis,
}

/// A list of [`Index`] items, with NumPy's meaning.
///
/// | NumPy | Here |
/// | --- | --- |
/// | `x[1, -3:]` | `s![1, -3..]` |
/// | `x[::2, 5:1:-1]` | `s![..;2, 5..1;-1]` |
/// | `x[..., None]` | `s![Ellipsis, NewAxis]` |
#[macro_export]
macro_rules! s {
    (@item $item:expr) => { $crate::Index::from($item) };
    (@item $range:expr; $step:expr) => { $crate::Span::stepped($range, $step) };
    ($($item:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(unused_imports, reason = "a slice need not use them")]
        use $crate::Index::{Ellipsis, NewAxis};
        #[allow(clippy::reversed_empty_ranges, reason = "ends can be negative, and so can steps")]
        let items = [$($crate::s!(@item $item $(; $step)?)),*];
        items
    }};
}

/// A Rust range of positions, as [`s!`](crate::s) takes it.
pub trait Span {
    /// Its positions, `step` apart. With a negative step the range starts at its high end.
    fn stepped(self, step: isize) -> Index;
}

/// The position one step past `last`, unless that is off the end of every axis.
fn past(last: isize, step: isize) -> Option<isize> {
    last.checked_add(step.signum()).filter(|&next| (next < 0) == (last < 0))
}

/// A position too far out to be an `isize` is outside every axis, and so is the nearest `isize`.
fn position<T: TryInto<isize> + PartialOrd + Default + Copy>(at: T) -> isize {
    at.try_into().unwrap_or(if at < T::default() { isize::MIN } else { isize::MAX })
}

macro_rules! spans {
    ($($range:ty: |$r:pat_param, $step:ident| $start:expr, $stop:expr;)*) => {$(
        impl Span for $range {
            fn stepped(self, $step: isize) -> Index {
                let $r = self;
                Index::Range { start: $start, stop: $stop, step: $step }
            }
        }

        impl From<$range> for Index {
            fn from(range: $range) -> Self {
                range.stepped(1)
            }
        }
    )*};
}

macro_rules! positions {
    ($($t:ty),*) => {$(
        impl From<$t> for Index {
            fn from(at: $t) -> Self {
                Self::At(position(at))
            }
        }

        spans! {
            Range<$t>: |r, step| Some(position(r.start)), Some(position(r.end));
            RangeFrom<$t>: |r, step| Some(position(r.start)), None;
            RangeTo<$t>: |r, step| None, Some(position(r.end));
            RangeInclusive<$t>: |r, step| Some(position(*r.start())), past(position(*r.end()), step);
            RangeToInclusive<$t>: |r, step| None, past(position(r.end), step);
        }
    )*};
}

positions!(i32, i64, isize, usize);
spans! { RangeFull: |_, step| None, None; }

/// A list of [`Index`] items resolved against a shape: a slice by runs, and then a reshape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    /// The positions taken along each axis of the operand.
    pub runs: crate::List<Run, 4>,
    /// The result's shape, with axes dropped and added.
    pub shape: Shape,
}

impl Selection {
    /// Resolves `indices`. Axes that they do not reach are taken whole.
    ///
    /// # Errors
    /// If there are more items than axes, two ellipses, a step of 0 or a position out of range.
    pub fn new(shape: &Shape, indices: &[Index]) -> Result<Self> {
        let count = indices.iter().filter(|item| matches!(item, Index::At(_) | Index::Range { .. })).count();
        let too_many = || Error::SliceRank { count, extents: shape.to_vec() };
        let mut unnamed = Some(shape.rank().checked_sub(count).ok_or_else(too_many)?);
        let implied = (!indices.contains(&Index::Ellipsis)).then_some(&Index::Ellipsis);
        let (mut runs, mut extents) = (crate::List::new(), Axes::new());
        for &item in indices.iter().chain(implied) {
            let axis = runs.len();
            match item {
                Index::At(index) => {
                    let outside = || Error::Index { index, axis, extents: shape.to_vec() };
                    runs.push(Run {
                        start: from_end(index, shape[axis]).ok_or_else(outside)?,
                        len: 1,
                        step: 1,
                    });
                }
                Index::Range { step: 0, .. } => return Err(Error::ZeroStep),
                Index::Range { start, stop, step } => {
                    let run = clip(start, stop, step, shape[axis] as isize);
                    extents.push(run.len);
                    runs.push(run);
                }
                Index::NewAxis => extents.push(1),
                Index::Ellipsis => {
                    let whole = &shape[axis..axis + unnamed.take().ok_or(Error::Ellipses)?];
                    extents.extend_from_slice(whole);
                    runs.extend(whole.iter().map(|&extent| Run::all(extent)));
                }
            }
        }
        Ok(Self { runs, shape: Shape::smaller(extents) })
    }
}

fn clip(start: Option<isize>, stop: Option<isize>, step: isize, extent: isize) -> Run {
    let backward = step.is_negative();
    let (from, to) = if backward { (extent - 1, -1) } else { (0, extent) };
    let clipped = |at: isize| if at < 0 { at + extent } else { at }.clamp(from.min(to), from.max(to));
    let (start, stop) = (start.map_or(from, clipped), stop.map_or(to, clipped));
    let distance = if backward { start - stop } else { stop - start };
    let len = (distance.max(0) as usize).div_ceil(step.unsigned_abs());
    Run { start: if len == 0 { 0 } else { start as usize }, len, step }
}
