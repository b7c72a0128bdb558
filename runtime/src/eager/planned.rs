//! The primitives whose kernels are planned.

use abaca_kernels::launch;
use abaca_program::{List, Primitive};

use crate::kernel::eager as planned;
use crate::{Array, Result};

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
