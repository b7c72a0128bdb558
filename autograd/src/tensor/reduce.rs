//! Reductions, cumulative operations and sorting.

use abaca_kernels::{Order, View};
use abaca_program::{Emit, Primitive, Reduction, lower};
use abaca_scalar::{DType, Element, Monoid, Op};
use abaca_shape::Axes;

use super::fused::fused;
use super::normalise::{logsumexp, variance};
use super::{AxisList, Float, Number, Summable, Tensor};
use crate::error::{OrPanic, ensure};
use crate::example::example;
use crate::{AnyTensor, Result, Tensors, combinators::foreign, custom_jvp};

/// From this many narrow integers on, a fused plan saves more than it costs: no wide copy is stored.
const WIDENED_AT_ONCE: usize = 1 << 14;

/// Reduces over increasing axes, and drops them.
type Reducer<'a> = &'a dyn Fn(&AnyTensor, &[usize]) -> Result<AnyTensor>;

#[inline]
fn over(
    operation: &str,
    x: &AnyTensor,
    axes: &[isize],
    keep: bool,
    reduce: Reducer<'_>,
) -> Result<AnyTensor> {
    // On a few elements, making and sorting a list would be a seventh of the time.
    let axes: &[usize] = match *axes {
        [only] => &[x.axis(operation, only)?],
        _ => &{
            let mut axes = x.axes(operation, axes)?;
            axes.sort_unstable();
            axes
        },
    };
    if keep { lower::expand_dims(&mut Tensors, &reduce(x, axes)?, axes) } else { reduce(x, axes) }
}

fn every_axis(x: &AnyTensor) -> Axes {
    (0..x.shape().rank()).collect()
}

pub(super) fn fiber_len(x: &AnyTensor, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| x.shape()[axis]).product()
}

fn total_dtype(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype.is_signed() || dtype == DType::Bool => DType::I64,
        _ => DType::U64,
    }
}

fn fold(monoid: Monoid, x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    let dtype =
        if matches!(monoid, Monoid::Sum | Monoid::Product) { total_dtype(x.dtype()) } else { x.dtype() };
    let widened = |x: &AnyTensor| Tensors.reduce(Reduction::Fold(monoid), &x.convert(dtype)?, axes);
    if dtype == x.dtype() {
        crate::trace::fold(monoid, x, axes)
    } else if x.shape().count() < WIDENED_AT_ONCE {
        widened(x)
    } else {
        let parameters: Vec<_> = axes.iter().map(|&axis| axis as u64).collect();
        fused(monoid.op().name(), &parameters, &[x], &|x| widened(&x[0]), None)
    }
}

fn extreme(monoid: Monoid, x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    ensure!(shapes: fiber_len(x, axes) > 0, monoid.op().name(), "axes {axes:?} of shape {} are empty", x.shape());
    fold(monoid, x, axes)
}

fn mean(x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    if x.dtype().is_half() {
        return mean(&x.convert(DType::F32)?, axes)?.convert(x.dtype());
    }
    crate::trace::fold(Monoid::Sum, x, axes)?.into_zip(Op::Div, fiber_len(x, axes) as f64)
}

fn sequential_sum<T: Float>(x: &Tensor<T>, axes: &[usize]) -> Result<Tensor<T>> {
    let (cells, axes) =
        (x.any.shape().without(axes)?, axes.iter().map(|&axis| axis as isize).collect::<Vec<_>>());
    let sum = |x: &Tensor<T>| {
        let (reducer, cells) =
            (abaca_kernels::Reducer::sum().over(&axes).order(Order::Sequential), cells.clone());
        foreign("sequential_sum", x, &Tensor::try_full(&cells[..], T::default())?, move |x: Tensor<T>| {
            let (extents, x) = (x.shape().to_vec(), x.contiguous()?);
            let sums = match x.as_slice() {
                Some(elements) => reducer.to_vec(&View::new(elements, &extents)?)?,
                None => reducer.to_vec(&View::new(&x.into_vec()?, &extents)?)?,
            };
            Tensor::from_vec(sums, &cells[..])
        })
    };
    custom_jvp(sum, |_, _, tangent| tangent.sum(&axes))(x)
}

