//! Layouts, their loops and their views.

use std::collections::BTreeSet;

use abaca_shape::{Error, Layout, Loop, Run, Shape};

use crate::{for_layouts, indices, offset, offsets, row_major, shape};

#[test]
fn loops_visit_every_offset_in_order_from_any_start() {
    for_layouts(|rng, layout| {
        let (expected, loops) = (offsets(&layout), layout.loops());
        assert_eq!(layout.offsets().collect::<Vec<_>>(), expected);
        assert_eq!(layout.offsets().len(), expected.len());
        let absolute = |[at]: [isize; 1]| layout.offset().strict_add_signed(at);
        assert!((0..loops.count()).map(|i| absolute(loops.at(i))).eq(expected.iter().copied()));

        let (start, most) = (rng.usize(..expected.len() + 2), rng.usize(1..6));
        let (mut rest, mut found) = (loops.offsets(start), Vec::new());
        while let Some(([first], len)) = rest.next_run(most) {
            assert!((1..=most).contains(&len));
            found.extend((0..len as isize).map(|i| absolute([first + i * loops.inner().strides[0]])));
        }
        assert_eq!(found, expected[start.min(expected.len())..]);
    });
}

#[test]
fn loops_are_as_shallow_as_they_can_be() {
    assert_eq!(row_major(&[2, 1, 3, 4]).loops()[..], [Loop { extent: 24, strides: [1] }]);
    assert_eq!(row_major(&[2, 3, 4]).transpose(&[2, 0, 1]).unwrap().loops().len(), 2);
    assert_eq!(row_major(&[1, 1]).loops().inner(), Loop::ONCE);
}

#[test]
fn span_contiguity_and_overlap_agree_with_the_offsets() {
    for_layouts(|_, layout| {
        let all = offsets(&layout);
        let distinct: BTreeSet<usize> = all.iter().copied().collect();
        assert_eq!(layout.span(), distinct.first().map_or(0..0, |&low| low..distinct.last().unwrap() + 1));
        assert_eq!(layout.is_contiguous(), all.windows(2).all(|pair| pair[1] == pair[0] + 1));
        assert!(!layout.has_no_overlap() || distinct.len() == all.len(), "{layout:?}");
    });
}

#[test]
fn transposes_and_slices_pick_their_elements_and_add_no_overlap() {
    for_layouts(|rng, layout| {
        let mut axes: Vec<usize> = (0..layout.shape().rank()).collect();
        rng.shuffle(&mut axes);
        let transposed = layout.transpose(&axes).unwrap();
        for index in indices(layout.shape()) {
            assert_eq!(
                offset(&transposed, &axes.iter().map(|&a| index[a]).collect::<Vec<_>>()),
                offset(&layout, &index)
            );
        }
        let any_run = |&extent: &usize| loop {
            let run = Run { start: rng.usize(..5), len: rng.usize(..5), step: rng.isize(-3..4) };
            let inside = (0..run.len as isize)
                .all(|i| (0..extent as isize).contains(&(run.start as isize + i * run.step)));
            assert_eq!(run.fits(extent), inside && run.step != 0);
            if run.fits(extent) && (run.len > 0 || extent == 0) {
                break run;
            }
        };
        let runs: Vec<Run> = layout.shape().iter().map(any_run).collect();
        let sliced = layout.slice(&runs).unwrap();
        for index in indices(sliced.shape()) {
            let source: Vec<usize> = runs
                .iter()
                .zip(&index)
                .map(|(run, &i)| run.start.strict_add_signed(i as isize * run.step))
                .collect();
            assert_eq!(offset(&sliced, &index), offset(&layout, &source));
        }
        assert!(row_major(layout.shape()).slice(&runs).unwrap().transpose(&axes).unwrap().has_no_overlap());
    });
}

