//! The bytes of loops and branches, and the moves that bring their phis together.

use super::*;

/// With more phis than this, fewer get registers, as the body is then long enough to need them.
const PHI_REGISTERS: [usize; 2] = [12, 6];

/// A control that has begun.
pub struct Open {
    locations: Vec<Location>,
    /// A loop's test; or nothing.
    head: usize,
    /// The jumps to the end, and those to each arm.
    exits: Vec<usize>,
    entries: Vec<usize>,
    before: Holders,
    /// What all arms so far end with.
    after: Option<Holders>,
}

impl Emitter<'_> {
    /// Where each phi is while its control passes it on.
    fn locations(&mut self, phis: &[Reg]) -> Vec<Location> {
        let machine = self.a.machine;
        let mut vectors =
            VECTORS.iter().rev().take(PHI_REGISTERS[usize::from(phis.len() > PHI_REGISTERS[0] + 1)]);
        let location = |&phi: &Reg| {
            let register =
                if machine[phi].class == Class::General { Some(&GENERALS[0]) } else { vectors.next() };
            self.is_in_memory[phi as usize] = register.is_none();
            self.a.is_spilled[phi as usize] |= register.is_none();
            register.map_or(Location::Memory(self.a.memory(phi)), |&register| Location::Register(register))
        };
        phis.iter().map(location).collect()
    }

    fn define_phis(&mut self, phis: &[Reg], locations: &[Location], spills: bool) {
        for (&phi, &location) in phis.iter().zip(locations) {
            if let Location::Register(register) = location {
                if spills { self.a.define(phi, register) } else { self.a.hold(phi, register) }
            }
        }
    }

    pub(super) fn begin(&mut self, number: usize, operands: &[Reg]) {
        let control = &self.a.machine.controls[number];
        let locations = self.locations(&control.phis);
        let mut open = Open {
            locations,
            head: 0,
            exits: Vec::new(),
            entries: Vec::new(),
            before: Holders::default(),
            after: None,
        };
        if let Flow::Branch(arms) = control.flow {
            let position = self.a.fetch(operands[0]);
            self.a.release(operands);
            (open.entries, open.before) = (vec![0; arms], self.a.holders);
            self.dispatch(position, 0..arms, &mut open.entries);
            self.a.code.land(open.entries[0]);
            return self.open.push(open);
        }
        self.a.assign(&control.phis, &open.locations, operands);
        (0..32).for_each(|register| self.a.evict(register / 16, register as Register % 16));
        open.head = self.a.code.bytes.len();
        self.define_phis(&control.phis, &open.locations, true);
        let (last, polls) =
            (open.locations[control.phis.len() - 1], !matches!(control.flow, Flow::Count(_, false)));
        let condition = match (control.flow, last) {
            (Flow::Count(trips, _), _) => {
                self.with_number(COMPARE, GENERALS[0], trips as i64);
                Code::NOT_BELOW
            }
            _ => {
                self.a.copy(Class::Half, Location::Register(SCRATCH), last);
                self.test(SCRATCH, 1);
                Code::EQUAL
            }
        };
        open.exits.push(self.a.code.jump_if(condition, 0));
        if polls {
            self.a.code.integer(0x8b, RAX, field!(cancelled));
            self.a.code.bytes.extend([0x80, 0x38, 0x00]); // cmp byte [rax], 0
            self.rarely(Code::NOT_EQUAL, |this| this.exit(Exit::Cancelled as i64));
        }
        self.open.push(open);
    }

    /// Jumps to the arm that a position names, by halving their range.
    fn dispatch(&mut self, position: Register, arms: std::ops::Range<usize>, entries: &mut [usize]) {
        if arms.len() == 1 {
            return entries[arms.start] = self.a.code.jump(0xe9, 0);
        }
        let middle = arms.start + arms.len() / 2;
        self.with_number(COMPARE, position, middle as i64);
        let lower = self.a.code.jump_if(Code::BELOW, 0);
        self.dispatch(position, middle..arms.end, entries);
        if middle == arms.start + 1 {
            return entries[arms.start] = lower;
        }
        self.a.code.land(lower);
        self.dispatch(position, arms.start..middle, entries);
    }

    pub(super) fn end(&mut self, number: usize, arm: usize, operands: &[Reg]) {
        let (control, mut open) =
            (&self.a.machine.controls[number], self.open.pop().expect("the control has begun"));
        self.a.assign(&control.phis, &open.locations, operands);
        let is_branch = matches!(control.flow, Flow::Branch(_));
        if is_branch {
            // A value keeps its register only if it has that one at the end of every arm.
            for &location in &open.locations {
                if let Location::Register(register) = location {
                    self.forget(1, register, number);
                }
            }
            let mut after = open.after.unwrap_or(self.a.holders);
            for (bank, register) in (0..32).map(|register| (register / 16, register % 16)) {
                if after[bank][register] != self.a.holders[bank][register] {
                    self.forget(bank, register as Register, number);
                    self.a.holders[bank][register] = after[bank][register].take();
                    self.forget(bank, register as Register, number);
                }
            }
            if let Some(&entry) = open.entries.get(arm + 1) {
                open.exits.push(self.a.code.jump(0xe9, 0));
                self.a.code.land(entry);
                (self.a.holders, open.after) = (open.before, Some(after));
                return self.open.push(open);
            }
            self.a.holders = after;
        } else {
            self.a.code.jump(0xe9, open.head);
            self.a.holders = Holders::default();
        }
        open.exits.iter().for_each(|&exit| self.a.code.land(exit));
        self.define_phis(&control.phis, &open.locations, is_branch);
    }

    /// Empties a register at the end of an arm.
    fn forget(&mut self, bank: usize, register: Register, control: usize) {
        let now = std::mem::replace(&mut self.a.now, self.a.lifetimes.spans[control][1]);
        self.a.evict(bank, register);
        self.a.now = now;
    }
}
