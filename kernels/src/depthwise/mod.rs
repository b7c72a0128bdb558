//! Convolutions in which each channel has a filter of its own.
//!
//! They do so little arithmetic that a padded copy of the image would take as long again. So the leaf reads the image where it
//! lies, with channels in its lanes. An image that is stored a plane at a time is transposed a patch at a time.

mod tile;

use std::ops::Range;

use abaca_scalar::DType;
use abaca_scalar::lanes::MAX_LANES;
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use self::tile::{Image, Patch};
use crate::leaf::{Mover, Plane, Step, check_output, enter, origin};
use crate::{Bases, Dot, Error, Kernel, Operand, Result};

const NAME: &str = "depthwise";
/// The most results in a row of a patch. One that is transposed has at least as many in all, which with their part of the image
/// fill a small L1 cache.
const PATCH_PIXELS: usize = 256;
/// The channels of a patch that is not transposed.
const PATCH_CHANNELS: usize = 256;
/// With more results than this, the arrays may come from memory. In a cache, prefetching costs more than it saves.
const CACHED_BYTES: usize = 8 << 20;

/// How windows move along one axis of space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    /// The zeros before the first element. There are as many after the last as the results need.
    pub before: usize,
    /// The distance between windows.
    pub step: usize,
    /// The distance between a window's elements.
    pub dilation: usize,
}

/// Correlates `[n, rows, columns, channels]` with filters `[rows, columns, channels]`. All three arrays may have any strides.
///
/// # Order
/// That of a [`Dot`] of the padded image's windows: one chain over a filter's taps in row-major order, those on zeros too.
#[derive(Debug)]
pub struct Depthwise {
    /// The image, the filters and the output.
    operands: [Operand; 3],
    slides: [Slide; 2],
    /// Whether the image and the output go through a copy whose channels are contiguous.
    is_staged: [bool; 2],
    /// The rows, columns and channels of a patch of results. The last patch also has any channels that are left over.
    patch: [usize; 3],
    /// The patches across the channels, the images, the rows and the columns.
    counts: [usize; 4],
}

impl Depthwise {
    /// Whether it takes filters of this type and shape: floats, with a vector of channels and one block of taps.
    pub fn takes(dtype: DType, [rows, columns, channels]: [usize; 3]) -> bool {
        matches!(dtype, DType::F32 | DType::F64)
            && channels >= MAX_LANES
            && (1..=Dot::BLOCK).contains(&rows.saturating_mul(columns))
    }

    /// The plan.
    ///
    /// # Errors
    /// If it does not [take](Self::takes) the filters, the shapes or the types do not fit, or the output overlaps itself.
    pub fn new(image: Operand, filters: Operand, slides: [Slide; 2], output: Operand) -> Result<Self> {
        let (&[n, _, _, channels], &[tall, wide, own], &[images, rows, columns, features]) =
            (&image.shape()[..], &filters.shape()[..], &output.shape()[..])
        else {
            return Err(Error::operands(NAME, "it takes images of 4 axes and filters of 3"));
        };
        let reach = |slide: Slide, results: usize, taps: usize| {
            let last = results.checked_mul(slide.step)?.checked_add(taps.checked_mul(slide.dilation)?)?;
            isize::try_from(last.max(slide.before)).ok()
        };
        let fits = Self::takes(output.dtype, [tall, wide, own])
            && [image.dtype, filters.dtype] == [output.dtype; 2]
            && (n, channels, channels) == (images, own, features)
            && reach(slides[0], rows.saturating_sub(1), tall - 1).is_some()
            && reach(slides[1], columns.saturating_sub(1), wide - 1).is_some();
        if !fits {
            let (image, filters, output) = (image.shape(), filters.shape(), output.shape());
            return Err(Error::operands(NAME, format_args!("{image} by {filters} does not give {output}")));
        }
        check_output(NAME, &output)?;
        let is_staged = [&image, &output].map(|array| array.layout.strides()[3] != 1);
        let width = columns.div_ceil(columns.div_ceil(PATCH_PIXELS).max(1)).max(1);
        let patch = if is_staged.contains(&true) {
            // The rows that two patches share are transposed twice, so they should be few beside the others.
            let shared = ((tall - 1) * slides[0].dilation / slides[0].step.max(1)).min(PATCH_PIXELS);
            let height = (PATCH_PIXELS / width).max(8 * shared).max(1);
            [rows.div_ceil(rows.div_ceil(height).max(1)).max(1), width, MAX_LANES]
        } else {
            [1, width, PATCH_CHANNELS]
        };
        let counts = [(channels / patch[2]).max(1), n, rows.div_ceil(patch[0]), columns.div_ceil(patch[1])];
        Ok(Self { operands: [image, filters, output], slides, is_staged, patch, counts })
    }

    fn size(&self) -> usize {
        self.operands[2].dtype.size()
    }

    /// One image of an operand, from some channel on.
    fn image(&self, bases: Bases<'_>, operand: usize, image: usize, channel: usize) -> Image {
        let array = &self.operands[operand];
        let stride = |back: usize| {
            let strides = array.layout.strides().iter().nth_back(back);
            strides.map_or(0, |stride| stride.wrapping_mul(self.size() as isize))
        };
        let start = bases.get::<u8>(operand).step(1, origin(array)).step(image, stride(3));
        Image { start: start.step(channel, stride(0)), strides: [2, 1, 0].map(stride) }
    }

