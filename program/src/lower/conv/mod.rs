//! Convolution: into the primitive, and from it to a product.

mod phases;

use std::iter::repeat_n;

use abaca_scalar::{DType, Scalar};
use abaca_shape::Axes;

use super::{SignedPadding, Window, expand_dims, inverse, move_axis, pad};
use crate::error::ensure;
use crate::{ConvAxis, Emit, Emitted, Padding, Primitive};

/// A group with more features than this fills enough of a vector by itself, and so do this many groups.
const FULL_COLUMNS: usize = 8;
/// A row of results this wide leaves few lanes idle at its end.
const FULL_ROW: usize = 48;
/// With no more taps along an axis, a phase copies its own about as quickly as it would transpose them all.
const FEW_TAPS: usize = 5;

/// [`Primitive::Conv`], with padding that may be negative. The kernel gives the windows' sizes.
pub fn conv<E: Emit>(e: &mut E, x: &E::Value, kernel: &E::Value, windows: &[Window]) -> Emitted<E> {
    let (x, axes) = cut_first(e, x, windows)?;
    e.one(Primitive::Conv(axes.into()), &[&x, kernel])
}

/// `x` without the elements that negative padding cuts, and the axes with the padding that is left.
fn cut_first<E: Emit>(
    e: &mut E,
    x: &E::Value,
    windows: &[Window],
) -> Result<(E::Value, Vec<ConvAxis>), E::Error> {
    let rank = windows.len() + 3;
    ensure!(
        shapes: e.shape(x).rank() == rank,
        "conv",
        "shape {} does not have {} axes of space",
        e.shape(x),
        windows.len()
    );
    let mut cuts = vec![SignedPadding::default(); rank];
    let axis = |((window, cut), &extent): ((&Window, &mut SignedPadding), &usize)| {
        let (mut padding, spacing) = (window.padding, window.padding.interior + 1);
        let [low, high] = <[usize; 2]>::from(padding.cut()).map(|cut| cut.div_ceil(spacing));
        if low + high < extent {
            // Whole elements go with the zeros beside them, and the ends get back those that were not to go.
            (cut.low, cut.high) = (-(low as isize), -(high as isize));
            padding.low += (low * spacing) as isize;
            padding.high += (high * spacing) as isize;
        } else if padding.cut() != (0, 0) {
            std::mem::swap(cut, &mut padding);
        }
        ConvAxis { padding: padding.added(), step: window.step, dilation: window.dilation }
    };
    let axes = windows.iter().zip(&mut cuts[1..]).zip(&e.shape(x)[1..]).map(axis).collect();
    Ok((pad(e, x, None, &cuts)?, axes))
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
    let types = Primitive::Conv(axes.into()).infer(&[e.type_of(x), e.type_of(kernel)])?;
    let (space, result) = (axes.len(), types[0].as_array().expect("a convolution gives an array"));
    if result.shape.count() == 0 || e.shape(x).count() == 0 {
        return e.zeros(&types[0]);
    }
    let lanes = Lanes::of(e, kernel);
    let (groups, sizes) = (e.shape(kernel)[0], e.shape(kernel));
    let leaves_lanes_idle = match lanes {
        Lanes::Groups => groups < FULL_COLUMNS,
        _ => sizes[space] > 1 && sizes[space + 1] > 1 && result.shape[space + 2] <= FULL_COLUMNS / 2,
    };
    let is_planar = leaves_lanes_idle
        && result.dtype.is_float()
        && axes.last().is_some_and(|last| last.step == 1 && e.shape(x)[space] >= FULL_ROW);
    let lanes = if is_planar { Lanes::Positions } else { lanes };
    if let Some(axis) = axes.iter().position(|axis| axis.padding.interior > 0) {
        // Each phase pads the input again, and should not have to transpose it too.
        let x = if is_planar { planar(e, x, |_, planes| Ok(planes.clone())) } else { row_major(e, x) }?;
        // Nor should each of many pick its taps from among the others.
        let kernel =
            if e.shape(kernel)[axis + 1] > FEW_TAPS { row_major(e, kernel)? } else { kernel.clone() };
        return phases::by_phases(e, axes, axis, [&x, &kernel], &result.shape);
    }
    let patches = lanes.patches(e, axes, x, &e.shape(kernel)[1..=space])?;
    let product = lanes.product(e, &patches, kernel, space + 1)?;
    move_axis(e, &product, 0, space + 1)
}

/// Each window of `x` times its element of `y`, summed over images and positions: the gradient of a kernel of
/// these sizes, if `y` is the result's. `x` and `y` are `[n, space…, group, channel]`.
pub(crate) fn window_sums<E: Emit>(e: &mut E, [x, y]: [&E::Value; 2], windows: &[Window]) -> Emitted<E> {
    let ((x, axes), space) = (cut_first(e, x, windows)?, windows.len());
    let y = move_axis(e, y, space + 1, 0)?;
    let lanes = Lanes::of(e, &y);
    let patches = lanes.patches(e, &axes, &x, &windows.iter().map(|window| window.size).collect::<Axes>())?;
    let order: Axes = [0].into_iter().chain(space + 2..2 * space + 3).chain(1..space + 2).collect();
    let patches = e.transpose(&patches, &order)?;
    lanes.product(e, &patches, &y, space + 1)
}

