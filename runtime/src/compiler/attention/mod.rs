//! Runs attention a block of queries at a time, over no more keys than the block sees.
//!
//! So memory is linear in the length, and a cache costs what it holds rather than its capacity.
//!
//! | File | Its job |
//! | --- | --- |
//! | `mask` | The keys on which a block's rows of the mask differ |
//! | `blocks` | Each block's operands |
//! | `lanes`, `columns` | The usual way, with the queries across the lanes |
//! | `planned` | Dropout, a few queries, mixed precisions, and masked blocks that are not finite |

mod blocks;
mod columns;
mod lanes;
mod mask;
mod planned;

use std::sync::{Mutex, PoisonError};

use abaca_kernels::Dot;
use abaca_kernels::threads::Team;
use abaca_program::lower::Attention;
use abaca_program::{CallKind, List, Primitive, Type};
use abaca_scalar::DType;
use abaca_shape::{Layout, Shape};

use self::blocks::{Copies, Work, cut};
pub(crate) use self::planned::free_plans;
use crate::{Array, Result, Value};

/// An operand's type, layout and buffer.
pub type Operand<'a> = (DType, &'a Layout, &'a [u8]);

/// The results of a call that is only a pass of attention, read from its operands where they lie.
pub fn attention_alone(call: &Primitive, operands: &[Value]) -> Option<Result<List<Array>>> {
    let Primitive::Call { body, kind } = call else { return None };
    let &CallKind::Attention(pass) = kind else {
        let [equation] = body.equations() else { return None };
        let is_direct = equation.operands.iter().copied().eq(body.inputs().iter().map(|&input| input.into()))
            && body.outputs().iter().copied().eq(equation.results.iter().map(|&result| result.into()));
        return is_direct.then(|| attention_alone(&equation.primitive, operands))?;
    };
    let compute = || {
        let arrays = operands.iter().map(Value::as_array).collect::<Result<List<_>>>()?;
        let operands = arrays.iter().map(|array| Ok((array.dtype(), array.layout(), array.bytes()?)));
        let types = body.output_types();
        let types = types.iter().filter_map(Type::as_array);
        let mut results =
            types.map(|ty| Array::allocate(ty.dtype, ty.shape.clone())).collect::<Result<List<_>>>()?;
        let targets = results.iter_mut().map(|result| (result.ty().bytes(), result.fresh().2));
        run(
            pass,
            &operands.collect::<Result<List<_>>>()?,
            &mut targets.map(|(len, bytes)| &mut bytes[..len]).collect::<List<_>>(),
        )?;
        Ok(results)
    };
    Some(compute())
}

