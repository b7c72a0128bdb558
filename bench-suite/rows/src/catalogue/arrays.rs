//! Rows of one array operation each.

use super::describe::{Family, array, positions, weights};
use crate::row::Operation::*;
use crate::row::Type::{Bf16, F16, F32, F64, I32};
use crate::row::{Fill, Input, Mode, Row};

pub(super) const REDUCE: Family = Family("reduce", "kernels");
pub(super) const MAP: Family = Family("map", "kernels");
pub(super) const MATHS: Family = Family("maths", "scalar");
pub(super) const SCAN: Family = Family("scan", "kernels");
pub(super) const INDEX: Family = Family("index", "kernels");
pub(super) const SORT: Family = Family("sort", "kernels");
pub(super) const MATMUL: Family = Family("matmul", "kernels");
pub(super) const CONV: Family = Family("convolution", "kernels");

const K: usize = 1 << 10;
const M: usize = 1 << 20;

pub(super) fn rows() -> Vec<Row> {
    [tiny(), reductions(), maps(), maths(), scans(), indexing(), sorts(), products(), windows()].concat()
}

/// What a call costs, with and without a tape.
fn tiny() -> Vec<Row> {
    let (tiny, x) = (Family("tiny", "autograd"), || array([2, 2]));
    let plain = [
        tiny.row(Add, [x(), x()]),
        tiny.row(Multiply, [x(), x()]),
        tiny.row(Exp, [x()]),
        tiny.row(Sum, [x()]).over([1]),
        tiny.row(Matmul, [x(), x()]),
    ];
    plain.into_iter().flat_map(|row| [row.clone(), row.run(Mode::Taped)]).collect()
}

fn reductions() -> Vec<Row> {
    let sum = |x: Input, axes: &[usize]| REDUCE.row(Sum, [x]).over(axes);
    let whole = |len| sum(array([len]), &[0]).on_curve("sum of a vector").varied_if(len == M);
    let columns = |side| sum(array([side, side]), &[0]).on_curve("column sums").varied_if(side == 512);
    let mut rows = [256, 4 * K, 64 * K, M, 4 * M, 16 * M].map(whole).to_vec();
    rows.extend([64, 512, 1500, 4096].map(columns));
    rows.extend([
        sum(array([512, 512]), &[1]),
        sum(array([2001, 1003]), &[1]),
        sum(array([M, 3]), &[0]),
        sum(array([M, 3]), &[1]),
        sum(array([256, 128, 64]), &[1]),
        sum(array([64, 64, 28, 28]), &[0, 2, 3]),
        sum(array([128, 256, 7, 7]), &[0, 2, 3]),
        sum(array([16; 5]), &[0, 2, 4]),
        sum(array([1000, 1000]).transposed(), &[0, 1]),
        sum(array([700, 700]).stepped(2), &[1]),
        sum(array([M]).of(F64), &[0]),
        sum(array([700, 900]).of(F64), &[0]),
        sum(array([M]).of(I32), &[0]),
        sum(array([4096, 256]).of(Bf16), &[1]),
        REDUCE.row(Mean, [array([1024, 768])]).over([1]),
        REDUCE.row(Max, [array([1024, 1024])]).over([1]),
        REDUCE.row(Argmax, [array([1024, 1024]).filled(Fill::Distinct)]).over([0]),
        REDUCE.row(Argmax, [array([1024, 1024]).filled(Fill::Distinct)]).over([1]),
    ]);
    rows
}

fn maps() -> Vec<Row> {
    let add = |x: Input| MAP.row(Add, [x.clone(), x]);
    let vectors = |len| add(array([len])).on_curve("add").varied_if(len == 64 * K);
    let mut rows = [256, 4 * K, 64 * K, M, 16 * M].map(vectors).to_vec();
    rows.extend([F64, I32, F16].map(|dtype| add(array([256 * K]).of(dtype))));
    rows.extend([
        MAP.row(Add, [array([256 * K, 3]), array([3])]),
        MAP.row(Multiply, [array([1000, 1000]), array([1000, 1])]),
        MAP.row(Add, [array([1024, 1024]), array([1024, 1024]).transposed()]),
        add(array([256 * K]).stepped(2)),
        MAP.row(Copy, [array([1000, 1000]).transposed()]),
        MAP.row(Copy, [array([16, 64, 28, 28]).ordered(vec![0, 3, 1, 2])]),
    ]);
    rows
}

