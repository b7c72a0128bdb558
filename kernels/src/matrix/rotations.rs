//! Givens rotations, and the vectors that an iteration's rotations turn.

use abaca_scalar::lanes::Real;
use abaca_threads::Cost;

use super::vectors::{divide, norm, tiny, vectorised};
use super::views::{Block, Owned};
use crate::Result;

/// The columns that go through all waiting rotations together, in the L1 or L2 cache.
const SLAB: usize = 32;
/// The rotations that wait at most, whose list each slab reads from the L2 cache.
const MOST_WAITING: usize = 1 << 13;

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

/// The vectors of a square matrix. The rotations do not depend on them, so they are applied later, many at a time.
pub struct Basis<T> {
    /// A row holds some columns of every vector.
    slabs: Owned<T>,
    waiting: Vec<([u32; 2], T, T)>,
}

impl<T: Real> Basis<T> {
    pub fn new(vectors: Block<'_, T>) -> Result<Self> {
        let [n, _] = vectors.extents();
        let mut slabs = Owned::new(n.div_ceil(SLAB), n * SLAB)?;
        slabs.elements().fill(T::zero());
        for (slab, elements) in slabs.elements().chunks_mut(n * SLAB).enumerate() {
            for (i, part) in elements.chunks_mut(SLAB).enumerate() {
                part.iter_mut().zip(&vectors.row(i)[slab * SLAB..]).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(Self { slabs, waiting: Vec::with_capacity((2 * n * n).min(MOST_WAITING)) })
    }

    /// `(x, y) = (c x + s y, c y - s x)`, for the vectors of these numbers.
    #[inline(always)]
    pub fn rotate(basis: &mut Option<Self>, [x, y]: [usize; 2], c: T, s: T) {
        if let Some(basis) = basis {
            basis.waiting.push(([x as u32, y as u32], c, s));
            if basis.waiting.len() == MOST_WAITING {
                basis.catch_up();
            }
        }
    }

    fn catch_up(&mut self) {
        let (waiting, slabs) = (&self.waiting, &mut self.slabs.rows());
        slabs.share(1, Cost::cycles(slabs.extents()[0] * waiting.len() * SLAB / 2), |_, slab| {
            let (parts, _) = slab.row(0).as_chunks_mut::<SLAB>();
            vectorised(
                #[inline(always)]
                || {
                    for &(pair, c, s) in waiting {
                        let [x, y] = parts
                            .get_disjoint_mut(pair.map(|i| i as usize))
                            .expect("a rotation turns two vectors");
                        turn(x, y, c, s);
                    }
                },
            );
        });
        self.waiting.clear();
    }

    pub fn copy_vector(&mut self, number: usize, to: &mut [T]) {
        if !self.waiting.is_empty() {
            self.catch_up();
        }
        for (slab, part) in to.chunks_mut(SLAB).enumerate() {
            part.copy_from_slice(&self.slabs.block().row(slab)[number * SLAB..][..part.len()]);
        }
        // A cosine near 1 rounds up more often than down, so many rotations lengthen a vector.
        vectorised(
            #[inline(always)]
            || divide(to, norm(to)),
        );
    }
}

#[inline(always)]
fn turn<T: Real>(x: &mut [T; SLAB], y: &mut [T; SLAB], c: T, s: T) {
    for (x, y) in x.iter_mut().zip(y) {
        (*x, *y) = (c.mul_add(*x, s * *y), c.mul_add(*y, -(s * *x)));
    }
}
