//! Conversions to and from `ndarray`.

use ::ndarray::{Array, ArrayD, ArrayView, Dimension};
use abaca_scalar::Element;

use super::Tensor;
use crate::error::OrPanic;
use crate::{Error, Result};

/// An array in row-major order that fills its vector is adopted with no copy.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor<T> {
    fn from(array: Array<T, D>) -> Self {
        if !array.is_standard_layout() {
            return array.view().into();
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (mut elements, start) = array.into_raw_vec_and_offset();
        elements.drain(..start.unwrap_or(0));
        elements.truncate(len);
        Self::from_vec(elements, shape).or_panic()
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Tensor<T> {
    fn from(view: ArrayView<'_, T, D>) -> Self {
        Self::from_vec(view.iter().copied().collect(), view.shape()).or_panic()
    }
}

impl<T: Element> Tensor<T> {
    /// The elements as an `ndarray` array.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.into_ndarray()?, ndarray::array![[1, 2], [3, 4]].into_dyn());
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`into_vec`](Self::into_vec).
    #[doc(alias = "numpy")]
    pub fn into_ndarray(self) -> Result<ArrayD<T>> {
        let shape = self.shape().to_vec();
        ArrayD::from_shape_vec(shape, self.into_vec()?).map_err(|error| Error::invalid("into_ndarray", error))
    }
}
