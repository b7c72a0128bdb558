//! Builds a function one verified instruction at a time.
//!
//! These rules make a function safe to run, and a call that would break one panics:
//!
//! 1. An operand is in scope and has the type that its instruction takes.
//! 2. An access lies within its buffer for every value of its positions, and no store is to an input.
//! 3. A frame is read only where it is opened, and written only where it is allocated.

use std::hash::BuildHasher;

use abaca_scalar::{DType, Op, Scalar};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::ir::{Base, BlockId, Control, Flow, Instruction, Kind, Place};
use crate::tape::{HEADER_BYTES, LAYOUT_SHIFT};
use crate::{Address, Function, Outside, Position, Storage, Value};

/// A function under construction. Equal instructions are made once, and constants are folded.
#[derive(Debug)]
pub struct Builder {
    pub(crate) function: Function,
    /// The blocks that are open, outermost first.
    open: Vec<BlockId>,
    is_open: Vec<bool>,
    /// The controls that are open, each with its operands.
    controls: Vec<(Control, Vec<Value>)>,
    /// The last pure instruction with each hash. Whole instructions as keys would take longer than all other building.
    made: FxHashMap<u64, Value>,
    bases: FxHashMap<Base, u32>,
    /// For each buffer, the current block's last store to it, unless a load may have read that since.
    last_stores: FxHashMap<usize, Value>,
    /// Whether each value can be `-0.0`.
    pub(crate) can_be_negative_zero: Vec<bool>,
    group: (u32, u32),
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            function: Function { blocks: vec![Vec::new()], ..Function::default() },
            open: vec![0],
            is_open: vec![true],
            controls: Vec::new(),
            made: FxHashMap::default(),
            bases: FxHashMap::default(),
            last_stores: FxHashMap::default(),
            can_be_negative_zero: Vec::new(),
            group: (0, 0),
        }
    }
}

/// Whether functions compute with this type.
pub fn supports(dtype: DType) -> bool {
    !dtype.is_half()
}

impl Builder {
    /// Adds a buffer, after those that it has, and gives its start.
    pub fn buffer(&mut self, storage: Storage, bytes: usize) -> Address {
        assert!(storage != Storage::Frame, "frames come from `push` and `pop`");
        self.any_buffer(storage, bytes)
    }

    fn any_buffer(&mut self, storage: Storage, bytes: usize) -> Address {
        self.function.buffers.push((storage, bytes));
        Address { base: Base { buffer: self.function.buffers.len() - 1, terms: SmallVec::new() }, offset: 0 }
    }

    /// Says that the next instructions do one thing to several elements, and so may share vectors with all
    /// others of this group. Lanes are filled by `rank`, and then in the order of building.
    pub fn group(&mut self, group: u32, rank: u32) {
        self.group = (group, rank);
    }

    /// The number of instructions so far.
    pub fn size(&self) -> usize {
        self.function.instructions.len()
    }

    /// A value's type.
    pub fn dtype(&self, value: Value) -> DType {
        self.function[value].dtype
    }

    /// A value's number, if it is a constant.
    pub fn known(&self, value: Value) -> Option<Scalar> {
        if let Kind::Constant(number) = self.function[value].kind { Some(number) } else { None }
    }

    /// A constant.
    pub fn constant(&mut self, number: Scalar) -> Value {
        self.pure(Kind::Constant(number), &[], number.dtype())
    }

