//! Draws programs from all the primitives.

use std::sync::Arc;

use abaca_program::lower::{self, SignedPadding, Window};
use abaca_program::{
    Atom, Builder, CallKind, Emit, Padding, Primitive, Program, Reduction, Result, Type, value_and_grad,
};
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Run};
use fastrand::Rng;

/// Adds random equations, each on the last value and perhaps an earlier one that fits it.
struct Walk<'a> {
    b: &'a mut Builder,
    rng: &'a mut Rng,
    seen: Vec<Atom>,
    depth: usize,
}

impl Walk<'_> {
    fn run(&mut self, steps: usize) -> Result<()> {
        for _ in 0..steps {
            let next = self.step()?;
            self.seen.push(next);
        }
        Ok(())
    }

    /// The latest value that has the shape of `like`.
    fn latest(&self, like: &Atom) -> Atom {
        *self.seen.iter().rfind(|x| self.b.shape(x) == self.b.shape(like)).unwrap()
    }

    fn step(&mut self) -> Result<Atom> {
        let (b, rng) = (&mut *self.b, &mut *self.rng);
        let x = if rng.u8(..6) == 0 {
            rng.choice(&self.seen).copied().unwrap()
        } else {
            self.seen[self.seen.len() - 1]
        };
        let (shape, rank) = (b.shape(&x), b.shape(&x).rank());
        let fits = |y: &Atom| shape.broadcast(&b.shape(y)).is_ok_and(|both| both.count() < 200_000);
        let y = rng.choice(self.seen.iter().copied().filter(fits).collect::<Vec<_>>()).unwrap_or(x);
        let (axis, mut extents) = (rng.usize(..rank), Axes::from(&shape[..]));
        let len = shape[axis];
        match rng.u8(..if self.depth < 2 { 36 } else { 31 }) {
            0..=4 => b.map(rng.choice([Op::Add, Op::Sub, Op::Mul, Op::Max]).unwrap(), &[&x, &y]),
            5 | 6 => b.map(rng.choice([Op::Tanh, Op::Sin, Op::Neg, Op::Sigmoid]).unwrap(), &[&x]),
            7 => b.map(Op::Lt, &[&x, &y]).and_then(|mask| b.masked(&mask, &x)),
            8..=11 => {
                let axes: Axes = [axis..axis + 1, 0..axis + 1, axis..rank][rng.usize(..3)].clone().collect();
                let reduced = b.reduce(
                    Reduction::Fold(if rng.u8(..4) == 0 { Monoid::Max } else { Monoid::Sum }),
                    &x,
                    &axes,
                )?;
                axes.iter().for_each(|&axis| extents[axis] = 1);
                let kept = b.reshape(&reduced, &extents)?;
                let scaled =
                    b.map_with(Op::Div, &kept, (shape.count() / extents.iter().product::<usize>()) as f64)?;
                b.map(Op::Sub, &[&x, &scaled])
            }
            12 => {
                let mut order: Axes = (0..rank).collect();
                order.swap(axis, rng.usize(..rank));
                b.transpose(&x, &order)
            }
            13 => {
                extents.swap(axis, rng.usize(..rank));
                b.reshape(&x, &extents)
            }
            14 => b.slice_axis(
                &x,
                axis,
                [Run { start: len - 1, len, step: -1 }, Run { start: 0, len: len.div_ceil(2), step: 2 }]
                    [rng.usize(..2)],
            ),
            15 => {
                let parts = [b.narrow(&x, axis, 1, len - 1)?, b.narrow(&x, axis, 0, 1)?];
                b.concat(&parts, axis)
            }
            16 => {
                let (part, zero) =
                    (b.narrow(&x, axis, 0, len.div_ceil(3))?, Atom::Literal(Scalar::zero(b.dtype(&x))));
                let (mut paddings, interior) = (vec![Padding::default(); rank], rng.usize(..2));
                let spare = len - (len.div_ceil(3) - 1) * (interior + 1) - 1;
                paddings[axis] = Padding { low: spare / 2, high: spare - spare / 2, interior };
                b.one(Primitive::Pad(paddings.into()), &[&part, &zero])
            }
            17 if shape[rank - 1] < 200 => {
                let rows = b.iota(b.dtype(&x), shape[rank - 1], 0, 2)?;
                let columns = b.transpose(&rows, &[1, 0])?;
                let weights =
                    b.map(Op::Sub, &[&rows, &columns]).and_then(|w| b.map_with(Op::Div, &w, 1e3))?;
                b.one(Primitive::Dot { batch: 0, inner: 1 }, &[&x, &weights])
            }
            17 => b
                .one(Primitive::Cumulative { monoid: Monoid::Sum, axis }, &[&x])
                .and_then(|x| b.map(Op::Tanh, &[&x])),
            18 | 19 => {
                let index = b.iota(DType::I32, len, 0, 1)?;
                let index =
                    b.map(Op::Mul, &[&index, &index]).and_then(|i| b.map_with(Op::Rem, &i, len as u64))?;
                let gathered = b.gather(&x, axis, &[index], Bounds::Check)?;
                if rng.bool() {
                    Ok(gathered)
                } else {
                    b.scatter(x, &gathered, axis, &[index], Bounds::Check, Some(Monoid::Sum))
                }
            }
            20 => b.one(Primitive::Sort(axis), &[&x]),
            21 => {
                let mut windows = vec![Window::default(); rank];
                let (size, reduction) =
                    (rng.usize(1..6), [Reduction::FirstMax, Reduction::Fold(Monoid::Sum)][rng.usize(..2)]);
                windows[axis] = Window {
                    size,
                    padding: SignedPadding { low: size as isize - 1, ..Default::default() },
                    ..Window::default()
                };
                lower::pool(b, reduction, &x, &windows)
            }
            22 => {
                // Each element after the axis is a group of its own, and the input may get zeros between its elements.
                let (before, groups) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
                let (size, step) = (rng.usize(1..5), rng.usize(1..4));
                let images = b.reshape(&x, &[before, len, groups])?;
                let taps =
                    b.iota(b.dtype(&x), size * groups, 0, 1).and_then(|taps| b.map(Op::Cos, &[&taps]))?;
                let (kernel, spacing) = (b.reshape(&taps, &[size, 1, groups])?, rng.usize(1..=step));
                let high = ((len - 1) * (step - spacing)) as isize;
                let padding = SignedPadding { low: size as isize - 1, high, interior: spacing - 1 };
                let result = lower::conv_grouped(
                    b,
                    &images,
                    &kernel,
                    &[Window { size, step, dilation: 1, padding }],
                    groups,
                )?;
                b.reshape(&result, &shape)
            }
            23 => {
                let whole = b.map_with(Op::Mul, &x, 50.0)?;
                let whole =
                    b.convert(&whole, rng.choice([DType::I8, DType::U16, DType::I32, DType::I64]).unwrap())?;
                let op = rng.choice([Op::Mul, Op::Xor, Op::ShiftRightArithmetic, Op::Rem, Op::Max]).unwrap();
                let mixed = b.map_with(op, &whole, 3).and_then(|mixed| b.convert(&mixed, b.dtype(&x)))?;
                b.map(Op::Sin, &[&mixed]).and_then(|mixed| b.map(Op::Add, &[&x, &mixed]))
            }
            24 => {
                // A stencil's gradient: one part padded in several ways.
                let inner: Vec<_> = shape
                    .iter()
                    .map(|&len| Run { start: 0, len: len.saturating_sub(2).max(1), step: 1 })
                    .collect();
                let (part, fill) = (
                    b.slice(&x, &inner)?,
                    Atom::Literal(Scalar::from_f64(b.dtype(&x), rng.usize(..2) as f64)),
                );
                (0..3).try_fold(x, |sum, _| {
                    let padding = |(&extent, run): (&usize, &Run)| {
                        let low = rng.usize(..=extent - run.len);
                        Padding { low, high: extent - run.len - low, interior: 0 }
                    };
                    let padded = b.one(
                        Primitive::Pad(shape.iter().zip(&inner).map(padding).collect()),
                        &[&part, &fill],
                    )?;
                    b.map(Op::Add, &[&sum, &padded])
                })
            }
            25 => {
                // Indices that step evenly, and may leave the array.
                let (count, bounds) =
                    (len - rng.usize(..len.min(3)), rng.choice([Bounds::Clamp, Bounds::Drop]).unwrap());
                let mut index = || {
                    let (step, first) =
                        [(1, rng.i32(0..3)), (-1, len as i32 - 1), (0, 0)][rng.usize(..7).saturating_sub(4)];
                    let index = b
                        .iota(DType::I32, count, 0, 1)
                        .and_then(|index| b.map_with(Op::Mul, &index, step))?;
                    b.map_with(Op::Add, &index, first)
                };
                let (from, to) = (index()?, index()?);
                let updates = b.gather(&x, axis, &[from], bounds)?;
                b.scatter(x, &updates, axis, &[to], bounds, rng.bool().then_some(Monoid::Sum))
            }
            26 => {
                let other = b.map(Op::Cos, &[&x])?;
                let joined = b.concat(&[x, other], axis)?;
                b.narrow(&joined, axis, [0, len, len / 2][rng.usize(..3)], len)
            }
            27 => {
                // A product of two edges, which is made with its axes in reverse order.
                let order: Axes = (0..rank).rev().collect();
                let turned = b.transpose(&x, &order)?;
                let edges = [b.narrow(&turned, 0, 0, 1)?, b.narrow(&turned, rank - 1, 0, 1)?];
                let edges = [b.map(Op::Sin, &[&edges[0]])?, b.map(Op::Sin, &[&edges[1]])?];
                let outer =
                    b.map(Op::Mul, &[&edges[0], &edges[1]]).and_then(|outer| b.transpose(&outer, &order))?;
                b.map(Op::Add, &[&x, &outer])
            }
            28 => (0..3).try_fold(x, |sum, _| {
                // A periodic stencil.
                let rolled = (0..rng.usize(1..3)).try_fold(x, |x, _| {
                    let axis = rng.usize(..rank);
                    let (len, shift) = (shape[axis], rng.usize(..5) + 9 * usize::from(rng.u8(..9) == 0));
                    let cut = (shift + 2 * len - 2) % len;
                    let parts = [b.narrow(&x, axis, cut, len - cut)?, b.narrow(&x, axis, 0, cut)?];
                    b.concat(&parts, axis)
                })?;
                b.map(Op::Sub, &[&rolled, &sum])
            }),
            29 => {
                // Parts that are computed from their own places or from others, and joined.
                let cuts = [0, rng.usize(..=(len / 2).min(2)), len - rng.usize(..=(len / 2).min(2)), len];
                let part = |ends: &[usize]| {
                    let (first, size) = (ends[0], ends[1] - ends[0]);
                    let part = b.narrow(&x, axis, [first, first, len - size][rng.usize(..3)], size)?;
                    if rng.bool() { b.map(Op::Cos, &[&part]) } else { Ok(part) }
                };
                let parts = cuts.windows(2).map(part).collect::<Result<Vec<_>>>()?;
                b.concat(&parts, axis)
            }
            30 => {
                // Columns that are stacked, and then taken apart or summed.
                extents.push(1);
                let columns = [x, b.map(Op::Sin, &[&x])?, b.map(Op::Neg, &[&x])?];
                let columns = columns.iter().map(|x| b.reshape(x, &extents)).collect::<Result<Vec<_>>>()?;
                let stack = b.concat(&columns, rank)?;
                let stack = if rng.bool() { b.map(Op::Mul, &[&stack, &columns[1]])? } else { stack };
                let first = rng.usize(..3);
                let part = b.narrow(&stack, rank, first, rng.usize(1..=3 - first))?;
                b.sum(&part, &[rank])
            }
            kind => self.control(kind - 11, x, y),
        }
    }

    /// A program from `inputs` to values like each of those that `like` numbers.
    fn nested(&mut self, inputs: &[Type], like: &[usize]) -> Result<Arc<Program>> {
        Builder::build(inputs, |b, inputs| {
            let mut walk = Walk { b, rng: self.rng, seen: inputs.to_vec(), depth: self.depth + 1 };
            walk.run(4)?;
            Ok(like
                .iter()
                .map(|&i| if walk.rng.u8(..4) == 0 { inputs[i] } else { walk.latest(&inputs[i]) })
                .collect())
        })
    }

    fn control(&mut self, kind: u8, x: Atom, y: Atom) -> Result<Atom> {
        let (whole, other) = (self.b.type_of(&x), self.b.type_of(&y));
        let results = match kind {
            20 => {
                let body = self.nested(&[other, whole.clone(), whole], &[2, 1])?;
                let scan = Primitive::Scan {
                    body,
                    length: self.rng.usize(..4),
                    constants: 1,
                    carries: 2,
                    reverse: false,
                };
                self.b.apply(scan, &[y, x, self.latest(&x)])?
            }
            21 if self.b.shape(&x)[0] < 70 => {
                let (mut extents, carries) = (Axes::from(&self.b.shape(&x)[..]), self.rng.usize(..2));
                extents.insert(1, 1);
                let (rows, first) = (self.b.reshape(&x, &extents)?, self.b.narrow(&x, 0, 0, 1)?);
                let body = self.nested(&vec![self.b.type_of(&first); 2], &[0, 1][1 - carries..])?;
                let scan = Primitive::Scan {
                    body,
                    length: extents[0],
                    constants: 1 - carries,
                    carries,
                    reverse: self.rng.bool(),
                };
                let stacked = self.b.apply(scan, &[first, rows])?[carries];
                return self.b.reshape(&stacked, &self.b.shape(&x));
            }
            22 => {
                let arms = [
                    self.nested(&[other.clone(), whole.clone()], &[1])?,
                    self.nested(&[other, whole], &[1])?,
                ];
                let total = self.b.sum(&x, &(0..self.b.shape(&x).rank()).collect::<Axes>())?;
                let choice = self.b.map_with(Op::Lt, &total, 0.0)?;
                self.b.apply(Primitive::Cond(arms.into()), &[choice, y, x])?
            }
            23 => {
                let types = [other, whole, Type::scalar(DType::I32)];
                let step = self.nested(&types[..2], &[1])?;
                let condition =
                    Builder::build(&types, |b, inputs| Ok(vec![b.map_with(Op::Lt, &inputs[2], 2)?]))?;
                let body = Builder::build(&types, |b, inputs| {
                    Ok(vec![b.inline(&step, &inputs[..2])?[0], b.map_with(Op::Add, &inputs[2], 1)?])
                })?;
                let first = Atom::Literal(self.rng.i32(0..3).into());
                return Ok(self
                    .b
                    .apply(Primitive::While { condition, body, constants: 1 }, &[y, x, first])?[0]);
            }
            _ => {
                let body = self.nested(&[other, whole], &[1])?;
                self.b.apply(Primitive::Call { body, kind: CallKind::Checkpoint }, &[y, x])?
            }
        };
        Ok(results[self.rng.usize(..results.len())])
    }
}

