//! Where there is no generator of machine code, the tile machine does every map.

use std::convert::Infallible;
use std::ops::Range;

use super::Formula;
use crate::{Bases, Operand};

#[derive(Debug)]
pub struct Native {
    never: Infallible,
    pub moments: Vec<usize>,
    pub can_fail: bool,
}

impl Native {
    pub fn new(_: &Formula, _: &[Operand]) -> Option<Self> {
        None
    }

    pub fn pieces(&self) -> usize {
        match self.never {}
    }

    pub unsafe fn run_all(&self, _: Bases<'_>) -> bool {
        match self.never {}
    }

    pub unsafe fn run(&self, _: Bases<'_>, _: Range<usize>) -> bool {
        match self.never {}
    }
}
