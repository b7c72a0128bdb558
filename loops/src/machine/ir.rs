//! Instructions on virtual registers. Equal ones are made once, and none stays in a loop that does not change it.

use std::hash::BuildHasher;

use abaca_scalar::DType;
use abaca_scalar::tile::TileFn;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::isa::{Condition, Integer, Isa};
use crate::ir::Value;
use crate::{Outside, neon, x86};

/// A virtual register, which is the number of the instruction that sets it.
pub type Reg = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// There is no result.
    Effect,
    General,
    /// The first bytes of a vector register.
    Vector(u8),
    /// A mask, where those have registers of their own.
    Mask,
}

impl Class {
    pub fn bytes(self) -> u8 {
        if let Self::Vector(bytes) = self { bytes } else { 8 }
    }
}

/// The bytes at an instruction's last operands: a pointer, plus an index if that has a shift.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub bytes: u8,
    pub reading: Reading,
    pub shift: Option<u8>,
    pub displacement: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Plain,
    /// One element goes to every lane.
    Repeated,
    /// Each element of the first size goes to a lane of the second, with zeros above it.
    Widened(u8, u8),
    /// Each `f16` becomes an `f32`.
    Halves,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A vector of the pool. Like `Word` and `Phi`, it is in no list.
    Constant(u32),
    /// A word that the code is given, such as the start of a buffer.
    Word(usize),
    Phi,

    X86(x86::Vex),
    Neon(neon::Word),
    Load(Access),
    /// Of the first operand, which is a vector or an integer.
    Store(Access),
    Prefetch(Access),
    /// A tile function on this many lanes. With a width, the last two operands are the usual result and a mask of that
    /// width, and the call is made only if the mask has one of the lanes.
    Call(Callee, u8, Option<u8>),
    /// These stop the code if the first lane is NaN, or if a mask has one of some lanes. They have a lane's width.
    StopIfNan(u8),
    StopIfAny(u16, u8),

    Number(i64),
    /// These three have their last operand, if that is a number.
    Integer(Integer, Option<i64>),
    /// 1 if a comparison of two integers finds this, and otherwise 0.
    Truth(Condition, Option<i64>),
    /// The second operand if a comparison of the next two finds this, and otherwise the first.
    Choose(Condition, Option<i64>),
    /// The value that a narrower type keeps of an integer.
    Extend(DType),
    /// The first operand, plus the second shifted left by this many bits.
    Sum(u8),
    /// An integer, widened into a general register.
    LoadInteger(Access, DType),
    /// The first lane of a vector, widened likewise.
    FirstLane(DType),
    /// An integer's 64 bits as the first of a vector.
    ToVector,
    /// An integer as a position, for this instruction of the function.
    Position {
        value: Value,
        is_signed: bool,
        extent: usize,
        outside: Outside,
    },
    Allocate(usize),
    Handle,
    Open(usize),
    /// The top of the tape, and giving back what is above that.
    Top,
    Truncate,

    /// Nothing moves across one of these, or across those below.
    Fence,
    /// These index [`Machine::controls`]. The operands are the phis' first values, or the arm's position.
    Begin(usize),
    /// The end of a loop's body or of an arm. The operands are the phis' values.
    End(usize, usize),
}

/// A [`TileFn`] that can be part of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Callee(pub usize);

