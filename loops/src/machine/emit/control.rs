//! The bytes of loops and branches, and the moves that bring their phis together.

use super::Emitter;
use crate::machine::allocate::Holders;
use crate::machine::frame::Exit;
use crate::machine::ir::{Class, Flow, Reg};
use crate::machine::isa::{Condition, Location, Register, Source};

/// The vector registers that phis leave to the body.
const SPARE_REGISTERS: usize = 3;

/// The bank and the number of every register.
fn all_registers() -> impl Iterator<Item = (usize, usize)> {
    (0..3).flat_map(|bank| (0..32).map(move |register| (bank, register)))
}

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
        let (machine, [generals, vectors, _]) = (self.a.machine, self.isa.registers().free);
        // With more phis than fit, fewer get registers, as the body is then long enough to need them.
        let most = vectors.len() - SPARE_REGISTERS;
        let mut vectors = vectors.iter().rev().take(if phis.len() > most + 1 { most / 2 } else { most });
        let location = |&phi: &Reg| {
            let register =
                if machine[phi].class == Class::General { generals.first() } else { vectors.next() };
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
            self.land(open.entries[0]);
            return self.open.push(open);
        }
        self.a.assign(&control.phis, &open.locations, operands);
        all_registers().for_each(|(bank, register)| self.a.evict(bank, register as Register));
        open.head = self.a.code.bytes.len();
        self.define_phis(&control.phis, &open.locations, true);
        let (counter, phis) = (self.isa.registers().free[0][0], &control.phis);
        let condition = match control.flow {
            Flow::Count(trips, _) => {
                self.compare(counter, Source::Number(trips as i64));
                Condition::NotBelow
            }
            Flow::Given(word) => {
                self.compare(counter, Source::Memory(self.a.word(word)));
                Condition::NotBelow
            }
            _ => {
                let scratch = self.isa.registers().scratch[1];
                let mask = match open.locations[phis.len() - 1] {
                    Location::Register(mask) => mask,
                    slot => {
                        self.a.copy(self.isa.class(4), Location::Register(scratch), slot);
                        scratch
                    }
                };
                self.isa.test(&mut self.a.code, mask, 1, 4);
                Condition::Equal
            }
        };
        open.exits.push(self.jump(Some(condition)));
        if matches!(control.flow, Flow::Count(_, true) | Flow::While) {
            self.set(self.scratch(), Source::Memory(field!(self, cancelled)));
            self.isa.compare_byte(&mut self.a.code, self.isa.registers().scratch[0]);
            self.rarely(Condition::NotEqual, |this| this.exit(Exit::Cancelled as i64));
        }
        self.open.push(open);
    }

    /// Jumps to the arm that a position names, by halving their range.
    fn dispatch(&mut self, position: Register, arms: std::ops::Range<usize>, entries: &mut [usize]) {
        if arms.len() == 1 {
            return entries[arms.start] = self.jump(None);
        }
        let middle = arms.start + arms.len() / 2;
        self.compare(position, Source::Number(middle as i64));
        let lower = self.jump(Some(Condition::Below));
        self.dispatch(position, middle..arms.end, entries);
        if middle == arms.start + 1 {
            return entries[arms.start] = lower;
        }
        self.land(lower);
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
            for (bank, register) in all_registers() {
                if after[bank][register] != self.a.holders[bank][register] {
                    self.forget(bank, register as Register, number);
                    self.a.holders[bank][register] = after[bank][register].take();
                    self.forget(bank, register as Register, number);
                }
            }
            if let Some(&entry) = open.entries.get(arm + 1) {
                open.exits.push(self.jump(None));
                self.land(entry);
                self.a.restore(open.before);
                open.after = Some(after);
                return self.open.push(open);
            }
            self.a.restore(after);
        } else {
            self.jump_to(open.head);
            self.a.holders = Holders::default();
        }
        open.exits.iter().for_each(|&exit| self.land(exit));
        self.define_phis(&control.phis, &open.locations, is_branch);
    }

    /// Empties a register at the end of an arm.
    fn forget(&mut self, bank: usize, register: Register, control: usize) {
        let now = std::mem::replace(&mut self.a.now, self.a.lifetimes.spans[control][1]);
        self.a.evict(bank, register);
        self.a.now = now;
    }
}
