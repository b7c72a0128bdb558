//! The leaf that reduces whole contiguous fibers, a vector of cells at a time.

use std::mem::MaybeUninit;

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::{Convert, Element, Monoid};

use super::STRIPES;
use super::tree::{Spaced, column};
use crate::leaf::{Float, Floats, Integer, Leaf, Number, Operator, Pack, Step, Wide, with_row_parts};

/// Reduces `cells` fibers of `len` contiguous elements, `stride` apart, to contiguous results at `to`.
/// `len` is at most 16 times [`MAX_ROWS`](super::tree::MAX_ROWS).
#[derive(Clone, Copy)]
pub(super) struct Fibers {
    pub from: *const u8,
    pub len: usize,
    pub cells: usize,
    pub stride: isize,
    pub to: *mut u8,
}

impl<T: Number, O: Operator> Leaf<Integer<T, O>> for Fibers {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        for cell in 0..self.cells {
            let mut total = T::from_f64(O::IDENTITY);
            // SAFETY: `cell < cells`, so it has `len` contiguous elements and a place for its result.
            unsafe {
                for &x in std::slice::from_raw_parts(self.from.step(cell, self.stride).cast::<T>(), self.len)
                {
                    total = total.combine(x, O::MONOID);
                }
                self.to.cast::<T>().add(cell).write(total);
            }
        }
    }
}

impl<T: Real + Number, O: Operator> Leaf<Float<T, O>> for Fibers {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        debug_assert!(self.len / STRIPES <= super::tree::MAX_ROWS);
        let dense = self.stride == (self.len * size_of::<T>()) as isize;
        // SAFETY: each way reads only these fibers, and `packed` is given only dense ones; `packed` leaves the cells that it did not do.
        unsafe {
            let rest = match self.len {
                2 if dense => self.packed::<T::Vector<S>, O, 2>(),
                3 if dense => self.packed::<T::Vector<S>, O, 3>(),
                4 if dense => self.packed::<T::Vector<S>, O, 4>(),
                _ => *self,
            };
            with_row_parts!(<T::Vector<S>>::LANES, N => rest.short::<T::Vector<S>, O, N>().spread::<T::Vector<S>, O, N>());
        }
    }
}

impl Fibers {
    /// Does whole vectors of cells whose `LEN` elements lie end to end, by sorting `LEN` vectors into
    /// one for each position in the fiber. Returns the cells that are left.
    ///
    /// # Safety
    /// As for [`Fibers`], with `len == LEN` and no gap between fibers.
    #[inline(always)]
    unsafe fn packed<V: Lanes, O: Operator, const LEN: usize>(self) -> Self {
        let (bytes, groups) = (Floats::<V, O>::BYTES, self.cells / V::LANES);
        debug_assert!(self.len == LEN && self.stride == (LEN * size_of::<V::Elem>()) as isize);
        let thirds = [Third::<V>::new(0), Third::new(1), Third::new(2)];
        for group in 0..groups {
            let mut x = [V::constant(0.0); 4];
            for (i, x) in x[..LEN].iter_mut().enumerate() {
                // SAFETY: the group's fibers are `LEN` whole vectors.
                *x = unsafe { V::load(self.from.step(LEN * group + i, bytes).cast()) };
            }
            let total = match LEN {
                2 => join::<V, O>(x[0].deinterleave(x[1])),
                3 => join::<V, O>((join::<V, O>((thirds[0].of(&x), thirds[2].of(&x))), thirds[1].of(&x))),
                _ => {
                    let (low, high) = (x[0].deinterleave(x[1]), x[2].deinterleave(x[3]));
                    join::<V, O>((
                        join::<V, O>(low.0.deinterleave(high.0)),
                        join::<V, O>(low.1.deinterleave(high.1)),
                    ))
                }
            };
            // SAFETY: the group has a whole vector of results.
            unsafe {
                Floats::<V, O>::identity().combine(Floats::new(total)).store(self.to.step(group, bytes))
            };
        }
        let (from, to) = (self.from.step(LEN * groups, bytes), self.to.step(groups, bytes));
        Self { from, to, cells: self.cells % V::LANES, ..self }
    }

