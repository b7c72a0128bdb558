//! Users' own structs, tuples and vectors of tensors.

mod constant;
mod containers;
mod place;
mod skeleton;

use abaca_program::Emit;
use abaca_scalar::{Op, Scalar};

pub(crate) use self::constant::COMPARED_TENSORS;
pub use self::constant::{Constant, Field, VisitField, check_no_hidden_tensor};
pub use self::place::{Part, Place, Slot, Visit, VisitMut};
pub(crate) use self::skeleton::{Skeleton, check_alike, check_has_derivative};
use crate::error::ensure;
use crate::trace::Role;
use crate::{AnyTensor, Array, Result, Tensors};

/// A value made of tensors. Every transformation takes and returns such values.
///
/// Tensors, tuples, arrays, vectors, options and maps from strings are `Parameters`, and so are numbers
/// and strings, which hold no tensor. Derive it for a struct or an enum:
///
/// | On a field | Meaning |
/// | --- | --- |
/// | `#[abaca(frozen)]` | Its tensors are saved and passed along, but not differentiated or trained. |
/// | `#[abaca(tied = a.b)]` | It is a copy of the field `a.b`, which gets the gradient of both. |
/// | `#[abaca(constant)]` | It is a setting of any `Clone + PartialEq` type. |
/// | `#[abaca(rename = "x")]` | Its name in files. An empty name adds nothing to its tensors' names. |
///
/// ```
/// use abaca_autograd::{Parameters, Tensor};
///
/// #[derive(Clone, Parameters)]
/// struct Model {
///     layers: Vec<(Tensor<f32>, Tensor<f32>)>,
///     #[abaca(frozen)]
///     mean: Tensor<f32>,
///     heads: usize,
/// }
///
/// let model = Model { layers: vec![(Tensor::ones([3, 2]), Tensor::zeros([2]))], mean: Tensor::zeros([3]), heads: 4 };
/// let names: Vec<_> = model.named_tensors().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.0", "layers.0.1", "mean"]);
/// assert_eq!(model.parameter_count(), 8);
/// ```
///
/// A tensor is *trainable* if it holds floats and is not frozen. A gradient has the type of what it is the
/// gradient of, with zeros that take no memory in place of the other tensors.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Parameters`",
    note = "give a type of your own `#[derive(Clone, Parameters)]`; mark a field that is only a setting `#[abaca(constant)]`"
)]
pub trait Parameters: Clone {
    /// Shows `visit` each tensor, and each other thing that tells two values apart, in a fixed order.
    fn visit(&self, place: Place<'_>, visit: Visit<'_>);

    /// Lends `visit` each tensor, in the same order.
    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>);

    /// All its tensors.
    fn tensors(&self) -> Vec<AnyTensor> {
        listed(self, |_, tensor| Some(tensor.clone()))
    }

    /// All its tensors, with names such as `layers.0.weight`.
    fn named_tensors(&self) -> Vec<(String, AnyTensor)> {
        listed(self, |place, tensor| Some((place.to_string(), tensor.clone())))
    }

    /// Its trainable tensors.
    fn trainable(&self) -> Vec<AnyTensor> {
        listed(self, |place, tensor| place.trains(tensor).then(|| tensor.clone()))
    }

    /// Its trainable tensors, with their names.
    fn named_trainable(&self) -> Vec<(String, AnyTensor)> {
        listed(self, |place, tensor| place.trains(tensor).then(|| (place.to_string(), tensor.clone())))
    }

    /// The number of trainable elements.
    fn parameter_count(&self) -> usize {
        listed(self, |place, tensor| place.trains(tensor).then(|| tensor.shape().count())).into_iter().sum()
    }

    /// Replaces all its tensors, in the order of [`tensors`](Self::tensors).
    ///
    /// # Errors
    /// If their number, or one's type or shape, differs. Nothing is then changed.
    fn set_tensors(&mut self, tensors: Vec<AnyTensor>) -> Result<()> {
        set(self, tensors, |_, _| true)
    }

    /// Moves its trainable tensors out and leaves zeros, so that an update can reuse their memory.
    fn take_trainable(&mut self) -> Vec<AnyTensor> {
        let mut taken = Vec::new();
        each_trainable(self, |tensor| taken.push(std::mem::replace(tensor, zeros_like(tensor))));
        taken
    }

    /// Replaces its trainable tensors, in the order of [`trainable`](Self::trainable).
    ///
    /// # Errors
    /// If their number, or one's type or shape, differs. Nothing is then changed.
    fn set_trainable(&mut self, tensors: Vec<AnyTensor>) -> Result<()> {
        set(self, tensors, |place, tensor| place.trains(tensor))
    }

    /// Applies a function to each trainable tensor.
    ///
    /// # Errors
    /// Those of `function`, or if it changes a type or a shape.
    fn map_trainable(mut self, function: impl FnMut(AnyTensor) -> Result<AnyTensor>) -> Result<Self> {
        let tensors = self.take_trainable().into_iter().map(function).collect::<Result<_>>()?;
        self.set_trainable(tensors).map(|()| self)
    }

    /// Applies a function to each trainable tensor and the one in its place in `other`.
    ///
    /// # Errors
    /// Those of `function`, or if it changes a type or a shape, or `other` has other tensors.
    fn zip_trainable(
        self,
        other: &Self,
        mut function: impl FnMut(AnyTensor, &AnyTensor) -> Result<AnyTensor>,
    ) -> Result<Self> {
        check_alike("zip", "the two values", &self, other)?;
        let (trains, theirs) = (listed(&self, |place, tensor| Some(place.trains(tensor))), other.tensors());
        let mut theirs = theirs.iter().zip(trains).filter_map(|(tensor, trains)| trains.then_some(tensor));
        self.map_trainable(|ours| {
            theirs.next().map_or(Ok(zeros_like(&ours)), |theirs| function(ours, theirs))
        })
    }

    /// Adds another gradient to this one.
    ///
    /// # Errors
    /// If `other` has other tensors.
    fn accumulate(self, other: &Self) -> Result<Self> {
        self.zip_trainable(other, |ours, theirs| ours.into_zip(Op::Add, theirs))
    }

    /// Multiplies each trainable tensor by a number.
    ///
    /// # Errors
    /// If memory runs out.
    fn scaled(self, factor: f64) -> Result<Self> {
        self.map_trainable(|tensor| tensor.into_zip(Op::Mul, factor))
    }

    /// The same value with each trainable tensor a new variable for [`backward`](crate::Tensor::backward).
    fn tracked(mut self) -> Self {
        each_trainable(&mut self, |tensor| *tensor = tensor.clone().tracked());
        self
    }

    /// Freezes the tensors whose names `is_frozen` picks, and thaws the others. A field that is declared
    /// frozen stays so, and so does one that is assigned an update of itself, such as `&w * 0.9 + other`.
    fn freeze(&mut self, is_frozen: impl Fn(&str) -> bool) {
        self.visit_mut(Place::ROOT, &mut |place, slot| {
            slot.tensor.role = if is_frozen(&place.to_string()) { Role::Frozen } else { Role::Trained };
        });
    }
}

