//! From the solutions of two halves to that of a tridiagonal or bidiagonal matrix.
//!
//! In the halves' vectors the matrix is diagonal but for one vector `z`. A value whose part of `z` is negligible, or can be
//! rotated onto a close neighbour's, is already right. The others are roots of the secular equation, and their vectors are
//! mixes of the old ones, which products find.

use std::sync::Mutex;

use abaca_scalar::lanes::Real;
use abaca_threads::{Cost, Team};

use super::Fault;
use super::rotations::{SWEPT, rotation, turn};
use super::secular::{Root, Secular};
use super::vectors::vectorised;
use super::views::{Owned, Rows, piece_len, share};
use crate::Result;

/// Halves of up to this many rows in all are solved side by side. Larger ones each have work for every thread.
const SIDE_BY_SIDE: usize = 1024;
/// The most new vectors that a thread makes at a time.
const SHARED_VECTORS: usize = 48;

/// The elements of the vectors that are kept. A merge reads only their ends, so the values do not depend on this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    Nothing,
    Ends,
    All,
}

impl Kept {
    /// What a whole matrix needs, whose vectors may have this many elements.
    pub fn at_top(vectors: bool, len: usize) -> Self {
        match vectors {
            true => Self::All,
            false if len > SWEPT => Self::Ends,
            false => Self::Nothing,
        }
    }

    pub fn of<T: Real>(self, vectors: Owned<T>) -> Result<Owned<T>> {
        if self == Self::All {
            return Ok(vectors);
        }
        let ([count, len], all) = (vectors.block().extents(), vectors.block());
        let mut ends = Owned::new(count, 2)?;
        (0..count).for_each(|i| ends.rows().row(i).copy_from_slice(&[all[[i, 0]], all[[i, len - 1]]]));
        Ok(ends)
    }
}

/// Solves the two halves of a matrix of `n` rows.
pub(super) fn both<H: Send, R: Send>(
    n: usize,
    halves: [H; 2],
    solve: impl Fn(H) -> Result<R, Fault> + Sync,
) -> Result<[R; 2], Fault> {
    let slots = halves.map(|half| Mutex::new((Some(half), None)));
    let work = |half: usize| {
        let (problem, solution) = &mut *slots[half].lock().expect("one share has each half");
        *solution = problem.take().map(&solve);
    };
    if n <= SIDE_BY_SIDE {
        Team::for_work(Cost::cycles(50 * n * n)).run(2, work)
    } else {
        (0..2).for_each(work)
    }
    let [first, second] =
        slots.map(|slot| slot.into_inner().ok().and_then(|slot| slot.1).expect("both were solved"));
    Ok([first?, second?])
}

/// The old vectors, as rows. Most are zero in one half of the columns, which the products skip.
pub struct Side<T> {
    vectors: Owned<T>,
    middle: usize,
    /// Whether each has elements before the middle, and after it.
    halves: Vec<[bool; 2]>,
}

impl<T: Real> Side<T> {
    /// The vectors of two halves. `z` is the last element of each upper one and the first of each lower one, times `link`.
    pub fn joined(upper: &Owned<T>, lower: &Owned<T>, kept: Kept, link: [T; 2]) -> Result<(Self, Vec<f64>)> {
        let (upper, lower, dropped) = (upper.block(), lower.block(), usize::from(kept == Kept::Ends));
        let ([above, left], [below, right]) = (upper.extents(), lower.extents());
        let product = |x: T, y: T| x.convert::<f64>() * y.convert::<f64>();
        let ends = (0..above).map(|i| product(upper[[i, left - 1]], link[0]));
        let z = ends.chain((0..below).map(|i| product(lower[[i, 0]], link[1]))).collect();
        let (middle, width) = (left - dropped, left + right - 2 * dropped);
        let mut vectors = Owned::zeros(above + below, width)?;
        vectors.rows().part(0..above, 0..middle).assign(upper.part(0..above, 0..middle));
        vectors.rows().part(above..above + below, middle..width).assign(lower.part(0..below, dropped..right));
        Ok((
            Self { vectors, middle, halves: (0..above + below).map(|i| [i < above, i >= above]).collect() },
            z,
        ))
    }

