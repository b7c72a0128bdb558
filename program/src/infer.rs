//! The typing rule of each primitive.

use abaca_scalar::{DType, Monoid};
use abaca_shape::{Axes, Run, Shape};
use smallvec::SmallVec;

use crate::print::Listed;
use crate::{
    ArrayType, CallKind, ConvAxis, CustomRule, Error, List, Mode, Primitive, Program, Reduction, Result, Type,
};

/// A type, or the reason that there is none.
type Typing<T> = Result<T, Misfit>;

enum Misfit {
    Shapes(String),
    Types(String),
}

use Misfit::{Shapes, Types};

macro_rules! require {
    ($cause:ident: $condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err($cause(format!($($why)+)));
        }
    };
    ($($rest:tt)+) => { require!(Shapes: $($rest)+) };
}

impl Primitive {
    /// The types of the results for operands of these types.
    ///
    /// # Errors
    /// If the operands do not fit. The error gives the primitive, the rule and the operands' types.
    pub fn infer(&self, operands: &[Type]) -> Result<List<Type>> {
        let got = Listed(operands);
        results(self, operands).map_err(|misfit| match misfit {
            Shapes(why) => Error::shapes(self.name(), format_args!("{why}; got ({got})")),
            Types(why) => Error::types(self.name(), format_args!("{why}; got ({got})")),
        })
    }
}

fn results(primitive: &Primitive, operands: &[Type]) -> Typing<List<Type>> {
    use Primitive::*;
    Ok(match primitive {
        Cond(branches) => {
            let index = operands.first().and_then(Type::as_array);
            require!(
                Types: index.is_some_and(|i| i.shape.is_empty() && !i.dtype.is_float()),
                "the index must be one bool or integer"
            );
            require!(Types: !branches.is_empty(), "there must be a branch");
            let results = called("a branch", &branches[0], &operands[1..])?;
            for branch in &branches[1..] {
                returns("every branch", &called("a branch", branch, &operands[1..])?, &results)?;
            }
            results
        }
        While { condition, body, constants } => {
            let carries =
                operands.get(*constants..).ok_or_else(|| Types("there are too few operands".into()))?;
            returns(
                "the condition",
                &called("the condition", condition, operands)?,
                &[Type::scalar(DType::Bool)],
            )?;
            returns("the body", &called("the body", body, operands)?, carries)?;
            carries.into()
        }
        &Scan { ref body, length, constants, carries, .. } => {
            let (fixed, xs) = operands
                .split_at_checked(constants.saturating_add(carries))
                .ok_or_else(|| Types("there are too few operands".into()))?;
            let has_rows = |x: &Type| x.as_array().is_some_and(|x| x.shape.first() == Some(&length));
            require!(xs.iter().all(has_rows), "each scanned array must have {length} rows");
            let step: Vec<_> = fixed.iter().cloned().chain(xs.iter().filter_map(Type::row)).collect();
            let mut results = called("the body", body, &step)?;
            returns(
                "the body, as its carries,",
                &results[..carries.min(results.len())],
                &fixed[constants..],
            )?;
            for y in &mut results[carries..] {
                *y = y.stacked(length).map_err(|error| Shapes(error.to_string()))?;
            }
            results
        }
        Call { body, kind } => {
            let results = called("the body", body, operands)?;
            if let CallKind::Custom(rule) = kind {
                custom_rule(rule, operands, &results)?;
            }
            if let CallKind::Solve(solve) = kind {
                let others = [
                    called("the operator", &solve.operator, operands)?,
                    called("the other solver", &solve.other, operands)?,
                ];
                let is_float = |ty: &Type| ty.as_array().is_some_and(|array| array.dtype.is_float());
                let fits = operands.ends_with(&results)
                    && results.iter().all(is_float)
                    && others.iter().all(|other| *other == results);
                require!(Types: fits, "a solver and its operator must give floats of the right side's types");
            }
            results
        }
        Foreign(foreign) => {
            let fits = operands.iter().map(Type::as_array).eq(foreign.operands.iter().map(Some));
            require!(Types: fits, "the kernel takes ({})", Listed(&foreign.operands));
            foreign.results.iter().cloned().map(Type::Array).collect()
        }
        StopGradient if operands.len() == 1 => operands.into(),
        EmptyStack if operands.is_empty() => [Type::Stack].into(),
        Push if operands.first() == Some(&Type::Stack) => [Type::Stack].into(),
        Pop(frame) if operands == [Type::Stack] => [Type::Stack].iter().chain(&**frame).cloned().collect(),
        AddStacks if operands == [Type::Stack, Type::Stack] => [Type::Stack].into(),
        _ => {
            let arrays: Option<SmallVec<[_; 4]>> = operands.iter().map(Type::as_array).collect();
            let (dtype, extents) = array_result(
                primitive,
                &arrays.ok_or_else(|| Types("it does not take these operands".into()))?,
            )?;
            [Type::array(dtype, &extents).map_err(|error| Shapes(error.to_string()))?].into()
        }
    })
}

