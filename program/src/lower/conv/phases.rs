//! A convolution of an input with zeros between its elements, computed without those zeros.
//!
//! With one zero between neighbours and a kernel `[a, b, c]`, the even results are `a x[i] + c x[i + 1]` and the
//! odd ones `b x[i + 1]`. Each of these two phases is a plain convolution with some of the kernel's taps.
//! Neighbouring phases that read the same elements become one convolution with more features.

use abaca_scalar::Scalar;
use abaca_shape::Run;

use super::conv;
use crate::lower::{SignedPadding, Window, move_axis};
use crate::{ConvAxis, Emit, Emitted};

/// The taps that meet elements of the input, for the results of one phase.
#[derive(Clone, Copy)]
struct Phase {
    first_tap: usize,
    taps: usize,
    /// The element that the first result's first tap meets. Padding is outside `0..extent`.
    start: isize,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// [`Primitive::Conv`](crate::Primitive::Conv) with a result of this shape, which is not empty, by the phases of
/// one axis of space.
pub(super) fn by_phases<E: Emit>(
    e: &mut E,
    axes: &[ConvAxis],
    along: usize,
    [x, kernel]: [&E::Value; 2],
    result: &[usize],
) -> Emitted<E> {
    let (ConvAxis { padding, step, dilation }, axis, last) = (axes[along], along + 1, result.len() - 1);
    let (spacing, extent, sizes) = (padding.interior + 1, e.shape(x)[axis], e.shape(kernel));
    let (period, tap_step) = (spacing / gcd(spacing, step), spacing / gcd(spacing, dilation));
    let count = result[axis].div_ceil(period);
    let phase = |number: usize| {
        let position = |tap: usize| (number * step + tap * dilation) as isize - padding.low as isize;
        let first_tap = (0..tap_step.min(sizes[axis])).find(|&tap| position(tap) % spacing as isize == 0)?;
        let taps = (sizes[axis] - first_tap).div_ceil(tap_step);
        Some(Phase { first_tap, taps, start: position(first_tap) / spacing as isize })
    };
    let phases: Vec<_> = (0..period.min(result[axis])).map(phase).collect();
    let reads = |phase: &Option<Phase>| phase.map(|phase| (phase.taps, phase.start));

    let mut windows: Vec<_> = axes.iter().zip(&sizes[1..]).map(|(axis, &size)| axis.window(size)).collect();
    let mut parts = Vec::new();
    for alike in phases.chunk_by(|a, b| reads(a) == reads(b)) {
        let mut extents = [&result[..last], &[alike.len(), result[last]]].concat();
        extents[axis] = count;
        let (step, dilation) = (period * step / spacing, tap_step * dilation / spacing);
        // Where the windows of the first and the last result begin and end.
        let span = alike[0].map(|Phase { taps, start, .. }| {
            (taps, start, start + ((count - 1) * step + (taps - 1) * dilation + 1) as isize)
        });
        let part = match span.filter(|&(_, start, end)| start < extent as isize && end > 0) {
            None => e.full(Scalar::zero(e.dtype(x)), &extents)?,
            Some((size, start, end)) => {
                let padding = SignedPadding { low: -start, high: end - extent as isize, interior: 0 };
                windows[along] = Window { size, step, dilation, padding };
                let taps = |phase: &Phase| Run { start: phase.first_tap, len: size, step: tap_step as isize };
                let kernels = alike.iter().flatten().map(|phase| e.slice_axis(kernel, axis, taps(phase)));
                let kernels = kernels.collect::<Result<Vec<_>, _>>()?;
                let kernel = e.concat(&kernels, last)?;
                let features = conv(e, x, &kernel, &windows)?;
                e.reshape(&features, &extents)?
            }
        };
        parts.push(move_axis(e, &part, last, axis + 1)?);
    }
    let (interleaved, mut extents) = (e.concat(&parts, axis + 1)?, result.to_vec());
    extents[axis] = count * phases.len();
    let whole = e.reshape(&interleaved, &extents)?;
    e.narrow(&whole, axis, 0, result[axis])
}

impl ConvAxis {
    /// The same for a kernel of this size.
    pub(crate) fn window(self, size: usize) -> Window {
        let (low, high) = (self.padding.low as isize, self.padding.high as isize);
        let padding = SignedPadding { low, high, interior: self.padding.interior };
        Window { size, step: self.step, dilation: self.dilation, padding }
    }
}