    /// Applies an operation. Only identities that change no bit simplify it.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        let types: SmallVec<[_; 3]> = operands.iter().map(|&operand| self.dtype(operand)).collect();
        let dtype = op.result(&types).unwrap_or_else(|| panic!("{op} does not take {types:?}"));
        self.simplified(op, operands).unwrap_or_else(|| {
            let value = self.pure(Kind::Apply(op), operands, dtype);
            self.can_be_negative_zero[value.index()] = self.gives_negative_zero(op, operands);
            value
        })
    }

    /// `a * b + c`, rounded once.
    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        let dtype = self.dtype(c);
        assert!(self.dtype(a) == dtype && self.dtype(b) == dtype, "the operands differ in type");
        if !dtype.is_float() || [a, b].iter().any(|&factor| self.known(factor) == Some(Scalar::one(dtype))) {
            let product = self.apply(Op::Mul, &[a, b]);
            return self.apply(Op::Add, &[product, c]);
        }
        self.apply(Op::MulAdd, &[a, b, c])
    }

    /// An integer or a `bool` as a position in `0..extent`.
    pub fn position(&mut self, index: Value, extent: usize, outside: Outside) -> Position {
        assert!(
            !self.dtype(index).is_float() && (1..=isize::MAX as usize).contains(&extent),
            "no such position"
        );
        Position(self.pure(
            Kind::Position { extent, outside },
            &[self.truth_of(index).unwrap_or(index)],
            DType::U64,
        ))
    }

    /// Reads an element. Any byte but zero is a true `bool`.
    pub fn load(&mut self, dtype: DType, address: &Address) -> Value {
        let place = self.place(address, dtype);
        if self.function.storage(place) == Storage::Input {
            return self.pure(Kind::Load(place), &[], dtype);
        } else if let Some(store) = self.last_store(place, dtype) {
            return self.function[store].operands[0];
        }
        self.last_stores.remove(&address.base.buffer);
        self.listed(Kind::Load(place), &[], dtype)
    }

    fn last_store(&self, place: Place, dtype: DType) -> Option<Value> {
        let store = *self.last_stores.get(&self.function.base(place).buffer)?;
        (self.function[store].kind == Kind::Store(place) && self.dtype(store) == dtype).then_some(store)
    }

    /// Writes an element.
    pub fn store(&mut self, address: &Address, value: Value) {
        let place = self.place(address, self.dtype(value));
        assert!(self.function.storage(place) != Storage::Input, "a store is to an input");
        if let Some(overwritten) = self.last_store(place, self.dtype(value)) {
            let block = &mut self.function.blocks[self.open[self.open.len() - 1]];
            block.remove(
                block.iter().rposition(|&listed| listed == overwritten).expect("it is in this block"),
            );
        }
        let store = self.listed(Kind::Store(place), &[value], self.dtype(value));
        self.last_stores.insert(address.base.buffer, store);
    }

    /// The stack with one more frame of this [layout](crate::Tape::push) and size, which holds each value at
    /// its offset. A stack is a `u64`, and 0 has no frames.
    pub fn push(&mut self, stack: Value, layout: u32, bytes: usize, values: &[(usize, Value)]) -> Value {
        let (frame, address) = self.frame(Kind::Allocate, &[], bytes);
        let tag = self.constant((u64::from(layout) << LAYOUT_SHIFT).into());
        let header = self.apply(Op::Or, &[stack, tag]);
        self.store(&address, header);
        values
            .iter()
            .for_each(|&(offset, value)| self.store(&address.plus((HEADER_BYTES + offset) as isize), value));
        self.listed(Kind::Handle, &[frame], DType::U64)
    }

    /// The stack without its last frame, and the values at some offsets in that. With no frame they are zeros.
    pub fn pop(&mut self, stack: Value, bytes: usize, values: &[(usize, DType)]) -> (Value, Vec<Value>) {
        let mask = self.constant(((1u64 << LAYOUT_SHIFT) - 1).into());
        let handle = self.apply(Op::And, &[stack, mask]);
        let (_, address) = self.frame(Kind::Open, &[handle], bytes);
        let header = self.load(DType::U64, &address);
        let load = |&(offset, dtype)| self.load(dtype, &address.plus((HEADER_BYTES + offset) as isize));
        let values = values.iter().map(load).collect();
        (self.apply(Op::And, &[header, mask]), values)
    }

    fn frame(&mut self, kind: fn(usize) -> Kind, operands: &[Value], bytes: usize) -> (Value, Address) {
        assert!(bytes < 1 << 30, "a frame is too large");
        let bytes = HEADER_BYTES + bytes.next_multiple_of(8);
        let frame = self.listed(kind(bytes), operands, DType::U64);
        (frame, self.any_buffer(Storage::Frame, bytes).stepped(Position(frame), 1))
    }

    /// Opens a loop of `trips` trips, or with `None` one that runs while its last carry, a `bool`, holds. Each
    /// carry comes with its group. Gives the trip's number and the carries, which keep their last values after it.
    pub fn begin_loop(
        &mut self,
        trips: Option<usize>,
        carries: &[(u32, Value)],
    ) -> (Option<Position>, Vec<Value>) {
        let has_condition = carries.last().is_some_and(|&(_, last)| self.dtype(last) == DType::Bool);
        assert!(
            trips.map_or(has_condition, |trips| (1..=isize::MAX as usize).contains(&trips)),
            "no such loop"
        );
        let firsts: Vec<_> = carries.iter().map(|&(_, first)| self.in_scope(first)).collect();
        let block = self.open_block();
        let counter = trips.map(|extent| (self.unlisted(Kind::Counter { extent }, &[], DType::U64), extent));
        let phis = self.phis(carries);
        let flow = Flow::Loop { counter, frees: false };
        self.controls.push((Control { flow, phis: phis.clone(), bodies: vec![(block, Vec::new())] }, firsts));
        (counter.map(|(counter, _)| Position(counter)), phis)
    }

    /// Closes a loop, given the next value of each carry. With `frees`, no stack that a trip pushes onto outlives it.
    pub fn end_loop(&mut self, next: &[Value], frees: bool) {
        self.close_block(next);
        let (mut control, firsts) = self.controls.pop().expect("a loop is open");
        let Flow::Loop { counter, .. } = control.flow else { panic!("the open control is a branch") };
        control.flow = Flow::Loop { counter, frees };
        control.phis.iter().for_each(|phi| {
            self.function.instructions[phi.index()].block = self.open[self.open.len() - 1] as u32
        });
        self.finish_control(control, &firsts);
    }

    /// Opens the first arm of a branch that has one for each value of a position.
    pub fn begin_branch(&mut self, arm: Position) {
        let operands = vec![self.in_scope(arm.0)];
        let bodies = vec![(self.open_block(), Vec::new())];
        self.controls.push((Control { flow: Flow::Branch, phis: Vec::new(), bodies }, operands));
    }

    /// Closes an arm, given its results with their groups. After the last arm it gives the branch's.
    pub fn end_arm(&mut self, results: &[(u32, Value)]) -> Option<Vec<Value>> {
        self.close_block(&results.iter().map(|result| result.1).collect::<Vec<_>>());
        let (mut control, operands) = self.controls.pop().expect("a branch is open");
        assert!(matches!(control.flow, Flow::Branch), "the open control is a loop");
        if control.bodies.len() < self.extent(operands[0]) {
            control.bodies.push((self.open_block(), Vec::new()));
            self.controls.push((control, operands));
            return None;
        }
        let phis = self.phis(results);
        self.finish_control(Control { phis: phis.clone(), ..control }, &operands);
        Some(phis)
    }

    /// The function, without what has no effect.
    pub fn finish(mut self) -> Function {
        assert!(self.controls.is_empty(), "a loop or a branch is open");
        self.function.prune();
        self.function
    }

    fn phis(&mut self, like: &[(u32, Value)]) -> Vec<Value> {
        let phi = |&(group, like): &(u32, Value)| {
            self.group(group, 0);
            self.unlisted(Kind::Phi, &[], self.dtype(like))
        };
        like.iter().map(phi).collect()
    }

    fn open_block(&mut self) -> BlockId {
        self.last_stores.clear();
        self.open.push(self.function.blocks.len());
        self.function.blocks.push(Vec::new());
        self.is_open.push(true);
        self.function.blocks.len() - 1
    }

    fn close_block(&mut self, given: &[Value]) {
        self.last_stores.clear();
        let given = given.iter().map(|&value| self.in_scope(value)).collect();
        let (control, _) = self.controls.last_mut().expect("a control is open");
        control.bodies.last_mut().expect("a control has a body").1 = given;
        self.is_open[self.open.pop().expect("its block is open")] = false;
    }

    fn finish_control(&mut self, control: Control, operands: &[Value]) {
        let types = |values: &[Value]| values.iter().map(|&value| self.dtype(value)).collect::<Vec<_>>();
        assert!(
            control.bodies.iter().all(|(_, given)| types(given) == types(&control.phis)),
            "a phi changes its type"
        );
        self.function.controls.push(control);
        self.listed(Kind::Control(self.function.controls.len() - 1), operands, DType::Bool);
    }

    fn extent(&self, position: Value) -> usize {
        match self.function[position].kind {
            Kind::Position { extent, .. } | Kind::Counter { extent } => extent,
            _ => panic!("the position is of another function"),
        }
    }

    /// Checks rule 1.
    fn in_scope(&self, value: Value) -> Value {
        assert!(self.is_open[self.function[value].block as usize], "a value is used outside its block");
        value
    }

    /// Checks rule 2.
    fn place(&mut self, Address { base, offset }: &Address, dtype: DType) -> Place {
        let is_frame = self.function.buffers[base.buffer].0 == Storage::Frame;
        base.terms.iter().for_each(|term| _ = self.in_scope(term.0));
        let number = self.bases.get(base).copied().unwrap_or_else(|| {
            let mut reach = [0isize; 2];
            for &(position, stride) in &base.terms[usize::from(is_frame)..] {
                let (end, last) = (&mut reach[usize::from(stride > 0)], self.extent(position) as isize - 1);
                *end = end.saturating_add(stride.saturating_mul(last));
            }
            self.function.bases.push((base.clone(), reach));
            *self.bases.entry(base.clone()).or_insert(self.function.bases.len() as u32 - 1)
        });
        let place = Place { base: number, offset: *offset };
        assert!(self.function.is_in_bounds(place, dtype.size()), "an access can leave its buffer");
        // An address of another function could name a frame here.
        assert!(
            !is_frame || base.buffer + 1 == self.function.buffers.len() && self.is_last_frame(base),
            "rule 3"
        );
        place
    }

    fn is_last_frame(&self, base: &Base) -> bool {
        let bytes = self.function.buffers[base.buffer].1;
        matches!(base.terms[..], [(frame, 1)] if [Kind::Allocate(bytes), Kind::Open(bytes)].contains(&self.function[frame].kind))
    }

    /// An instruction whose result depends on its operands alone, or an equal one that is in scope.
    pub(crate) fn pure(&mut self, kind: Kind, operands: &[Value], dtype: DType) -> Value {
        let key = FxBuildHasher.hash_one((kind, dtype, operands));
        let is_equal =
            |old: &Instruction| (old.kind, old.dtype, &old.operands[..]) == (kind, dtype, operands);
        if let Some(&old) = self.made.get(&key)
            && is_equal(&self.function[old])
            && self.is_open[self.function[old].block as usize]
        {
            return old;
        }
        let value = if let Kind::Constant(number) = kind {
            let value = self.unlisted(kind, operands, dtype);
            self.function.instructions[value.index()].block = 0;
            self.can_be_negative_zero[value.index()] = number == Scalar::from_f64(dtype, -0.0);
            value
        } else {
            self.listed(kind, operands, dtype)
        };
        self.made.insert(key, value);
        value
    }

    fn listed(&mut self, kind: Kind, operands: &[Value], dtype: DType) -> Value {
        let value = self.unlisted(kind, operands, dtype);
        self.function.blocks[self.open[self.open.len() - 1]].push(value);
        value
    }

    fn unlisted(&mut self, kind: Kind, operands: &[Value], dtype: DType) -> Value {
        assert!(supports(dtype), "functions do not compute with {dtype}");
        let operands = operands.iter().map(|&operand| self.in_scope(operand)).collect();
        let (block, (group, rank)) = (self.open[self.open.len() - 1] as u32, self.group);
        self.function.instructions.push(Instruction { kind, operands, dtype, block, group, rank });
        self.can_be_negative_zero.push(true);
        Value(u32::try_from(self.size() - 1).expect("a function is too long"))
    }
}
