//! Runs a function one scalar at a time. It is the oracle of machine code, and serves where there is none.

use std::sync::atomic::{AtomicBool, Ordering};

use abaca_scalar::lanes::{Lanes, OneLane};
use abaca_scalar::{DType, Scalar};
use smallvec::SmallVec;

use crate::ir::{BlockId, Control, Flow, Kind, Place};
use crate::{Error, Function, Result, Storage, Tape, Value};

struct Interpreter<'a> {
    function: &'a Function,
    /// Each value's bits. A frame's is its offset in the tape, or 0 for zeros.
    words: Vec<u64>,
    starts: &'a [*mut u8],
    tape: &'a mut Tape,
    cancelled: &'a AtomicBool,
}

/// # Safety
/// `starts` has the start of each buffer but the frames, with all its bytes initialised, and nothing else
/// writes any of them or reads those that the function may write.
pub(crate) unsafe fn run(
    function: &Function,
    starts: &[*mut u8],
    tape: &mut Tape,
    cancelled: &AtomicBool,
) -> Result<()> {
    let word = |instruction: &crate::ir::Instruction| {
        if let Kind::Constant(number) = instruction.kind { number.word() } else { 0 }
    };
    let words = function.instructions.iter().map(word).collect();
    Interpreter { function, words, starts, tape, cancelled }.block(0)
}

impl Interpreter<'_> {
    fn scalar(&self, value: Value) -> Scalar {
        Scalar::from_word(self.function[value].dtype, self.words[value.index()])
    }

    /// Where an element is, unless it is in a frame that is not there. By the builder's rule 2 and the checks
    /// that `Allocate` and `Open` make, all its bytes are inside the buffer or the tape.
    fn element(&mut self, place: Place) -> Option<*mut u8> {
        let base = self.function.base(place);
        let steps =
            base.terms.iter().map(|&(position, stride)| self.words[position.index()] as isize * stride);
        let moved = steps.sum::<isize>();
        let start = match self.function.storage(place) {
            Storage::Frame => (moved > 0).then(|| self.tape.bytes_mut().as_mut_ptr())?,
            _ => self.starts[base.buffer],
        };
        Some(start.wrapping_offset(moved + place.offset))
    }

    fn block(&mut self, block: BlockId) -> Result<()> {
        let function = self.function;
        for &value in &function.blocks[block] {
            let instruction = &function[value];
            let operands: SmallVec<[_; 4]> =
                instruction.operands.iter().map(|&operand| self.scalar(operand)).collect();
            self.words[value.index()] = match instruction.kind {
                Kind::Apply(op) => op.apply(&operands).word(),
                Kind::MulAdd if instruction.dtype == DType::F32 => mul_add::<f32>(&operands),
                Kind::MulAdd => mul_add::<f64>(&operands),
                Kind::Load(place) => {
                    let mut word = [0; 8];
                    if let Some(element) = self.element(place) {
                        // SAFETY: the element is in bounds, and `run`'s caller lets nothing write it meanwhile.
                        unsafe { element.copy_to(word.as_mut_ptr(), instruction.dtype.size()) };
                    }
                    let word = u64::from_le_bytes(word);
                    if instruction.dtype == DType::Bool { word.min(1) } else { word }
                }
                Kind::Store(place) => {
                    let element = self.element(place).expect("a frame is written where it is allocated");
                    // SAFETY: the element is in bounds and in no input, so nothing else uses it meanwhile.
                    unsafe {
                        element.copy_from(operands[0].word().to_le_bytes().as_ptr(), instruction.dtype.size())
                    };
                    0
                }
                Kind::Position { extent, outside } => outside.position(operands[0], extent)? as u64,
                Kind::Allocate(bytes) => self.tape.allocate(bytes)? as u64,
                Kind::Handle => operands[0].word(),
                Kind::Open(bytes) => {
                    self.tape.find(operands[0].word(), bytes).map_or(0, |start| start as u64)
                }
                Kind::Control(index) => {
                    self.control(&function.controls[index], &instruction.operands).map(|()| 0)?
                }
                Kind::Constant(_) | Kind::Counter { .. } | Kind::Phi => unreachable!("these are in no block"),
            };
        }
        Ok(())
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

fn mul_add<T: abaca_scalar::lanes::Real>(operands: &[Scalar]) -> u64
where
    OneLane<T>: Lanes,
{
    let [a, b, c] = [0, 1, 2].map(|i| OneLane(operands[i].to::<T>()));
    a.mul_add(b, c).0.to_word()
}
