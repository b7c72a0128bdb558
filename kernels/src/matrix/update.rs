//! `C -= AB` in place, which is most of the arithmetic of a large factorisation. [`Dot`](crate::Dot) writes a new array, and
//! at these short depths a pass to subtract that would cost as much as the product.
//!
//! Each block of [`DEPTH`] inner positions is a chain of fused multiply-adds from zero, and is then subtracted.

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, dispatch, prefetch};
use abaca_threads::{Cost, available};

use super::views::{Block, Owned, Rows, piece_len, share};
use crate::Result;

const DEPTH: usize = 256;
/// Fewer multiplications take less time than planning a product does.
const LEAST_PLANNED: usize = 1024;
const NEAR_BYTES: usize = 128;
/// The part of `B` that is packed at once stays in the L2 cache.
const PACKED_BYTES: usize = 192 << 10;
/// A tile is two vectors wide, and this many rows tall with 32 registers and with 16.
const TALLEST: usize = 8;
const SHORTEST: usize = 6;
/// The most columns of a share, and the units of its columns and rows: whole register tiles on every back end.
const SHARE: usize = 96;
const NARROWEST: usize = 32;
const LOWEST: usize = 48;

/// The rows of a tile on the active back end.
pub fn tile_rows() -> usize {
    struct Height;
    impl Job for Height {
        type Output = usize;

        #[inline(always)]
        fn run<S: Simd>(self) -> usize {
            if S::REGISTERS >= 32 { TALLEST } else { SHORTEST }
        }
    }
    dispatch(Height)
}

/// `c -= a b`, on threads. The rows of `b` are contiguous.
pub fn subtract_product<T: Real>(c: &mut Rows<'_, T>, a: Block<'_, T>, b: Block<'_, T>) -> Result<()> {
    let ([m, n], depth) = (c.extents(), b.extents()[0]);
    // One column would leave a tile's lanes idle, where a product's run along the rows.
    if n == 1 && m * depth >= LEAST_PLANNED {
        for inner in (0..depth).step_by(DEPTH).map(|first| first..depth.min(first + DEPTH)) {
            let sums = a.part(0..m, inner.clone()).times(b.part(inner, 0..1))?;
            (0..m).for_each(|i| c[[i, 0]] = c[[i, 0]] - sums.block()[[i, 0]]);
        }
        return Ok(());
    }
    let cost = Cost::cycles(m * n * depth / 8);
    if !cost.is_worth_sharing() || available() == 1 {
        return subtract_serially(c, a, b);
    }
    // Each tile packs its columns of `b`, so the rows are cut last.
    let width = piece_len(n, cost, 1, [NARROWEST, SHARE]);
    let height = piece_len(m * n.div_ceil(width), cost, 2, [LOWEST, m.max(LOWEST)]);
    share(c.tiles([height, width]), cost, &|[rows, columns], c| {
        subtract_serially(c, a.part(rows, 0..depth), b.part(0..depth, columns))
    })
}

/// `c -= uᵀu`, on the upper triangle at least.
pub fn subtract_gram<T: Real>(c: &mut Rows<'_, T>, u: Block<'_, T>) -> Result<()> {
    let [depth, n] = u.extents();
    let cost = Cost::cycles(n * n * depth / 16);
    let width = piece_len(n, cost, 2, [NARROWEST, SHARE]);
    let mut tiles = c.tiles([piece_len(n * n.div_ceil(width) / 2, cost, 2, [LOWEST, n.max(LOWEST)]), width]);
    tiles.retain(|([rows, columns], _)| rows.start < columns.end);
    // The tallest strips go first, so that the short ones even out the threads' loads.
    tiles.reverse();
    share(tiles, cost, &|[rows, columns], c| {
        let rows = rows.start..rows.end.min(columns.end);
        let (c, a) = (&mut c.part(0..rows.len(), 0..columns.len()), u.part(0..depth, rows.clone()).t());
        subtract(
            c,
            a,
            u.part(0..depth, columns.clone()),
            Some(columns.start as isize - rows.start as isize),
            DEPTH,
        )
    })
}

