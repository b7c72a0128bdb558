//! Convolution, pooling and sliding windows.

mod edges;

use abaca_program::lower::{self, SignedPadding, Window, move_axis};
use abaca_program::{Emit, Primitive, Reduction};
use abaca_scalar::{Element, Monoid, Op};
use abaca_shape::Axes;

use super::fused::fused;
use super::{Float, Number, Tensor};
use crate::error::ensure;
use crate::{AnyTensor, Parameters, Result, Tensors};

/// How a window slides over the axes of space: `Sliding::new().stride([2]).padding([1])`.
///
/// A list has one number for each axis, or one for all. By default nothing is padded or dilated, a
/// convolution's stride is 1, and a pool's is its window.
#[derive(Clone, Debug, Default, PartialEq, Eq, Parameters)]
pub struct Sliding {
    stride: Vec<usize>,
    padding: Vec<(usize, usize)>,
    dilation: Vec<usize>,
    groups: Option<usize>,
    same: bool,
}

impl Sliding {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl Into<Vec<usize>>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// How many elements are added at both ends.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        self.padding_each_end(padding.as_ref().iter().map(|&width| (width, width)).collect::<Vec<_>>())
    }

    /// How many elements are added before and after.
    pub fn padding_each_end(self, padding: impl Into<Vec<(usize, usize)>>) -> Self {
        Self { padding: padding.into(), same: false, ..self }
    }

    /// Pads so that there is one window for each stride of the input. An odd element goes after.
    pub fn same(self) -> Self {
        Self { same: true, ..self }
    }

    /// The distance between a window's elements.
    pub fn dilation(self, dilation: impl Into<Vec<usize>>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// Into how many groups a convolution splits its channels. Each group reads only its own.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// What [`groups`](Self::groups) was given, or 1.
    ///
    /// ```
    /// use abaca_autograd::Sliding;
    ///
    /// assert_eq!((Sliding::new().group_count(), Sliding::new().groups(4).group_count()), (1, 4));
    /// ```
    pub fn group_count(&self) -> usize {
        self.groups.unwrap_or(1)
    }

    fn windows(
        &self,
        operation: &str,
        space: &[usize],
        sizes: &[usize],
        is_pool: bool,
    ) -> Result<Vec<Window>> {
        fn nth<T: Copy>(list: &[T], axis: usize) -> Option<T> {
            list.get(axis).or(list.first()).copied()
        }
        let fits = [self.stride.len(), self.padding.len(), self.dilation.len()]
            .iter()
            .all(|&len| len <= 1 || len == sizes.len());
        let mut numbers = self.stride.iter().chain(&self.dilation).chain(sizes).copied();
        let mut widths = self.padding.iter().flat_map(|&(low, high)| [low, high]);
        let in_range = numbers.all(|n| (1..1 << 31).contains(&n)) && widths.all(|width| width < 1 << 31);
        ensure!(shapes: fits && in_range, operation, "{self:?} does not fit windows of {sizes:?}");
        let window = |(axis, (&size, &extent)): (usize, (&usize, &usize))| {
            let (step, dilation) = (
                nth(&self.stride, axis).unwrap_or(if is_pool { size } else { 1 }),
                nth(&self.dilation, axis).unwrap_or(1),
            );
            let missing =
                (extent.saturating_sub(1) / step * step + (size - 1) * dilation + 1).saturating_sub(extent);
            let (low, high) = if self.same {
                (missing / 2, missing - missing / 2)
            } else {
                nth(&self.padding, axis).unwrap_or_default()
            };
            Window {
                size,
                step,
                dilation,
                padding: SignedPadding { low: low as isize, high: high as isize, interior: 0 },
            }
        };
        Ok(sizes.iter().zip(space).enumerate().map(window).collect())
    }
}

/// Checks that there is room for one window along each of the last axes of `x`.
fn check_room(operation: &str, x: &AnyTensor, windows: &[Window]) -> Result<()> {
    for (window, &extent) in
        windows.iter().rev().zip(x.shape().iter().rev()).filter(|&(_, &extent)| extent > 0)
    {
        let SignedPadding { low, high, interior } = window.padding;
        let room = (extent as i128 - 1) * (interior as i128 + 1) + 1 + low as i128 + high as i128;
        let reach = (window.size as i128 - 1) * window.dilation as i128 + 1;
        ensure!(
            shapes: reach <= room,
            operation,
            "a window of {reach} does not fit an axis of shape {} that has {room} once it is padded",
            x.shape()
        );
    }
    Ok(())
}

