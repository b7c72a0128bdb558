//! The pool that keeps the memory of dropped buffers for the next ones.
//!
//! Fresh memory costs several times more to fill than reused memory. The pool is shared by all
//! threads and holds at most [`limit`] bytes, freeing the oldest first. In front of it each thread
//! keeps up to 2 MiB of small buffers. It reaches those with no lock, and they are in its own core's cache.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::block::{Block, Class};

const DEFAULT_LIMIT: usize = if usize::BITS < 64 { 128 << 20 } else { 1 << 30 };
const LOCAL_BYTES: usize = 2 << 20;
const LOCAL_CLASSES: usize = Class::of(1 << 20).0 as usize + 1;

static LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT_LIMIT);
static SHARED: Mutex<Shared> =
    Mutex::new(Shared { shelves: Vec::new(), clock: 0, pooled: 0, lent: 0, peak: 0, allocations: 0 });

thread_local! {
    static LOCAL: Local = const { Local { heads: [const { Cell::new(None) }; LOCAL_CLASSES], bytes: Cell::new(0) } };
}

/// How much memory buffers use. Sizes are as rounded up by the pool; adopted vectors are not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Bytes in buffers that exist, and in the small ones that other threads keep.
    pub live: usize,
    /// The most bytes in buffers, and in all threads' small ones, since [`reset_peak`].
    pub peak: usize,
    /// Bytes that the pool and this thread keep for reuse.
    pub pooled: usize,
    /// How many times the system has been asked for memory.
    pub allocations: u64,
}

/// The pool's figures now.
pub fn statistics() -> Statistics {
    let local = LOCAL.try_with(|local| local.bytes.get()).unwrap_or(0);
    let Shared { pooled, lent, peak, allocations, .. } = *shared();
    Statistics { live: lent - local, peak, pooled: pooled + local, allocations }
}

/// Starts the peak again from the bytes in use now.
pub fn reset_peak() {
    let _ = LOCAL.try_with(Local::flush);
    let mut shared = shared();
    shared.peak = shared.lent;
}

/// The most bytes that the pool keeps: at first 1 GiB, or 128 MiB with 32-bit addresses.
pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Sets the most bytes that the pool keeps, and frees what is over. With 0 nothing is ever kept.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    shrink_to(bytes);
}

/// Frees all that the pool and this thread keep.
pub fn empty() {
    shrink_to(0);
}

fn shrink_to(bytes: usize) {
    let _ = LOCAL.try_with(Local::flush);
    let evicted = shared().evict(bytes);
    drop(evicted);
}

/// A block, and whether it is fresh and so all zeros.
#[inline]
pub(crate) fn take(class: Class) -> Option<(Block, bool)> {
    match LOCAL.try_with(|local| local.pop(class)) {
        Ok(Some(block)) => Some((block, false)),
        _ => take_shared(class),
    }
}

#[inline]
pub(crate) fn give(block: Block) {
    let mut block = Some(block);
    let _ = LOCAL.try_with(|local| block = block.take().and_then(|block| local.push(block)));
    if let Some(block) = block {
        give_shared(block);
    }
}

fn take_shared(class: Class) -> Option<(Block, bool)> {
    let mut pool = shared();
    if let Some((_, block)) = pool.shelves.get_mut(usize::from(class.0)).and_then(VecDeque::pop_back) {
        pool.pooled -= class.bytes();
        pool.lend(class);
        return Some((block, false));
    }
    drop(pool);
    let block = Block::allocate(class).or_else(|| {
        empty();
        Block::allocate(class)
    })?;
    let mut pool = shared();
    pool.allocations += 1;
    pool.lend(class);
    Some((block, true))
}

/// Blocks are freed after the lock is released, because unmapping is slow.
fn give_shared(block: Block) {
    let (class, limit) = (block.class(), limit());
    let mut pool = shared();
    pool.lent -= class.bytes();
    let evicted = if class.bytes() > limit {
        vec![block]
    } else {
        pool.shelve(block);
        pool.evict(limit)
    };
    drop(pool);
    drop(evicted);
}

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Shared {
    /// For each class, its blocks and when they came back, oldest first.
    shelves: Vec<VecDeque<(u64, Block)>>,
    clock: u64,
    pooled: usize,
    /// Bytes in buffers and in threads' own lists.
    lent: usize,
    peak: usize,
    allocations: u64,
}

impl Shared {
    fn lend(&mut self, class: Class) {
        self.lent += class.bytes();
        self.peak = self.peak.max(self.lent);
    }

    fn shelve(&mut self, block: Block) {
        let shelf = usize::from(block.class().0);
        if self.shelves.len() <= shelf {
            self.shelves.resize_with(shelf + 1, VecDeque::new);
        }
        self.clock += 1;
        self.pooled += block.class().bytes();
        self.shelves[shelf].push_back((self.clock, block));
    }

    /// Takes out the oldest blocks until at most `bytes` are left.
    fn evict(&mut self, bytes: usize) -> Vec<Block> {
        let mut evicted = Vec::new();
        while self.pooled > bytes {
            let oldest =
                self.shelves.iter_mut().min_by_key(|shelf| shelf.front().map_or(u64::MAX, |(at, _)| *at));
            let (_, block) = oldest.and_then(VecDeque::pop_front).expect("pooled bytes are on a shelf");
            self.pooled -= block.class().bytes();
            evicted.push(block);
        }
        evicted
    }
}

type Link = Option<NonNull<u8>>;

/// One thread's small blocks: a list for each class, linked through the blocks' first words.
struct Local {
    heads: [Cell<Link>; LOCAL_CLASSES],
    bytes: Cell<usize>,
}

impl Local {
    #[inline]
    fn pop(&self, class: Class) -> Option<Block> {
        let head = self.heads.get(usize::from(class.0))?;
        let start = head.get()?;
        self.bytes.set(self.bytes.get() - class.bytes());
        // SAFETY: `push` gave this list a block of this class, and wrote the link in it.
        unsafe {
            head.set(start.cast::<Link>().read());
            Some(Block::from_raw(start, class))
        }
    }

    /// Gives the block back if there is no room for it.
    #[inline]
    fn push(&self, block: Block) -> Option<Block> {
        let is_small = usize::from(block.class().0) < LOCAL_CLASSES;
        if is_small && self.bytes.get() + block.class().bytes() > LOCAL_BYTES {
            // Otherwise sizes that are no longer used would keep out those that are.
            self.flush();
        }
        let bytes = self.bytes.get() + block.class().bytes();
        match self.heads.get(usize::from(block.class().0)) {
            Some(head) if bytes <= LOCAL_BYTES.min(limit()) => {
                let start = block.into_raw();
                // SAFETY: every block is large and aligned enough for a pointer, and we own this one.
                unsafe { start.cast::<Link>().write(head.replace(Some(start))) };
                self.bytes.set(bytes);
                None
            }
            _ => Some(block),
        }
    }

    #[cold]
    fn flush(&self) {
        for class in 0..LOCAL_CLASSES {
            while let Some(block) = self.pop(Class(class as u8)) {
                give_shared(block);
            }
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.flush();
    }
}
