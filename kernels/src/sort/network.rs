//! A bitonic sorting network, for as many signed integers as the registers hold.
//!
//! While it runs, key `i` is in lane `i / ROWS` of row `i % ROWS`. Most exchanges are then between whole
//! rows, and need no shuffle.

use std::array::from_fn;

use abaca_scalar::Element;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd};

/// Sorts `len` integers of `T`'s size, which fit `ROWS` vectors, from `from` to `to`.
pub(super) struct Network<T, const ROWS: usize> {
    from: *const T,
    to: *mut T,
    len: usize,
}

impl<T: Real, const ROWS: usize> Network<T, ROWS> {
    /// # Safety
    /// `len` elements are readable at `from` and writable at `to`.
    #[inline(always)]
    pub unsafe fn sort<S: Simd>(from: *const T, to: *mut T, len: usize) {
        S::enter(Self { from, to, len });
    }
}

impl<T: Real, const ROWS: usize> Job for Network<T, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let lanes = T::Vector::<S>::LANES;
        let greatest = T::Vector::<S>::from_word(T::neg_zero().to_word() - 1);
        let filled = |row: usize| self.len.saturating_sub(row * lanes).min(lanes);
        let mut rows = [greatest; ROWS];
        for (row, keys) in rows.iter_mut().enumerate() {
            // SAFETY: `sort`'s promise, for the lanes that are within `len`.
            let given = unsafe { Lanes::load_first(self.from.wrapping_add(row * lanes), filled(row)) };
            *keys = Lanes::select(T::Vector::<S>::first(filled(row)), given, greatest);
        }
        sort(&mut rows);
        for (row, keys) in rows.into_iter().enumerate() {
            // SAFETY: as for the loads. Masked stores are slow on some CPUs, so whole rows avoid them.
            unsafe {
                match filled(row) {
                    0 => break,
                    len if len == lanes => keys.store(self.to.add(row * lanes)),
                    len => keys.store_first(self.to.add(row * lanes), len),
                }
            }
        }
    }
}

#[inline(always)]
fn sort<V: Lanes, const ROWS: usize>(rows: &mut [V; ROWS]) {
    // Each merge compares a run with its neighbour's mirror image, and then with ever nearer keys.
    macro_rules! exchange {
        ($($flip:literal)*) => {$(exchange_rows::<V, ROWS, $flip>(rows);)*};
    }
    exchange!(1 3 1);
    if ROWS > 4 {
        exchange!(7 2 1);
    }
    if ROWS > 8 {
        exchange!(15 4 2 1);
    }
    for level in 0..V::LANES.ilog2() {
        let (mirror, is_upper) = (partners::<V>((2 << level) - 1), has_bit::<V>(1 << level));
        for row in 0..ROWS / 2 {
            let (a, b) = (rows[row], rows[ROWS - 1 - row].permute(mirror));
            let (low, high) = (a.min_bits(b), a.max_bits(b));
            rows[row] = V::select(is_upper, high, low);
            rows[ROWS - 1 - row] = V::select(is_upper, low, high).permute(mirror);
        }
        for bit in (0..level).rev() {
            let (across, is_upper) = (partners::<V>(1 << bit), has_bit::<V>(1 << bit));
            for row in rows.iter_mut() {
                let other = row.permute(across);
                *row = V::select(is_upper, row.max_bits(other), row.min_bits(other));
            }
        }
        exchange!(8 4 2 1);
    }
    for _ in 0..ROWS.ilog2() {
        let old = *rows;
        for row in 0..ROWS / 2 {
            (rows[2 * row], rows[2 * row + 1]) = old[row].interleave(old[row + ROWS / 2]);
        }
    }
}

/// Orders each pair of rows whose numbers differ in the bits of `FLIP`.
#[inline(always)]
fn exchange_rows<V: Lanes, const ROWS: usize, const FLIP: usize>(rows: &mut [V; ROWS]) {
    for low in 0..ROWS {
        let high = low ^ FLIP;
        if low < high && high < ROWS {
            (rows[low], rows[high]) = (rows[low].min_bits(rows[high]), rows[low].max_bits(rows[high]));
        }
    }
}

#[inline(always)]
fn lane_numbers<V: Lanes>() -> V {
    V::from_array(&from_fn(|lane| Element::from_word(lane as u64)))
}

/// The number of each lane, with these bits flipped.
#[inline(always)]
fn partners<V: Lanes>(flip: u64) -> V {
    lane_numbers::<V>() ^ V::from_word(flip)
}

#[inline(always)]
fn has_bit<V: Lanes>(bit: u64) -> V::Mask {
    V::from_word(0).lt_bits(lane_numbers::<V>() & V::from_word(bit))
}