/// What a product's lanes run across.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Columns,
    /// Each group has too few columns to fill a vector.
    Groups,
    /// The last axis of space, since there are too few columns and too few groups, as where the result is a picture.
    Positions,
}

impl Lanes {
    /// For a right operand `[group, …, column]`.
    fn of<E: Emit>(e: &E, right: &E::Value) -> Self {
        let shape = e.shape(right);
        let (groups, columns) = (shape[0], shape[shape.rank() - 1]);
        let is_across = e.dtype(right).is_float() && columns <= FULL_COLUMNS && groups > columns.max(2);
        if is_across { Self::Groups } else { Self::Columns }
    }

    /// The windows of `[n, space…, group, in]`, as `[group, n, space…, window…, in]`.
    fn patches<E: Emit>(self, e: &mut E, axes: &[ConvAxis], x: &E::Value, sizes: &[usize]) -> Emitted<E> {
        let (none, space) = (Padding::default(), axes.len());
        let x = if self == Self::Groups {
            widened(e, x).and_then(|x| move_axis(e, &x, space + 1, space + 2))?
        } else {
            x.clone()
        };
        let zero = e.literal(Scalar::zero(e.dtype(&x)))?;
        let padded = |e: &mut E, x: &E::Value, before: usize| {
            let own = axes.iter().map(|axis| axis.padding);
            let paddings = repeat_n(none, before).chain(own).chain(repeat_n(none, 3 - before));
            e.one(Primitive::Pad(paddings.collect()), &[x, &zero])
        };
        // A window's channels should adjoin. Where windows overlap along only one axis, a copy would not repay that.
        let is_reread = axes.iter().zip(sizes).filter(|&(axis, &size)| size > axis.step).count() > 1;
        let mut view = match self {
            Self::Columns if !is_reread => padded(e, &x, 1),
            Self::Columns | Self::Groups => padded(e, &x, 1).and_then(|view| row_major(e, &view)),
            Self::Positions => planar(e, &x, |e, planes| padded(e, planes, 3)),
        }?;
        for (i, (&ConvAxis { step, dilation, .. }, &size)) in axes.iter().zip(sizes).enumerate() {
            view = e.one(Primitive::Windows { axis: 2 * i + 1, size, step, dilation }, &[&view])?;
        }
        let (end, is_last) = (2 * space + 1, usize::from(self == Self::Groups));
        let order: Axes = [end + is_last, 0]
            .into_iter()
            .chain((1..end).step_by(2))
            .chain((2..end).step_by(2))
            .chain([end + 1 - is_last])
            .collect();
        e.transpose(&view, &order)
    }

    /// `[group, rows…, inner…] × [group, inner…, column] → [group, rows…, column]`.
    fn product<E: Emit>(self, e: &mut E, left: &E::Value, right: &E::Value, inner: usize) -> Emitted<E> {
        if self != Self::Groups {
            return e.one(Primitive::Dot { batch: 1, inner }, &[left, right]);
        }
        // Rows, columns and groups all become batch axes, and the last of those gets the lanes.
        let (shape, dtype) = (e.shape(left), e.dtype(right));
        let (rows, columns) = (shape.rank() - 1 - inner, e.shape(right)[inner + 1]);
        let extents = [&shape[1..=rows], &[columns, shape[0]], &shape[rows + 1..]].concat();
        let left = move_axis(e, left, 0, rows)?;
        let left = expand_dims(e, &left, &[rows])?;
        let right = widened(e, right)?;
        let right = move_axis(e, &right, 0, inner + 1)?;
        let right = row_major(e, &right)?;
        let right = e.transpose(&right, &[inner, inner + 1].into_iter().chain(0..inner).collect::<Axes>())?;
        let right = expand_dims(e, &right, &(0..rows).collect::<Axes>())?;
        let (left, right) = (e.broadcast(&left, &extents)?, e.broadcast(&right, &extents)?);
        let product = e.one(Primitive::Dot { batch: rows + 2, inner }, &[&left, &right])?;
        let product = e.convert(&product, dtype)?;
        move_axis(e, &product, rows + 1, 0)
    }
}

/// Halves as `f32`, which is what a product computes them in.
fn widened<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    if e.dtype(x).is_half() { e.convert(x, DType::F32) } else { Ok(x.clone()) }
}

/// `[n, space…, group, in]`, stored as a plane for each channel once `change` has been applied to those.
fn planar<E: Emit>(
    e: &mut E,
    x: &E::Value,
    change: impl FnOnce(&mut E, &E::Value) -> Emitted<E>,
) -> Emitted<E> {
    let rank = e.shape(x).rank();
    let order: Axes = [0, rank - 2, rank - 1].into_iter().chain(1..rank - 2).collect();
    let planes = e.transpose(x, &order)?;
    let planes = change(e, &planes)?;
    let planes = row_major(e, &planes)?;
    e.transpose(&planes, &inverse(&order))
}

/// `x`, stored in the order of its axes. Flattening copies a view that is not.
fn row_major<E: Emit>(e: &mut E, x: &E::Value) -> Emitted<E> {
    let shape = e.shape(x);
    let flat = e.reshape(x, &[shape.count()])?;
    e.reshape(&flat, &shape)
}