pub fn program(rng: &mut Rng) -> Result<Arc<Program>> {
    let shape = loop {
        let extents: Axes = (0..rng.usize(1..5))
            .map(|_| rng.choice([1, 2, 3, 5, 16, 17, 40, 64, 130, 1001]).unwrap())
            .collect();
        if let 2..60_000 = extents.iter().product::<usize>() {
            break extents;
        }
    };
    let stretched: Axes = shape.iter().map(|&extent| if rng.bool() { 1 } else { extent }).collect();
    let dtype = rng.choice([DType::F32, DType::F32, DType::F64, DType::BF16]).unwrap();
    let is_gradient = rng.bool();
    let program =
        Builder::build(&[Type::array(dtype, &stretched)?, Type::array(dtype, &shape)?], |b, inputs| {
            let mut walk = Walk { b, rng, seen: inputs.to_vec(), depth: 0 };
            walk.run(12)?;
            let (last, middle) = (walk.seen[13], walk.seen[7]);
            let square = b.map(Op::Mul, &[&last, &last])?;
            Ok(if is_gradient {
                vec![b.sum(&square, &(0..shape.len()).collect::<Axes>())?]
            } else {
                vec![last, middle]
            })
        })?;
    if is_gradient { value_and_grad(&program, &[0, 1]) } else { Ok(program) }
}
