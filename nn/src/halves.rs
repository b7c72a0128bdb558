//! State that is stored as `f16` or `bf16`, and changes by less than that can hold.
//!
//! Beside such a tensor is an `f32` copy, in a field named [`COPY`], which gathers the small changes. An element
//! of the copy counts only while it still rounds to the tensor's. So whoever sets or loads the tensor wins, a
//! copy can start as zeros, and a file may do without it.

use abaca_autograd::{AnyTensor, DType, Op, Result, Tensor};

/// The last part of a copy's name.
pub(crate) const COPY: &str = "f32_copy";

/// The copy that a new tensor of this type needs, if any. It takes no memory yet.
pub(crate) fn new_copy(dtype: DType, shape: &[usize]) -> Option<Tensor<f32>> {
    dtype.is_half().then(|| Tensor::zeros(shape))
}

/// A tensor as exactly as it is known: in `f32` if it is of halves.
pub(crate) fn refined(tensor: &AnyTensor, copy: Option<&Tensor<f32>>) -> Result<AnyTensor> {
    let wide = tensor.convert(working_type(tensor.dtype()))?;
    let Some(copy) = copy.filter(|_| tensor.dtype().is_half()) else { return Ok(wide) };
    let is_current = copy.as_any().convert(tensor.dtype())?.into_zip(Op::Eq, tensor)?.typed::<bool>()?;
    let wide = wide.typed::<f32>()?;
    let exact = is_current.select(copy, &wide)?;
    if !wide.is_tracked() {
        return Ok(exact.into_any());
    }
    // A derivative through an update follows the tensor, not its copy.
    Ok((exact.stop_gradient() + wide.is_finite().select(&wide - wide.stop_gradient(), 0.0)?).into_any())
}

/// [`Float::Working`](abaca_autograd::Float::Working), for a type that is known at run time.
pub(crate) fn working_type(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}
