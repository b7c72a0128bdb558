//! The forward rule of each primitive that holds no program.

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds};

use super::{elementwise, matrices};
use crate::flow::spread;
use crate::lower::{associative_scan, expand_dims, flip, index_dtype, inverse, other_axes, take_along_axis};
use crate::{Atom, Builder, Emit, Error, List, Primitive, Reduction, Result, Type};

/// The tangents of an equation's results, given those of its operands, of which some are not zero.
/// Whatever it emits that reads a tangent is linear in it.
pub(super) fn tangents(
    b: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    results: &[Atom],
    tangents: &[Option<Atom>],
) -> Result<List<Option<Atom>>> {
    use Primitive::*;
    if let Some(half) = rounded_type(b, primitive, results) {
        let mut widen =
            |atom: &Atom| if b.dtype(atom) == half { b.convert(atom, DType::F32) } else { Ok(*atom) };
        let (operands, result) =
            (operands.iter().map(&mut widen).collect::<Result<List<_>>>()?, widen(&results[0])?);
        let tangents =
            tangents.iter().map(|t| t.as_ref().map(&mut widen).transpose()).collect::<Result<List<_>>>()?;
        let wide = self::tangents(b, primitive, &operands, &[result], &tangents)?[0];
        return Ok([wide.map(|t| b.convert(&t, half)).transpose()?].into());
    }
    let tangent = match (primitive, tangents) {
        (&Map(op), _) => return Ok([elementwise::tangent(b, op, operands, results[0], tangents)?].into()),
        (StopGradient | Argsort(_) | Reduce { reduction: Reduction::ArgMin | Reduction::ArgMax, .. }, _) => {
            return Ok([None].into());
        }
        (Foreign(foreign), _) => {
            return Err(Error::NoDerivative {
                name: foreign.name.clone(),
                why: "it is a foreign kernel with no custom rule".into(),
            });
        }
        (Pop(frame), &[Some(stack)]) => {
            let kept = frame.iter().filter(|ty| ty.is_differentiable()).cloned().collect();
            let has_tangent: Vec<_> =
                results.iter().map(|result| b.type_of(result).is_differentiable()).collect();
            return Ok(spread(b.apply(Pop(kept), &[stack])?, &has_tangent).into());
        }
        (Dot { .. } | Conv(_), &[tx, ty]) => {
            let left = tx.map(|t| b.one(primitive.clone(), &[&t, &operands[1]])).transpose()?;
            let right = ty.map(|t| b.one(primitive.clone(), &[&operands[0], &t])).transpose()?;
            return Ok([sum(b, left, right)?].into());
        }
        (&Matrix(op), _) => matrices::tangent(b, op, operands, results[0], tangents)?,
        (Reduce { axes, .. }, _) if axes.iter().any(|&axis| b.shape(&operands[0])[axis] == 0) => {
            return Ok([None].into());
        }
        (Reduce { reduction: Reduction::Fold(Monoid::Product), axes }, &[Some(t)]) => {
            product(b, operands[0], t, axes)?
        }
        (Reduce { reduction: Reduction::Fold(Monoid::Min | Monoid::Max), axes }, &[Some(t)]) => {
            extreme(b, operands[0], results[0], t, axes)?
        }
        (Reduce { reduction: Reduction::FirstMax, axes }, &[Some(t)]) => first_max(b, operands[0], t, axes)?,
        (&Cumulative { monoid: Monoid::Product, axis }, &[Some(t)]) => {
            running_product(b, operands[0], t, axis)?
        }
        (&Cumulative { monoid: monoid @ (Monoid::Min | Monoid::Max), axis }, &[Some(t)]) => {
            running_extreme(b, monoid, operands[0], t, axis)?
        }
        (&Sort(axis), &[Some(t)]) => {
            let order = b.one(Argsort(axis), &[&operands[0]])?;
            take_along_axis(b, &t, &order, axis, Bounds::Clamp)?
        }
        (&Scatter { axis, bounds, combine: Some(monoid) }, &[tx, tu, ..]) if monoid != Monoid::Sum => {
            let cells = Cells { axis, bounds, indices: &operands[2..] };
            let (x, updates) = ((operands[0], tx), (operands[1], tu));
            if monoid == Monoid::Product {
                scattered_product(b, cells, x, updates)?
            } else {
                scattered_extreme(b, cells, x, updates, results[0])?
            }
        }
        _ => linear(b, primitive, operands, tangents)?,
    };
    Ok([Some(tangent)].into())
}

/// The result's type, if it is a half and the primitive's rule has several steps. Those are done in `f32`.
fn rounded_type(b: &Builder, primitive: &Primitive, results: &[Atom]) -> Option<DType> {
    use Primitive::*;
    let has_steps = match *primitive {
        Map(op) => !matches!(op, Op::Add | Op::Sub | Op::Neg | Op::Select | Op::Convert(_) | Op::Bitcast(_)),
        Reduce { reduction: Reduction::Fold(monoid), .. } | Cumulative { monoid, .. } => {
            monoid != Monoid::Sum
        }
        Scatter { combine, .. } => combine.is_some_and(|monoid| monoid != Monoid::Sum),
        _ => false,
    };
    has_steps.then(|| b.dtype(&results[0])).filter(|dtype| dtype.is_half())
}

