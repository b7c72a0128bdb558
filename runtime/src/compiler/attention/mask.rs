//! Finds the keys on which a mask's rows differ. Those before need no mask, and those after are not computed.

use std::ops::Range;
use std::sync::OnceLock;

use abaca_kernels::threads::{Cost, Team};
use abaca_shape::{Layout, Shape};

use crate::Result;

/// This many keys are compared at once.
pub const RUN: usize = 32;

/// For each matrix of a mask and each block of `step` of its rows, in that order, the keys from one that not all of those
/// rows see up to the last that any does. Either end may be further out, by less than a run.
pub fn edges(layout: &Layout, bytes: &[u8], step: usize) -> Result<Vec<Range<usize>>> {
    let rank = layout.shape().rank() - 2;
    let (&[rows, columns], &[row_step, key_step]) = (&layout.shape()[rank..], &layout.strides()[rank..])
    else {
        unreachable!("a mask has two axes after the batch's")
    };
    let matrices =
        Layout::new(Shape::new(&layout.shape()[..rank])?, &layout.strides()[..rank], layout.offset())?;
    let blocks = matrices
        .offsets()
        .flat_map(|start| (0..rows).step_by(step).map(move |first| (start, first, OnceLock::new())));
    let blocks: Vec<_> = blocks.collect();
    let widen = |Range { start: open, end: reach }, row: usize| {
        if key_step == 1 {
            // Prefetchers follow only reads that go forward.
            let open =
                RUN * bytes[row..row + open].as_chunks().0.iter().take_while(|&run| *run == [1; RUN]).count();
            let (runs, rest) = bytes[row + reach..row + columns].as_chunks();
            let seen = runs
                .iter()
                .zip(1..)
                .fold(0, |seen, (run, count)| if *run == [0; RUN] { seen } else { count });
            return open..if rest.contains(&1) { columns } else { reach + seen * RUN };
        }
        let sees = |key: usize| bytes[row.wrapping_add_signed(key as isize * key_step)] != 0;
        (0..open).find(|&key| !sees(key)).unwrap_or(open)
            ..(reach..columns).rfind(|&key| sees(key)).map_or(reach, |key| key + 1)
    };
    Team::for_work(Cost::per_line(layout.shape().count(), 4)).try_split(blocks.len(), |own| {
        for (start, first, edges) in &blocks[own] {
            let starts = (*first..rows.min(first + step))
                .map(|row| start.wrapping_add_signed(row as isize * row_step));
            edges.get_or_init(|| starts.fold(Range { start: columns, end: 0 }, widen));
        }
        Result::<_>::Ok(())
    })?;
    Ok(blocks.into_iter().filter_map(|block| block.2.into_inner()).collect())
}
