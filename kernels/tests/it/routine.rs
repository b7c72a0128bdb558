//! Routines and blocks run what is safe, and refuse what is not.

use std::sync::Arc;

use abaca_kernels::machine::{Formula, Map};
use abaca_kernels::routine::{Blocks, Grid, NoHost, Place, Routine, Row, Stage, Step, Storage, Trips};
use abaca_kernels::{Bounds, DType, Kernel, Operand, Scatter, Shape, launch};
use abaca_scalar::{Monoid, Op};
use abaca_shape::{Layout, Run};

fn bytes(len: usize) -> Operand {
    Operand::contiguous(DType::U8, Shape::new(&[len]).unwrap())
}

/// Doubles `len` bytes, reading them backward if asked.
fn double(len: usize, backward: bool) -> Arc<dyn Kernel> {
    let (mut formula, mut input) = (Formula::default(), bytes(len));
    let x = formula.input(DType::U8);
    formula.apply(Op::Add, &[x, x]).and_then(|sum| formula.output(sum)).unwrap();
    if backward {
        input.layout = input.layout.slice(&[Run { start: len - 1, len, step: -1 }]).unwrap();
    }
    Arc::new(Map::new(&formula, vec![input, bytes(len)]).unwrap())
}

fn step(len: usize, backward: bool, from: usize, to: usize) -> Step {
    Step::Launch(double(len, backward), vec![from, to])
}

fn row(slot: usize, of: usize, trips: usize, stride: isize) -> Row {
    Row { slot, of, offsets: Layout::new(Shape::new(&[trips]).unwrap(), &[stride], 0).unwrap() }
}

/// An input, an output, two overlapping parts of the workspace, two rows and a private slot.
fn routine(steps: Vec<Step>) -> abaca_kernels::Result<Routine> {
    use Storage::*;
    Routine::new(
        vec![
            (Input(0), 4),
            (Output(0), 4),
            (Workspace(0), 4),
            (Workspace(0), 16),
            (Row, 2),
            (Row, 2),
            (Private(0), 2),
        ],
        steps,
    )
}

fn run(steps: Vec<Step>) -> [u8; 4] {
    let mut output = [0; 4];
    routine(steps).unwrap().run(&[&[1, 2, 3, 4]], &mut [&mut output], &mut NoHost::default()).unwrap();
    output
}

fn parallel(stride: isize, body: Vec<Step>) -> Step {
    Step::Parallel {
        cost: abaca_kernels::threads::Cost::UNBOUNDED,
        trips: 2,
        rows: [vec![row(4, 0, 2, 2)], vec![row(5, 1, 2, stride)]],
        private: vec![6],
        body,
    }
}

#[test]
fn loops_swap_and_parallel_trips_share_nothing() {
    let swapping = |trips| Step::Loop {
        frees: false,
        trial: Default::default(),
        trips: Trips::Count(trips, vec![]),
        swaps: vec![[1, 2]],
        body: vec![step(4, true, 1, 2)],
    };
    assert_eq!(run(vec![step(4, false, 0, 1), swapping(2)]), [8, 16, 24, 32]);
    assert_eq!(run(vec![step(4, false, 0, 1), swapping(3)]), [64, 48, 32, 16]);
    assert_eq!(run(vec![parallel(2, vec![step(2, true, 4, 6), step(2, false, 6, 5)])]), [8, 4, 16, 12]);
}

#[test]
fn a_routine_that_breaks_a_rule_is_refused() {
    let count = |rows, swaps, body| Step::Loop {
        trips: Trips::Count(2, rows),
        swaps,
        frees: false,
        trial: Default::default(),
        body,
    };
    for (step, why) in [
        (step(5, false, 3, 1), "too small"),
        (step(4, false, 9, 1), "missing"),
        (step(4, false, 1, 0), "writes an input"),
        (step(4, true, 1, 1), "writes over"),
        (step(4, false, 2, 3), "writes over"),
        (step(2, false, 4, 1), "outside its loop"),
        (step(2, false, 6, 1), "outside its step"),
        (count(vec![row(4, 0, 2, 3)], vec![], vec![]), "too small"),
        (count(vec![row(4, 1, 2, 2)], vec![[1, 2]], vec![]), "takes rows from"),
        (count(vec![], vec![[1, 2]], vec![step(4, false, 3, 1)]), "being swapped"),
        (parallel(1, vec![]), "the same row"),
        (parallel(2, vec![step(2, false, 4, 2)]), "share what they write"),
        (parallel(2, vec![step(2, false, 1, 6)]), "share what they write"),
        (parallel(2, vec![Step::Host(0, vec![], vec![])]), "host"),
    ] {
        let error = routine(vec![step]).unwrap_err().to_string();
        assert!(error.contains(why), "{error} does not say {why}");
    }
    let error =
        routine(vec![]).unwrap().run(&[&[0; 3]], &mut [&mut [0; 4]], &mut NoHost::default()).unwrap_err();
    assert!(error.to_string().contains("has 3 bytes"));
}

