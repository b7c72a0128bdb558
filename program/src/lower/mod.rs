//! Array operations that are not primitives, each written once over [`Emit`](crate::Emit).
//!
//! Every function here fails, with an error that names the operation, if its operands do not fit.

pub mod algebra;
mod attention;
mod conv;
mod dot;
mod index;
mod layout;
mod power;
mod slices;
mod sort;
pub mod special;
mod tree;
mod tridiagonal;
mod window;

pub use attention::{Attention, Masking};
pub(crate) use conv::window_sums;
pub use conv::{conv, conv_as_dot, conv_grouped};
pub use dot::{DotAxes, dot_general};
pub use index::{along_axis, cell_positions, index_dtype, slice_indices, take_along_axis};
pub(crate) use index::{clamped, widened};
pub(crate) use layout::other_axes;
pub use layout::{
    SignedPadding, broadcast_in_dim, expand_dims, flip, inverse, move_axis, pad, pad_in_order, split, stack,
    sum_to_shape, tile,
};
pub use power::integer_pow;
pub use slices::{SliceAxes, dynamic_slice, dynamic_update_slice, gather_slices, scatter_slices};
pub use sort::{sort, top_k};
pub use tree::{Operator, associative_scan, elementwise, reduce_with};
pub use tridiagonal::solve_tridiagonal;
pub use window::{Window, pool, windows};
