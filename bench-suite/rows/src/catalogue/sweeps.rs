//! Neighbouring sizes and types of the same work, which should cost about the same for each arithmetic operation.

use super::describe::{Family, array, weights};
use crate::row::Operation::*;
use crate::row::Type::{Bf16, F16, F32, F64, I32};
use crate::row::{Fill, Mode, Operation, Row};

const SWEEP: Family = Family("sweep", "autograd");

/// Enough elements to hide a call's fixed cost, and few enough to stay in L2.
const ELEMENTS: usize = 60_000;

pub(super) fn rows() -> Vec<Row> {
    let widths = [[14, 15, 16, 17, 18], [30, 31, 32, 33, 34], [62, 63, 64, 65, 66]];
    let mut rows = Vec::new();
    for (operation, widths) in
        [Sum, Max, Softmax].into_iter().flat_map(|op| widths.map(|widths| (op, widths)))
    {
        rows.extend(sweep(&format!("{operation} of rows near {} wide", widths[2]), widths, |width| {
            along_rows(operation, width)
        }));
    }
    rows.extend(sweep("a row times a matrix near 48 wide", 46..=50, |width| {
        SWEEP.row(Matmul, [array([1, 1000]), array([1000, width])])
    }));
    rows.extend(sweep("windows of an average", 2..=8, |side| {
        SWEEP.row(Average, [array([2, 8, 64, 64])]).sized(side).labelled(format!("of {side} by {side}"))
    }));
    rows.extend(sweep("windows of a convolution", [3, 5, 7, 9], |side| {
        SWEEP.row(Conv, [array([2, 16, 32, 32]), weights([16, 16, side, side], 16 * side * side)]).sized(1)
    }));
    rows.extend(sweep("steps between elements", 2..=6, |step| {
        SWEEP.row(Exp, [array([ELEMENTS]).stepped(step)])
    }));
    rows.extend(sweep("lengths near 4096", [4090, 4095, 4096, 4097, 4105], |len| {
        SWEEP.row(Tanh, [array([len])])
    }));
    rows.extend(sweep("lengths of a tape", [128, 256, 512, 1024, 2048, 4096], |steps| {
        let start = array([8]).filled(Fill::Between(-0.5, -0.01));
        SWEEP.row(Chain, [start]).sized(steps).with_gradients(1).labelled(format!("of {steps} steps"))
    }));
    rows.extend(sweep(
        "widths of a loop's state",
        [240, 256, 272, 496, 512, 528, 1008, 1024, 1040],
        |width| SWEEP.row(Burgers, [array([width])]).sized(300).run(Mode::Compiled),
    ));
    rows.extend(sweep("types of one operand", [F16, Bf16, F32, I32, F64], |dtype| {
        SWEEP.row(Mixed, [array([ELEMENTS]), array([ELEMENTS]).of(dtype)]).run(Mode::Compiled)
    }));
    rows
}

fn sweep<T>(name: &str, points: impl IntoIterator<Item = T>, row: impl Fn(T) -> Row) -> Vec<Row> {
    points.into_iter().map(|point| row(point).on_curve(name)).collect()
}

fn along_rows(operation: Operation, width: usize) -> Row {
    let row = SWEEP.row(operation, [array([ELEMENTS / width, width])]);
    if operation == Softmax { row.run(Mode::Compiled) } else { row.over([1]) }
}