fn maths() -> Vec<Row> {
    let x = || array([256 * K]).filled(Fill::Between(0.01, 4.0));
    let exp = |len| MATHS.row(Exp, [array([len])]).on_curve("exp").varied_if(len == 256 * K);
    let mut rows = [256, 8 * K, 256 * K, 4 * M].map(exp).to_vec();
    rows.extend([Log, Sin, Sqrt, Tanh, Erf].map(|function| MATHS.row(function, [x()])));
    rows.extend([Exp, Log, Sin, Tanh].map(|function| MATHS.row(function, [x().of(F64)])));
    rows.push(MATHS.row(Exp, [x().of(Bf16)]));
    rows
}

fn scans() -> Vec<Row> {
    let cumsum = |x: Input, axis| SCAN.row(Cumsum, [x]).over([axis]);
    vec![
        cumsum(array([K]), 0),
        cumsum(array([M]), 0).varied_if(true),
        cumsum(array([700, 700]), 0),
        cumsum(array([700, 700]).of(F64), 1),
    ]
}

fn indexing() -> Vec<Row> {
    let take = |table: Input, count| {
        let rows = positions(count, table.stored[0]);
        INDEX.row(Take, [table, rows])
    };
    let add = |x: Input, count| {
        let segments = positions(x.stored[0], count);
        INDEX.row(SegmentSum, [x, segments]).sized(count)
    };
    vec![
        take(array([100, 16]), 64),
        take(array([50_000, 32]), 100_000).varied_if(true),
        take(array([M]).of(F64), 200_000),
        add(array([200_000, 16]), 1000),
        add(array([500_000]), 256),
    ]
}

fn sorts() -> Vec<Row> {
    let distinct = |x: Input| [x.filled(Fill::Distinct)];
    vec![
        SORT.row(Sort, distinct(array([K]))).over([0]),
        SORT.row(Sort, distinct(array([128 * K]))).over([0]),
        SORT.row(Sort, distinct(array([64 * K]).of(I32))).over([0]),
        SORT.row(Sort, distinct(array([1000, 100]).of(F64))).over([1]),
        SORT.row(Argsort, distinct(array([128 * K]))).over([0]),
    ]
}

fn products() -> Vec<Row> {
    let of =
        |dtype, [m, k, n]: [usize; 3]| MATMUL.row(Matmul, [array([m, k]).of(dtype), array([k, n]).of(dtype)]);
    let single = |sides| of(F32, sides);
    let transposed = |[m, k, n]: [usize; 3]| MATMUL.row(Matmul, [array([m, k]), array([k, n]).transposed()]);
    let square = |side| single([side; 3]).on_curve("square matmul").varied_if(side == 256);
    let mut rows = [16, 64, 256, 1024].map(square).to_vec();
    rows.extend([[64, 784, 128], [1, 2048, 2048], [4096, 32, 10], [257, 301, 129]].map(single));
    rows.extend([[1, 256, 256], [1, 768, 3072], [8, 768, 3072]].map(transposed));
    rows.extend([
        of(F64, [384; 3]),
        of(F16, [128; 3]),
        MATMUL.row(Matmul, [array([48, 128, 64]), array([48, 64, 128])]),
    ]);
    rows
}

pub(super) fn conv(images: [usize; 4], filters: usize, side: usize, stride: usize) -> Row {
    let kernels = weights([filters, images[1], side, side], images[1] * side * side);
    let label = format!("{} {kernels}, stride {stride}", array(images));
    CONV.row(Conv, [array(images), kernels]).sized(stride).labelled(label)
}

fn windows() -> Vec<Row> {
    vec![
        conv([32, 1, 28, 28], 16, 3, 1),
        conv([8, 64, 28, 28], 64, 3, 1).varied_if(true),
        conv([2, 3, 112, 112], 32, 7, 2),
        conv([8, 128, 14, 14], 256, 1, 1),
        CONV.row(MaxPool, [array([32, 16, 28, 28])]),
    ]
}