/// `c -= a b`, on this thread.
pub fn subtract_serially<T: Real>(c: &mut Rows<'_, T>, a: Block<'_, T>, b: Block<'_, T>) -> Result<()> {
    subtract(c, a, b, None, DEPTH)
}

/// `-a b`, in chains of about the root of the depth. Like terms round alike, so the error of one long chain grows as its length.
pub fn negated_product<T: Real>(a: Block<'_, T>, b: Block<'_, T>) -> Result<Owned<T>> {
    let ([m, depth], [_, n]) = (a.extents(), b.extents());
    let mut product = Owned::zeros(m, n)?;
    subtract(&mut product.rows(), a, b, None, (depth.isqrt() + 1).next_multiple_of(16).min(DEPTH))?;
    Ok(product)
}

/// With `diagonal`, the row where the first column meets it, tiles that are all below the diagonal are left out.
fn subtract<T: Real>(
    c: &mut Rows<'_, T>,
    a: Block<'_, T>,
    b: Block<'_, T>,
    diagonal: Option<isize>,
    chain: usize,
) -> Result<()> {
    let ([m, n], depth) = (c.extents(), b.extents()[0]);
    assert!(a.extents() == [m, depth] && b.extents()[1] == n && (b.strides()[1] == 1 || n <= 1));
    if m == 0 || n == 0 || depth == 0 {
        return Ok(());
    }
    let deepest = depth.min(DEPTH / chain * chain);
    let width = (PACKED_BYTES / size_of::<T>() / deepest).min(n).next_multiple_of(2 * MAX_LANES);
    let mut scratch = Owned::new(deepest, width + TALLEST)?;
    let (packed, sliver) = scratch.elements().split_at_mut(deepest * width);
    for left in (0..n).step_by(width) {
        let columns = left..n.min(left + width);
        for inner in (0..depth).step_by(deepest).map(|first| first..depth.min(first + deepest)) {
            let (a, b) = (a.part(0..m, inner.clone()), b.part(inner, columns.clone()));
            let (c, diagonal) =
                (c.part(0..m, columns.clone()), diagonal.map_or(m as isize, |row| row + left as isize));
            dispatch(Update { c, a, b, diagonal, chain, packed, sliver });
        }
    }
    Ok(())
}

struct Update<'a, T> {
    c: Rows<'a, T>,
    a: Block<'a, T>,
    b: Block<'a, T>,
    diagonal: isize,
    chain: usize,
    /// Room for `b` in whole tiles, and for a tile's rows of `a`.
    packed: &'a mut [T],
    sliver: &'a mut [T],
}

impl<T: Real> Job for Update<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        if const { S::REGISTERS >= 32 } {
            self.sweep::<T::Vector<S>, TALLEST>();
        } else {
            self.sweep::<T::Vector<S>, SHORTEST>();
        }
    }
}

