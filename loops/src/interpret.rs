//! Runs a function one scalar at a time. It is the oracle of machine code, and serves where there is none.
//!
//! Each value has a word. An instruction is decoded once, to a step that names its operands' words and what to do to them.

use std::sync::atomic::{AtomicBool, Ordering};

use abaca_scalar::lanes::Real;
use abaca_scalar::tile::{self, Tile, TileFn};
use abaca_scalar::{DType, Op, Scalar};
use smallvec::SmallVec;

use crate::ir::{BlockId, Control, Flow, Kind, Place};
use crate::vectorise::{DEAR, weight};
use crate::{Error, Function, Result, Storage, Tape, Value};

/// A function, decoded.
#[derive(Debug)]
pub(crate) struct Steps {
    blocks: Vec<Vec<Step>>,
    /// The first contents of the words.
    words: Vec<u64>,
}

#[derive(Debug)]
struct Step {
    action: Action,
    value: Value,
    operands: [Value; 3],
}

/// The commonest arithmetic has an action for each type, since a call would take longer than it does.
#[derive(Clone, Copy, Debug)]
enum Action {
    Add32,
    Add64,
    Sub32,
    Sub64,
    Mul32,
    Mul64,
    Call(TileFn),
    Load(Place, DType),
    Store(Place, DType),
    Other,
}

impl Steps {
    pub fn new(function: &Function) -> Self {
        let step = |&value: &Value| {
            let instruction = &function[value];
            let operands = [0, 1, 2].map(|i| instruction.operands.get(i).copied().unwrap_or(value));
            let dtype = instruction.operands.last().map_or(instruction.dtype, |&last| function[last].dtype);
            let action = match instruction.kind {
                Kind::Apply(op) => match (op.ieee().unwrap_or(op), dtype) {
                    (Op::Add, DType::F32) => Action::Add32,
                    (Op::Add, DType::F64) => Action::Add64,
                    (Op::Sub, DType::F32) => Action::Sub32,
                    (Op::Sub, DType::F64) => Action::Sub64,
                    (Op::Mul, DType::F32) => Action::Mul32,
                    (Op::Mul, DType::F64) => Action::Mul64,
                    // A long function is quicker in a vector, which has the CPU's own multiply-add.
                    _ if op == Op::MulAdd || weight(op, dtype) >= DEAR => {
                        tile::function(op, dtype).map_or(Action::Other, Action::Call)
                    }
                    _ => tile::scalar_function(op, dtype).map_or(Action::Other, Action::Call),
                },
                Kind::Load(place) => Action::Load(place, instruction.dtype),
                Kind::Store(place) => Action::Store(place, instruction.dtype),
                _ => Action::Other,
            };
            Step { action, value, operands }
        };
        let word = |instruction: &crate::ir::Instruction| {
            if let Kind::Constant(number) = instruction.kind { number.word() } else { 0 }
        };
        Self {
            blocks: function.blocks.iter().map(|block| block.iter().map(step).collect()).collect(),
            words: function.instructions.iter().map(word).collect(),
        }
    }

    /// # Safety
    /// These are the function's steps. `starts` has the start of each buffer but the frames, with all its bytes initialised,
    /// and nothing else writes any of them or reads those that the function may write.
    pub unsafe fn run(
        &self,
        function: &Function,
        starts: &[*mut u8],
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Result<()> {
        let words = &mut SmallVec::<[u64; 128]>::from_slice(&self.words);
        Interpreter { function, blocks: &self.blocks, words, starts, tape, cancelled }.block(0)
    }
}

struct Interpreter<'a> {
    function: &'a Function,
    blocks: &'a [Vec<Step>],
    /// Each value's bits. A frame's is its offset in the tape, or 0 for zeros.
    words: &'a mut [u64],
    starts: &'a [*mut u8],
    tape: &'a mut Tape,
    cancelled: &'a AtomicBool,
}

