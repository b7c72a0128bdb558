//! Convolution: into the primitive, and from it to a product.

use abaca_scalar::Scalar;
use abaca_shape::Axes;

use super::{SignedPadding, Window, move_axis, pad};
use crate::error::ensure;
use crate::{ConvAxis, Emit, Emitted, Padding, Primitive};

/// [`Primitive::Conv`], with padding that may be negative. The kernel gives the windows' sizes.
pub fn conv<E: Emit>(e: &mut E, x: &E::Value, kernel: &E::Value, windows: &[Window]) -> Emitted<E> {
    let rank = windows.len() + 3;
    ensure!(
        shapes: e.shape(x).rank() == rank,
        "conv",
        "shape {} does not have {} axes of space",
        e.shape(x),
        windows.len()
    );
    let mut cuts = vec![SignedPadding::default(); rank];
    let axis = |(window, cut): (&Window, &mut SignedPadding)| {
        let mut padding = window.padding;
        if padding.cut() != (0, 0) {
            std::mem::swap(cut, &mut padding);
        }
        ConvAxis { padding: padding.added(), step: window.step, dilation: window.dilation }
    };
    let axes = windows.iter().zip(&mut cuts[1..]).map(axis).collect();
    let x = pad(e, x, None, &cuts)?;
    e.one(Primitive::Conv(axes), &[&x, kernel])
}

/// Correlates `[n, space…, channels]` with a kernel `[window…, channels / groups, features]`, to give
/// `[n, space…, features]`. Each group of features reads its own group of channels.
pub fn conv_grouped<E: Emit>(
    e: &mut E,
    x: &E::Value,
    kernel: &E::Value,
    windows: &[Window],
    groups: usize,
) -> Emitted<E> {
    let (shape, sizes, last) = (e.shape(x), e.shape(kernel), windows.len() + 1);
    let fits = shape.rank() == last + 1
        && sizes.rank() == last + 1
        && groups > 0
        && sizes[last - 1].checked_mul(groups) == Some(shape[last])
        && sizes[last] % groups == 0;
    ensure!(shapes: fits, "conv", "input {shape} and kernel {sizes}, channels last, do not fit {groups} groups");
    let x = e.reshape(x, &[&shape[..last], &[groups, sizes[last - 1]]].concat())?;
    let kernel = e.reshape(kernel, &[&sizes[..last], &[groups, sizes[last] / groups]].concat())?;
    let kernel = move_axis(e, &kernel, last, 0)?;
    let result = conv(e, &x, &kernel, windows)?;
    e.reshape(&result, &[&e.shape(&result)[..last], &[sizes[last]]].concat())
}

/// What [`Primitive::Conv`] means, and how executors run it: one `Dot` over a view of the windows.
pub fn conv_as_dot<E: Emit>(e: &mut E, axes: &[ConvAxis], x: &E::Value, kernel: &E::Value) -> Emitted<E> {
    Primitive::Conv(axes.into()).infer(&[e.type_of(x), e.type_of(kernel)])?;
    let space = axes.len();
    let patches = patches(e, axes, x, &e.shape(kernel)[1..=space])?;
    let product = e.one(Primitive::Dot { batch: 1, inner: space + 1 }, &[&patches, kernel])?;
    move_axis(e, &product, 0, space + 1)
}

/// The windows of `[n, space…, group, in]`, as `[group, n, space…, window…, in]`.
pub(crate) fn patches<E: Emit>(e: &mut E, axes: &[ConvAxis], x: &E::Value, sizes: &[usize]) -> Emitted<E> {
    let none = Padding::default();
    let paddings = [none].into_iter().chain(axes.iter().map(|axis| axis.padding)).chain([none; 2]).collect();
    let zero = e.literal(Scalar::zero(e.dtype(x)))?;
    // Even a pad that adds nothing is emitted: its result is row-major, so a window's channels adjoin.
    let mut view = e.one(Primitive::Pad(paddings), &[x, &zero])?;
    for (i, (&ConvAxis { step, dilation, .. }, &size)) in axes.iter().zip(sizes).enumerate() {
        view = e.one(Primitive::Windows { axis: 2 * i + 1, size, step, dilation }, &[&view])?;
    }
    let group = 2 * axes.len() + 1;
    let order: Axes = [group, 0]
        .into_iter()
        .chain((1..group).step_by(2))
        .chain((2..group).step_by(2))
        .chain([group + 1])
        .collect();
    e.transpose(&view, &order)
}