#[test]
fn blocks_stay_within_their_own_rows() {
    // Five rows of two bytes, in blocks of two rows: doubled into the first output, and summed into the second.
    let blocks = |strides: [usize; 2], extra: usize| {
        let window = |operand: usize| Place::Window(operand, [strides[operand]].into_iter().collect());
        let stages = [2, 1].map(|rows| {
            let fold = Stage::Fold { monoid: Monoid::Sum, place: 1, per_row: 2, operand: 2 };
            vec![Stage::Launch(double(2 * rows + extra * (rows - 1), false), vec![0, 1]), fold]
        });
        let grid = Grid { shape: Shape::new(&[5]).unwrap(), step: 2 };
        Blocks::new(
            vec![bytes(10), bytes(10), bytes(1)],
            1,
            grid,
            vec![window(0), window(1)],
            stages,
            usize::MAX,
        )
    };
    let (mut doubled, mut total) = ([0; 10], [0]);
    launch(&blocks([2, 2], 0).unwrap(), &[&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]], &mut [&mut doubled, &mut total])
        .unwrap();
    assert_eq!((doubled, total), ([0, 2, 4, 6, 8, 10, 12, 14, 16, 18], [90]));
    assert!(blocks([3, 2], 0).unwrap_err().to_string().contains("leaves its array"));
    assert!(blocks([2, 1], 0).unwrap_err().to_string().contains("another writes"));
    assert!(blocks([2, 2], 1).unwrap_err().to_string().contains("another writes"));
}

#[test]
fn a_scatter_in_blocks_has_its_target_to_itself() {
    // Five updates, in blocks of two, are doubled and added to the first output. They go to the second, or to the first too.
    let blocks = |doubled: usize, cells: usize, last: Option<fn(usize) -> Stage>| {
        let stages = [2, 1].map(|rows| {
            let (updates, indices, sum) = (bytes(rows), [bytes(rows)], Some(Monoid::Sum));
            let kernel = Scatter::new(updates, &indices, 0, Bounds::Check, sum, bytes(cells)).unwrap().into();
            let scatter = Stage::Scatter { kernel, places: vec![2, 1], operand: 2 };
            [Stage::Launch(double(rows, false), vec![0, 2]), scatter]
                .into_iter()
                .chain(last.map(|last| last(rows)))
                .collect()
        });
        let places = [0, 1, doubled].map(|operand| Place::Window(operand, [1].into()));
        let grid = Grid { shape: Shape::new(&[5]).unwrap(), step: 2 };
        Blocks::new(vec![bytes(5); 4], 2, grid, places.into(), stages, usize::MAX)
    };
    let (mut target, mut doubled) = ([100; 5], [0; 5]);
    launch(
        &blocks(3, 5, None).unwrap(),
        &[&[1, 2, 3, 4, 5], &[4, 0, 4, 1, 0]],
        &mut [&mut target, &mut doubled],
    )
    .unwrap();
    assert_eq!((target, doubled), ([114, 108, 100, 100, 108], [2, 4, 6, 8, 10]));
    assert!(blocks(2, 5, None).unwrap_err().to_string().contains("another use"));
    assert!(blocks(3, 6, None).unwrap_err().to_string().contains("malformed"));
    let rewrite = |rows| Stage::Launch(double(rows, false), vec![1, 2]);
    assert!(blocks(3, 5, Some(rewrite)).unwrap_err().to_string().contains("not final"));
    let fold = |_| Stage::Fold { monoid: Monoid::Sum, place: 0, per_row: 0, operand: 2 };
    assert!(blocks(3, 5, Some(fold)).unwrap_err().to_string().contains("another use"));
}
