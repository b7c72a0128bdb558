//! The leaves that move or combine one run of elements for each pair of a slot and a pick.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use abaca_scalar::lanes::{Simd, prefetch};
use abaca_scalar::{DType, Monoid, bf16, f16};

use super::actions::{Action, Converted, Move, Updating, Widened};
use super::{DROPPED, IN_ORDER, Run};
use crate::leaf::{Family, LINE, Leaf, Max, Min, Number, Product, Step, enter, with_family};

/// How many pairs ahead their rows are prefetched, and how much of each.
const AHEAD: usize = 16;
const PREFETCHED_BYTES: usize = 4 * LINE;

/// How many slots show whether the others repeat.
const SAMPLE: usize = 64;

/// What a short run at a dropped slot holds.
static ZEROS: [u8; 4 * LINE] = [0; _];

/// A run at each pair of `numbers`, which move it by that many `steps` in the cells and the picked array.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub run: Run,
    pub numbers: [&'a [usize]; 2],
    pub steps: [isize; 2],
    /// Whether the cells and the picked runs are few enough to be in the cache.
    pub is_cached: bool,
}

pub(super) type RowsLeaf = unsafe fn(&Rows<'_>);

impl Rows<'_> {
    #[inline(always)]
    fn at<A: Action>(&self, slot: usize, pick: usize) -> (*mut A::Cell, *mut A::Picked) {
        (self.run.cells.step(slot, self.steps[0]).cast(), self.run.picked.step(pick, self.steps[1]).cast())
    }

    /// Calls `visit` with each pair's slot, cell and picked element. Picks that are in order are only counted.
    #[inline(always)]
    fn for_pairs<A: Action>(self, visit: impl Fn(usize, *mut A::Cell, *mut A::Picked)) {
        let ([slots, picks], mut picked) = (self.numbers, self.at::<A>(0, 0).1);
        if picks.as_ptr() == IN_ORDER.as_ptr() {
            for &slot in slots {
                visit(slot, self.at::<A>(slot, 0).0, picked);
                picked = picked.step(1, self.steps[1]);
            }
        } else {
            for (&slot, &pick) in slots.iter().zip(picks) {
                let (cell, picked) = self.at::<A>(slot, pick);
                visit(slot, cell, picked);
            }
        }
    }

    /// Copies contiguous runs of from `N` to `2 * N` bytes, as their first `N` and their last.
    ///
    /// # Safety
    /// As for [`Action`], for every run.
    #[inline(always)]
    unsafe fn copy_ends<A: Action, const N: usize>(self, bytes: usize) {
        self.for_pairs::<A>(
            #[inline(always)]
            |slot, cell, picked| {
                let (from, to): (*const u8, *mut u8) = match A::TAKES {
                    true if slot == DROPPED => (ZEROS.as_ptr(), picked.cast()),
                    true => (cell.cast(), picked.cast()),
                    false => (picked.cast(), cell.cast()),
                };
                // SAFETY: a run is no longer than the zeros.
                unsafe {
                    to.copy_from_nonoverlapping(from, N);
                    to.add(bytes - N).copy_from_nonoverlapping(from.add(bytes - N), N);
                }
            },
        );
    }

    /// How many of the first [`SAMPLE`] slots are the same as the one before, as where the indices are sorted.
    #[inline(always)]
    fn repeats(&self) -> usize {
        let Some(slots) = self.numbers[0].first_chunk::<SAMPLE>() else { return 0 };
        slots.windows(2).filter(|pair| pair[0] == pair[1]).count()
    }

    /// Does runs of one element whose slots are sorted. Updates of one cell wait for each other, and where they end cannot be
    /// predicted. So parts that share no cell take turns.
    ///
    /// # Safety
    /// As for [`Action`], for every run, and no slot is dropped.
    #[inline(always)]
    unsafe fn interleaved<A: Action>(self, pick: impl Fn(usize) -> usize) {
        const PARTS: usize = 4;
        let slots = self.numbers[0];
        let mut ends = [slots.len(); PARTS + 1];
        for (part, end) in ends[..PARTS].iter_mut().enumerate() {
            *end =
                slots.partition_point(|&slot| (slot as isize) < slots[part * slots.len() / PARTS] as isize);
        }
        let shortest = ends.windows(2).map(|pair| pair[1] - pair[0]).fold(usize::MAX, usize::min);
        // SAFETY: each position is before the end of its part, and so is a pair's.
        let update = |i: usize| unsafe {
            let (cell, picked) = self.at::<A>(*slots.get_unchecked(i), pick(i));
            A::element(cell, picked);
        };
        for i in 0..shortest {
            for start in &ends[..PARTS] {
                update(start + i);
            }
        }
        for pair in ends.windows(2) {
            (pair[0] + shortest..pair[1]).for_each(update);
        }
    }

    /// Does runs of one element, whose picks `pick` gives. A cell stays in a register while its slot repeats, since a store
    /// and a load take longer than most updates do.
    ///
    /// # Safety
    /// As for [`Action`], for every run.
    #[inline(always)]
    unsafe fn elements<A: Action>(self, pick: impl Fn(usize) -> usize) {
        let (slots, mut i) = (self.numbers[0], 0);
        // SAFETY: the cells and the picked elements are those of the pairs; a dropped slot is never read.
        unsafe {
            let repeats = if A::COPIES { 0 } else { self.repeats() };
            if (SAMPLE / 4..SAMPLE - 3).contains(&repeats) && is_sorted(slots) {
                return self.interleaved::<A>(pick);
            } else if repeats <= SAMPLE / 4 * 3
                && (!A::TAKES || slots.iter().fold(0, |all, slot| all | slot) & DROPPED == 0)
            {
                let apply = |(i, &slot): (usize, &usize)| {
                    let (cell, picked) = self.at::<A>(slot, pick(i));
                    A::element(cell, picked);
                    // No instruction, but AVX-512's gathers would take longer.
                    compiler_fence(SeqCst);
                };
                // The speed of a loop of one would depend on where its code lies.
                let (groups, rest) = slots.as_chunks::<8>();
                groups
                    .iter()
                    .enumerate()
                    .for_each(|(number, group)| (8 * number..).zip(group).for_each(apply));
                return (8 * groups.len()..).zip(rest).for_each(apply);
            } else if A::TAKES {
                for (i, &slot) in slots.iter().enumerate() {
                    let (cell, picked) = self.at::<A>(slot, pick(i));
                    if slot == DROPPED { picked.write_bytes(0, 1) } else { A::element(cell, picked) }
                }
                return;
            }
            while let Some(&slot) = slots.get(i) {
                let cell = self.at::<A>(slot, 0).0;
                let mut value = cell.read();
                while slots.get(i) == Some(&slot) {
                    let picked = self.at::<A>(0, pick(i)).1;
                    if !A::keeps(value, picked.read()) {
                        A::element(&raw mut value, picked);
                    }
                    i += 1;
                }
                cell.write(value);
            }
        }
    }

    /// Does contiguous runs of a few elements, such as points in space. Fetching ahead would take longer than they do.
    ///
    /// # Safety
    /// As for [`Action`], for every run, and no slot is dropped.
    #[inline(always)]
    unsafe fn points<A: Action, const LEN: usize>(self) {
        self.for_pairs::<A>(
            #[inline(always)]
            |_, cells, picked| {
                // SAFETY: the run has `LEN` elements on each side. With them all read first, the compiler can use one vector.
                unsafe {
                    let (mut values, mut updates) =
                        (cells.cast::<[A::Cell; LEN]>().read(), picked.cast::<[A::Picked; LEN]>().read());
                    for (value, update) in values.iter_mut().zip(&mut updates) {
                        A::element(value, update);
                    }
                    cells.cast::<[A::Cell; LEN]>().write(values);
                }
            },
        );
    }

    /// Does runs that are contiguous on both sides. A constant for `len` leaves the loop no inner loops.
    ///
    /// # Safety
    /// As for [`Action`], for every run.
    #[inline(always)]
    unsafe fn contiguous<A: Action, S: Simd>(self, len: usize) {
        let [slots, picks] = self.numbers;
        let count = slots.len().min(picks.len());
        // The CPU fetches picks in order by itself, and the loop is then short enough to keep up with it.
        if (A::COMMON || A::ADDS) && picks.as_ptr() == IN_ORDER.as_ptr() && !A::TAKES {
            let (aheads, mut picked) = (slots.get(AHEAD..).unwrap_or_default(), self.at::<A>(0, 0).1);
            macro_rules! run {
                ($slot:expr) => {
                    // SAFETY: the run is the next pair's, with `len` contiguous elements.
                    unsafe { A::row::<S>(self.at::<A>($slot, 0).0, picked, len) };
                    picked = picked.step(1, self.steps[1]);
                };
            }
            for (&slot, &ahead) in slots.iter().zip(aheads) {
                prefetch_row(self.at::<A>(ahead, 0).0.cast(), len * size_of::<A::Cell>());
                run!(slot);
            }
            for &slot in &slots[aheads.len()..] {
                run!(slot);
            }
            return;
        }
        for i in 0..count {
            let ahead = (i + AHEAD).min(count - 1);
            let (cell, picked) = self.at::<A>(slots[ahead], picks[ahead]);
            prefetch_row(cell.cast(), len * size_of::<A::Cell>());
            prefetch_row(picked.cast(), len * size_of::<A::Picked>());
            let (cell, picked) = self.at::<A>(slots[i], picks[i]);
            // SAFETY: the run is one of the pairs', with `len` contiguous elements; a dropped slot is never read.
            unsafe {
                if A::TAKES && slots[i] == DROPPED {
                    picked.write_bytes(0, len)
                } else {
                    A::row::<S>(cell, picked, len)
                }
            }
        }
    }
}

