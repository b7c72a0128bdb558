//! Builds a tree on several threads.

use std::sync::{Arc, OnceLock};

use abaca_scalar::{DType, Element};

use super::node::{Node, Place};
use super::{Geometry, Tree, paged};
use crate::{Buffer, Result, threads};

/// The depth at which [`Tree::from_fn`] splits: enough subtrees to balance many threads.
const USUAL_SPLIT: u32 = 8;
/// Splitting deeper would only make more tasks than any machine has threads.
const DEEPEST_SPLIT: u32 = 16;

/// Fills a page, given the index of its first element.
type Fill<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

impl Tree {
    /// The tree whose element `i` is `element(i)`, built in parallel. Uniform subtrees take no memory.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn from_fn<T: Element>(len: usize, element: impl Fn(usize) -> T + Sync) -> Result<Self> {
        Self::build(paged(T::DTYPE, len)?, USUAL_SPLIT, element)
    }

    /// [`Tree::from_fn`] with one task for each subtree at depth `split`, or at 16 if that is less.
    /// The result does not depend on the split.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn build<T: Element>(
        geometry: Geometry,
        split: u32,
        element: impl Fn(usize) -> T + Sync,
    ) -> Result<Self> {
        Self::build_pages(T::DTYPE, geometry, split, &|first, page| {
            for (index, bytes) in (first..).zip(page.chunks_exact_mut(size_of::<T>())) {
                bytes.copy_from_slice(bytemuck::bytes_of(&element(index)));
            }
        })
    }

    fn build_pages(dtype: DType, geometry: Geometry, split: u32, fill: Fill<'_>) -> Result<Self> {
        paged(dtype, geometry.len())?;
        let split = split.min(geometry.depth()).min(DEEPEST_SPLIT);
        let capacity = geometry.capacity() >> split;
        let subtrees: Vec<OnceLock<Node>> = (0..1 << split).map(|_| OnceLock::new()).collect();
        threads::try_run(geometry.len().div_ceil(capacity), |task| {
            subtree(Place { dtype, geometry, first: task * capacity, capacity }, fill).map(|node| {
                subtrees[task].get_or_init(|| node);
            })
        })?;
        let mut level: Vec<Node> = subtrees.into_iter().flat_map(OnceLock::into_inner).collect();
        for _ in 0..split {
            level = level.chunks(2).map(|pair| join(pair[0].clone(), pair.get(1).cloned(), dtype)).collect();
        }
        Ok(Self { dtype, geometry, root: level.pop().unwrap_or(Node::Uniform(0)) })
    }
}

/// A branch. A right half that is all padding matches a uniform left one, so that the two merge.
fn join(left: Node, right: Option<Node>, dtype: DType) -> Node {
    let padding = if let Node::Uniform(word) = left { word } else { 0 };
    Node::branch([left, right.unwrap_or(Node::Uniform(padding))], dtype)
}

/// Builds a subtree that has at least one element.
fn subtree(place: Place, fill: Fill<'_>) -> Result<Node> {
    let dtype = place.dtype;
    if !place.is_page() {
        let [left, right] = place.halves();
        let left = subtree(left, fill)?;
        let right = (!right.elements().is_empty()).then(|| subtree(right, fill)).transpose()?;
        return Ok(join(left, right, dtype));
    }
    let mut page = Buffer::new(place.bytes())?;
    fill(place.first, page.bytes_mut());
    let (bytes, size) = (page.bytes(), dtype.size());
    // Bytes that equal themselves one element on are one element repeated.
    if bytes[size..] == bytes[..bytes.len() - size] {
        return Ok(Node::Uniform(
            abaca_scalar::with_element!(dtype, T => super::element::<T>(&bytes[..size]).to_word()),
        ));
    }
    Ok(Node::borrowed(Arc::new(page), 0, dtype))
}
