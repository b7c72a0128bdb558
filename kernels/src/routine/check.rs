//! The checks that make a routine safe to run.
//!
//! 1. A slot's size covers every operand that is placed in it, and its start is aligned for them.
//! 2. A row is used only inside the loop that binds it, and lies within its whole at every trip.
//! 3. No step writes an input.
//! 4. What a step writes is apart from its other operands, unless its kernel may overwrite that one.
//! 5. While two slots are being swapped, nothing else reaches their memory.
//! 6. A parallel trip writes only private slots and rows that no other trip reaches.

use std::ops::Range;

use super::{Row, Slot, Step, Storage, Trips};
use crate::{Error, Kernel, Result};

/// The size and alignment of each of the caller's inputs and outputs.
type Needs = [Vec<(usize, usize)>; 2];

pub(super) fn require(holds: bool, why: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::operands("routine", why)) }
}

pub(super) fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Checks rule 4, given whether two operands' places may overlap and whether they start together.
pub(super) fn apart(
    kernel: &dyn Kernel,
    overlap: impl Fn(usize, usize) -> bool,
    same: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    let inputs = kernel.inputs().len();
    let allowed = |other: usize, written: usize| {
        other < inputs && same(other, written) && kernel.may_overwrite(other, written - inputs)
    };
    let fine = (inputs..inputs + kernel.outputs().len())
        .all(|written| (0..written).all(|other| !overlap(other, written) || allowed(other, written)));
    require(fine, "a kernel writes over another of its operands")
}

struct Checker<'a> {
    slots: &'a [(Storage, usize)],
    /// For each row in scope: its whole, the depth of its loop, and the alignment of its offsets.
    bound: Vec<Option<(Slot, usize, usize)>>,
    /// The slots that enclosing loops swap, with those loops' depths.
    swapped: Vec<(Slot, usize)>,
    /// Inside a parallel step: the rows that it writes, and its private slots in order.
    parallel: Option<(&'a [Row], Vec<Slot>)>,
    depth: usize,
    needs: Needs,
}

/// Checks the rules, and gives the needs of the caller's buffers and the size of the workspace.
pub(super) fn routine(slots: &[(Storage, usize)], steps: &[Step]) -> Result<(Needs, usize)> {
    let (mut needs, mut workspace) = (Needs::default(), 0);
    for &(storage, bytes) in slots {
        match storage {
            Storage::Input(number) | Storage::Output(number) => {
                require(number < slots.len(), "a buffer's number is out of range")?;
                let needs = &mut needs[usize::from(storage == Storage::Output(number))];
                needs.resize(needs.len().max(number + 1), (0, 1));
                needs[number].0 = needs[number].0.max(bytes);
            }
            Storage::Workspace(offset) => {
                require(offset.is_multiple_of(8), "a slot is not aligned")?;
                workspace = offset.saturating_add(bytes).max(workspace);
            }
            Storage::Private(offset) => require(offset.is_multiple_of(8), "a slot is not aligned")?,
            Storage::Row => {}
        }
    }
    let mut checker = Checker {
        slots,
        bound: vec![None; slots.len()],
        swapped: Vec::new(),
        parallel: None,
        depth: 0,
        needs,
    };
    checker.steps(steps)?;
    Ok((checker.needs, workspace))
}