fn called(what: &str, program: &Program, operands: &[Type]) -> Typing<List<Type>> {
    let inputs = program.inputs().iter().map(|input| &program.types()[input.index()]);
    require!(Types: inputs.eq(operands), "{what} takes ({})", Listed(&program.input_types()));
    Ok(program.output_types().into())
}

fn returns(what: &str, found: &[Type], wanted: &[Type]) -> Typing<()> {
    require!(Types: found == wanted, "{what} must return ({}), not ({})", Listed(wanted), Listed(found));
    Ok(())
}

fn custom_rule(rule: &CustomRule, operands: &[Type], results: &[Type]) -> Typing<()> {
    let covered = operands.get(rule.constants..).ok_or_else(|| Types("there are too few operands".into()))?;
    let floats =
        |types: &[Type]| types.iter().filter(|ty| ty.is_differentiable()).cloned().collect::<Vec<_>>();
    let (from, to) = if rule.mode == Mode::Forward { (covered, results) } else { (results, covered) };
    let what = format!("the derivative rule of `{}`", rule.name);
    returns(&what, &called(&what, &rule.program, &[operands, results, &floats(from)].concat())?, &floats(to))
}

fn array_result(primitive: &Primitive, operands: &[&ArrayType]) -> Typing<(DType, Axes)> {
    use Primitive::*;
    Ok(match (primitive, operands) {
        (Map(op), _) => {
            let dtypes: SmallVec<[_; 3]> = operands.iter().map(|x| x.dtype).collect();
            (
                op.result(&dtypes).ok_or_else(|| Types("it does not take these element types".into()))?,
                common_shape(operands)?,
            )
        }
        (&Iota { dtype, len }, []) => {
            require!(Types: dtype != DType::Bool, "it counts in numbers");
            (dtype, [len].into())
        }
        (Broadcast(shape), [x]) => {
            let stretches = x.shape.rank() == shape.rank()
                && x.shape.iter().zip(&**shape).all(|(&n, &to)| n == 1 || n == to);
            require!(x.shape.is_empty() || stretches, "the operand does not stretch to {shape}");
            (x.dtype, shape[..].into())
        }
        (Transpose(axes), [x]) => {
            let permutes = axes.len() == x.shape.rank() && (0..axes.len()).all(|axis| axes.contains(&axis));
            require!(permutes, "{axes:?} is not a permutation of the axes");
            (x.dtype, axes.iter().map(|&axis| x.shape[axis]).collect())
        }
        (Reshape(shape), [x]) => {
            require!(shape.count() == x.shape.count(), "shape {shape} has another number of elements");
            (x.dtype, shape[..].into())
        }
        (Slice(runs), [x]) => {
            require!(runs.len() == x.shape.rank(), "there must be one run for each axis");
            for (axis, (&Run { start, len, step }, &extent)) in runs.iter().zip(&*x.shape).enumerate() {
                let inside = len == 0
                    || (start < extent
                        && len <= extent
                        && (0..extent as i128).contains(&(start as i128 + (len as i128 - 1) * step as i128)));
                require!(
                    step != 0 && inside,
                    "{len} positions from {start} by {step} do not fit axis {axis}"
                );
            }
            (x.dtype, runs.iter().map(|run| run.len).collect())
        }
        (&Windows { axis, size, step, dilation }, [x]) => {
            let mut shape = Axes::from_slice(&x.shape);
            shape[axis] = window_count(extent(x, axis)?, size, step, dilation)?;
            shape.insert(axis + 1, size);
            (x.dtype, shape)
        }
        (&Concat(axis), [first, rest @ ..]) => {
            extent(first, axis)?;
            let mut shape = Axes::from_slice(&first.shape);
            for x in rest {
                let agrees = x.shape.rank() == shape.len()
                    && (0..shape.len()).all(|a| a == axis || x.shape[a] == shape[a]);
                require!(Types: x.dtype == first.dtype, "the operands must have one element type");
                require!(agrees, "operands may differ only along axis {axis}");
                shape[axis] = shape[axis].saturating_add(x.shape[axis]);
            }
            (first.dtype, shape)
        }
        (Pad(paddings), [x, fill]) => {
            require!(
                Types: **fill == ArrayType::scalar(x.dtype),
                "the fill must be one element of the operand's type"
            );
            require!(paddings.len() == x.shape.rank(), "there must be one padding for each axis");
            (
                x.dtype,
                paddings
                    .iter()
                    .zip(&*x.shape)
                    .map(|(padding, &n)| padding.extent(n).unwrap_or(usize::MAX))
                    .collect(),
            )
        }
        (Reduce { reduction, axes }, [x]) => reduce(*reduction, axes, x)?,
        (&Cumulative { monoid, axis }, [x]) => {
            extent(x, axis)?;
            combines(monoid, x.dtype)?;
            (x.dtype, x.shape[..].into())
        }
        (&Sort(axis), [x]) => {
            extent(x, axis)?;
            (x.dtype, x.shape[..].into())
        }
        (&Argsort(axis), [first, rest @ ..]) => {
            extent(first, axis)?;
            require!(rest.iter().all(|key| key.shape == first.shape), "the keys must have one shape");
            (DType::I64, first.shape[..].into())
        }
        (&Dot { batch, inner }, [x, y]) => {
            multiplies(x, y)?;
            let shared = batch.saturating_add(inner);
            require!(shared <= x.shape.rank().min(y.shape.rank()), "an operand has too few axes");
            let (outer, contracted) = x.shape.split_at(x.shape.rank() - inner);
            require!(x.shape[..batch] == y.shape[..batch], "the batch axes differ");
            require!(*contracted == y.shape[batch..shared], "the inner axes differ");
            (x.dtype, outer.iter().chain(&y.shape[shared..]).copied().collect())
        }
        (Conv(axes), [x, kernel]) => (x.dtype, conv(axes, x, kernel)?),
        (Matrix(op), [a, rest @ ..]) => {
            let is_fit =
                matches!(a.dtype, DType::F32 | DType::F64) && rest.iter().all(|b| b.dtype == a.dtype);
            require!(Types: is_fit, "it takes f32 or f64");
            let shapes: SmallVec<[&[usize]; 2]> = operands.iter().map(|x| &x.shape[..]).collect();
            (a.dtype, op.result(&shapes).map_err(|why| Shapes(why.into()))?)
        }
        (&Gather { axis, .. }, [x, indices @ ..]) => (x.dtype, gathered(x, axis, indices)?),
        (&Scatter { axis, combine, .. }, [x, updates, indices @ ..]) => {
            let shape = gathered(x, axis, indices)?;
            require!(
                updates.dtype == x.dtype && *updates.shape == *shape,
                "the updates must be {}{shape:?}",
                x.dtype
            );
            combine.map_or(Ok(()), |monoid| combines(monoid, x.dtype))?;
            (x.dtype, x.shape[..].into())
        }
        _ => return Err(Types("it does not take these operands".into())),
    })
}

