//! Factorisations and solves in faer, on one thread and with rayon.

use std::path::Path;

use anyhow::{Ok, Result, anyhow};
use faer::linalg::solvers::Solve;
use faer::{Mat, Par, Side};

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Operation, Row};

type Function = fn(&[Mat<f64>]) -> Result<Mat<f64>>;

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    fn failed(error: impl std::fmt::Debug) -> anyhow::Error {
        anyhow!("{error:?}")
    }
    let function: Function = match row.operation {
        Operation::Cholesky => |x| Ok(x[0].llt(Side::Lower).map_err(failed)?.L().to_owned()),
        Operation::Solve => |x| Ok(x[0].partial_piv_lu().solve(&x[1])),
        Operation::Qr => |x| Ok(x[0].qr().compute_Q().map(|x| x.abs())),
        Operation::Eigh => |x| {
            Ok(x[0].self_adjoint_eigen(Side::Lower).map_err(failed)?.S().column_vector().as_mat().to_owned())
        },
        Operation::Svd => |x| Ok(x[0].svd().map_err(failed)?.S().column_vector().as_mat().to_owned()),
        _ => return Ok(vec![]),
    };
    let matrix = |(input, elements): (&crate::row::Input, Vec<f32>)| {
        Mat::from_fn(input.stored[0], input.stored[1], |i, j| f64::from(elements[i * input.stored[1] + j]))
    };
    let inputs: Vec<_> = row.inputs.iter().zip(read_inputs(row, folder)?).map(matrix).collect();
    let with = |threads| {
        let inputs = inputs.clone();
        let call = move || {
            faer::set_global_parallelism(threads);
            function(&inputs)
        };
        let read = |x: Mat<f64>| {
            Ok(vec![Sample::of(&x.row_iter().flat_map(|row| row.iter().copied()).collect::<Vec<_>>(), |x| x)])
        };
        Work::new(call, read)
    };
    [Par::Seq, Par::rayon(0)].into_iter().map(with).collect()
}