impl<'a> Checker<'a> {
    fn steps(&mut self, steps: &'a [Step]) -> Result<()> {
        self.depth += 1;
        require(self.depth < 1000, "steps nest too deeply")?;
        for step in steps {
            match step {
                Step::Launch(kernel, slots) => self.launch(&**kernel, slots)?,
                Step::Call(function, slots) => self.launch(&**function, slots)?,
                Step::Loop { trips, swaps, body, .. } => self.repeat(trips, swaps, body)?,
                Step::Parallel { trips, rows, private, body, .. } => {
                    self.fork(*trips, rows, private, body)?
                }
                Step::Branch(index, arms) => {
                    self.access(*index, 8, 8, false)?;
                    require(!arms.is_empty(), "a branch has no arm")?;
                    arms.iter().try_for_each(|arm| self.steps(arm))?;
                }
                Step::Host(_, inputs, outputs) => {
                    require(self.parallel.is_none(), "the host is called from a parallel step")?;
                    inputs.iter().try_for_each(|&slot| self.access(slot, 0, 1, false))?;
                    for (i, &slot) in outputs.iter().enumerate() {
                        self.access(slot, 0, 1, true)?;
                        let shared =
                            inputs.iter().chain(&outputs[..i]).any(|&other| self.overlap(other, slot));
                        require(!shared, "the host writes over another of its operands")?;
                    }
                }
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn launch(&mut self, kernel: &dyn Kernel, slots: &[Slot]) -> Result<()> {
        let inputs = kernel.inputs().len();
        require(slots.len() == inputs + kernel.outputs().len(), "there is not one slot for each operand")?;
        for (i, operand) in kernel.inputs().iter().chain(kernel.outputs()).enumerate() {
            self.access(slots[i], operand.bytes(), operand.dtype.size(), i >= inputs)?;
        }
        apart(kernel, |a, b| self.overlap(slots[a], slots[b]), |a, b| slots[a] == slots[b])
    }

    fn repeat(&mut self, trips: &Trips, swaps: &[[Slot; 2]], body: &'a [Step]) -> Result<()> {
        let outer = self.swapped.len();
        for &[a, b] in swaps {
            for slot in [a, b] {
                // Either's memory must do for the other's operands.
                let bytes = self.slots.get(a + b - slot).map_or(0, |slot| slot.1);
                self.access(slot, bytes, 1 << bytes.trailing_zeros().min(3), true)?;
                let shared = self.swapped[outer..].iter().any(|&(other, _)| self.overlap(other, slot));
                require(!shared, "swapped slots overlap")?;
                self.swapped.push((slot, self.depth));
            }
        }
        let (count, rows) = match trips {
            Trips::While(flag) => self.access(*flag, 1, 1, false).map(|()| (0, &[][..]))?,
            Trips::Count(count, rows) => (*count, &rows[..]),
        };
        for row in rows {
            self.bind(row, count)?;
            let moves = self.swapped[outer..].iter().any(|&(slot, _)| self.overlap(slot, row.of));
            require(!moves, "a loop swaps what it takes rows from")?;
        }
        self.steps(body)?;
        rows.iter().for_each(|row| self.bound[row.slot] = None);
        self.swapped.truncate(outer);
        Ok(())
    }

    fn fork(
        &mut self,
        trips: usize,
        rows: &'a [Vec<Row>; 2],
        private: &[Slot],
        body: &'a [Step],
    ) -> Result<()> {
        require(self.parallel.is_none(), "parallel steps nest")?;
        let is_private = |&slot: &Slot| matches!(self.slots.get(slot), Some((Storage::Private(_), _)));
        require(private.iter().all(is_private), "a slot is not private")?;
        rows.iter().flatten().try_for_each(|row| self.bind(row, trips))?;
        let is_apart = |row: &Row| row.offsets.strides()[0].unsigned_abs() >= self.slots[row.slot].1;
        require(rows[1].iter().all(is_apart), "parallel trips write the same row")?;
        let mut private = private.to_vec();
        private.sort_unstable();
        self.parallel = Some((&rows[1], private));
        self.steps(body)?;
        self.parallel = None;
        rows.iter().flatten().for_each(|row| self.bound[row.slot] = None);
        Ok(())
    }

    /// Checks rule 2, and brings a row into scope.
    fn bind(&mut self, row: &Row, trips: usize) -> Result<()> {
        let unbound =
            matches!(self.slots.get(row.slot), Some((Storage::Row, _))) && self.bound[row.slot].is_none();
        require(unbound && **row.offsets.shape() == [trips], "a row is malformed")?;
        let reach = row.offsets.span().end.saturating_sub(1).saturating_add(self.slots[row.slot].1);
        self.access(row.of, reach, 1, false)?;
        let align =
            1 << (row.offsets.offset() | row.offsets.strides()[0].unsigned_abs() | 8).trailing_zeros();
        self.bound[row.slot] = Some((row.of, self.depth, align));
        Ok(())
    }

    /// `slot`, the whole that it is a row of, and so on.
    fn lineage(&self, slot: Slot) -> impl Iterator<Item = Slot> {
        std::iter::successors(Some(slot), |&slot| self.bound[slot].map(|(of, ..)| of))
    }

    fn root(&self, slot: Slot) -> (Storage, usize) {
        self.slots[self.lineage(slot).last().unwrap_or(slot)]
    }

    fn overlap(&self, a: Slot, b: Slot) -> bool {
        match (self.root(a), self.root(b)) {
            ((Storage::Workspace(a), a_bytes), (Storage::Workspace(b), b_bytes))
            | ((Storage::Private(a), a_bytes), (Storage::Private(b), b_bytes)) => {
                meet(&(a..a.saturating_add(a_bytes)), &(b..b.saturating_add(b_bytes)))
            }
            ((a, _), (b, _)) => a == b,
        }
    }

    /// Checks every rule but 4 for one use of a slot.
    fn access(&mut self, slot: Slot, bytes: usize, align: usize, writes: bool) -> Result<()> {
        require(self.slots.get(slot).is_some_and(|slot| bytes <= slot.1), "a slot is missing or too small")?;
        let aligned =
            self.lineage(slot).all(|slot| self.bound[slot].is_none_or(|(.., offsets)| offsets >= align));
        require(aligned, "a row is not aligned")?;
        for &(swapped, depth) in self.swapped.iter().filter(|&&(swapped, _)| self.overlap(slot, swapped)) {
            // A row that is bound inside the loop follows the swaps.
            let follows = self
                .lineage(slot)
                .find(|&s| s == swapped || self.bound[s].is_none_or(|(_, bound, _)| bound <= depth));
            require(follows == Some(swapped), "a slot overlaps one that is being swapped")?;
            require(self.slots[swapped].1.is_multiple_of(align), "a swapped slot is not aligned")?;
        }
        let root = self.lineage(slot).last().unwrap_or(slot);
        let is_private =
            self.parallel.as_ref().is_some_and(|(_, private)| private.binary_search(&root).is_ok());
        if let Some((written, _)) = self.parallel
            && !is_private
        {
            let is_own = |row: &Row| self.lineage(slot).any(|slot| slot == row.slot);
            let is_shared = written.iter().any(|row| self.overlap(slot, row.slot) && !is_own(row));
            require(
                !is_shared && (!writes || written.iter().any(is_own)),
                "parallel trips share what they write",
            )?;
        }
        let need = match self.slots[root].0 {
            Storage::Private(_) => return require(is_private, "a private slot is used outside its step"),
            Storage::Row => return require(false, "a row is used outside its loop"),
            Storage::Workspace(_) => return Ok(()),
            Storage::Input(number) => {
                require(!writes, "a step writes an input").map(|()| &mut self.needs[0][number])?
            }
            Storage::Output(number) => &mut self.needs[1][number],
        };
        need.1 = need.1.max(align);
        Ok(())
    }
}
