//! Fourier transforms of the columns of each matrix of a batch.
//!
//! | File | What it holds |
//! | --- | --- |
//! | `tables` | what a length fixes: radices, orders and roots of unity |
//! | `butterflies` | the transform of a vector of sequences, in the cache |
//! | `lone` | the same steps for a sequence with too few neighbours, whose own parts fill the lanes |
//! | here | passes that read sequences into lanes, transform them and write them |
//!
//! # Order
//! The length alone fixes it, and lanes hold different sequences. Up to 1,024 elements take one pass. More are a
//! matrix that is about square: the first pass transforms its columns and turns them, and the second its rows. A real
//! sequence is a complex one of half the length, which is then untangled.

mod butterflies;
mod lone;
mod tables;

use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::DType;
use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, dispatch};
use abaca_shape::{Fourier, Layout, Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use self::butterflies::{Pair, join, splat, tangle, times, transform, untangle};
use self::lone::Sequence;
pub use self::tables::free_twiddles;
use self::tables::{Stages, Tables};
use crate::bundle::{Bundle, Route, Scratch};
use crate::leaf::Step;
use crate::{Bases, Operand, Result};

/// With this many columns, they fill the lanes.
const MANY_COLUMNS: usize = 8;

fn pairs<T: Real>(table: &Buffer) -> &[Pair<T>] {
    if table.is_empty() { &[] } else { bytemuck::cast_slice::<_, T>(table.bytes()).as_chunks().0 }
}

/// The real and the imaginary parts of a table that has one after the other.
fn halves<T: Real>(table: &Buffer) -> Pair<&[T]> {
    let numbers = if table.is_empty() { &[] } else { bytemuck::cast_slice::<_, T>(table.bytes()) };
    numbers.split_at(numbers.len() / 2).into()
}

/// What a pass does beside its complex transform.
#[derive(Clone, Copy)]
enum Extra<'a> {
    Nothing,
    Turn { fine: &'a Buffer, coarse: &'a Buffer },
    Join { twiddles: &'a Buffer },
    Untangle { factors: &'a Buffer, reals: &'a [u32] },
    Tangle { factors: &'a Buffer, reals: &'a [u32] },
}

/// Transforms many sequences. Strides are in the real parts, the imaginary parts, the result, and for
/// [`Extra::Turn`] and [`Extra::Join`] the sequences' numbers.
struct Pass<'a> {
    stages: &'a Stages,
    extra: Extra<'a>,
    /// The start of the real parts, of the imaginary parts, and of the result's two.
    bases: Bases<'a>,
    /// A bundle's sequences are neighbours in `across`, and agree in `outer`.
    outer: Loops<4>,
    across: Loop<4>,
    steps: [isize; 3],
}

