//! All that there is to a value but the elements of its tensors.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::{Constant, Parameters, Part, Place, listed};
use crate::{Error, Result};

/// What a recording can depend on: types, shapes, lengths, variants and constants.
#[derive(Default)]
pub(crate) struct Skeleton {
    words: SmallVec<[u64; 32]>,
    constants: Vec<Box<dyn Constant>>,
}

impl Skeleton {
    /// With `freezing`, it also tells which tensors are trainable.
    pub fn of(value: &impl Parameters, freezing: bool) -> Self {
        let mut skeleton = Self::default();
        value.visit(Place::ROOT, &mut |place, part| skeleton.add(place, part, freezing));
        skeleton
    }

    #[inline]
    pub fn add(&mut self, place: Place<'_>, part: Part<'_>, freezing: bool) {
        match part {
            Part::Tensor(tensor) => {
                self.words.push(
                    (tensor.shape().rank() as u64) << 16
                        | (tensor.dtype() as u64) << 1
                        | u64::from(freezing && place.trains(tensor)),
                );
                tensor.shape().iter().for_each(|&extent| self.words.push(extent as u64));
            }
            Part::Word(word) | Part::Float(word) => self.words.push(word),
            Part::Constant(constant) => self.constants.push(constant.boxed()),
        }
    }
}

impl PartialEq for Skeleton {
    fn eq(&self, other: &Self) -> bool {
        let mut constants = self.constants.iter().zip(&other.constants);
        self.words == other.words
            && self.constants.len() == other.constants.len()
            && constants.all(|(ours, theirs)| (**ours).equals(&**theirs))
    }
}

impl Eq for Skeleton {}

impl Hash for Skeleton {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

/// Checks that two values differ only in the elements of their tensors.
pub(crate) fn check_alike<P: Parameters>(operation: &str, what: &str, first: &P, second: &P) -> Result<()> {
    if Skeleton::of(first, false) == Skeleton::of(second, false) {
        return Ok(());
    }
    let [first, second] =
        [first, second].map(|value| listed(value, |_, tensor| Some(tensor.ty().to_string())).join(", "));
    Err(if first == second {
        Error::types(
            operation,
            format_args!(
                "{what} differ in something that is no tensor; keep what varies in a tensor or an `Either`"
            ),
        )
    } else {
        Error::types(
            operation,
            format_args!("{what} must have the same types, but are ({first}) and ({second})"),
        )
    })
}

/// Checks that a derivative by `value` means something. A derivative has the type of what it is taken by, so
/// a plain number would come back unchanged, and pass for its own derivative. A struct's field is a setting.
pub(crate) fn check_has_derivative(operation: &str, value: &impl Parameters) -> Result<()> {
    let (mut floats, mut others, mut is_bare) = (0, 0, false);
    value.visit(Place::ROOT, &mut |place, part| match part {
        Part::Tensor(tensor) if tensor.dtype().is_float() => floats += 1,
        Part::Tensor(_) => others += 1,
        Part::Float(_) => (others, is_bare) = (others + 1, is_bare || !place.is_field()),
        Part::Word(_) | Part::Constant(_) => {}
    });
    crate::error::ensure!(
        types: !is_bare && (floats > 0 || others == 0),
        operation,
        "only tensors of floats have derivatives, but the first argument is `{}`; put its numbers in a `Tensor`, \
         or pass them as a later argument",
        std::any::type_name_of_val(value)
    );
    Ok(())
}
