//! Stable sorts of a few elements. Each one's place is the number of those that go before it.

use abaca_loops::{Outside, Storage, Value};
use abaca_scalar::{DType, Op, Scalar};

use super::{Array, Dissolver, at};
use crate::compiler::graph::{Kind, NodeId};

impl Dissolver<'_> {
    /// A node that sorts, or gives the positions that would, along the axis that has `after` more after it.
    pub(super) fn sort(&mut self, id: NodeId, after: usize) -> Option<Array> {
        let node = &self.graph.nodes[id];
        let (count, axis) = (node.shape.count(), node.shape.rank() - 1 - after);
        let (len, stride) = (node.shape[axis], node.shape[axis + 1..].iter().product::<usize>());
        let operands = node.operands.iter().map(|view| self.operand(view)).collect::<Option<Vec<_>>>()?;
        self.stage(id, 1);
        let keys: Vec<Vec<_>> =
            operands.iter().map(|key| key.iter().map(|&x| self.ordered(x)).collect()).collect();
        let own = |i: usize| i / stride % len;
        let numbers: Vec<_> = (0..count).map(|i| self.b.constant((own(i) as i64).into())).collect();
        let mut places = numbers.clone();
        for distance in 1..len {
            self.stage(id, 1 + distance);
            let pairs = (0..count).filter(|&i| own(i) + distance < len).map(|i| [i, i + distance * stride]);
            let inversions: Vec<_> = pairs.map(|pair| (pair, self.is_inverted(&keys, pair))).collect();
            for (side, op) in [Op::Add, Op::Sub].into_iter().enumerate() {
                for &(pair, is_inverted) in &inversions {
                    places[pair[side]] = self.b.apply(op, &[places[pair[side]], is_inverted]);
                }
            }
        }
        let start = self.b.buffer(Storage::Scratch, node.bytes());
        let moved = if matches!(node.kind, Kind::Sort(_)) { &operands[0] } else { &numbers };
        for (i, (place, &value)) in places.into_iter().zip(moved).enumerate() {
            let (line, place) = (
                at(&start, (i - own(i) * stride) as isize, node.dtype),
                self.b.position(place, len, Outside::Clamps),
            );
            self.b.store(&line.stepped(place, (stride * node.dtype.size()) as isize), value);
        }
        Some(self.table_at(start).into())
    }

    /// An integer or a `bool` with a number's order, in which the zeros are equal and NaN is last.
    fn ordered(&mut self, x: Value) -> Value {
        let dtype = self.b.dtype(x);
        if !dtype.is_float() {
            return x;
        }
        let integer = if dtype == DType::F32 { DType::I32 } else { DType::I64 };
        let [zero, none, magnitude] = [Scalar::zero(dtype), Scalar::zero(integer), Scalar::highest(integer)]
            .map(|number| self.b.constant(number));
        let unsigned_zero = self.b.apply(Op::Add, &[x, zero]);
        let bits = self.b.apply(Op::Bitcast(integer), &[unsigned_zero]);
        let (is_negative, flipped) =
            (self.b.apply(Op::Lt, &[bits, none]), self.b.apply(Op::Xor, &[bits, magnitude]));
        self.b.apply(Op::Select, &[is_negative, flipped, bits])
    }

    /// 1 if the later of two elements goes first, by the first key in which they differ, and otherwise 0.
    fn is_inverted(&mut self, keys: &[Vec<Value>], [earlier, later]: [usize; 2]) -> Value {
        let mut decided = None;
        for pair in keys.iter().rev().map(|key| [key[later], key[earlier]]) {
            let is_less = self.b.apply(Op::Lt, &pair);
            decided = Some(decided.map_or(is_less, |by_others| {
                let is_equal = self.b.apply(Op::Eq, &pair);
                self.b.apply(Op::Select, &[is_equal, by_others, is_less])
            }));
        }
        self.b.apply(Op::Convert(DType::I64), &[decided.expect("a sort has a key")])
    }
}
