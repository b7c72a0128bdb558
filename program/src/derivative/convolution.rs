//! The transposes of a convolution, by its input and by its kernel.

use abaca_scalar::Scalar;
use abaca_shape::Axes;

use crate::lower::{SignedPadding, Window, conv, flip, move_axis, window_sums};
use crate::{Atom, Builder, ConvAxis, Emit, Result};

/// The cotangents of the input and of the kernel.
pub(super) fn cotangents(
    b: &mut Builder,
    axes: &[ConvAxis],
    operands: &[Atom],
    ct: Atom,
) -> Result<[Atom; 2]> {
    let (x, kernel, space) = (operands[0], operands[1], axes.len());
    let (shape, sizes, counts) = (b.shape(&x), b.shape(&kernel), b.shape(&ct));
    if counts.count() == 0 || shape.count() == 0 {
        let zero = Scalar::zero(b.dtype(&ct));
        return Ok([b.full(zero, &shape)?, b.full(zero, &sizes)?]);
    }
    // For each element of the input, the window of the cotangent that it reaches, last tap first.
    let reached = |(axis, i): (&ConvAxis, usize)| {
        let (reach, step) = (((sizes[i] - 1) * axis.dilation) as isize, axis.padding.interior + 1);
        let low = axis.padding.low as isize;
        let high = ((shape[i] - 1) * step) as isize + low - ((counts[i] - 1) * axis.step) as isize;
        let padding = SignedPadding { low: reach - low, high, interior: axis.step - 1 };
        Window { size: sizes[i], step, dilation: axis.dilation, padding }
    };
    let reached: Vec<_> = axes.iter().zip(1..).map(reached).collect();
    let turned = |b: &mut Builder, kernel: Atom| {
        let mirrored = flip(b, &kernel, &(1..=space).collect::<Axes>())?;
        move_axis(b, &mirrored, space + 2, space + 1)
    };
    let swapped = turned(b, kernel)?;
    let of_input = conv(b, &ct, &swapped, &reached)?;

    // The kernel's is a sum over the positions of either array, and the one with fewer zeros in its windows is taken.
    let spread =
        |windows: &[Window]| windows.iter().fold(1usize, |n, w| n.saturating_mul(w.padding.interior + 1));
    let read: Vec<_> = axes.iter().zip(&sizes[1..]).map(|(axis, &size)| axis.window(size)).collect();
    let of_kernel = if spread(&read) <= spread(&reached) {
        window_sums(b, [&x, &ct], &read)?
    } else {
        window_sums(b, [&ct, &x], &reached).and_then(|sums| turned(b, sums))?
    };
    Ok([of_input, of_kernel])
}
