//! The steps of a routine that no kernel does: stacks of large frames, attention, and users' kernels.
//!
//! While a plan runs, its stacks are on one [`Tape`], where functions push and pop too. A [`Stack`] that leaves the
//! plan holds that tape, and the next plan starts its own as a copy.

use std::sync::Arc;

use abaca_kernels::{Operand, routine};
use abaca_loops::Tape;
use abaca_program::{CallKind, List, Primitive, Type};
use rustc_hash::FxHashMap;

use super::graph::{Control, Flow, Graph, Kind, NodeId};
use super::journal::{Entry, Journalled};
use super::live::Live;
use super::profile::Stopwatch;
use crate::error::ensure;
use crate::stack::{Taped, frame_offsets, frame_values, handle};
use crate::{Array, Error, Result, Stack, Value, eager};

/// What a frame holds.
type Types = Arc<[Type]>;

/// All that a plan's host steps need of its graph.
#[derive(Debug)]
pub struct Duties {
    /// By each step's number, which is its node's.
    steps: FxHashMap<NodeId, Duty>,
    /// The types of each kind of frame.
    layouts: Vec<Types>,
}

#[derive(Debug)]
enum Duty {
    Save(Box<Journalled>),
    /// A primitive, the number of its frame's layout, and each operand with whether it stands for a stack.
    Apply(Primitive, u32, Vec<(Operand, bool)>),
}

impl Duties {
    pub fn new(graph: &Graph, live: &Live) -> Self {
        let duty = |node: NodeId| match graph.nodes[node].kind {
            Kind::Control(index) => {
                let Control { flow: Flow::Host(primitive, layout), operands, .. } = &graph.controls[index]
                else {
                    return None;
                };
                let operands =
                    operands.iter().map(|view| (graph.operand(view), graph.stacks.contains(&view.node)));
                Some(Duty::Apply(primitive.clone(), *layout, operands.collect()))
            }
            _ => Journalled::new(graph, live, node).map(|scatter| Duty::Save(scatter.into())),
        };
        let steps = live.scopes.iter().flatten().filter_map(|&node| Some((node, duty(node)?))).collect();
        Self { steps, layouts: graph.layouts.clone() }
    }
}

pub struct Host<'a> {
    duties: &'a Duties,
    tape: Tape,
    /// The tape that this one began as a copy of, whose frames keep its numbers of layouts.
    adopted: Option<Arc<Taped>>,
    /// This tape, once the run is over and a stack has left with it.
    left: Option<Arc<Taped>>,
    /// The types of the frames that came from outside, numbered after the graph's own.
    layouts: Vec<Types>,
    /// How many last steps may overwrite arguments that the caller was promised to keep on an error.
    pub committed_steps: usize,
    /// What scatters have overwritten in such arguments.
    pub journal: Option<Vec<Entry<'a>>>,
    pub room: usize,
    /// There is one in a profile.
    pub stopwatch: Option<Box<Stopwatch>>,
}

impl<'a> Host<'a> {
    pub fn new(duties: &'a Duties) -> Self {
        Self {
            duties,
            tape: Tape::default(),
            adopted: None,
            left: None,
            layouts: Vec::new(),
            committed_steps: 0,
            journal: None,
            room: 0,
            stopwatch: None,
        }
    }

    fn layout(&self, number: u32) -> &Types {
        let own = &self.duties.layouts;
        own.get(number as usize).unwrap_or_else(|| &self.layouts[number as usize - own.len()])
    }

    fn push(&mut self, stack: u64, layout: u32, values: &[&[u8]]) -> Result<u64> {
        let (starts, bytes) = frame_offsets(values.iter().map(|value| value.len()));
        let (stack, frame) = self.tape.push(stack, layout, bytes).map_err(abaca_kernels::Error::from)?;
        values
            .iter()
            .zip(starts)
            .for_each(|(value, start)| frame[start..][..value.len()].copy_from_slice(value));
        Ok(stack)
    }

    /// Puts a stack on the tape.
    pub fn import(&mut self, stack: &Stack) -> Result<u64> {
        self.import_sharing(stack, &mut FxHashMap::default())
    }

    /// A derivative of a loop's dual tapes every tail of a stack, so each frame is copied only once.
    fn import_sharing(&mut self, stack: &Stack, copied: &mut FxHashMap<(usize, u64), u64>) -> Result<u64> {
        let (mut rest, mut frames) = (stack.clone(), Vec::new());
        let mut below = loop {
            let identity = rest.identity();
            if let Some(known) = self.adopt(&rest)?.or(copied.get(&identity).copied()) {
                break known;
            }
            let Some(values) = rest.try_pop()? else { break 0 };
            frames.push((identity, values));
        };
        for (address, values) in frames.into_iter().rev() {
            let dense = |value: &Value| match value {
                Value::Array(array) => array.clone().into_contiguous(),
                Value::Stack(stack) => Ok(Array::scalar(self.import_sharing(stack, copied)?.into())),
            };
            let arrays = values.iter().map(dense).collect::<Result<List<_>>>()?;
            let bytes =
                arrays.iter().map(|array| Ok(array.contiguous_bytes()?.expect("it was made contiguous")));
            let (types, count) = (
                values.iter().map(Value::ty).collect::<List<_>>(),
                self.duties.layouts.len() + self.layouts.len(),
            );
            let layout =
                (0..count as u32).find(|&number| self.layout(number)[..] == types[..]).unwrap_or_else(|| {
                    self.layouts.push(types[..].into());
                    count as u32
                });
            below = self.push(below, layout, &bytes.collect::<Result<List<_>>>()?)?;
            copied.insert(address, below);
        }
        Ok(below)
    }

