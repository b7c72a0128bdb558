//! Layouts that are cheap to move and to clone, which is most of what an operation on a small array does.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock, OnceLock};

use abaca_shape::{Layout, Shape};
use rustc_hash::FxHasher;

/// With more elements, an operation takes long enough to hide the counting of a layout's owners.
const MOST_ELEMENTS: usize = 1024;
/// A layout of no more axes has no memory of its own on the heap.
const MOST_AXES: usize = 4;

/// Row-major layouts of small arrays. Each place keeps the first that comes to it, so they take under 400 KB in all.
static INTERNED: [OnceLock<Box<Layout>>; 2048] = [const { OnceLock::new() }; _];

/// A result often shares its operand's layout. Only a counted one needs an allocation and atomic operations.
#[derive(Clone, Debug)]
pub(crate) enum SharedLayout {
    Scalar,
    Interned(&'static Layout),
    Counted(Arc<Layout>),
}

impl SharedLayout {
    /// The row-major layout of some extents, unless they are no shape.
    #[inline]
    pub fn contiguous(extents: &[usize]) -> Option<Self> {
        if extents.is_empty() {
            return Some(Self::Scalar);
        }
        let known = place(extents).get().filter(|layout| layout.shape().iter().eq(extents));
        known
            .map(|layout| Self::Interned(layout))
            .or_else(|| Some(Layout::contiguous(Shape::new(extents).ok()?).into()))
    }
}

#[inline]
fn place(extents: &[usize]) -> &'static OnceLock<Box<Layout>> {
    let mut hasher = FxHasher::default();
    extents.iter().for_each(|extent| extent.hash(&mut hasher));
    &INTERNED[hasher.finish() as usize % INTERNED.len()]
}

impl From<Layout> for SharedLayout {
    #[inline]
    fn from(layout: Layout) -> Self {
        let shape = layout.shape();
        if layout.offset() == 0 && shape.is_empty() {
            return Self::Scalar;
        }
        let is_small = layout.contiguous_count().is_some_and(|count| count <= MOST_ELEMENTS);
        if is_small && layout.offset() == 0 && shape.rank() <= MOST_AXES {
            let known = place(shape).get_or_init(|| Layout::contiguous(shape.clone()).into());
            if **known == layout {
                return Self::Interned(known);
            }
        }
        Self::Counted(Arc::new(layout))
    }
}

impl Deref for SharedLayout {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        static SCALAR: LazyLock<Layout> = LazyLock::new(|| Layout::contiguous(Shape::scalar()));
        match self {
            Self::Scalar => &SCALAR,
            Self::Interned(layout) => layout,
            Self::Counted(layout) => layout,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_that_meet_at_one_place_stay_apart() {
        let shapes = (1..=1024).flat_map(|rows| (1..=1024 / rows).map(move |columns| [rows, columns]));
        let counted = shapes.filter(|extents| {
            let layout = Layout::contiguous(Shape::new(extents).unwrap());
            let turned = layout.transpose(&[1, 0]).unwrap();
            assert_eq!(*SharedLayout::from(turned.clone()), turned);
            let shared = SharedLayout::contiguous(extents).unwrap();
            assert_eq!(*shared, layout);
            matches!(shared, SharedLayout::Counted(_))
        });
        assert!((5000..6000).contains(&counted.count()), "7,262 shapes fill most of the places");
    }
}