    /// The left singular vectors of two halves, and between them the axis of the row that links those.
    pub fn around_one(upper: &Owned<T>, lower: &Owned<T>) -> Result<Self> {
        let ([n, _], link) = (upper.block().extents(), [T::zero(); 2]);
        let mut longer = Owned::zeros(n + 1, n + 1)?;
        longer.rows().part(0..n, 0..n).assign(upper.block());
        longer.rows()[[n, n]] = T::one();
        Ok(Self::joined(&longer, lower, Kept::All, link)?.0)
    }

    /// `(x, y) = (c x + s y, c y - s x)`, for the vectors of these numbers.
    pub fn rotate(&mut self, [x, y]: [usize; 2], c: f64, s: f64) {
        let width = self.vectors.block().extents()[1];
        let rows = self.vectors.elements().get_disjoint_mut([x, y].map(|i| i * width..(i + 1) * width));
        let [first, second] = rows.expect("a rotation turns two vectors");
        vectorised(
            #[inline(always)]
            || turn(first, second, T::from_f64(c), T::from_f64(s)),
        );
        let either = [0, 1].map(|half| self.halves[x][half] | self.halves[y][half]);
        (self.halves[x], self.halves[y]) = (either, either);
    }

    /// The new vectors: one for each root, then the `settled` ones as they are, then any null one.
    fn mixed(self, live: &[usize], settled: &[usize], mixes: &Mixes<'_>, is_left: bool) -> Result<Owned<T>> {
        let (old, count) = (self.vectors.block(), live.len());
        let [rows, width] = old.extents();
        // Those with only a first half come first and those with only a second half last, so each product takes a run.
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|&j| (self.halves[live[j]][1], !self.halves[live[j]][0]));
        let having = |half: usize| live.iter().filter(|&&row| self.halves[row][half]).count();
        let halves = [(0..having(0), 0..self.middle), (count - having(1)..count, self.middle..width)];
        let (mut sorted, mut new) = (Owned::new(count, width)?, Owned::new(rows, width)?);
        (0..count).for_each(|j| sorted.rows().row(j).copy_from_slice(old.row(live[order[j]])));
        for (i, row) in (count..).zip(settled.iter().copied().chain(count + settled.len()..rows)) {
            new.rows().row(i).copy_from_slice(old.row(row));
        }
        let (sorted, cost) = (sorted.block(), Cost::cycles(count * count * (width / 16 + 3)));
        let step = piece_len(count, cost, 1, [SHARED_VECTORS / 3, SHARED_VECTORS]);
        share(new.rows().part(0..count, 0..width).runs(step, step), cost, &|run, new| {
            let mut weights = Owned::new(count, run.len())?;
            mixes.write(&mut weights.rows(), run.start, &order, is_left);
            for (used, columns) in halves.clone() {
                let product = weights
                    .block()
                    .part(used.clone(), 0..run.len())
                    .t()
                    .times(sorted.part(used, columns.clone()))?;
                new.part(0..run.len(), columns).assign(product.block());
            }
            Ok(())
        })?;
        Ok(new)
    }
}

/// How much of each old vector each new one has.
struct Mixes<'a> {
    equation: &'a Secular<'a>,
    roots: &'a [Root],
    z: Vec<f64>,
}

impl Mixes<'_> {
    /// Writes a column of unit length for each root from `first` on, with a row for each pole in `order`.
    fn write<T: Real>(&self, weights: &mut Rows<'_, T>, first: usize, order: &[usize], is_left: bool) {
        let [_, count] = weights.extents();
        let roots: [Root; SHARED_VECTORS] = std::array::from_fn(|i| self.roots[first + i.min(count - 1)]);
        let (origins, offsets) = (roots.map(|root| root.origin), roots.map(|root| root.offset));
        let (mut wide, mut squares) = (vec![0.0; order.len() * count], [0.0; SHARED_VECTORS]);
        vectorised(
            #[inline(always)]
            || {
                for (row, &j) in wide.chunks_exact_mut(count).zip(order) {
                    let value = self.equation.values[j];
                    let top = if is_left { self.z[j] * value } else { self.z[j] };
                    for (x, (&origin, &offset)) in row.iter_mut().zip(origins.iter().zip(&offsets)) {
                        *x = top / (self.equation.gap(value, origin) - offset);
                    }
                    // The pole at zero stands for the row that holds `z`.
                    if is_left && j == 0 {
                        row.fill(-1.0);
                    }
                    squares.iter_mut().zip(&*row).for_each(|(sum, &x)| *sum = x.mul_add(x, *sum));
                }
                squares[..count].iter_mut().for_each(|sum| *sum = sum.sqrt().recip());
                for (i, row) in wide.chunks_exact(count).enumerate() {
                    for (to, (x, scale)) in weights.row(i).iter_mut().zip(row.iter().zip(&squares)) {
                        *to = T::from_f64(x * scale);
                    }
                }
            },
        );
    }
}

