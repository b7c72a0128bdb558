//! Rows of many operations, eager and compiled.

use super::describe::{Family, array, positions, weights};
use crate::row::Operation::*;
use crate::row::{Fill, Mode, Row};

const GRADIENT: Family = Family("gradient", "autograd");
const NETWORK: Family = Family("network", "nn");

pub(super) fn rows() -> Vec<Row> {
    let fused = Family("fused", "autograd");
    let norm = |rows, width| [array([rows, width]), array([width]), array([width])];
    let convnet = [
        weights([16, 1, 3, 3], 9),
        weights([32, 16, 3, 3], 144),
        weights([32 * 7 * 7, 10], 32 * 7 * 7),
        array([32, 1, 28, 28]),
        positions(32, 10),
    ];
    // Larger inputs saturate the units, and the gradient then fades into subnormal numbers.
    let gentle = array([128, 4, 32]).filled(Fill::Between(-0.3, 0.3));
    let both_ways = [
        fused.row(Softmax, [array([1024, 1000])]),
        fused.row(LayerNorm, norm(1024, 768)).labelled("f32[1024,768]"),
        mlp([784, 128, 10], 64).varied_if(true),
        mlp([16, 32, 4], 32),
        NETWORK.row(Convnet, convnet).with_gradients(3).labelled("16-32, batch 32"),
        NETWORK.row(Attention, vec![array([4, 4, 128, 32]); 3]).with_gradients(3).labelled("f32[4,4,128,32]"),
        GRADIENT.row(NormGelu, norm(512, 768)).with_gradients(3).labelled("f32[512,768]"),
        GRADIENT.row(Logsumexp, [array([1 << 20])]).with_gradients(1),
        GRADIENT
            .row(Recurrent, [weights([32, 32], 32), array([4, 32]), gentle])
            .with_gradients(2)
            .labelled("of 32 units, batch 4, 128 steps"),
        Family("optimiser", "nn").row(Adam, [array([1 << 20]), array([1 << 20])]).labelled("f32[1048576]"),
    ];
    let mut rows: Vec<_> =
        both_ways.into_iter().flat_map(|row| [row.clone(), row.run(Mode::Compiled)]).collect();
    rows.push(mlp([784, 128, 10], 64).with_gradients(0));
    rows.extend([100, 1000].map(chain));
    rows.extend(combinators());
    rows
}

fn mlp([inputs, hidden, classes]: [usize; 3], batch: usize) -> Row {
    let operands = [
        weights([inputs, hidden], inputs),
        array([hidden]),
        weights([hidden, classes], hidden),
        array([classes]),
        array([batch, inputs]),
        positions(batch, classes),
    ];
    NETWORK
        .row(Mlp, operands)
        .with_gradients(4)
        .labelled(format!("{inputs}-{hidden}-{classes}, batch {batch}"))
}

fn chain(steps: usize) -> Row {
    // From these starts the steps creep toward 0, so neither the value nor its gradient blows up.
    let start = array([8]).filled(Fill::Between(-0.5, -0.01));
    GRADIENT
        .row(Chain, [start])
        .sized(steps)
        .with_gradients(1)
        .labelled(format!("of {steps} steps on f32[8]"))
}

fn combinators() -> Vec<Row> {
    let family = Family("combinators", "autograd");
    let examples = [
        (BlackScholes, 1 << 20, "options"),
        (Nbody, 2000, "bodies"),
        (Heat, 500, "cells a side"),
        (Mandelbrot, 600, "pixels a side"),
        (Pagerank, 100_000, "pages"),
        (Kmeans, 100_000, "points"),
    ];
    let example =
        |(operation, size, what)| family.row(operation, []).sized(size).labelled(format!("of {size} {what}"));
    let stencil = family.row(Stencil, [array([1000, 1000])]);
    let rows = examples.into_iter().map(example).chain([stencil.clone(), stencil.with_gradients(1)]);
    rows.map(|row| row.run(Mode::Compiled)).collect()
}
