//! A scan with no carries is a map over its rows. Where the rows are too narrow to fill a vector, they are the lanes.
//!
//! Rows that loop over an array, as a sparse matrix's do, would gather each lane by itself and wait for the longest. They
//! stay scalar, in chunks that threads share.

use std::sync::Arc;

use abaca_program::{Builder, Emit, List, Primitive, Program, Type, vmap};

use super::Lowering;
use crate::Result;
use crate::compiler::graph::View;

/// A row with no larger array cannot fill a vector by itself.
const WIDEST_ROW: usize = 4;
/// Rows that loop go this many at a time: a few vectors, to hide each one's latency, which wait for few others.
const LOOPING_ROWS: usize = 16;

/// Scalar rows go this many at a time, which pays for the call of their function.
const SCALAR_ROWS: usize = 64;

/// Whether a program has a loop, if all its arrays are narrow and it has no stack or user's kernel.
fn loops_if_narrow(program: &Program) -> Option<bool> {
    let is_narrow = |ty: &Type| ty.as_array().is_some_and(|array| array.shape.count() <= WIDEST_ROW);
    let mut loops = false;
    for equation in program.equations() {
        let primitive = &equation.primitive;
        let is_plain = equation.results.iter().all(|&result| is_narrow(&program.type_of(result)));
        (is_plain && !matches!(primitive, Primitive::Foreign(_))).then_some(())?;
        loops |= matches!(primitive, Primitive::While { .. } | Primitive::Scan { .. });
        for inner in primitive.programs() {
            loops |= loops_if_narrow(inner)?;
        }
    }
    Some(loops)
}

impl Lowering<'_> {
    pub(super) fn widened(
        &mut self,
        body: &Arc<Program>,
        length: usize,
        constants: usize,
        operands: &[View],
    ) -> Result<Option<List<View>>> {
        let (fixed, rows) = operands.split_at(constants);
        let is_narrow = |view: &View| view.layout.shape().count() / length <= WIDEST_ROW;
        let is_worth_it =
            !self.is_widening && length >= LOOPING_ROWS && !rows.is_empty() && rows.iter().all(is_narrow);
        let outputs_fit = || {
            body.output_types()
                .iter()
                .all(|ty| ty.as_array().is_some_and(|array| array.shape.count() <= WIDEST_ROW))
        };
        let Some(loops) = loops_if_narrow(body).filter(|_| is_worth_it && outputs_fit()) else {
            return Ok(None);
        };
        let marks = [vec![false; constants], vec![true; rows.len()]].concat();
        let is_scalar = loops && body.holds(&|primitive| matches!(primitive, Primitive::Gather { .. }));
        let scan = |body, length| Primitive::Scan { body, length, constants, carries: 0, reverse: false };
        let several = |count: usize| {
            if !is_scalar {
                return vmap(body, &marks, count);
            }
            let stacked = |(ty, &is_row): (Type, _)| if is_row { ty.stacked(count) } else { Ok(ty) };
            let types =
                body.input_types().into_iter().zip(&marks).map(stacked).collect::<Result<Vec<_>, _>>()?;
            Builder::build(&types, |b, inputs| Ok(b.apply(scan(body.clone(), count), inputs)?.to_vec()))
        };
        let chunk = if is_scalar { SCALAR_ROWS } else { LOOPING_ROWS };
        let chunks = if loops { length / chunk } else { 0 };
        let (chunked, mut parts) = (chunks * chunk, Vec::new());
        self.is_widening = true;
        if chunks > 0 {
            let scan = scan(several(chunk)?, chunks);
            let mut operands = List::from(fixed);
            for view in rows {
                let whole = self.narrow(view, 0, 0, chunked)?;
                operands.push(self.reshape(&whole, &[&[chunks, chunk], &view.layout.shape()[1..]].concat())?);
            }
            let results = self.emit(&scan, operands)?;
            let flat = |view: &View| self.reshape(view, &[&[chunked], &view.layout.shape()[2..]].concat());
            parts.push(results.iter().map(flat).collect::<Result<Vec<_>>>()?);
        }
        if chunked < length {
            let rest = rows
                .iter()
                .map(|view| self.narrow(view, 0, chunked, length - chunked))
                .collect::<Result<Vec<_>>>()?;
            parts.push(several(length - chunked)?.eval(self, [fixed, &rest].concat())?);
        }
        self.is_widening = false;
        let joined = |result: usize| {
            self.concat(&parts.iter().map(|part| part[result].clone()).collect::<Vec<_>>(), 0)
        };
        (0..body.outputs().len()).map(joined).collect::<Result<_>>().map(Some)
    }
}
