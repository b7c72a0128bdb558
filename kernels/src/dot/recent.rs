//! Guesses whether a matrix is in the last cache, from what its thread has multiplied since it last did.
//!
//! A recurrent cell's matrix and one of a language model's sixty can have the same size. The first wants the most
//! arithmetic under way, and the second the longest prefetch.

use std::cell::RefCell;

/// Most of a small L3 cache.
const CACHE_BYTES: usize = 24 << 20;
const REMEMBERED: usize = 16;

thread_local! {
    /// The address and bytes of each matrix, the latest first.
    static RECENT: RefCell<[(usize, usize); REMEMBERED]> = const { RefCell::new([(0, 0); REMEMBERED]) };
}

/// Notes that a matrix is read, and tells whether it and all since its last reading fit the cache.
pub(super) fn note_reading(address: usize, bytes: usize) -> bool {
    RECENT.with_borrow_mut(|recent| {
        let place = recent.iter().position(|&(known, _)| known == address);
        let since = &mut recent[..=place.unwrap_or(REMEMBERED - 1)];
        since.rotate_right(1);
        since[0] = (address, bytes);
        place.is_some() && since.iter().map(|matrix| matrix.1).fold(0, usize::saturating_add) <= CACHE_BYTES
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matrices_are_cached_while_a_round_of_them_fits() {
        for (count, bytes, is_cached) in
            [(1, 9 << 20, true), (1, 30 << 20, false), (6, 4 << 20, true), (7, 4 << 20, false)]
        {
            let round = || {
                (1..=count)
                    .map(|number| note_reading(bytes + 100 * count + number, bytes))
                    .collect::<Vec<_>>()
            };
            assert_eq!([round(), round()], [vec![false; count], vec![is_cached; count]]);
        }
    }
}
