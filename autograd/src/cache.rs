//! What eager code and compiled functions keep for reuse.

pub(crate) use abaca_runtime::compiler::EQUATION_BYTES;
pub(crate) use abaca_storage::Cache;

/// Frees what Abaca keeps for reuse: spare buffers, and the plans of eager code and of compiled functions
/// on every thread. Later calls make again what they need.
///
/// ```
/// use abaca_autograd::{Tensor, compile, free_memory};
///
/// let double = compile(|x: &Tensor<f32>| Ok(x + x));
/// double.call(Tensor::ones([3]))?;
/// free_memory();
/// double.call(Tensor::ones([3]))?;
/// assert_eq!(double.misses(), 2);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub fn free_memory() {
    crate::transform::free_plans();
    crate::trace::free_caches();
    crate::tensor::free_calls();
    abaca_runtime::free_plans();
    abaca_storage::pool::empty();
}