/// A linear primitive is its own derivative.
fn linear(
    b: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    tangents: &[Option<Atom>],
) -> Result<Atom> {
    let mut arguments = List::new();
    for (&operand, &tangent) in operands.iter().zip(tangents) {
        let ty = b.type_of(&operand);
        match tangent {
            Some(tangent) => arguments.push(tangent),
            None if ty.is_differentiable() => arguments.push(b.zeros(&ty)?),
            None if *primitive == Primitive::Push => {}
            None => arguments.push(operand),
        }
    }
    Ok(b.apply(primitive.clone(), &arguments)?[0])
}

/// Adds two derivatives of one type, either of which may be zero.
pub(super) fn sum(b: &mut Builder, x: Option<Atom>, y: Option<Atom>) -> Result<Option<Atom>> {
    let Some((x, y)) = x.zip(y) else { return Ok(x.or(y)) };
    let add = if b.type_of(&x) == Type::Stack { Primitive::AddStacks } else { Primitive::Map(Op::Add) };
    b.one(add, &[&x, &y]).map(Some)
}

/// Weighs each element by the product of the others, found without a division so that zeros are safe.
fn product(b: &mut Builder, x: Atom, t: Atom, axes: &[usize]) -> Result<Atom> {
    let shape = b.shape(&x);
    let kept = other_axes("reduce", axes, shape.rank())?;
    let order = [&kept, axes].concat();
    let x = b.transpose(&x, &order)?;
    let (ordered, last) = (b.shape(&x), kept.len());
    let (cells, len) = (&ordered[..last], ordered[last..].iter().product());
    let fibers = b.reshape(&x, &[cells, &[len]].concat())?;
    let before = |b: &mut Builder, x: &Atom| {
        let parts =
            [b.full(Scalar::one(b.dtype(x)), &[cells, &[1]].concat())?, b.narrow(x, last, 0, len - 1)?];
        let shifted = b.concat(&parts, last)?;
        b.one(Primitive::Cumulative { monoid: Monoid::Product, axis: last }, &[&shifted])
    };
    let mirrored = flip(b, &fibers, &[last])?;
    let (prefix, mirrored) = (before(b, &fibers)?, before(b, &mirrored)?);
    let suffix = flip(b, &mirrored, &[last])?;
    let others = b.map(Op::Mul, &[&prefix, &suffix])?;
    let others = b.reshape(&others, &ordered)?;
    let others = b.transpose(&others, &inverse(&order))?;
    let weighed = b.map(Op::StrongMul, &[&t, &others])?;
    b.sum(&weighed, axes)
}

/// The mean of the tangents of the elements that equal the result.
fn extreme(b: &mut Builder, x: Atom, result: Atom, t: Atom, axes: &[usize]) -> Result<Atom> {
    let result = expand_dims(b, &result, axes)?;
    let wins = b.map(Op::Eq, &[&x, &result])?;
    let (ones, theirs) = (b.convert(&wins, b.dtype(&x))?, b.masked(&wins, &t)?);
    let (count, total) = (b.sum(&ones, axes)?, b.sum(&theirs, axes)?);
    b.map(Op::StrongDiv, &[&total, &count])
}

fn first_max(b: &mut Builder, x: Atom, t: Atom, axes: &[usize]) -> Result<Atom> {
    let shape = b.shape(&x);
    let fiber: Axes =
        (0..shape.rank()).map(|axis| if axes.contains(&axis) { shape[axis] } else { 1 }).collect();
    let len = fiber.iter().product();
    let winner = b.reduce(Reduction::ArgMax, &x, axes)?;
    let winner = b.convert(&winner, index_dtype(len))?;
    let (winner, positions) = (expand_dims(b, &winner, axes)?, b.iota(index_dtype(len), len, 0, 1)?);
    let positions = b.reshape(&positions, &fiber)?;
    let wins = b.map(Op::Eq, &[&positions, &winner])?;
    let theirs = b.masked(&wins, &t)?;
    b.sum(&theirs, axes)
}

/// A scan with the product rule.
fn running_product(b: &mut Builder, x: Atom, t: Atom, axis: usize) -> Result<Atom> {
    let mut combine = |b: &mut Builder, p: Vec<Atom>, q: Vec<Atom>| {
        b.formula(|f| {
            let [x, tx, y, ty] = [p[0], p[1], q[0], q[1]].map(|atom| f.term(atom));
            vec![(x * y).atom, (tx.times(y) + ty.times(x)).atom]
        })
    };
    Ok(associative_scan(b, &[x, t], axis, &mut combine)?[1])
}

