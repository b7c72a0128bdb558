//! The steps of a routine that the eager executor does: stacks and users' kernels.

use abaca_kernels::routine;
use abaca_program::List;

use super::graph::{Flow, Graph};
use crate::{Array, Error, Result, Stack, Value, eager};

pub struct Host<'a> {
    pub graph: &'a Graph,
    /// The stacks of this run. A routine knows each by its index.
    pub stacks: Vec<Stack>,
    /// How many last steps may overwrite arguments that the caller was promised to keep on an error.
    pub committed_steps: usize,
}

impl Host<'_> {
    pub fn keep(&mut self, stack: Stack) -> u64 {
        self.stacks.push(stack);
        self.stacks.len() as u64 - 1
    }

    pub fn stack(&self, handle: &[u8]) -> Stack {
        self.stacks[bytemuck::pod_read_unaligned::<u64>(&handle[..8]) as usize].clone()
    }
}

impl routine::Host for Host<'_> {
    type Error = Error;

    fn failing(&mut self, steps_left: usize) {
        // Only a cache's worth of scratch can be missing there. As for any allocation that small the process
        // ends, since an error would hand back a state that is half updated.
        if steps_left <= self.committed_steps {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<[u8; 1 << 20]>());
        }
    }

    fn call(&mut self, node: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (graph, control) = (self.graph, self.graph.control(node));
        let Flow::Host(primitive) = &control.flow else { unreachable!("only these are left to the host") };
        let mut operands = List::<Value>::new();
        for (view, bytes) in control.operands.iter().zip(inputs) {
            operands.push(if graph.stacks.contains(&view.node) {
                self.stack(bytes).into()
            } else {
                let mut array = Array::allocate(graph.dtype(view), view.layout.shape().clone())?;
                array.fresh().2[..bytes.len()].copy_from_slice(bytes);
                array.into()
            });
        }
        for (result, bytes) in eager::apply(primitive, operands)?.into_iter().zip(outputs) {
            match result.into_dense()? {
                Value::Stack(stack) => bytes.copy_from_slice(&self.keep(stack).to_le_bytes()),
                Value::Array(array) => {
                    bytes.copy_from_slice(array.contiguous_bytes()?.expect("the array is dense"))
                }
            }
        }
        Ok(())
    }
}
