//! Givens rotations, and the vectors that an iteration's rotations turn.

use abaca_scalar::lanes::Real;

use super::vectors::{divide, norm, tiny, vectorised};
use super::views::Owned;
use crate::Result;

/// The most rows of a matrix that is left to sweeps of rotations. A larger one is divided first.
pub const SWEPT: usize = 24;

/// The cosine and the sine that turn `(f, g)` to `(r, 0)`, and `r`.
#[inline(always)]
pub fn rotation<T: Real>(f: T, g: T) -> (T, T, T) {
    let squares = f * f + g * g;
    if squares > tiny() && squares.is_finite() {
        let r = squares.sqrt();
        return (f / r, g / r, r);
    }
    let most = f.abs().max(g.abs());
    if most == T::zero() {
        return (T::one(), most, most);
    }
    let (f, g) = (f / most, g / most);
    let r = (f * f + g * g).sqrt();
    (f / r, g / r, r * most)
}

/// Whether the element between two on the diagonal is within this many of their roundings, in a matrix whose size is near 1.
#[inline(always)]
pub fn is_negligible<T: Real>(between: T, diagonal: &[T], roundings: u8) -> bool {
    let tolerance = T::epsilon() * num_traits::cast(roundings).expect("a byte is a float");
    (between + between).abs() <= tolerance * (diagonal[0].abs() + diagonal[1].abs()).max(T::epsilon())
}

/// The vectors of a square matrix of at most [`SWEPT`] rows, which start as the axes.
pub struct Basis<T>(Vec<[T; SWEPT]>);

impl<T: Real> Basis<T> {
    pub fn new(n: usize) -> Self {
        Self((0..n).map(|i| std::array::from_fn(|j| if i == j { T::one() } else { T::zero() })).collect())
    }

    pub fn reverse(&mut self) {
        self.0.reverse();
    }

    /// `(x, y) = (c x + s y, c y - s x)`, for the vectors of these numbers.
    #[inline(always)]
    pub fn rotate(basis: &mut Option<Self>, pair: [usize; 2], c: T, s: T) {
        if let Some(basis) = basis {
            let [x, y] = basis.0.get_disjoint_mut(pair).expect("a rotation turns two vectors");
            turn(x, y, c, s);
        }
    }

    /// The vectors as rows.
    pub fn finish(self) -> Result<Owned<T>> {
        let n = self.0.len();
        let mut rows = Owned::new(n, n)?;
        vectorised(
            #[inline(always)]
            || {
                for (to, from) in rows.elements().chunks_mut(n.max(1)).zip(&self.0) {
                    to.copy_from_slice(&from[..n]);
                    // A cosine near 1 rounds up more often than down, so many rotations lengthen a vector.
                    divide(to, norm(&from[..n]));
                }
            },
        );
        Ok(rows)
    }
}

#[inline(always)]
pub fn turn<T: Real>(x: &mut [T], y: &mut [T], c: T, s: T) {
    for (x, y) in x.iter_mut().zip(y) {
        (*x, *y) = (c.mul_add(*x, s * *y), c.mul_add(*y, -(s * *x)));
    }
}
