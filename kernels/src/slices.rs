//! Sums, means, dot products and running sums of plain slices. Short ones skip the plan, which would take longer than
//! they do. Each has the bits that the same operation on a tensor gives.

use abaca_scalar::{DType, Element, Monoid, Scalar};
use abaca_shape::Shape;
use bytemuck::checked::{cast, cast_slice};

use crate::reduce::{Ending, total};
use crate::{Cumulative, Error, Operand, Reducer, Result, launch};

/// Calls a function of `total` at `T`, if that is `f32` or `f64`, and returns its result.
macro_rules! return_if_real {
    ($T:ty, $function:ident($($slice:expr),+; $($rest:expr),*)) => {
        match <$T>::DTYPE {
            DType::F32 => return total::singles::$function($(cast_slice($slice),)+ $($rest),*).map(cast),
            DType::F64 => return total::doubles::$function($(cast_slice($slice),)+ $($rest),*).map(cast),
            _ => {}
        }
    };
}

/// The sum of a slice, in [`Order::Tree`](crate::Order::Tree). Integers wrap; a [`Reducer`] can sum them in 64 bits.
///
/// # Errors
/// If the elements are `bool`, or memory runs out.
#[inline]
pub fn sum<T: Element>(elements: &[T]) -> Result<T> {
    return_if_real!(T, of_elements(elements; Ending::Sum));
    total::of_others(elements)
}

/// The [`sum`] of floats over their number, which for none is NaN. Halves are rounded once.
///
/// ```
/// assert_eq!(abaca_kernels::mean(&[1.0, 2.0, 6.0])?, 3.0);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// If the elements are not floats, or memory runs out.
#[inline]
pub fn mean<T: Element>(elements: &[T]) -> Result<T> {
    return_if_real!(T, of_elements(elements; Ending::Mean));
    if !T::DTYPE.is_half() {
        return Err(Error::operands("mean", format_args!("it takes floats, not {}", T::DTYPE)));
    }
    let wide = total::divided(Reducer::sum().value::<f32>(elements)?, elements.len());
    Ok(Scalar::from(wide).to())
}

/// The [`sum`] of the products of two slices of `f32` or `f64`: the bits of `(a * b).sum_all()`. A matrix product
/// adds in another order, which is slower for one pair of vectors.
///
/// ```
/// assert_eq!(abaca_kernels::dot(&[1.0, 2.0], &[10.0, 100.0])?, 210.0);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// If their lengths differ, their elements are of another type, or memory runs out.
#[inline]
pub fn dot<T: Element>(left: &[T], right: &[T]) -> Result<T> {
    return_if_real!(T, of_products(left, right;));
    Err(Error::operands("dot", format_args!("it takes f32 or f64, not {}", T::DTYPE)))
}

/// The running sums of a slice, in the order of [`Cumulative`]. Integers wrap.
///
/// ```
/// assert_eq!(abaca_kernels::cumsum(&[1, 2, 3])?, [1, 3, 6]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// If the elements are `bool`, or memory runs out.
#[doc(alias("cumulative_sum", "prefix_sum"))]
pub fn cumsum<T: Element>(elements: &[T]) -> Result<Vec<T>> {
    if let Some(sums) = Cumulative::short_sums(elements) {
        return Ok(sums);
    }
    let vector = Operand::contiguous(T::DTYPE, Shape::new(&[elements.len()])?);
    let plan = Cumulative::new(Monoid::Sum, vector.clone(), 0, vector)?;
    let mut sums = Vec::new();
    let bytes = size_of_val(elements);
    sums.try_reserve_exact(elements.len()).map_err(|_| abaca_storage::Error::OutOfMemory { bytes })?;
    sums.resize(elements.len(), T::default());
    let mut sums = abaca_storage::Buffer::from_vec(sums);
    launch(&plan, &[bytemuck::cast_slice(elements)], &mut [sums.bytes_mut()])?;
    Ok(sums.into_vec()?)
}