fn extent(x: &ArrayType, axis: usize) -> Typing<usize> {
    x.shape.get(axis).copied().ok_or_else(|| Shapes(format!("there is no axis {axis}")))
}

fn combines(monoid: Monoid, dtype: DType) -> Typing<()> {
    require!(Types: monoid.op().result(&[dtype, dtype]).is_some(), "`{}` does not take {dtype}", monoid.op());
    Ok(())
}

fn multiplies(x: &ArrayType, y: &ArrayType) -> Typing<()> {
    require!(Types: x.dtype == y.dtype && x.dtype != DType::Bool, "the operands must be numbers of one type");
    Ok(())
}

/// The shape that operands of one rank, and scalars, stretch to.
fn common_shape(operands: &[&ArrayType]) -> Typing<Axes> {
    let mut shapes = operands.iter().map(|x| &x.shape).filter(|shape: &&Shape| !shape.is_empty());
    let mut common = shapes.next().map_or_else(Axes::new, |shape| Axes::from_slice(shape));
    for shape in shapes {
        require!(shape.rank() == common.len(), "operands must have one rank, or be scalars");
        for (to, &n) in common.iter_mut().zip(&**shape) {
            require!(n == *to || n == 1 || *to == 1, "the shapes do not broadcast");
            *to = if n == 1 { *to } else { n };
        }
    }
    Ok(common)
}

