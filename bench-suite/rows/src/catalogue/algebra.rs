//! Rows of factorisations and solves.

use super::describe::{Family, array};
use crate::row::Operation::*;
use crate::row::Type::F64;
use crate::row::{Fill, Row};

pub(super) fn rows() -> Vec<Row> {
    let algebra = Family("algebra", "kernels");
    let of_side = |side: usize| {
        let general = || array([side, side]).of(F64);
        let definite = || general().filled(Fill::PositiveDefinite);
        [
            algebra.row(Cholesky, [definite()]),
            algebra.row(Solve, [general(), array([side, 4]).of(F64)]),
            algebra.row(Qr, [general()]),
            algebra.row(Eigh, [definite()]),
            algebra.row(Svd, [general()]),
        ]
    };
    [8, 64, 400].into_iter().flat_map(of_side).collect()
}
