//! Which convolutions [`Depthwise`] runs, and their arrays as it sees them.

use abaca_kernels::{Depthwise, Operand, Slide};
use abaca_program::ConvAxis;
use abaca_scalar::DType;
use abaca_shape::{Axes, Layout, Shape};

use crate::Result;

/// Whether a convolution has one channel and one feature in each group, and all else that the kernel needs.
pub fn takes(axes: &[ConvAxis], dtype: DType, [image, kernel]: [&Layout; 2]) -> bool {
    let taps = match kernel.shape()[..] {
        [groups, columns, 1, 1] => [1, columns, groups],
        [groups, rows, columns, 1, 1] => [rows, columns, groups],
        _ => return false,
    };
    Depthwise::takes(dtype, taps)
        && image.shape().count() > 0
        && axes.iter().all(|axis| axis.padding.interior == 0)
}

/// The order in which the result stores its axes: a plane for each channel, if the image has that.
pub fn order(image: &Layout) -> Axes {
    let groups = image.shape().rank() - 2;
    match image.strides()[groups] {
        1 => (0..groups + 2).collect(),
        _ => [0, groups].into_iter().chain(1..groups).chain([groups + 1]).collect(),
    }
}

/// The kernel of a convolution that it [`takes`].
pub fn plan(axes: &[ConvAxis], [image, kernel]: [&Operand; 2], output: &Operand) -> Result<Depthwise> {
    // With one axis of space there is one row.
    let seen = |array: &Operand, before: &[usize], after: usize| {
        let own = |axis: usize| (array.shape()[axis], array.layout.strides()[axis]);
        let space = (axes.len()..2).map(|_| (1, 0)).chain((1..=axes.len()).map(own));
        let (extents, strides): (Axes, Vec<_>) =
            before.iter().copied().map(own).chain(space).chain([own(after)]).unzip();
        let layout = Layout::new(Shape::new(&extents)?, &strides, array.layout.offset())?;
        Result::<_>::Ok(Operand { dtype: array.dtype, layout })
    };
    let slide =
        |axis: &ConvAxis| Slide { before: axis.padding.low, step: axis.step, dilation: axis.dilation };
    let slides = [1, 0]
        .map(|back| axes.iter().nth_back(back).map_or(Slide { before: 0, step: 1, dilation: 1 }, slide));
    let [image, output] = [image, output].map(|array| seen(array, &[0], axes.len() + 1));
    Ok(Depthwise::new(image?, seen(kernel, &[], 0)?, slides, output?)?)
}
