//! A section that threads pass through in a fixed order, like OpenMP's `ordered`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// After this many polls, a few microseconds, the thread that is waited for may need this core.
const POLLS: usize = 256;

/// Lets the tickets numbered 0, 1, 2, … have their turns in that order.
///
/// A thread must take each number only as it starts on that piece of work, so that it never waits for one that nobody has.
///
/// ```
/// use std::sync::Mutex;
/// use std::sync::atomic::{AtomicUsize, Ordering};
///
/// let (turns, next, squares) = (abaca_threads::Turns::default(), AtomicUsize::new(0), Mutex::new(Vec::new()));
/// abaca_threads::run(4, |_| {
///     while let number @ ..100 = next.fetch_add(1, Ordering::Relaxed) {
///         let (ticket, square) = (turns.ticket(number), number * number);
///         ticket.wait();
///         squares.lock().unwrap().push(square);
///     }
/// });
/// assert!(squares.into_inner().unwrap().into_iter().eq((0..100).map(|number| number * number)));
/// ```
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Turns(AtomicUsize);

/// One turn. Dropping it waits for the turn and ends it, so an error or a panic holds up no later one.
#[derive(Debug)]
pub struct Ticket<'a> {
    turns: &'a Turns,
    number: usize,
}

impl Turns {
    /// The ticket with this number. Each is taken once.
    pub fn ticket(&self, number: usize) -> Ticket<'_> {
        Ticket { turns: self, number }
    }
}

impl Ticket<'_> {
    /// Returns when all earlier tickets have been dropped.
    pub fn wait(&self) {
        for polls in (0..).take_while(|_| self.turns.0.load(Acquire) < self.number) {
            if polls < POLLS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.wait();
        self.turns.0.store(self.number + 1, Release);
    }
}