impl Interpreter<'_> {
    fn scalar(&self, value: Value) -> Scalar {
        Scalar::from_word(self.function[value].dtype, self.words[value.index()])
    }

    /// Where an element is, unless it is in a frame that is not there. By the builder's rule 2 and the checks
    /// that `Allocate` and `Open` make, all its bytes are inside the buffer or the tape.
    #[inline(always)]
    fn element(&mut self, place: Place) -> Option<*mut u8> {
        let (base, mut moved) = (self.function.base(place), 0);
        base.terms
            .iter()
            .for_each(|&(position, stride)| moved += self.words[position.index()] as isize * stride);
        let start = match self.function.buffers[base.buffer].0 {
            Storage::Frame => (moved > 0).then(|| self.tape.bytes_mut().as_mut_ptr())?,
            _ => self.starts[base.buffer],
        };
        Some(start.wrapping_offset(moved + place.offset))
    }

    /// Does an operation as IEEE has it, and says if that is a number. Only a NaN can hide a strong zero.
    #[inline(always)]
    fn arithmetic<T: Real>(&mut self, step: &Step, ieee: impl Fn(T, T) -> T) -> bool {
        // Moving a float through a general register would double the time from one step to the next.
        let (floats, at) =
            (bytemuck::cast_slice_mut::<_, T>(self.words), |value: Value| value.index() * 8 / size_of::<T>());
        let result = ieee(floats[at(step.operands[0])], floats[at(step.operands[1])]);
        floats[at(step.value)] = result;
        !result.is_nan()
    }

    fn block(&mut self, block: BlockId) -> Result<()> {
        for step in &self.blocks[block] {
            self.words[step.value.index()] = match step.action {
                Action::Add32 if self.arithmetic::<f32>(step, |x, y| x + y) => continue,
                Action::Add64 if self.arithmetic::<f64>(step, |x, y| x + y) => continue,
                Action::Sub32 if self.arithmetic::<f32>(step, |x, y| x - y) => continue,
                Action::Sub64 if self.arithmetic::<f64>(step, |x, y| x - y) => continue,
                Action::Mul32 if self.arithmetic::<f32>(step, |x, y| x * y) => continue,
                Action::Mul64 if self.arithmetic::<f64>(step, |x, y| x * y) => continue,
                Action::Call(function) => {
                    let words = self.words.as_mut_ptr();
                    let word = |value: Value| words.wrapping_add(value.index()).cast::<u8>();
                    let operands = step.operands.map(|operand| word(operand).cast_const());
                    // SAFETY: each value has an aligned word, with its element in the first bytes and zeros after.
                    unsafe { function(&Tile { result: word(step.value), operands, len: 1 }) };
                    continue;
                }
                // SAFETY: the element is in bounds, and `run`'s caller lets nothing write it meanwhile.
                Action::Load(place, dtype) => self.element(place).map_or(0, |element| unsafe {
                    match dtype.size() {
                        8 => element.cast::<u64>().read_unaligned(),
                        4 => element.cast::<u32>().read_unaligned().into(),
                        2 => element.cast::<u16>().read_unaligned().into(),
                        _ => element.read().min(if dtype == DType::Bool { 1 } else { u8::MAX }).into(),
                    }
                }),
                Action::Store(place, dtype) => {
                    let element = self.element(place).expect("a frame is written where it is allocated");
                    let word = self.words[step.operands[0].index()];
                    // SAFETY: the element is in bounds and in no input, so nothing else uses it meanwhile.
                    unsafe {
                        match dtype.size() {
                            8 => element.cast::<u64>().write_unaligned(word),
                            4 => element.cast::<u32>().write_unaligned(word as u32),
                            2 => element.cast::<u16>().write_unaligned(word as u16),
                            _ => element.write(word as u8),
                        }
                    }
                    continue;
                }
                _ => self.other(step.value)?,
            };
        }
        Ok(())
    }

    /// The word of an instruction that touches no buffer, from its definition.
    #[inline(never)]
    fn other(&mut self, value: Value) -> Result<u64> {
        let (function, instruction) = (self.function, &self.function[value]);
        let operand = |number: usize| self.scalar(instruction.operands[number]);
        Ok(match instruction.kind {
            Kind::Apply(op) => op.apply(&(0..op.arity()).map(operand).collect::<SmallVec<[_; 3]>>()).word(),
            Kind::Position { extent, outside } => outside.position(operand(0), extent)? as u64,
            Kind::Allocate(bytes) => self.tape.allocate(bytes)? as u64,
            Kind::Handle => operand(0).word(),
            Kind::Open(bytes) => self.tape.find(operand(0).word(), bytes).map_or(0, |start| start as u64),
            Kind::Control(index) => {
                self.control(&function.controls[index], &instruction.operands).map(|()| 0)?
            }
            _ => unreachable!("the others have actions, or are in no block"),
        })
    }

    fn assign(&mut self, phis: &[Value], values: &[Value]) {
        let words: SmallVec<[_; 16]> = values.iter().map(|value| self.words[value.index()]).collect();
        phis.iter().zip(words).for_each(|(phi, word)| self.words[phi.index()] = word);
    }

    fn control(&mut self, Control { flow, phis, bodies }: &Control, operands: &[Value]) -> Result<()> {
        let Flow::Loop { counter, frees } = *flow else {
            let (arm, results) = &bodies[self.words[operands[0].index()] as usize];
            return self.block(*arm).map(|()| self.assign(phis, results));
        };
        let (top, (body, next)) = (self.tape.top(), &bodies[0]);
        self.assign(phis, operands);
        for trip in 0.. {
            match counter {
                Some((counter, trips)) if trip < trips as u64 => self.words[counter.index()] = trip,
                None if self.words[phis[phis.len() - 1].index()] != 0 => {}
                _ => break,
            }
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            self.block(*body)?;
            self.assign(phis, next);
            if frees {
                self.tape.truncate(top);
            }
        }
        Ok(())
    }
}
