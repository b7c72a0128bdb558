//! Reductions of contiguous memory that need no plan: one sum of elements or of products, or a few short fibers.

use std::marker::PhantomData;
use std::sync::OnceLock;

use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_scalar::{DType, DefaultFloatMode, Element, Monoid};
use abaca_threads::Team;

use super::fibers::{Fibers, fold_row, fold_vector, padded_row};
use super::folding::cost;
use super::leaves::Leaves;
use super::tree::{MAX_ROWS, Rows, column};
use super::{Reducer, STRIPES};
use crate::leaf::{Floats, Pack, Sum, Wide, share_of, with_row_parts};
use crate::{Error, Result};

/// The elements in a subtree of a long dot product. Its 1,024 rows repay a call, and threads share whole ones.
const SUBTREE: usize = STRIPES << 10;

/// What becomes of a sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Sum,
    Mean,
}

/// The functions below at one type, so that they are compiled here and not in each caller's crate.
macro_rules! instances {
    ($($name:ident $t:ty),*) => {$(
        pub(crate) mod $name {
            pub fn of_elements(elements: &[$t], ending: super::Ending) -> crate::Result<$t> {
                super::of_elements(elements, ending)
            }

            pub fn of_products(left: &[$t], right: &[$t]) -> crate::Result<$t> {
                super::of_products(left, right)
            }
        }
    )*};
}

instances!(singles f32, doubles f64);

/// `sum / count`, in the default floating-point mode.
#[inline]
pub(crate) fn divided<T: Real>(sum: T, count: usize) -> T {
    DefaultFloatMode::apply((sum, count), |(sum, count)| sum / T::from_f64(count as f64))
}

/// Whether one call of a leaf on one thread is the way to add `len` elements of each of `operands` slices.
#[inline]
fn is_short<T>(len: usize, operands: usize) -> bool {
    len <= STRIPES * MAX_ROWS && !cost(len * operands * size_of::<T>()).is_worth_sharing()
}

#[inline]
fn of_elements<T: Real>(elements: &[T], ending: Ending) -> Result<T> {
    if is_short::<T>(elements.len(), 1) {
        let _mode = DefaultFloatMode::enter();
        return Ok(match ending {
            Ending::Sum => dispatch(Total::<T, 1, false>(Terms([elements]))),
            Ending::Mean => dispatch(Total::<T, 1, true>(Terms([elements]))),
        });
    }
    of_many_elements(elements, ending)
}

#[inline(never)]
fn of_many_elements<T: Real>(elements: &[T], ending: Ending) -> Result<T> {
    let sum = Reducer::sum().value(elements)?;
    Ok(if ending == Ending::Mean { divided(sum, elements.len()) } else { sum })
}

/// The sum of integers or halves.
pub(crate) fn of_others<T: Element>(elements: &[T]) -> Result<T> {
    let mut sum = [0u64];
    let target = &mut bytemuck::cast_slice_mut(&mut sum)[..size_of::<T>()];
    match reduce_small(Monoid::Sum, T::DTYPE, bytemuck::cast_slice(elements), target) {
        Some(()) => Ok(T::from_word(sum[0])),
        None => Reducer::sum().value(elements),
    }
}

/// The most elements that [`reduce_small`] takes.
pub const SMALL_REDUCTION: usize = 8192;

/// Reduces equal fibers that lie end to end, one for each element of `target`, as [`Reduce`](super::Reduce) would. It does
/// nothing if they are misaligned, empty or too many, or are halves or `bool`.
#[inline]
pub fn reduce_small(monoid: Monoid, dtype: DType, source: &[u8], target: &mut [u8]) -> Option<()> {
    const { assert!(SMALL_REDUCTION <= STRIPES * MAX_ROWS) };
    let (size, len) = (dtype.size(), source.len().checked_div(target.len())?);
    let is_aligned = (source.as_ptr().addr() | target.as_ptr().addr() | target.len()) & (size - 1) == 0;
    let is_small = (1..=SMALL_REDUCTION * size).contains(&source.len());
    (is_aligned
        && is_small
        && len * target.len() == source.len()
        && !dtype.is_half()
        && dtype != DType::Bool)
        .then_some(())?;
    let (cells, stride) = (target.len() >> size.trailing_zeros(), (len * size) as isize);
    let _mode = DefaultFloatMode::enter();
    // SAFETY: the source is `cells` aligned fibers of `len`, which one call takes, and the target has a result for each.
    unsafe {
        (Leaves::of(monoid, dtype).fibers)(&Fibers {
            from: source.as_ptr(),
            len,
            cells,
            stride,
            to: target.as_mut_ptr(),
        })
    };
    Some(())
}

#[inline]
fn of_products<T: Real>(left: &[T], right: &[T]) -> Result<T> {
    if left.len() != right.len() || !is_short::<T>(left.len(), 2) {
        return of_many_products(left, right);
    }
    let _mode = DefaultFloatMode::enter();
    Ok(dispatch(Total::<T, 2, false>(Terms([left, right]))))
}

