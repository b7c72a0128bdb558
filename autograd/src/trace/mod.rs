//! What happens when a primitive meets tensors: it is run, taped or recorded.
//!
//! Each derivative and each recording has a level, and an inner one has a higher level than those
//! around it. A primitive is handled by the highest level among its operands, which passes it on to
//! the next. So nested derivatives never confuse their variables.
//!
//! | File | Its job |
//! | --- | --- |
//! | `apply` | sends a primitive to its level |
//! | `node`, `backward` | the tape, and its backward pass |
//! | `expression` | a primitive that has not run: symbolic, or deferred until it is read |
//! | `record`, `absorb` | calls a function on symbols, and lists what its results reach as a program |

mod absorb;
mod any;
mod apply;
mod backward;
mod expression;
mod node;
mod record;

pub use any::AnyTensor;
pub(crate) use any::Role;
pub use apply::Tensors;
pub(crate) use apply::{fold, free_caches, map};
pub use backward::Gradients;
pub(crate) use backward::Listing;
pub(crate) use expression::Borrowers;
pub(crate) use record::is_recording;
pub use record::{Recorded, Recorder};

use std::sync::atomic::{AtomicU64, Ordering};

/// A reading of one clock that all threads share. Plain data is at level 0.
///
/// The low bits tell what a level is for: bit 1 a recording, and bit 0 the tape of the tensors that
/// [`AnyTensor::tracked`] marks within the level below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Level(u64);

impl Level {
    /// A level above all that exist.
    pub fn open() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(4);
        Self(NEXT.fetch_add(4, Ordering::Relaxed))
    }

    fn open_recording() -> Self {
        Self(Self::open().0 | 2)
    }

    fn is_recording(self) -> bool {
        self.0 & 3 == 2
    }

    fn marked(self) -> Self {
        Self(self.0 | 1)
    }

    fn is_marked(self) -> bool {
        self == self.marked()
    }
}
