//! Tests of what needs no executor: types, text, and the size and shape of what transformations give.
//! Their values are tested in `abaca-autograd`.

mod checker;
mod structure;
