//! Instructions of AVX2 on virtual registers. Equal ones are made once, and none stays in a loop that does
//! not change it.

use abaca_scalar::tile::TileFn;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::encode::Opcode;
use crate::Outside;
use crate::ir::Value;

/// A virtual register, which is the number of the instruction that sets it.
pub type Reg = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// There is no result.
    Effect,
    General,
    /// The lower half of a vector register. Most instructions cost the same on either, but shuffles do not.
    Half,
    Whole,
}

/// A vector instruction's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vex {
    pub opcode: Opcode,
    pub w: bool,
    /// Whether it works on 256 bits.
    pub long: bool,
    pub immediate: Option<u8>,
    pub commutes: bool,
    /// In cycles, on the CPUs of the last ten years.
    pub latency: u8,
}

/// The bytes at an instruction's last two operands: a pointer, plus an index times `1 << scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub bytes: u8,
    pub scale: Option<u8>,
    pub displacement: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A vector of the pool. Like `Start` and `Phi`, it is in no list.
    Constant(u32),
    /// The start of a buffer.
    Start(usize),
    Phi,

    /// One or two operands, of which the last may be in memory.
    Vector(Vex),
    /// A shift by the immediate, with this extension of the opcode.
    Shift(Vex, u8),
    /// `a * b + c`, with the opcode of the `132` form.
    MulAdd(Vex),
    /// `[no, yes, mask]`.
    Blend(Vex),
    /// The upper half of a vector.
    UpperHalf,
    /// With `true`, one element goes to every lane.
    Load(Access, bool),
    /// Of the first operand.
    Store(Access),
    /// A tile function on this many lanes. With a set of bits, the last two operands are the usual result and
    /// a mask, and the call is made only if the mask has one of those bytes.
    Call(Callee, u8, Option<u32>),
    /// Stops the function if one of these bytes of the operand is in a NaN, of 8 bytes with `true`.
    CheckNan(u32, bool),

    Number(i64),
    /// `x * factor + addend`.
    Affine(i64, i64),
    Sum,
    /// The first lane of a vector as a position, for this instruction of the function.
    Position(Value, usize, Outside),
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
    /// The last phi is a mask.
    While,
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
    pub instructions: Vec<Instruction>,
    pub controls: Vec<Control>,
    pub pool: Vec<[u32; 8]>,
    scopes: Vec<Scope>,
    /// For each instruction, the depth and the number of its scope.
    homes: Vec<(u32, u32)>,
    opened: u32,
    made: FxHashMap<Instruction, Reg>,
    pooled: FxHashMap<[u32; 8], Reg>,
}

impl std::ops::Index<Reg> for Machine {
    type Output = Instruction;

    #[inline]
    fn index(&self, reg: Reg) -> &Instruction {
        &self.instructions[reg as usize]
    }
}

impl Machine {
    pub fn new() -> Self {
        Self {
            instructions: Vec::new(),
            controls: Vec::new(),
            pool: Vec::new(),
            scopes: vec![Scope { list: Vec::new(), number: 0, loop_depth: 0 }],
            homes: Vec::new(),
            opened: 0,
            made: FxHashMap::default(),
            pooled: FxHashMap::default(),
        }
    }

    /// The instructions in order, with each control's between its `Begin` and its last `End`.
    pub fn take_list(&mut self) -> Vec<Reg> {
        std::mem::take(&mut self.scopes[0].list)
    }

    pub fn is_in_scope(&self, reg: Reg) -> bool {
        let (depth, number) = self.homes[reg as usize];
        self.scopes.get(depth as usize).is_some_and(|scope| scope.number == number)
    }

    fn add(&mut self, instruction: Instruction, depth: usize) -> Reg {
        let reg = self.instructions.len() as Reg;
        if !matches!(instruction.kind, Kind::Constant(_) | Kind::Start(_) | Kind::Phi) {
            self.scopes[depth].list.push(reg);
        }
        self.instructions.push(instruction);
        self.homes.push((depth as u32, self.scopes[depth].number));
        reg
    }

    /// An instruction that stays where it is.
    pub fn fixed(&mut self, kind: Kind, operands: &[Reg], class: Class) -> Reg {
        self.add(Instruction { kind, operands: operands.into(), class }, self.scopes.len() - 1)
    }

    /// An instruction that cannot fail, and whose result depends on its operands alone.
    pub fn pure(&mut self, kind: Kind, operands: &[Reg], class: Class) -> Reg {
        let instruction = Instruction { kind, operands: operands.into(), class };
        if let Some(&old) = self.made.get(&instruction).filter(|&&old| self.is_in_scope(old)) {
            return old;
        }
        let earliest =
            operands.iter().map(|&operand| self.homes[operand as usize].0 as usize).max().unwrap_or(0);
        let innermost = self.scopes.len() - 1;
        let leaves = earliest < self.scopes[innermost].loop_depth || matches!(kind, Kind::Start(_));
        let reg = self.add(instruction.clone(), if leaves { earliest } else { innermost });
        self.made.insert(instruction, reg);
        reg
    }

    pub fn constant(&mut self, words: [u32; 8]) -> Reg {
        if let Some(&old) = self.pooled.get(&words) {
            return old;
        }
        let kind = Kind::Constant(self.pool.len() as u32);
        self.pool.push(words);
        let reg = self.add(Instruction { kind, operands: SmallVec::new(), class: Class::Whole }, 0);
        *self.pooled.entry(words).or_insert(reg)
    }

    /// A constant with these bits in each lane of this many bytes.
    pub fn splat(&mut self, bits: u64, width: u8) -> Reg {
        self.constant(std::array::from_fn(|word| (bits >> if width == 8 { word % 2 * 32 } else { 0 }) as u32))
    }

    pub fn vector(&mut self, vex: Vex, operands: &[Reg]) -> Reg {
        self.pure(Kind::Vector(vex), operands, vex.class())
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
            self.homes[phi as usize] = self.homes[begin as usize];
        }
        self.scopes.last_mut().expect("the function's scope is open").list.extend(bodies);
    }
}

impl Vex {
    /// An instruction of one cycle, in the opcode map and with the prefix that [`Opcode`] numbers.
    pub const fn new(map: u8, prefix: u8, opcode: u8, long: bool) -> Self {
        Self {
            opcode: Opcode(map, prefix, opcode),
            w: false,
            long,
            immediate: None,
            commutes: false,
            latency: 1,
        }
    }

    pub const fn with(self, immediate: u8) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    pub const fn wide(self, w: bool) -> Self {
        Self { w, ..self }
    }

    pub const fn commuting(self) -> Self {
        Self { commutes: true, ..self }
    }

    pub const fn taking(self, latency: u8) -> Self {
        Self { latency, ..self }
    }

    pub const fn class(self) -> Class {
        if self.long { Class::Whole } else { Class::Half }
    }
}
