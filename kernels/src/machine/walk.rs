//! The tile machine's driver: it walks the tiles, and runs a schedule on each.

use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::tile::Tile;
use abaca_storage::Buffer;
use smallvec::SmallVec;

use super::chain;
use super::formula::Formula;
use super::packer::repeat;
use super::schedule::{Instruction, Local, Schedule};
use super::tiling::Tiling;
use crate::{Bases, Operand, Result};

/// The bytes of a register, for a short formula and a long one: all should fit the L1 cache.
const TILE_BYTES: [usize; 2] = [4096, 2048];
/// The elements of a tile that needs no register, and so no room in a cache.
const STREAMED_TILE: usize = 1 << 14;

#[derive(Debug)]
pub struct Walk {
    tiling: Tiling,
    schedule: Schedule,
    /// The byte offset of each operand's first element.
    starts: SmallVec<[usize; 4]>,
    /// For each axis of tiles, fastest first: how many it has, and each operand's stride in bytes.
    levels: Vec<(usize, SmallVec<[isize; 4]>)>,
    pub tiles: usize,
    depth: usize,
    register_bytes: usize,
    scratch_bytes: usize,
}

impl Walk {
    pub fn new(formula: &Formula, operands: &[Operand]) -> Self {
        let (leader, size) =
            (formula.inputs.len(), formula.types.iter().map(|t| t.size()).fold(1, usize::max));
        let mut tiling =
            Tiling::new(operands, leader, TILE_BYTES[usize::from(formula.nodes.len() > 24)] / size);
        let schedule = Schedule::new(formula, &tiling);
        let registers = schedule.locals.iter().filter(|local| matches!(local, Local::Register)).count();
        if registers == 0 && schedule.body.len() == 1 && tiling.rows.step == 1 && tiling.middle.is_empty() {
            tiling.columns.step = tiling.columns.axis.extent.min(STREAMED_TILE);
        }

        let cuts = [&tiling.columns, &tiling.rows].map(|cut| (&cut.axis, cut.step));
        let level = |(axis, step): (&super::tiling::Axis, usize)| {
            let bytes = |(stride, operand): (&isize, &Operand)| {
                stride.wrapping_mul((step * operand.dtype.size()) as isize)
            };
            (axis.extent.div_ceil(step), axis.strides.iter().zip(operands).map(bytes).collect())
        };
        let levels: Vec<_> =
            cuts.into_iter().chain(tiling.outer.iter().rev().map(|axis| (axis, 1))).map(level).collect();
        let tiles: usize = levels.iter().map(|level| level.0).product();
        // One cache line more keeps the registers from falling on the same cache sets.
        let register_bytes = (tiling.len() * size).next_multiple_of(64) | 64;
        Self {
            starts: operands.iter().map(|o| o.layout.offset().wrapping_mul(o.dtype.size())).collect(),
            levels,
            tiles,
            depth: tiling.depth(),
            register_bytes,
            scratch_bytes: registers * register_bytes,

            tiling,
            schedule,
        }
    }

    /// How many operands are packed or unpacked for each tile.
    pub fn moves(&self) -> usize {
        self.schedule.body.iter().filter(|step| matches!(step, Instruction::Move { .. })).count()
    }

    /// For each input, the last time at which it is read; for each output, when it is written.
    pub fn access_times(&self) -> &[usize] {
        &self.schedule.access_times
    }

    /// Runs some of the tiles.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), for those tiles.
    pub unsafe fn run(&self, bases: Bases<'_>, tiles: Range<usize>) -> Result<()> {
        #[repr(align(64))]
        struct Stack([MaybeUninit<u8>; 3072]);
        let (mut stack, mut heap) = (Stack([MaybeUninit::uninit(); 3072]), None);
        let mut scratch = stack.0.as_mut_ptr().cast::<u8>();
        if self.scratch_bytes > size_of::<Stack>() {
            scratch = heap.insert(Buffer::new(self.scratch_bytes)?).bytes_mut().as_mut_ptr();
        }
        let (mut few, mut many) = ([std::ptr::null_mut(); 24], Vec::new());
        let count = self.starts.len() + self.schedule.locals.len();
        let slots = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, std::ptr::null_mut());
            &mut many
        });
        let (operands, locals) = slots.split_at_mut(self.starts.len());
        for ((slot, base), &start) in operands.iter_mut().zip(bases.0).zip(&self.starts) {
            *slot = base.wrapping_add(start);
        }
        for (slot, local) in locals.iter_mut().zip(&self.schedule.locals) {
            *slot = match local {
                Local::Constant(word) => std::ptr::from_ref(word).cast::<u8>().cast_mut(),
                Local::Register => {
                    let next = scratch.wrapping_add(self.register_bytes);
                    std::mem::replace(&mut scratch, next)
                }
            };
        }
        let Tiling { rows, columns, .. } = &self.tiling;
        if self.tiles == 1 && !tiles.is_empty() {
            // SAFETY: the slots point to the only tile, and to registers of its size.
            unsafe {
                self.execute(&self.schedule.prologue, slots, rows.step, columns.step);
                self.execute(&self.schedule.body, slots, rows.step, columns.step);
            }
            return Ok(());
        }

        let shift = |slots: &mut [*mut u8], strides: &[isize], steps: isize| {
            slots
                .iter_mut()
                .zip(strides)
                .for_each(|(slot, stride)| *slot = slot.wrapping_offset(stride.wrapping_mul(steps)));
        };
        let mut rest = tiles.start;
        let mut positions = SmallVec::<[usize; 6]>::new();
        for (count, strides) in &self.levels {
            positions.push(rest % count);
            shift(slots, strides, (rest % count) as isize);
            rest /= count;
        }
        let fastest = usize::from(self.levels[0].0 == 1);
        for tile in tiles.clone() {
            let size = (rows.size(positions[1]), columns.size(positions[0]));
            // SAFETY: the slots point to a tile of that size. Along the fastest axis an invariant
            // operand has stride 0, and only the last tile is smaller than the one it was packed for.
            unsafe {
                if tile == tiles.start || positions[fastest] == 0 {
                    self.execute(&self.schedule.prologue, slots, size.0, size.1);
                }
                self.execute(&self.schedule.body, slots, size.0, size.1);
            }
            for (position, (count, strides)) in positions.iter_mut().zip(&self.levels).skip(fastest) {
                *position += 1;
                if *position < *count {
                    shift(slots, strides, 1);
                    break;
                }
                *position = 0;
                shift(slots, strides, 1 - *count as isize);
            }
        }
        Ok(())
    }

    /// # Safety
    /// `slots` are as the schedule expects, for a tile of `rows` by `columns`.
    #[inline(always)]
    unsafe fn execute(&self, instructions: &[Instruction], slots: &[*mut u8], rows: usize, columns: usize) {
        let len = rows * self.depth * columns;
        let at = |slot: u32| slots[slot as usize];
        for instruction in instructions {
            // SAFETY: the schedule writes only registers and outputs, and each value before it is read.
            unsafe {
                match *instruction {
                    Instruction::Call { function, result, operands } => {
                        function(&Tile {
                            result: at(result),
                            operands: operands.map(|slot| at(slot).cast_const()),
                            len,
                        });
                    }
                    Instruction::Chain { dtype, ref links } => chain::run(dtype, links, slots.as_ptr(), len),
                    Instruction::Move { ref packer, unpack, strided, packed } => {
                        packer.run(unpack, at(strided), at(packed), rows, columns)
                    }
                    Instruction::Fill { dtype, from, to } => repeat(dtype, at(from), at(to), len),
                }
            }
        }
    }
}
