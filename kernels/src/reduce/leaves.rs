//! The table of a reduction's leaves.

use abaca_scalar::{DType, Monoid};

use super::STRIPES;
use super::fibers::Fibers;
use super::fold::Fold;
use super::spliced::SplicedTree;
use super::tree::{Tree, balanced, in_order};
use crate::leaf::{Family, enter, with_family};

/// The leaves of one monoid on one type.
#[derive(Debug)]
pub(super) struct Leaves {
    /// Bytes in an element.
    pub size: usize,
    /// Whether the order of combination can change a result.
    pub ordered: bool,
    pub tree: unsafe fn(&Tree),
    pub in_order: unsafe fn(&Tree),
    pub spliced: Option<unsafe fn(&SplicedTree)>,
    pub fold: unsafe fn(&Fold<'_>),
    pub fibers: unsafe fn(&Fibers),
}

/// # Safety
/// As for [`Fold`].
unsafe fn fold<F: Family>(fold: &Fold<'_>) {
    // SAFETY: this is `Fold`'s own leaf, with the same contract.
    unsafe { enter::<F, _>(fold) }
}

impl Leaves {
    /// The leaves for a type that is no half.
    pub fn of(monoid: Monoid, dtype: DType) -> &'static Self {
        use crate::leaf::Operator;
        with_family!(monoid, dtype, F => &const {
            let ordered = matches!(<F as Family>::Operator::MONOID, Monoid::Sum | Monoid::Product);
            Self {
                size: size_of::<<F as Family>::Elem>(),
                ordered,
                tree: balanced::<F>,
                in_order: if ordered { in_order::<F> } else { balanced::<F> },
                spliced: Some(enter::<F, SplicedTree>),
                fold: fold::<F>,
                fibers: enter::<F, Fibers>,
            }
        }, &Self {
            size: size_of::<<F as Family>::Elem>(),
            ordered: false,
            tree: in_order::<F>,
            in_order: in_order::<F>,
            spliced: None,
            fold: fold::<F>,
            fibers: enter::<F, Fibers>,
        })
    }

    /// Folds `rows` rows of `width` elements that lie end to end. No rows give the identity.
    ///
    /// # Safety
    /// The rows are readable, they are at most 16, and one row is writable at `to`.
    #[inline]
    pub unsafe fn fold_rows(&self, from: *const u8, rows: usize, width: usize, to: *mut u8) {
        debug_assert!(rows <= STRIPES);
        let offsets: [isize; STRIPES] = std::array::from_fn(|row| (row * width * self.size) as isize);
        // SAFETY: the offsets are those of `rows` readable rows that lie end to end, and `to` has room for one.
        unsafe {
            (self.fold)(&Fold { from, offsets: &offsets, rows, width, to, groups: 1, group_strides: [0; 2] })
        }
    }

    /// # Safety
    /// `len` elements are writable at `to`.
    pub unsafe fn fill_identity(&self, to: *mut u8, len: usize) {
        // SAFETY: `to` has room for `len` elements; nothing is read.
        unsafe { self.fold_rows(to, 0, len, to) }
    }
}
