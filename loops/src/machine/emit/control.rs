//! The bytes of loops and branches, and the moves that bring their phis together.

use super::Emitter;
use crate::machine::allocate::{Holders, bank};
use crate::machine::frame::Exit;
use crate::machine::ir::{Class, Control, Flow, Reg};
use crate::machine::isa::{Condition, Location, Register, Source};

/// The vector registers that phis leave to the body.
const SPARE_REGISTERS: usize = 3;
/// The general registers that they leave to its addresses, and to a counter.
const SPARE_GENERALS: usize = 6;

/// The bank and the number of every register.
fn all_registers() -> impl Iterator<Item = (usize, usize)> {
    (0..3).flat_map(|bank| (0..32).map(move |register| (bank, register)))
}

/// A control that has begun.
pub struct Open {
    locations: Vec<Location>,
    /// The start of a loop's body, and what is in registers there besides its phis.
    head: usize,
    residents: Vec<(Reg, Location)>,
    /// The jumps to the end, and those to each arm.
    exits: Vec<usize>,
    entries: Vec<usize>,
    before: Holders,
    /// What all arms so far end with.
    after: Option<Holders>,
}

impl Emitter<'_> {
    /// Where each phi is while its control passes it on.
    fn locations(&mut self, Control { flow, phis }: &Control) -> Vec<Location> {
        let (machine, [generals, vectors, _]) = (self.a.machine, self.isa.registers().free);
        // With more phis than fit, fewer get registers, as the body is then long enough to need them.
        let most = vectors.len() - SPARE_REGISTERS;
        let count = phis.iter().filter(|&&phi| machine[phi].class != Class::General).count();
        let mut vectors = vectors.iter().rev().take(if count > most { most / 2 } else { most });
        let (mut integers, counter) = (
            generals[SPARE_GENERALS..].iter().rev(),
            phis.last().filter(|_| matches!(flow, Flow::Count(..) | Flow::Given(_))),
        );
        let location = |&phi: &Reg| {
            let register = match machine[phi].class {
                _ if counter == Some(&phi) => generals.first(),
                // Only the first trip tests it.
                _ if matches!(flow, Flow::While(Some(_))) && phis.last() == Some(&phi) => None,
                Class::General => integers.next(),
                _ => vectors.next(),
            };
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
        let locations = self.locations(control);
        let mut open = Open {
            locations,
            head: 0,
            residents: Vec::new(),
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
        self.define_phis(&control.phis, &open.locations, true);
        let [ends, _] = self.test_trip(control, &open.locations);
        open.exits.push(self.jump(Some(ends)));
        open.residents = self.residents(number, &open.locations);
        for &(resident, location) in &open.residents {
            self.a.copy(self.a.machine[resident].class, location, self.a.location(resident));
            self.define_phis(&[resident], &[location], false);
        }
        open.head = self.a.code.bytes.len();
        if matches!(control.flow, Flow::Count(_, true) | Flow::While(_)) {
            self.set(self.scratch(), Source::Memory(field!(self, cancelled)));
            self.isa.compare_byte(&mut self.a.code, self.isa.registers().scratch[0]);
            self.rarely(Condition::NotEqual, |this| this.exit(Exit::Cancelled as i64));
        }
        self.open.push(open);
    }

    /// A location's register, or else the scratch one with its contents.
    fn in_register(&mut self, class: Class, location: Location) -> Register {
        let register = if let Location::Register(own) = location {
            own
        } else {
            self.isa.registers().scratch[bank(class)]
        };
        self.a.copy(class, Location::Register(register), location);
        register
    }

    /// Tests the last phi. Gives the conditions on which the loop ends, and on which it goes on.
    fn test_trip(&mut self, Control { flow, phis }: &Control, locations: &[Location]) -> [Condition; 2] {
        let class = self.a.machine[phis[phis.len() - 1]].class;
        let last = self.in_register(class, locations[phis.len() - 1]);
        match *flow {
            Flow::Count(trips, _) => self.compare(last, Source::Number(trips as i64)),
            Flow::Given(word) => self.compare(last, Source::Memory(self.a.word(word))),
            _ if class == Class::General => self.compare(last, Source::Number(0)),
            _ => self.isa.test(&mut self.a.code, last, 1, 4),
        }
        if matches!(flow, Flow::While(_)) {
            [Condition::Equal, Condition::NotEqual]
        } else {
            [Condition::NotBelow, Condition::Below]
        }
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
        // Moves keep what a comparison found.
        let (operands, compared) = operands.split_at(control.phis.len());
        if let Flow::While(Some((_, number))) = control.flow {
            let y = match self.a.location(compared[compared.len() - 1]) {
                Location::Register(register) => Source::Register(register),
                Location::Memory(slot) => Source::Memory(slot),
            };
            let x = self.in_register(Class::General, self.a.location(compared[0]));
            self.compare(x, number.map_or(y, Source::Number));
        }
        let (residents, places): (Vec<_>, Vec<_>) = open.residents.iter().copied().unzip();
        let joined = |regs: &[Reg]| [regs, &residents].concat();
        self.a.assign(&joined(&control.phis), &[&open.locations[..], &places].concat(), &joined(operands));
        let is_branch = matches!(control.flow, Flow::Branch(_));
        if is_branch {
            // A value keeps its register only if it has that one at the end of every arm.
            for (&phi, &location) in control.phis.iter().zip(&open.locations) {
                if let Location::Register(register) = location {
                    self.forget(bank(self.a.machine[phi].class), register, number);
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
            self.a.holders = Holders::default();
            self.define_phis(&control.phis, &open.locations, true);
            let goes_on = match control.flow {
                Flow::While(Some((condition, _))) => condition,
                _ => self.test_trip(control, &open.locations)[1],
            };
            let back = self.jump(Some(goes_on));
            self.isa.aim(&mut self.a.code, back, open.head);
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
