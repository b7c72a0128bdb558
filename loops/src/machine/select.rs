//! Chooses the instructions of each pack.

use abaca_scalar::{DType, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::integers::extended;
use super::ir::{Class, Control, Flow, Kind, Machine, Reg};
use super::isa::{Basic, Form, Integer, Isa, Words};
use super::memory::Address;
use super::narrow::{held, lane_bits};
use crate::ir::{self, BlockId, Place};
use crate::vectorise::{Pack, Packs, fewest_lanes};
use crate::{Function, Outside, Storage, Value};

/// A counted loop with no more instructions to run than this takes some milliseconds, and is not cancelled.
const UNCANCELLED_WORK: usize = 1 << 24;

struct Selector<'a> {
    function: &'a Function,
    packs: &'a Packs,
    /// The values to check for NaN, if strong zeros are computed as IEEE has it.
    checks: Option<&'a [bool]>,
    machine: Machine,
    /// Each value's register, lane and width.
    locations: Vec<(Reg, u8, u8)>,
    gathered: FxHashMap<(Pack, u8), Reg>,
    /// Whether an instruction or a phi takes each value.
    is_read: Vec<bool>,
}

pub fn select(isa: &'static dyn Isa, function: &Function, packs: &Packs, checks: Option<&[bool]>) -> Machine {
    let (locations, gathered) = (vec![(0, 0, 0); function.instructions.len()], FxHashMap::default());
    let mut is_read = vec![false; function.instructions.len()];
    let given = function.controls.iter().flat_map(|control| &control.bodies).flat_map(|body| &body.1);
    let operands = function.blocks.iter().flatten().flat_map(|&value| &function[value].operands);
    operands.chain(given).for_each(|value| is_read[value.index()] = true);
    let mut selector =
        Selector { function, packs, checks, machine: Machine::new(isa), locations, gathered, is_read };
    selector.block(0);
    selector.machine
}

