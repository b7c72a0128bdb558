//! The primitives whose kernels are planned. Recent plans are remembered.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use abaca_kernels::{Cumulative, Dot, Gather, Kernel, Matrices, Operand, Reduce, Scatter, Sort, launch};
use abaca_program::{List, Primitive, Reduction, Type};
use abaca_scalar::{DType, Monoid};
use rustc_hash::FxBuildHasher;

use crate::SharedLayout;
use crate::{Array, Error, Result};
use abaca_storage::Cache;

struct Planned {
    kernel: Box<dyn Kernel>,
    result: (DType, SharedLayout),
}

static PLANS: Cache<(Primitive, List<Operand>), Planned> = Cache::new(16 << 20);

/// About what a plan and its key take. No kernel's plan grows with its operands.
const PLAN_BYTES: usize = 4096;

pub(crate) fn free_kernels() {
    PLANS.clear();
}

/// Reduces, scans, sorts, multiplies or gathers into a new array. It checks the operands' types.
#[inline]
pub(super) fn compute(primitive: &Primitive, operands: &[&Array]) -> Result<Array> {
    let planned = planned(primitive, operands)?;
    let ((dtype, layout), inputs) = (planned.result.clone(), buffers(operands)?);
    Array::written(dtype, layout, |target| launch(&*planned.kernel, &inputs, &mut [target.2]))
}

/// Scatters in place if nothing else holds `x`, and otherwise into a copy.
pub(super) fn scatter(primitive: &Primitive, x: Array, operands: &[&Array]) -> Result<Array> {
    let mut result = if x.is_reusable() { x } else { x.copied()? };
    let planned =
        planned(primitive, &[&result].into_iter().chain(operands.iter().copied()).collect::<List<_>>())?;
    launch(&*planned.kernel, &buffers(operands)?, &mut [result.fresh().2])?;
    Ok(result)
}

#[inline]
fn buffers<'a>(inputs: &[&'a Array]) -> Result<List<&'a [u8]>> {
    let mut buffers = List::new();
    for input in inputs {
        buffers.push(input.bytes()?);
    }
    Ok(buffers)
}

fn planned(primitive: &Primitive, operands: &[&Array]) -> Result<Arc<Planned>> {
    let mut hasher = FxBuildHasher.build_hasher();
    primitive.hash(&mut hasher);
    for (dtype, layout) in operands.iter().map(|operand| (operand.dtype(), operand.layout())) {
        dtype.hash(&mut hasher);
        layout.shape().iter().zip(layout.strides()).for_each(|axis| axis.hash(&mut hasher));
        layout.offset().hash(&mut hasher);
    }
    let hash = hasher.finish();
    let fits = |(old, olds): &(Primitive, List<Operand>)| {
        let is_alike =
            |(old, new): (&Operand, &&Array)| old.dtype == new.dtype() && old.layout == *new.layout();
        old == primitive && olds.len() == operands.len() && olds.iter().zip(operands).all(is_alike)
    };
    if let Some(planned) = PLANS.find(hash, fits) {
        return Ok(planned);
    }
    let operands: List<_> = operands.iter().map(|operand| operand.operand()).collect();
    let kernel = plan(primitive, &operands)?;
    let result = (kernel.outputs()[0].dtype, kernel.outputs()[0].layout.clone().into());
    let planned = Arc::new(Planned { kernel, result });
    PLANS.insert(hash, (primitive.clone(), operands), planned.clone(), PLAN_BYTES);
    Ok(planned)
}

fn plan(primitive: &Primitive, operands: &[Operand]) -> Result<Box<dyn Kernel>> {
    let no_kernel = || Error::invalid(primitive.name(), "it has no kernel");
    let types = operands
        .iter()
        .map(|operand| Type::array(operand.dtype, operand.shape()))
        .collect::<Result<List<_>, _>>()?;
    let Some(Type::Array(ty)) = primitive.infer(&types)?.pop() else { return Err(no_kernel()) };
    let output = Operand::contiguous(ty.dtype, ty.shape);
    Ok(match (primitive, operands) {
        (Primitive::Reduce { reduction, axes }, [x]) => {
            Box::new(Reduce::new(kernel_reduction(*reduction), x.clone(), axes, output)?)
        }
        (&Primitive::Cumulative { monoid, axis }, [x]) => {
            Box::new(Cumulative::new(monoid, x.clone(), axis, output)?)
        }
        (&Primitive::Sort(axis), [x]) => Box::new(Sort::values(x.clone(), axis, output)?),
        (&Primitive::Argsort(axis), keys) => Box::new(Sort::positions(keys, axis, output)?),
        (&Primitive::Dot { batch, inner }, [x, y]) => {
            Box::new(Dot::new(x.clone(), y.clone(), output, batch, inner)?)
        }
        (&Primitive::Matrix(op), _) => Box::new(Matrices::new(op, operands)?),
        (&Primitive::Gather { axis, bounds }, [x, indices @ ..]) => {
            Box::new(Gather::new(x.clone(), indices, axis, bounds, output)?)
        }
        (&Primitive::Scatter { axis, bounds, combine }, [x, updates, indices @ ..]) => {
            Box::new(Scatter::new(updates.clone(), indices, axis, bounds, combine, x.clone())?)
        }
        _ => return Err(no_kernel()),
    })
}

pub(super) fn kernel_reduction(reduction: Reduction) -> abaca_kernels::Reduction {
    match reduction {
        Reduction::Fold(monoid) => monoid.into(),
        Reduction::FirstMax => Monoid::Max.into(),
        Reduction::ArgMin => abaca_kernels::Reduction::ArgMin,
        Reduction::ArgMax => abaca_kernels::Reduction::ArgMax,
    }
}
