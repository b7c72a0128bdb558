//! The transpose of each linear primitive.

use abaca_scalar::{Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, MatrixOp, Run};

use super::convolution;
use super::cotangents::Cotangents;
use crate::complex::{Complexes, fourier};
use crate::lower::{
    self, DotAxes, SignedPadding, algebra, broadcast_in_dim, cell_positions, dot_general, expand_dims, flip,
    index_dtype, inverse, other_axes, pad, sum_to_shape,
};
use crate::{Atom, Builder, Emit, Equation, Error, List, Padding, Primitive, Reduction, Result, Var};

/// Up to this many overlapping elements a window, its transpose is a sum of pads; above, a scatter.
const UNROLLED_WINDOW: usize = 16;

/// Passes the cotangents of an equation's results on to `linear`: the operands that it is linear in.
/// Its other operands are coefficients, indices or zeros.
pub(super) fn transpose(sums: &mut Cotangents, equation: &Equation, linear: &[Option<Var>]) -> Result<()> {
    use Primitive::*;
    let Equation { primitive, operands, results } = equation;
    if let Pop(_) = primitive {
        let frame = results.iter().map(|&result| sums.take_or_zeros(result)).collect::<Result<List<_>>>()?;
        let stack = sums.builder.apply(Push, &frame)?[0];
        return add_each(sums, linear, [stack]);
    }
    let Some(ct) = sums.take(results[0])? else { return Ok(()) };
    let b = &mut sums.builder;
    let shape = b.shape(&operands[0]);
    match (primitive, linear) {
        (&Map(op), _) => map(sums, op, operands, linear, ct),
        (Reshape(_), &[Some(x)]) => add_view(sums, x, ct, |b| b.reshape(&ct, &shape)),
        (Transpose(axes), &[Some(x)]) => add_view(sums, x, ct, |b| b.transpose(&ct, &inverse(axes))),
        (Reduce { reduction: Reduction::Fold(Monoid::Sum), axes }, &[Some(x)]) => {
            add_view(sums, x, ct, |b| {
                broadcast_in_dim(b, &ct, &shape, &other_axes("reduce", axes, shape.rank())?)
            })
        }
        (Broadcast(_), &[Some(x)]) => add_stretched(sums, x, ct),
        (Slice(runs), &[Some(x)]) => sums.add_slice(x, runs, ct),
        (&Windows { axis, step, dilation, .. }, &[Some(x)]) => windows(sums, x, ct, axis, step, dilation),
        (&Concat(axis), _) => {
            let lengths: Vec<_> = operands.iter().map(|part| b.shape(part)[axis]).collect();
            let parts = lower::split(b, &ct, axis, &lengths)?;
            add_each(sums, linear, parts)
        }
        (Pad(paddings), _) => {
            let cotangents = padding(b, paddings, &shape, ct)?;
            add_each(sums, linear, cotangents)
        }
        (&Cumulative { monoid: Monoid::Sum, axis }, &[Some(x)]) => {
            let mirrored = flip(b, &ct, &[axis])?;
            let suffixes = b.one(primitive.clone(), &[&mirrored])?;
            add_view(sums, x, suffixes, |b| flip(b, &suffixes, &[axis]))
        }
        (&Dot { batch, inner }, _) => {
            let cotangents = dot(b, batch, inner, operands, ct)?;
            add_each(sums, linear, cotangents)
        }
        (Conv(axes), _) => {
            let cotangents = convolution::cotangents(b, axes, operands, ct)?;
            add_each(sums, linear, cotangents)
        }
        (&Gather { axis, bounds }, &[Some(x), ..]) => sums.add_at(x, axis, &operands[1..], bounds, ct),
        (&Scatter { axis, bounds, combine: combine @ (None | Some(Monoid::Sum)) }, _) => {
            let indices = &operands[2..];
            let mut cotangents = [ct, b.gather(&ct, axis, indices, bounds)?];
            if combine.is_none() {
                let zeros = b.zeros(&b.type_of(&operands[1]))?;
                cotangents[1] = last_writes(b, &shape, axis, indices, bounds, cotangents[1])?;
                cotangents[0] = b.scatter(ct, &zeros, axis, indices, bounds, None)?;
            }
            add_each(sums, linear, cotangents)
        }
        (&Matrix(MatrixOp::Solve { triangle, .. }), &[None, Some(right)]) => {
            let a = algebra::transposed(b, &operands[0])?;
            let cotangent = algebra::solve(b, &a, triangle.transposed(), &ct, false)?;
            sums.add(right, cotangent)
        }
        (&Matrix(MatrixOp::Fourier(kind)), _) => {
            let cotangents = fourier::transpose(&mut Complexes(b), kind, ct)?;
            add_each(sums, linear, cotangents)
        }
        (Push, _) => {
            let frame = b.apply(Pop(b.types_of(&operands[1..])?[..].into()), &[ct])?;
            add_each(sums, linear, frame)
        }
        (AddStacks, _) => add_each(sums, linear, [ct, ct]),
        _ => Err(not_linear(primitive.name())),
    }
}

