//! Functions of each element's neighbours.
//!
//! Each neighbour is the whole array, shifted. The compiler makes those a block of rows at a time, and
//! the transpose of a shift is a shift, so a stencil's gradient is a stencil too.

use std::fmt;

use abaca_program::Emit;
use abaca_shape::Shape;

use super::lanes::{joined, narrowed};
use super::{Delayed, Position, generate};
use crate::error::ensure;
use crate::parameters::{Place, Visit, VisitMut, check_alike, refilled};
use crate::{AnyTensor, Error, Parameters, Result, Tensors};

/// The most neighbours that an element may have.
const MOST_NEIGHBOURS: usize = 1 << 14;

/// What a stencil reads beyond the array.
#[derive(Clone)]
pub enum Edge<'a, E, const N: usize> {
    /// The nearest element.
    Clamp,
    /// The mirror image, without the edge's element again.
    Mirror,
    /// The other end.
    Wrap,
    /// This element.
    Constant(E),
    /// The element that this gives for a position outside.
    Function(&'a dyn Fn(Position<N>) -> Result<E>),
}

impl<E, const N: usize> fmt::Debug for Edge<'_, E, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clamp => "Clamp",
            Self::Mirror => "Mirror",
            Self::Wrap => "Wrap",
            Self::Constant(_) => "Constant",
            Self::Function(_) => "Function",
        })
    }
}

/// An element and those around it.
#[derive(Clone, Debug)]
pub struct Neighbours<E, const N: usize> {
    radius: [usize; N],
    /// In row-major order of their offsets.
    elements: Vec<E>,
}

impl<E: Parameters, const N: usize> Parameters for Neighbours<E, N> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        self.elements.visit(place, visit);
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.elements.visit_mut(place, visit);
    }
}

impl<E, const N: usize> Neighbours<E, N> {
    /// The element at an offset from the centre. One that is never asked for costs nothing.
    ///
    /// # Errors
    /// If the offset is beyond the radius.
    pub fn at(&self, offset: [isize; N]) -> Result<&E> {
        let step = |number: usize, (&offset, &radius): (&isize, &usize)| {
            (offset.unsigned_abs() <= radius)
                .then(|| number * (2 * radius + 1) + radius.wrapping_add_signed(offset))
        };
        let number = offset.iter().zip(&self.radius).try_fold(0, step);
        let beyond = || {
            Error::invalid("stencil", format_args!("offset {offset:?} is beyond radius {:?}", self.radius))
        };
        number.map(|number| &self.elements[number]).ok_or_else(beyond)
    }
}

impl<E: Parameters> Delayed<E> {
    /// `function` of each element's neighbours, up to `radius` away along each axis.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, combinators::Edge};
    ///
    /// let slopes = Tensor::from([1, 4, 9]).delay().stencil([1], Edge::Clamp, |x| Ok(x.at([1])? - x.at([-1])?))?;
    /// assert_eq!(slopes.compute()?.to_vec()?, [3, 8, 5]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of the closures; or if the rank is not `N`, an edge's element has other types, or there are
    /// over 16,384 neighbours.
    pub fn stencil<const N: usize, R: Parameters>(
        &self,
        radius: [usize; N],
        edge: Edge<'_, E, N>,
        function: impl FnOnce(Neighbours<E, N>) -> Result<R>,
    ) -> Result<Delayed<R>> {
        self.neighbours(radius, edge)?.map(function)
    }

