//! Factorisations of complex matrices, by one row or one reflection at a time. Reflections leave a real tridiagonal or
//! bidiagonal matrix, which the real code solves.
//!
//! A vector has its parts interleaved. Beside `v` lies `iv`, so that real loops find `vᴴx` and `x + cv`.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use abaca_scalar::lanes::Real;
use abaca_shape::Factorisation;

use super::lu::write_pivots;
use super::vectors::{CHAIN, axpy, divide, dot, first_largest, noise, norm, normalise, tiny, vectorised};
use super::views::{Block, Owned, Rows};
use super::{Fault, eigh, svd};
use crate::Result;

type Complex<T> = [T; 2];

#[inline(always)]
fn times<T: Real>([a, b]: Complex<T>, [c, d]: Complex<T>) -> Complex<T> {
    [a * c - b * d, a * d + b * c]
}

/// By Smith's method, in which no square overflows.
#[inline(always)]
fn over<T: Real>([a, b]: Complex<T>, [c, d]: Complex<T>) -> Complex<T> {
    let [a, b, c, d] = if c.abs() < d.abs() { [b, -a, d, -c] } else { [a, b, c, d] };
    let (ratio, size) = (d / c, c + d * (d / c));
    [(a + b * ratio) / size, (b - a * ratio) / size]
}

fn conjugate<T: Real>([re, im]: Complex<T>) -> Complex<T> {
    [re, -im]
}

fn numbers<T>(parts: &mut [T]) -> &mut [Complex<T>] {
    parts.as_chunks_mut().0
}

/// A vector `v`, and `iv`.
struct Direction<T>([Vec<T>; 2]);

impl<T: Real> Direction<T> {
    fn new(v: &[T]) -> Self {
        Self([v.to_vec(), v.as_chunks::<2>().0.iter().flat_map(|&[re, im]| [-im, re]).collect()])
    }

    /// `vᴴx`.
    #[inline(always)]
    fn dot(&self, x: &[T]) -> Complex<T> {
        [dot(x, &self.0[0]), dot(x, &self.0[1])]
    }

    /// `x -= cv`.
    #[inline(always)]
    fn subtract(&self, x: &mut [T], c: Complex<T>) {
        let ([v, turned], (groups, rest)) = (&self.0, x.as_chunks_mut::<8>());
        let step = |x: &mut [T], v: &[T], turned: &[T]| {
            for ((x, &v), &turned) in x.iter_mut().zip(v).zip(turned) {
                *x = (-c[1]).mul_add(turned, (-c[0]).mul_add(v, *x));
            }
        };
        let ((vs, v), (turneds, turned)) = (v.as_chunks::<8>(), turned.as_chunks::<8>());
        // Groups of a fixed size become vector code with no set-up, which matters in short rows.
        for ((x, v), turned) in groups.iter_mut().zip(vs).zip(turneds) {
            let mut values = *x;
            step(&mut values, v, turned);
            *x = values;
            compiler_fence(SeqCst);
        }
        step(rest, v, turned);
    }
}

/// `H = I - τvvᴴ`, on the elements from `first` on.
struct Reflection<T> {
    first: usize,
    v: Direction<T>,
    tau: Complex<T>,
}

impl<T: Real> Reflection<T> {
    /// The one whose `Hᴴ` takes `x` to a real multiple of the first axis, and that multiple. Later elements that are all under
    /// `noise` count as zeros.
    #[inline(always)]
    fn new(first: usize, x: Vec<T>, noise: T) -> (Self, T) {
        vectorised(
            #[inline(always)]
            || Self::of(first, x, noise),
        )
    }