/// What `item` makes of each tensor.
pub(crate) fn listed<T>(
    value: &impl Parameters,
    mut item: impl FnMut(Place<'_>, &AnyTensor) -> Option<T>,
) -> Vec<T> {
    let mut items = Vec::new();
    value.visit(Place::ROOT, &mut |place, part| {
        if let Part::Tensor(tensor) = part {
            items.extend(item(place, tensor));
        }
    });
    items
}

/// Lends each tensor. It must keep its element type, and it stays frozen or not.
fn each_place(value: &mut impl Parameters, mut change: impl FnMut(&mut AnyTensor, Place<'_>)) {
    value.visit_mut(Place::ROOT, &mut |place, slot| {
        let role = slot.tensor.role;
        change(slot.tensor, place);
        slot.tensor.role = role;
    });
}

/// Lends each tensor, and says whether it is trainable.
pub(crate) fn each_tensor(value: &mut impl Parameters, mut change: impl FnMut(&mut AnyTensor, bool)) {
    each_place(value, |tensor, place| change(tensor, place.trains(tensor)));
}

/// A tangent or a cotangent of `value`: what `derivative` gives for each tensor of floats, which it is told is
/// trainable or not. Where it gives nothing there are zeros, and a sum keeps its arm.
pub(crate) fn derivative_like<P: Parameters>(
    mut value: P,
    mut derivative: impl FnMut(&AnyTensor, bool) -> Option<AnyTensor>,
) -> P {
    each_place(&mut value, |tensor, place| {
        if !place.is_tag() {
            let given = tensor.dtype().is_float().then(|| derivative(tensor, place.trains(tensor)));
            *tensor = given.flatten().unwrap_or_else(|| zeros_like(tensor));
        }
    });
    value
}

pub(crate) fn each_trainable(value: &mut impl Parameters, mut change: impl FnMut(&mut AnyTensor)) {
    each_tensor(value, |tensor, trains| {
        if trains {
            change(tensor);
        }
    });
}

/// `value` with these tensors in place of its own. They must have the same element types.
pub(crate) fn refilled<P: Parameters>(mut value: P, tensors: impl IntoIterator<Item = AnyTensor>) -> P {
    let mut tensors = tensors.into_iter();
    each_tensor(&mut value, |tensor, _| tensors.next().into_iter().for_each(|next| *tensor = next));
    value
}

/// Moves all the tensors out, and leaves a value that is good only for [`refilled`].
pub(crate) fn flatten(value: &mut impl Parameters) -> Vec<AnyTensor> {
    let mut tensors = Vec::new();
    each_tensor(value, |tensor, _| tensors.push(tensor.take()));
    tensors
}

pub(crate) fn zeros_like(tensor: &AnyTensor) -> AnyTensor {
    let in_place = || Array::full(Scalar::zero(tensor.dtype()), tensor.shape()).map(AnyTensor::from);
    if crate::trace::is_recording() { Tensors.zeros(&tensor.ty()) } else { in_place() }
        .expect("a scalar stretches to any shape")
}

fn set<P: Parameters>(
    value: &mut P,
    tensors: Vec<AnyTensor>,
    is_picked: fn(Place<'_>, &AnyTensor) -> bool,
) -> Result<()> {
    let (mut given, mut expected) = (tensors.iter(), 0);
    let misfits = listed(value, |place, old| {
        expected += usize::from(is_picked(place, old));
        let new = is_picked(place, old).then(|| given.next())??;
        (new.ty() != old.ty()).then(|| format!("`{place}` is {}, not {}", old.ty(), new.ty()))
    });
    ensure!(expected == tensors.len(), "set", "expected {expected} tensors, got {}", tensors.len());
    ensure!(misfits.is_empty(), "set", "{}", misfits[0]);
    let mut tensors = tensors.into_iter();
    each_place(value, |old, place| {
        if let Some(tensor) = is_picked(place, old).then(|| tensors.next()).flatten() {
            *old = tensor;
        }
    });
    Ok(())
}