impl<A: Action> Leaf<A> for Rows<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let rows @ Self { run: Run { len, strides, .. }, numbers: [slots, picks], .. } = *self;
        let sizes = [size_of::<A::Cell>() as isize, size_of::<A::Picked>() as isize];
        let contiguous = strides == sizes;
        let bytes = len * size_of::<A::Cell>();
        // SAFETY: each arm keeps to the runs of the pairs, and the contiguous ones have checked the strides.
        unsafe {
            match len {
                // With constant steps an element takes a few instructions, and so more loads are under way.
                1 if rows.steps == sizes && picks.as_ptr() == IN_ORDER.as_ptr() => {
                    Self { steps: sizes, ..rows }.elements::<A>(|i| i)
                }
                1 => rows.elements::<A>(|i| picks[i]),
                _ if A::COPIES && contiguous && (4..LINE).contains(&bytes) => match bytes {
                    // Points of two to four coordinates.
                    8 => rows.copy_ends::<A, 8>(8),
                    16 => rows.copy_ends::<A, 16>(16),
                    ..8 => rows.copy_ends::<A, 4>(bytes),
                    9..16 => rows.copy_ends::<A, 8>(bytes),
                    17..32 => rows.copy_ends::<A, 16>(bytes),
                    _ => rows.copy_ends::<A, 32>(bytes),
                },
                // Fetching ahead would take as long as the copies do.
                _ if A::COPIES && contiguous && rows.is_cached && (LINE..=4 * LINE).contains(&bytes) => {
                    match bytes {
                        LINE => rows.copy_ends::<A, LINE>(LINE),
                        ..=128 => rows.copy_ends::<A, LINE>(bytes),
                        _ => rows.copy_ends::<A, 128>(bytes),
                    }
                }
                2 if A::ADDS && contiguous => rows.points::<A, 2>(),
                3 if A::ADDS && contiguous => rows.points::<A, 3>(),
                4 if A::ADDS && contiguous => rows.points::<A, 4>(),
                8 if A::COMMON && contiguous => rows.contiguous::<A, S>(8),
                16 if A::COMMON && contiguous => rows.contiguous::<A, S>(16),
                32 if A::COMMON && contiguous => rows.contiguous::<A, S>(32),
                64 if A::COMMON && contiguous => rows.contiguous::<A, S>(64),
                _ if contiguous => rows.contiguous::<A, S>(len),
                _ => {
                    for (&slot, &pick) in slots.iter().zip(picks) {
                        let (cell, picked) = rows.at::<A>(slot, pick);
                        for i in 0..len {
                            let (cell, picked) = (cell.step(i, strides[0]), picked.step(i, strides[1]));
                            if A::TAKES && slot == DROPPED {
                                picked.write_bytes(0, 1)
                            } else {
                                A::element(cell, picked)
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Whether they rise as signed numbers, which offsets may be. With no branch it becomes vector code.
#[inline(always)]
fn is_sorted(slots: &[usize]) -> bool {
    let mut signs = 0;
    for (slot, next) in slots.iter().zip(&slots[1..]) {
        signs |= next.wrapping_sub(*slot);
    }
    signs as isize >= 0
}

#[inline(always)]
fn prefetch_row(row: *const u8, bytes: usize) {
    prefetch(row);
    for offset in (LINE..PREFETCHED_BYTES).step_by(LINE) {
        if offset < bytes {
            prefetch(row.wrapping_add(offset));
        }
    }
}

/// The leaf on the active back end.
///
/// # Safety
/// As for [`Action`], for every run.
unsafe fn wide<A: Action>(rows: &Rows<'_>) {
    // SAFETY: the leaf asks of the runs what this function does.
    unsafe { enter::<A, _>(rows) }
}

/// The leaf compiled once, in the target's baseline vectors: for the rarer combinations.
///
/// # Safety
/// As for `wide`.
unsafe fn plain<A: Action>(rows: &Rows<'_>) {
    // SAFETY: the leaf asks of the runs what this function does.
    unsafe { Leaf::<A>::run::<abaca_scalar::lanes::Single>(rows) }
}

/// Copies to the picked array if `TAKES`, and otherwise from it.
pub(super) fn moving<const TAKES: bool>(size: usize) -> RowsLeaf {
    match size {
        1 => plain::<Move<u8, TAKES>>,
        2 => plain::<Move<u16, TAKES>>,
        4 => wide::<Move<u32, TAKES>>,
        _ => wide::<Move<u64, TAKES>>,
    }
}

/// Combines updates into cells in their own type, for all but the sums that are [`Widening`].
pub(super) fn combining(monoid: Monoid, dtype: DType) -> RowsLeaf {
    fn half<T: Number>(monoid: Monoid) -> RowsLeaf {
        match monoid {
            Monoid::Min => plain::<Updating<T, T, Min>>,
            Monoid::Max => plain::<Updating<T, T, Max>>,
            _ => plain::<Updating<T, T, Product>>,
        }
    }
    type Of<F> = Updating<<F as Family>::Elem, <F as Family>::Elem, <F as Family>::Operator>;
    match dtype {
        DType::F16 => half::<f16>(monoid),
        DType::BF16 => half::<bf16>(monoid),
        _ => with_family!(monoid, dtype, F => wide::<Of<F>> as RowsLeaf, plain::<Of<F>> as RowsLeaf),
    }
}

/// The leaves of a sum that is kept in `f64`. The sums play the cells in the first two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Widening {
    pub load: RowsLeaf,
    pub add: RowsLeaf,
    pub store: RowsLeaf,
}

impl Widening {
    pub fn of(dtype: DType) -> Option<Self> {
        macro_rules! leaves {
            ($how:ident $t:ty) => {
                Some(Self {
                    load: $how::<Updating<f64, $t, Converted>>,
                    add: $how::<Updating<f64, $t, Widened>>,
                    store: $how::<Updating<$t, f64, Converted>>,
                })
            };
        }
        match dtype {
            DType::F32 => leaves!(wide f32),
            DType::F16 => leaves!(plain f16),
            DType::BF16 => leaves!(plain bf16),
            _ => None,
        }
    }
}