/// Writes the results of a pass, in row-major order.
pub fn run(pass: Attention, operands: &[Operand<'_>], results: &mut [&mut [u8]]) -> Result<()> {
    let shapes: List<_> = operands.iter().map(|operand| operand.1.shape().clone()).collect();
    let batch = pass.batch(&shapes)?;
    let (rank, heads) = (batch.rank(), batch.count());
    if let Some(layouts) = grouped(pass, operands, rank) {
        let operands =
            operands.iter().zip(&layouts).map(|(&(dtype, _, bytes), layout)| (dtype, layout, bytes));
        return run(pass, &operands.collect::<List<_>>(), results);
    }
    let (queries, keys) = (shapes[0][rank], shapes[1][rank]);
    if results.iter().all(|result| result.is_empty()) || queries == 0 {
        results.iter_mut().for_each(|result| result.fill(0));
        return Ok(());
    }
    let dtype = working_type(operands[0].0);
    let is_read = |operand: &Operand<'_>| operand.0 == dtype || dtype == DType::F32 && Dot::widens(operand.0);
    let in_lanes = columns::step(pass, dtype, queries, keys).filter(|_| operands[1..3].iter().all(is_read));
    let step = in_lanes.unwrap_or(planned::step(pass));
    let edges = if pass.is_masked { mask::edges(operands[3].1, operands[3].2, step)? } else { Vec::new() };
    let work =
        Work { pass, operands, batch, dtype, queries, step, keys, edges, is_in_lanes: in_lanes.is_some() };

    // A task is a block of one head, or all its blocks if they add to the same cotangents.
    let mut tasks = Vec::new();
    let mut rests: List<_> = results.iter_mut().map(|result| (result.len() / heads, &mut **result)).collect();
    for head in 0..heads {
        let parts =
            rests.iter_mut().map(|(len, rest)| rest.split_off_mut(..*len).expect("each head has its part"));
        let mut parts: List<_> = parts.collect();
        if pass.is_backward {
            tasks.push(Mutex::new((head, 0..queries, parts)));
        } else {
            let (row, mut rows) = (parts[0].len() / queries, parts.remove(0));
            // Later queries see more keys, and long tasks first leave no thread waiting at the end.
            for block in cut(0..queries, step).rev() {
                let part = rows.split_off_mut(block.start * row..).expect("each block has its rows");
                tasks.push(Mutex::new((head, block, [part].into_iter().collect())));
            }
        }
    }
    // A thread's tasks are neighbours, so each starts from the copies that the last one left.
    let spare_copies = Mutex::new(Vec::new());
    let spares = || spare_copies.lock().unwrap_or_else(PoisonError::into_inner);
    let run = |task: usize| {
        let mut copies: Copies = spares().pop().unwrap_or_default();
        copies.resize_with(operands.len(), Default::default);
        let (head, queries, results) = &mut *tasks[task].lock().unwrap_or_else(PoisonError::into_inner);
        // Skipped keys and missing guards change no bit of results that are all finite.
        match (work.is_in_lanes, dtype) {
            (true, DType::F64) => work.in_lanes::<f64>(*head, queries.clone(), results, &mut copies)?,
            (true, _) => work.in_lanes::<f32>(*head, queries.clone(), results, &mut copies)?,
            (false, _) => work.as_plans(*head, queries.clone(), results, &mut copies, false)?,
        }
        if pass.is_masked && !results.iter().all(|result| is_finite(dtype, result)) {
            work.as_plans(*head, queries.clone(), results, &mut copies, true)?;
        }
        spares().push(copies);
        Ok(())
    };
    Team::for_work(work.cost(0..heads)).try_run(tasks.len(), run)
}

/// The operands without the batch's last axis, if the heads along that differ only in their queries. Those are then rows of
/// one head, which reads its keys and values once.
fn grouped(pass: Attention, operands: &[Operand<'_>], rank: usize) -> Option<List<Layout>> {
    let axis = rank
        .checked_sub(1)
        .filter(|_| !pass.is_backward && operands.len() == 3 + usize::from(pass.is_masked))?;
    let is_shared = |(number, (_, layout, _)): (usize, &Operand<'_>)| {
        layout.shape()[axis] == 1 && (number < 3 || layout.shape()[rank] == 1)
    };
    (operands[0].1.shape()[axis] > 1 && operands.iter().enumerate().skip(1).all(is_shared)).then_some(())?;
    let merged = |(_, layout, _): &Operand<'_>| {
        let shape = layout.shape();
        layout.reshape(
            &Shape::new(&[&shape[..axis], &[shape[axis] * shape[rank], shape[rank + 1]]].concat()).ok()?,
        )
    };
    operands.iter().map(merged).collect()
}

fn working_type(queries: DType) -> DType {
    if queries == DType::F64 { DType::F64 } else { DType::F32 }
}

fn is_finite(dtype: DType, bytes: &[u8]) -> bool {
    match dtype {
        DType::F64 => bytemuck::cast_slice::<_, f64>(bytes).iter().fold(true, |all, x| all & x.is_finite()),
        _ => bytemuck::cast_slice::<_, f32>(bytes).iter().fold(true, |all, x| all & x.is_finite()),
    }
}
