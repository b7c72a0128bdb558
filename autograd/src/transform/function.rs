//! The functions that transformations take and return.

use std::fmt;
use std::marker::PhantomData;

use crate::parameters::listed;
use crate::{Parameters, Result};

/// A function of one to eight [`Parameters`], whose types are the tuple `Args`.
///
/// Every `Fn(&A, &B, …) -> Result<R>` is one, and so is what a transformation returns. Write a closure's
/// parameter types out: `|x: &Tensor<f32>| Ok(x.sin())`.
#[diagnostic::on_unimplemented(
    note = "expected a function like `|a: &A, b: &B| -> Result<R>`, of one to eight `Parameters` taken by reference"
)]
pub trait Function<Args> {
    /// What it returns.
    type Output: Parameters;

    /// Calls it.
    ///
    /// # Errors
    /// The function's own.
    fn apply(&self, arguments: &Args) -> Result<Self::Output>;

    /// Calls it with arguments whose memory it may reuse.
    ///
    /// # Errors
    /// The function's own.
    fn consume(&self, arguments: Args) -> Result<Self::Output> {
        self.apply(&arguments)
    }
}

/// The tuple of a function's arguments. Derivatives are taken with respect to the first.
pub trait Arguments: Parameters {
    /// The type of the first.
    type First: Parameters;

    /// The first.
    fn first_mut(&mut self) -> &mut Self::First;

    /// How many tensors each holds.
    fn tensor_counts(&self) -> Vec<usize>;
}

/// An argument of a transformed function: a reference, or a value whose memory may be reused.
pub trait Argument<P> {
    /// The value, cloned if need be. That copies no element.
    fn into_owned(self) -> P;
}

impl<P: Parameters> Argument<P> for P {
    fn into_owned(self) -> P {
        self
    }
}

impl<P: Parameters> Argument<P> for &P {
    fn into_owned(self) -> P {
        self.clone()
    }
}

/// The function `F` after the transformation `How`. Its `call` takes the arguments of `F`.
pub struct Transformed<How, F, Args> {
    pub(super) how: How,
    pub(super) function: F,
    arguments: PhantomData<fn(&Args)>,
}

impl<How, F, Args> Transformed<How, F, Args> {
    pub(super) fn new(how: How, function: F) -> Self {
        Self { how, function, arguments: PhantomData }
    }
}

impl<How: Clone, F: Clone, Args> Clone for Transformed<How, F, Args> {
    fn clone(&self) -> Self {
        Self::new(self.how.clone(), self.function.clone())
    }
}

impl<How: fmt::Debug, F, Args> fmt::Debug for Transformed<How, F, Args> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({})", self.how, std::any::type_name::<F>())
    }
}

#[diagnostic::do_not_recommend]
impl<How, F, Args> Function<Args> for &Transformed<How, F, Args>
where
    Transformed<How, F, Args>: Function<Args>,
{
    type Output = <Transformed<How, F, Args> as Function<Args>>::Output;

    fn apply(&self, arguments: &Args) -> Result<Self::Output> {
        (**self).apply(arguments)
    }

    fn consume(&self, arguments: Args) -> Result<Self::Output> {
        (**self).consume(arguments)
    }
}

/// Any function of these arguments and this result, under one type.
pub type Boxed<Args, R> = Box<dyn Function<Args, Output = R> + Send + Sync>;

#[diagnostic::do_not_recommend]
impl<Args, R: Parameters> Function<Args> for Boxed<Args, R> {
    type Output = R;

    fn apply(&self, arguments: &Args) -> Result<R> {
        (**self).apply(arguments)
    }

    fn consume(&self, arguments: Args) -> Result<R> {
        (**self).consume(arguments)
    }
}

macro_rules! arities {
    ($($call:ident($($item:ident $name:ident),+))*) => {$(
        /// Gives `call` to a generic or boxed [`Function`] of this many arguments. The prelude has each of these traits.
        pub trait $call<$($item),+>: Function<($($item,)+)> {
            /// Calls the function. Each argument is a reference, or a value whose memory it may reuse.
            ///
            /// # Errors
            /// The function's own.
            #[allow(clippy::too_many_arguments, reason = "they are the function's")]
            fn call(&self, $($name: impl Argument<$item>),+) -> Result<Self::Output> {
                self.consume(($($name.into_owned(),)+))
            }
        }

        impl<F: Function<($($item,)+)> + ?Sized, $($item),+> $call<$($item),+> for F {}

        impl<F: Fn($(&$item),+) -> Result<R>, R: Parameters, $($item),+> Function<($($item,)+)> for F {
            type Output = R;

            fn apply(&self, ($($name,)+): &($($item,)+)) -> Result<R> {
                self($($name),+)
            }
        }

        impl<$($item: Parameters),+> Arguments for ($($item,)+) {
            type First = A;

            fn first_mut(&mut self) -> &mut A {
                &mut self.0
            }

            fn tensor_counts(&self) -> Vec<usize> {
                let ($($name,)+) = self;
                vec![$(listed($name, |_, _| Some(())).len()),+]
            }
        }

        impl<How, F, $($item),+> Transformed<How, F, ($($item,)+)>
        where
            Self: Function<($($item,)+)>,
        {
            /// Calls the function. Each argument is a reference, or a value whose memory it may reuse.
            ///
            /// # Errors
            /// The function's own, and those that its transformation lists.
            #[allow(clippy::too_many_arguments, reason = "they are the function's")]
            pub fn call(&self, $($name: impl Argument<$item>),+) -> Result<<Self as Function<($($item,)+)>>::Output> {
                self.consume(($($name.into_owned(),)+))
            }
        }
    )*};
}

arities! {
    Call1(A a)
    Call2(A a, B b)
    Call3(A a, B b, C c)
    Call4(A a, B b, C c, D d)
    Call5(A a, B b, C c, D d, E e)
    Call6(A a, B b, C c, D d, E e, G g)
    Call7(A a, B b, C c, D d, E e, G g, H h)
    Call8(A a, B b, C c, D d, E e, G g, H h, I i)
}
