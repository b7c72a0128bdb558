//! Runs attention a block of queries at a time, over no more keys than the block sees.
//!
//! With a causal mask of 1024 positions, each head's gradient is four small programs, of 256 queries and of 256, 512, 768 and
//! 1024 keys. So memory is linear in the length, and a cache costs what it holds rather than its capacity.

mod columns;
mod mask;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use abaca_kernels::threads::{Cost, Team};
use abaca_kernels::{Dot, Source, Target};
use abaca_program::lower::{Attention, Masking};
use abaca_program::{Builder, CallKind, List, Primitive, Type};
use abaca_scalar::{DType, Op};
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;

use super::Plan;
use crate::{Array, Error, Result, Value};
use abaca_storage::Cache;

/// The keys' and values' cotangents add over the queries in a product's blocks.
const BACKWARD_QUERIES: usize = Dot::BLOCK;
/// In a plan, fewer would pack the keys more often, and more would skip fewer of them and take more memory.
const FORWARD_QUERIES: usize = 192;
/// The keys of a block are rounded up to one of this many counts for each doubling, so that few plans serve all.
const COUNTS_PER_DOUBLING: usize = 8;

static PLANS: Cache<(Attention, Masking, List<Type>), Plan> = Cache::new(32 << 20);

pub(crate) fn free_plans() {
    PLANS.clear();
}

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
    let (queries, keys, widths) =
        (shapes[0][rank], shapes[1][rank], shapes[1][rank + 1] + shapes[2][rank + 1]);
    if results.iter().all(|result| result.is_empty()) || queries == 0 {
        results.iter_mut().for_each(|result| result.fill(0));
        return Ok(());
    }
    let dtype = working_type(operands[0].0);
    let is_read = |operand: &Operand<'_>| operand.0 == dtype || dtype == DType::F32 && Dot::widens(operand.0);
    let in_lanes = columns::step(pass, dtype, queries, keys).filter(|_| operands[1..3].iter().all(is_read));
    let step = in_lanes.unwrap_or(if pass.is_backward { BACKWARD_QUERIES } else { FORWARD_QUERIES });
    let edges = if pass.is_masked { mask::edges(operands[3].1, operands[3].2, step)? } else { Vec::new() };
    let work =
        Work { pass, operands, batch, dtype, queries, step, keys, edges, is_in_lanes: in_lanes.is_some() };

    // A task is a block of one head, or all its blocks if they add to the same cotangents.
    let blocks = queries.div_ceil(step);
    let mut tasks = Vec::new();
    let mut rests: List<_> = results.iter_mut().map(|result| (result.len() / heads, &mut **result)).collect();
    for head in 0..heads {
        let parts =
            rests.iter_mut().map(|(len, rest)| rest.split_off_mut(..*len).expect("each head has its part"));
        let mut parts: List<_> = parts.collect();
        if pass.is_backward {
            tasks.push(Mutex::new((head, 0..blocks, parts)));
        } else {
            let row = parts[0].len() / queries;
            // Later queries see more keys, and long tasks first leave no thread waiting at the end.
            for (block, part) in parts.remove(0).chunks_mut(step * row).enumerate().rev() {
                tasks.push(Mutex::new((head, block..block + 1, [part].into_iter().collect())));
            }
        }
    }
    let seen = (0..heads).flat_map(|head| (0..blocks).map(move |block| (head, block)));
    let seen = seen.map(|(head, block)| work.masked(head, block).end).fold(0, usize::saturating_add);
    // A row of keys and values costs its multiplications, and at least its reading.
    let team = Team::for_work(Cost::cycles(seen.saturating_mul(widths * (queries.min(step) + 8)) / 16));
    // A thread's tasks are neighbours, so each starts from the copies that the last one left.
    let spare_copies = Mutex::new(Vec::new());
    let spares = || spare_copies.lock().unwrap_or_else(PoisonError::into_inner);
    let run = |task: usize| {
        let mut copies: Copies = spares().pop().unwrap_or_default();
        let (head, blocks, results) = &mut *tasks[task].lock().unwrap_or_else(PoisonError::into_inner);
        // Skipped keys and missing guards change no bit of results that are all finite.
        work.blocks(*head, blocks.clone(), results, &mut copies, false)?;
        if pass.is_masked && !results.iter().all(|result| is_finite(dtype, result)) {
            work.blocks(*head, blocks.clone(), results, &mut copies, true)?;
        }
        spares().push(copies);
        Ok(())
    };
    team.try_run(tasks.len(), run)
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

