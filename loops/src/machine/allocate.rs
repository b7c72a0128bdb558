//! Gives virtual registers real ones, as the code is written.
//!
//! Registers are a cache of the frame. When they run out, the value that is read last makes room. One that is
//! ever evicted is stored right where it is set, so paths that join need agree on nothing but their phis. A first
//! pass finds out which those are.

use std::mem::offset_of;

use super::frame::Header;
use super::ir::{Class, Kind, Machine, Reg};
use super::isa::{Code, Location, Memory, Register};
use super::lifetimes::{Lifetimes, Time};

/// What each register of each bank holds.
pub type Holders = [[Option<Reg>; 32]; 3];

pub struct Allocator<'a> {
    pub machine: &'a Machine,
    pub lifetimes: &'a Lifetimes,
    pub code: Code,
    pub now: Time,
    pub holders: Holders,
    pub is_spilled: Vec<bool>,
    /// The registers of each bank that have held anything.
    pub used: [u32; 3],
    /// The register that last held each value. It may hold another by now.
    last_held: Vec<Register>,
    slots: &'a [u32],
    first_slot: usize,
    /// The registers of each bank that the current instruction reads.
    pinned: [u32; 3],
}

pub fn bank(class: Class) -> usize {
    match class {
        Class::General | Class::Effect => 0,
        Class::Vector(_) => 1,
        Class::Mask => 2,
    }
}

impl<'a> Allocator<'a> {
    pub fn new(
        machine: &'a Machine,
        lifetimes: &'a Lifetimes,
        code: Code,
        is_spilled: Vec<bool>,
        slots: &'a [u32],
        first_slot: usize,
    ) -> Self {
        let (holders, used, pinned) = Default::default();
        let last_held = vec![0; is_spilled.len()];
        Self {
            machine,
            lifetimes,
            code,
            now: 0,
            holders,
            is_spilled,
            used,
            last_held,
            slots,
            first_slot,
            pinned,
        }
    }

    fn bank(&self, reg: Reg) -> usize {
        bank(self.machine[reg].class)
    }

    pub fn register(&self, reg: Reg) -> Option<Register> {
        Some(self.last_held[reg as usize])
            .filter(|&register| self.holders[self.bank(reg)][usize::from(register)] == Some(reg))
    }

    /// Goes back to what the registers held at another place in the code.
    pub fn restore(&mut self, holders: Holders) {
        self.holders = holders;
        for (holder, register) in holders.iter().flat_map(|bank| bank.iter().zip(0..)) {
            holder.iter().for_each(|&reg| self.last_held[reg as usize] = register);
        }
    }

    pub fn in_frame(&self, offset: usize) -> Memory {
        Memory { base: self.machine.isa.registers().frame, index: None, displacement: offset as i32 }
    }

    /// Where the code's word of this number is.
    pub fn word(&self, number: usize) -> Memory {
        self.in_frame(size_of::<Header>() + number * size_of::<usize>())
    }

    pub fn memory(&self, reg: Reg) -> Memory {
        let isa = self.machine.isa;
        match self.machine[reg].kind {
            Kind::Constant(number) => {
                Memory { base: isa.registers().pool, ..self.in_frame(number as usize * isa.vector_bytes()) }
            }
            Kind::Word(number) => self.word(number),
            _ => self.in_frame(self.first_slot + self.slots[reg as usize] as usize * isa.vector_bytes()),
        }
    }

    pub fn location(&self, reg: Reg) -> Location {
        self.register(reg).map_or_else(|| Location::Memory(self.memory(reg)), Location::Register)
    }

    fn is_last_read(&self, reg: Reg) -> bool {
        self.lifetimes.next_read(reg, self.now).is_none()
    }

    /// Whether a value is in a register that the current instruction may overwrite.
    pub fn is_spent(&self, reg: Reg) -> bool {
        self.register(reg).is_some() && self.is_last_read(reg)
    }

    /// Starts an instruction, whose operands then stay where they are.
    pub fn pin(&mut self, operands: &[Reg]) {
        self.pinned = [0; 3];
        for &operand in operands {
            self.pinned[self.bank(operand)] |= self.register(operand).map_or(0, |register| 1 << register);
        }
    }

    /// Copies a value. Memory to memory goes through a scratch register.
    pub fn copy(&mut self, class: Class, to: Location, from: Location) {
        let isa = self.machine.isa;
        match (to, from) {
            _ if to == from => {}
            (Location::Memory(_), Location::Memory(_)) => {
                let scratch = Location::Register(isa.registers().scratch[bank(class)]);
                isa.copy(&mut self.code, class, scratch, from);
                isa.copy(&mut self.code, class, to, scratch);
            }
            _ => isa.copy(&mut self.code, class, to, from),
        }
    }

    pub fn evict(&mut self, bank: usize, register: Register) {
        if let Some(holder) = self.holders[bank][usize::from(register)].take() {
            self.is_spilled[holder as usize] |= self.lifetimes.next_read(holder, self.now).is_some();
        }
    }

