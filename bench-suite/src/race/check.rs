//! Whether two contestants did the same work.

use crate::protocol::Sample;
use crate::row::{Fill, Operation, Row, Type};

/// How far a peer's elements may lie from ours, as a share of the largest in the result. Peers add in other
/// orders, some of them in one running sum.
pub fn tolerance(row: &Row) -> f64 {
    let is_exact = row.inputs.first().is_some_and(|input| input.fill == Fill::Distinct);
    match row.dtype() {
        _ if is_exact || matches!(row.operation, Operation::Copy | Operation::Take) => 0.0,
        Type::I32 | Type::Index => 0.0,
        Type::F64 => 1e-9,
        Type::F32 => 1e-3,
        Type::F16 | Type::Bf16 => 3e-2,
    }
}

/// How `theirs` differs from `ours`, if it does by more than `tolerance`.
pub fn difference(ours: &[Sample], theirs: &[Sample], tolerance: f64) -> Option<String> {
    let sizes = |results: &[Sample]| {
        results.iter().map(|result| (result.len, result.values.len())).collect::<Vec<_>>()
    };
    if sizes(ours) != sizes(theirs) {
        let lengths = |results: &[Sample]| results.iter().map(|result| result.len).collect::<Vec<_>>();
        return Some(format!(
            "its results have {:?} elements, and ours {:?}",
            lengths(theirs),
            lengths(ours)
        ));
    }
    ours.iter().zip(theirs).enumerate().find_map(|(index, (ours, theirs))| {
        let largest = ours.values.iter().flatten().fold(0.0, |largest, x| x.abs().max(largest));
        ours.values.iter().zip(&theirs.values).find_map(|pair| match pair {
            (Some(a), Some(b)) if (a - b).abs() <= tolerance * largest => None,
            (Some(a), Some(b)) => Some(format!("its result {index} has {b} where ours has {a}")),
            _ => Some(format!("result {index} is not finite")),
        })
    })
}