/// For each operand, a dense copy of some rows, and where they are from.
type Copies = Vec<(Buffer, Option<Layout>)>;

struct Work<'a> {
    pass: Attention,
    operands: &'a [Operand<'a>],
    batch: Shape,
    dtype: DType,
    queries: usize,
    /// The queries of a block.
    step: usize,
    keys: usize,
    /// See [`mask::edges`].
    edges: Vec<Range<usize>>,
    /// Whether [`columns`] computes the blocks, with no plan.
    is_in_lanes: bool,
}

impl Work<'_> {
    /// The sum of a head's position along each axis of the batch times a step, less the axes that `layout` stretches.
    fn locate(&self, layout: &Layout, mut head: usize, step: impl Fn(usize) -> isize) -> isize {
        let position = |axis: usize| {
            let position = head % self.batch[axis];
            head /= self.batch[axis];
            if layout.shape()[axis] == 1 { 0 } else { position as isize * step(axis) }
        };
        (0..self.batch.rank()).rev().map(position).sum()
    }

    /// A block is computed on the keys up to the end of this range, and masks those in it.
    fn masked(&self, head: usize, block: usize) -> Range<usize> {
        if !self.pass.is_masked {
            return 0..self.keys;
        }
        let (mask, rank) = (self.operands[3].1, self.batch.rank());
        let matrix =
            self.locate(mask, head, |axis| mask.shape()[axis + 1..rank].iter().product::<usize>() as isize);
        let (rows, columns) = (mask.shape()[rank], mask.shape()[rank + 1]);
        let blocks = rows.div_ceil(self.step);
        let Range { start, end } = self.edges[matrix as usize * blocks + block.min(blocks - 1)];
        if self.is_in_lanes && columns > 1 {
            return start.min(end)..end.max(1);
        }
        let rounded = |keys: usize| {
            keys.max(1).next_multiple_of(((1 << keys.max(1).ilog2()) / COUNTS_PER_DOUBLING).max(mask::RUN))
        };
        let end = rounded(if columns == 1 { end * self.keys } else { end }).min(self.keys);
        // A mask of one row or column is too small to be worth more plans.
        if rows.min(columns) == 1 { 0..end } else { end.saturating_sub(rounded(end - start))..end }
    }

    /// The rows and columns of an operand's matrix that a block of queries reads, given the keys that it masks.
    fn part(&self, operand: usize, head: usize, block: usize, keys: &Range<usize>) -> Result<Layout> {
        let (layout, rank, first) = (self.operands[operand].1, self.batch.rank(), block * self.step);
        let (rows, columns) = (layout.shape()[rank], layout.shape()[rank + 1]);
        let (first, rows) = match operand {
            1 | 2 => (0, keys.end),
            _ if rows == 1 => (0, 1),
            _ => (first, self.step.min(rows - first)),
        };
        let columns =
            if operand == 3 && self.pass.is_masked { keys.start..columns.min(keys.end) } else { 0..columns };
        let start = self.locate(layout, head, |axis| layout.strides()[axis])
            + first as isize * layout.strides()[rank]
            + columns.start as isize * layout.strides()[rank + 1];
        let start = layout.offset().wrapping_add_signed(start);
        Ok(Layout::new(Shape::new(&[rows, columns.len()])?, &layout.strides()[rank..], start)?)
    }

    /// Computes some blocks of a head. The first result has their rows, and the others the head's keys.
    fn blocks(
        &self,
        head: usize,
        blocks: Range<usize>,
        results: &mut [&mut [u8]],
        copies: &mut Copies,
        is_guarded: bool,
    ) -> Result<()> {
        let (rows, sums) = results.split_first_mut().expect("a pass has a result");
        let row = rows.len() / (self.queries.min(blocks.end * self.step) - blocks.start * self.step);
        sums.iter_mut().for_each(|sum| sum.fill(0));
        let mut rows = &mut **rows;
        let keys_of = |block: usize| if is_guarded { 0..self.keys } else { self.masked(head, block) };
        let most_keys = blocks.clone().map(|block| keys_of(block).end).fold(0, usize::max);
        // Room for the most scores and a little more, so that the pool is not left with a workspace of each size.
        let longest = self.masked(head, self.queries.div_ceil(self.step) - 1).end.max(most_keys);
        let scores = self.step.min(self.queries) * longest;
        let room = scores * self.dtype.size() * if self.pass.is_backward { 3 } else { 1 } / 16 * 17;
        let is_in_lanes = self.is_in_lanes && !is_guarded;
        copies.resize_with(self.operands.len(), Default::default);
        let mut spares = sums
            .iter()
            .map(|sum| Buffer::scratch(sum.len() / self.keys * most_keys))
            .collect::<Result<List<_>, _>>()?;
        for block in blocks {
            let keys = keys_of(block);
            let mut arguments = List::new();
            for ((number, &(dtype, _, bytes)), (copy, copied)) in
                self.operands.iter().enumerate().zip(&mut *copies)
            {
                let mut part = self.part(number, head, block, &keys)?;
                if is_in_lanes && !matches!(number, 1 | 2) {
                    arguments.push((abaca_kernels::Operand { dtype, layout: part }, bytes));
                    continue;
                }
                let (start, len) = (part.offset() * dtype.size(), part.shape().count() * dtype.size());
                let dense = abaca_kernels::Operand::contiguous(dtype, part.shape().clone());
                if part.is_contiguous() {
                    arguments.push((dense, bytes.get(start..start + len).unwrap_or_default()));
                    continue;
                }
                // The keys and values are copied once, for all the blocks.
                if matches!(number, 1 | 2) {
                    part = self.part(number, head, block, &(0..most_keys))?;
                }
                let holds = |old: &Layout| {
                    (old.offset(), old.shape()[1]) == (part.offset(), part.shape()[1])
                        && old.shape()[0] >= part.shape()[0]
                };
                if !copied.as_ref().is_some_and(holds) {
                    if copy.len() < part.shape().count() * dtype.size() {
                        *copy = Buffer::scratch(part.shape().count() * dtype.size())?;
                    }
                    let dense = Layout::contiguous(part.shape().clone());
                    abaca_kernels::copy(
                        Source::Array(dtype, &part, bytes),
                        Target(dtype, &dense, copy.bytes_mut()),
                    )?;
                    *copied = Some(part);
                }
                arguments.push((dense, &copy.bytes()[..len]));
            }
            let own =
                rows.split_off_mut(..rows.len().min(self.step * row)).expect("no more is taken than is left");
            if is_in_lanes {
                let mut scores = Buffer::scratch(self.step * longest * self.dtype.size())?;
                columns::attend(self.pass.scale, &arguments, &keys, scores.bytes_mut(), own)?;
                continue;
            }
            let types = arguments.iter().map(|(operand, _)| Type::array(operand.dtype, operand.shape()));
            let types = types.collect::<Result<List<_>, _>>()?;
            let arguments: List<_> = arguments.iter().map(|argument| argument.1).collect();
            let masking = if is_guarded { Masking::Guarded } else { Masking::After(keys.start) };
            let plan = PLANS.get_or_make((self.pass, masking, types), |(pass, masking, types)| {
                let plan =
                    Plan::new(&Builder::build(types, |b, operands| pass.equations(b, operands, *masking))?)?;
                let bytes = plan.bytes();
                Ok::<_, Error>((plan, bytes))
            })?;
            let terms = spares
                .iter_mut()
                .zip(&*sums)
                .map(|(spare, sum)| &mut spare.bytes_mut()[..sum.len() / self.keys * keys.end]);
            let mut results: List<_> = [own].into_iter().chain(terms).collect();
            plan.run_with_room(&arguments, &mut results, room)?;
            for (sum, term) in sums.iter_mut().zip(&results[1..]) {
                let layout = Layout::contiguous(Shape::new(&[term.len() / self.dtype.size()])?);
                let sources = [Source::Target, Source::Array(self.dtype, &layout, term)];
                abaca_kernels::map(Op::Add, &sources, Target(self.dtype, &layout, sum))?;
            }
        }
        Ok(())
    }
}