/// # Safety
/// As for [`Kernel::run`](crate::Kernel::run), with the operands and the contiguous result of this kind of transform.
pub(crate) unsafe fn run(
    kind: Fourier,
    inputs: &[Operand],
    output: &Operand,
    bases: Bases<'_>,
) -> Result<()> {
    let (last, dtype, axis) = (inputs.len() - 1, output.dtype, output.shape().rank() - 2);
    let layouts: [&Layout; 3] = [&inputs[0].layout, &inputs[last].layout, &output.layout];
    let (len, columns) = (kind.length(inputs[0].shape()[axis]), output.shape()[axis + 1]);
    let along = |axis: usize| {
        let [re, im, out] = layouts.map(|layout| layout.strides()[axis]);
        Loop { extent: output.shape()[axis], strides: [re, im, out, 0] }
    };
    let batch_and =
        |inner: &[Loop<4>]| (0..axis).map(along).chain(inner.iter().copied()).collect::<Loops<4>>();
    let ([re, im, out, _], column) = (along(axis).strides, along(axis + 1));
    let start = |operand: usize, offset: usize| bases.get::<u8>(operand).wrapping_add(offset * dtype.size());
    let result = [0, output.shape()[axis] / 2 * columns].map(|offset| start(last + 1, offset));
    let starts = [start(0, layouts[0].offset()), start(last, layouts[1].offset()), result[0], result[1]];

    let tables = Tables::of(kind, len, dtype)?;
    let (stages, extra) = match &*tables {
        Tables::Short(stages) => (stages, Extra::Nothing),
        Tables::Long { first, fine, coarse, .. } => (first, Extra::Turn { fine, coarse }),
        Tables::Real { half, untangling: factors, reals } if kind == Fourier::Real => {
            (half, Extra::Untangle { factors, reals })
        }
        Tables::Real { half, untangling: factors, reals } => (half, Extra::Tangle { factors, reals }),
    };
    // Lanes run along the columns if there are many, and otherwise along the longest loop.
    let mut loops = batch_and(&[column]).to_vec();
    let longest =
        (0..loops.len()).max_by_key(|&i| (columns >= MANY_COLUMNS && i + 1 == loops.len(), loops[i].extent));
    let across = longest.map_or(Loop::ONCE, |i| loops.remove(i));
    let is_lone = columns == 1 && !matches!(extra, Extra::Turn { .. });
    if let Some(split) = is_lone.then(|| stages.split(across.extent, dtype)).flatten() {
        let (batch, none) = (batch_and(&[]), Buffer::default());
        let factors = if let Tables::Real { untangling, .. } = &*tables { untangling } else { &none };
        return (0..batch.count()).try_for_each(|number| {
            let offsets = batch.at(number);
            let [a, b, c, d] = [0, 1, 2, 3].map(|part| starts[part].step(dtype.size(), offsets[part.min(2)]));
            // SAFETY: those are the starts of one sequence of the batch, and of its result, which has one column.
            unsafe {
                match dtype {
                    DType::F32 => {
                        lone::run::<f32>(kind, split, factors, Sequence::new([a, b, c, d], [re, im]))
                    }
                    _ => lone::run::<f64>(kind, split, factors, Sequence::new([a, b, c, d], [re, im])),
                }
            }
        });
    }
    let outer = loops.into_iter().collect();
    let mut pass = Pass { stages, extra, bases: Bases(&starts), outer, across, steps: [re, im, out] };
    let Tables::Long { first, second, .. } = &*tables else { return pass.run(dtype) };

    // Element `i * width + j` goes to row `j` of the result, at `i`, and then each column of that is transformed in place.
    let (width, row) = (second.len as isize, first.len as isize * out);
    let sequence = Loop { extent: second.len, strides: [re, im, row, 1] };
    let (outer, across) = if columns >= MANY_COLUMNS { (sequence, column) } else { (column, sequence) };
    (pass.outer, pass.across) = (batch_and(&[outer]), across);
    pass.steps = [re * width, im * width, out];
    pass.run(dtype)?;
    let in_place =
        |Loop { extent, strides }: Loop<4>| Loop { extent, strides: [strides[2], strides[2], strides[2], 0] };
    let across = Loop { extent: first.len * columns, strides: [1, 1, 1, 0] };
    let (outer, bases) = ((0..axis).map(along).map(in_place).collect(), Bases(&[result, result].concat()));
    Pass { stages: second, extra: Extra::Nothing, bases, outer, across, steps: [row; 3] }.run(dtype)
}

impl Pass<'_> {
    fn run(&self, dtype: DType) -> Result<()> {
        let (bundles, len) = (self.outer.count() * self.across.extent.div_ceil(MAX_LANES), self.stages.len);
        let cycles = len * (len.ilog2() as usize + 6) * dtype.size();
        Team::of_at_most(bundles, Cost::cycles(bundles.saturating_mul(cycles))).try_split(
            bundles,
            |bundles| match dtype {
                DType::F32 => dispatch(Share::<f32>(self, bundles, PhantomData)),
                _ => dispatch(Share::<f64>(self, bundles, PhantomData)),
            },
        )
    }

    /// Transforms `count` neighbours, of which the first is at these offsets.
    ///
    /// # Safety
    /// They are the pass's own, and no other thread has them. `scratch` has `pitch` vectors for each group of them.
    #[inline(always)]
    unsafe fn transform<S: Simd, T: Real>(
        &self,
        offsets: [isize; 4],
        count: usize,
        scratch: &mut [T::Vector<S>],
        pitch: usize,
    ) {
        let (Stages { len, reversed, natural, .. }, lanes) = (self.stages, <T::Vector<S>>::LANES);
        let bundle = |part: usize| Bundle {
            start: self.bases.get::<T>(part).wrapping_offset(offsets[part.min(2)]),
            spacing: self.across.strides[part.min(2)],
            count,
        };
        let route = |part: usize, places| Route { offset: 0, step: self.steps[part.min(2)], places, pitch };
        // The spectrum of a real sequence has one more element, at the end of the scratch if it is the operand.
        let (end, last, is_real) = (2 * len, [2 * *len as u32], matches!(self.extra, Extra::Untangle { .. }));
        let after =
            |part: usize| Route { offset: *len as isize * self.steps[part.min(2)], ..route(part, &last[..]) };
        // SAFETY: the routes have the operands' lengths, and their places are below `pitch`.
        unsafe {
            match self.extra {
                Extra::Untangle { reals, .. } => bundle(0).read::<S>(route(0, reals), scratch),
                Extra::Tangle { .. } => {
                    for part in 0..2 {
                        bundle(part).read::<S>(route(part, natural), &mut scratch[end + part..]);
                        bundle(part).read::<S>(after(part), &mut scratch[end + part..]);
                    }
                }
                _ => {
                    bundle(0).read::<S>(route(0, reversed), scratch);
                    bundle(1).read::<S>(route(1, reversed), &mut scratch[1..]);
                }
            }
        }
        for (group, first) in scratch.chunks_mut(pitch).zip((0..count).step_by(lanes)) {
            let elements = group.as_chunks_mut::<2>().0;
            if let Extra::Tangle { factors, .. } = self.extra {
                tangle_all(self.stages, halves::<T>(factors), elements);
            }
            if let Extra::Join { twiddles } = self.extra {
                let number = offsets[3] as usize + first;
                let start = number / MAX_LANES * (len - 1) * 2 * MAX_LANES + number % MAX_LANES;
                join::<S, T>(self.stages, elements, &pairs::<T>(twiddles).as_flattened()[start..]);
            } else {
                transform::<S, T>(self.stages, elements);
            }
            match self.extra {
                Extra::Turn { fine, coarse } => {
                    let (step, tables) = (self.across.strides[3] as usize, [fine, coarse].map(pairs::<T>));
                    turn(&mut elements[..*len], tables, offsets[3] as usize + first * step, step == 0);
                }
                Extra::Untangle { factors, .. } => {
                    elements[*len] = elements[0];
                    let [re, im] = halves::<T>(factors);
                    for (k, (&re, &im)) in re.iter().zip(im).enumerate() {
                        (elements[k], elements[len - k]) =
                            untangle(elements[k], elements[len - k], splat([re, im]));
                    }
                }
                _ => {}
            }
        }
        // SAFETY: the routes have the result's length, and the caller gives this thread those sequences.
        unsafe {
            if let Extra::Tangle { reals, .. } = self.extra {
                return bundle(2).write::<S>(route(2, reals), scratch);
            }
            for part in 2..4 {
                bundle(part).write::<S>(route(part, natural), &mut scratch[part - 2..]);
                if is_real {
                    bundle(part).write::<S>(after(part), &mut scratch[part - 2..]);
                }
            }
        }
    }
}

