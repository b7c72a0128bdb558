//! Runs a plan on memory that its caller owns.

use abaca_storage::Buffer;
use smallvec::SmallVec;

use super::Plan;
use super::emit::{Emitted, Given, Output, Writable};
use super::host::Host;
use crate::Result;
use crate::error::ensure;

impl Plan {
    /// Runs the program on its arguments' row-major elements, and writes its outputs' in place.
    ///
    /// # Errors
    /// If a slice does not have its array's size and alignment, the program takes or gives a stack, an equation
    /// fails, or memory runs out.
    pub fn run_into(&self, arguments: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()> {
        self.run_with_room(arguments, results, 0)
    }

    /// [`run_into`](Self::run_into), with a workspace of at least `room` bytes.
    pub(super) fn run_with_room(
        &self,
        arguments: &[&[u8]],
        results: &mut [&mut [u8]],
        room: usize,
    ) -> Result<()> {
        // Nothing is donated here, so it would never be used.
        drop(self.take_design());
        let taken = self.parameters.iter().map(|ty| ty.as_array().map(|array| array.bytes()));
        let returned = self.results.iter().map(|result| {
            result.as_ref().map(|(dtype, layout)| layout.shape().count().saturating_mul(dtype.size()))
        });
        let fits = taken.eq(arguments.iter().map(|bytes| Some(bytes.len())))
            && returned.eq(results.iter().map(|bytes| Some(bytes.len())));
        ensure!(fits, "call", "the buffers do not have the sizes of the program's arrays");

        let Emitted { routine, given, writable, outputs, .. } = &self.plain;
        let bytes = |buffer: usize| match writable[buffer] {
            Writable::New(bytes) => bytes,
            Writable::Argument(_) => unreachable!("the plain routine leaves its arguments intact"),
        };
        // Each buffer is a result that it fills, or else a spare. Every other result is copied afterward.
        let mut targets: SmallVec<[Option<&mut [u8]>; 8]> = writable.iter().map(|_| None).collect();
        let (mut copies, mut spares) = (Vec::new(), Vec::new());
        for (position, result) in results.iter_mut().enumerate() {
            match outputs[position] {
                Output::Writable(buffer) if targets[buffer].is_none() && bytes(buffer) == result.len() => {
                    targets[buffer] = Some(result);
                }
                _ => copies.push((position, result)),
            }
        }
        for buffer in (0..targets.len()).filter(|&buffer| targets[buffer].is_none()) {
            spares.push(Buffer::new(bytes(buffer))?);
        }
        let mut spares = spares.iter_mut().map(Buffer::bytes_mut);
        let mut targets: SmallVec<[_; 8]> =
            targets.into_iter().filter_map(|target| target.or_else(|| spares.next())).collect();
        let input = |given| match given {
            &Given::Argument(number) => arguments[number],
            &Given::Constant(index) => self.constant_bytes(index),
            Given::Literal(word) => bytemuck::bytes_of(word),
        };
        let inputs: SmallVec<[_; 16]> = given.iter().map(input).collect();
        let mut host = Host::new(&self.duties);
        host.room = room;
        routine.run(&inputs, &mut targets, &mut host)?;

        for (position, result) in copies {
            let source = match outputs[position] {
                Output::Writable(buffer) => &*targets[buffer],
                Output::Argument(number) => arguments[number],
                Output::Constant(index) => self.constant_bytes(index),
                Output::Literal(value) => &value.word().to_le_bytes(),
            };
            result.copy_from_slice(&source[..result.len()]);
        }
        Ok(())
    }
}
