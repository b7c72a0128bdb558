//! Short ways to write rows down.

use crate::row::{Fill, Input, Mode, Operation, Row, Type};

/// A family's name, and the crate that it measures.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub &'static str);

impl Family {
    /// An eager row of this family.
    pub fn row(self, operation: Operation, inputs: impl Into<Vec<Input>>) -> Row {
        Row {
            family: self.0.into(),
            package: self.1.into(),
            operation,
            inputs: inputs.into(),
            axes: Vec::new(),
            size: 0,
            mode: Mode::Eager,
            gradients: 0,
            seed: 0,
            label: None,
            series: None,
            varied: false,
        }
    }
}

/// Row-major `f32`s between -1 and 1.
pub fn array(shape: impl Into<Vec<usize>>) -> Input {
    let stored = shape.into();
    let order = (0..stored.len()).collect();
    Input { dtype: Type::F32, stored, step: 1, order, fill: Fill::Between(-1.0, 1.0) }
}

/// A vector of positions below `bound`.
pub(super) fn positions(len: usize, bound: usize) -> Input {
    array([len]).of(Type::Index).filled(Fill::Below(bound))
}

/// Weights that keep the scale of `fan_in` inputs.
pub(super) fn weights(shape: impl Into<Vec<usize>>, fan_in: usize) -> Input {
    let bound = (3.0 / fan_in as f32).sqrt();
    array(shape).filled(Fill::Between(-bound, bound))
}

impl Input {
    /// The same, of another type.
    pub fn of(self, dtype: Type) -> Self {
        Self { dtype, fill: if dtype == Type::I32 { Fill::Below(100) } else { self.fill }, ..self }
    }

    pub(super) fn filled(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    /// The same shape, with axis `i` stored as axis `order[i]`.
    pub(super) fn ordered(self, order: Vec<usize>) -> Self {
        let mut stored = self.stored.clone();
        order.iter().zip(self.shape()).for_each(|(&axis, extent)| stored[axis] = extent);
        Self { stored, order, step: 1, ..self }
    }

    /// The same shape, column-major.
    pub(super) fn transposed(self) -> Self {
        let order = (0..self.stored.len()).rev().collect();
        self.ordered(order)
    }

    /// The same shape, as every `step`th element of a larger array.
    pub(super) fn stepped(mut self, step: usize) -> Self {
        self.stored.iter_mut().rev().take(1).for_each(|extent| *extent *= step);
        Self { step, ..self }
    }
}

impl Row {
    pub(super) fn over(self, axes: impl Into<Vec<usize>>) -> Self {
        Self { axes: axes.into(), ..self }
    }

    /// The same, with this [`size`](Row::size).
    pub fn sized(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub(super) fn run(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    pub(super) fn with_gradients(self, gradients: usize) -> Self {
        Self { gradients, ..self }
    }

    pub(super) fn labelled(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    pub(super) fn on_curve(self, series: &str) -> Self {
        Self { series: Some(series.into()), ..self }
    }

    pub(super) fn varied_if(self, varied: bool) -> Self {
        Self { varied, ..self }
    }
}
