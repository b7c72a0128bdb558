//! Rows of factorisations, solves and Fourier transforms.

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
    let fft =
        |len: usize| algebra.row(Fft, [array([len, 2]).of(F64)]).labelled(format!("of {len} complex f64"));
    // Powers of two, a product of small primes, and a prime.
    [8, 64, 400].into_iter().flat_map(of_side).chain([1024, 1 << 18, 6000, 10_007].map(fft)).collect()
}