    #[inline(always)]
    fn of(first: usize, mut x: Vec<T>, noise: T) -> (Self, T) {
        if x[2..].iter().all(|part| part.abs() < noise) {
            x[2..].fill(T::zero());
        }
        // Subnormals have too few digits for a unitary reflection.
        let scale = if norm(&x) < tiny() { tiny() } else { T::one() };
        divide(&mut x, scale);
        let (re, im, mut tau) = (x[0], x[1], [T::zero(); 2]);
        let mut multiple = re;
        if x[1..].iter().any(|part| !part.is_zero()) {
            multiple = -norm(&x).copysign(re);
            tau = [(multiple - re) / multiple, -im / multiple];
            numbers(&mut x).iter_mut().for_each(|element| *element = over(*element, [re - multiple, im]));
        }
        (x[0], x[1]) = (T::one(), T::zero());
        (Self { first, v: Direction::new(&x), tau }, multiple * scale)
    }

    /// Multiplies each column, which is a row here, by `H` or by its `adjoint`.
    fn apply(&self, columns: &mut Rows<'_, T>, adjoint: bool) {
        let tau = if adjoint { conjugate(self.tau) } else { self.tau };
        vectorised(
            #[inline(always)]
            || {
                for i in 0..columns.extents()[0] {
                    let column = &mut columns.row(i)[2 * self.first..];
                    self.v.subtract(column, times(tau, self.v.dot(column)));
                }
            },
        );
    }

    /// `A = AH`, given the columns of `A` from `first` on.
    fn apply_from_right(&self, columns: &mut Rows<'_, T>) {
        let (weights, [_, len]) = (self.v.0[0].as_chunks::<2>().0, columns.extents());
        let [mut sums, mut chain] = [(); 2].map(|()| [vec![T::zero(); len], vec![T::zero(); len]]);
        vectorised(
            #[inline(always)]
            || {
                for (i, weight) in weights.iter().enumerate() {
                    for part in 0..2 {
                        axpy(&mut chain[part], weight[part], columns.row(i));
                        if (i + 1) % CHAIN == 0 || i + 1 == weights.len() {
                            axpy(&mut sums[part], T::one(), &chain[part]);
                            chain[part].fill(T::zero());
                        }
                    }
                }
                let [mut product, turned] = sums;
                Direction::new(&turned).subtract(&mut product, [T::zero(), -T::one()]);
                let product = Direction::new(&product);
                for (i, &weight) in weights.iter().enumerate() {
                    product.subtract(columns.row(i), times(self.tau, conjugate(weight)));
                }
            },
        );
    }
}

fn interleaved<T: Real>(re: Block<'_, T>, im: Option<Block<'_, T>>, width: usize) -> Result<Owned<T>> {
    let ([rows, columns], mut both) = (re.extents(), Owned::zeros(re.extents()[0], 2 * width)?);
    for i in 0..rows {
        for (j, element) in numbers(both.rows().row(i))[..columns].iter_mut().enumerate() {
            *element = [re[[i, j]], im.map_or(T::zero(), |im| im[[i, j]])];
        }
    }
    Ok(both)
}

/// Writes the real parts from a column on, and the imaginary parts below them.
fn write<T: Real>(packed: &mut Rows<'_, T>, first: usize, from: Block<'_, T>) {
    let [rows, parts] = from.extents();
    for i in 0..rows {
        (0..parts).for_each(|j| packed[[i + j % 2 * rows, first + j / 2]] = from[[i, j]]);
    }
}

/// Writes real vectors, made `len` long and multiplied by a list of reflections.
fn write_reflected<T: Real>(
    packed: &mut Rows<'_, T>,
    [first, len]: [usize; 2],
    vectors: Block<'_, T>,
    list: &[Reflection<T>],
) -> Result<()> {
    let mut vectors = interleaved(vectors, None, len)?;
    list.iter().rev().for_each(|reflection| reflection.apply(&mut vectors.rows(), false));
    write(packed, first, vectors.block());
    Ok(())
}

