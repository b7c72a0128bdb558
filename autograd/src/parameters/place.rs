//! What a walk over parameters sees.

use std::fmt;

use super::Constant;
use crate::AnyTensor;
use crate::trace::Role;

/// What [`Parameters::visit`](super::Parameters::visit) calls.
pub type Visit<'a> = &'a mut dyn FnMut(Place<'_>, Part<'_>);

/// What [`Parameters::visit_mut`](super::Parameters::visit_mut) calls.
pub type VisitMut<'a> = &'a mut dyn FnMut(Place<'_>, Slot<'_>);

/// One part of a value.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// A tensor.
    Tensor(&'a AnyTensor),
    /// An integer, a length or the tag of a variant.
    Word(u64),
    /// The bits of a float that is no tensor.
    Float(u64),
    /// Anything else that a recorded function could depend on.
    Constant(&'a dyn Constant),
}

/// A tensor on loan to a walk. Only the trait's own methods change it, since they keep its element type.
pub struct Slot<'a> {
    pub(crate) tensor: &'a mut AnyTensor,
}

/// Where a part is within a value. It prints as a name such as `layers.0.weight`.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    parent: Option<&'a Place<'a>>,
    step: Step<'a>,
    is_frozen: bool,
    is_field: bool,
    is_tag: bool,
}

#[derive(Clone, Copy, Debug)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
}

impl<'a> Place<'a> {
    /// The whole value.
    pub const ROOT: Self =
        Self { parent: None, step: Step::Field(""), is_frozen: false, is_field: false, is_tag: false };

    /// A field of what is here.
    pub fn field(&'a self, name: &'a str) -> Self {
        Self { parent: Some(self), step: Step::Field(name), is_field: true, ..*self }
    }

    /// An item of what is here.
    #[inline]
    pub fn index(&'a self, index: usize) -> Self {
        Self { parent: Some(self), step: Step::Index(index), ..*self }
    }

    /// The same place, with all in it frozen.
    pub fn frozen(self) -> Self {
        Self { is_frozen: true, ..self }
    }

    /// Whether a tensor that is here is trainable.
    #[inline]
    pub fn trains(self, tensor: &AnyTensor) -> bool {
        let is_frozen = tensor.role == Role::Frozen || tensor.role == Role::Updated && self.is_field;
        !self.is_frozen && !is_frozen && tensor.dtype().is_float()
    }

    /// Whether it is within a struct or a map.
    pub(crate) fn is_field(self) -> bool {
        self.is_field
    }

    /// The same place, for the tensor that tells a sum's arm. A derivative keeps that as it is.
    pub(crate) fn tag(self) -> Self {
        Self { is_tag: true, ..self }
    }

    pub(crate) fn is_tag(self) -> bool {
        self.is_tag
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