    /// The handle of a stack whose whole tape this one has, or can start with.
    fn adopt(&mut self, stack: &Stack) -> Result<Option<u64>> {
        let Some((taped, handle)) = stack.as_taped() else { return Ok(None) };
        if self.tape.top() == Tape::default().top() {
            (self.tape, self.adopted) =
                (taped.tape.try_clone().map_err(abaca_kernels::Error::from)?, Some(taped.clone()));
        }
        Ok(self.adopted.as_ref().filter(|adopted| Arc::ptr_eq(adopted, taped)).map(|_| handle))
    }

    /// The stack below a stack's last frame, and that frame's types and bytes.
    fn last(&self, stack: u64) -> Option<(u64, &Types, &[u8])> {
        let (below, layout, bytes) = self.tape.last(stack)?;
        let adopted = self.adopted.as_ref().filter(|adopted| stack < adopted.tape.top() as u64);
        Some((
            below,
            adopted.map_or_else(|| self.layout(layout), |adopted| &adopted.layouts[layout as usize]),
            bytes,
        ))
    }

    /// A stack that the run gives. No step may follow.
    pub fn finish(&mut self, stack: u64) -> Result<Stack> {
        // One tape cannot tell two numberings of layouts apart.
        if self.adopted.is_some() {
            return self.export(stack, &mut FxHashMap::default());
        }
        let taped = self.left.get_or_insert_with(|| {
            Arc::new(Taped {
                tape: std::mem::take(&mut self.tape),
                layouts: [&self.duties.layouts[..], &self.layouts].concat(),
            })
        });
        Ok(Stack::taped(taped, stack))
    }

    /// Copies a stack off the tape, frame by frame.
    fn export(&self, mut top: u64, copied: &mut FxHashMap<u64, Stack>) -> Result<Stack> {
        let mut frames = Vec::new();
        while let Some((below, types, bytes)) = self.last(top).filter(|_| !copied.contains_key(&top)) {
            frames.push((std::mem::replace(&mut top, below), types, bytes));
        }
        let mut stack = copied.get(&top).cloned().unwrap_or_default();
        for (top, types, bytes) in frames.into_iter().rev() {
            stack.push(frame_values(types, bytes, |inner| self.export(inner, copied))?);
            copied.insert(top, stack.clone());
        }
        Ok(stack)
    }

    fn pop(&self, stack: u64, layout: u32, outputs: &mut [&mut [u8]]) -> Result<()> {
        let Some((below, found, frame)) = self.last(stack) else {
            outputs.iter_mut().for_each(|output| output.fill(0));
            return Ok(());
        };
        ensure!(found == self.layout(layout), "pop", "the last frame has other types");
        outputs[0].copy_from_slice(&below.to_le_bytes());
        let (starts, _) = frame_offsets(outputs[1..].iter().map(|output| output.len()));
        outputs[1..]
            .iter_mut()
            .zip(starts)
            .for_each(|(output, start)| output.copy_from_slice(&frame[start..][..output.len()]));
        Ok(())
    }
}

impl routine::Host for Host<'_> {
    type Error = Error;

    fn tape(&mut self) -> &mut Tape {
        &mut self.tape
    }

    fn room(&self) -> usize {
        self.room
    }

    #[inline]
    fn stepped(&mut self, step: &routine::Step) {
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.lap(step));
    }

    fn failing(&mut self, steps_left: usize) {
        // Only a cache's worth of scratch can be missing there. As for any allocation that small the process
        // ends, since an error would hand back a state that is half updated.
        if steps_left <= self.committed_steps {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<[u8; 1 << 20]>());
        }
    }

    fn call(&mut self, node: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (primitive, layout, given) = match &self.duties.steps[&node] {
            Duty::Apply(primitive, layout, operands) => (primitive, *layout, operands),
            Duty::Save(scatter) => {
                return self
                    .journal
                    .iter_mut()
                    .try_for_each(|journal| scatter.save(inputs).map(|entry| journal.push(entry)));
            }
        };
        match primitive {
            Primitive::Pop(_) => return self.pop(handle(inputs[0]), layout, outputs),
            &Primitive::Call { kind: CallKind::Attention(pass), .. } => {
                let operands: List<_> = given
                    .iter()
                    .zip(inputs)
                    .map(|((operand, _), &bytes)| (operand.dtype, &operand.layout, bytes))
                    .collect();
                return super::attention::run(pass, &operands, outputs);
            }
            Primitive::Push => {
                let stack = self.push(handle(inputs[0]), layout, &inputs[1..])?;
                outputs[0].copy_from_slice(&stack.to_le_bytes());
                return Ok(());
            }
            _ => {}
        }
        let mut operands = List::<Value>::new();
        for ((operand, is_stack), bytes) in given.iter().zip(inputs) {
            operands.push(if *is_stack {
                self.export(handle(bytes), &mut FxHashMap::default())?.into()
            } else {
                Array::from_bytes(operand.dtype, bytes, operand.shape().clone())?.into()
            });
        }
        for (result, bytes) in eager::apply(primitive, operands)?.into_iter().zip(outputs) {
            match result.into_dense()? {
                Value::Stack(stack) => bytes.copy_from_slice(&self.import(&stack)?.to_le_bytes()),
                Value::Array(array) => {
                    bytes.copy_from_slice(array.contiguous_bytes()?.expect("the array is dense"))
                }
            }
        }
        Ok(())
    }
}
