//! A section that items pass through in a fixed order, like OpenMP's `ordered`, but that holds up no thread for long.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::simulation;

/// Gives the items numbered 0, 1, 2, … their turns in that order.
///
/// ```
/// use std::{sync::Mutex, time::Duration};
///
/// let (turns, squares) = (abaca_threads::Turns::default(), Mutex::new(Vec::new()));
/// abaca_threads::run(100, |number| {
///     turns.take(number, number * number, Duration::from_micros(1), |square| squares.lock().unwrap().push(square));
/// });
/// assert!(squares.into_inner().unwrap().into_iter().eq((0..100).map(|number| number * number)));
/// ```
#[derive(Debug)]
#[repr(align(64))]
pub struct Turns<T> {
    /// The number whose turn it is. It changes under the lock, which orders the sections, and is polled without.
    now: AtomicUsize,
    left: Mutex<BTreeMap<usize, T>>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { now: AtomicUsize::new(0), left: Mutex::default() }
    }
}

impl<T> Turns<T> {
    /// Calls `section` on an item in its turn, and then on the next ones that have been left. If its turn does not come
    /// within `patience`, the item is left for the call that has the one before. Each number is taken once.
    pub fn take(&self, mut number: usize, item: T, patience: Duration, mut section: impl FnMut(T)) {
        let (start, left) = (Instant::now(), || self.left.lock().unwrap_or_else(PoisonError::into_inner));
        while self.now.load(Relaxed) != number && start.elapsed() < patience {
            std::hint::spin_loop();
        }
        let mut next = match left() {
            _guard if self.now.load(Relaxed) == number => Some(item),
            mut left => left.insert(number, item),
        };
        while let Some(item) = next {
            simulation::in_turn(|| section(item));
            number += 1;
            let mut left = left();
            self.now.store(number, Relaxed);
            next = left.remove(&number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_comes_early_is_left_to_the_call_before_it() {
        let (turns, mut calls) = (Turns::default(), Vec::new());
        for number in [2, 0, 4, 1, 3] {
            turns.take(number, number, Duration::ZERO, |item| calls.push((number, item)));
        }
        assert_eq!(calls, [(0, 0), (1, 1), (1, 2), (3, 3), (3, 4)]);
    }

    #[test]
    fn a_simulation_runs_no_turns_side_by_side() {
        let (turns, nap) = (Turns::default(), Duration::from_millis(1));
        let share = |number| turns.take(number, nap, Duration::ZERO, std::thread::sleep);
        assert!(crate::simulate(8, || crate::run(8, share)).1.time >= 8 * nap);
    }
}
