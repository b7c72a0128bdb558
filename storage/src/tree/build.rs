//! Builds a tree on several threads.

use std::ops::Range;
use std::sync::OnceLock;

use abaca_scalar::{DType, Element};

use super::node::{CHILDREN, Node};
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
        let subtrees: Vec<OnceLock<Vec<Node>>> = (0..1 << split).map(|_| OnceLock::new()).collect();
        threads::try_run(geometry.len().div_ceil(capacity), |task| {
            let (first, end) = (task * capacity, geometry.len().min((task + 1) * capacity));
            let starts = (first..end).step_by(geometry.page_len());
            let pages = starts.map(|start| page(dtype, start..end.min(start + geometry.page_len()), fill));
            pages.collect::<Result<_>>().map(|pages| _ = subtrees[task].set(pages))
        })?;
        let mut level: Vec<Node> = subtrees.into_iter().flat_map(OnceLock::into_inner).flatten().collect();
        while level.len() > 1 {
            level = level.chunks(CHILDREN).map(|children| Node::branch(children, dtype)).collect();
        }
        Ok(Self { dtype, geometry, root: level.pop().unwrap_or(Node::Uniform(0)) })
    }
}

/// Builds a page that has at least one element.
fn page(dtype: DType, elements: Range<usize>, fill: Fill<'_>) -> Result<Node> {
    let mut page = Buffer::new(elements.len() * dtype.size())?;
    fill(elements.start, page.bytes_mut());
    let (bytes, size) = (page.bytes(), dtype.size());
    // Bytes that equal themselves one element on are one element repeated.
    if bytes[size..] == bytes[..bytes.len() - size] {
        return Ok(Node::Uniform(
            abaca_scalar::with_element!(dtype, T => super::element::<T>(&bytes[..size]).to_word()),
        ));
    }
    Ok(Node::borrowed(page.into(), 0, dtype))
}
