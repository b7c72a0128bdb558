//! Rows for the crates under the tensors, and for files.

use super::describe::{Family, array};
use crate::row::Operation::*;
use crate::row::Row;

pub(super) fn rows() -> Vec<Row> {
    let [tree, plans, streams, programs, files] = [
        Family("tree", "storage"),
        Family("plans", "shape"),
        Family("slices", "kernels"),
        Family("programs", "program"),
        Family("files", "autograd"),
    ];
    let large = || [array([1 << 20])];
    let mut rows = vec![
        tree.row(SnapshotWrite, [array([10_000])]),
        tree.row(SnapshotWrite, [array([10_000_000])]),
        tree.row(TreeGet, large()).sized(1000).labelled("1000 of f32[1048576]"),
        tree.row(TreeSet, large()).sized(1000).labelled("1000 of f32[1048576]"),
        tree.row(TreeGet, [array([10_000])]).sized(1000).labelled("1000 of f32[10000]"),
        tree.row(TreeSet, [array([10_000])]).sized(1000).labelled("1000 of f32[10000]"),
        tree.row(TreeIterate, large()),
        tree.row(TreeBuild, large()),
        tree.row(TreeAdd, large()),
        tree.row(Replay, large()).sized(1000).labelled("1000 writes to f32[1048576]"),
        Family("buffers", "storage").row(Allocate, [array([10_000_000])]),
        plans.row(BroadcastPlan, [array([8, 1, 6, 1]), array([7, 1, 5])]),
        plans.row(BroadcastWalk, [array([300, 300]), array([300])]),
        plans.row(BroadcastWalk, [array([30_000, 3]), array([3])]),
        plans.row(BroadcastWalk, [array([8, 1, 6, 1]), array([7, 1, 5])]),
        plans.row(FiberPlan, [array([8, 7, 6, 5])]).over([0, 2]),
        plans.row(SliceLayout, [array([8, 7, 6, 5])]),
        streams.row(SliceSum, [array([100])]),
        streams.row(StreamSum, large()).sized(1000).labelled("f32[1048576] in chunks of 1000"),
        streams.row(TreeSum, large()),
        Family("shares", "threads").row(Share, []).sized(8).labelled("among 8"),
        Family("random", "autograd").row(Normal, []).sized(1 << 18).labelled("f32[262144]"),
    ];
    for len in [64, 1000, 1 << 20] {
        rows.extend(
            [SliceSum, SliceMean, SliceCumsum].map(|operation| streams.row(operation, [array([len])])),
        );
        rows.push(streams.row(SliceDot, [array([len]), array([len])]));
    }
    let transformations =
        [(ReadJaxpr, Family("programs", "jaxpr")), (Differentiate, programs), (Batch, programs)];
    for (operation, family) in transformations.into_iter().chain([(Plan, Family("programs", "autograd"))]) {
        rows.push(family.row(operation, []).sized(1000).labelled("1000 equations"));
    }
    rows.extend(
        [ReadNpy, WriteNpy, ReadSafetensors, WriteSafetensors].map(|operation| files.row(operation, large())),
    );
    rows
}