/// A row ends with an example: a matrix, and what each of its two rows reduces to.
macro_rules! reductions {
    ($(
        $(#[$doc:meta])+
        $kind:ident: $name:ident $keeping:ident -> $result:ty = $reduce:expr,
        $input:tt $relation:tt [$first:tt, $second:tt];
    )*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])+
            ///
            #[doc = example!($input.[$name (1)?] $relation [$first, $second])]
            ///
            /// # Errors
            /// If there is no such axis, or one is named twice.
            pub fn $name<Form>(&self, axes: impl AxisList<Form>) -> Result<Tensor<$result>> {
                over(stringify!($name), &self.any, axes.listed().as_ref(), false, &$reduce).map(Tensor::wrap)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "),")]
            /// with the axes kept at extent 1.
            ///
            #[doc = example!($input.[$keeping (1)?] $relation [[$first], [$second]])]
            ///
            /// # Errors
            /// The same.
            pub fn $keeping<Form>(&self, axes: impl AxisList<Form>) -> Result<Tensor<$result>> {
                over(stringify!($name), &self.any, axes.listed().as_ref(), true, &$reduce).map(Tensor::wrap)
            }
        }
    )*};
}

reductions! {
    /// The sums over some axes, each added as a balanced tree.
    Summable: sum sum_keepdims -> T::Total = |x, axes| fold(Monoid::Sum, x, axes),
        [[1.0, 2.0], [3.0, 4.0]] == [3.0, 7.0];
    /// The products over some axes.
    Summable: prod prod_keepdims -> T::Total = |x, axes| fold(Monoid::Product, x, axes),
        [[1.0, 2.0], [3.0, 4.0]] == [2.0, 12.0];
    /// The least elements over some axes, which must not be empty. NaN wins, and ties share the gradient.
    #[doc(alias = "amin")]
    Element: min min_keepdims -> T = |x, axes| extreme(Monoid::Min, x, axes),
        [[1, 2], [4, 3]] == [1, 3];
    /// The greatest elements over some axes, which must not be empty. NaN wins, and ties share the gradient.
    #[doc(alias = "amax")]
    Element: max max_keepdims -> T = |x, axes| extreme(Monoid::Max, x, axes),
        [[1, 2], [4, 3]] == [2, 4];
    /// The means over some axes.
    #[doc(alias = "average")]
    Float: mean mean_keepdims -> T = mean,
        [[1.0, 2.0], [3.0, 4.0]] == [1.5, 3.5];
    /// The mean squared distances from the means over some axes.
    Float: var var_keepdims -> T = |x, axes| variance(x, axes, 0, false),
        [[1.0, 3.0], [2.0, 6.0]] == [1.0, 4.0];
    /// The square roots of [`var`](Self::var).
    Float: std std_keepdims -> T = |x, axes| variance(x, axes, 0, true),
        [[1.0, 3.0], [2.0, 6.0]] == [1.0, 2.0];
    /// `log(sum(exp(x)))` over some axes, without overflow.
    Float: logsumexp logsumexp_keepdims -> T = logsumexp,
        [[0.0, 0.0], [1000.0, 1000.0]] ~ [0.6931, 1000.6931];
    /// The Euclidean lengths over some axes.
    #[doc(alias = "vector_norm")]
    Float: norm norm_keepdims -> T = super::normalise::norm,
        [[3.0, 4.0], [6.0, 8.0]] == [5.0, 10.0];
}

impl<T: Summable> Tensor<T> {
    /// The sum of all elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.sum_all().item()?, 10.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "sum")]
    #[track_caller]
    pub fn sum_all(&self) -> Tensor<T::Total> {
        Tensor::wrap(fold(Monoid::Sum, &self.any, &every_axis(&self.any)).or_panic())
    }

    /// The product of all elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.prod_all().item()?, 24.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "prod")]
    #[track_caller]
    pub fn prod_all(&self) -> Tensor<T::Total> {
        Tensor::wrap(fold(Monoid::Product, &self.any, &every_axis(&self.any)).or_panic())
    }
}