impl<T: Number> Tensor<T> {
    /// Correlates `[batch, channels, space…]` with a kernel `[features, channels / groups, window…]`, to
    /// give `[batch, features, space…]`, for any number of axes of space.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// let (x, kernel) = (Tensor::from([[[1, 2, 3]]]), Tensor::from([[[10, 1]]]));
    /// assert_eq!(x.conv(&kernel, &Sliding::new())?, Tensor::from([[[12, 23]]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes or options do not fit.
    #[doc(alias("conv1d", "conv2d", "conv3d", "correlate"))]
    pub fn conv(&self, kernel: &Self, sliding: &Sliding) -> Result<Self> {
        let (x, kernel) = (&self.any, &kernel.any);
        check_channels(
            "conv",
            x,
            kernel,
            kernel.shape().get(1).map(|&each| each.saturating_mul(sliding.group_count())),
        )?;
        conv(x, kernel, &sliding.windows("conv", &x.shape()[2..], &kernel.shape()[2..], false)?, sliding)
            .map(Self::wrap)
    }

    /// The transpose of [`conv`](Self::conv), whose kernel it takes: from features back to channels.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// let (x, kernel) = (Tensor::from([[[1, 2]]]), Tensor::from([[[10, 1]]]));
    /// assert_eq!(x.conv_transpose(&kernel, &Sliding::new().stride([2]))?, Tensor::from([[[10, 1, 20, 2]]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes or options do not fit.
    #[doc(alias("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"))]
    pub fn conv_transpose(&self, kernel: &Self, sliding: &Sliding) -> Result<Self> {
        conv_transpose(&self.any, &kernel.any, sliding).map(Self::wrap)
    }

    /// The sum of each window over the last axes, one for each of `sizes`.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// assert_eq!(Tensor::from([1, 2, 3, 4]).sum_pool([2], &Sliding::new())?, Tensor::from([3, 7]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or options do not fit.
    pub fn sum_pool(&self, sizes: impl AsRef<[usize]>, sliding: &Sliding) -> Result<Self> {
        pool("sum_pool", Reduction::Fold(Monoid::Sum), &self.any, sizes.as_ref(), sliding).map(Self::wrap)
    }
}

impl<T: Float> Tensor<T> {
    /// The mean of each window over the last axes, one for each of `sizes`. Padding counts as zeros.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// let x = Tensor::from([1.0, 2.0, 3.0, 4.0]);
    /// assert_eq!(x.avg_pool([2], &Sliding::new())?, Tensor::from([1.5, 3.5]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or options do not fit.
    #[doc(alias("avg_pool1d", "avg_pool2d", "avg_pool3d"))]
    pub fn avg_pool(&self, sizes: impl AsRef<[usize]>, sliding: &Sliding) -> Result<Self> {
        let windows = pool_windows("avg_pool", &self.any, sizes.as_ref(), sliding)?;
        let numbers =
            |w: &Window| [w.size, w.step, w.dilation, w.padding.low as usize, w.padding.high as usize];
        let parameters: Vec<_> = windows.iter().flat_map(numbers).map(|number| number as u64).collect();
        let mean = |x: &[AnyTensor]| {
            let sums = lower::pool(&mut Tensors, Reduction::Fold(Monoid::Sum), &x[0], &windows)?;
            sums.into_zip(Op::Div, windows.iter().map(|window| window.size as f64).product::<f64>())
        };
        fused("avg_pool", &parameters, &[&self.any], &mean, None).map(Self::wrap)
    }
}

impl<T: Element> Tensor<T> {
    /// The greatest element of each window over the last axes, one for each of `sizes`. Of equal ones the
    /// first gets the gradient.
    ///
    /// ```
    /// # use abaca_autograd::{Sliding, Tensor};
    /// assert_eq!(Tensor::from([1, 2, 4, 3]).max_pool([2], &Sliding::new())?, Tensor::from([2, 4]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or options do not fit.
    #[doc(alias("max_pool1d", "max_pool2d", "max_pool3d"))]
    pub fn max_pool(&self, sizes: impl AsRef<[usize]>, sliding: &Sliding) -> Result<Self> {
        pool("max_pool", Reduction::FirstMax, &self.any, sizes.as_ref(), sliding).map(Self::wrap)
    }