#[test]
fn a_reshape_is_a_view_whenever_strides_can_say_it() {
    for_layouts(|rng, layout| {
        let (all, mut extents) = (offsets(&layout), Vec::new());
        let mut rest = all.len();
        for factor in std::iter::repeat_with(|| rng.usize(1..7)).take(6) {
            if rest.is_multiple_of(factor) {
                extents.push(factor);
                rest /= factor;
            }
        }
        extents.push(rest);
        // The only strides that could work are the steps to each axis's second element.
        let step = |(&extent, &jump): (&usize, &isize)| {
            if extent > 1 && rest > 0 { all[jump as usize] as isize - all[0] as isize } else { 0 }
        };
        let strides: Vec<isize> = extents.iter().zip(row_major(&extents).strides()).map(step).collect();
        let possible =
            Layout::new(shape(&extents), &strides, layout.offset()).is_ok_and(|view| offsets(&view) == all);
        assert_eq!(layout.reshape(&shape(&extents)).map(|view| offsets(&view)), possible.then_some(all));
    });
    assert_eq!(row_major(&[2, 3]).reshape(&shape(&[7])), None);
}

#[test]
fn windows_are_all_those_that_fit() {
    for_layouts(|rng, layout| {
        let Some(axis) = rng.choice(0..layout.shape().rank()) else { return };
        let [size, step, dilation] = [(); 3].map(|()| rng.usize(1..4));
        let view = layout.windows(axis, size, step, dilation).unwrap();
        let count = (0..).take_while(|i| i * step + (size - 1) * dilation < layout.shape()[axis]).count();
        assert_eq!(view.shape()[axis..axis + 2], [count, size]);
        for index in indices(view.shape()) {
            let source =
                [&index[..axis], &[index[axis] * step + index[axis + 1] * dilation], &index[axis + 2..]]
                    .concat();
            assert_eq!(offset(&view, &index), offset(&layout, &source));
        }
    });
}

#[test]
fn a_broadcast_repeats_elements() {
    let view = row_major(&[2, 1]).broadcast(&shape(&[2, 2, 3])).unwrap();
    assert_eq!(offsets(&view), [0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1]);
    assert!(!view.has_no_overlap());
    let refusal = row_major(&[2, 3]).broadcast(&shape(&[2, 4])).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "shape [2, 3] does not stretch to [2, 4]: they differ at axis 1 of the first"
    );
    assert!(row_major(&[1, 1]).broadcast(&shape(&[1])).is_err());
}

#[test]
fn axes_count_from_either_end() {
    let shape = shape(&[2, 3, 4]);
    assert_eq!(shape.axes(&[-1, 0]).unwrap()[..], [2, 0]);
    assert_eq!(shape.without(&[2, 0]).unwrap()[..], [3]);
    assert_eq!(shape.axis(-4).unwrap_err().to_string(), "axis -4 is out of range for shape [2, 3, 4]");
    assert!(shape.axis(3).is_err());
    assert_eq!(shape.axes(&[1, -2]).unwrap_err().to_string(), "axis 1 of shape [2, 3, 4] is named twice");
}

#[test]
fn extreme_arguments_are_refused_or_harmless() {
    let half = 1 << (usize::BITS / 2);
    assert!(matches!(Shape::new(&[half, half]), Err(Error::TooLarge { .. })));
    assert!(shape(&[half, 1]).broadcast(&shape(&[half])).is_err());
    assert!(Layout::new(shape(&[3]), &[isize::MAX], 0).is_err());
    assert!(Layout::new(shape(&[3]), &[-1], 1).is_err());
    assert!(Layout::new(shape(&[3]), &[], 0).is_err());

    let layout = row_major(&[4, 5]);
    for axes in [&[0][..], &[0, 0], &[0, 2]] {
        assert!(layout.transpose(axes).is_err());
    }
    assert!(layout.slice(&[Run::all(4)]).is_err());
    assert!(
        layout.slice(&[Run::all(4), Run { start: usize::MAX, len: usize::MAX, step: isize::MAX }]).is_err()
    );
    let one = layout.slice(&[Run { start: 1, len: 1, step: isize::MIN }, Run::all(5)]).unwrap();
    assert_eq!(one.offsets().collect::<Vec<_>>(), [5, 6, 7, 8, 9]);
    for (axis, size, step, dilation) in
        [(2, 1, 1, 1), (0, 0, 1, 1), (0, 1, 0, 1), (0, 1, 1, 0), (0, usize::MAX, 1, 1)]
    {
        assert!(layout.windows(axis, size, step, dilation).is_err());
    }
    assert_eq!(layout.windows(0, 2, usize::MAX, usize::MAX).unwrap().offsets().len(), 0);
}