impl Selector<'_> {
    fn width(&self, value: Value) -> u8 {
        self.packs.widths[value.index()]
    }

    fn bind(&mut self, pack: &[Value], reg: Reg) {
        let width = self.width(pack[0]);
        pack.iter().zip(0..).for_each(|(value, lane)| self.locations[value.index()] = (reg, lane, width));
    }

    fn block(&mut self, block: BlockId) {
        for stretch in &self.packs.blocks[block] {
            stretch.iter().for_each(|pack| self.pack(pack));
            self.machine.fixed(Kind::Fence, &[], Class::Effect);
        }
    }

    fn pack(&mut self, pack: &Pack) {
        let (function, first) = (self.function, pack[0]);
        let (instruction, width) = (&function[first], self.width(first));
        let operand = |this: &mut Self, number: usize| {
            let values: Pack = pack.iter().map(|&value| function[value].operands[number]).collect();
            match function[values[0]].dtype {
                DType::Bool => this.mask(&values, width),
                _ => this.gather(&values, this.width(values[0])),
            }
        };
        let is_lone_integer = pack.len() == 1 && !instruction.dtype.is_float();
        let reg = match instruction.kind {
            ir::Kind::Apply(op) => {
                if is_lone_integer && let Some(reg) = self.of_integers(op, &instruction.operands) {
                    return self.bind(pack, reg);
                }
                let operands: SmallVec<[_; 3]> =
                    (0..op.arity()).map(|number| operand(self, number)).collect();
                let dtype = function[instruction.operands[op.arity() - 1]].dtype;
                let op = op.ieee().filter(|_| self.checks.is_some()).unwrap_or(op);
                self.machine.lanes(pack.len(), width.max(dtype.size() as u8)).apply(op, dtype, &operands)
            }
            ir::Kind::Load(place) if is_lone_integer => {
                let address = self.address(place);
                self.machine.load_integer(address, instruction.dtype)
            }
            ir::Kind::Store(place) if is_lone_integer && !self.is_in_vector(instruction.operands[0]) => {
                let (value, address) = (self.integer(instruction.operands[0]), self.address(place));
                return self.machine.store(address, instruction.dtype.size(), value);
            }
            ir::Kind::Load(place) => self.load(place, first, Form { lanes: pack.len() as u8, width }, false),
            ir::Kind::Store(place) => {
                let (value, address) = (operand(self, 0), self.address(place));
                return self.machine.lanes(pack.len(), width).store(address, instruction.dtype, value);
            }
            ir::Kind::Position { extent, outside } => {
                let dtype = function[instruction.operands[0]].dtype;
                let index = [self.integer(instruction.operands[0])];
                let kind = Kind::Position { value: first, is_signed: dtype.is_signed(), extent, outside };
                let add = if outside == Outside::Clamps { Machine::pure } else { Machine::fixed };
                add(&mut self.machine, kind, &index, Class::General)
            }
            ir::Kind::Allocate(bytes) => self.machine.fixed(Kind::Allocate(bytes), &[], Class::General),
            ir::Kind::Handle => {
                let frame = self.integer(instruction.operands[0]);
                self.machine.fixed(Kind::Handle, &[frame], Class::General)
            }
            ir::Kind::Open(bytes) => {
                let handle = self.integer(instruction.operands[0]);
                self.machine.fixed(Kind::Open(bytes), &[handle], Class::General)
            }
            ir::Kind::Control(index) => return self.control(index, &instruction.operands),
            ir::Kind::Constant(_) | ir::Kind::Counter { .. } | ir::Kind::Phi => {
                unreachable!("these are in no block")
            }
        };
        self.bind(pack, reg);
        self.check(pack, reg);
    }

    /// Whether a value is in a register, unlike constants and inputs, which are made where they are read.
    fn is_computed(&self, value: Value) -> bool {
        !matches!(self.function[value].kind, ir::Kind::Constant(_))
            && self.function.constant_load(value).is_none()
    }

    fn is_in_vector(&self, value: Value) -> bool {
        self.is_computed(value) && self.machine[self.locations[value.index()].0].class != Class::General
    }

    /// An integer or a `bool` in a general register.
    fn integer(&mut self, value: Value) -> Reg {
        let dtype = self.function[value].dtype;
        match (self.function[value].kind, self.function.constant_load(value)) {
            (ir::Kind::Constant(number), _) => self.machine.number(extended(number)),
            (_, Some(place)) => {
                let address = self.address(place);
                self.machine.load_integer(address, dtype)
            }
            _ if self.is_in_vector(value) => {
                let vector = self.gather(&Pack::from_slice(&[value]), self.width(value));
                self.machine.pure(Kind::FirstLane(held(dtype)), &[vector], Class::General)
            }
            _ => self.locations[value.index()].0,
        }
    }

    /// An operation in general registers, unless all that is computed of its operands is in vectors and those can do it.
    fn of_integers(&mut self, op: Op, operands: &[Value]) -> Option<Reg> {
        let dtype = self.function[operands[operands.len() - 1]].dtype;
        let mut computed = operands.iter().filter(|&&operand| self.is_computed(operand)).peekable();
        let are_in_vectors = computed.peek().is_some() && computed.all(|&operand| self.is_in_vector(operand));
        if dtype.is_float() || are_in_vectors && fewest_lanes(op, dtype) == 1 {
            return None;
        }
        let operands: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.integer(operand)).collect();
        self.machine.of_integers(op, dtype, &operands)
    }

    /// A computed value's vector, lane and width.
    fn in_vector(&mut self, value: Value) -> (Reg, u8, u8) {
        let (mut reg, lane, width) = self.locations[value.index()];
        if !self.is_in_vector(value) {
            if self.function[value].dtype == DType::Bool {
                reg = self.machine.integer_with(Integer::Mul, reg, -1);
            }
            reg = self.machine.pure(Kind::ToVector, &[reg], self.machine.isa.class(8));
        }
        (self.unmasked(reg, width), lane, width)
    }

    /// A mask as lanes of all ones or all zeros, if it has a register of its own.
    fn unmasked(&mut self, reg: Reg, width: u8) -> Reg {
        if self.machine[reg].class != Class::Mask {
            return reg;
        }
        let count = self.machine.isa.vector_bytes() / usize::from(width);
        let mut lanes = self.machine.lanes(count, width);
        let [yes, no] = [u64::MAX, 0].map(|bits| lanes.bits(bits));
        lanes.basic(Basic::Select, &[reg, yes, no])
    }

    /// The mask of some `bool`s, for lanes of `width` bytes.
    fn mask(&mut self, values: &Pack, width: u8) -> Reg {
        let reg = self.locations[values[0].index()].0;
        let is_in_place = |(&value, lane): (&Value, u8)| {
            let (own, from, _) = self.locations[value.index()];
            self.is_computed(value) && (own, from) == (reg, lane) && self.machine[reg].class == Class::Mask
        };
        if values.iter().zip(0..).all(is_in_place) {
            return reg;
        }
        let vector = self.gather(values, width);
        if self.machine.isa.has_masks() {
            self.machine.lanes(values.len(), width).negatives(vector)
        } else {
            vector
        }
    }

    fn check(&mut self, pack: &[Value], reg: Reg) {
        let Some(checks) = self.checks else { return };
        let lanes = pack.iter().rfold(0, |lanes, value| lanes << 1 | u16::from(checks[value.index()]));
        if lanes != 0 {
            let width = self.width(pack[0]);
            self.machine.lanes(pack.len(), width).check_nan(reg, lanes);
        }
    }

    fn address(&mut self, place: Place) -> Address {
        let (base, storage) = (self.function.base(place), self.function.storage(place));
        let terms =
            base.terms.iter().map(|&(position, stride)| (self.locations[position.index()].0, stride as i64));
        let mut terms: SmallVec<[_; 2]> = terms.collect();
        let machine = &mut self.machine;
        let mut pointer = match storage {
            Storage::Frame => terms.remove(0).0,
            _ => machine.pure(Kind::Word(base.buffer), &[], Class::General),
        };
        // The last term is the innermost loop's, and the others leave that loop as one pointer.
        let last = terms.pop();
        for (position, stride) in terms {
            let bytes = machine.integer_with(Integer::Mul, position, stride);
            pointer = machine.pure(Kind::Sum(0), &[pointer, bytes], Class::General);
        }
        Address {
            is_constant: storage == Storage::Input,
            ..machine.address(pointer, last, place.offset as i64)
        }
    }

    /// Loads elements like `value` into the lanes of a form; or with `spread`, one into all of them.
    fn load(&mut self, place: Place, value: Value, form: Form, spread: bool) -> Reg {
        let (dtype, address) = (self.function[value].dtype, self.address(place));
        let mut lanes = self.machine.lanes(form.lanes.into(), form.width);
        let loaded = if spread { lanes.load_repeated(address, dtype) } else { lanes.load(address, dtype) };
        if dtype == DType::Bool { lanes.positives(loaded) } else { loaded }
    }

    /// A vector with these values in its first lanes, each of `width` bytes.
    fn gather(&mut self, values: &Pack, width: u8) -> Reg {
        let function = self.function;
        let reg = self.locations[values[0].index()].0;
        if values.iter().zip(0..).all(|(&value, lane)| {
            self.is_in_vector(value) && self.locations[value.index()] == (reg, lane, width)
        }) {
            return self.unmasked(reg, width);
        }
        // A loop's carry is another value after the loop than within it, under the same register.
        let key = (values.clone(), width);
        if let Some(&old) = self.gathered.get(&key).filter(|&&old| self.machine.is_in_scope(old)) {
            return old;
        }
        let per_lane = usize::from(width / 4);
        let bits = |value: Value| match function[value].kind {
            ir::Kind::Constant(number) if number.dtype() == DType::Bool => Some(number.word().wrapping_neg()),
            ir::Kind::Constant(number) => Some(lane_bits(number)),
            _ => None,
        };
        let constants = values.iter().find_map(|&value| bits(value)).map(|first| {
            let lane =
                |word: usize| values.get(word / per_lane).and_then(|&value| bits(value)).unwrap_or(first);
            self.machine.constant(|word| (lane(word) >> (word % per_lane * 32)) as u32)
        });
        let mut words: Words = [None; 16];
        for (lane, &value) in values.iter().enumerate() {
            let (reg, from, own) =
                match (constants.filter(|_| bits(value).is_some()), function.constant_load(value)) {
                    (Some(constants), _) => (constants, lane as u8, width),
                    (_, Some(place)) => (self.load_into_lane(values, lane, place, width), lane as u8, width),
                    _ => self.in_vector(value),
                };
            // All the words of a mask's lane are alike.
            for word in 0..per_lane {
                words[lane * per_lane + word] = Some((reg, from * (own / 4) + word as u8 % (own / 4)));
            }
        }
        let reg = self.machine.isa.shuffle(&mut self.machine, words);
        self.gathered.insert(key, reg);
        reg
    }

    /// A vector that has one of `values`, which is in an input, in its lane.
    fn load_into_lane(&mut self, values: &[Value], lane: usize, place: Place, width: u8) -> Reg {
        let (function, size) = (self.function, self.function[values[lane]].dtype.size());
        let start =
            |lane: usize, place: Place| Place { offset: place.offset - (lane * size) as isize, ..place };
        let is_neighbour = |(other, &value): (usize, &Value)| {
            other != lane
                && function
                    .constant_load(value)
                    .is_some_and(|theirs| start(other, theirs) == start(lane, place))
        };
        let count = values.len().next_power_of_two();
        let is_run = count == 1
            || values.iter().enumerate().any(is_neighbour)
                && function.is_in_bounds(start(lane, place), count * size);
        let first = if is_run { start(lane, place) } else { place };
        let loaded = self.load(first, values[lane], Form { lanes: count as u8, width }, !is_run);
        self.unmasked(loaded, width)
    }

    fn control(&mut self, index: usize, operands: &[Value]) {
        let (function, packs) = (self.function, &self.packs.phis[index]);
        let ir::Control { flow, bodies, .. } = &function.controls[index];
        // A lone `bool` stays in a vector if comparing floats left it there.
        let compares_floats = |value: &Value| {
            function[*value].operands.last().is_some_and(|&last| function[last].dtype.is_float())
        };
        let mut first = 0;
        let class = |pack: &Pack| {
            first += pack.len();
            let is_mask = || {
                !self.machine.isa.has_masks()
                    && bodies.iter().any(|(_, given)| compares_floats(&given[first - 1]))
            };
            match function[pack[0]].dtype {
                dtype if pack.len() == 1 && (dtype.is_integer() || dtype == DType::Bool && !is_mask()) => {
                    Class::General
                }
                _ => self.machine.isa.class(pack.len() * usize::from(self.width(pack[0]))),
            }
        };
        let classes: Vec<_> = packs.iter().map(class).collect();
        let given = |this: &mut Self, mut values: &[Value]| -> Vec<Reg> {
            let next = |(pack, &class): (&Pack, &Class)| {
                let own =
                    Pack::from_slice(values.split_off(..pack.len()).expect("each phi is given a value"));
                if class == Class::General {
                    this.integer(own[0])
                } else {
                    this.gather(&own, this.width(pack[0]))
                }
            };
            packs.iter().zip(&classes).map(next).collect()
        };
        let make_phis = |this: &mut Self| -> Vec<Reg> {
            let phi = |(pack, &class): (&Pack, &Class)| {
                let reg = this.machine.fixed(Kind::Phi, &[], class);
                this.bind(pack, reg);
                reg
            };
            packs.iter().zip(&classes).map(phi).collect()
        };
        let number = self.machine.controls.len();
        self.machine.controls.push(Control { flow: Flow::Branch(bodies.len()), phis: Vec::new() });
        let ir::Flow::Loop { counter, frees } = *flow else {
            let mut list = Vec::new();
            for (arm, (block, results)) in bodies.iter().enumerate() {
                self.machine.open_scope(false);
                self.block(*block);
                let results = given(self, results);
                self.machine.fixed(Kind::End(number, arm), &results, Class::Effect);
                list.extend(self.machine.close_scope());
            }
            self.machine.controls[number].phis = make_phis(self);
            return self.machine.place_control(number, &[self.locations[operands[0].index()].0], list);
        };
        let (mut firsts, (body, next)) = (given(self, operands), &bodies[0]);
        let top = frees.then(|| self.machine.fixed(Kind::Top, &[], Class::General));
        firsts.extend(counter.map(|_| self.machine.fixed(Kind::Number(0), &[], Class::General)));
        self.machine.open_scope(true);
        let mut phis = make_phis(self);
        let count = counter.map(|(counter, _)| {
            self.locations[counter.index()].0 = self.machine.fixed(Kind::Phi, &[], Class::General);
            self.locations[counter.index()].0
        });
        self.block(*body);
        top.map(|top| self.machine.fixed(Kind::Truncate, &[top], Class::Effect));
        let mut next = given(self, next);
        next.extend(
            count.map(|count| {
                self.machine.fixed(Kind::Integer(Integer::Add, Some(1)), &[count], Class::General)
            }),
        );
        let mut comparison = None;
        if counter.is_none()
            && !self.is_read[function.controls[index].phis.last().expect("it has a condition").index()]
            && let Kind::Truth(condition, number) = self.machine[next[next.len() - 1]].kind
        {
            let truth = std::mem::replace(&mut next[phis.len() - 1], phis[phis.len() - 1]);
            next.extend(&self.machine[truth].operands);
            comparison = Some((condition, number));
        }
        self.machine.fixed(Kind::End(number, 0), &next, Class::Effect);
        let list = self.machine.close_scope();
        let flow = counter.map_or(Flow::While(comparison), |(_, trips)| {
            let is_nested = list.iter().any(|&reg| matches!(self.machine[reg].kind, Kind::Begin(_)));
            Flow::Count(trips, is_nested || trips.saturating_mul(list.len()) > UNCANCELLED_WORK)
        });
        phis.extend(count);
        self.machine.controls[number] = Control { flow, phis: phis.clone() };
        self.machine.place_control(number, &firsts, list);
        packs.iter().zip(phis).for_each(|(pack, phi)| self.check(pack, phi));
    }
}