impl From<TileFn> for Callee {
    fn from(function: TileFn) -> Self {
        Self((function as *const ()).expose_provenance())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub kind: Kind,
    pub operands: SmallVec<[Reg; 4]>,
    pub class: Class,
}

#[derive(Clone, Copy, Debug)]
pub enum Flow {
    /// The last phi counts up to this. With `true` each trip looks whether it is cancelled.
    Count(usize, bool),
    /// It counts up to the word of this number.
    Given(usize),
    /// The last phi is a mask or a `bool`. With a comparison, as a `Truth` has one, only the first trip tests that phi.
    /// Each `End` makes the comparison, on its operands after the phis'.
    While(Option<(Condition, Option<i64>)>),
    Branch(usize),
}

#[derive(Debug)]
pub struct Control {
    pub flow: Flow,
    pub phis: Vec<Reg>,
}

/// A loop's body, an arm or the whole function, while instructions can still be added to it.
struct Scope {
    list: Vec<Reg>,
    number: u32,
    /// The depth of the innermost loop's body that is or holds this one, or 0.
    loop_depth: usize,
}

pub struct Machine {
    pub isa: &'static dyn Isa,
    pub instructions: Vec<Instruction>,
    pub controls: Vec<Control>,
    /// The words of each constant, a vector's worth.
    pub pool: Vec<u32>,
    /// For an `f32` that was rounded to `f16`, the vector of those.
    pub halves: FxHashMap<Reg, Reg>,
    scopes: Vec<Scope>,
    /// For each instruction, the depth and the number of its scope.
    defining_scopes: Vec<(u32, u32)>,
    opened: u32,
    /// The last pure instruction with each hash.
    made: FxHashMap<u64, Reg>,
    pooled: FxHashMap<[u32; 16], Reg>,
    splats: FxHashMap<u64, Reg>,
}

impl std::ops::Index<Reg> for Machine {
    type Output = Instruction;

    #[inline]
    fn index(&self, reg: Reg) -> &Instruction {
        &self.instructions[reg as usize]
    }
}

impl Machine {
    pub fn new(isa: &'static dyn Isa) -> Self {
        Self {
            isa,
            halves: FxHashMap::default(),
            splats: FxHashMap::default(),
            instructions: Vec::new(),
            controls: Vec::new(),
            pool: Vec::new(),
            scopes: vec![Scope { list: Vec::new(), number: 0, loop_depth: 0 }],
            defining_scopes: Vec::new(),
            opened: 0,
            made: FxHashMap::default(),
            pooled: FxHashMap::default(),
        }
    }

    /// The instructions that anything needs, in order, with each control's between its `Begin` and its last `End`.
    pub fn take_list(&mut self) -> Vec<Reg> {
        let (mut list, mut is_read) =
            (std::mem::take(&mut self.scopes[0].list), vec![false; self.instructions.len()]);
        for &reg in list.iter().rev() {
            if is_read[reg as usize] || self.has_effect(reg) {
                is_read[reg as usize] = true;
                self[reg].operands.iter().for_each(|&operand| is_read[operand as usize] = true);
            }
        }
        list.retain(|&reg| is_read[reg as usize]);
        list
    }

    pub fn has_effect(&self, reg: Reg) -> bool {
        match self[reg].kind {
            Kind::Position { outside, .. } => outside != Outside::Clamps,
            _ => self[reg].class == Class::Effect,
        }
    }

    pub fn is_in_scope(&self, reg: Reg) -> bool {
        let (depth, number) = self.defining_scopes[reg as usize];
        self.scopes.get(depth as usize).is_some_and(|scope| scope.number == number)
    }

    fn add(&mut self, instruction: Instruction, depth: usize) -> Reg {
        let reg = self.instructions.len() as Reg;
        if !matches!(instruction.kind, Kind::Constant(_) | Kind::Word(_) | Kind::Phi) {
            self.scopes[depth].list.push(reg);
        }
        self.instructions.push(instruction);
        self.defining_scopes.push((depth as u32, self.scopes[depth].number));
        reg
    }

    /// An instruction that stays where it is.
    pub fn fixed(&mut self, kind: Kind, operands: &[Reg], class: Class) -> Reg {
        self.add(Instruction { kind, operands: operands.into(), class }, self.scopes.len() - 1)
    }

    /// An instruction that cannot fail, and whose result depends on its operands alone.
    pub fn pure(&mut self, kind: Kind, operands: &[Reg], class: Class) -> Reg {
        let instruction = Instruction { kind, operands: operands.into(), class };
        let key = FxBuildHasher.hash_one(&instruction);
        if let Some(&old) =
            self.made.get(&key).filter(|&&old| self[old] == instruction && self.is_in_scope(old))
        {
            return old;
        }
        let earliest = operands
            .iter()
            .map(|&operand| self.defining_scopes[operand as usize].0 as usize)
            .max()
            .unwrap_or(0);
        let innermost = self.scopes.len() - 1;
        let leaves = earliest < self.scopes[innermost].loop_depth || matches!(kind, Kind::Word(_));
        let reg = self.add(instruction, if leaves { earliest } else { innermost });
        self.made.insert(key, reg);
        reg
    }