pub(super) fn factorise<T: Real>(
    factorisation: Factorisation,
    [re, im]: [Block<'_, T>; 2],
    packed: &mut Rows<'_, T>,
) -> Result<(), Fault> {
    let [m, n] = re.extents();
    packed.fill(T::zero());
    if factorisation == Factorisation::Lu {
        let mut a = interleaved(re, Some(im), n)?;
        vectorised(
            #[inline(always)]
            || lu(&mut a.rows(), packed),
        );
        return Ok(());
    }
    let (mut columns, mut real) = (interleaved(re.t(), Some(im.t()), m)?, Owned::zeros(n, n)?);
    let (scale, noise) = (normalise(columns.elements())?, noise(columns.elements()));
    let (mut a, mut real) = (columns.rows(), real.rows());
    let (mut lefts, mut rights, is_hermitian) =
        (Vec::new(), Vec::new(), matches!(factorisation, Factorisation::Eigh { .. }));
    for j in 0..n {
        let first = j + usize::from(is_hermitian);
        real[[j, j]] = a[[j, 2 * j]];
        if first < m {
            let (left, multiple) = Reflection::new(first, a.row(j)[2 * first..].to_vec(), noise);
            left.apply(&mut a.part(j + 1..n, 0..2 * m), true);
            numbers(a.row(j))[j..].fill([T::zero(); 2]);
            (real[[j, first]], a[[j, 2 * first]]) = (multiple, multiple);
            lefts.push(left);
        }
        if j + 1 < n && matches!(factorisation, Factorisation::Svd { .. }) {
            let row = (j + 1..n).flat_map(|column| [a[[column, 2 * j]], -a[[column, 2 * j + 1]]]).collect();
            let (right, multiple) = Reflection::new(j + 1, row, noise);
            real[[j, j + 1]] = multiple;
            rights.push(right);
        }
        if let Some(right) = if is_hermitian { lefts.get(j) } else { rights.get(j) } {
            right.apply_from_right(&mut a.part(j + 1..n, 2 * (j + 1)..2 * m));
        }
    }
    if factorisation == Factorisation::Qr {
        (0..n).for_each(|j| a.row(j).iter_mut().for_each(|part| *part = *part * scale));
        write(packed, m, a.block().part(0..n, 0..2 * n));
        real.make_identity();
        let mut q = interleaved(real.block(), None, m)?;
        // A reflection leaves the axes before its own alone.
        lefts.iter().rev().for_each(|left| left.apply(&mut q.rows().part(left.first..n, 0..2 * m), false));
        write(packed, 0, q.block());
        return Ok(());
    }
    let vectors =
        matches!(factorisation, Factorisation::Eigh { vectors: true } | Factorisation::Svd { vectors: true });
    let mut solved = Owned::new(n, if is_hermitian { 1 + n } else { 1 + 2 * n })?;
    let solve = if is_hermitian { eigh::eigh } else { svd::svd };
    solve(real.block(), vectors, &mut solved.rows())?;
    (0..n).for_each(|i| packed[[i, 0]] = solved.block()[[i, 0]] * scale);
    if !vectors {
        return Ok(());
    }
    write_reflected(packed, [1, m], solved.block().part(0..n, 1..1 + n), &lefts)?;
    if !is_hermitian {
        write_reflected(packed, [1 + m, n], solved.block().part(0..n, 1 + n..1 + 2 * n), &rights)?;
    }
    Ok(())
}

#[inline(always)]
fn lu<T: Real>(a: &mut Rows<'_, T>, packed: &mut Rows<'_, T>) {
    let ([m, parts], mut swaps) = (a.extents(), Vec::new());
    for j in 0..m.min(parts / 2) {
        let sizes: Vec<_> = (j..m).map(|i| a[[i, 2 * j]].abs() + a[[i, 2 * j + 1]].abs()).collect();
        swaps.push(j + first_largest(&sizes));
        a.swap_rows(j, swaps[j]);
        let (pivot, row) = (numbers(a.row(j))[j], Direction::new(&a.row(j)[2 * (j + 1)..]));
        for i in j + 1..m {
            let (done, rest) = a.row(i).split_at_mut(2 * (j + 1));
            let multiplier = &mut numbers(done)[j];
            if pivot != [T::zero(); 2] {
                *multiplier = over(*multiplier, pivot);
            }
            row.subtract(rest, *multiplier);
        }
    }
    write(packed, 0, a.block());
    write_pivots(&mut packed.part(0..m, parts / 2..parts / 2 + 2), &swaps);
}
