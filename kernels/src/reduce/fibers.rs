//! The leaf that reduces whole contiguous fibers, a vector of cells at a time.

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::{Convert, Element, Monoid};

use super::STRIPES;
use super::tree::{Spaced, column};
use crate::leaf::{Float, Floats, Integer, Leaf, Number, Operator, Pack, Step};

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
            // SAFETY: the caller's promise.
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
        let dense = self.stride == (self.len * size_of::<T>()) as isize;
        // SAFETY: the caller's promise; `packed` leaves the cells that it did not do.
        unsafe {
            let rest = match self.len {
                2 if dense => self.packed::<T::Vector<S>, O, 2>(),
                3 if dense => self.packed::<T::Vector<S>, O, 3>(),
                4 if dense => self.packed::<T::Vector<S>, O, 4>(),
                _ => *self,
            };
            rest.spread::<T::Vector<S>, O>();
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

    /// Brings each fiber down to one vector, and then folds a vector's worth of those together.
    ///
    /// # Safety
    /// As for [`Fibers`].
    #[inline(always)]
    unsafe fn spread<V: Lanes, O: Operator>(self) {
        let size = size_of::<V::Elem>() as isize;
        for first in (0..self.cells).step_by(V::LANES) {
            let (from, to) = (self.from.step(first, self.stride), self.to.step(first, size));
            let cells = V::LANES.min(self.cells - first);
            let mut vectors = [V::constant(O::IDENTITY); MAX_LANES];
            // SAFETY: `cells` fibers and results are there.
            unsafe {
                if self.len <= V::LANES && cells == V::LANES {
                    let mut vectors = vectors;
                    for (cell, vector) in vectors[..V::LANES].iter_mut().enumerate() {
                        *vector = padded::<V, O>(from.step(cell, self.stride), self.len);
                    }
                    fold_lanes::<V, O>(vectors).store(to.cast());
                    continue;
                }
                for (cell, vector) in vectors[..cells].iter_mut().enumerate() {
                    *vector = fold_stripes::<V, O>(from.step(cell, self.stride), self.len);
                }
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
    Floats::<V, O>::new(a).combine(Floats::new(b)).0
}

/// `len` lanes from memory, and the identity in the others.
///
/// # Safety
/// As for [`Lanes::load_first`].
#[inline(always)]
unsafe fn padded<V: Lanes, O: Operator>(from: *const u8, len: usize) -> V {
    // SAFETY: the caller's promise.
    let lanes = unsafe { V::load_first(from.cast(), len) };
    if O::MONOID == Monoid::Sum { lanes } else { V::select(V::first(len), lanes, V::constant(O::IDENTITY)) }
}

/// A fiber's 16 stripes, folded until they fit one vector.
///
/// # Safety
/// `len` elements are readable.
#[inline(always)]
unsafe fn fold_stripes<V: Lanes, O: Operator>(from: *const u8, len: usize) -> V {
    let (rows, rest, size) = (len / STRIPES, len % STRIPES, size_of::<V::Elem>() as isize);
    let (stride, mut count) = (STRIPES as isize * size, STRIPES / V::LANES);
    let mut parts = [V::constant(O::IDENTITY); STRIPES / 2];
    for (i, part) in parts[..count].iter_mut().enumerate() {
        let first = from.step(i * V::LANES, size);
        // SAFETY: there are `rows` whole rows, and `rest` elements of one more.
        unsafe {
            if rest > i * V::LANES {
                *part = padded::<V, O>(first.step(rows, stride), V::LANES.min(rest - i * V::LANES));
            }
            *part = column(Spaced::<true> { first, stride, len: 0 }, rows, Floats::<V, O>::new(*part)).0;
        }
    }
    while count > 1 {
        count /= 2;
        for i in 0..count {
            parts[i] = join::<V, O>((parts[i], parts[i + count]));
        }
    }
    parts[0]
}

/// Lane `i` of the result is the fold of the lanes of vector `i`. Interleaving two vectors lines up the
/// low half of each with its high half, which is the order's next step for both.
#[inline(always)]
fn fold_lanes<V: Lanes, O: Operator>(mut vectors: [V; MAX_LANES]) -> V {
    macro_rules! steps {
        ($($half:literal)*) => {$(
            if $half < V::LANES {
                for i in 0..$half {
                    vectors[i] = join::<V, O>(vectors[i].interleave(vectors[i + $half]));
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