    /// The view that replaces an axis by two: each window, `step` apart, and its `size` elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3]).windows(0, 2, 1)?, Tensor::from([[1, 2], [2, 3]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or `size` or `step` is 0.
    #[doc(alias("sliding_window_view", "unfold"))]
    pub fn windows(&self, axis: isize, size: usize, step: usize) -> Result<Self> {
        Tensors
            .one(
                Primitive::Windows { axis: self.any.axis("windows", axis)?, size, step, dilation: 1 },
                &[&self.any],
            )
            .map(Self::wrap)
    }
}

fn check_channels(operation: &str, x: &AnyTensor, kernel: &AnyTensor, channels: Option<usize>) -> Result<()> {
    let fits =
        x.shape().rank() >= 2 && x.shape().rank() == kernel.shape().rank() && channels == Some(x.shape()[1]);
    ensure!(
        shapes: fits,
        operation,
        "an input of shape {} does not fit a kernel of shape {}",
        x.shape(),
        kernel.shape()
    );
    Ok(())
}

fn conv(x: &AnyTensor, kernel: &AnyTensor, windows: &[Window], sliding: &Sliding) -> Result<AnyTensor> {
    check_room("conv", x, windows)?;
    let last = x.shape().rank() - 1;
    let kernel = Tensors.transpose(kernel, &(2..=last).chain([1, 0]).collect::<Axes>())?;
    let result = lower::conv_grouped(
        &mut Tensors,
        &move_axis(&mut Tensors, x, 1, last)?,
        &kernel,
        windows,
        sliding.group_count(),
    )?;
    move_axis(&mut Tensors, &result, last, 1)
}

fn conv_transpose(x: &AnyTensor, kernel: &AnyTensor, sliding: &Sliding) -> Result<AnyTensor> {
    let (shape, groups) = (kernel.shape(), sliding.group_count());
    check_channels(
        "conv_transpose",
        x,
        kernel,
        shape.first().copied().filter(|features| features.checked_rem(groups) == Some(0)),
    )?;
    ensure!(!sliding.same, "conv_transpose", "give the padding in numbers");
    let mut windows = sliding.windows("conv_transpose", &x.shape()[2..], &shape[2..], false)?;
    for window in &mut windows {
        let (reach, SignedPadding { low, high, .. }) =
            (((window.size - 1) * window.dilation) as isize, window.padding);
        window.padding = SignedPadding {
            low: reach - low,
            high: reach - high,
            interior: std::mem::replace(&mut window.step, 1) - 1,
        };
    }
    let grouped = Tensors.reshape(kernel, &[&[groups, shape[0] / groups], &shape[1..]].concat())?;
    let swapped = Tensors.reshape(
        &move_axis(&mut Tensors, &grouped, 2, 1)?,
        &[&[groups * shape[1], shape[0] / groups], &shape[2..]].concat(),
    )?;
    conv(x, &lower::flip(&mut Tensors, &swapped, &(2..shape.rank()).collect::<Axes>())?, &windows, sliding)
}

fn pool(
    operation: &str,
    reduction: Reduction,
    x: &AnyTensor,
    sizes: &[usize],
    sliding: &Sliding,
) -> Result<AnyTensor> {
    lower::pool(&mut Tensors, reduction, x, &pool_windows(operation, x, sizes, sliding)?)
}

/// A window for each axis of `x`.
fn pool_windows(operation: &str, x: &AnyTensor, sizes: &[usize], sliding: &Sliding) -> Result<Vec<Window>> {
    ensure!(
        shapes: sizes.len() <= x.shape().rank(),
        operation,
        "windows of {sizes:?} have more axes than shape {}",
        x.shape()
    );
    let first = x.shape().rank() - sizes.len();
    let windows =
        [vec![Window::default(); first], sliding.windows(operation, &x.shape()[first..], sizes, true)?]
            .concat();
    check_room(operation, x, &windows).map(|()| windows)
}