/// Each subtree gives a row of 16 stripes, and those rows are the leaves of the rest of the tree.
#[inline(never)]
fn of_many_products<T: Real>(left: &[T], right: &[T]) -> Result<T> {
    if left.len() != right.len() {
        return Err(Error::operands(
            "dot",
            format_args!("lengths {} and {} differ", left.len(), right.len()),
        ));
    }
    let (_mode, team) =
        (DefaultFloatMode::enter(), Team::for_work(cost(size_of_val(left).saturating_mul(2))));
    let parts: Vec<OnceLock<Vec<[T; STRIPES]>>> = (0..team.size()).map(|_| OnceLock::new()).collect();
    team.run(parts.len(), |share| {
        let own = share_of(left.len(), SUBTREE, share, parts.len());
        let subtrees = left[own.clone()].chunks(SUBTREE).zip(right[own].chunks(SUBTREE));
        parts[share].get_or_init(|| subtrees.map(|(left, right)| dispatch(Terms([left, right]))).collect());
    });
    let rows: Vec<_> = parts.into_iter().flat_map(OnceLock::into_inner).flatten().collect();
    of_elements(rows.as_flattened(), Ending::Sum)
}

/// The products, position by position, of one or two slices. They have one length, of at most [`MAX_ROWS`] rows.
#[derive(Clone, Copy)]
struct Terms<'a, T, const FACTORS: usize>([&'a [T]; FACTORS]);

type Row<V, const N: usize> = Wide<Floats<V, Sum>, N>;

impl<T: Real, const FACTORS: usize> Terms<'_, T, FACTORS> {
    #[inline(always)]
    fn multiplied<V: Lanes, const N: usize>(self, read: impl Fn(&[T]) -> Row<V, N>) -> Row<V, N> {
        const { assert!(FACTORS == 1 || FACTORS == 2) };
        let first = read(self.0[0]);
        if FACTORS == 1 {
            return first;
        }
        let last = read(self.0[FACTORS - 1]);
        Wide::from_fn(
            #[inline(always)]
            |part| Floats::new(first.0[part].lanes() * last.0[part].lanes()),
        )
    }

    #[inline(always)]
    fn stripes<V: Lanes<Elem = T>, const N: usize>(self) -> Row<V, N> {
        let (rows, rest) = (self.0[0].len() / STRIPES, self.0[0].len() % STRIPES);
        assert!(rows <= MAX_ROWS && self.0[FACTORS - 1].len() == self.0[0].len());
        let last = match rest {
            0 => Wide::identity(),
            _ => self.multiplied(
                // SAFETY: each slice has `rest` elements after its whole rows, and `rest < 16`.
                #[inline(always)]
                |slice| unsafe { padded_row::<V, Sum, N>(slice.as_ptr().add(rows * STRIPES).cast(), rest) },
            ),
        };
        // SAFETY: the assertion above says that each slice has `rows` rows, and not too many.
        unsafe { column(Vectors(self, PhantomData::<V>), rows, last) }
    }
}

/// The whole rows of some [`Terms`], in vectors of `V`.
#[derive(Clone, Copy)]
struct Vectors<'a, V: Lanes, const FACTORS: usize>(Terms<'a, V::Elem, FACTORS>, PhantomData<V>);

impl<V: Lanes, const FACTORS: usize, const N: usize> Rows<Row<V, N>> for Vectors<'_, V, FACTORS> {
    #[inline(always)]
    unsafe fn get(self, row: usize) -> Row<V, N> {
        self.0.multiplied(
            // SAFETY: the row exists, so each slice has these 16 elements.
            #[inline(always)]
            |slice| unsafe { Wide::load(slice.as_ptr().add(row * STRIPES).cast()) },
        )
    }
}

/// Gives the sum of each stripe.
impl<T: Real, const FACTORS: usize> Job for Terms<'_, T, FACTORS> {
    type Output = [T; STRIPES];

    #[inline(always)]
    fn run<S: Simd>(self) -> [T; STRIPES] {
        let mut stripes = [T::default(); STRIPES];
        // SAFETY: a row is 16 elements of `T`, as `stripes` is.
        with_row_parts!(<T::Vector<S>>::LANES, N => unsafe {
            self.stripes::<T::Vector<S>, N>().store(stripes.as_mut_ptr().cast());
        });
        stripes
    }
}

/// Gives the sum of all the terms, or their mean.
struct Total<'a, T, const FACTORS: usize, const MEAN: bool>(Terms<'a, T, FACTORS>);

impl<T: Real, const FACTORS: usize, const MEAN: bool> Job for Total<'_, T, FACTORS, MEAN> {
    type Output = T;

    #[inline(always)]
    fn run<S: Simd>(self) -> T {
        let Self(terms) = self;
        let vector =
            with_row_parts!(<T::Vector<S>>::LANES, N => fold_row(terms.stripes::<T::Vector<S>, N>()));
        let sum = fold_vector::<_, Sum>(vector);
        if MEAN { sum / T::from_f64(terms.0[0].len() as f64) } else { sum }
    }
}
