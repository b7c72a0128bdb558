//! What methods take for axes and for shapes.

use smallvec::SmallVec;

/// Some axes: one integer, or a list of them. A negative one counts from the end.
///
/// `Form` tells the implementations apart, and is always inferred.
///
/// ```
/// let x = abaca_autograd::Tensor::<f32>::ones([2, 3, 4]);
/// assert_eq!(x.sum(1)?.shape(), [2, 4]);
/// assert_eq!(x.sum([0, -1])?.shape(), [3]);
/// assert_eq!(x.sum([x.rank() - 1])?.shape(), [2, 3]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    note = "give one integer, such as `1`, or a list, such as `[0, -1]`"
)]
pub trait AxisList<Form> {
    /// Each axis.
    #[doc(hidden)]
    fn listed(&self) -> impl AsRef<[isize]>;
}

#[diagnostic::do_not_recommend]
impl<A: AsRef<[isize]>> AxisList<[isize; 0]> for A {
    fn listed(&self) -> impl AsRef<[isize]> {
        self
    }
}

/// A number too large for an `isize` is no axis, and must not become a negative one.
fn signed(axis: impl TryInto<isize>) -> isize {
    axis.try_into().unwrap_or(isize::MAX)
}

macro_rules! axes {
    ($($t:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AxisList<$t> for $t {
            fn listed(&self) -> impl AsRef<[isize]> {
                [signed(*self)]
            }
        }
    )*};
}

// No array here is empty, so that `[]` has one meaning.
macro_rules! lists_of_axes {
    ($($t:ty),*) => {$(
        lists_of_axes!(@each $t: [$t; 1], [$t; 2], [$t; 3], [$t; 4], [$t; 5], [$t; 6], Vec<$t>, &Vec<$t>, &[$t]);
        lists_of_axes!(@each $t: &[$t; 1], &[$t; 2], &[$t; 3], &[$t; 4], &[$t; 5], &[$t; 6]);
    )*};
    (@each $t:ty: $($list:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AxisList<$t> for $list {
            fn listed(&self) -> impl AsRef<[isize]> {
                self.iter().copied().map(signed).collect::<SmallVec<[_; 6]>>()
            }
        }
    )*};
}

axes!(isize, usize, i32);
lists_of_axes!(usize, i32);

/// A new shape: a list or a tuple of integers, of which one may be -1, for what is left.
///
/// ```
/// let (x, rows) = (abaca_autograd::Tensor::<f32>::ones([2, 3, 4]), 6usize);
/// assert_eq!(x.reshape([4, -1])?.shape(), [4, 6]);
/// assert_eq!(x.reshape((rows, -1))?.shape(), [6, 4]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "give a list, such as `[4, -1]`, or a tuple, such as `(rows, -1)`"
)]
pub trait Extents {
    /// Each extent, or `None` for -1. Any other negative number is too large.
    #[doc(hidden)]
    fn extents(&self) -> impl AsRef<[Option<usize>]>;
}

/// One item of some [`Extents`].
pub trait Extent: Copy {
    fn extent(self) -> Option<usize>;
}

macro_rules! extents {
    ($($t:ty),*) => {$(
        impl Extent for $t {
            fn extent(self) -> Option<usize> {
                (self as i128 != -1).then_some(self as usize)
            }
        }

        extents!(@each [const N: usize] [$t; N], [const N: usize] &[$t; N], [] &[$t], [] Vec<$t>, [] &Vec<$t>);
    )*};
    (@each $([$($generics:tt)*] $list:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Extents for $list {
            fn extents(&self) -> impl AsRef<[Option<usize>]> {
                self.iter().map(|item| item.extent()).collect::<SmallVec<[_; 4]>>()
            }
        }
    )*};
}

extents!(usize, isize, i32);

macro_rules! tuples {
    ($(($($item:ident $index:tt),+))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($item: Extent),+> Extents for ($($item,)+) {
            fn extents(&self) -> impl AsRef<[Option<usize>]> {
                [$(self.$index.extent()),+]
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
