//! Constants that planning computes, such as a matrix in the layout that a product wants. Plans share them.

use abaca_scalar::{DType, Scalar};
use abaca_shape::{Layout, Shape};
use rustc_hash::FxHashMap;

use super::graph::Kind;
use crate::{Array, Result};

/// An operand: a number, or a view of the buffer at an address.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Origin {
    Number(Scalar),
    View(usize, DType, Layout),
}

type Key = (Kind, Shape, Vec<Origin>);

/// The results of elementwise nodes, each with its operands, whose addresses it so reserves.
#[derive(Debug, Default)]
pub struct Folded {
    results: FxHashMap<Key, (Array, Vec<Array>)>,
    /// The size of those that were not taken from another plan.
    pub bytes: usize,
}

impl Folded {
    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// The row-major result of a copy or a map, from one of `others` if it is there.
    pub fn fold(
        &mut self,
        others: &[&Self],
        kind: &Kind,
        dtype: DType,
        operands: Vec<Array>,
    ) -> Result<Array> {
        let shape = operands[0].shape().clone();
        let origin = |array: &Array| match array.address() {
            Some(address) => Some(Origin::View(address, array.dtype(), array.layout().clone())),
            None if array.layout().span().len() == 1 => {
                array.element_at(array.layout().offset()).ok().map(Origin::Number)
            }
            None => None,
        };
        let key = operands
            .iter()
            .map(origin)
            .collect::<Option<_>>()
            .map(|origins| (kind.clone(), shape.clone(), origins));
        let result = match key.as_ref().and_then(|key| others.iter().find_map(|other| other.results.get(key)))
        {
            Some((result, _)) => result.clone(),
            None => {
                let mut result = Array::allocate(dtype, shape)?;
                let sources = operands.iter().map(Array::source).collect::<Result<Vec<_>>>()?;
                match *kind {
                    Kind::Map(op) => abaca_kernels::map(op, &sources, result.fresh())?,
                    _ => abaca_kernels::copy(sources[0], result.fresh())?,
                }
                self.bytes += result.ty().bytes();
                result
            }
        };
        self.results.extend(key.map(|key| (key, (result.clone(), operands))));
        Ok(result)
    }
}