impl<T: Float> Tensor<T> {
    /// The mean of all elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.mean_all().item()?, 2.5);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[doc(alias = "mean")]
    #[track_caller]
    pub fn mean_all(&self) -> Self {
        Self::wrap(mean(&self.any, &every_axis(&self.any)).or_panic())
    }

    /// [`sum`](Self::sum) in a chosen order. [`Order::Sequential`] gives the bits of a plain loop from `+0.0`. It is
    /// less accurate and fuses with nothing, and its derivatives are those of `sum`.
    ///
    /// ```
    /// # use abaca_autograd::{Order, Tensor};
    /// let x = Tensor::from([16_777_216.0f32, 1.0, 0.0, 1.0]);
    /// assert_eq!(x.sum_in_order(0, Order::Sequential)?.item()?, 16_777_216.0);
    /// assert_eq!(x.sum_in_order(0, Order::Tree)?.item()?, 16_777_218.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    pub fn sum_in_order<Form>(&self, axes: impl AxisList<Form>, order: Order) -> Result<Self> {
        let sum = |x: &AnyTensor, axes: &[usize]| match order {
            Order::Tree => fold(Monoid::Sum, x, axes),
            Order::Sequential => sequential_sum(&Self::wrap(x.clone()), axes).map(Self::into_any),
        };
        over("sum", &self.any, axes.listed().as_ref(), false, &sum).map(Self::wrap)
    }

    /// [`var`](Self::var), dividing by `ddof` fewer than the number of elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1.0, 3.0, 5.0]).var_ddof(0, 1)?.item()?, 4.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    #[doc(alias = "var")]
    pub fn var_ddof<Form>(&self, axes: impl AxisList<Form>, ddof: usize) -> Result<Self> {
        over("var", &self.any, axes.listed().as_ref(), false, &|x, axes| variance(x, axes, ddof, false))
            .map(Self::wrap)
    }
}

impl Tensor<bool> {
    /// Whether all elements hold, over some axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[true, true], [true, false]]);
    /// assert_eq!(x.all(1)?, Tensor::from([true, false]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    pub fn all<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        over("all", &self.any, axes.listed().as_ref(), false, &|x, axes| fold(Monoid::Min, x, axes))
            .map(Self::wrap)
    }

    /// Whether any element holds, over some axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[false, true], [false, false]]);
    /// assert_eq!(x.any(1)?, Tensor::from([true, false]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    pub fn any<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        over("any", &self.any, axes.listed().as_ref(), false, &|x, axes| fold(Monoid::Max, x, axes))
            .map(Self::wrap)
    }

    /// Whether every element holds.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert!(Tensor::from([1, 2, 3]).greater(0)?.all_true()?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a function is being recorded.
    #[doc(alias = "all")]
    pub fn all_true(&self) -> Result<bool> {
        self.flatten().all([0])?.item()
    }
}

fn cumulative(operation: &str, monoid: Monoid, x: &AnyTensor, axis: isize) -> Result<AnyTensor> {
    let dtype =
        if matches!(monoid, Monoid::Sum | Monoid::Product) { total_dtype(x.dtype()) } else { x.dtype() };
    Tensors.one(Primitive::Cumulative { monoid, axis: x.axis(operation, axis)? }, &[&x.convert(dtype)?])
}

macro_rules! along_an_axis {
    ($(
        $(#[$doc:meta])+
        $kind:ident: $name:ident -> $result:ty = |$x:ident, $axis:ident| $body:expr,
        $input:tt $arguments:tt $relation:tt $expected:tt;
    )*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])+
            ///
            #[doc = example!($input.[$name $arguments?] $relation $expected)]
            ///
            /// # Errors
            /// If there is no such axis.
            pub fn $name(&self, $axis: isize) -> Result<Tensor<$result>> {
                let $x = &self.any;
                $body.map(Tensor::wrap)
            }
        }
    )*};
}

