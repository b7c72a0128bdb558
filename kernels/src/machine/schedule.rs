//! Turns a formula into the instructions for one tile.
//!
//! Instructions name slots, which hold addresses: first the tile of each input and output in its
//! array, then constants and registers as they are needed. A register is a tile of scratch memory.

use abaca_scalar::tile::{self, TileFn};
use abaca_scalar::{DType, Op};

use super::chain::{Action, Link};
use super::formula::{Formula, Node};
use super::packer::Packer;
use super::tiling::Tiling;

pub type Slot = u32;

#[derive(Debug)]
pub enum Instruction {
    Call {
        function: TileFn,
        result: Slot,
        operands: [Slot; 3],
    },
    Chain {
        dtype: DType,
        links: Vec<Link>,
    },
    Move {
        packer: Box<Packer>,
        unpack: bool,
        strided: Slot,
        packed: Slot,
    },
    /// Repeats one element over a tile.
    Fill {
        dtype: DType,
        from: Slot,
        to: Slot,
    },
}

/// What a slot after the operands' points to.
#[derive(Clone, Copy, Debug)]
pub enum Local {
    Constant(u64),
    Register,
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// Fills the registers that stay the same along the fastest axis of tiles.
    pub prologue: Vec<Instruction>,
    pub body: Vec<Instruction>,
    pub locals: Vec<Local>,
    /// For each input, the last time at which its array is read; for each output, when it is written.
    pub access_times: Vec<usize>,
}

/// Where a node's value can be read.
#[derive(Clone, Copy, Default)]
struct Location {
    tile: Option<Slot>,
    scalar: Option<Slot>,
    /// Whether `tile` is a register that is free after the last use.
    reusable: bool,
    uses: usize,
}

struct Scheduler<'a> {
    formula: &'a Formula,
    tiling: &'a Tiling,
    locations: Vec<Location>,
    /// Free registers, by element size. One that changed size could be overwritten ahead of its reader.
    free: [Vec<Slot>; 9],
    /// The node in the open chain's running value.
    running: Option<usize>,
    clock: usize,
    schedule: Schedule,
}

impl Schedule {
    pub fn new(formula: &Formula, tiling: &Tiling) -> Self {
        let operands = formula.inputs.len() + formula.outputs.len();
        let mut scheduler = Scheduler {
            formula,
            tiling,
            locations: vec![Location::default(); formula.nodes.len()],
            free: Default::default(),
            running: None,
            clock: 0,
            schedule: Self { access_times: vec![0; operands], ..Self::default() },
        };
        scheduler.run();
        scheduler.schedule
    }
}

/// The operations that the outputs need, each straight after the last of its operands where it can be.
pub fn depth_first(formula: &Formula) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), vec![false; formula.nodes.len()]);
    let mut roots = formula.outputs.clone();
    roots.sort_unstable();
    let mut stack: Vec<_> = roots.into_iter().rev().map(|node| (node, false)).collect();
    while let Some((node, ready)) = stack.pop() {
        if ready {
            order.push(node);
        } else if !std::mem::replace(&mut seen[node], true) && !formula.operands(node).is_empty() {
            stack.push((node, true));
            let first = stack.len();
            stack.extend(formula.operands(node).iter().map(|&operand| (operand, false)));
            stack[first..].sort_unstable_by(|a, b| b.cmp(a));
        }
    }
    order
}

