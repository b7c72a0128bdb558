//! Which values an eager tape must keep for each primitive.

use std::sync::{Arc, OnceLock};

use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::MatrixOp;

use super::split::Split;
use super::tape::{Request, Tape};
use crate::flow::marked;
use crate::{Atom, Primitive, Reduction, Type};

/// The values of one equation that its dual reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// The first, the second, and all later operands.
    operands: [bool; 3],
    /// Whether it reads the result.
    pub result: bool,
}

impl Reads {
    /// Whether it reads this operand.
    #[inline]
    pub fn operand(self, position: usize) -> bool {
        self.operands[position.min(2)]
    }
}

/// What the dual of a primitive that holds no program reads, given which of its first two operands are
/// differentiated. [`Split::reads`] answers for the others.
#[inline]
pub fn reads(primitive: &Primitive, varied: [bool; 2]) -> Reads {
    use Primitive::*;
    let (operands, result) = match primitive {
        Map(Op::Select) => ([true, false, false], false),
        Map(Op::MulAdd) | Dot { .. } | Conv(_) => ([varied[1], varied[0], false], false),
        &Map(op) => return map_reads(op, varied),
        Matrix(MatrixOp::Fourier(_)) => ([false; 3], false),
        // Values alone are factorised again, from both parts.
        Matrix(op @ MatrixOp::Complex(_)) => ([true, op.with_vectors().is_some(), false], true),
        Matrix(_) => ([true, false, false], true),
        Gather { .. } => ([false, true, true], false),
        Scatter { combine: None | Some(Monoid::Sum), .. } => ([false, false, true], false),
        Scatter { combine, .. } => ([true; 3], *combine != Some(Monoid::Product)),
        Reduce { reduction: Reduction::Fold(Monoid::Sum), .. } | Cumulative { monoid: Monoid::Sum, .. } => {
            ([false; 3], false)
        }
        Reduce { reduction: Reduction::Fold(Monoid::Min | Monoid::Max), .. } => ([true; 3], true),
        Reduce { .. } | Cumulative { .. } | Sort(_) => ([true; 3], false),
        _ => ([false; 3], false),
    };
    Reads { operands, result }
}

/// Asks the operation's rule, once, so that a new rule needs no entry here.
#[inline]
fn map_reads(op: Op, varied: [bool; 2]) -> Reads {
    static KNOWN: [[OnceLock<Reads>; 4]; Op::PLAIN.len()] =
        [const { [const { OnceLock::new() }; 4] }; Op::PLAIN.len()];
    let Some(row) = Op::PLAIN.iter().position(|plain| *plain == op) else { return Reads::default() };
    *KNOWN[row][usize::from(varied[0]) + 2 * usize::from(varied[1])].get_or_init(|| {
        let mut tape = Tape::default();
        let targets: Vec<_> = varied
            .iter()
            .take(op.arity())
            .map(|&varied| tape.input(Type::scalar(DType::F32), varied))
            .collect();
        let operands: Vec<_> = targets.iter().map(|&var| Atom::Var(var)).collect();
        let Ok(results) = tape.push(&Primitive::Map(op), &operands, None) else { return Reads::default() };
        let dual = tape.dual(&Request {
            seeds: vec![results[0].into()],
            targets: targets.clone(),
            ..Request::default()
        });
        let is_read = |var| dual.as_ref().is_ok_and(|dual| dual.reads.contains(var));
        Reads {
            operands: std::array::from_fn(|position| targets.get(position).is_some_and(is_read)),
            result: is_read(&results[0]),
        }
    })
}

impl Split {
    /// Which of the operands, then of the primal's outputs, a dual may read. The equation and its
    /// `varied` operands are those that this split was made for.
    pub fn reads(self: &Arc<Self>, primitive: &Primitive, varied: &[bool]) -> Vec<bool> {
        let mut tape = Tape::default();
        let targets: Vec<_> = self
            .primal
            .input_types()
            .into_iter()
            .zip(varied)
            .map(|(ty, &varied)| tape.input(ty, varied))
            .collect();
        let operands: Vec<_> = targets.iter().map(|&var| var.into()).collect();
        let dual = tape.push(primitive, &operands, Some(self)).and_then(|results| {
            tape.dual(&Request {
                seeds: marked(&results, &self.varied).into_iter().map(Atom::Var).collect(),
                targets,
                ..Request::default()
            })
        });
        // A split that refuses reads nothing; the error comes again if a cotangent reaches it.
        let mut reads = vec![false; tape.types.len()];
        dual.iter().flat_map(|dual| &dual.reads).for_each(|var| reads[var.index()] = true);
        reads
    }
}