/// A scan of each prefix's extreme, with the number of elements that equal it and their tangents' sum.
fn running_extreme(b: &mut Builder, monoid: Monoid, x: Atom, t: Atom, axis: usize) -> Result<Atom> {
    let mut combine = |b: &mut Builder, p: Vec<Atom>, q: Vec<Atom>| {
        b.formula(|f| {
            let (x, y) = (f.term(p[0]), f.term(q[0]));
            let best = x.zip(monoid.op(), y);
            let (left, right) = (x.equals(best), y.equals(best));
            let winners = |i: usize| (left.select(f.term(p[i]), 0.0) + right.select(f.term(q[i]), 0.0)).atom;
            vec![best.atom, winners(1), winners(2)]
        })
    };
    let ones = b.full(Scalar::one(b.dtype(&x)), &b.shape(&x))?;
    let scanned = associative_scan(b, &[x, t, ones], axis, &mut combine)?;
    b.map(Op::StrongDiv, &[&scanned[1], &scanned[2]])
}

/// The cells that a scatter reaches.
#[derive(Clone, Copy)]
struct Cells<'a> {
    axis: usize,
    bounds: Bounds,
    indices: &'a [Atom],
}

impl Cells<'_> {
    fn read(self, b: &mut Builder, x: Atom) -> Result<Atom> {
        b.gather(&x, self.axis, self.indices, self.bounds)
    }

    fn combine(self, b: &mut Builder, monoid: Monoid, x: Atom, updates: Atom) -> Result<Atom> {
        b.scatter(x, &updates, self.axis, self.indices, self.bounds, Some(monoid))
    }

    /// Combines the updates of each cell of an array like `x`, from the identity.
    fn fold(self, b: &mut Builder, monoid: Monoid, x: Atom, updates: Atom) -> Result<Atom> {
        let identity = b.full(monoid.identity(b.dtype(&updates)), &b.shape(&x))?;
        self.combine(b, monoid, identity, updates)
    }
}

/// A value and its tangent.
type Pair = (Atom, Option<Atom>);

fn scattered_extreme(
    b: &mut Builder,
    cells: Cells<'_>,
    x: Pair,
    updates: Pair,
    result: Atom,
) -> Result<Atom> {
    let winners = |b: &mut Builder, (value, tangent): Pair, best: Atom| {
        let wins = b.map(Op::Eq, &[&value, &best])?;
        let theirs = match tangent {
            Some(t) => b.masked(&wins, &t)?,
            None => b.zeros(&b.type_of(&value))?,
        };
        Ok::<_, Error>((b.convert(&wins, b.dtype(&value))?, theirs))
    };
    let reached = cells.read(b, result)?;
    let (old, new) = (winners(b, x, result)?, winners(b, updates, reached)?);
    let (count, total) =
        (cells.combine(b, Monoid::Sum, old.0, new.0)?, cells.combine(b, Monoid::Sum, old.1, new.1)?);
    b.map(Op::StrongDiv, &[&total, &count])
}

/// Weighs each update by the product of its cell's other factors. Zeros are counted apart, which keeps
/// the first and second derivatives exact.
fn scattered_product(b: &mut Builder, cells: Cells<'_>, (x, tx): Pair, (updates, tu): Pair) -> Result<Atom> {
    let factor = cells.fold(b, Monoid::Product, x, updates)?;
    let from_x = tx.map(|t| b.map(Op::StrongMul, &[&t, &factor])).transpose()?;
    let Some(tu) = tu else { return from_x.map_or_else(|| b.zeros(&b.type_of(&x)), Ok) };
    let [is_zero, nonzero, zero, tally] = b.formula(|f| {
        let u = f.term(updates);
        let is_zero = u.equals(0.0);
        [
            is_zero,
            is_zero.select(u.number(1.0), u),
            is_zero.select(u, 0.0),
            is_zero.map(Op::Convert(DType::I32)),
        ]
        .map(|term| term.atom)
    })?;
    let mut of_cell =
        |monoid, updates| cells.fold(b, monoid, x, updates).and_then(|folded| cells.read(b, folded));
    let per_cell = [
        of_cell(Monoid::Product, updates)?,
        of_cell(Monoid::Product, nonzero)?,
        of_cell(Monoid::Sum, zero)?,
        of_cell(Monoid::Sum, tally)?,
    ];
    let weighed = b.formula(|f| {
        let [all, nonzeros, zeros, count] = per_cell.map(|atom| f.term(atom));
        let other_zeros =
            count.equals(1.0).select(all.number(1.0), count.equals(2.0).select(zeros - f.term(zero), 0.0));
        f.term(tu).times(f.term(is_zero).select(nonzeros * other_zeros, all / f.term(nonzero))).atom
    })?;
    let change = cells.fold(b, Monoid::Sum, x, weighed)?;
    let from_updates = b.map(Op::StrongMul, &[&change, &x])?;
    from_x.map_or(Ok(from_updates), |from_x| b.map(Op::Add, &[&from_x, &from_updates]))
}
