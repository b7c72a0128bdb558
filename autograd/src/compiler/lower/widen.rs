//! A scan with no carries is a map over its rows. Where the rows are too narrow to fill a vector, they are the lanes.

use std::sync::Arc;

use abaca_program::{Emit, List, Primitive, Program, Type, vmap};

use super::Lowering;
use crate::Result;
use crate::compiler::graph::View;

/// A row with no larger array cannot fill a vector by itself.
const WIDEST_ROW: usize = 4;
/// Rows that loop go this many at a time: a few vectors, to hide each one's latency, which wait for few others.
const LOOPING_ROWS: usize = 16;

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
        let chunks = if loops { length / LOOPING_ROWS } else { 0 };
        let (chunked, mut parts) = (chunks * LOOPING_ROWS, Vec::new());
        self.is_widening = true;
        if chunks > 0 {
            let scan = Primitive::Scan {
                body: vmap(body, &marks, LOOPING_ROWS)?,
                length: chunks,
                constants,
                carries: 0,
                reverse: false,
            };
            let mut operands = List::from(fixed);
            for view in rows {
                let whole = self.narrow(view, 0, 0, chunked)?;
                operands.push(
                    self.reshape(&whole, &[&[chunks, LOOPING_ROWS], &view.layout.shape()[1..]].concat())?,
                );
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
            parts.push(vmap(body, &marks, length - chunked)?.eval(self, [fixed, &rest].concat())?);
        }
        self.is_widening = false;
        let joined = |result: usize| {
            self.concat(&parts.iter().map(|part| part[result].clone()).collect::<Vec<_>>(), 0)
        };
        (0..body.outputs().len()).map(joined).collect::<Result<_>>().map(Some)
    }
}
