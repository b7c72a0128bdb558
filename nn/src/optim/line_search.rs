//! A line search for the strong Wolfe conditions, with PyTorch's constants and safeguards.

use abaca_autograd::{Result, Tensor};

/// The share of the first slope's promise that the loss must fall by.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may remain.
const FLATNESS: f64 = 0.9;
/// A bracket that moves no weight by this much is closed.
const NARROWEST: f64 = 1e-9;

/// The objective at some length along the line.
#[derive(Clone)]
pub(super) struct Point {
    pub length: f64,
    pub loss: f64,
    pub slope: f64,
    pub gradient: Tensor<f64>,
}

/// The best point found in a first try at `length` and at most `budget` more. `reach` is the direction's
/// largest element.
pub(super) fn strong_wolfe(
    start: Point,
    length: f64,
    reach: f64,
    mut budget: usize,
    mut probe: impl FnMut(f64) -> Result<Point>,
) -> Result<Point> {
    let falls = |point: &Point| point.loss <= start.loss + DECREASE * point.length * start.slope;
    let is_flat = |point: &Point| point.slope.abs() <= -FLATNESS * start.slope;

    // Go further until two points have an acceptable one between them.
    let (mut near, mut far, mut extensions) = (start.clone(), probe(length)?, 0);
    while extensions < budget && falls(&far) && (extensions <= 1 || far.loss < near.loss) {
        if is_flat(&far) {
            return Ok(far);
        }
        if far.slope >= 0.0 {
            break;
        }
        let length =
            cubic_minimum(&near, &far, far.length + 0.01 * (far.length - near.length), far.length * 10.0);
        near = std::mem::replace(&mut far, probe(length)?);
        extensions += 1;
    }
    budget -= extensions;
    if budget == 0 {
        near = start.clone();
    }

    // Close in on it.
    let (mut best, mut other) = if far.loss < near.loss { (far, near) } else { (near, far) };
    let mut was_at_edge = false;
    for _ in 0..budget {
        let (low, high) = (best.length.min(other.length), best.length.max(other.length));
        if (high - low) * reach < NARROWEST {
            break;
        }
        let (mut length, margin) = (cubic_minimum(&best, &other, low, high), 0.1 * (high - low));
        // Tries that keep to an end would barely narrow the bracket.
        let is_at_edge = (high - length).min(length - low) < margin;
        let is_stuck = is_at_edge && (was_at_edge || length <= low || length >= high);
        if is_stuck {
            length = length.max(low + margin).min(high - margin);
        }
        was_at_edge = is_at_edge && !is_stuck;
        let point = probe(length)?;
        if !falls(&point) || point.loss >= best.loss {
            other = point;
            if other.loss < best.loss {
                std::mem::swap(&mut best, &mut other);
            }
        } else if is_flat(&point) {
            return Ok(point);
        } else if point.slope * (other.length - best.length) >= 0.0 {
            other = std::mem::replace(&mut best, point);
        } else {
            best = point;
        }
    }
    Ok(best)
}

/// Where the cubic with two points' losses and slopes is least, moved into `low..=high`. If it has no
/// minimum, or a loss overflowed, the middle.
fn cubic_minimum(a: &Point, b: &Point, low: f64, high: f64) -> f64 {
    let (left, right) = if a.length <= b.length { (a, b) } else { (b, a) };
    let width = right.length - left.length;
    let bend = left.slope + right.slope - 3.0 * (right.loss - left.loss) / width;
    let root = (bend * bend - left.slope * right.slope).sqrt();
    let minimum =
        right.length - width * (right.slope + root - bend) / (right.slope - left.slope + 2.0 * root);
    if minimum.is_nan() { (low + high) / 2.0 } else { minimum.max(low).min(high) }
}