fn window_count(extent: usize, size: usize, step: usize, dilation: usize) -> Typing<usize> {
    require!(size > 0 && step > 0 && dilation > 0, "a window's size, step and dilation must be positive");
    let reach = (size - 1).saturating_mul(dilation);
    Ok(extent.saturating_sub(reach).div_ceil(step))
}

fn reduce(reduction: Reduction, axes: &[usize], x: &ArrayType) -> Typing<(DType, Axes)> {
    require!(axes.is_sorted_by(|a, b| a < b), "axes {axes:?} must increase");
    let fiber = axes.iter().map(|&axis| extent(x, axis)).product::<Typing<usize>>()?;
    let dtype = match reduction {
        Reduction::Fold(monoid) => combines(monoid, x.dtype).map(|()| x.dtype)?,
        Reduction::FirstMax => x.dtype,
        Reduction::ArgMin | Reduction::ArgMax => {
            require!(fiber > 0, "there is no position in empty axes {axes:?}");
            DType::I64
        }
    };
    Ok((dtype, (0..x.shape.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape[axis]).collect()))
}

fn conv(axes: &[ConvAxis], x: &ArrayType, kernel: &ArrayType) -> Typing<Axes> {
    multiplies(x, kernel)?;
    let (space, x, kernel) = (axes.len(), &x.shape, &kernel.shape);
    require!(
        x.rank() == space + 3 && kernel.rank() == space + 3,
        "both operands must have rank {}",
        space + 3
    );
    require!(
        x[space + 1] == kernel[0] && x[space + 2] == kernel[space + 1],
        "the groups or input channels differ"
    );
    let mut shape: Axes = [x[0]].into();
    for (i, axis) in axes.iter().enumerate() {
        let padded =
            axis.padding.extent(x[i + 1]).ok_or_else(|| Shapes("the padding is too large".into()))?;
        shape.push(window_count(padded, kernel[i + 1], axis.step, axis.dilation)?);
    }
    shape.extend([kernel[0], kernel[space + 2]]);
    Ok(shape)
}

fn gathered(x: &ArrayType, axis: usize, indices: &[&ArrayType]) -> Typing<Axes> {
    require!(Types: !indices.is_empty() && indices.iter().all(|i| i.dtype.is_integer()), "it needs integer indices");
    let after = x
        .shape
        .get(axis.saturating_add(indices.len())..)
        .ok_or_else(|| Shapes("there are more indices than axes".into()))?;
    Ok(x.shape[..axis].iter().chain(&common_shape(indices)?).chain(after).copied().collect())
}
