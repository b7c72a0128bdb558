//! The bytes of each instruction.
//!
//! The code is an [`Entry`](super::frame::Entry). What rarely happens comes after its end.

use std::mem::offset_of;

use self::control::Open;
use super::allocate::Allocator;
use super::frame::{self, Exit, Header, Helper, Line};
use super::ir::{Access, Class, Kind, Machine, Reg};
use super::isa::{Code, Condition, Isa, Location, Memory, Register, Source};
use super::lifetimes::Lifetimes;

macro_rules! field {
    ($this:expr, $name:ident) => {
        $this.a.in_frame(std::mem::offset_of!(crate::machine::frame::Header, $name))
    };
}

mod control;
mod general;
mod residents;

/// A conditional jump on ARM reaches this far. The second pass adds at most a store to each instruction.
const NEAR_BYTES: usize = 1 << 20;

/// Code that is reached by a jump.
type Cold = (usize, Box<dyn FnOnce(&mut Emitter<'_>)>);

struct Emitter<'a> {
    isa: &'static dyn Isa,
    list: &'a [Reg],
    a: Allocator<'a>,
    open: Vec<Open>,
    cold: Vec<Cold>,
    /// The jumps to the epilogue, and the calls of the code that saves registers.
    returns: Vec<usize>,
    calls: Vec<usize>,
    is_in_memory: Vec<bool>,
}

/// The code, and the bytes of its frame.
pub fn emit(machine: &Machine, list: &[Reg], words: usize) -> (Vec<u8>, usize) {
    let (lifetimes, count) = (Lifetimes::new(machine, list), machine.instructions.len());
    let (isa, first_slot) =
        (machine.isa, (size_of::<Header>() + words * size_of::<usize>()).next_multiple_of(size_of::<Line>()));
    let pass = |is_spilled, slots, saved, free: usize, is_long| {
        let a = Allocator::new(
            machine,
            &lifetimes,
            Code { bytes: Vec::new(), is_long },
            is_spilled,
            slots,
            first_slot,
        );
        let (open, cold, returns, calls) = Default::default();
        let mut emitter =
            Emitter { isa, list, a, open, cold, returns, calls, is_in_memory: vec![false; count] };
        let end = emitter.function(saved, free);
        (emitter, end)
    };
    // The first pass finds what is spilled, and which registers are used.
    let own_slots: Vec<_> = (0..count as u32).collect();
    let (Emitter { a: Allocator { mut is_spilled, used, code, .. }, is_in_memory, .. }, _) =
        pass(vec![false; count], &own_slots, [0; 3], 0, true);
    let (slots, slot_count) = lifetimes.slots(machine, list, &mut is_spilled, &is_in_memory);
    let saved = std::array::from_fn(|bank| used[bank] & isa.registers().kept[bank]);
    let free = first_slot + slot_count * isa.vector_bytes();
    let (emitter, end) = pass(is_spilled, &slots, saved, free, 4 * code.bytes.len() > NEAR_BYTES);
    (emitter.a.code.bytes, end)
}

impl Emitter<'_> {
    /// Gives the end of the frame, whose slots end at `free`.
    fn function(&mut self, saved: [u32; 3], free: usize) -> usize {
        self.isa.enter(&mut self.a.code, saved);
        for (&reg, time) in self.list.iter().zip(0..) {
            self.a.now = time;
            self.instruction(reg);
        }
        self.set(self.scratch(), Source::Number(Exit::Done as i64));
        let epilogue = self.a.code.bytes.len();
        self.isa.leave(&mut self.a.code, saved);
        for (jump, write) in std::mem::take(&mut self.cold) {
            self.land(jump);
            write(self);
        }
        self.returns.iter().for_each(|&jump| self.isa.aim(&mut self.a.code, jump, epilogue));
        if self.calls.is_empty() { free } else { self.call_with_registers_saved(free) }
    }

    /// The subroutine that calls the header's `entry`, and changes only the scratch registers. Gives the end of the
    /// room that it takes from `free` on.
    fn call_with_registers_saved(&mut self, mut free: usize) -> usize {
        std::mem::take(&mut self.calls).into_iter().for_each(|call| self.land(call));
        let (registers, mut saved) = (self.isa.registers(), Vec::new());
        // Of a vector register, a callee keeps at most half.
        let classes = [Class::General, self.isa.class(self.isa.vector_bytes()), Class::Mask];
        let lost = [self.a.used[0] & !registers.kept[0], self.a.used[1], self.a.used[2]];
        for (class, register) in [1, 0, 2]
            .into_iter()
            .flat_map(|bank| super::isa::members(lost[bank]).map(move |register| (classes[bank], register)))
        {
            saved.push((class, Location::Register(register), Location::Memory(self.a.in_frame(free))));
            free += if let Class::Vector(bytes) = class { bytes.into() } else { 8 };
        }
        saved.iter().for_each(|&(class, register, slot)| self.a.copy(class, slot, register));
        let entry = field!(self, entry);
        self.isa.call_out(&mut self.a.code, entry);
        saved.iter().for_each(|&(class, register, slot)| self.a.copy(class, register, slot));
        self.isa.ret(&mut self.a.code);
        free
    }

    fn scratch(&self) -> Register {
        self.isa.registers().scratch[0]
    }

    fn set(&mut self, to: Register, from: Source) {
        self.isa.set(&mut self.a.code, to, from);
    }

    fn write(&mut self, to: Memory, from: Register) {
        self.a.copy(Class::General, Location::Memory(to), Location::Register(from));
    }

    fn write_number(&mut self, to: Memory, number: usize) {
        self.set(self.scratch(), Source::Number(number as i64));
        self.write(to, self.scratch());
    }

    fn compare(&mut self, x: Register, y: Source) {
        self.isa.compare(&mut self.a.code, x, y);
    }

    fn jump(&mut self, condition: Option<Condition>) -> usize {
        self.isa.jump(&mut self.a.code, condition)
    }

    fn jump_to(&mut self, to: usize) {
        let jump = self.jump(None);
        self.isa.aim(&mut self.a.code, jump, to);
    }

    /// Makes a jump come here.
    fn land(&mut self, jump: usize) {
        let here = self.a.code.bytes.len();
        self.isa.aim(&mut self.a.code, jump, here);
    }

    fn call(&mut self, entry: Helper, count: usize) {
        self.write_number(field!(self, entry), (entry as *const ()).expose_provenance());
        self.write_number(field!(self, count), count);
        self.calls.push(self.isa.call(&mut self.a.code));
    }

    fn rarely(&mut self, condition: Condition, write: impl FnOnce(&mut Emitter<'_>) + 'static) {
        let jump = self.jump(Some(condition));
        self.cold.push((jump, Box::new(write)));
    }

    fn rarely_and_back(&mut self, condition: Condition, write: impl FnOnce(&mut Emitter<'_>) + 'static) {
        let (jump, back) = (self.jump(Some(condition)), self.a.code.bytes.len());
        let write = move |this: &mut Emitter<'_>| {
            write(this);
            this.jump_to(back);
        };
        self.cold.push((jump, Box::new(write)));
    }

    fn exit(&mut self, status: i64) {
        self.set(self.scratch(), Source::Number(status));
        let jump = self.jump(None);
        self.returns.push(jump);
    }

    fn address(&mut self, access: Access, operands: &[Reg]) -> Memory {
        let base = self.a.fetch(operands[0]);
        Memory {
            base,
            index: access.shift.map(|shift| (self.a.fetch(operands[1]), shift)),
            displacement: access.displacement,
        }
    }

    fn instruction(&mut self, reg: Reg) {
        let (machine, isa) = (self.a.machine, self.isa);
        let (operands, class) = (&machine[reg].operands[..], machine[reg].class);
        self.a.pin(operands);
        let result = match machine[reg].kind {
            Kind::X86(_) | Kind::Neon(_) => Some(isa.native(&mut self.a, reg)),
            Kind::Load(access) => {
                let (memory, result) = (self.address(access, operands), self.a.result(reg));
                isa.load(&mut self.a.code, result, class, access, memory);
                Some(result)
            }
            Kind::LoadInteger(access, dtype) => {
                let (memory, result) = (self.address(access, operands), self.a.result(reg));
                isa.extend(&mut self.a.code, result, Location::Memory(memory), dtype);
                Some(result)
            }
            Kind::Store(access) => {
                let (value, memory) = (self.a.fetch(operands[0]), self.address(access, &operands[1..]));
                let store = if machine[operands[0]].class == Class::General {
                    Isa::store_integer
                } else {
                    Isa::store
                };
                store(isa, &mut self.a.code, memory, access.bytes, value);
                None
            }
            Kind::Prefetch(access) => {
                let line = self.address(access, operands);
                isa.prefetch(&mut self.a.code, line);
                None
            }
            Kind::Call(callee, lanes, unless) => Some(self.tile_function(reg, callee.0, lanes, unless)),
            Kind::StopIfNan(width) => {
                let value = self.a.fetch(operands[0]);
                isa.test_nan(&mut self.a.code, value, width);
                self.rarely(Condition::Unordered, |this| this.exit(Exit::Nan as i64));
                None
            }
            Kind::StopIfAny(lanes, width) => {
                let mask = self.a.fetch(operands[0]);
                isa.test(&mut self.a.code, mask, lanes, width);
                self.rarely(Condition::NotEqual, |this| this.exit(Exit::Nan as i64));
                None
            }
            Kind::Begin(control) => return self.begin(control, operands),
            Kind::End(control, arm) => return self.end(control, arm, operands),
            kind => self.general(reg, kind),
        };
        self.a.release(operands);
        if let Some(result) = result {
            self.a.define(reg, result);
            self.a.release(&[reg]);
        }
    }

    /// With the width of a mask, the last two operands are the usual result and that mask.
    fn tile_function(&mut self, reg: Reg, function: usize, lanes: u8, unless: Option<u8>) -> Register {
        let (class, operands) = (self.a.machine[reg].class, &self.a.machine[reg].operands);
        let (arguments, usual) = operands.split_at(operands.len() - 2 * usize::from(unless.is_some()));
        let mask = usual.get(1).map(|&mask| self.a.fetch(mask));
        let usual = usual.first().map(|&usual| self.a.location(usual));
        let arguments: Vec<_> = arguments
            .iter()
            .map(|&argument| (self.a.machine[argument].class, self.a.location(argument)))
            .collect();
        let result = self.a.take(class);
        let call = move |this: &mut Emitter<'_>| {
            let line = |this: &Emitter<'_>, number: usize| {
                Location::Memory(this.a.in_frame(offset_of!(Header, arguments) + number * size_of::<Line>()))
            };
            for (number, &(class, from)) in arguments.iter().enumerate() {
                this.a.copy(class, line(this, number), from);
            }
            this.write_number(field!(this, function), function);
            this.call(frame::apply, lanes.into());
            this.a.copy(class, Location::Register(result), line(this, 3));
        };
        let Some(((width, mask), usual)) = unless.zip(mask).zip(usual) else {
            call(self);
            return result;
        };
        self.a.copy(class, Location::Register(result), usual);
        self.isa.test(&mut self.a.code, mask, u16::MAX >> (16 - lanes), width);
        self.rarely_and_back(Condition::NotEqual, call);
        result
    }
}
