//! When each virtual register is set and read, and where it is spilled.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::ir::{Flow, Kind, Machine, Reg};

/// An index into the list of instructions.
pub type Time = u32;

pub struct Lifetimes {
    /// When each is set. A loop's carry is set at its `Begin`, and a branch's result at the first `End`.
    pub set: Vec<Time>,
    /// The times that read each. What a loop reads from outside counts as read at the loop's end too.
    pub reads: Vec<SmallVec<[Time; 4]>>,
    /// The `Begin` and the last `End` of each control.
    pub spans: Vec<[Time; 2]>,
}

impl Lifetimes {
    pub fn new(machine: &Machine, list: &[Reg]) -> Self {
        let count = machine.instructions.len();
        let mut this = Self {
            set: vec![0; count],
            reads: vec![SmallVec::new(); count],
            spans: vec![[0; 2]; machine.controls.len()],
        };
        for (&reg, time) in list.iter().zip(0..) {
            this.set[reg as usize] = time;
            match machine[reg].kind {
                Kind::Begin(control) => this.spans[control][0] = time,
                Kind::End(control, _) => this.spans[control][1] = time,
                _ => {}
            }
        }
        for (control, [begin, _]) in machine.controls.iter().zip(&this.spans) {
            control.phis.iter().for_each(|&phi| this.set[phi as usize] = *begin);
        }
        let mut loops = Vec::<[Time; 2]>::new();
        for (&reg, time) in list.iter().zip(0..) {
            for &operand in &machine[reg].operands {
                let (set, reads) = (this.set[operand as usize], &mut this.reads[operand as usize]);
                let outermost = loops.iter().find(|[begin, _]| {
                    *begin > set || matches!(machine[operand].kind, Kind::Constant(_) | Kind::Word(_))
                });
                reads.extend([time].into_iter().chain(outermost.map(|span| span[1])));
            }
            match machine[reg].kind {
                Kind::Begin(control) if !matches!(machine.controls[control].flow, Flow::Branch(_)) => {
                    loops.push(this.spans[control])
                }
                Kind::End(..) => _ = loops.pop_if(|span| span[1] == time),
                _ => {}
            }
        }
        this.reads.iter_mut().for_each(|reads| reads.sort_unstable());
        this
    }

    /// The first read after `now`.
    pub fn next_read(&self, reg: Reg, now: Time) -> Option<Time> {
        let reads = &self.reads[reg as usize];
        reads.get(reads.partition_point(|&read| read <= now)).copied()
    }

    /// Gives a slot to each register that `is_spilled` marks, and counts the slots. A carry that lives in memory
    /// shares its slot with its next value if it is not read after that is set, which saves the copy.
    pub fn slots(
        &self,
        machine: &Machine,
        list: &[Reg],
        is_spilled: &mut [bool],
        is_in_memory: &[bool],
    ) -> (Vec<u32>, usize) {
        let mut ends: Vec<Time> = self
            .reads
            .iter()
            .zip(&self.set)
            .map(|(reads, &set)| reads.last().copied().unwrap_or(set))
            .collect();
        let mut sharers = Vec::new();
        for (control, &[begin, end]) in machine.controls.iter().zip(&self.spans) {
            for (&phi, &next) in control.phis.iter().zip(&machine[list[end as usize]].operands) {
                ends[phi as usize] = ends[phi as usize].max(end);
                let set = self.set[next as usize];
                let is_own =
                    set > begin && list[set as usize] == next && !matches!(control.flow, Flow::Branch(_));
                if is_own
                    && is_in_memory[phi as usize]
                    && self.next_read(phi, set).is_none_or(|read| read > end)
                {
                    sharers.push((next, phi));
                }
            }
        }
        sharers.iter().for_each(|&(next, _)| is_spilled[next as usize] = false);
        let has_slot = |reg: &Reg| {
            is_spilled[*reg as usize] && !matches!(machine[*reg].kind, Kind::Constant(_) | Kind::Word(_))
        };
        let mut spilled: Vec<Reg> = (0..is_spilled.len() as Reg).filter(has_slot).collect();
        spilled.sort_by_key(|&reg| self.set[reg as usize]);
        let (mut slots, mut count, mut taken) =
            (vec![0; is_spilled.len()], 0, BinaryHeap::<Reverse<(Time, u32)>>::new());
        for reg in spilled {
            let is_free = taken.peek().is_some_and(|oldest| oldest.0.0 < self.set[reg as usize]);
            slots[reg as usize] = is_free.then(|| taken.pop()).flatten().map_or(count, |free| free.0.1);
            count += u32::from(!is_free);
            taken.push(Reverse((ends[reg as usize], slots[reg as usize])));
        }
        for (next, phi) in sharers {
            (slots[next as usize], is_spilled[next as usize]) = (slots[phi as usize], true);
        }
        (slots, count as usize)
    }
}
