//! Forms packs by list scheduling. Instructions that are ready together do not depend on each other.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use abaca_scalar::{DType, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::{DEAR, Pack, Packs, fewest_lanes, weight};
use crate::ir::{Control, Flow, Kind};
use crate::{Function, Storage, Value};

/// What must be equal in a pack. The turn comes first: ready instructions of a later one wait for company.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    turn: Turn,
    kind: Kind,
    /// Of the result and of the last operand.
    types: [DType; 2],
    width: u8,
    group: u32,
}

/// What the next trip does not wait for comes after what it does, so in an unrolled loop the logarithms of
/// several steps are all ready when their turn comes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Turn {
    Recurrence,
    DearRecurrence,
    Other,
    DearOther,
    Store,
}

/// For each block and each of its stretches, the sets of like instructions that are ready together, in order.
pub struct Former<'a> {
    function: &'a Function,
    widths: Vec<u8>,
    is_recurrent: Vec<bool>,
    sets: Vec<Vec<Vec<Vec<Value>>>>,
}

impl<'a> Former<'a> {
    pub fn new(function: &'a Function, widths: Vec<u8>) -> Self {
        let former = Self { function, widths, is_recurrent: recurrences(function), sets: Vec::new() };
        let mut places = vec![u32::MAX; function.instructions.len()];
        let block = |block: &Vec<Value>| {
            stretches(function, block).iter().map(|stretch| former.ready_sets(stretch, &mut places)).collect()
        };
        Self { sets: function.blocks.iter().map(block).collect(), ..former }
    }

    /// The packs for vectors of this many bytes.
    pub fn packs(&mut self, vector_bytes: usize) -> Packs {
        let (function, mut sets) = (self.function, std::mem::take(&mut self.sets));
        let stretch = |sets: &mut Vec<Vec<Value>>| {
            let mut packs = Vec::new();
            sets.iter_mut().for_each(|set| self.cut(set, vector_bytes, &mut packs));
            packs
        };
        let blocks = sets.iter_mut().map(|block| block.iter_mut().map(stretch).collect()).collect();
        self.sets = sets;
        let phis = |control: &Control| {
            let is_alike = |a: &Value, b: &Value| {
                (function[*a].group, function[*a].dtype) == (function[*b].group, function[*b].dtype)
            };
            // A loop tests its last carry alone.
            let tested = usize::from(matches!(control.flow, Flow::Loop { counter: None, .. }));
            let (others, condition) = control.phis.split_at(control.phis.len() - tested);
            let runs = others.chunk_by(is_alike).flat_map(|run| run.chunks(self.lanes(run[0], vector_bytes)));
            runs.chain(condition.chunks(1)).map(Pack::from_slice).collect()
        };
        Packs { blocks, phis: function.controls.iter().map(phis).collect(), widths: self.widths.clone() }
    }
}

/// Marks what a loop's carries depend on. A carry that is only added to is left out, as nothing waits for it.
fn recurrences(function: &Function) -> Vec<bool> {
    let mut uses = vec![0u32; function.instructions.len()];
    let listed = function
        .blocks
        .iter()
        .flatten()
        .flat_map(|&value| function.reads(value).map(move |read| (value, read)));
    let mut bodies = FxHashMap::default();
    for control in &function.controls {
        bodies.extend(control.phis.iter().map(|&phi| (phi, control.bodies[0].0 as u32)));
        control.bodies.iter().flat_map(|body| &body.1).for_each(|given| uses[given.index()] += 1);
    }
    for (reader, read) in listed {
        // What reads a carry after its loop does not hold the loop up.
        let is_after = function[read].kind == Kind::Phi && function[reader].block < bodies[&read];
        uses[read.index()] += u32::from(!is_after);
    }
    let is_sum = |phi: Value, next: Value| {
        let mut pending = vec![next];
        while let Some(value) = pending.pop().filter(|_| uses[phi.index()] == 1) {
            if value == phi {
                return true;
            }
            if uses[value.index()] == 1 && matches!(function[value].kind, Kind::Apply(Op::Add | Op::Sub)) {
                pending.extend(&function[value].operands);
            }
        }
        false
    };
    let mut marks = vec![false; uses.len()];
    for control in function.controls.iter().filter(|control| matches!(control.flow, Flow::Loop { .. })) {
        let (body, next) = &control.bodies[0];
        control.phis.iter().zip(next).for_each(|(&phi, &next)| marks[next.index()] |= !is_sum(phi, next));
        for &value in function.blocks[*body].iter().rev() {
            if marks[value.index()] {
                function.reads(value).for_each(|read| marks[read.index()] = true);
            }
        }
    }
    marks
}

