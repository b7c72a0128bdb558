//! Sliding windows and the reductions over them.

use abaca_scalar::{Monoid, Scalar};
use abaca_shape::Axes;

use super::{SignedPadding, pad};
use crate::error::ensure;
use crate::{Emit, Emitted, Primitive, Reduction};

/// A window that slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// How many elements it covers.
    pub size: usize,
    /// The distance between windows.
    pub step: usize,
    /// The distance between a window's elements.
    pub dilation: usize,
    /// What is added to the axis first.
    pub padding: SignedPadding,
}

impl Default for Window {
    /// Each element alone.
    fn default() -> Self {
        Self { size: 1, step: 1, dilation: 1, padding: SignedPadding::default() }
    }
}

/// A view of the windows of `x` padded with `fill`, and the axes of it that run within a window.
pub fn windows<E: Emit>(
    e: &mut E,
    x: &E::Value,
    fill: &E::Value,
    windows: &[Window],
) -> Result<(E::Value, Axes), E::Error> {
    ensure!(
        shapes: windows.len() == e.shape(x).rank(),
        "windows",
        "{} windows do not fit shape {}",
        windows.len(),
        e.shape(x)
    );
    let mut view = pad(e, x, Some(fill), &windows.iter().map(|window| window.padding).collect::<Vec<_>>())?;
    let mut within = Axes::new();
    for (axis, &Window { size, step, dilation, .. }) in windows.iter().enumerate() {
        if (size, step) != (1, 1) {
            let axis = axis + within.len();
            view = e.one(Primitive::Windows { axis, size, step, dilation }, &[&view])?;
            within.push(axis + 1);
        }
    }
    Ok((view, within))
}

/// Reduces each window, with the reduction's identity as padding.
pub fn pool<E: Emit>(e: &mut E, reduction: Reduction, x: &E::Value, shape: &[Window]) -> Emitted<E> {
    let dtype = e.dtype(x);
    let identity = match reduction {
        Reduction::Fold(monoid) => monoid.identity(dtype),
        Reduction::ArgMin => Monoid::Min.identity(dtype),
        Reduction::FirstMax | Reduction::ArgMax => Scalar::lowest(dtype),
    };
    let fill = e.literal(identity)?;
    let (view, within) = windows(e, x, &fill, shape)?;
    e.reduce(reduction, &view, &within)
}