    /// Does whole vectors of cells whose fibers have at most 16 rows, with no loop for a fiber. Returns
    /// the cells that are left.
    ///
    /// # Safety
    /// As for [`Fibers`].
    #[inline(always)]
    unsafe fn short<V: Lanes, O: Operator, const N: usize>(self) -> Self {
        let (len, row_bytes) = (self.len, Wide::<Floats<V, O>, N>::BYTES);
        // SAFETY: each way reads `len` elements.
        unsafe {
            macro_rules! rows {
                ($whole:expr) => {
                    self.each::<V, O>(
                        #[inline(always)]
                        |from| {
                            let last = match O::MONOID {
                                // An element that comes twice changes no extreme, so the last row steps back.
                                Monoid::Min | Monoid::Max => {
                                    Wide::load(from.step(len - STRIPES, size_of::<V::Elem>() as isize))
                                }
                                _ => padded_row::<V, O, N>(
                                    from.step($whole, row_bytes),
                                    len - $whole * STRIPES,
                                ),
                            };
                            fold_row(column(
                                Spaced::<true> { first: from, stride: row_bytes, len: 0 },
                                $whole,
                                last,
                            ))
                        },
                    )
                };
            }
            match len {
                _ if len <= V::LANES => self.each::<V, O>(
                    #[inline(always)]
                    |from| padded::<V, O>(from, len),
                ),
                STRIPES => self.each::<V, O>(
                    #[inline(always)]
                    |from| fold_row::<V, O, N>(Wide::load(from)),
                ),
                ..STRIPES if N > 1 => self.each::<V, O>(
                    #[inline(always)]
                    |from| fold_row(padded_row::<V, O, N>(from, len)),
                ),
                17..=32 => rows!(1),
                33..=48 => rows!(2),
                49..=64 => rows!(3),
                65..=80 => rows!(4),
                // The mask shows the compiler that `column` needs no stack.
                81..=256 => rows!(((len - 1) / STRIPES) & 15),
                _ => self,
            }
        }
    }

    /// Does whole vectors of cells, given how to bring a fiber down to one vector. Returns the cells that
    /// are left.
    ///
    /// # Safety
    /// As for [`Fibers`].
    #[inline(always)]
    unsafe fn each<V: Lanes, O: Operator>(self, vector_of: impl Fn(*const u8) -> V) -> Self {
        let Self { mut from, mut to, .. } = self;
        for _ in 0..self.cells / V::LANES {
            let mut vectors = [V::constant(0.0); MAX_LANES];
            for vector in &mut vectors[..V::LANES] {
                (*vector, from) = (vector_of(from), from.step(1, self.stride));
            }
            // SAFETY: there is a result for each of these cells.
            unsafe { fold_lanes::<V, O>(vectors).store(to.cast()) };
            to = to.step(1, Floats::<V, O>::BYTES);
        }
        Self { from, to, cells: self.cells % V::LANES, ..self }
    }

    /// Brings each fiber down to one vector, and then folds a vector's worth of those together.
    ///
    /// # Safety
    /// As for [`Fibers`].
    #[inline(always)]
    unsafe fn spread<V: Lanes, O: Operator, const N: usize>(self) {
        let (size, stride) = (size_of::<V::Elem>() as isize, Wide::<Floats<V, O>, N>::BYTES);
        let rows = self.len / STRIPES;
        for first in (0..self.cells).step_by(V::LANES) {
            let (from, to) = (self.from.step(first, self.stride), self.to.step(first, size));
            let cells = V::LANES.min(self.cells - first);
            // A quarter of a vector of cells takes fewer shuffles one by one.
            let (mut vectors, are_few) = ([MaybeUninit::uninit(); MAX_LANES], 4 * cells <= V::LANES);
            // SAFETY: `cells` fibers and results are there; a fiber has `rows` rows and part of one more. Each of the
            // first `cells` vectors is written before it is read.
            unsafe {
                for (cell, place) in vectors[..cells].iter_mut().enumerate() {
                    let first = from.step(cell, self.stride);
                    let last = match self.len % STRIPES {
                        0 => Wide::identity(),
                        rest => padded_row::<V, O, N>(first.step(rows, stride), rest),
                    };
                    let vector = fold_row(column(Spaced::<true> { first, stride, len: 0 }, rows, last));
                    match are_few {
                        true => to.cast::<V::Elem>().add(cell).write(fold_vector::<V, O>(vector)),
                        false => _ = place.write(vector),
                    }
                }
                if are_few {
                    return;
                }
                let vectors = std::array::from_fn(
                    #[inline(always)]
                    |cell| if cell < cells { vectors[cell].assume_init() } else { V::constant(O::IDENTITY) },
                );
                let results = fold_lanes::<V, O>(vectors);
                if cells == V::LANES {
                    results.store(to.cast())
                } else {
                    results.store_first(to.cast(), cells)
                }
            }
        }
    }
}

