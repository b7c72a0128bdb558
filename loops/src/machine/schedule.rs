//! Orders the instructions between fences.
//!
//! Depth-first order keeps few values alive, but puts each long chain in one piece, and a CPU sees only a
//! hundred or so instructions ahead. So while the next instruction in that order would wait for its operands, a
//! later one that would not goes first, as long as that takes only a few more registers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::ir::{Kind, Machine, Reg};

/// The instructions that start in a cycle.
const WIDTH: u32 = 3;
/// The vector registers that are left to depth-first order. The others may hold results of instructions that went early.
const IN_ORDER: usize = 9;
/// How far ahead in depth-first order to look: a few of the longest functions.
const WINDOW: u32 = 400;

const OUTSIDE: u32 = u32::MAX;

/// `list` in the order in which it is to run.
pub fn schedule(machine: &Machine, list: &[Reg]) -> Vec<Reg> {
    let is_fence = |reg: Reg| matches!(machine[reg].kind, Kind::Fence | Kind::Begin(_) | Kind::End(..));
    // For each register, the last stretch that reads it.
    let mut last_reader = vec![None; machine.instructions.len()];
    let stretches: Vec<_> = list.split_inclusive(|&reg| is_fence(reg)).collect();
    for (number, &reg) in stretches
        .iter()
        .enumerate()
        .rev()
        .flat_map(|(number, stretch)| stretch.iter().rev().map(move |reg| (number, reg)))
    {
        let reader = number + usize::from(is_fence(reg));
        machine[reg].operands.iter().for_each(|&operand| {
            last_reader[operand as usize] = last_reader[operand as usize].max(Some(reader))
        });
    }
    let (mut places, mut order) = (vec![OUTSIDE; machine.instructions.len()], Vec::with_capacity(list.len()));
    for (number, stretch) in stretches.iter().enumerate() {
        let (stretch, fence) =
            stretch.split_at(stretch.len() - usize::from(is_fence(stretch[stretch.len() - 1])));
        let is_root = |reg: Reg| machine.has_effect(reg) || last_reader[reg as usize] > Some(number);
        let ranked = depth_first(machine, stretch, is_root, &mut places);
        interleave(machine, &ranked, &places, &mut order);
        stretch.iter().for_each(|&reg| places[reg as usize] = OUTSIDE);
        order.extend(fence.iter().filter(|&&fence| machine[fence].kind != Kind::Fence));
    }
    order
}

/// What the roots need, each after its operands. `places` gets each one's rank.
fn depth_first(
    machine: &Machine,
    stretch: &[Reg],
    is_root: impl Fn(Reg) -> bool,
    places: &mut [u32],
) -> Vec<Reg> {
    const UNSEEN: u32 = OUTSIDE - 1;
    const ENTERED: u32 = OUTSIDE - 2;
    stretch.iter().for_each(|&reg| places[reg as usize] = UNSEEN);
    let mut pending: Vec<_> =
        stretch.iter().rev().copied().filter(|&reg| is_root(reg)).map(|reg| (reg, false)).collect();
    let mut ranked = Vec::with_capacity(stretch.len());
    while let Some((reg, is_done)) = pending.pop() {
        if is_done {
            places[reg as usize] = ranked.len() as u32;
            ranked.push(reg);
        } else if places[reg as usize] == UNSEEN {
            places[reg as usize] = ENTERED;
            pending.push((reg, true));
            // Older operands go first, as in a sum's chain, and loads last, as they need no waiting for.
            let first = pending.len();
            let unseen = machine[reg].operands.iter().filter(|&&operand| places[operand as usize] == UNSEEN);
            pending.extend(unseen.map(|&operand| (operand, false)));
            pending[first..].sort_unstable_by_key(|&(operand, _)| {
                Reverse((matches!(machine[operand].kind, Kind::Load(..)), operand))
            });
        }
    }
    ranked
}

fn latency(kind: Kind) -> u32 {
    match kind {
        Kind::X86(instruction) => instruction.latency.into(),
        Kind::Neon(instruction) => instruction.latency.into(),
        Kind::FirstLane(_) | Kind::ToVector | Kind::LoadInteger(..) => 4,
        _ => 0,
    }
}

fn interleave(machine: &Machine, ranked: &[Reg], places: &[u32], order: &mut Vec<Reg>) {
    let operands = |rank: u32| {
        machine[ranked[rank as usize]]
            .operands
            .iter()
            .map(|&operand| places[operand as usize])
            .filter(|&place| place != OUTSIDE)
    };
    // A load goes just before its first reader, so that it holds no register meanwhile.
    let is_lazy = |rank: u32| matches!(machine[ranked[rank as usize]].kind, Kind::Load(..));
    let (count, most_early) = (ranked.len(), machine.isa.registers().free[1].len() - IN_ORDER);
    let (mut readers, mut awaited, mut reads_left) =
        (vec![SmallVec::<[u32; 4]>::new(); count], vec![0u32; count], vec![0u32; count]);
    for rank in (0..count as u32).filter(|&rank| !is_lazy(rank)) {
        for operand in operands(rank) {
            reads_left[operand as usize] += 1;
            let mut wait_for = |source: u32| {
                readers[source as usize].push(rank);
                awaited[rank as usize] += 1;
            };
            if is_lazy(operand) { operands(operand).for_each(wait_for) } else { wait_for(operand) }
        }
    }
    let (mut ready_at, mut is_done, mut early) = (vec![0u32; count], vec![false; count], Vec::<u32>::new());
    let mut waiting: BinaryHeap<_> = (0..count as u32)
        .filter(|&rank| awaited[rank as usize] == 0 && !is_lazy(rank))
        .map(|rank| Reverse((0, rank)))
        .collect();
    let (mut ready, mut now, mut first) = (BinaryHeap::<Reverse<u32>>::new(), 0, 0u32);
    while (first as usize) < count {
        if is_done[first as usize] || is_lazy(first) && reads_left[first as usize] > 0 {
            first += 1;
            continue;
        }
        while let Some(&Reverse((_, rank))) = waiting.peek().filter(|next| next.0.0 <= now) {
            waiting.pop();
            ready.push(Reverse(rank));
        }
        while ready.peek().is_some_and(|next| is_done[next.0 as usize]) {
            ready.pop();
        }
        early.retain(|&rank| rank > first && reads_left[rank as usize] > 0);
        let fits = |&rank: &u32| {
            rank < first + WINDOW
                && (early.len() < most_early
                    || operands(rank)
                        .any(|operand| reads_left[operand as usize] == 1 && early.contains(&operand)))
        };
        let next = if ready_at[first as usize] <= now {
            Some(first)
        } else {
            ready.peek().map(|next| next.0).filter(fits)
        };
        let Some(rank) = next else {
            let next_ready = waiting.peek().map_or(u32::MAX, |next| next.0.0);
            now = next_ready.min(ready_at[first as usize]);
            continue;
        };
        for operand in operands(rank) {
            reads_left[operand as usize] = reads_left[operand as usize].saturating_sub(1);
            if !std::mem::replace(&mut is_done[operand as usize], true) {
                order.push(ranked[operand as usize]);
            }
        }
        order.push(ranked[rank as usize]);
        (is_done[rank as usize], now) = (true, now + 1);
        early.push(rank);
        for &reader in &readers[rank as usize] {
            let reader = reader as usize;
            ready_at[reader] =
                ready_at[reader].max(now + WIDTH * latency(machine[ranked[rank as usize]].kind));
            awaited[reader] -= 1;
            waiting.extend((awaited[reader] == 0).then_some(Reverse((ready_at[reader], reader as u32))));
        }
    }
}
