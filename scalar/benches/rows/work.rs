//! The maths functions on one thread, with no kernel around them. The suite races the same rows through `Tensor`.

use std::hint::black_box;
use std::path::Path;

use abaca_bench_rows::anyhow::{Context, Ok};
use abaca_bench_rows::{Operation, Result, Row, Type, Work, not_here, read_inputs, unchecked};
use abaca_scalar::tile::{self, Tile};
use abaca_scalar::{Element, Op};

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let op = match row.operation {
        Operation::Exp => Op::Exp,
        Operation::Log => Op::Log,
        Operation::Sin => Op::Sin,
        Operation::Sqrt => Op::Sqrt,
        Operation::Tanh => Op::Tanh,
        Operation::Erf => Op::Erf,
        _ => return Err(not_here(row)),
    };
    let x = read_inputs(row, folder)?.remove(0);
    if row.dtype() == Type::F64 {
        applying(op, x.into_iter().map(f64::from).collect())
    } else {
        applying(op, x)
    }
}

fn applying<T: Element>(op: Op, x: Vec<T>) -> Result<Work> {
    let (function, mut results) =
        (tile::function(op, T::DTYPE).context("it has no tile function")?, x.clone());
    unchecked(move || {
        let tile =
            Tile { result: results.as_mut_ptr().cast(), operands: [x.as_ptr().cast(); 3], len: x.len() };
        // SAFETY: the operation has one operand and keeps its type, and both vectors have `len` elements of it.
        unsafe { function(black_box(&tile)) };
        Ok(())
    })
}
