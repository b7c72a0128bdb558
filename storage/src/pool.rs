//! The pool that keeps the memory of dropped buffers for the next ones.
//!
//! Fresh memory costs several times more to fill than reused memory. The pool is shared by all threads,
//! and frees its oldest blocks first. It keeps:
//!
//! - no more than [`limit`];
//! - no more than has ever been in use at once, or 32 MiB if that is more.
//!
//! On Linux, the system may take back all but the newest of the blocks of 2 MiB and more, whenever it is
//! short of memory. Until it does, they count as resident and are as quick to reuse.
//!
//! In front of the pool each thread keeps up to 2 MiB of small buffers. It reaches those with no lock, and
//! they are in its own core's cache.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use triomphe::UniqueArc;

use crate::block::{Block, Class};
use crate::shelves::Shelves;
use crate::{ALIGN, Buffer, container};

const DEFAULT_LIMIT: usize = if usize::BITS < 64 { 128 << 20 } else { 1 << 30 };
/// A loop that uses two sizes in turn needs more spare memory than is ever live, so this much is always allowed.
const LEAST_ROOM: usize = 32 << 20;
/// Offering a block to the system and taking it back adds up to a fifth to the time of filling it. So the
/// newest blocks are not offered, up to this fraction of the limit.
const WARM_FRACTION: usize = 8;
/// Stands for the limit until one is set.
const UNSET: usize = usize::MAX;
/// Scratch memory may be this many classes larger than was asked for, which is eight times the size.
const LARGER_CLASSES: u8 = 12;
const LOCAL_BYTES: usize = 2 << 20;
const LOCAL_CLASSES: usize = Class::of(1 << 20).0 as usize + 1;
/// Filling a larger buffer takes far longer than allocating its count does.
const WHOLE_BYTES: usize = 4 << 10;
const WHOLE_CLASSES: usize = Class::of(WHOLE_BYTES).0 as usize + 1;

static LIMIT: AtomicUsize = AtomicUsize::new(UNSET);
static SHARED: Mutex<Shared> = Mutex::new(Shared {
    warm: Shelves::EMPTY,
    rest: Shelves::EMPTY,
    clock: 0,
    lent: 0,
    peak: 0,
    room: LEAST_ROOM,
    allocations: 0,
});

thread_local! {
    static LOCAL: Local = const {
        Local {
            blocks: RefCell::new([const { Vec::new() }; LOCAL_CLASSES]),
            whole: RefCell::new([const { Vec::new() }; WHOLE_CLASSES]),
            bytes: Cell::new(0),
        }
    };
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
    let Shared { ref warm, ref rest, lent, peak, allocations, .. } = *shared();
    Statistics { live: lent - local, peak, pooled: warm.bytes() + rest.bytes() + local, allocations }
}

/// Starts the peak again from the bytes in use now.
pub fn reset_peak() {
    let _ = LOCAL.try_with(Local::flush);
    let mut shared = shared();
    shared.peak = shared.lent;
}

/// The most bytes that the pool keeps: at first 1 GiB, or 128 MiB with 32-bit addresses, or a quarter of
/// a Linux container's memory if that is less.
pub fn limit() -> usize {
    static DEFAULT: LazyLock<usize> = LazyLock::new(|| {
        container::memory_limit().map_or(DEFAULT_LIMIT, |bytes| DEFAULT_LIMIT.min(bytes / 4))
    });
    match LIMIT.load(Relaxed) {
        UNSET => *DEFAULT,
        bytes => bytes,
    }
}

/// Sets the most bytes that the pool keeps, and frees what is over. With 0 nothing is ever kept.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes.min(UNSET - 1), Relaxed);
    shrink_to(bytes);
}

/// Frees all that the pool and this thread keep, and forgets how much has been in use. Rayon's threads free theirs as soon
/// as they are idle.
pub fn empty() {
    abaca_threads::tell_workers(|| _ = LOCAL.try_with(|local| local.drain(free)));
    shrink_to(0);
    shared().room = LEAST_ROOM;
}

fn shrink_to(bytes: usize) {
    let _ = LOCAL.try_with(Local::flush);
    let evicted = shared().evict(bytes);
    drop(evicted);
}

