//! Sequences side by side, one in each lane, so that code for one sequence runs on a vector of them.

use std::marker::PhantomData;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, prefetch};
use abaca_storage::Buffer;

use crate::Result;

/// How many elements ahead a read asks for. Sequences that lie side by side have elements that are far apart.
const AHEAD: isize = 12;

/// One to [`MAX_LANES`] sequences, whose starts are `spacing` apart. They fill vectors in order, and each vector of them is a group.
#[derive(Clone, Copy)]
pub(crate) struct Bundle<T> {
    pub start: *mut T,
    pub spacing: isize,
    pub count: usize,
}

/// Which elements of each sequence move, and where they are in the scratch.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// The first element's offset from a sequence's start, and the distance to the next.
    pub offset: isize,
    pub step: isize,
    /// Each element's vector in its group's part of the scratch.
    pub places: &'a [u32],
    /// The vectors from one group's part to the next.
    pub pitch: usize,
}

impl<T: Real> Bundle<T> {
    /// Copies elements to the scratch, in a function of its own. Lanes that have no sequence get a copy of another or zero.
    ///
    /// # Safety
    /// As for [`carry`](Self::carry).
    #[inline(always)]
    pub unsafe fn read<S: Simd>(self, route: Route<'_>, scratch: &mut [T::Vector<S>]) {
        S::enter(Move::<T, true> {
            bundle: self,
            route,
            scratch: scratch.as_mut_ptr().cast(),
            len: scratch.len(),
        });
    }

    /// Copies elements from the scratch, in a function of its own.
    ///
    /// # Safety
    /// As for [`carry`](Self::carry).
    #[inline(always)]
    pub unsafe fn write<S: Simd>(self, route: Route<'_>, scratch: &mut [T::Vector<S>]) {
        S::enter(Move::<T, false> {
            bundle: self,
            route,
            scratch: scratch.as_mut_ptr().cast(),
            len: scratch.len(),
        });
    }

    /// Copies elements to the scratch if it `READS`, and otherwise from there.
    ///
    /// # Safety
    /// - The route's elements of each sequence are readable, or else writable by this thread alone.
    /// - `scratch` has each of its places, for each group.
    #[inline(always)]
    pub unsafe fn carry<V: Lanes<Elem = T>, const READS: bool>(self, route: Route<'_>, scratch: &mut [V]) {
        let (Self { start, spacing, count }, Route { offset, step, places, pitch }, lanes) =
            (self, route, V::LANES);
        debug_assert!(
            places.iter().all(|&place| (count - 1) / lanes * pitch + (place as usize) < scratch.len())
        );
        let scratch = scratch.as_mut_ptr().cast::<T>();
        let element = |lane: usize, i: usize| {
            start.wrapping_offset(offset + lane as isize * spacing + i as isize * step)
        };
        let vector = |first: usize, place: u32| scratch.wrapping_add(first * pitch + place as usize * lanes);
        // SAFETY: `element` is called for sequences of the bundle and elements of the route, and `vector` for their places.
        unsafe {
            if spacing == 1 && count > 1 {
                for (i, &place) in places.iter().enumerate() {
                    let row = element(0, i);
                    for ahead in [0, count / 2, count - 1] {
                        prefetch(row.wrapping_offset(AHEAD * step).wrapping_add(ahead));
                    }
                    for first in (0..MAX_LANES / lanes).map(|group| group * lanes) {
                        let (theirs, ours) = (row.wrapping_add(first), vector(first, place));
                        match count.saturating_sub(first) {
                            0 => break,
                            rest if rest < lanes && READS => V::load_first(theirs, rest).store(ours),
                            rest if rest < lanes => V::load(ours).store_first(theirs, rest),
                            _ if READS => V::load(theirs).store(ours),
                            _ => V::load(ours).store(theirs),
                        }
                    }
                }
                return;
            }
            let mut first = 0;
            while first < count {
                // A spare lane is the last sequence again, and is written before it.
                let last = (count - first).min(lanes) - 1;
                if READS && (last == 0 || spacing == 0) {
                    for (i, &place) in places.iter().enumerate() {
                        V::splat(element(first, i).read()).store(vector(first, place));
                    }
                } else if step == 1 && places.len() >= lanes && last > 0 {
                    let mut next = 0;
                    while next < places.len() {
                        // The last square overlaps the one before.
                        let i = next.min(places.len() - lanes);
                        let (mut square, places) =
                            ([V::constant(0.0); MAX_LANES], places.get_unchecked(i..i + lanes));
                        for j in 0..lanes {
                            square[j] = V::load(if READS {
                                element(first + j.min(last), i)
                            } else {
                                vector(first, places[j])
                            });
                        }
                        V::transpose(&mut square);
                        for j in (0..lanes).rev() {
                            square[j].store(if READS {
                                vector(first, places[j])
                            } else {
                                element(first + j.min(last), i)
                            });
                        }
                        next += lanes;
                    }
                } else if READS {
                    for (i, &place) in places.iter().enumerate() {
                        let mut gathered = [T::zero(); MAX_LANES];
                        for (j, x) in gathered[..lanes].iter_mut().enumerate() {
                            *x = element(first + j.min(last), i).read();
                        }
                        V::from_array(&gathered).store(vector(first, place));
                    }
                } else {
                    for j in 0..last + 1 {
                        for (i, &place) in places.iter().enumerate() {
                            element(first + j, i).write(vector(first, place).add(j).read());
                        }
                    }
                }
                first += lanes;
            }
        }
    }
}

struct Move<'a, T, const READS: bool> {
    bundle: Bundle<T>,
    route: Route<'a>,
    scratch: *mut T,
    len: usize,
}

impl<T: Real, const READS: bool> Job for Move<'_, T, READS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        // SAFETY: only `read` and `write` make a move, from a slice of this back end's vectors and under `carry`'s terms.
        unsafe {
            let scratch = std::slice::from_raw_parts_mut(self.scratch.cast::<T::Vector<S>>(), self.len);
            self.bundle.carry::<_, READS>(self.route, scratch);
        }
    }
}

/// Pooled memory for vectors, whose contents are unspecified.
pub(crate) struct Scratch<V>(Buffer, PhantomData<V>);

impl<V: Lanes> Scratch<V> {
    #[inline(always)]
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self(Buffer::new(len.saturating_add(1).saturating_mul(size_of::<V>()))?, PhantomData))
    }

    /// At least as many as were asked for.
    #[inline(always)]
    pub fn vectors(&mut self) -> &mut [V] {
        // SAFETY: a pooled buffer is initialised, and any bits are a vector of floats.
        unsafe { self.0.bytes_mut().align_to_mut().1 }
    }
}
