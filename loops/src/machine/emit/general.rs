//! The instructions on general registers: integers, addresses, positions and the tape.

use smallvec::SmallVec;

use super::Emitter;
use crate::Outside;
use crate::machine::frame::{self, Exit};
use crate::machine::ir::{Class, Kind, Reg};
use crate::machine::isa::{Condition, Integer, Location, Register, Source};

impl Emitter<'_> {
    fn integer(&mut self, op: Integer, to: Register, x: Register, y: Source) {
        self.isa.integer(&mut self.a.code, op, to, x, y);
    }

    pub(super) fn general(&mut self, reg: Reg, kind: Kind) -> Option<Register> {
        let (machine, scratch) = (self.a.machine, self.scratch());
        let sources: SmallVec<[_; 4]> =
            machine[reg].operands.iter().map(|&operand| self.a.fetch(operand)).collect();
        let (top, start) = (field!(self, tape_top), Source::Memory(field!(self, tape_start)));
        if machine[reg].class == Class::Effect {
            debug_assert_eq!(kind, Kind::Truncate);
            self.write(top, sources[0]);
            return None;
        }
        let result = self.a.result(reg);
        let last = |number: Option<i64>| {
            number.map_or_else(|| Source::Register(sources[sources.len() - 1]), Source::Number)
        };
        match kind {
            Kind::Number(number) => self.set(result, Source::Number(number)),
            Kind::Integer(op, number) => match (sources[0], last(number)) {
                (x, Source::Register(y)) if y == result && x != result && op.commutes() => {
                    self.integer(op, result, y, Source::Register(x))
                }
                (x, y) if y == Source::Register(result) && x != result => {
                    self.integer(op, scratch, x, y);
                    self.set(result, Source::Register(scratch));
                }
                (x, y) => self.integer(op, result, x, y),
            },
            Kind::Truth(condition, number) => {
                self.compare(sources[0], last(number));
                self.isa.set_truth(&mut self.a.code, condition, result);
            }
            Kind::Choose(condition, number) => {
                let chosen = if result == sources[1] { scratch } else { result };
                self.compare(sources[2], last(number));
                self.set(chosen, Source::Register(sources[0]));
                self.isa.set_if(&mut self.a.code, condition, chosen, sources[1]);
                self.set(result, Source::Register(chosen));
            }
            Kind::Extend(dtype) => {
                self.isa.extend(&mut self.a.code, result, Location::Register(sources[0]), dtype)
            }
            Kind::ToVector => self.isa.to_vector(&mut self.a.code, result, sources[0]),
            Kind::Sum(shift) => {
                self.integer(Integer::Add, result, sources[0], Source::Shifted(sources[1], shift))
            }
            Kind::FirstLane(dtype) => self.isa.first_lane(&mut self.a.code, result, sources[0], dtype),
            Kind::Position { value, is_signed, extent, outside } => {
                self.a.copy(Class::General, Location::Register(result), Location::Register(sources[0]));
                self.position(value.0, is_signed, result, extent as i64, outside);
            }
            Kind::Allocate(bytes) => {
                let fits = move |this: &mut Emitter<'_>| {
                    this.set(result, Source::Memory(top));
                    this.integer(Integer::Add, scratch, result, Source::Number(bytes as i64));
                    this.compare(scratch, Source::Memory(field!(this, tape_end)));
                };
                fits(self);
                self.rarely_and_back(Condition::Above, move |this| {
                    this.call(frame::grow, bytes);
                    fits(this);
                    let has_room = this.jump(Some(Condition::NotAbove));
                    this.exit(Exit::OutOfMemory as i64);
                    this.land(has_room);
                });
                self.write(top, scratch);
                self.integer(Integer::Add, result, result, start);
            }
            Kind::Handle => self.integer(Integer::Sub, result, sources[0], start),
            // The builder cut the handle down to an offset's bits, so adding to it cannot wrap.
            Kind::Open(bytes) => {
                self.set(result, Source::Register(sources[0]));
                self.integer(Integer::Add, scratch, result, Source::Number(bytes as i64));
                self.compare(result, Source::Number(0));
                let is_empty = self.jump(Some(Condition::Equal));
                self.integer(Integer::Add, result, result, start);
                self.compare(scratch, Source::Memory(top));
                self.rarely_and_back(Condition::Above, move |this| {
                    this.land(is_empty);
                    this.set(result, Source::Memory(field!(this, zeros)));
                });
            }
            Kind::Top => self.set(result, Source::Memory(top)),
            _ => unreachable!("{kind:?} is in no list"),
        }
        Some(result)
    }

    /// An index that is in range costs one comparison, as a negative one is large when it is unsigned.
    fn position(&mut self, number: u32, is_signed: bool, index: Register, extent: i64, outside: Outside) {
        self.compare(index, Source::Number(extent));
        self.rarely_and_back(Condition::NotBelow, move |this| {
            let scratch = this.scratch();
            if outside == Outside::Clamps {
                this.compare(index, Source::Number(0));
                this.set(index, Source::Number(extent - 1));
                if is_signed {
                    this.set(scratch, Source::Number(0));
                    this.isa.set_if(&mut this.a.code, Condition::Less, index, scratch);
                }
                return;
            }
            this.write(field!(this, index), index);
            let wrapped = (is_signed && outside == Outside::WrapsOrFails).then(|| {
                this.integer(Integer::Add, index, index, Source::Number(extent));
                this.compare(index, Source::Number(extent));
                this.jump(Some(Condition::Below))
            });
            this.exit(Exit::Index as i64 + i64::from(number));
            wrapped.into_iter().for_each(|jump| this.land(jump));
        });
    }
}
