//! Fields that are declared constant. A function is recorded again when one changes.

use std::any::Any;
use std::cell::Cell;
use std::fmt::{self, Debug, Write};

use super::{Parameters, Part, Place, Visit, VisitMut};
use crate::Result;
use crate::error::ensure;

/// A value that holds no tensor.
pub trait Constant: Any + Send + Sync {
    /// Whether `other` has this type and is equal.
    fn equals(&self, other: &dyn Any) -> bool;

    /// A clone.
    fn boxed(&self) -> Box<dyn Constant>;
}

impl<T: Any + Send + Sync + Clone + PartialEq> Constant for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn boxed(&self) -> Box<dyn Constant> {
        Box::new(self.clone())
    }
}

thread_local! {
    /// Set whenever tensors are compared, which is the one way to find one inside an opaque type.
    pub(crate) static COMPARED_TENSORS: Cell<bool> = const { Cell::new(false) };
}

/// Checks that saving a value's tensors saves all of them.
///
/// # Errors
/// If a field that is declared constant hides a tensor in a type that is not [`Parameters`].
pub fn check_no_hidden_tensor(value: &impl Parameters) -> Result<()> {
    let mut hiding = None;
    value.visit(Place::ROOT, &mut |place, part| {
        if let Part::Constant(constant) = part {
            COMPARED_TENSORS.set(false);
            constant.equals(constant);
            hiding = hiding.take().or_else(|| COMPARED_TENSORS.get().then(|| place.to_string()));
        }
    });
    ensure!(
        hiding.is_none(),
        "save",
        "the constant field `{}` holds a tensor; derive `Parameters` for its type",
        hiding.unwrap_or_default()
    );
    Ok(())
}

/// Walks a constant field by the best trait that its type has. `0.0 == -0.0`, so equality alone would give
/// both the same plan. The derive macro calls a method on `&&&&Field`, and each impl takes one `&` fewer.
#[doc(hidden)]
pub struct Field<T>(pub std::marker::PhantomData<T>);

#[doc(hidden)]
pub trait VisitField<T> {
    fn visit_field(&self, value: &T, place: Place<'_>, visit: Visit<'_>);

    fn visit_field_mut(&self, _: &mut T, _: Place<'_>, _: VisitMut<'_>) {}
}

/// Numbers count by their bits, and tensors are frozen.
impl<T: Parameters> VisitField<T> for &&&Field<T> {
    fn visit_field(&self, value: &T, place: Place<'_>, visit: Visit<'_>) {
        value.visit(place.frozen(), visit);
    }

    fn visit_field_mut(&self, value: &mut T, place: Place<'_>, visit: VisitMut<'_>) {
        value.visit_mut(place.frozen(), visit);
    }
}

/// It holds no float.
impl<T: Constant + Eq> VisitField<T> for &&Field<T> {
    fn visit_field(&self, value: &T, place: Place<'_>, visit: Visit<'_>) {
        visit(place, Part::Constant(value));
    }
}

/// Its text shows the sign of each zero.
impl<T: Constant + Debug> VisitField<T> for &Field<T> {
    fn visit_field(&self, value: &T, place: Place<'_>, visit: Visit<'_>) {
        struct Signs<'a, 'b>(Place<'a>, Visit<'b>, u64);
        impl Write for Signs<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                for byte in text.bytes() {
                    self.2 += 1;
                    if byte == b'-' {
                        self.1(self.0, Part::Word(self.2));
                    }
                }
                Ok(())
            }
        }
        visit(place, Part::Constant(value));
        write!(Signs(place, visit, 0), "{value:?}").expect("`Debug` fails only if its writer does");
    }
}

impl<T: Constant> VisitField<T> for Field<T> {
    fn visit_field(&self, value: &T, place: Place<'_>, visit: Visit<'_>) {
        let any: &dyn Any = value;
        let float =
            any.downcast_ref::<f64>().copied().or_else(|| any.downcast_ref::<f32>().map(|&x| x.into()));
        visit(place, float.map_or(Part::Constant(value), |float| Part::Float(float.to_bits())));
    }
}