impl Scheduler<'_> {
    fn run(&mut self) {
        let formula = self.formula;
        let order = depth_first(formula);
        for &node in order.iter().flat_map(|&node| formula.operands(node)).chain(&formula.outputs) {
            self.locations[node].uses += 1;
        }
        for (input, &node) in formula.inputs.iter().enumerate() {
            self.locations[node].tile = self.tiling.is_direct(input).then_some(input as Slot);
            self.locations[node].scalar = self.tiling.is_uniform(input).then_some(input as Slot);
        }
        for (position, &node) in order.iter().enumerate() {
            match self.actions(node) {
                Some(actions) => self.chain(node, actions, order.get(position + 1).copied()),
                None => self.call(node),
            }
        }
        for (output, &node) in (formula.inputs.len()..).zip(&formula.outputs) {
            let (dtype, strided) = (formula.types[node], output as Slot);
            if let Node::Input(input) = formula.nodes[node]
                && self.locations[node].tile.is_none()
                && self.tiling.is_direct(output)
            {
                self.push_move(input, dtype, false, strided);
            } else if let packed = self.tile(node)
                && packed != strided
            {
                self.push_move(output, dtype, true, packed);
            }
        }
    }

    fn actions(&self, node: usize) -> Option<(Action, Action)> {
        let Node::Apply(op, _) = self.formula.nodes[node] else { return None };
        Action::of(op, self.formula.types[node])
    }

    fn call(&mut self, node: usize) {
        let Node::Apply(op, inputs) = &self.formula.nodes[node] else {
            unreachable!("leaves are not ordered")
        };
        let operands = [0, 1, 2].map(|i| self.tile(inputs[i.min(inputs.len() - 1)]));
        let dtype = self.formula.types[inputs[inputs.len() - 1]];
        self.release(inputs);
        let result = self.place(node);
        let function = tile::function(*op, dtype).expect("a formula applies operations to working types");
        self.push(Instruction::Call { function, result, operands });
        operands.into_iter().chain([result]).for_each(|slot| self.touch(slot));
    }

    fn chain(&mut self, node: usize, (as_first, as_last): (Action, Action), next: Option<usize>) {
        let (inputs, dtype) = (self.formula.operands(node), self.formula.types[node]);
        let (first, last) = (inputs[0], inputs[inputs.len() - 1]);
        let held = self.running.filter(|running| inputs.contains(running));
        let sources = [first, last].map(|input| (Some(input) != held).then(|| self.source(input)));
        let mut link = |action: Action, source: Option<(Slot, bool)>| {
            let (slot, uniform) = source.unwrap_or_default();
            self.link(dtype, if uniform { action.uniform() } else { action }, source.map(|_| slot));
        };
        if held.is_none() {
            link(Action::Load, sources[0]);
        }
        match as_first {
            _ if inputs.len() == 1 => link(as_first, None),
            Action::Mul if first == last => link(Action::Square, None),
            Action::Add if first == last => link(Action::Double, None),
            _ if held == Some(last) && first != last => link(as_last, sources[0]),
            _ => {
                let source = sources[1].or(self.locations[last].tile.map(|slot| (slot, false)));
                let (slot, uniform) = source.expect("an operand that is read twice is stored");
                self.link(dtype, if uniform { as_first.uniform() } else { as_first }, Some(slot));
            }
        }
        self.release(inputs);
        self.running = Some(node);

        let passed_on = next.filter(|&next| self.actions(next).is_some()).map_or(0, |next| {
            match (&self.formula.nodes[next], self.formula.operands(next)) {
                (Node::Apply(Op::Mul | Op::Add, _), &[a, b]) if a == node && b == node => 2,
                (_, operands) => usize::from(operands.contains(&node)),
            }
        });
        if self.locations[node].uses > passed_on {
            let slot = self.place(node);
            self.link(dtype, Action::Store, Some(slot));
        }
    }

    fn link(&mut self, dtype: DType, action: Action, slot: Option<Slot>) {
        let link = Link { action, slot: slot.unwrap_or(0) };
        match self.schedule.body.last_mut() {
            Some(Instruction::Chain { dtype: open, links }) if *open == dtype => links.push(link),
            _ => self.schedule.body.push(Instruction::Chain { dtype, links: vec![link] }),
        }
        self.clock += 1;
        slot.into_iter().for_each(|slot| self.touch(slot));
    }

    /// The slot from which a chain reads `node`, and whether it holds just one scalar.
    fn source(&mut self, node: usize) -> (Slot, bool) {
        self.scalar(node).map_or_else(|| (self.tile(node), false), |slot| (slot, true))
    }

    fn scalar(&mut self, node: usize) -> Option<Slot> {
        if let Node::Constant(value) = self.formula.nodes[node]
            && self.locations[node].scalar.is_none()
        {
            self.locations[node].scalar = Some(self.local(Local::Constant(value.word())));
        }
        self.locations[node].scalar
    }

    /// The slot of `node` as a packed tile. A leaf that has none gets one, filled before the body.
    fn tile(&mut self, node: usize) -> Slot {
        if let Some(slot) = self.locations[node].tile {
            return slot;
        }
        let (dtype, to) = (self.formula.types[node], self.local(Local::Register));
        let input = if let Node::Input(input) = self.formula.nodes[node] { Some(input) } else { None };
        let instruction = match (self.scalar(node), input) {
            (Some(from), _) => Instruction::Fill { dtype, from, to },
            (_, Some(input)) => self.packer(input, dtype, false, to),
            _ => unreachable!("a value that is read from memory is stored"),
        };
        if input.is_none_or(|input| self.tiling.is_invariant(input)) {
            self.schedule.prologue.push(instruction);
        } else {
            self.schedule.body.insert(0, instruction);
            self.locations[node].reusable = true;
        }
        *self.locations[node].tile.insert(to)
    }

    /// Gives a computed value its tile: an output's own where it can be, or else a register.
    fn place(&mut self, node: usize) -> Slot {
        let mut outputs = (self.formula.inputs.len()..).zip(&self.formula.outputs);
        let slot = match outputs.find(|&(slot, &output)| output == node && self.tiling.is_direct(slot)) {
            Some((slot, _)) => slot as Slot,
            None => {
                self.locations[node].reusable = true;
                self.free[self.formula.types[node].size()]
                    .pop()
                    .unwrap_or_else(|| self.local(Local::Register))
            }
        };
        *self.locations[node].tile.insert(slot)
    }

    fn release(&mut self, nodes: &[usize]) {
        for &node in nodes {
            let location = &mut self.locations[node];
            location.uses -= 1;
            self.free[self.formula.types[node].size()]
                .extend(location.tile.filter(|_| location.uses == 0 && location.reusable));
        }
    }

    fn local(&mut self, local: Local) -> Slot {
        self.schedule.locals.push(local);
        (self.schedule.access_times.len() + self.schedule.locals.len() - 1) as Slot
    }

    fn packer(&self, operand: usize, dtype: DType, unpack: bool, packed: Slot) -> Instruction {
        let packer = Box::new(Packer::new(self.tiling, operand, dtype));
        Instruction::Move { packer, unpack, strided: operand as Slot, packed }
    }

    fn push_move(&mut self, operand: usize, dtype: DType, unpack: bool, packed: Slot) {
        self.push(self.packer(operand, dtype, unpack, packed));
        self.touch(if unpack { packed } else { operand as Slot });
        // A move's source and destination must be apart, so its write counts as earlier than its read.
        self.clock -= 1;
        self.touch(if unpack { operand as Slot } else { packed });
        self.clock += 1;
    }

    fn push(&mut self, instruction: Instruction) {
        self.schedule.body.push(instruction);
        self.running = None;
        self.clock += 2;
    }

    fn touch(&mut self, slot: Slot) {
        let is_input = (slot as usize) < self.formula.inputs.len();
        if let Some(time) = self.schedule.access_times.get_mut(slot as usize)
            && (is_input || *time == 0)
        {
            *time = self.clock;
        }
    }
}