/// Tangles the elements after the first `stages.len` into those.
#[inline(always)]
fn tangle_all<V: Lanes>(stages: &Stages, [re, im]: Pair<&[V::Elem]>, elements: &mut [Pair<V>]) {
    let (len, (to, from)) = (stages.len, elements.split_at_mut(stages.len));
    for end in [0, len] {
        from[end] = [from[end][0] + from[end][0], V::constant(0.0)];
    }
    for (k, (&re, &im)) in re.iter().zip(im).enumerate() {
        let (low, high) = tangle(from[k], from[len - k], splat([re, im]));
        if k > 0 {
            to[stages.reversed[len - k] as usize / 2] = high;
        }
        to[stages.reversed[k] as usize / 2] = low;
    }
}

/// Turns sequences whose numbers are all this one if it `is_shared`, and otherwise rise from it.
#[inline(always)]
fn turn<V: Lanes>(
    elements: &mut [Pair<V>],
    [fine, coarse]: [&[Pair<V::Elem>]; 2],
    number: usize,
    is_shared: bool,
) {
    let (lane, coarse) = (number % MAX_LANES, &coarse[number / MAX_LANES * elements.len()..]);
    let rows = fine.as_flattened().as_chunks::<{ 2 * MAX_LANES }>().0;
    assert!(is_shared || lane + V::LANES <= MAX_LANES);
    for ((element, row), &coarse) in elements.iter_mut().zip(rows).zip(coarse) {
        let fine = if is_shared {
            splat([row[lane], row[MAX_LANES + lane]])
        } else {
            // SAFETY: the assertion keeps both vectors in their halves of the row.
            unsafe { [V::load(row.as_ptr().add(lane)), V::load(row.as_ptr().add(MAX_LANES + lane))] }
        };
        *element = times(*element, times(fine, splat(coarse)));
    }
}

/// Some of a pass's bundles of [`MAX_LANES`] sequences.
struct Share<'a, T>(&'a Pass<'a>, Range<usize>, PhantomData<T>);

impl<T: Real> Job for Share<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Result<()> {
        let (Self(pass, bundles, _), lanes) = (self, <T::Vector<S>>::LANES);
        let (count, len) = (pass.across.extent, pass.stages.len);
        // Sequences that share cache lines move together. Others go a vector at a time, which stays in a nearer cache.
        let together = if pass.steps == [1; 3] { lanes } else { MAX_LANES };
        let pitch = 2 * len * if matches!(pass.extra, Extra::Tangle { .. }) { 2 } else { 1 } + 2;
        let mut scratch = Scratch::<T::Vector<S>>::new(together / lanes * pitch)?;
        for bundle in bundles {
            let (outer, first) =
                (bundle / count.div_ceil(MAX_LANES), bundle % count.div_ceil(MAX_LANES) * MAX_LANES);
            let origin = pass.outer.at(outer);
            for first in (first..count.min(first + MAX_LANES)).step_by(together) {
                let offsets =
                    [0, 1, 2, 3].map(|part| origin[part] + first as isize * pass.across.strides[part]);
                // SAFETY: the loops come from the operands' layouts, and each share has its own bundles.
                unsafe {
                    pass.transform::<S, T>(offsets, together.min(count - first), scratch.vectors(), pitch)
                };
            }
        }
        Ok(())
    }
}
