//! The runtime's errors, and how operators report them.

pub(crate) use abaca_program::ensure;
/// ```
/// use abaca_autograd::{Error, Tensor};
///
/// let x = Tensor::from([1.0f32, 2.0, 3.0]);
/// assert!(matches!(x.reshape([2, 2]), Err(Error::Shape { .. })));
/// assert!(matches!(x.get(7), Err(Error::Index { index: 7, extent: 3, .. })));
/// ```
pub use abaca_runtime::Error;
pub use abaca_runtime::Result;

/// For operators, which cannot return an error.
pub(crate) trait OrPanic<T> {
    /// The value, or a panic with the error's message at the caller's line.
    fn or_panic(self) -> T;
}

impl<T> OrPanic<T> for Result<T> {
    #[inline]
    #[track_caller]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}