along_an_axis! {
    /// The running sums along an axis. A prefix's bits do not depend on what follows it.
    #[doc(alias = "cumulative_sum")]
    Summable: cumsum -> T::Total = |x, axis| cumulative("cumsum", Monoid::Sum, x, axis),
        [1.0, 2.0, 3.0] (0) == [1.0, 3.0, 6.0];
    /// The running products along an axis.
    #[doc(alias = "cumulative_prod")]
    Summable: cumprod -> T::Total = |x, axis| cumulative("cumprod", Monoid::Product, x, axis),
        [2.0, 3.0, 4.0] (0) == [2.0, 6.0, 24.0];
    /// The running minima along an axis.
    #[doc(alias = "minimum.accumulate")]
    Element: cummin -> T = |x, axis| cumulative("cummin", Monoid::Min, x, axis),
        [2, 3, 1] (0) == [2, 2, 1];
    /// The running maxima along an axis.
    #[doc(alias = "maximum.accumulate")]
    Element: cummax -> T = |x, axis| cumulative("cummax", Monoid::Max, x, axis),
        [2, 3, 1] (0) == [2, 3, 3];
    /// The position of the first least element along an axis, which must not be empty. NaN wins.
    Element: argmin -> i64 = |x, axis| Tensors.reduce(Reduction::ArgMin, x, &[x.axis("argmin", axis)?]),
        [[5, 9, 7], [8, 6, 6]] (1) == [0, 1];
    /// The position of the first greatest element along an axis, which must not be empty. NaN wins.
    Element: argmax -> i64 = |x, axis| Tensors.reduce(Reduction::ArgMax, x, &[x.axis("argmax", axis)?]),
        [[5, 9, 7], [8, 6, 8]] (1) == [1, 0];
    /// The positions that sort along an axis. Equal elements keep their order, and NaN is last.
    Element: argsort -> i64 = |x, axis| Tensors.one(Primitive::Argsort(x.axis("argsort", axis)?), &[x]),
        [30, 10, 20] (0) == [1, 2, 0];
    /// The elements sorted along an axis, as by [`argsort`](Self::argsort).
    Element: sort -> T = |x, axis|
        lower::sort(&mut Tensors, std::slice::from_ref(x), 1, x.axis("sort", axis)?).map(|mut sorted| sorted.remove(0)),
        [30, 10, 20] (0) == [10, 20, 30];
    /// The differences between neighbours along an axis.
    Number: diff -> T = |x, axis| differences(x, x.axis("diff", axis)?),
        [1, 4, 9] (0) == [3, 5];
}

fn differences(x: &AnyTensor, axis: usize) -> Result<AnyTensor> {
    let len = x.shape()[axis].saturating_sub(1);
    Tensors.narrow(x, axis, 1, len)?.into_zip(Op::Sub, Tensors.narrow(x, axis, 0, len)?)
}

impl<T: Element> Tensor<T> {
    /// The least of all elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.min_all()?.item()?, 1);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none.
    #[doc(alias("min", "amin"))]
    pub fn min_all(&self) -> Result<Self> {
        extreme(Monoid::Min, &self.any, &every_axis(&self.any)).map(Self::wrap)
    }

    /// The greatest of all elements.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.max_all()?.item()?, 4);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none.
    #[doc(alias("max", "amax"))]
    pub fn max_all(&self) -> Result<Self> {
        extreme(Monoid::Max, &self.any, &every_axis(&self.any)).map(Self::wrap)
    }

    /// The `k` greatest elements along an axis, greatest first, and their positions.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (values, positions) = Tensor::from([20, 10, 30]).top_k(2, 0)?;
    /// assert_eq!((values, positions), (Tensor::from([30, 20]), Tensor::from([2, 0])));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or it is shorter than `k`.
    #[doc(alias = "topk")]
    pub fn top_k(&self, k: usize, axis: isize) -> Result<(Self, Tensor<i64>)> {
        let (values, positions) = lower::top_k(&mut Tensors, &self.any, k, self.any.axis("top_k", axis)?)?;
        Ok((Self::wrap(values), Tensor::wrap(positions)))
    }
}
