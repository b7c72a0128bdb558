//! Fourier transforms, with NumPy's signs and scales. Any length costs `n log n`, and a sequence has the same bits alone and in
//! a batch.

use abaca_program::complex::fourier;

use super::{Complex, Results, example, lowered};
use crate::{AnyTensor, AxisList, Float, Result, Tensor};

/// The axes, and the same as a function's parameters.
fn listed<Form>(operation: &str, x: &AnyTensor, axes: impl AxisList<Form>) -> Result<(Vec<usize>, Vec<u64>)> {
    let axes = axes.listed();
    x.axes(operation, axes.as_ref())?;
    axes.as_ref().iter().map(|&axis| x.axis(operation, axis).map(|axis| (axis, axis as u64))).collect()
}

impl<T: Float> Complex<T> {
    /// The discrete Fourier transform along each of some axes: `y[k] = Σ x[j] e^(-2πi jk / n)`.
    ///
    #[doc = example!(z.fft(0)?.get(1)?, (z.get(0)? - z.get(1)?))]
    ///
    /// # Errors
    /// If an axis is missing, repeated or empty.
    #[doc(alias("fft2", "fftn"))]
    pub fn fft<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        let (axes, key) = listed("fft", &self.re.any, axes)?;
        Ok(self.lowered("fft", &key, &|c, z| Ok(vec![fourier::fft(c, z[0], &axes, false)?]))?.complex())
    }

    /// The inverse of [`fft`](Self::fft), which divides by the lengths.
    ///
    #[doc = example!(z.fft([0, 1])?.ifft([0, 1])?, &z)]
    ///
    /// # Errors
    /// As for `fft`.
    #[doc(alias("ifft2", "ifftn"))]
    pub fn ifft<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        let (axes, key) = listed("ifft", &self.re.any, axes)?;
        Ok(self.lowered("ifft", &key, &|c, z| Ok(vec![fourier::fft(c, z[0], &axes, true)?]))?.complex())
    }

    /// The inverse of [`Tensor::rfft`], for a last axis that had `len` elements.
    ///
    #[doc = example!(z.real().rfft([0, 1])?.irfft([0, 1], 2)?, z.real())]
    ///
    /// # Errors
    /// As for [`fft`](Self::fft), or if the last of the axes does not have `len / 2 + 1` elements.
    #[doc(alias("irfft2", "irfftn"))]
    pub fn irfft<Form>(&self, axes: impl AxisList<Form>, len: usize) -> Result<Tensor<T>> {
        let (axes, mut key) = listed("irfft", &self.re.any, axes)?;
        key.push(len as u64);
        Ok(self.lowered("irfft", &key, &|c, z| Ok(vec![fourier::irfft(c, z[0], &axes, len)?.into()]))?.real())
    }
}

impl<T: Float> Tensor<T> {
    /// [`Complex::fft`] of real numbers. The last of the axes keeps its first `n / 2 + 1` terms, whose conjugates the others are.
    ///
    /// ```
    /// let spectrum = abaca_autograd::Tensor::from([1.0, 2.0, 3.0, 4.0]).rfft(0)?;
    /// assert_eq!(spectrum.to_vec()?, [[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no axis, or one is missing, repeated or empty.
    #[doc(alias("rfft2", "rfftn"))]
    pub fn rfft<Form>(&self, axes: impl AxisList<Form>) -> Result<Complex<T>> {
        let (axes, key) = listed("rfft", &self.any, axes)?;
        let parts =
            lowered("rfft", &key, &[(&self.any, None)], &|c, x| Ok(vec![fourier::rfft(c, x[0].re, &axes)?]))?;
        Ok(Results(parts.into_iter()).complex())
    }

    /// The frequency of each term of a transform of `len` samples that are `spacing` apart. A real transform has the magnitudes
    /// of the first `len / 2 + 1`.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::<f32>::fftfreq(4, 0.25)?.to_vec()?, [0.0, 1.0, -2.0, -1.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If memory runs out.
    #[doc(alias = "rfftfreq")]
    pub fn fftfreq(len: usize, spacing: f64) -> Result<Self> {
        let terms = Tensor::<f64>::arange(len)?;
        let signed = terms.less(len as f64 / 2.0)?.select(&terms, &terms - len as f64)?;
        Ok((signed / (Tensor::scalar(spacing) * len as f64)).astype())
    }
}