    /// A constant, given each of its 32-bit words.
    pub fn constant(&mut self, word: impl Fn(usize) -> u32) -> Reg {
        let count = self.isa.vector_bytes() / 4;
        let words = std::array::from_fn(|number| if number < count { word(number) } else { 0 });
        if let Some(&old) = self.pooled.get(&words) {
            return old;
        }
        let (kind, class) = (Kind::Constant((self.pool.len() / count) as u32), self.isa.class(4 * count));
        self.pool.extend(&words[..count]);
        let reg = self.add(Instruction { kind, operands: SmallVec::new(), class }, 0);
        *self.pooled.entry(words).or_insert(reg)
    }

    /// A constant with these bits in each lane of this many bytes.
    pub fn splat(&mut self, bits: u64, width: u8) -> Reg {
        let pair = if width == 8 { bits } else { u64::from(bits as u32) * 0x1_0000_0001 };
        self.splats.get(&pair).copied().unwrap_or_else(|| {
            let reg = self.constant(|word| (pair >> (word % 2 * 32)) as u32);
            *self.splats.entry(pair).or_insert(reg)
        })
    }

    /// The bits of each lane of a register, if it is such a constant.
    pub fn splatted(&self, reg: Reg, width: u8) -> Option<u64> {
        let Kind::Constant(number) = self[reg].kind else { return None };
        let mut lanes = self
            .pool
            .chunks(self.isa.vector_bytes() / 4)
            .nth(number as usize)?
            .chunks(usize::from(width / 4));
        let first = lanes.next()?;
        lanes
            .all(|lane| lane == first)
            .then(|| first.iter().rfold(0, |bits, &word| bits << 32 | u64::from(word)))
    }

    /// How many instructions the innermost scope has.
    pub fn listed(&self) -> usize {
        self.scopes[self.scopes.len() - 1].list.len()
    }

    /// Makes the runs of instructions from each of these places on take turns, as far as their operands allow.
    pub fn interleave(&mut self, starts: &[usize]) {
        let Self { scopes, instructions, .. } = self;
        let list = &mut scopes.last_mut().expect("the function's scope is open").list[starts[0]..];
        let first = list.first().map_or(instructions.len(), |&reg| reg as usize);
        let mut turns = vec![0; instructions.len() - first];
        for (place, &reg) in (starts[0]..).zip(&*list) {
            let own = place - starts[starts.partition_point(|&start| start <= place) - 1];
            let operands = instructions[reg as usize].operands.iter();
            let after =
                operands.filter_map(|&operand| turns.get((operand as usize).checked_sub(first)?).copied());
            turns[reg as usize - first] = after.fold(own, usize::max);
        }
        list.sort_by_key(|&reg| turns[reg as usize - first]);
    }

    pub fn open_scope(&mut self, is_loop: bool) {
        let loop_depth =
            if is_loop { self.scopes.len() } else { self.scopes[self.scopes.len() - 1].loop_depth };
        self.opened += 1;
        self.scopes.push(Scope { list: Vec::new(), number: self.opened, loop_depth });
    }

    pub fn close_scope(&mut self) -> Vec<Reg> {
        self.scopes.pop().expect("a scope is open").list
    }

    /// Adds a control whose scopes have been closed. Its phis are in scope from here on.
    pub fn place_control(&mut self, control: usize, operands: &[Reg], bodies: Vec<Reg>) {
        let begin = self.fixed(Kind::Begin(control), operands, Class::Effect);
        for &phi in &self.controls[control].phis {
            self.defining_scopes[phi as usize] = self.defining_scopes[begin as usize];
        }
        self.scopes.last_mut().expect("the function's scope is open").list.extend(bodies);
    }
}
