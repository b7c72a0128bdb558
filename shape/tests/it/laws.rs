//! The laws of broadcast and fiber plans. They are tested, not proved: on every pair of shapes up to
//! rank 3 with extents below 4, and on seeded larger ones.

use abaca_shape::{BroadcastPlan, FiberPlan, Side};
use fastrand::Rng;

use crate::{any_layout, for_layouts, indices, offset, row_major, shape, small_shapes};

/// Calls `law` with each plan and its operands' extents.
fn for_plans(mut law: impl FnMut(&BroadcastPlan, [&[usize]; 2])) {
    let small =
        small_shapes(3, 4).flat_map(|left| small_shapes(3, 4).map(move |right| [left.clone(), right]));
    let seeded = (0..300).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let extents: Vec<usize> = (0..6).map(|_| rng.usize(1..5)).collect();
        [(); 2].map(|()| extents[rng.usize(..4)..].iter().map(|&n| if rng.bool() { n } else { 1 }).collect())
    });
    for [left, right] in small.chain(seeded) {
        let fits = left.iter().rev().zip(right.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1);
        let plan = BroadcastPlan::new(&shape(&left), &shape(&right));
        assert_eq!(plan.is_ok(), fits, "{left:?} and {right:?}");
        if let Ok(plan) = plan {
            law(&plan, [&left, &right]);
        }
    }
}

/// **Index maps.** An output element reads the operand element with the same last coordinates, but 0
/// on each axis of extent 1.
#[test]
fn an_output_element_reads_its_own_coordinates() {
    for_plans(|plan, operands| {
        assert_eq!(plan.shape().rank(), operands[0].len().max(operands[1].len()));
        assert_eq!(plan.loops().count(), plan.shape().count());
        for (number, index) in indices(plan.shape()).iter().enumerate() {
            let expected = operands.map(|extents| {
                let own: Vec<usize> =
                    index[index.len() - extents.len()..].iter().zip(extents).map(|(i, n)| i % n).collect();
                offset(&row_major(extents), &own)
            });
            assert_eq!(plan.sources(number), expected);
        }
        let [left, right] = operands.map(|extents| Vec::from_iter(0..extents.iter().product::<usize>()));
        let all: Vec<_> = (0..plan.shape().count()).map(|number| plan.sources(number)).collect();
        assert_eq!(plan.zip_with(&left, &right, |&a, &b| [a, b]), Ok(all));
        assert!(plan.zip_with(&left, &[&right[..], &[0]].concat(), |_, _| ()).is_err());
        assert!(plan.try_sources(plan.shape().count()).is_err());
    });
}

/// **Partition.** A cell's fiber is exactly the output elements that read it, in increasing order. So
/// the fibers partition the output.
#[test]
fn the_fibers_partition_the_output() {
    for_plans(|plan, operands| {
        for (number, side) in [Side::Left, Side::Right].into_iter().enumerate() {
            let mut readers = vec![Vec::new(); operands[number].iter().product()];
            (0..plan.shape().count())
                .for_each(|element| readers[plan.sources(element)[number]].push(element));
            let fibers = plan.fibers(side);
            assert_eq!(fibers.cells.count(), readers.len());
            for (cell, expected) in readers.iter().enumerate() {
                assert_eq!((fibers.target_of(cell), &fibers.fiber_of(cell).collect()), (cell, expected));
            }
        }
    });
}

/// **Fibers of a layout.** A cell's fiber is the elements with its kept coordinates, in row-major order.
#[test]
fn a_fiber_lists_its_cells_elements_in_order() {
    for_layouts(|rng, input| {
        let reduced: Vec<bool> = input.shape().iter().map(|_| rng.bool()).collect();
        let mut axes: Vec<usize> = (0..reduced.len()).filter(|&axis| reduced[axis]).collect();
        rng.shuffle(&mut axes);
        let keeps_axes = rng.bool();
        let kept = |index: &[usize], blank: usize| -> Vec<usize> {
            index
                .iter()
                .zip(&reduced)
                .filter_map(|(&i, &reduced)| if reduced { keeps_axes.then_some(blank) } else { Some(i) })
                .collect()
        };
        let output = any_layout(rng, &kept(input.shape(), 1));
        let (plan, elements) = (FiberPlan::new(&input, &axes, &output).unwrap(), indices(input.shape()));
        assert_eq!(plan.cells.count(), output.shape().count());
        for (number, cell) in indices(output.shape()).iter().enumerate().take(8) {
            assert_eq!(plan.target_of(number), offset(&output, cell));
            let expected =
                elements.iter().filter(|index| kept(index, 0) == *cell).map(|index| offset(&input, index));
            assert!(plan.fiber_of(number).eq(expected));
        }
    });
}

#[test]
fn plans_name_what_does_not_fit() {
    let refusal = BroadcastPlan::new(&shape(&[5, 2, 3]), &shape(&[4, 3])).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "shapes [5, 2, 3] and [4, 3] do not broadcast: they differ at axis 1 of the result"
    );
    assert_eq!(BroadcastPlan::new(&shape(&[1]), &shape(&[0])).unwrap().shape()[..], [0]);
    for output in small_shapes(3, 4) {
        let plan = FiberPlan::new(&row_major(&[2, 3]), &[1], &row_major(&output));
        assert_eq!(plan.is_ok(), output == [2] || output == [2, 1], "{output:?}");
    }
}
