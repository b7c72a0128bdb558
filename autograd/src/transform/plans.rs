//! The plans of compiled functions.
//!
//! One table owns them all, so that [`free_memory`](crate::free_memory) can drop them and a new plan can
//! share the packed constants of the others. A function holds its own weakly, beside its result's pattern.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use abaca_program::Program;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::compiler::Plan;
use crate::parameters::Skeleton;
use crate::{Array, Result};

/// How many kinds of arguments a compiled function keeps plans for, unless it is told otherwise.
const CAPACITY: usize = 256;
/// What a function's plans may take together. The last two stay whatever their size, so that calls that
/// take turns, such as a prompt's and a token's, are not planned again.
const MOST_BYTES: usize = 256 << 20;
const ALWAYS_KEPT: usize = 2;

type Table = FxHashMap<usize, Arc<Plan>>;

/// The table, by each plan's address. A plan must be dropped after the lock: it can hold a user's kernel,
/// which can hold a compiled function.
fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table::with_hasher(FxBuildHasher));
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn free_plans() {
    let plans = std::mem::take(&mut *table());
    drop(plans);
}

/// Plans a program whose first inputs are `constants`.
pub(super) fn plan(program: &Arc<Program>, constants: Vec<Array>) -> Result<Arc<Plan>> {
    let others: Vec<_> = table().values().filter(|plan| plan.has_folded()).cloned().collect();
    Plan::sharing(program, constants, &others).map(Arc::new)
}

struct Entry<R> {
    plan: Weak<Plan>,
    bytes: usize,
    result: R,
    used: u64,
}

impl<R> Drop for Entry<R> {
    fn drop(&mut self) {
        let plan = table().remove(&self.plan.as_ptr().addr());
        drop(plan);
    }
}

/// For each kind of arguments, a plan and the pattern of its results.
pub(super) struct Plans<R> {
    entries: FxHashMap<Skeleton, Entry<R>>,
    pub capacity: usize,
    clock: u64,
}

impl<R> Default for Plans<R> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), capacity: CAPACITY, clock: 0 }
    }
}

impl<R: Clone> Plans<R> {
    #[inline]
    pub fn get(&mut self, key: &Skeleton) -> Option<(Arc<Plan>, R)> {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.used = self.clock;
        Some((entry.plan.upgrade()?, entry.result.clone()))
    }

    /// Keeps a plan, and drops those that were used longest ago while there are too many.
    pub fn insert(&mut self, key: Skeleton, plan: &Arc<Plan>, result: R) {
        self.clock += 1;
        table().insert(Arc::as_ptr(plan).addr(), plan.clone());
        self.entries
            .insert(key, Entry { plan: Arc::downgrade(plan), bytes: plan.bytes(), result, used: self.clock });
        while self.entries.len() > self.capacity
            || self.entries.len() > ALWAYS_KEPT
                && self.entries.values().map(|entry| entry.bytes).sum::<usize>() > MOST_BYTES
        {
            let oldest = self.entries.values().map(|entry| entry.used).min();
            self.entries.retain(|_, entry| Some(entry.used) != oldest);
        }
    }
}
