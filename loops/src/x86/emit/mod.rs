//! The bytes of each instruction.
//!
//! The code is `extern "sysv64" fn(frame: rdi, pool: rsi) -> Exit`. What rarely happens comes after its end.

use std::mem::offset_of;

use abaca_scalar::DType;

use self::control::Open;
use super::allocate::{
    Allocator, FIRST_KEPT, FRAME, GENERALS, Holders, Location, POOL, SCRATCH, VECTORS, in_frame,
};
use super::encode::{Code, NO_INDEX, Opcode, Operand, Operand::Register as R, RAX, RSP, Register, Target};
use super::frame::{self, Exit, Header, Slot};
use super::lifetimes::Lifetimes;
use super::machine::{Access, Class, Flow, Kind, Machine, Reg, Vex};
use super::shuffle::VINSERTPS;
use crate::{Function, Outside};

/// Extensions of the opcodes that take an immediate.
const ADD: u8 = 0;
const AND: u8 = 4;
const COMPARE: u8 = 7;

macro_rules! field {
    ($name:ident) => {
        in_frame(offset_of!(Header, $name))
    };
}

mod control;

/// Code that is reached by the jump that ends at an offset.
type Cold = (usize, Box<dyn FnOnce(&mut Emitter<'_>)>);

struct Emitter<'a> {
    function: &'a Function,
    a: Allocator<'a>,
    open: Vec<Open>,
    cold: Vec<Cold>,
    /// The jumps to the epilogue, and the calls of the code that saves registers.
    returns: Vec<usize>,
    calls: Vec<usize>,
    is_in_memory: Vec<bool>,
}

/// The code, and the bytes of its frame.
pub fn emit(function: &Function, machine: &Machine, list: &[Reg]) -> (Vec<u8>, usize) {
    let (lifetimes, count) = (Lifetimes::new(machine, list), machine.instructions.len());
    let first_slot = (size_of::<Header>() + function.buffers.len() * size_of::<usize>())
        .next_multiple_of(size_of::<Slot>());
    let own_slots: Vec<_> = (0..count as u32).collect();
    let pass = |is_spilled, slots, kept: &[Register]| {
        let a = Allocator::new(
            machine,
            &lifetimes,
            Code::new(Target { avx512: false, double: false }),
            is_spilled,
            slots,
            first_slot,
        );
        let is_in_memory = vec![false; count];
        let mut emitter = Emitter {
            function,
            a,
            open: Vec::new(),
            cold: Vec::new(),
            returns: Vec::new(),
            calls: Vec::new(),
            is_in_memory,
        };
        emitter.function(list, kept);
        emitter
    };
    let Emitter { a: Allocator { mut is_spilled, used_generals, .. }, is_in_memory, .. } =
        pass(vec![false; count], &own_slots, &[]);
    let (slots, slot_count) = lifetimes.slots(machine, list, &mut is_spilled, &is_in_memory);
    let kept: Vec<_> = GENERALS[FIRST_KEPT..]
        .iter()
        .copied()
        .filter(|register| used_generals >> register & 1 == 1)
        .collect();
    (pass(is_spilled, &slots, &kept).a.code.bytes, first_slot + slot_count * size_of::<Slot>())
}

impl Emitter<'_> {
    fn function(&mut self, list: &[Reg], kept: &[Register]) {
        let code = &mut self.a.code;
        code.landing_pad();
        kept.iter().for_each(|&register| code.push_or_pop(0x50, register));
        for (&reg, time) in list.iter().zip(0..) {
            self.a.now = time;
            self.instruction(reg);
        }
        self.a.code.immediate(0xc7, 0, R(RAX), Exit::Done as i32);
        let epilogue = self.a.code.bytes.len();
        kept.iter().rev().for_each(|&register| self.a.code.push_or_pop(0x58, register));
        self.a.code.bytes.extend([0xc5, 0xf8, 0x77, 0xc3]); // vzeroupper; ret
        for (jump, write) in std::mem::take(&mut self.cold) {
            self.a.code.land(jump);
            write(self);
        }
        self.returns.iter().for_each(|&jump| self.a.code.aim(jump, epilogue));
        if !self.calls.is_empty() {
            self.calls.iter().for_each(|&call| self.a.code.land(call));
            self.call_with_registers_saved();
        }
    }

    /// The subroutine that calls the header's `entry`, and changes only `rax` and the scratch register.
    fn call_with_registers_saved(&mut self) {
        let vectors = VECTORS.iter().map(|&register| {
            (Class::Whole, register, offset_of!(Header, vectors) + usize::from(register) * size_of::<Slot>())
        });
        let generals = GENERALS[..FIRST_KEPT].iter().map(|&register| {
            (Class::General, register, offset_of!(Header, generals) + usize::from(register) * 8)
        });
        let saved: Vec<_> = vectors
            .chain(generals)
            .map(|(class, register, offset)| {
                (class, Location::Register(register), Location::Memory(in_frame(offset)))
            })
            .collect();
        saved.iter().for_each(|&(class, register, slot)| self.a.copy(class, slot, register));
        let code = &mut self.a.code;
        [FRAME, POOL].iter().for_each(|&register| code.push_or_pop(0x50, register));
        code.bytes.extend([0x55, 0x48, 0x89, 0xe5, 0xc5, 0xf8, 0x77]); // push rbp; mov rbp, rsp; vzeroupper
        code.immediate(0x81, AND, R(RSP), -16);
        code.integer(0xff, 2, field!(entry)); // call
        code.bytes.push(0xc9); // leave
        [POOL, FRAME].iter().for_each(|&register| code.push_or_pop(0x58, register));
        saved.iter().for_each(|&(class, register, slot)| self.a.copy(class, register, slot));
        self.a.code.bytes.push(0xc3); // ret
    }

    fn call(&mut self, entry: unsafe extern "sysv64" fn(*mut Header), count: usize) {
        self.set(field!(entry), (entry as *const ()).expose_provenance() as i64);
        self.set(field!(count), count as i64);
        self.calls.push(self.a.code.jump(0xe8, 0));
    }

    fn set(&mut self, to: Operand, number: i64) {
        match i32::try_from(number) {
            Ok(number) => self.a.code.immediate(0xc7, 0, to, number),
            Err(_) => {
                self.a.code.bytes.extend([0x48, 0xb8].into_iter().chain(number.to_le_bytes())); // mov rax
                self.a.code.integer(0x89, RAX, to);
            }
        }
    }

    /// `add` or `cmp` with any number.
    fn with_number(&mut self, extension: u8, register: Register, number: i64) {
        match i32::try_from(number) {
            Ok(number) => self.a.code.immediate(0x81, extension, R(register), number),
            Err(_) => {
                self.set(R(RAX), number);
                self.a.code.integer(extension << 3 | 3, register, R(RAX));
            }
        }
    }

    fn rarely(&mut self, condition: u8, write: impl FnOnce(&mut Emitter<'_>) + 'static) {
        self.cold.push((self.a.code.jump_if(condition, 0), Box::new(write)));
    }

    fn exit(&mut self, status: i64) {
        self.set(R(RAX), status);
        self.returns.push(self.a.code.jump(0xe9, 0));
    }

    fn vex(&mut self, vex: Vex, reg: Register, second: Register, last: Operand) {
        self.a.code.vex(vex.opcode, vex.w, vex.long, reg, second, last);
        self.a.code.bytes.extend(vex.immediate);
    }

    /// `vmovd` or `vmovq` between a vector register and a general one or memory.
    fn move_word(&mut self, vector: Register, other: Operand, is_wide: bool, stores: bool) {
        self.a.code.vex(Opcode(1, 1, if stores { 0x7e } else { 0x6e }), is_wide, false, vector, 0, other);
    }

    /// Sets the flags by whether a mask has any of some bytes.
    fn test(&mut self, mask: Register, bytes: u32) {
        self.a.code.vex(Opcode(1, 1, 0xd7), false, bytes > 0xffff, RAX, 0, R(mask)); // vpmovmskb
        self.a.code.bytes.extend([0xa9].into_iter().chain(bytes.to_le_bytes())); // test eax
    }

    fn address(&mut self, access: Access, operands: &[Reg]) -> Operand {
        let pointer = self.a.fetch(operands[0]);
        match access.scale {
            Some(scale) => Operand::Scaled(pointer, self.a.fetch(operands[1]), scale, access.displacement),
            None => Operand::Memory(pointer, NO_INDEX, access.displacement),
        }
    }

    fn instruction(&mut self, reg: Reg) {
        let machine = self.a.machine;
        let (operands, class) = (&machine[reg].operands[..], machine[reg].class);
        self.a.pin(operands);
        let result = match machine[reg].kind {
            Kind::Vector(vex) => {
                let (mut first, mut last) = (operands[0], operands[operands.len() - 1]);
                if vex.commutes && self.a.register(first).is_none() {
                    (first, last) = (last, first);
                }
                let first = if operands.len() > 1 { self.a.fetch(first) } else { 0 };
                // These read 16 bytes or fewer from memory, however long their result.
                let is_long = vex.long
                    && ![Opcode(3, 1, 0x18), Opcode(1, 0, 0x5a), Opcode(1, 2, 0xe6)].contains(&vex.opcode);
                let last = if vex.opcode == VINSERTPS.opcode {
                    R(self.a.fetch(last))
                } else {
                    self.a.operand(last, is_long)
                };
                let result = self.a.result(reg);
                self.vex(vex, result, first, last);
                result
            }
            Kind::Shift(vex, extension) => {
                let (source, result) = (self.a.fetch(operands[0]), self.a.result(reg));
                self.vex(vex, extension, result, R(source));
                result
            }
            Kind::MulAdd(vex) => self.mul_add(vex, [operands[0], operands[1], operands[2]]),
            Kind::Blend(vex) => {
                let (no, mask) = (self.a.fetch(operands[0]), self.a.fetch(operands[2]));
                let (yes, result) = (self.a.operand(operands[1], vex.long), self.a.result(reg));
                self.vex(vex.with(mask << 4), result, no, yes);
                result
            }
            Kind::UpperHalf => {
                let (source, result) = (self.a.location(operands[0]), self.a.result(reg));
                match source {
                    Location::Memory(Operand::Memory(base, index, offset)) => {
                        self.a.copy(
                            class,
                            Location::Register(result),
                            Location::Memory(Operand::Memory(base, index, offset + 16)),
                        );
                    }
                    Location::Register(source) => {
                        self.vex(Vex::new(3, 1, 0x19, true).with(1), source, 0, R(result))
                    } // vextractf128
                    Location::Memory(_) => unreachable!("a slot has a plain address"),
                }
                result
            }
            Kind::Load(access, spreads) => {
                let (memory, result, long) =
                    (self.address(access, operands), self.a.result(reg), class == Class::Whole);
                match (access.bytes, spreads) {
                    (1, _) => {
                        self.a.code.two_byte(0xb6, RAX, memory); // movzx
                        self.move_word(result, R(RAX), false, false);
                    }
                    (4, true) => self.vex(Vex::new(2, 1, 0x18, long), result, 0, memory), // vbroadcastss
                    (_, true) if long => self.vex(Vex::new(2, 1, 0x19, true), result, 0, memory), // vbroadcastsd
                    (_, true) => self.vex(Vex::new(1, 3, 0x12, false), result, 0, memory),        // vmovddup
                    (bytes, false) => self.vex(mover(bytes, 0x10), result, 0, memory),
                }
                result
            }
            Kind::Store(access) => {
                let (value, memory) = (self.a.fetch(operands[0]), self.address(access, &operands[1..]));
                let vpextrb = Vex::new(3, 1, 0x14, false).with(0);
                self.vex(
                    if access.bytes == 1 { vpextrb } else { mover(access.bytes, 0x11) },
                    value,
                    0,
                    memory,
                );
                0
            }
            Kind::Call(callee, lanes, unless) => self.tile_function(reg, callee.0, lanes, unless),
            Kind::CheckNan(bytes, double) => {
                let value = self.a.fetch(operands[0]);
                let condition = if bytes == if double { 0xff } else { 0xf } {
                    self.vex(Vex::new(1, double.into(), 0x2e, false), value, 0, R(value)); // vucomiss
                    Code::PARITY
                } else {
                    self.vex(
                        Vex::new(1, double.into(), 0xc2, bytes > 0xffff).with(3),
                        SCRATCH,
                        value,
                        R(value),
                    ); // vcmpunordps
                    self.test(SCRATCH, bytes);
                    Code::NOT_EQUAL
                };
                self.rarely(condition, |this| this.exit(Exit::Nan as i64));
                0
            }
            Kind::Begin(control) => return self.begin(control, operands),
            Kind::End(control, arm) => return self.end(control, arm, operands),
            kind => self.general(reg, kind),
        };
        self.a.release(operands);
        if class != Class::Effect {
            self.a.define(reg, result);
            self.a.release(&[reg]);
        }
    }

    /// The instruction overwrites one of its operands, so it is given one that is not needed again, or a copy.
    fn mul_add(&mut self, vex: Vex, operands: [Reg; 3]) -> Register {
        let spent = operands
            .iter()
            .rposition(|&operand| self.a.is_last_read(operand) && self.a.register(operand).is_some());
        let target = spent
            .or_else(|| operands.iter().rposition(|&operand| self.a.register(operand).is_none()))
            .unwrap_or(2);
        let (mut first, mut last) =
            if target == 2 { (operands[0], operands[1]) } else { (operands[1 - target], operands[2]) };
        // The forms are `231`, `213` and `132`, by which operands multiply and which is added.
        let mut form = if target == 2 { 0x20 } else { 0x10 };
        if self.a.register(first).is_none() {
            (first, last, form) = (last, first, form & 0x20);
        }
        let (first, last) = (self.a.fetch(first), self.a.operand(last, vex.long));
        let source = self.a.location(operands[target]);
        let result = match source {
            Location::Register(register) if spent.is_some() => register,
            _ => self.a.take(vex.class()),
        };
        let class = if vex.long { self.a.machine[operands[target]].class } else { Class::Half };
        self.a.copy(class, Location::Register(result), source);
        let Opcode(map, prefix, opcode) = vex.opcode;
        self.vex(Vex { opcode: Opcode(map, prefix, opcode + form), ..vex }, result, first, last);
        result
    }

    fn tile_function(&mut self, reg: Reg, function: usize, lanes: u8, unless: Option<u32>) -> Register {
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
            let slot = |number: usize| {
                Location::Memory(in_frame(offset_of!(Header, arguments) + number * size_of::<Slot>()))
            };
            arguments
                .iter()
                .enumerate()
                .for_each(|(number, &(class, from))| this.a.copy(class, slot(number), from));
            this.set(field!(function), function as i64);
            this.call(frame::apply, lanes.into());
            this.a.copy(class, Location::Register(result), slot(3));
        };
        let Some(((bytes, mask), usual)) = unless.zip(mask).zip(usual) else {
            call(self);
            return result;
        };
        self.a.copy(class, Location::Register(result), usual);
        self.test(mask, bytes);
        self.rarely_and_back(Code::NOT_EQUAL, call);
        result
    }

    fn rarely_and_back(&mut self, condition: u8, write: impl FnOnce(&mut Emitter<'_>) + 'static) {
        let jump = self.a.code.jump_if(condition, 0);
        let write = move |this: &mut Emitter<'_>| {
            write(this);
            this.a.code.jump(0xe9, jump);
        };
        self.cold.push((jump, Box::new(write)));
    }

    /// The instructions on general registers.
    fn general(&mut self, reg: Reg, kind: Kind) -> Register {
        let machine = self.a.machine;
        let sources: smallvec::SmallVec<[_; 2]> =
            machine[reg].operands.iter().map(|&operand| self.a.fetch(operand)).collect();
        let result = if machine[reg].class == Class::Effect { RAX } else { self.a.result(reg) };
        let code = &mut self.a.code;
        match kind {
            Kind::Number(number) => self.set(R(result), number),
            Kind::Affine(1, addend) => {
                self.a.copy(Class::General, Location::Register(result), Location::Register(sources[0]));
                self.with_number(ADD, result, addend);
            }
            Kind::Affine(factor, _) => match i32::try_from(factor) {
                Ok(factor) => code.immediate(0x69, result, R(sources[0]), factor), // imul
                Err(_) => {
                    self.set(R(RAX), factor);
                    self.a.code.two_byte(0xaf, RAX, R(sources[0])); // imul
                    self.a.code.integer(0x8b, result, R(RAX));
                }
            },
            Kind::Sum => code.integer(0x8d, result, Operand::Memory(sources[0], sources[1], 0)), // lea
            Kind::Position(value, extent, outside) => {
                self.position(value, sources[0], result, extent as i64, outside)
            }
            Kind::Allocate(bytes) => {
                let fits = move |code: &mut Code| {
                    code.integer(0x8b, result, field!(tape_top));
                    code.integer(0x8d, RAX, Operand::Memory(result, NO_INDEX, bytes as i32)); // lea
                    code.integer(0x3b, RAX, field!(tape_end)); // cmp
                };
                fits(code);
                self.rarely_and_back(Code::ABOVE, move |this| {
                    this.call(frame::grow, bytes);
                    fits(&mut this.a.code);
                    let has_room = this.a.code.jump_if(Code::NOT_ABOVE, 0);
                    this.exit(Exit::OutOfMemory as i64);
                    this.a.code.land(has_room);
                });
                self.a.code.integer(0x89, RAX, field!(tape_top));
                self.a.code.integer(0x03, result, field!(tape_start)); // add
            }
            Kind::Handle => {
                code.integer(0x8b, RAX, R(sources[0]));
                code.integer(0x2b, RAX, field!(tape_start)); // sub
                self.move_word(result, R(RAX), true, false);
            }
            // The builder cut the handle down to an offset's bits, so adding to it cannot wrap.
            Kind::Open(bytes) => {
                self.move_word(sources[0], R(result), true, true);
                let code = &mut self.a.code;
                code.integer(0x8d, RAX, Operand::Memory(result, NO_INDEX, bytes as i32)); // lea
                code.integer(0x85, result, R(result)); // test
                let is_empty = code.jump_if(Code::EQUAL, 0);
                code.integer(0x03, result, field!(tape_start)); // add
                code.integer(0x3b, RAX, field!(tape_top)); // cmp
                self.rarely_and_back(Code::ABOVE, move |this| {
                    this.a.code.land(is_empty);
                    this.a.code.integer(0x8b, result, field!(zeros));
                });
            }
            Kind::Top => code.integer(0x8b, result, field!(tape_top)),
            Kind::Truncate => code.integer(0x89, sources[0], field!(tape_top)),
            _ => unreachable!("{kind:?} is in no list"),
        }
        result
    }

    fn position(
        &mut self,
        value: crate::Value,
        index: Register,
        result: Register,
        extent: i64,
        outside: Outside,
    ) {
        let dtype = self.function[self.function[value].operands[0]].dtype;
        let widen = move |this: &mut Emitter<'_>, to: Register| {
            this.move_word(index, R(to), dtype.size() == 8, true);
            match dtype {
                DType::I32 => this.a.code.integer(0x63, to, R(to)), // movsxd
                DType::Bool => this.a.code.immediate(0x81, AND, R(to), 1),
                _ => {}
            }
        };
        widen(self, result);
        if dtype.is_signed() && outside != Outside::Fails {
            self.set(R(RAX), if outside == Outside::Clamps { 0 } else { extent });
            if outside == Outside::WrapsOrFails {
                self.a.code.integer(0x03, RAX, R(result)); // add
            }
            self.a.code.integer(0x85, result, R(result)); // test
            self.a.code.two_byte(0x40 | Code::SIGN, result, R(RAX)); // cmovs
        }
        if outside == Outside::Clamps {
            self.set(R(RAX), extent - 1);
            self.a.code.integer(0x3b, result, R(RAX)); // cmp
            return self.a.code.two_byte(0x40 | Code::ABOVE, result, R(RAX)); // cmova
        }
        self.with_number(COMPARE, result, extent);
        self.rarely(Code::NOT_BELOW, move |this| {
            widen(this, RAX);
            this.a.code.integer(0x89, RAX, field!(index));
            this.exit(Exit::Index as i64 + i64::from(value.0));
        });
    }
}

/// `vmovss`, `vmovsd` or `vmovups`, which loads or stores by its opcode.
fn mover(bytes: u8, opcode: u8) -> Vex {
    let prefix = match bytes {
        4 => 2,
        8 => 3,
        _ => 0,
    };
    Vex::new(1, prefix, opcode, bytes == 32)
}
