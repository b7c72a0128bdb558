//! PyTorch's options for the far end of an axis: `ceil_mode` and `output_padding`. Each is another padding.

use abaca_program::lower::Window;

use super::Sliding;
use crate::error::ensure;
use crate::{Element, Float, Number, Result, Tensor};

/// How many elements a window adds before and after.
fn padding(window: &Window) -> (usize, usize) {
    (window.padding.low as usize, window.padding.high as usize)
}

/// One of the last axes of a pool that rounds its number of windows up.
struct Overhang {
    extent: usize,
    padding: (usize, usize),
    /// How far the last window reaches beyond the padding.
    beyond: usize,
}

fn overhangs(operation: &str, shape: &[usize], sizes: &[usize], sliding: &Sliding) -> Result<Vec<Overhang>> {
    ensure!(shapes: sizes.len() <= shape.len(), operation, "windows of {sizes:?} have more axes than shape {shape:?}");
    let space = &shape[shape.len() - sizes.len()..];
    let overhang = |(window, &extent): (&Window, &usize)| {
        let ((low, high), reach) = (padding(window), (window.size - 1) * window.dilation + 1);
        let start = (low + extent + high).saturating_sub(reach).next_multiple_of(window.step);
        // A window that would start after the last element is left out.
        let beyond =
            if start < low + extent { (start + reach).saturating_sub(low + extent + high) } else { 0 };
        Overhang { extent, padding: (low, high), beyond: if beyond < window.step { beyond } else { 0 } }
    };
    Ok(sliding.windows(operation, space, sizes, true)?.iter().zip(space).map(overhang).collect())
}

fn padded(sliding: &Sliding, axes: &[Overhang], each: fn(&Overhang) -> (usize, usize)) -> Sliding {
    sliding.clone().padding_each_end(axes.iter().map(each).collect::<Vec<_>>())
}

fn with_overhang(axis: &Overhang) -> (usize, usize) {
    (axis.padding.0, axis.padding.1 + axis.beyond)
}

impl<T: Element> Tensor<T> {
    /// [`max_pool`](Self::max_pool) with PyTorch's `ceil_mode`: a last window may hang over the end.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// assert_eq!(Tensor::from([1, 2, 3]).max_pool_ceil([2], &Sliding::new())?, Tensor::from([2, 3]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or options do not fit.
    #[doc(alias = "ceil_mode")]
    pub fn max_pool_ceil(&self, sizes: impl AsRef<[usize]>, sliding: &Sliding) -> Result<Self> {
        let axes = overhangs("max_pool", self.shape(), sizes.as_ref(), sliding)?;
        self.max_pool(sizes, &padded(sliding, &axes, with_overhang))
    }
}

impl<T: Float> Tensor<T> {
    /// [`avg_pool`](Self::avg_pool) with PyTorch's `ceil_mode`. Padding counts as zeros, and what hangs over it does
    /// not count.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).avg_pool_ceil([2], &Sliding::new())?, Tensor::from([1.5, 3.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or options do not fit.
    #[doc(alias = "ceil_mode")]
    pub fn avg_pool_ceil(&self, sizes: impl AsRef<[usize]>, sliding: &Sliding) -> Result<Self> {
        let axes = overhangs("avg_pool", self.shape(), sizes.as_ref(), sliding)?;
        let sums = self.astype::<T::Working>().sum_pool(&sizes, &padded(sliding, &axes, with_overhang))?;
        let counted: Vec<_> = axes.iter().map(|axis| axis.padding.0 + axis.extent + axis.padding.1).collect();
        let ones = Tensor::<T::Working>::ones([]).broadcast_to(counted)?;
        Ok(sums.try_div(ones.sum_pool(sizes, &padded(sliding, &axes, |axis| (0, axis.beyond)))?)?.astype())
    }
}

impl<T: Number> Tensor<T> {
    /// [`conv_transpose`](Self::conv_transpose) with PyTorch's `output_padding`: so many more results at the end of
    /// each axis of space, or of all. It picks among the extents that a strided convolution takes to the same one.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// let (x, kernel) = (Tensor::from([[[1, 2]]]), Tensor::from([[[10]]]));
    /// let y = x.conv_transpose_padded(&kernel, &Sliding::new().stride([2]), [1])?;
    /// assert_eq!(y, Tensor::from([[[10, 0, 20, 0]]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes or options do not fit, or a padding is less than neither the stride nor the dilation.
    #[doc(alias = "output_padding")]
    pub fn conv_transpose_padded(
        &self,
        kernel: &Self,
        sliding: &Sliding,
        output_padding: impl AsRef<[usize]>,
    ) -> Result<Self> {
        if sliding.same || self.rank() != kernel.rank() || self.rank() < 2 {
            return self.conv_transpose(kernel, sliding);
        }
        let (extra, windows) = (
            output_padding.as_ref(),
            sliding.windows("conv_transpose", &self.shape()[2..], &kernel.shape()[2..], false)?,
        );
        let axes = || windows.iter().zip(extra.iter().copied().cycle());
        ensure!(
            shapes: [1, windows.len()].contains(&extra.len())
                && axes().all(|(window, extra)| extra < window.step.max(window.dilation)),
            "conv_transpose",
            "an output padding of {extra:?} does not fit {sliding:?}: each must be less than the stride or the dilation"
        );
        // It first gives back what the padding cut off. No input reaches beyond that, so the rest is zeros.
        let cut = axes().map(|(window, extra)| (padding(window).0, padding(window).1.saturating_sub(extra)));
        let zeros = axes().map(|(window, extra)| (0, extra.saturating_sub(padding(window).1)));
        let y = self.conv_transpose(kernel, &sliding.clone().padding_each_end(cut.collect::<Vec<_>>()))?;
        y.pad([(0, 0); 2].into_iter().chain(zeros).collect::<Vec<_>>(), Self::zeros([]))
    }
}