#[inline(always)]
fn join<V: Lanes, O: Operator>((a, b): (V, V)) -> V {
    Floats::<V, O>::new(a).combine(Floats::new(b)).lanes()
}

/// `len` lanes from memory, and the identity in the others.
///
/// # Safety
/// As for [`Lanes::load_first`].
#[inline(always)]
unsafe fn padded<V: Lanes, O: Operator>(from: *const u8, len: usize) -> V {
    debug_assert!(len <= V::LANES);
    // SAFETY: `len` elements are readable, and fit a vector.
    let lanes = unsafe { V::load_first(from.cast(), len) };
    if O::MONOID == Monoid::Sum { lanes } else { V::select(V::first(len), lanes, V::constant(O::IDENTITY)) }
}

/// [`padded`] for a row of 16.
///
/// # Safety
/// `len` elements are readable, and they are at most 16.
#[inline(always)]
pub(super) unsafe fn padded_row<V: Lanes, O: Operator, const N: usize>(
    from: *const u8,
    len: usize,
) -> Wide<Floats<V, O>, N> {
    debug_assert!(len <= STRIPES);
    let (bytes, lanes_in) = (Floats::<V, O>::BYTES, Wide::<Floats<V, O>, N>::lanes_in);
    // SAFETY: `lanes_in` keeps each part within the `len` readable elements.
    Wide::from_fn(
        #[inline(always)]
        |part| Floats::new(unsafe { padded::<V, O>(from.step(part, bytes), lanes_in(part, len)) }),
    )
}

/// A fiber's 16 stripes, folded until they fit one vector.
#[inline(always)]
pub(super) fn fold_row<V: Lanes, O: Operator, const N: usize>(Wide(mut parts): Wide<Floats<V, O>, N>) -> V {
    macro_rules! steps {
        ($($half:literal)*) => {$(
            if $half < N {
                for i in 0..$half {
                    parts[i] = parts[i].combine(parts[i + $half]);
                }
            }
        )*};
    }
    steps!(4 2 1);
    parts[0].lanes()
}

/// The fold of one vector's lanes.
#[inline(always)]
pub(super) fn fold_vector<V: Lanes, O: Operator>(mut vector: V) -> V::Elem {
    for width in [8, 4, 2, 1] {
        if width < V::LANES {
            vector = join::<V, O>(vector.fold_step(vector, width));
        }
    }
    join::<V, O>((V::constant(O::IDENTITY), vector)).to_array()[0]
}

/// Lane `i` of the result is the fold of the lanes of vector `i`.
#[inline(always)]
fn fold_lanes<V: Lanes, O: Operator>(mut vectors: [V; MAX_LANES]) -> V {
    macro_rules! steps {
        ($($half:literal)*) => {$(
            if $half < V::LANES {
                for i in 0..$half {
                    vectors[i] = join::<V, O>(vectors[i].fold_step(vectors[i + $half], $half));
                }
            }
        )*};
    }
    steps!(8 4 2 1);
    join::<V, O>((V::constant(O::IDENTITY), vectors[0]))
}

/// Picks every third element out of three vectors. Three is prime to the number of lanes, so those
/// elements are all in different lanes: two blends collect them, and a permutation orders them.
struct Third<V: Lanes> {
    in_first: V::Mask,
    in_second: V::Mask,
    order: V,
}

impl<V: Lanes> Third<V> {
    #[inline(always)]
    fn new(start: usize) -> Self {
        let (mut vector, mut order) = ([V::Elem::default(); MAX_LANES], [V::Elem::default(); MAX_LANES]);
        for (cell, lane) in order[..V::LANES].iter_mut().enumerate() {
            let element = 3 * cell + start;
            vector[element % V::LANES] = Convert::from_u64((element / V::LANES) as u64);
            *lane = Element::from_word((element % V::LANES) as u64);
        }
        let vector = V::from_array(&vector);
        Self {
            in_first: vector.eq(V::constant(0.0)),
            in_second: vector.eq(V::constant(1.0)),
            order: V::from_array(&order),
        }
    }

    #[inline(always)]
    fn of(&self, x: &[V; 4]) -> V {
        V::select(self.in_first, x[0], V::select(self.in_second, x[1], x[2])).permute(self.order)
    }
}
