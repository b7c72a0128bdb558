//! Rows that a Rust programmer would write as loops: the user's own operators, and simulations.

use super::describe::{Family, array, positions};
use crate::row::Operation::*;
use crate::row::Type::F64;
use crate::row::{Fill, Mode, Row, uneven_offsets};

pub(super) fn rows() -> Vec<Row> {
    let compiled = operators().into_iter().chain(simulations()).map(|row| row.run(Mode::Compiled));
    // Its lengths depend on its values, so it cannot be recorded.
    let hull = OPERATORS.row(Quickhull, vec![array([100_000]).of(F64); 2]).labelled("of 100000 points");
    compiled.chain([hull]).collect()
}

const OPERATORS: Family = Family("operators", "autograd");

fn with_and_without_gradient(row: Row) -> [Row; 2] {
    [row.clone(), row.with_gradients(1)]
}

fn operators() -> Vec<Row> {
    const ROWS: usize = 10_000;
    let entries = uneven_offsets(ROWS)[ROWS];
    let sparse = OPERATORS
        .row(FoldSegments, [array([ROWS]), array([entries]), positions(entries, ROWS)])
        .labelled(format!("of {entries} f32 in {ROWS} uneven rows"));
    let permute = |operation, fill| {
        let inputs = [array([200_000]).filled(fill), positions(200_000, 4096)];
        OPERATORS.row(operation, inputs).sized(4096).labelled("of 200000 into 4096")
    };
    let signed = Fill::Between(-1.0, 1.0);
    let mut rows = [sparse, permute(PermuteAdd, signed)].map(with_and_without_gradient).concat();
    rows.extend([
        permute(PermuteOr, signed),
        permute(PermuteSaturating, Fill::Below(11)),
        permute(PermuteArgmax, Fill::Distinct),
        OPERATORS.row(FoldRow, [array([1 << 20])]),
        OPERATORS
            .row(RadixSort, [positions(100_000, 1 << 16)])
            .sized(16)
            .labelled("of 100000 keys of 16 bits"),
        OPERATORS.row(Pairwise, [array([1000])]).with_gradients(1),
    ]);
    rows
}

fn simulations() -> Vec<Row> {
    let family = Family("simulation", "autograd");
    let between = |len: usize, low, high| array([len]).of(F64).filled(Fill::Between(low, high));
    let series = |len| between(len, -1.0, 1.0);
    let fitted = [
        family.row(Oscillator, [between(2, 0.5, 1.5)]).sized(5000).labelled("of 5000 steps"),
        family.row(Garch, [between(3, 0.1, 0.3), series(10_000)]).labelled("of 10000 returns"),
        family.row(Kalman, [between(2, 0.1, 0.5), series(5000)]).labelled("of 5000 positions"),
    ];
    let mut rows = fitted.map(with_and_without_gradient).concat();
    rows.extend([
        family.row(Warping, [series(300), series(300)]).labelled("of 300 by 300"),
        family
            .row(Kepler, [between(10_000, 0.0, 3.0), between(10_000, 0.0, 0.8)])
            .labelled("of 10000 orbits"),
        family.row(Orbits, [array([5, 3]).of(F64)]).sized(2000).labelled("of 5 bodies, 2000 steps"),
    ]);
    rows
}