fn not_linear(name: &str) -> Error {
    Error::NoDerivative { name: name.to_owned(), why: "it is not linear, so it has no transpose".into() }
}

/// Adds a cotangent for each operand that is linear. The others' are left as dead code.
fn add_each(
    sums: &mut Cotangents,
    linear: &[Option<Var>],
    cotangents: impl IntoIterator<Item = Atom>,
) -> Result<()> {
    linear.iter().zip(cotangents).try_for_each(|(x, ct)| x.map_or(Ok(()), |x| sums.add(x, ct)))
}

fn add_view(
    sums: &mut Cotangents,
    x: Var,
    ct: Atom,
    view: impl FnOnce(&mut Builder) -> Result<Atom>,
) -> Result<()> {
    let view = view(&mut sums.builder)?;
    sums.note_view(ct, view);
    sums.add(x, view)
}

fn shrunk(sums: &mut Cotangents, x: Var, ct: Atom) -> Result<Atom> {
    let shape = sums.builder.shape(&x.into());
    sum_to_shape(&mut sums.builder, &ct, &shape)
}

fn add_stretched(sums: &mut Cotangents, x: Var, ct: Atom) -> Result<()> {
    let ct = shrunk(sums, x, ct)?;
    sums.add(x, ct)
}

fn map(sums: &mut Cotangents, op: Op, operands: &[Atom], linear: &[Option<Var>], ct: Atom) -> Result<()> {
    for (position, x) in linear.iter().enumerate().filter_map(|(position, x)| Some((position, (*x)?))) {
        let is_one = sums.is_one(ct);
        let b = &mut sums.builder;
        let zero = Atom::Literal(Scalar::zero(b.dtype(&ct)));
        let share = match (op, position) {
            (Op::Neg, _) | (Op::Sub, 1) => {
                let ct = shrunk(sums, x, ct)?;
                sums.subtract(x, ct)?;
                continue;
            }
            (Op::Add | Op::Sub, _) => ct,
            (Op::Mul | Op::StrongMul, _) if is_one => b.broadcast(&operands[1 - position], &b.shape(&ct))?,
            (Op::Mul | Op::StrongMul, _) => b.map(op, &[&ct, &operands[1 - position]])?,
            (Op::Div | Op::StrongDiv, 0) => b.map(op, &[&ct, &operands[1]])?,
            (Op::Select, 1) => b.map(Op::Select, &[&operands[0], &ct, &zero])?,
            (Op::Select, 2) => b.map(Op::Select, &[&operands[0], &zero, &ct])?,
            (Op::Convert(_), _) => b.convert(&ct, b.dtype(&x.into()))?,
            _ => return Err(not_linear(op.name())),
        };
        add_stretched(sums, x, share)?;
    }
    Ok(())
}

/// Pads one axis alone.
fn pad_axis(
    b: &mut Builder,
    x: Atom,
    axis: usize,
    low: usize,
    interior: usize,
    extent: usize,
) -> Result<Atom> {
    let shape = b.shape(&x);
    let reach = low + (shape[axis] - 1) * (interior + 1) + 1;
    let mut paddings = vec![SignedPadding::default(); shape.rank()];
    paddings[axis] = SignedPadding { low: low as isize, high: extent as isize - reach as isize, interior };
    pad(b, &x, None, &paddings)
}