/// A block, and whether it is fresh and so all zeros.
#[inline]
pub(crate) fn take(class: Class, is_brief: bool) -> Option<(Block, bool)> {
    match LOCAL.try_with(|local| local.pop(class)) {
        Ok(Some(block)) => Some((block, false)),
        _ => take_shared(class, is_brief),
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

/// A buffer with no other owner whose block is of the class of `bytes`, if this thread keeps one.
#[inline]
pub(crate) fn take_whole(bytes: usize) -> Option<UniqueArc<Buffer>> {
    let pop = |local: &Local| match bytes {
        1..=ALIGN => local.pop_whole(Class(0)),
        _ if bytes == 0 || bytes > WHOLE_BYTES => None,
        _ => local.pop_whole(Class::of(bytes)),
    };
    LOCAL.try_with(pop).ok()?
}

/// Keeps a small buffer that has no other owner, if there is room.
#[inline]
pub(crate) fn give_whole(buffer: UniqueArc<Buffer>) {
    // With a constant class, the next small operation need not wait for the loads that find it.
    _ = LOCAL.try_with(|local| match buffer.block_len() {
        Some(ALIGN) => local.push_whole(Class(0), buffer),
        Some(len @ ..=WHOLE_BYTES) => local.push_whole(Class::of(len), buffer),
        _ => {}
    });
}

fn take_shared(class: Class, is_brief: bool) -> Option<(Block, bool)> {
    let mut pool = shared();
    // A larger block that was kept for long would waste its rest.
    let larger = if is_brief { LARGER_CLASSES } else { 0 };
    for class in (class.0..=class.0.saturating_add(larger)).map(Class) {
        if let Some(block) = pool.warm.take(class) {
            pool.lend(class);
            return Some((block, false));
        }
        if let Some(mut block) = pool.rest.take(class) {
            pool.lend(class);
            drop(pool);
            block.take_back();
            return Some((block, false));
        }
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

/// Blocks are offered and freed while the lock is not held, because both are slow.
fn give_shared(block: Block) {
    let (class, limit) = (block.class(), limit());
    let mut pool = shared();
    pool.lent -= class.bytes();
    if class.bytes() > limit {
        drop(pool);
        return drop(block);
    }
    pool.shelve(block);
    while pool.warm.bytes() > limit / WARM_FRACTION
        && let Some((at, mut aged)) = pool.warm.take_oldest()
    {
        drop(pool);
        aged.offer_to_system();
        pool = shared();
        pool.rest.put(at, aged);
    }
    let most = limit.min(pool.room);
    let evicted = pool.evict(most);
    drop(pool);
    drop(evicted);
}

fn free(block: Block) {
    shared().lent -= block.len();
}

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Shared {
    /// The newest mapped blocks.
    warm: Shelves,
    /// Small blocks, and mapped ones that have been offered to the system.
    rest: Shelves,
    clock: u64,
    /// Bytes in buffers and in threads' own lists.
    lent: usize,
    peak: usize,
    /// The most that has been lent, and at least `LEAST_ROOM`. Unlike `peak`, a measurement does not reset it.
    room: usize,
    allocations: u64,
}

impl Shared {
    fn lend(&mut self, class: Class) {
        self.lent += class.bytes();
        self.peak = self.peak.max(self.lent);
        self.room = self.room.max(self.lent);
    }

    fn shelve(&mut self, block: Block) {
        self.clock += 1;
        let shelves = if block.is_mapped() { &mut self.warm } else { &mut self.rest };
        shelves.put(self.clock, block);
    }

    /// Takes out the oldest blocks until at most `bytes` are left.
    fn evict(&mut self, bytes: usize) -> Vec<(u64, Block)> {
        let mut evicted = Vec::new();
        while self.warm.bytes() + self.rest.bytes() > bytes {
            let age = |shelves: &&mut Shelves| shelves.oldest().map_or(u64::MAX, |(at, _)| at);
            evicted.extend(std::cmp::min_by_key(&mut self.warm, &mut self.rest, age).take_oldest());
        }
        evicted
    }
}

/// One thread's small blocks: a stack for each class.
struct Local {
    blocks: RefCell<[Vec<Block>; LOCAL_CLASSES]>,
    /// The smallest ones of shared buffers, still in those.
    whole: RefCell<[Vec<UniqueArc<Buffer>>; WHOLE_CLASSES]>,
    bytes: Cell<usize>,
}

impl Local {
    #[inline(always)]
    fn push_whole(&self, class: Class, buffer: UniqueArc<Buffer>) {
        let bytes = self.bytes.get() + class.bytes();
        if bytes <= LOCAL_BYTES.min(LIMIT.load(Relaxed)) {
            self.bytes.set(bytes);
            self.whole.borrow_mut()[usize::from(class.0)].push(buffer);
        }
    }

    #[inline(always)]
    fn pop_whole(&self, class: Class) -> Option<UniqueArc<Buffer>> {
        let buffer = self.whole.borrow_mut()[usize::from(class.0)].pop()?;
        self.bytes.set(self.bytes.get() - class.bytes());
        Some(buffer)
    }

    #[inline]
    fn pop(&self, class: Class) -> Option<Block> {
        let block = self.blocks.borrow_mut().get_mut(usize::from(class.0))?.pop()?;
        self.bytes.set(self.bytes.get() - block.len());
        Some(block)
    }

    /// Gives the block back if there is no room for it.
    #[inline]
    fn push(&self, block: Block) -> Option<Block> {
        let class = usize::from(block.class().0);
        if class < LOCAL_CLASSES && self.bytes.get() + block.len() > LOCAL_BYTES {
            // Otherwise sizes that are no longer used would keep out those that are.
            self.flush();
        }
        let bytes = self.bytes.get() + block.len();
        match self.blocks.borrow_mut().get_mut(class) {
            Some(stack) if bytes <= LOCAL_BYTES.min(LIMIT.load(Relaxed)) => {
                stack.push(block);
                self.bytes.set(bytes);
                None
            }
            _ => Some(block),
        }
    }

    #[cold]
    fn flush(&self) {
        self.drain(give_shared);
    }

    fn drain(&self, take: fn(Block)) {
        for class in 0..WHOLE_CLASSES {
            // Dropping a buffer hands its block to the stacks below.
            while self.pop_whole(Class(class as u8)).is_some() {}
        }
        for class in 0..LOCAL_CLASSES {
            while let Some(block) = self.pop(Class(class as u8)) {
                take(block);
            }
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.flush();
    }
}