    /// The part of the image that some results read along an axis.
    fn read_by(&self, axis: usize, results: &Range<usize>) -> Range<usize> {
        let (Slide { before, step, dilation }, [image, filters, _]) = (self.slides[axis], &self.operands);
        let end = (results.end - 1) * step + (filters.shape()[axis] - 1) * dilation + 1;
        let inside = |position: usize| position.saturating_sub(before).min(image.shape()[axis + 1]);
        inside(results.start * step)..inside(end)
    }

    /// An image of which only a box exists, in `room`, with its channels contiguous.
    fn staged(
        &self,
        room: &mut Buffer,
        [rows, columns]: &[Range<usize>; 2],
        channels: usize,
    ) -> Result<Image> {
        let pixel = channels * self.size();
        let bytes = rows.len().saturating_mul(columns.len()).saturating_mul(pixel);
        if room.len() < bytes {
            *room = Buffer::scratch(bytes)?;
        }
        let strides = [columns.len() * pixel, pixel, self.size()].map(|stride| stride as isize);
        let start =
            room.bytes_mut().as_mut_ptr().step(rows.start, -strides[0]).step(columns.start, -strides[1]);
        Ok(Image { start, strides })
    }

    /// # Safety
    /// Both images have the box, they are apart, and nothing else touches it in `to`.
    unsafe fn copy(&self, [from, to]: [Image; 2], [rows, columns]: &[Range<usize>; 2], channels: usize) {
        let is_flat =
            |image: &Image| image.strides[0] == image.strides[1].wrapping_mul(columns.len() as isize);
        let (dtype, together) =
            (self.operands[2].dtype, if [from, to].iter().all(is_flat) { rows.len() } else { 1 });
        for row in rows.clone().step_by(together.max(1)) {
            let plane = Plane {
                extents: [together * columns.len(), channels],
                from: from.at(row, columns.start),
                from_strides: [from.strides[1], from.strides[2]],
                to: to.at(row, columns.start),
                to_strides: [to.strides[1], to.strides[2]],
            };
            // SAFETY: the plane is some rows of the box.
            unsafe { Mover::new(dtype, dtype).run(plane) };
        }
    }

    /// The patch of this number, in the operands themselves.
    fn patch(&self, bases: Bases<'_>, mut number: usize) -> Patch {
        let ([height, width, depth], [_, taps, output]) =
            (self.patch, self.operands.each_ref().map(Operand::shape));
        let [column, row, image, slab] = [3, 2, 1, 0].map(|axis| {
            let position = number % self.counts[axis];
            number /= self.counts[axis];
            position
        });
        let results = [
            row * height..output[1].min((row + 1) * height),
            column * width..output[2].min((column + 1) * width),
        ];
        Patch {
            image: self.image(bases, 0, image, slab * depth),
            filters: self.image(bases, 1, 0, slab * depth),
            output: self.image(bases, 2, image, slab * depth),
            read: [0, 1].map(|axis| self.read_by(axis, &results[axis])),
            taps: [taps[0], taps[1]],
            results,
            slides: self.slides,
            prefetches: self.is_staged == [false; 2]
                && self.slides.iter().all(|slide| slide.step == 1)
                && self.operands[2].bytes() > CACHED_BYTES,
            channels: if slab + 1 == self.counts[0] { output[3] - slab * depth } else { depth },
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], and no other thread has these patches.
    unsafe fn run_patches(&self, bases: Bases<'_>, numbers: Range<usize>) -> Result<()> {
        let (mut rooms, mut filters) = (<[Buffer; 3]>::default(), None::<(*mut u8, usize, Image)>);
        for mut patch in numbers.map(|number| self.patch(bases, number)) {
            let (from, to, channels) = (patch.image, patch.output, patch.channels);
            if patch.filters.strides[2] != self.size() as isize {
                let (stored, taps) = (patch.filters, patch.taps.map(|taps| 0..taps));
                patch.filters = match filters {
                    Some((start, len, copy)) if (start, len) == (stored.start, channels) => copy,
                    _ => {
                        let copy = self.staged(&mut rooms[2], &taps, channels)?;
                        // SAFETY: the copy has room for these filters.
                        unsafe { self.copy([stored, copy], &taps, channels) };
                        filters.insert((stored.start, channels, copy)).2
                    }
                };
            }
            if self.is_staged[0] {
                patch.image = self.staged(&mut rooms[0], &patch.read, channels)?;
            }
            if self.is_staged[1] {
                patch.output = self.staged(&mut rooms[1], &patch.results, channels)?;
            }
            // SAFETY: each box is within its operand, or has been given room, and this thread alone has these results.
            unsafe {
                if self.is_staged[0] {
                    self.copy([from, patch.image], &patch.read, channels);
                }
                if self.size() == 4 {
                    enter::<f32, _>(&patch)
                } else {
                    enter::<f64, _>(&patch)
                }
                if self.is_staged[1] {
                    self.copy([patch.output, to], &patch.results, channels);
                }
            }
        }
        Ok(())
    }
}

// SAFETY: `new` checked the output for overlap, patches divide it, and a leaf reads no position outside the image.
unsafe impl Kernel for Depthwise {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..2]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[2..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let [_, taps, output] = self.operands.each_ref().map(Operand::shape);
        let moves = 4 + 4 * self.is_staged.iter().filter(|&&is_staged| is_staged).count();
        let team =
            Team::for_work(Cost::per_line(output.count() * self.size(), taps[0] * taps[1] / 2 + moves));
        // SAFETY: the ranges have no patch in common.
        team.try_split(self.counts.iter().product(), |patches| unsafe { self.run_patches(bases, patches) })
    }
}