fn windows(sums: &mut Cotangents, x: Var, ct: Atom, axis: usize, step: usize, dilation: usize) -> Result<()> {
    let b = &mut sums.builder;
    let (mut extents, viewed) = (Axes::from_slice(&b.shape(&x.into())), b.shape(&ct));
    let (extent, count, size) = (extents[axis], viewed[axis], viewed[axis + 1]);
    if count == 0 {
        return Ok(());
    }
    let step = if count == 1 { extent } else { step };
    let dilation = if size == 1 { 1 } else { dilation };
    if (size - 1) * dilation < step {
        let spaced = pad_axis(b, ct, axis + 1, 0, dilation - 1, step)?;
        extents[axis] = count * step;
        let line = b.reshape(&spaced, &extents)?;
        let line = pad_axis(b, line, axis, 0, 0, extent)?;
        return sums.add(x, line);
    }
    if size > UNROLLED_WINDOW {
        let (starts, offsets) =
            (b.iota(index_dtype(extent), count, 0, 2)?, b.iota(index_dtype(extent), size, 1, 2)?);
        let index = b.formula(|f| (f.term(starts) * step as f64 + f.term(offsets) * dilation as f64).atom)?;
        return sums.add_at(x, axis, &[index], Bounds::Clamp, ct);
    }
    // One pad has room for every shift, and each position of the window is then a view of it.
    let (reach, columns) = ((size - 1) * dilation, lower::move_axis(b, &ct, axis + 1, axis)?);
    let padded = pad_axis(b, columns, axis + 1, reach, step - 1, reach + extent)?;
    for offset in 0..size {
        let b = &mut sums.builder;
        let column = b.narrow(&padded, axis, offset, 1)?;
        let line = b.narrow(&column, axis + 1, reach - offset * dilation, extent)?;
        let line = b.reshape(&line, &extents)?;
        sums.add(x, line)?;
    }
    Ok(())
}

/// The cotangents of a pad's operand and of its fill.
fn padding(b: &mut Builder, paddings: &[Padding], shape: &[usize], ct: Atom) -> Result<[Atom; 2]> {
    let run = |(padding, &len): (&Padding, &usize)| Run {
        start: padding.low,
        len,
        step: if len > 1 { padding.interior as isize + 1 } else { 1 },
    };
    let inner = b.slice(&ct, &paddings.iter().zip(shape).map(run).collect::<Vec<_>>())?;
    let unfilled = b.full(false.into(), shape)?;
    let filled = b.one(Primitive::Pad(paddings.into()), &[&unfilled, &Atom::Literal(true.into())])?;
    let border = b.masked(&filled, &ct)?;
    Ok([inner, sum_to_shape(b, &border, &[])?])
}

fn dot(b: &mut Builder, batch: usize, inner: usize, operands: &[Atom], ct: Atom) -> Result<[Atom; 2]> {
    let (x, y) = (&operands[0], &operands[1]);
    let first_column = b.shape(x).rank() - inner;
    let [batch, rows, columns, y_columns] =
        [0..batch, batch..first_column, first_column..b.shape(&ct).rank(), batch + inner..b.shape(y).rank()]
            .map(Axes::from_iter);
    let over = |inner| DotAxes { batch: &batch, inner };
    Ok([
        dot_general(b, &ct, over(&columns), y, over(&y_columns))?,
        dot_general(b, x, over(&rows), &ct, over(&rows))?,
    ])
}

/// Zeroes what was gathered for updates that a later one overwrites.
fn last_writes(
    b: &mut Builder,
    shape: &[usize],
    axis: usize,
    indices: &[Atom],
    bounds: Bounds,
    gathered: Atom,
) -> Result<Atom> {
    let (extents, whole) = (&shape[axis..axis + indices.len()], b.shape(&gathered));
    let after = whole.rank() - (shape.len() - axis - indices.len());
    let count: usize = whole[axis..after].iter().product();
    if count <= 1 {
        return Ok(gathered);
    }
    let order = b.iota(index_dtype(count), count, 0, 1)?;
    let order = b.reshape(&order, &whole[axis..after])?;
    // Compare the updates in pairs, or mark the cells with their last writers: whichever is fewer.
    let last = if count.saturating_mul(count) <= extents.iter().product() {
        let cells = cell_positions(b, indices, extents, bounds)?;
        let (ours, theirs) = (b.reshape(&cells, &[count, 1])?, b.reshape(&cells, &[1, count])?);
        let (same, writers) = (b.map(Op::Eq, &[&ours, &theirs])?, b.reshape(&order, &[1, count])?);
        let writers = b.masked(&same, &writers)?;
        let last = b.reduce(Reduction::Fold(Monoid::Max), &writers, &[1])?;
        b.reshape(&last, &whole[axis..after])?
    } else {
        let cells = b.full(Scalar::zero(index_dtype(count)), extents)?;
        let writers = b.scatter(cells, &order, 0, indices, bounds, None)?;
        b.gather(&writers, 0, indices, bounds)?
    };
    let is_last = b.map(Op::Eq, &[&order, &last])?;
    let is_last = expand_dims(b, &is_last, &(0..axis).chain(after..whole.rank()).collect::<Axes>())?;
    b.masked(&is_last, &gathered)
}
