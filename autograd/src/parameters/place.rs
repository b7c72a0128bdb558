//! What a walk over parameters sees.

use std::fmt;

use super::Constant;
use crate::AnyTensor;

/// What [`Parameters::visit`](super::Parameters::visit) calls.
pub type Visit<'a> = &'a mut dyn FnMut(Place<'_>, Part<'_>);

/// What [`Parameters::visit_mut`](super::Parameters::visit_mut) calls.
pub type VisitMut<'a> = &'a mut dyn FnMut(Place<'_>, Slot<'_>);

/// One part of a value.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// A tensor.
    Tensor(&'a AnyTensor),
    /// A number, a length or the tag of a variant.
    Word(u64),
    /// Anything else that a recorded function could depend on.
    Constant(&'a dyn Constant),
}

/// A tensor on loan to a walk. Only the trait's own methods change it, since they keep its element type.
pub struct Slot<'a> {
    pub(crate) tensor: &'a mut AnyTensor,
    pub(crate) frozen: Option<&'a mut bool>,
}

impl Slot<'_> {
    pub(super) fn set_frozen(self, frozen: bool) {
        self.frozen.into_iter().for_each(|flag| *flag = frozen);
    }
}

/// Where a part is within a value. It prints as a name such as `layers.0.weight`.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    step: Step<'a>,
    is_frozen: bool,
}

#[derive(Clone, Copy, Debug)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
}

impl<'a> Place<'a> {
    /// The whole value.
    pub const ROOT: Self = Self { parent: None, step: Step::Field(""), is_frozen: false };

    /// A field of what is here.
    pub fn field(&'a self, name: &'a str) -> Self {
        Self { parent: Some(self), step: Step::Field(name), is_frozen: self.is_frozen }
    }

    /// An item of what is here.
    pub fn index(&'a self, index: usize) -> Self {
        Self { parent: Some(self), step: Step::Index(index), is_frozen: self.is_frozen }
    }

    /// The same place, with all in it frozen.
    pub fn frozen(self) -> Self {
        Self { is_frozen: true, ..self }
    }

    /// Whether a tensor that is here is trainable.
    pub fn trains(self, tensor: &AnyTensor) -> bool {
        !self.is_frozen && tensor.dtype().is_float()
    }

    /// Writes the name, and says whether it wrote anything.
    fn write(&self, f: &mut fmt::Formatter<'_>) -> Result<bool, fmt::Error> {
        let has_prefix = self.parent.map_or(Ok(false), |parent| parent.write(f))?;
        let dot = if has_prefix { "." } else { "" };
        match self.step {
            Step::Field("") => Ok(has_prefix),
            Step::Field(name) => write!(f, "{dot}{name}").map(|()| true),
            Step::Index(index) => write!(f, "{dot}{index}").map(|()| true),
        }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f).map(drop)
    }
}
