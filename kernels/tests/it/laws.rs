//! The laws that tie reductions to broadcasts and trees. They are tested, not proved: on every pair of
//! shapes up to rank 3 with extents below 4, and on seeded larger ones.

use abaca_kernels::{Accumulator, DType, Monoid, Order, Reducer, Shape, Tree, View};
use abaca_scalar::Scalar;
use abaca_shape::{BroadcastPlan, Side};
use abaca_storage::{Geometry, History};

use crate::arrays::Random;
use crate::reduce::tree_fold;

/// Calls `law` with each left operand's shape and its plan.
fn for_plans(mut law: impl FnMut(&mut Random, &Shape, &BroadcastPlan)) {
    let random = &mut Random::new(0);
    let small = || {
        (0..=3).flat_map(|rank| {
            (0..1usize << (2 * rank)).map(move |code| (0..rank).map(|axis| code >> (2 * axis) & 3).collect())
        })
    };
    let mut pairs: Vec<[Vec<usize>; 2]> =
        small().flat_map(|left: Vec<usize>| small().map(move |right| [left.clone(), right])).collect();
    for _ in 0..100 {
        let whole = random.extents(4, 5000);
        pairs.push([
            whole[random.below(3)..].iter().map(|&n| if random.one_in(2) { n } else { 1 }).collect(),
            whole,
        ]);
    }
    for [left, right] in pairs.iter().map(|pair| pair.each_ref().map(|extents| Shape::new(extents).unwrap()))
    {
        if let Ok(plan) = BroadcastPlan::new(&left, &right) {
            law(random, &left, &plan);
        }
    }
}

/// **Adjoint.** `⟨broadcast(x), y⟩ = ⟨x, unbroadcast(y)⟩`, exactly, in integers.
#[test]
fn reduce_is_the_adjoint_of_broadcast() {
    for_plans(|random, operand, plan| {
        let [x, y] = [operand, plan.shape()]
            .map(|shape| (0..shape.count()).map(|_| random.below(2001) as i64 - 1000).collect::<Vec<_>>());
        let sums =
            Reducer::unbroadcast(operand).to_vec::<i64>(&View::new(&y, plan.shape()).unwrap()).unwrap();
        let stretched: i64 = y.iter().enumerate().map(|(element, y)| x[plan.sources(element)[0]] * y).sum();
        assert_eq!(
            (sums.len(), x.iter().zip(&sums).map(|(x, sum)| x * sum).sum::<i64>()),
            (x.len(), stretched)
        );
    });
}

/// **Any split gives the same words.** Replay a history of writes to a broadcast's cotangent, and reduce
/// it over the plan's fibers into a tree that is built in parallel, split at any depth. The tree holds
/// the bits of the dense fiber sums, in either order.
#[test]
fn a_replayed_history_reduces_to_the_dense_fiber_sums_at_any_split() {
    for_plans(|random, operand, plan| {
        let (len, page) = (plan.shape().count(), 1 << random.below(4));
        let mut history = History::with_geometry(0f32, Geometry::new(len, page).unwrap());
        let mut dense = vec![0f32; len];
        for _ in 0..random.below(2 * len + 1) {
            let (index, value) = (random.below(len), random.value(DType::F32, usize::MAX).to());
            history.write(index, value).unwrap();
            dense[index] = value;
        }
        let mut fibers = vec![Vec::new(); operand.count()];
        dense
            .iter()
            .enumerate()
            .for_each(|(element, &x)| fibers[plan.sources(element)[0]].push(Scalar::from(x)));
        let in_tree_order: Vec<Scalar> =
            fibers.iter().map(|fiber| tree_fold(Monoid::Sum, DType::F32, fiber)).collect();
        let in_order: Vec<Scalar> =
            fibers.iter().map(|fiber| fiber.iter().fold(0.0, |sum, x| sum + x.to::<f32>()).into()).collect();
        let words = |tree: Tree| (0..tree.len()).map(|cell| tree.get(cell).unwrap()).collect::<Vec<_>>();

        let (cotangent, reducer) = (history.replay().unwrap(), Reducer::unbroadcast(operand));
        let view = View::tree(&cotangent, plan.shape()).unwrap();
        assert_eq!(words(reducer.to_tree::<f32>(&view).unwrap()), in_tree_order);
        assert_eq!(words(reducer.order(Order::Sequential).to_tree::<f32>(&view).unwrap()), in_order);

        let (geometry, fibers) = (Geometry::new(operand.count(), page).unwrap(), plan.fibers(Side::Left));
        let cell = |cell| {
            let mut sum = Accumulator::new(Monoid::Sum, DType::F32, 1).unwrap();
            fibers
                .fiber_of(cell)
                .for_each(|element| sum.feed_slice(&[cotangent.get(element).unwrap().to::<f32>()]).unwrap());
            sum.finish_vec::<f32>().unwrap()[0]
        };
        for split in 0..=geometry.depth() {
            assert_eq!(words(Tree::build(geometry, split, cell).unwrap()), in_tree_order);
        }
    });
}