/// Cuts a block around each control and frame, and wherever two accesses to a buffer must keep their order.
fn stretches(function: &Function, block: &[Value]) -> Vec<Vec<Value>> {
    let mut stretches = vec![Vec::new()];
    // For each buffer, the base that the stretch stores at, or `None` if it loads; and the bytes that it stores.
    let (mut users, mut stored) = (FxHashMap::default(), FxHashSet::default());
    for &value in block {
        let instruction = &function[value];
        let (is_barrier, access) = match instruction.kind {
            Kind::Load(place) if function.storage(place) == Storage::Input => continue,
            Kind::Load(place) => (false, Some((place, None))),
            Kind::Store(place) => (false, Some((place, Some((place.base, instruction.dtype.size()))))),
            kind => (matches!(kind, Kind::Control(_) | Kind::Allocate(_) | Kind::Open(_)), None),
        };
        let note = |users: &mut FxHashMap<_, _>, stored: &mut FxHashSet<_>| {
            access.is_none_or(|(place, user)| {
                let size = instruction.dtype.size() as isize;
                // A frame is written once, so its stores may differ in size.
                let user = user.map(|(base, size)| {
                    (base, if function.storage(place) == Storage::Frame { 0 } else { size })
                });
                *users.entry(function.base(place).buffer).or_insert(user) == user
                    && (user.is_none() || place.offset % size == 0 && stored.insert(place))
            })
        };
        if is_barrier || !note(&mut users, &mut stored) {
            (users, stored) = Default::default();
            // A store that is not aligned could overlap the next, so it stands alone as a control does.
            if is_barrier || !note(&mut users, &mut stored) {
                stretches.extend([vec![value], Vec::new()]);
                continue;
            }
            stretches.push(Vec::new());
        }
        stretches.last_mut().expect("there is a stretch").push(value);
    }
    stretches.retain(|stretch| !stretch.is_empty());
    stretches
}

