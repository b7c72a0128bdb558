//! A map some of whose inputs lie across its outputs, as `b` does in `a + b.T`.
//!
//! A band of each such input is transposed into scratch. An ordinary map then reads it beside the other operands, where those lie.

use std::ops::Range;

use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;
use smallvec::SmallVec;

use super::Map;
use super::packer::copier;
use super::tiling::{Axis, Cut, merged_axes};
use crate::leaf::{LINE, Plane, Step};
use crate::{Bases, Operand, Result};

/// The least and the most bytes of a band of one input, which stays in the L2 cache. Longer runs suit an array that does not.
const BAND_BYTES: [usize; 2] = [64 << 10, 256 << 10];
/// A band's rows are this long, unless they are few. Its columns are then several cache lines too, so the prefetchers get going.
const ROW_BYTES: usize = 1024;
/// An array that is large enough has this many bands, for threads to share.
const BANDS: usize = 32;

#[derive(Debug)]
pub struct Banded {
    outer: Vec<Axis>,
    rows: Cut,
    columns: Cut,
    /// The inputs that are transposed.
    crossing: SmallVec<[usize; 2]>,
    /// The elements from one row of a band to the next.
    pitch: usize,
    /// A map for each size of band. A copy has none, and transposes straight into its output.
    pub maps: Vec<([usize; 2], Map)>,
}

impl Banded {
    /// There is none unless an input crosses. `plan` is `None` for a copy, and otherwise plans the map of a band.
    pub fn new(
        operands: &[Operand],
        inputs: usize,
        plan: Option<&dyn Fn(Vec<Operand>) -> Result<Map>>,
    ) -> Result<Option<Self>> {
        let mut outer = merged_axes(operands, inputs);
        let Some(columns) = outer.pop() else { return Ok(None) };
        let crosses =
            |axis: &Axis, input: usize| axis.strides[input] == 1 && columns.strides[input].abs() >= 4;
        let is_across = |axis: &Axis| axis.extent >= 4 && (0..inputs).any(|input| crosses(axis, input));
        let Some(rows) = outer.iter().position(is_across).map(|axis| outer.remove(axis)) else {
            return Ok(None);
        };
        let crossing: SmallVec<[usize; 2]> = (0..inputs).filter(|&input| crosses(&rows, input)).collect();
        let size = crossing.iter().map(|&input| operands[input].dtype.size()).fold(1, usize::max);
        let bytes = (operands[inputs].shape().count() / BANDS * size)
            .next_power_of_two()
            .clamp(BAND_BYTES[0], BAND_BYTES[1]);
        let columns = Cut::new(columns, bytes / size / rows.extent.min(bytes / ROW_BYTES), 16);
        let rows = Cut::new(rows, (bytes / size / columns.step).max(bytes / ROW_BYTES), 16);
        // One line more keeps long rows from falling on the same cache sets.
        let pitch = columns.step + if columns.step * size >= 8 * LINE { LINE / size } else { 0 };
        let mut banded = Self { outer, rows, columns, crossing, pitch, maps: Vec::new() };
        let Some(plan) = plan else { return Ok(Some(banded)) };
        let sizes = |cut: &Cut| [cut.size(0), cut.size(cut.tiles() - 1)];
        for extents in
            sizes(&banded.rows).map(|rows| sizes(&banded.columns).map(|columns| [rows, columns])).concat()
        {
            if banded.maps.iter().all(|(known, _)| *known != extents) {
                let part = |(number, operand)| banded.part(number, operand, extents);
                banded
                    .maps
                    .push((extents, plan(operands.iter().enumerate().map(part).collect::<Result<_>>()?)?));
            }
        }
        Ok(Some(banded))
    }

    /// An operand as the map of the first band sees it.
    fn part(&self, number: usize, operand: &Operand, extents: [usize; 2]) -> Result<Operand> {
        let (strides, offset) = match self.crossing.contains(&number) {
            true => ([self.pitch as isize, 1], 0),
            false => {
                ([&self.rows, &self.columns].map(|cut| cut.axis.strides[number]), operand.layout.offset())
            }
        };
        Ok(Operand { dtype: operand.dtype, layout: Layout::new(Shape::new(&extents)?, &strides, offset)? })
    }

    pub fn bands(&self) -> usize {
        self.outer.iter().map(|axis| axis.extent).product::<usize>()
            * self.rows.tiles()
            * self.columns.tiles()
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), for those bands of the operands that this was planned for.
    #[inline(never)]
    pub unsafe fn run(&self, operands: &[Operand], bases: Bases<'_>, bands: Range<usize>) -> Result<()> {
        let size = |number: usize| operands[number].dtype.size() as isize;
        let bytes =
            |number: usize| (self.rows.step * self.pitch * size(number) as usize).next_multiple_of(LINE);
        let staged = if self.maps.is_empty() { &[] } else { &self.crossing[..] };
        let mut scratch = Buffer::scratch(staged.iter().map(|&input| bytes(input)).sum())?;
        let mut starts = SmallVec::<[*mut u8; 16]>::from_slice(bases.0);
        for mut band in bands {
            starts.copy_from_slice(bases.0);
            let cuts = [&self.columns, &self.rows].map(|cut| (&cut.axis, cut.step));
            let mut extents = [0; 2];
            for (level, (axis, step)) in
                cuts.into_iter().chain(self.outer.iter().rev().map(|axis| (axis, 1))).enumerate()
            {
                let first = band % axis.extent.div_ceil(step) * step;
                band /= axis.extent.div_ceil(step);
                extents
                    .iter_mut()
                    .nth_back(level)
                    .into_iter()
                    .for_each(|extent| *extent = step.min(axis.extent - first));
                for (number, start) in starts.iter_mut().enumerate() {
                    *start = start.step(first, axis.strides[number].wrapping_mul(size(number)));
                }
            }
            let side = |number: usize, start: *mut u8| {
                let strides = [&self.rows, &self.columns]
                    .map(|cut| cut.axis.strides[number].wrapping_mul(size(number)));
                (start.step(operands[number].layout.offset(), size(number)), strides)
            };
            let mut free = scratch.bytes_mut().as_mut_ptr();
            for &input in &self.crossing {
                let (from, from_strides) = side(input, starts[input]);
                let (to, to_strides) = match self.maps.is_empty() {
                    true => side(1, starts[1]),
                    false => (free, [self.pitch as isize * size(input), size(input)]),
                };
                (starts[input], free) = (to, free.wrapping_add(bytes(input)));
                // SAFETY: the band is within the input, and within the output or that input's own part of the scratch.
                unsafe {
                    copier(operands[input].dtype).run(Plane { extents, from, from_strides, to, to_strides })
                };
            }
            if let Some((_, map)) = self.maps.iter().find(|(known, _)| *known == extents) {
                // SAFETY: the map is for a band of this size at the origin, and each start has moved to this one.
                unsafe { map.run_alone(Bases(&starts)) }?;
            }
        }
        Ok(())
    }
}
