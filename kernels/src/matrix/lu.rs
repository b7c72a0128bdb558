//! `PA = LU` with partial pivoting, a panel of columns at a time. One thread updates the next panel and factors it, while the
//! others update the later columns.

use std::ops::Range;
use std::sync::Mutex;

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;
use abaca_threads::{Cost, available};

use super::small::SIDE;
use super::triangular::solve_in_place;
use super::update::{subtract_product, subtract_serially};
use super::vectors::{axpy, divide, first_largest, vectorised};
use super::views::{Block, Rows, share};
use crate::Result;

const PANEL: usize = 64;
/// The columns of a panel that are eliminated one by one, before a product updates the rest of it.
const BLOCK: usize = 8;
/// A thread updates a multiple of this many columns at a time, which is a whole number of tiles on every back end.
const SHARED_COLUMNS: usize = 32;

pub fn lu<T: Real>(a: Block<'_, T>, packed: &mut Rows<'_, T>) -> Result<()> {
    let ([m, n], mut swaps) = (a.extents(), Vec::new());
    let (mut factors, mut numbers) = packed.split_columns(n);
    let (count, block) = (m.min(n), if m.min(n) <= SIDE { SIDE } else { BLOCK });
    factors.assign(a);
    let mut last = 0..0;
    while last.end < n && (last.end == 0 || !last.is_empty()) {
        let (next, found) = (last.end..count.min(last.end + PANEL), Mutex::new(Vec::new()));
        let (left, mut right) = factors.split_columns(last.end);
        let (l, cost) = (left.block(), Cost::cycles((m - last.start) * (n - last.end) * last.len() / 8));
        // Two strips for each thread even out their loads. More would have more edges, across which the prefetchers take lines.
        let width = (n - last.end).div_ceil(2 * available()).next_multiple_of(SHARED_COLUMNS);
        // If the next panel is more than a thread's part of the columns, all would wait for its update. So they share that.
        let ahead = if n - last.end < available() * next.len() { next.len() } else { 0 };
        if ahead > 0 {
            update(&mut right.part(0..m, 0..ahead), l, last.clone(), &swaps)?;
        }
        share(right.strips(next.len(), width), cost, &|columns, strip| {
            if columns.start >= ahead {
                update(strip, l, last.clone(), &swaps)?;
            }
            if columns.start < next.len() {
                let own = panel(&mut strip.part(next.start..m, 0..next.len()), block)?;
                *found.lock().expect("one share factors the panel") = own;
            }
            Ok(())
        })?;
        swaps.extend(found.into_inner().expect("no share panicked").into_iter().map(|row| next.start + row));
        last = next;
    }
    // Each panel still lacks the swaps of those after it.
    share(
        factors.part(0..m, 0..count).strips(PANEL, PANEL),
        Cost::cycles(count * count),
        &|columns, strip| {
            (columns.end..count).for_each(|i| strip.swap_rows(i, swaps[i]));
            Ok(())
        },
    )?;
    write_pivots(&mut numbers, &swaps);
    Ok(())
}

/// Writes the row that each row was, and the one that it was swapped with.
pub fn write_pivots<T: Real>(numbers: &mut Rows<'_, T>, swaps: &[usize]) {
    let number = |row: usize| T::from_u64(row as u64);
    (0..numbers.extents()[0]).for_each(|i| numbers.row(i).fill(number(i)));
    for (i, &other) in swaps.iter().enumerate() {
        (numbers[[i, 0]], numbers[[other, 0]], numbers[[i, 1]]) =
            (numbers[[other, 0]], numbers[[i, 0]], number(other));
    }
}

/// Does to some later columns what the elimination of a panel of `l` would have.
fn update<T: Real>(
    strip: &mut Rows<'_, T>,
    l: Block<'_, T>,
    panel: Range<usize>,
    swaps: &[usize],
) -> Result<()> {
    let [m, columns] = strip.extents();
    vectorised(
        #[inline(always)]
        || panel.clone().for_each(|i| strip.swap_rows(i, swaps[i])),
    );
    let (mut above, mut below) = strip.split(panel.end);
    let u = &mut above.part(panel.clone(), 0..columns);
    solve_in_place(l.part(panel.clone(), panel.clone()), Triangle::UnitLower, u)?;
    subtract_product(&mut below, l.part(panel.end..m, panel), u.block())
}

/// Factors a tall panel, and gives its swaps. It works on a transposed copy, in which a column is contiguous.
fn panel<T: Real>(a: &mut Rows<'_, T>, block: usize) -> Result<Vec<usize>> {
    let ([m, count], mut copy) = (a.extents(), a.block().t().copied()?);
    let (mut columns, mut swaps) = (copy.rows(), vec![0; count]);
    for first in (0..count).step_by(block) {
        let end = count.min(first + block);
        vectorised(
            #[inline(always)]
            || eliminate(&mut columns, first..end, &mut swaps),
        );
        let (done, mut rest) = columns.split(end);
        let (u, mut below) = rest.split_columns(end);
        let (u, l) = (u.block().part(0..count - end, first..end), done.block().part(first..end, end..m));
        subtract_serially(&mut below, u, l)?;
    }
    a.assign(copy.block().t());
    Ok(swaps)
}

/// Eliminates a block of columns. In the later ones it swaps, and finishes only the block's own rows.
#[inline(always)]
fn eliminate<T: Real>(columns: &mut Rows<'_, T>, block: Range<usize>, swaps: &mut [usize]) {
    let [count, m] = columns.extents();
    for j in block.clone() {
        swaps[j] = j + first_largest(&columns.row(j)[j..]);
        for other in 0..count {
            columns.row(other).swap(j, swaps[j]);
        }
        let (mut done, mut rest) = columns.split(j + 1);
        let (above, multipliers) = done.row(j).split_at_mut(j + 1);
        if above[j] != T::zero() {
            divide(multipliers, above[j]);
        }
        for other in 0..block.end - j - 1 {
            let (above, below) = rest.row(other)[..m].split_at_mut(j + 1);
            axpy(below, -above[j], multipliers);
        }
    }
    let (done, mut rest) = columns.split(block.end);
    for j in block.clone() {
        for i in j + 1..block.end {
            let multiplier = done[[j, i]];
            for other in 0..count - block.end {
                let column = rest.row(other);
                column[i] = (-column[j]).mul_add(multiplier, column[i]);
            }
        }
    }
}