impl Former<'_> {
    fn lanes(&self, value: Value, vector_bytes: usize) -> usize {
        let instruction = &self.function[value];
        let operands = instruction.operands.iter().map(|&operand| self.function[operand].dtype.size());
        match instruction.kind {
            Kind::Apply(_) | Kind::Load(_) | Kind::Store(_) | Kind::Phi => {
                vector_bytes / operands.fold(self.widths[value.index()].into(), usize::max)
            }
            _ => 1,
        }
    }

    fn key(&self, value: Value) -> Key {
        let instruction = &self.function[value];
        let types = [
            instruction.dtype,
            instruction.operands.last().map_or(instruction.dtype, |&last| self.function[last].dtype),
        ];
        let is_dear = matches!(instruction.kind, Kind::Apply(op) if weight(op, types[1]) >= DEAR);
        let turn = match (self.is_recurrent[value.index()], is_dear) {
            (true, false) => Turn::Recurrence,
            (true, true) => Turn::DearRecurrence,
            (false, false) => Turn::Other,
            (false, true) => Turn::DearOther,
        };
        let key = Key {
            turn,
            kind: instruction.kind,
            types,
            width: self.widths[value.index()],
            group: instruction.group,
        };
        let anywhere = |place: crate::ir::Place| crate::ir::Place { offset: 0, ..place };
        match instruction.kind {
            Kind::Store(place) => {
                Key { turn: Turn::Store, kind: Kind::Store(anywhere(place)), group: 0, ..key }
            }
            Kind::Load(place) => Key { kind: Kind::Load(anywhere(place)), ..key },
            _ if is_dear => Key { group: 0, ..key },
            _ => key,
        }
    }

    /// `places` is `u32::MAX` for every instruction, before and after.
    fn ready_sets(&self, stretch: &[Value], places: &mut [u32]) -> Vec<Vec<Value>> {
        let function = self.function;
        stretch.iter().zip(0..).for_each(|(value, place)| places[value.index()] = place);
        let mut readers = vec![SmallVec::<[u32; 4]>::new(); stretch.len()];
        let mut awaited = vec![0u32; stretch.len()];
        for (&value, reader) in stretch.iter().zip(0..) {
            // A load from an input is made by its reader, which so needs its positions.
            let through = function.reads(value).filter(|&read| function.constant_load(read).is_some());
            for read in function.reads(value).chain(through.flat_map(|load| function.reads(load))) {
                if let Some(readers) = readers.get_mut(places[read.index()] as usize) {
                    readers.push(reader);
                    awaited[reader as usize] += 1;
                }
            }
        }
        stretch.iter().for_each(|value| places[value.index()] = u32::MAX);

        let (mut ready, mut turns) = (FxHashMap::<Key, Vec<u32>>::default(), BinaryHeap::new());
        let mut fresh: Vec<u32> =
            (0..stretch.len() as u32).filter(|&place| awaited[place as usize] == 0).collect();
        let mut sets = Vec::new();
        loop {
            for place in fresh.drain(..) {
                let key = self.key(stretch[place as usize]);
                let waiting = ready.entry(key).or_default();
                if waiting.first().is_none_or(|&first| place < first) {
                    turns.push(Reverse((key.turn, place)));
                }
                waiting.push(place);
            }
            let Some(Reverse((_, first))) = turns.pop() else { return sets };
            let key = self.key(stretch[first as usize]);
            let Some(places) = (awaited[first as usize] == 0).then(|| ready.remove(&key)).flatten() else {
                continue;
            };
            sets.push(places.iter().map(|&place| stretch[place as usize]).collect());
            for place in places {
                awaited[place as usize] = u32::MAX;
                for &reader in &readers[place as usize] {
                    awaited[reader as usize] -= 1;
                    fresh.extend((awaited[reader as usize] == 0).then_some(reader));
                }
            }
        }
    }

    /// Cuts instructions of one key into packs.
    fn cut(&self, values: &mut [Value], vector_bytes: usize, packs: &mut Vec<Pack>) {
        let (function, lanes) = (self.function, self.lanes(values[0], vector_bytes));
        let first = &function[values[0]];
        let are_few = matches!(first.kind, Kind::Apply(op) if values.len() < fewest_lanes(op, first.dtype));
        if lanes == 1 || values.len() == 1 || are_few {
            values.sort_unstable();
            return packs.extend(values.iter().map(|&value| smallvec![value]));
        }
        let offset = |value: &Value| match function[*value].kind {
            Kind::Load(place) | Kind::Store(place) => Some(place.offset),
            _ => None,
        };
        if offset(&values[0]).is_some() {
            let size = function[values[0]].dtype.size() as isize;
            values.sort_unstable_by_key(offset);
            let runs = values.chunk_by(|a, b| offset(a).map(|offset| offset + size) == offset(b));
            // An access is a whole number of bytes that is a power of two.
            for mut run in runs.flat_map(|run| run.chunks(lanes)) {
                while let Some(power) = run.len().checked_ilog2() {
                    packs.push(Pack::from_slice(
                        run.split_off(..1 << power).expect("it is no longer than the run"),
                    ));
                }
            }
            return;
        }
        values.sort_unstable_by_key(|&value| (function[value].group, function[value].rank, value));
        // Each group's whole vectors stay in line with its operands', and what is left over joins up.
        let mut rest = Vec::new();
        for group in values.chunk_by(|&a, &b| function[a].group == function[b].group) {
            let whole = group.chunks_exact(lanes);
            rest.extend_from_slice(whole.remainder());
            packs.extend(whole.map(Pack::from_slice));
        }
        packs.extend(rest.chunks(lanes).map(Pack::from_slice));
    }
}
