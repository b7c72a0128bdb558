//! JAX's layout, reduction and product primitives.

use abaca_program::lower::{self, DotAxes};
use abaca_program::{Atom, Builder, Emit, Primitive, Reduction, Result, ensure};
use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::{Axes, Bounds, Run};

use crate::bind::{Bind, Lowered};
use crate::custom::log_add_exp;
use crate::elementwise::total_order;

/// Whether each element is its position along an axis.
fn counts_along(b: &Builder, mut x: Atom, axis: usize) -> bool {
    let shape = b.shape(&x);
    let is_line = |line: &[usize]| {
        line.len() == shape.rank()
            && line.get(axis) == Some(&line.iter().product())
            && line[axis] == shape[axis]
    };
    let mut has_been_line = false;
    while let Some(made) = b.producer(x) {
        has_been_line |= is_line(&b.shape(&x));
        match made.primitive {
            Primitive::Iota { .. } => return has_been_line,
            Primitive::Broadcast(_) if !has_been_line => x = made.operands[0],
            Primitive::Reshape(_) if has_been_line => x = made.operands[0],
            _ => break,
        }
    }
    false
}

impl Bind<'_> {
    pub(crate) fn array(&self, b: &mut Builder) -> Lowered {
        let axis = |key| self.get(key)?.number::<usize>();
        let result = match (self.name, self.operands) {
            ("iota", []) => {
                let (ty, axis) = (self.result()?, axis("dimension")?);
                let line =
                    b.iota(ty.dtype, ty.shape.get(axis).copied().unwrap_or(0), axis, ty.shape.rank())?;
                b.broadcast(&line, &ty.shape)?
            }
            // Any elements will do, and zeros cost nothing.
            ("empty" | "empty2", []) => b.zeros(&self.result()?.clone().into())?,
            ("broadcast_in_dim", [x]) => {
                let axes =
                    self.optional("broadcast_dimensions").map_or(Ok(Axes::new()), |axes| axes.axes())?;
                lower::broadcast_in_dim(b, x, &self.result()?.shape, &axes)?
            }
            ("reshape", [x]) => {
                let ordered =
                    self.optional("dimensions").map_or(Ok(*x), |order| b.transpose(x, &order.axes()?))?;
                b.reshape(&ordered, &self.result()?.shape)?
            }
            ("squeeze" | "expand_dims", [x]) => {
                self.ignore(&["dimensions"]);
                b.reshape(x, &self.result()?.shape)?
            }
            ("transpose", [x]) => b.transpose(x, &self.get("permutation")?.axes()?)?,
            ("rev", [x]) => lower::flip(b, x, &self.get("dimensions")?.axes()?)?,
            ("slice", [x]) => b.slice(x, &self.runs()?)?,
            ("pad", [x, fill]) => lower::pad(b, x, Some(fill), &self.get("padding_config")?.paddings()?)?,
            ("tile", [x]) => lower::tile(b, x, &self.get("reps")?.axes()?)?,
            ("concatenate", parts) => b.concat(parts, axis("dimension")?)?,
            ("stack", parts) => lower::stack(b, parts, axis("axis")?)?,
            ("split", [x]) => {
                return lower::split(b, x, axis("axis")?, &self.get("sizes")?.numbers()?).map(Some);
            }
            ("unstack", [x]) => {
                let rows = lower::split(b, x, axis("axis")?, &vec![1; self.types.len()])?;
                return rows
                    .iter()
                    .zip(self.types)
                    .map(|(row, ty)| b.reshape(row, &ty.shape).map(Some))
                    .collect();
            }
            (
                "reduce_sum" | "reduce_prod" | "reduce_min" | "reduce_max" | "reduce_and" | "reduce_or"
                | "reduce_xor" | "argmin" | "argmax",
                &[x],
            ) => self.reduce(b, x)?,
            ("cumsum" | "cumprod" | "cummin" | "cummax" | "cumlogsumexp", &[x]) => self.cumulative(b, x)?,
            ("reduce", _) => {
                let ((xs, rest), mut axes) = (self.split(self.types.len())?, self.get("dimensions")?.axes()?);
                ensure!(rest.len() == xs.len(), self.name, "it needs one seed for each array");
                axes.sort_unstable();
                return self.reduce_with(b, xs, rest, &axes).map(Some);
            }
            ("dot_general", &[x, y]) => self.dot(b, x, y)?,
            // This is how JAX spells `argsort`.
            ("sort", &[key, numbers])
                if axis("num_keys")? == 1 && counts_along(b, numbers, axis("dimension")?) =>
            {
                let order = b.one(Primitive::Argsort(axis("dimension")?), &[&key])?;
                let sorted = lower::take_along_axis(b, &key, &order, axis("dimension")?, Bounds::Clamp)?;
                return Ok(Some(vec![sorted, b.convert(&order, b.dtype(&numbers))?]));
            }
            ("sort", arrays) => {
                return lower::sort(b, arrays, axis("num_keys")?, axis("dimension")?).map(Some);
            }
            ("top_k", &[x]) => {
                // Unlike a sort, it puts `-0.0` below `+0.0`.
                let (keys, along) = (total_order(b, x)?, axis("axis")?);
                let positions = lower::top_k(b, &keys, axis("k")?, along)?.1;
                let values = lower::take_along_axis(b, &x, &positions, along, Bounds::Clamp)?;
                return Ok(Some(vec![values, b.convert(&positions, self.result()?.dtype)?]));
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    fn runs(&self) -> Result<Vec<Run>> {
        let (starts, limits) = (self.get("start_indices")?.axes()?, self.get("limit_indices")?.axes()?);
        let steps =
            self.optional("strides").map_or(Ok(Axes::from_elem(1, starts.len())), |steps| steps.axes())?;
        ensure!(
            steps.iter().all(|&step| step > 0 && isize::try_from(step).is_ok()),
            self.name,
            "strides must be positive"
        );
        let run = |((&start, limit), step): ((&usize, usize), usize)| Run {
            start,
            len: limit.saturating_sub(start).div_ceil(step),
            step: step as isize,
        };
        Ok(starts.iter().zip(limits).zip(steps).map(run).collect())
    }

    fn reduce(&self, b: &mut Builder, x: Atom) -> Result<Atom> {
        let (mut axes, dtype) = (self.get("axes")?.axes()?, b.dtype(&x));
        axes.sort_unstable();
        let bitwise = |b: &mut Builder, op, seed: i64| {
            let seed = Atom::Literal(abaca_scalar::Scalar::from_i64(dtype, seed));
            Ok(lower::reduce_with(b, &[x], Some(&[seed]), &axes, &mut |b, p, q| {
                Ok(vec![b.map(op, &[&p[0], &q[0]])?])
            })?[0])
        };
        let reduction = match self.name {
            "reduce_and" if dtype != DType::Bool => return bitwise(b, Op::And, -1),
            "reduce_or" if dtype != DType::Bool => return bitwise(b, Op::Or, 0),
            "reduce_xor" => return bitwise(b, Op::Xor, 0),
            "reduce_sum" => Reduction::Fold(Monoid::Sum),
            "reduce_prod" => Reduction::Fold(Monoid::Product),
            "reduce_min" | "reduce_and" => Reduction::Fold(Monoid::Min),
            "argmin" => Reduction::ArgMin,
            "argmax" => Reduction::ArgMax,
            _ => Reduction::Fold(Monoid::Max),
        };
        let reduced = b.reduce(reduction, &x, &axes)?;
        if self.name.starts_with("arg") { b.convert(&reduced, self.result()?.dtype) } else { Ok(reduced) }
    }

    /// Reduces with the operator in the parameter `jaxpr`.
    pub(crate) fn reduce_with(
        &self,
        b: &mut Builder,
        xs: &[Atom],
        seeds: &[Atom],
        axes: &[usize],
    ) -> Result<Vec<Atom>> {
        self.ignore(&["computation", "consts"]);
        let operator = self.program("jaxpr")?;
        lower::reduce_with(b, xs, Some(seeds), axes, &mut |b, p, q| {
            lower::elementwise(b, operator, self.captured, &[p, q].concat())
        })
    }

    fn cumulative(&self, b: &mut Builder, x: Atom) -> Result<Atom> {
        let axis = self.get("axis")?.number()?;
        let mirror: &[usize] = if self.get("reverse")?.flag()? { &[axis] } else { &[] };
        let x = lower::flip(b, &x, mirror)?;
        let running = |b: &mut Builder, monoid| b.one(Primitive::Cumulative { monoid, axis }, &[&x]);
        let result = match self.name {
            "cumsum" => running(b, Monoid::Sum)?,
            "cumprod" => running(b, Monoid::Product)?,
            "cummin" => running(b, Monoid::Min)?,
            "cummax" => running(b, Monoid::Max)?,
            _ => {
                lower::associative_scan(b, &[x], axis, &mut |b, p, q| Ok(vec![log_add_exp(b, p[0], q[0])?]))?
                    [0]
            }
        };
        lower::flip(b, &result, mirror)
    }

    fn dot(&self, b: &mut Builder, x: Atom, y: Atom) -> Result<Atom> {
        let [inner, batch] = self.get("dimension_numbers")?.tuple()?;
        let ([x_inner, y_inner], [x_batch, y_batch]) = (inner.tuple()?, batch.tuple()?);
        let (x_axes, y_axes) = (
            DotAxes { batch: &x_batch.axes()?, inner: &x_inner.axes()? },
            DotAxes { batch: &y_batch.axes()?, inner: &y_inner.axes()? },
        );
        self.multiplied(b, x, y, |b, x, y| lower::dot_general(b, &x, x_axes, &y, y_axes))
    }

    /// Takes a product in the widest of the operands' types and the result's.
    pub(crate) fn multiplied(
        &self,
        b: &mut Builder,
        x: Atom,
        y: Atom,
        product: impl FnOnce(&mut Builder, Atom, Atom) -> Result<Atom>,
    ) -> Result<Atom> {
        // `Precision.HIGH` and the like only allow more rounding, but an algorithm demands it.
        if let Some(precision) = self.optional("precision").filter(|value| !value.0.contains("Precision.")) {
            return Err(self.unsupported("precision", precision.0));
        }
        let result = self.result()?.dtype;
        let widest = [b.dtype(&x), b.dtype(&y), result]
            .into_iter()
            .max_by_key(|dtype| (dtype.is_float(), dtype.size()));
        let dtype = widest.filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I64);
        let (x, y) = (b.convert(&x, dtype)?, b.convert(&y, dtype)?);
        let product = product(b, x, y)?;
        b.convert(&product, result)
    }
}
