//! What happens when a primitive meets tensors: it is run, taped or recorded.
//!
//! Each derivative and each recording has a level, and an inner one has a higher level than those
//! around it. A primitive is handled by the highest level among its operands, which passes it on to
//! the next. So nested derivatives never confuse their variables.

mod any;
mod apply;
mod backward;
mod node;
mod record;

pub use any::AnyTensor;
pub use apply::Tensors;
pub(crate) use apply::map;
pub use backward::Gradients;
pub(crate) use backward::Listing;
pub use record::{Recorded, Recorder};
pub(crate) use record::{is_recording, record};

use std::sync::atomic::{AtomicU64, Ordering};

/// Plain data is at level 0. A transformation's level is even, and the odd level above it is that of
/// the tensors that [`AnyTensor::tracked`] marks within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Level(u64);

impl Level {
    /// A level above all that exist.
    pub fn open() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        Self(NEXT.fetch_add(2, Ordering::Relaxed))
    }

    fn marked(self) -> Self {
        Self(self.0 | 1)
    }
}
