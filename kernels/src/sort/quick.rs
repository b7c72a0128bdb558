//! Quicksort of signed integers, on vectors and threads.

use std::sync::Mutex;

use abaca_scalar::Element;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_threads::{Cost, Team};

use super::network::Network;

/// `i32` or `i64`.
pub(super) trait Key: Element + Ord + bytemuck::Pod + num_traits::PrimInt {
    /// The float of its size, whose vectors carry it.
    type Float: Real;
}

impl Key for i32 {
    type Float = f32;
}

impl Key for i64 {
    type Float = f64;
}

/// Writes the keys in increasing order to `sorted`. The other two slices are left in no order.
pub(super) fn sort<K: Key>(keys: &mut [K], spare: &mut [K], sorted: &mut [K]) {
    assert!(keys.len() == spare.len() && keys.len() == sorted.len());
    // Each round of partitions is handed out anew, so it is a round that must be worth the threads.
    let team = Team::for_work(Cost::cycles(keys.len() + keys.len() / 2));
    let (threads, budget) = (team.size(), 2 * keys.len().max(1).ilog2() + 2);
    let whole = Part { keys, spare, sorted, floor: K::min_value(), budget };
    if threads == 1 {
        return whole.finish();
    }
    // Parts are uneven, so each thread gets many.
    let mut parts = vec![whole];
    for _ in 0..(8 * threads).ilog2() {
        parts = each(&team, parts, dispatch).into_iter().flatten().flatten().collect();
    }
    each(&team, parts, Part::finish);
}

/// Maps items on threads.
fn each<A: Send, B: Send>(team: &Team, items: Vec<A>, work: impl Fn(A) -> B + Sync) -> Vec<B> {
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    team.run(slots.len(), |share| {
        let mut slot = slots[share].lock().expect("only this share has the slot");
        slot.1 = slot.0.take().map(&work);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
}

/// Some keys, as much spare room, and their place in the result.
struct Part<'a, K> {
    keys: &'a mut [K],
    spare: &'a mut [K],
    sorted: &'a mut [K],
    /// No key is less.
    floor: K,
    /// How many more times it may be split, which bounds the depth and the harm of bad pivots.
    budget: u32,
}

impl<K: Key> Part<'_, K> {
    fn finish(self) {
        dispatch(self).into_iter().flatten().for_each(Self::finish);
    }

    /// The median of three medians of three.
    #[inline(always)]
    fn pivot(&self) -> K {
        let median = |[a, b, c]: [K; 3]| a.min(b).max(a.max(b).min(c));
        let sample = |i: usize| self.keys[self.keys.len() / 9 * i];
        median([0, 1, 2].map(|i| median([sample(i), sample(i + 3), sample(i + 6)])))
    }

    /// Moves the keys under `bound` to the front, and the others to the spare room. Counts the former.
    #[inline(always)]
    fn partition<V: Lanes>(&mut self, bound: K) -> usize {
        let (keys, spare) =
            (self.keys.as_mut_ptr().cast::<V::Elem>(), self.spare.as_mut_ptr().cast::<V::Elem>());
        let (bound, rest) = (V::from_word(bound.to_word()), self.keys.len() % V::LANES);
        let (whole, mut low) = (self.keys.len() - rest, 0);
        // SAFETY: neither side has had more keys than were read, so no store passes the last load.
        unsafe {
            for at in (0..whole).step_by(V::LANES) {
                let vector = V::load(keys.add(at));
                let is_low = vector.lt_bits(bound);
                vector.compress(is_low).store(keys.add(low));
                vector.compress(!is_low).store(spare.add(at - low));
                low += V::mask_bits(is_low).count_ones() as usize;
            }
            let vector = V::load_first(keys.add(whole), rest);
            let is_low = vector.lt_bits(bound) & V::first(rest);
            vector.compress(is_low).store_first(keys.add(low), rest);
            vector.compress(!is_low).store_first(spare.add(whole - low), rest);
            low + V::mask_bits(is_low).count_ones() as usize
        }
    }
}

/// Finishes a part, or splits it in two.
impl<K: Key> Job for Part<'_, K> {
    type Output = Option<[Self; 2]>;

    #[inline(always)]
    fn run<S: Simd>(mut self) -> Self::Output {
        let (from, to, len) = (self.keys.as_ptr().cast(), self.sorted.as_mut_ptr().cast(), self.keys.len());
        // SAFETY: the slices have one length, and a key has its float's size.
        unsafe {
            match len.div_ceil(<K::Float as Real>::Vector::<S>::LANES) {
                0 => {}
                1..=2 => Network::<K::Float, 2>::sort::<S>(from, to, len),
                3..=4 => Network::<K::Float, 4>::sort::<S>(from, to, len),
                5..=8 => Network::<K::Float, 8>::sort::<S>(from, to, len),
                9..=16 => Network::<K::Float, 16>::sort::<S>(from, to, len),
                _ if self.budget == 0 || self.floor == K::max_value() => {
                    self.sorted.copy_from_slice(self.keys);
                    self.sorted.sort_unstable();
                }
                _ => {
                    // A pivot that is the floor would split off nothing, so its equals go instead.
                    let pivot = self.pivot();
                    let bound = pivot.max(self.floor + K::one());
                    let low = self.partition::<<K::Float as Real>::Vector<S>>(bound);
                    return Some(self.halves(low, bound));
                }
            }
        }
        None
    }
}

impl<K: Key> Part<'_, K> {
    /// The two sides of a partition. Each has the memory that the other has left as its spare room.
    #[inline(always)]
    fn halves(self, low: usize, bound: K) -> [Self; 2] {
        let (budget, Self { keys, spare, sorted, floor, .. }) = (self.budget - 1, self);
        let (high_keys, low_spare) = spare.split_at_mut(keys.len() - low);
        let ((low_keys, high_spare), (low_sorted, high_sorted)) =
            (keys.split_at_mut(low), sorted.split_at_mut(low));
        // Keys that are all equal need no splitting.
        let low_budget = if bound == floor + K::one() { 0 } else { budget };
        [
            Self { keys: low_keys, spare: low_spare, sorted: low_sorted, floor, budget: low_budget },
            Self { keys: high_keys, spare: high_spare, sorted: high_sorted, floor: bound, budget },
        ]
    }
}