impl<T: Real> Update<'_, T> {
    #[inline(always)]
    fn sweep<V: Lanes<Elem = T>, const ROWS: usize>(self) {
        let Self { mut c, a, b, diagonal, chain, packed, sliver } = self;
        let ([m, n], depth, width) = (c.extents(), b.extents()[0], 2 * V::LANES);
        let packed = &mut packed[..depth * n.next_multiple_of(width)];
        // The rows of a narrow `b` are as close as packed ones, and a few tiles would not repay a copy.
        let is_in_place = b.strides()[0].unsigned_abs() * size_of::<T>() <= NEAR_BYTES || m <= 2 * ROWS;
        let first_packed = if is_in_place { n / width } else { 0 };
        for k in 0..if first_packed * width < n { depth } else { 0 } {
            let row = b.row(k).as_ptr();
            for half in 2 * first_packed..2 * n.div_ceil(width) {
                let (from, left) = (row.wrapping_add(half * V::LANES), n.saturating_sub(half * V::LANES));
                // SAFETY: `left` elements of the row are at `from`, and `packed` has `depth` rows of each strip.
                unsafe {
                    let vector = if left >= V::LANES { V::load(from) } else { V::load_first(from, left) };
                    vector
                        .store(packed.as_mut_ptr().add((half / 2 * depth + k) * width + half % 2 * V::LANES));
                }
            }
        }
        for top in (0..m).step_by(ROWS) {
            let height = ROWS.min(m - top);
            let (mut rows, mut step) = ([std::ptr::null(); ROWS], a.strides()[1]);
            for (i, row) in rows.iter_mut().enumerate() {
                *row = a.address([top + i.min(height - 1), 0]);
            }
            // Inner positions that are far apart would each take a cache line, and a page, for every tile.
            if step != 1 && n > width {
                for (k, part) in sliver.as_chunks_mut::<ROWS>().0[..depth].iter_mut().enumerate() {
                    prefetch(rows[ROWS - 1].wrapping_offset(k as isize * step).wrapping_add(ROWS));
                    for i in 0..ROWS {
                        // SAFETY: each of `rows` starts a row of `a`, which has `depth` elements.
                        part[i] = unsafe { rows[i].offset(k as isize * step).read() };
                    }
                }
                (rows, step) = (std::array::from_fn(|i| sliver.as_ptr().wrapping_add(i)), ROWS as isize);
            }
            for strip in top.saturating_add_signed(-diagonal) / width..n.div_ceil(width) {
                let mut part = c.part(top..top + height, strip * width..n.min((strip + 1) * width));
                let (start, pitch) = match strip >= first_packed {
                    true => (packed[strip * depth * width..].as_ptr(), width as isize),
                    false => (b.address([0, strip * width]), b.strides()[0]),
                };
                let mut first = 0;
                while first < depth {
                    let (right, len) =
                        (start.wrapping_offset(first as isize * pitch), chain.min(depth - first));
                    // SAFETY: each of `rows` starts `depth` elements of `a` or of the sliver, and the strip has `depth` rows.
                    unsafe {
                        tile::<V, ROWS>(&mut part, (rows, first as isize * step, step), (right, pitch), len)
                    };
                    first += chain;
                }
            }
        }
    }
}

/// # Safety
/// From offset `at` on, each of `rows` has `len` elements that are `step` apart. `strip` has `len` pairs of vectors that are
/// `pitch` apart.
#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize>(
    c: &mut Rows<'_, V::Elem>,
    (rows, mut at, step): ([*const V::Elem; ROWS], isize, isize),
    (mut strip, pitch): (*const V::Elem, isize),
    len: usize,
) {
    let ([height, width], lanes) = (c.extents(), V::LANES);
    let mut sums = [[V::constant(0.0); 2]; ROWS];
    for i in 0..ROWS {
        prefetch(c.block().address([i, width - 1]));
        prefetch(c.block().address([i, 0]));
    }
    // SAFETY: the caller promises the rows and the strip, and a row of `c` has `width` elements.
    unsafe {
        for _ in 0..len {
            let (left, right) = (V::load(strip), V::load(strip.add(lanes)));
            for i in 0..ROWS {
                let factor = V::splat(rows[i].offset(at).read());
                sums[i] = [factor.mul_add(left, sums[i][0]), factor.mul_add(right, sums[i][1])];
            }
            (at, strip) = (at + step, strip.wrapping_offset(pitch));
        }
        if [height, width] == [ROWS, 2 * lanes] {
            for (i, sums) in sums.iter().enumerate() {
                let row = c.row(i).as_mut_ptr();
                (V::load(row) - sums[0]).store(row);
                (V::load(row.add(lanes)) - sums[1]).store(row.add(lanes));
            }
            return;
        }
        let mut spilled = [[V::Elem::default(); 2 * MAX_LANES]; ROWS];
        for i in 0..ROWS {
            sums[i][0].store(spilled[i].as_mut_ptr());
            sums[i][1].store(spilled[i].as_mut_ptr().add(lanes));
        }
        for (i, sums) in spilled[..height].iter().enumerate() {
            c.row(i).iter_mut().zip(sums).for_each(|(x, &sum)| *x = *x - sum);
        }
    }
}
