//! Index arithmetic, held to a model that lists every index.

mod laws;
mod slicing;
mod views;

use abaca_shape::{Layout, Shape};
use fastrand::Rng;

fn shape(extents: &[usize]) -> Shape {
    Shape::new(extents).unwrap()
}

fn row_major(extents: &[usize]) -> Layout {
    Layout::contiguous(shape(extents))
}

/// Every index of a shape, in row-major order.
fn indices(extents: &[usize]) -> Vec<Vec<usize>> {
    extents.iter().fold(vec![vec![]], |prefixes, &extent| {
        prefixes.iter().flat_map(|prefix| (0..extent).map(move |i| [&prefix[..], &[i]].concat())).collect()
    })
}

/// Every shape up to a rank, with extents below a bound.
fn small_shapes(rank: usize, bound: usize) -> impl Iterator<Item = Vec<usize>> + Clone {
    (0..=rank).flat_map(move |rank| indices(&vec![bound; rank]))
}

fn offset(layout: &Layout, index: &[usize]) -> usize {
    let shift: isize = index.iter().zip(layout.strides()).map(|(&i, stride)| i as isize * stride).sum();
    layout.offset().checked_add_signed(shift).unwrap()
}

fn offsets(layout: &Layout) -> Vec<usize> {
    indices(layout.shape()).iter().map(|index| offset(layout, index)).collect()
}

/// A layout with any strides, which often merge.
fn any_layout(rng: &mut Rng, extents: &[usize]) -> Layout {
    let mut strides = vec![0; extents.len()];
    let mut merging = 1;
    for (stride, &extent) in strides.iter_mut().zip(extents).rev() {
        *stride = if rng.bool() { merging } else { rng.isize(-7..8) };
        merging = *stride * extent as isize;
    }
    Layout::new(shape(extents), &strides, 100_000).unwrap()
}

/// Calls `test` with many seeded layouts, and their generator.
fn for_layouts(mut test: impl FnMut(&mut Rng, Layout)) {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let extents: Vec<usize> =
            (0..rng.usize(..6)).map(|_| if rng.u8(..25) == 0 { 0 } else { rng.usize(1..5) }).collect();
        let layout = any_layout(rng, &extents);
        test(rng, layout);
    }
}