    /// A register that holds nothing that is needed soon, and is no operand's.
    pub fn take(&mut self, class: Class) -> Register {
        let (bank, registers) = (bank(class), self.machine.isa.registers().free[bank(class)]);
        let free = registers.iter().find(|&&register| self.holders[bank][usize::from(register)].is_none());
        let next_read = |register: &&Register| {
            self.holders[bank][usize::from(**register)]
                .and_then(|holder| self.lifetimes.next_read(holder, self.now))
                .unwrap_or(Time::MAX)
        };
        let unpinned = || {
            registers.iter().filter(|&&register| self.pinned[bank] >> register & 1 == 0).max_by_key(next_read)
        };
        let register =
            *free.or_else(unpinned).expect("an instruction has fewer operands than there are registers");
        self.evict(bank, register);
        register
    }

    pub fn hold(&mut self, reg: Reg, register: Register) {
        let bank = self.bank(reg);
        self.holders[bank][usize::from(register)] = Some(reg);
        self.pinned[bank] |= 1 << register;
        self.used[bank] |= 1 << register;
        self.last_held[reg as usize] = register;
    }

    /// An operand's register, loaded if it has none.
    pub fn fetch(&mut self, reg: Reg) -> Register {
        self.register(reg).unwrap_or_else(|| {
            let (class, memory) = (self.machine[reg].class, self.memory(reg));
            let register = self.take(class);
            self.copy(class, Location::Register(register), Location::Memory(memory));
            self.hold(reg, register);
            register
        })
    }

    /// An operand where it is. An instruction must not read more bytes than were spilled, or it would wait for the store.
    pub fn operand(&mut self, reg: Reg, bytes: u8) -> Location {
        match self.location(reg) {
            memory @ Location::Memory(_) if bytes <= self.machine[reg].class.bytes() => memory,
            _ => Location::Register(self.fetch(reg)),
        }
    }

    /// The register for a result that starts as this many bytes of an operand: the operand's own if it is spent, and
    /// otherwise a copy. The other operands have been fetched.
    pub fn overwritten(&mut self, operand: Reg, bytes: u8) -> Register {
        let (source, class) =
            (self.location(operand), Class::Vector(bytes.min(self.machine[operand].class.bytes())));
        let register =
            self.register(operand).filter(|_| self.is_spent(operand)).unwrap_or_else(|| self.take(class));
        self.copy(class, Location::Register(register), source);
        register
    }

    /// Frees the registers of what is not read again.
    pub fn release(&mut self, regs: &[Reg]) {
        for &reg in regs {
            if let Some(register) = self.register(reg).filter(|_| self.is_last_read(reg)) {
                self.holders[self.bank(reg)][usize::from(register)] = None;
            }
        }
    }

    /// The register for the result of an instruction that reads all its operands before it writes.
    pub fn result(&mut self, reg: Reg) -> Register {
        let (operands, class) = (&self.machine[reg].operands, self.machine[reg].class);
        // A general result often starts as its first operand.
        let first = operands
            .first()
            .filter(|&&first| class == Class::General && self.bank(first) == 0 && self.is_spent(first));
        let spent = first.and_then(|&first| self.register(first));
        self.release(operands);
        spent.unwrap_or_else(|| self.take(class))
    }

    /// Notes that a register has been set, and spills it if it will be evicted.
    pub fn define(&mut self, reg: Reg, register: Register) {
        self.hold(reg, register);
        if self.is_spilled[reg as usize] {
            self.copy(
                self.machine[reg].class,
                Location::Memory(self.memory(reg)),
                Location::Register(register),
            );
        }
    }

    /// Sets each phi's location to a value, all at once.
    pub fn assign(&mut self, phis: &[Reg], locations: &[Location], values: &[Reg]) {
        let moves = phis
            .iter()
            .zip(locations)
            .zip(values)
            .map(|((&phi, &to), &value)| (self.machine[phi].class, to, self.location(value)));
        let mut moves: Vec<_> = moves.filter(|(_, to, from)| to != from).collect();
        let place = |class: Class, location: Location| match location {
            Location::Register(register) => (bank(class), i32::from(register)),
            Location::Memory(memory) => (3 + usize::from(memory.base), memory.displacement),
        };
        let mut readers = rustc_hash::FxHashMap::<_, u32>::default();
        moves.iter().for_each(|&(class, _, from)| *readers.entry(place(class, from)).or_default() += 1);
        while let Some(&(class, _, blocked)) = moves.first() {
            let before = moves.len();
            moves.reverse();
            moves.retain(|&(class, to, from)| {
                let is_read = readers.get(&place(class, to)).is_some_and(|&count| count > 0);
                if !is_read {
                    self.copy(class, to, from);
                    readers.entry(place(class, from)).and_modify(|count| *count -= 1);
                }
                is_read
            });
            if moves.len() == before {
                // What is left are cycles, in which each location has one reader. One value steps aside.
                let aside = Location::Memory(self.in_frame(offset_of!(Header, arguments)));
                self.copy(class, aside, blocked);
                moves[before - 1].2 = aside;
                readers.remove(&place(class, blocked));
            }
        }
    }
}