    /// Each element's neighbours. For a stencil over several arrays, [`zip_with`](Self::zip_with) theirs.
    ///
    /// # Errors
    /// As for [`stencil`](Self::stencil).
    pub fn neighbours<const N: usize>(
        &self,
        radius: [usize; N],
        edge: Edge<'_, E, N>,
    ) -> Result<Delayed<Neighbours<E, N>>> {
        ensure!(shapes: self.shape.rank() == N, "stencil", "radius {radius:?} does not fit shape {}", self.shape);
        let count = radius
            .iter()
            .fold(1usize, |count, radius| count.saturating_mul(radius.saturating_mul(2).saturating_add(1)));
        ensure!(
            count <= MOST_NEIGHBOURS,
            "stencil",
            "radius {radius:?} has over {MOST_NEIGHBOURS} neighbours"
        );
        let sources = || -> Result<Vec<AnyTensor>> {
            let whole = match edge {
                Edge::Function(outside) => self.surrounded(radius, outside)?,
                _ => self.elements()?.tensors(),
            };
            if let Edge::Constant(value) = &edge {
                check_alike("stencil", "an element and the edge's", &self.element.result, value)?;
            }
            let mut shifted = vec![whole];
            for (axis, &radius) in radius.iter().enumerate() {
                let offsets = -(radius as isize)..=radius as isize;
                let shift = |(arrays, offset): (&Vec<AnyTensor>, isize)| match edge {
                    Edge::Function(_) => {
                        narrowed(arrays, axis, radius.wrapping_add_signed(offset), self.shape[axis])
                    }
                    _ => (0..arrays.len())
                        .map(|field| edge.shift(&arrays[field], field, axis, offset))
                        .collect::<Result<Vec<_>>>(),
                };
                shifted = shifted
                    .iter()
                    .flat_map(|arrays| offsets.clone().map(move |offset| (arrays, offset)))
                    .map(shift)
                    .collect::<Result<Vec<_>>>()?;
            }
            Ok(shifted.concat())
        };
        let like = Neighbours { radius, elements: vec![self.element.result.clone(); count] };
        Delayed::from_parts(self.shape.clone(), sources, |scalars| Ok(refilled(like, scalars)))
    }

    /// The elements, with a border of what `outside` gives.
    fn surrounded<const N: usize>(
        &self,
        radius: [usize; N],
        outside: &dyn Fn(Position<N>) -> Result<E>,
    ) -> Result<Vec<AnyTensor>> {
        let (mut arrays, mut extents, mut corner) = (self.elements()?.tensors(), [0; N], [0i64; N]);
        extents.copy_from_slice(&self.shape);
        for axis in 0..N {
            let border = |start: i64| {
                let (mut extents, mut corner) = (extents, corner);
                (extents[axis], corner[axis]) = (radius[axis], start);
                let slab = generate(extents, |position| {
                    outside(std::array::from_fn(|axis| &position[axis] + corner[axis]))
                })?;
                check_alike(
                    "stencil",
                    "an element and the edge's",
                    &self.element.result,
                    &slab.element.result,
                )?;
                Ok::<_, Error>(slab.elements()?.tensors())
            };
            arrays = joined(
                joined(border(-(radius[axis] as i64))?, arrays, axis)?,
                border(extents[axis] as i64)?,
                axis,
            )?;
            (extents[axis], corner[axis]) = (extents[axis] + 2 * radius[axis], -(radius[axis] as i64));
        }
        Ok(arrays)
    }
}

impl<E: Parameters, const N: usize> Edge<'_, E, N> {
    /// The array whose position `i` along an axis has what is at `i + offset` in this one, which holds the
    /// tensor of this number in each element.
    fn shift(&self, array: &AnyTensor, field: usize, axis: usize, offset: isize) -> Result<AnyTensor> {
        let len = array.shape()[axis] as isize;
        if offset == 0 || len == 0 {
            return Ok(array.clone());
        }
        let one = |at: isize| {
            let at = match self {
                Self::Constant(value) => {
                    let mut extents = array.shape().to_vec();
                    extents[axis] = 1;
                    let value = super::lanes::reshaped(&value.tensors()[field..=field], 0, &[1; N])?;
                    return Tensors.broadcast(&value[0], &Shape::new(&extents)?);
                }
                Self::Wrap => at.rem_euclid(len),
                Self::Mirror if len > 1 => len - 1 - (at.rem_euclid(2 * len - 2) - (len - 1)).abs(),
                _ => at.clamp(0, len - 1),
            };
            Tensors.narrow(array, axis, at as usize, 1)
        };
        let (start, end) = (offset.clamp(0, len), (offset + len).clamp(0, len));
        let inside = Tensors.narrow(array, axis, start as usize, (end - start) as usize);
        let (before, after) =
            ((offset..(offset + len).min(0)).map(one), (offset.max(len)..offset + len).map(one));
        Tensors.concat(&before.chain([inside]).chain(after).collect::<Result<Vec<_>>>()?, axis)
    }
}
