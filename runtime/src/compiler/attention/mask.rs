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
    let widen = |Range { start: open, end: reach }, (above, row): (usize, usize)| {
        if key_step == 1 {
            // Prefetchers follow only reads that go forward.
            let open =
                RUN * bytes[row..row + open].as_chunks().0.iter().take_while(|&run| *run == [1; RUN]).count();
            // A row that is the one above, shifted right, sees no further than that by the shift.
            let last = if above > 0 && row_step <= 0 {
                columns.min(reach + row_step.unsigned_abs())
            } else {
                columns
            };
            let (runs, rest) = bytes[row + reach..row + last].as_chunks();
            let seen = runs
                .iter()
                .zip(1..)
                .fold(0, |seen, (run, count)| if *run == [0; RUN] { seen } else { count });
            return open..if rest.contains(&1) { last } else { reach + seen * RUN };
        }
        let sees = |key: usize| bytes[row.wrapping_add_signed(key as isize * key_step)] != 0;
        (0..open).find(|&key| !sees(key)).unwrap_or(open)
            ..(reach..columns).rfind(|&key| sees(key)).map_or(reach, |key| key + 1)
    };
    Team::for_work(Cost::per_line(layout.shape().count(), 4)).try_split(blocks.len(), |own| {
        for (start, first, edges) in &blocks[own] {
            let starts = (*first..rows.min(first + step))
                .map(|row| start.wrapping_add_signed(row as isize * row_step));
            edges.get_or_init(|| starts.enumerate().fold(Range { start: columns, end: 0 }, widen));
        }
        Result::<_>::Ok(())
    })?;
    Ok(blocks.into_iter().filter_map(|block| block.2.into_inner()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_hold_every_key_on_which_overlapping_rows_differ() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (rows, columns, row_step) = (rng.usize(1..40), rng.usize(1..300), rng.isize(-70..70));
            let (span, stray) = ((rows - 1) * row_step.unsigned_abs(), rng.usize(..600));
            let ones = rng.usize(..=span + columns);
            let bytes: Vec<_> =
                (0..span + columns).map(|at| u8::from((at < ones) != (at == stray))).collect();
            let offset = if row_step < 0 { span } else { 0 };
            let layout = Layout::new(Shape::new(&[rows, columns]).unwrap(), &[row_step, 1], offset).unwrap();
            let Range { start, end } = edges(&layout, &bytes, rows).unwrap().remove(0);
            let keys = |value| {
                layout
                    .offsets()
                    .enumerate()
                    .filter(|&(_, at)| bytes[at] == value)
                    .map(|(i, _)| i % columns)
                    .collect::<Vec<_>>()
            };
            let (open, reach) = (
                keys(0).into_iter().min().unwrap_or(columns),
                keys(1).into_iter().max().map_or(0, |key| key + 1),
            );
            assert!(
                (start..start + RUN).contains(&open) && (reach..reach + RUN).contains(&end),
                "{layout:?}"
            );
        }
    }
}