/// `diag(values) + weight z zᵀ`, or if it `is_singular`, `diag(values)` with `z` for its middle row, whose value is zero.
pub struct Merge<'a, T> {
    pub values: &'a mut [T],
    pub z: Vec<f64>,
    pub weight: f64,
    pub right: Side<T>,
    pub left: Option<Side<T>>,
    pub is_singular: bool,
}

impl<T: Real> Merge<'_, T> {
    /// Leaves the new values, and gives the right vectors and the left ones.
    pub fn run(mut self) -> Result<(Owned<T>, Option<Owned<T>>)> {
        let mut values: Vec<f64> = self.values.iter().map(|value| value.convert()).collect();
        let (live, settled) = self.deflate(&mut values);
        let picked = |all: &[f64]| live.iter().map(|&i| all[i]).collect::<Vec<_>>();
        let (poles, z) = (picked(&values), picked(&self.z));
        let equation = Secular { values: &poles, is_squared: self.is_singular, z: &z, weight: self.weight };
        let roots = equation.roots();
        let found = roots.iter().map(|&root| equation.value(root)).chain(settled.iter().map(|&i| values[i]));
        self.values.iter_mut().zip(found).for_each(|(to, value)| *to = T::from_f64(value));
        let mixes = Mixes { equation: &equation, roots: &roots, z: equation.exact_z(&roots) };
        let left = self.left.map(|left| left.mixed(&live, &settled, &mixes, true)).transpose()?;
        Ok((self.right.mixed(&live, &settled, &mixes, false)?, left))
    }

    /// Gives the values that are left to the equation, which rise strictly, and those that are settled.
    fn deflate(&mut self, values: &mut [f64]) -> (Vec<usize>, Vec<usize>) {
        let (n, epsilon) = (values.len(), T::epsilon().convert::<f64>());
        let sizes =
            values.iter().map(|value| value.abs()).chain(self.z.iter().map(|z| z.abs() * self.weight));
        // The whole matrix was scaled to a size near 1.
        let tolerance = epsilon * sizes.fold(epsilon, f64::max);
        let (mut order, mut live, mut settled) = (Vec::from_iter(0..n), Vec::new(), Vec::new());
        if self.is_singular {
            // The middle row's own column stays, and the other values stay clear of its zero.
            let middle = order.remove(n / 2);
            self.z[middle] = self.z[middle].abs().max(tolerance / 4.0).copysign(self.z[middle]);
            live.push(middle);
        }
        let fixed = live.len();
        order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
        for i in order {
            if self.z[i].abs() * self.weight <= tolerance {
                settled.push(i);
                continue;
            }
            if self.is_singular {
                values[i] = values[i].max(tolerance / 4.0);
            }
            if let Some(&last) = live[fixed..].last() {
                let ((c, s, r), gap) = (rotation(self.z[i], self.z[last]), values[i] - values[last]);
                if (gap * c * s).abs() <= tolerance {
                    std::iter::once(&mut self.right)
                        .chain(&mut self.left)
                        .for_each(|side| side.rotate([i, last], c, s));
                    // Rounding must not take the survivor below the value that it replaces.
                    let moved = gap * s * s;
                    (self.z[i], values[i], values[last]) =
                        (r, (values[i] - moved).max(values[last]), values[last] + moved);
                    settled.extend(live.pop());
                }
            }
            live.push(i);
        }
        (live, settled)
    }
}
