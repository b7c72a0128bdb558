//! Gives virtual registers real ones, as the code is written.
//!
//! Registers are a cache of the frame. When they run out, the value that is read last makes room. One that is
//! ever evicted is stored right where it is set, so paths that join need agree on nothing but their phis. A first
//! pass finds out which those are.

use std::mem::offset_of;

use super::encode::{Code, NO_INDEX, Opcode, Operand, RAX, RDI, RSI, Register};
use super::frame::{Header, Slot};
use super::lifetimes::{Lifetimes, Time};
use super::machine::{Class, Kind, Machine, Reg};

/// The frame and the pool of constants.
pub const FRAME: Register = RDI;
pub const POOL: Register = RSI;
/// With `rax`, what an instruction may overwrite as it likes.
pub const SCRATCH: Register = 15;
/// First those that a call may overwrite, then those that it keeps.
pub const GENERALS: [Register; 11] = [1, 2, 8, 9, 10, 11, 3, 12, 13, 14, 15];
pub const FIRST_KEPT: usize = 6;
pub const VECTORS: [Register; 15] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14];

pub fn in_frame(offset: usize) -> Operand {
    Operand::Memory(FRAME, NO_INDEX, offset as i32)
}

/// What each general register holds, and each vector register.
pub type Holders = [[Option<Reg>; 16]; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Register(Register),
    Memory(Operand),
}

pub struct Allocator<'a> {
    pub machine: &'a Machine,
    pub lifetimes: &'a Lifetimes,
    pub code: Code,
    pub now: Time,
    pub holders: Holders,
    pub is_spilled: Vec<bool>,
    /// The general registers that have held anything.
    pub used_generals: u16,
    slots: &'a [u32],
    first_slot: usize,
    /// The registers of each kind that the current instruction reads.
    pinned: [u16; 2],
}

fn bank(class: Class) -> usize {
    usize::from(class != Class::General)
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
        Self {
            machine,
            lifetimes,
            code,
            now: 0,
            holders: Holders::default(),
            is_spilled,
            used_generals: 0,
            slots,
            first_slot,
            pinned: [0; 2],
        }
    }

    fn bank(&self, reg: Reg) -> usize {
        bank(self.machine[reg].class)
    }

    pub fn register(&self, reg: Reg) -> Option<Register> {
        self.holders[self.bank(reg)]
            .iter()
            .position(|&holder| holder == Some(reg))
            .map(|register| register as Register)
    }

    pub fn memory(&self, reg: Reg) -> Operand {
        match self.machine[reg].kind {
            Kind::Constant(number) => {
                Operand::Memory(POOL, NO_INDEX, (number as usize * size_of::<Slot>()) as i32)
            }
            Kind::Start(buffer) => in_frame(size_of::<Header>() + buffer * size_of::<usize>()),
            _ => in_frame(self.first_slot + self.slots[reg as usize] as usize * size_of::<Slot>()),
        }
    }

    pub fn location(&self, reg: Reg) -> Location {
        self.register(reg).map_or_else(|| Location::Memory(self.memory(reg)), Location::Register)
    }

    pub fn is_last_read(&self, reg: Reg) -> bool {
        self.lifetimes.next_read(reg, self.now).is_none()
    }

    /// Starts an instruction, whose operands then stay where they are.
    pub fn pin(&mut self, operands: &[Reg]) {
        self.pinned = [0; 2];
        for &operand in operands {
            self.pinned[self.bank(operand)] |= self.register(operand).map_or(0, |register| 1 << register);
        }
    }

    /// Copies a value. Memory to memory goes through a scratch register.
    pub fn copy(&mut self, class: Class, to: Location, from: Location) {
        let operand = |location| match location {
            Location::Register(register) => Operand::Register(register),
            Location::Memory(memory) => memory,
        };
        let (register, other, stores) = match (to, from) {
            _ if to == from => return,
            (Location::Register(to), _) => (to, operand(from), false),
            (_, Location::Register(from)) => (from, operand(to), true),
            _ => {
                let scratch = Location::Register(if class == Class::General { RAX } else { SCRATCH });
                self.copy(class, scratch, from);
                return self.copy(class, to, scratch);
            }
        };
        if class == Class::General {
            self.code.integer(if stores { 0x89 } else { 0x8b }, register, other); // mov
        } else {
            self.code.vex(
                Opcode(1, 0, 0x10 + u8::from(stores)),
                false,
                class == Class::Whole,
                register,
                0,
                other,
            ); // vmovups
        }
    }

    pub fn evict(&mut self, bank: usize, register: Register) {
        if let Some(holder) = self.holders[bank][usize::from(register)].take() {
            self.is_spilled[holder as usize] |= self.lifetimes.next_read(holder, self.now).is_some();
        }
    }

    /// A register that holds nothing that is needed soon, and is no operand's.
    pub fn take(&mut self, class: Class) -> Register {
        let (bank, registers) =
            (bank(class), if class == Class::General { &GENERALS[..] } else { &VECTORS[..] });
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
        self.used_generals |= u16::from(bank == 0) << register;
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

    /// An operand where it is. A long instruction must not read more than was spilled, or it would wait for the store.
    pub fn operand(&mut self, reg: Reg, long: bool) -> Operand {
        match self.location(reg) {
            Location::Memory(memory) if !long || self.machine[reg].class == Class::Whole => memory,
            _ => Operand::Register(self.fetch(reg)),
        }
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
        self.release(&self.machine[reg].operands);
        self.take(self.machine[reg].class)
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
            Location::Memory(Operand::Memory(base, _, offset)) => (2 + usize::from(base), offset),
            Location::Memory(_) => unreachable!("a slot has a plain address"),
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
                let aside = Location::Memory(in_frame(offset_of!(Header, arguments)));
                self.copy(class, aside, blocked);
                moves[before - 1].2 = aside;
                readers.remove(&place(class, blocked));
            }
        }
    }
}
