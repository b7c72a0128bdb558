//! Solves with a tridiagonal matrix, as two scans.

use abaca_scalar::{Op, Scalar};

use super::{expand_dims, move_axis};
use crate::error::ensure;
use crate::formula::Term;
use crate::{Atom, Builder, Emit, Primitive, Result};

/// Scans the rows of some arrays. `step` takes the carries and then a row of each, and gives the next carries and then rows.
fn scan(
    b: &mut Builder,
    carries: &[Atom],
    arrays: &[Atom],
    reverse: bool,
    step: impl for<'f> Fn(&[Term<'f>]) -> Vec<Term<'f>>,
) -> Result<Vec<Atom>> {
    let rows = b.types_of(arrays)?.into_iter().filter_map(|ty| ty.row());
    let body =
        Builder::build(&b.types_of(carries)?.into_iter().chain(rows).collect::<Vec<_>>(), |b, inputs| {
            b.formula(|f| {
                step(&Vec::from_iter(inputs.iter().map(|&x| f.term(x)))).iter().map(|y| y.atom).collect()
            })
        })?;
    let scan = Primitive::Scan {
        body,
        length: b.shape(&arrays[0])[0],
        constants: 0,
        carries: carries.len(),
        reverse,
    };
    Ok(b.apply(scan, &[carries, arrays].concat())?[carries.len()..].to_vec())
}

/// `X` with `AX = B`, by elimination with partial pivoting, and the pivots. `A` is given as its elements below, on and above
/// the diagonal, each `[…, n]` by rows, so the first below and the last above are not read. `B` is `[…, n, k]`.
pub fn solve_tridiagonal(b: &mut Builder, bands: [Atom; 3], right: Atom) -> Result<[Atom; 2]> {
    let (shape, ty) = (b.shape(&right), b.type_of(&bands[1]));
    let fits = shape.rank() >= 2
        && bands.iter().all(|band| b.type_of(band) == ty && *b.shape(band) == shape[..shape.rank() - 1]);
    ensure!(shapes: fits, "solve_tridiagonal", "each band must have the type and shape of a column of {}", b.type_of(&right));
    let (axis, n) = (shape.rank() - 2, shape[shape.rank() - 2]);
    if n == 0 {
        return Ok([right, bands[1]]);
    }
    // Each array is cut into its first row, and the others with zeros after them. So the last step keeps the last row.
    let (mut first, mut rest) = (Vec::new(), Vec::new());
    for (position, x) in bands.into_iter().chain([right]).enumerate() {
        let x = if position < 3 { expand_dims(b, &x, &[axis + 1])? } else { x };
        let mut x = move_axis(b, &x, axis, 0)?;
        let row = b.narrow(&x, 0, 0, 1)?;
        let zeros = b.zeros(&b.type_of(&row))?;
        if position == 2 {
            let read = b.narrow(&x, 0, 0, n - 1)?;
            x = b.concat(&[read, zeros], 0)?;
        }
        let (row, others) = (b.narrow(&x, 0, 0, 1)?, b.narrow(&x, 0, 1, n - 1)?);
        first.push(b.reshape(&row, &b.shape(&row)[1..])?);
        rest.push(b.concat(&[others, zeros], 0)?);
    }
    let upper = scan(b, &first[1..], &rest, false, |all| {
        let (held, next) = ([all[0], all[1], all[0].number(0.0), all[2]], [all[3], all[4], all[5], all[6]]);
        let swaps = held[0].map(Op::Abs).below(next[0].map(Op::Abs));
        let [kept, other] =
            [(next, held), (held, next)].map(|(yes, no)| [0, 1, 2, 3].map(|i| swaps.select(yes[i], no[i])));
        let factor = other[0] / kept[0];
        (1..4).map(|i| other[i] - factor * kept[i]).chain(kept).collect()
    })?;
    let zeros = b.full(Scalar::zero(b.dtype(&right)), &b.shape(&first[3]))?;
    let x = scan(b, &[zeros; 2], &upper, true, |all| {
        let pivot = (all[2].map(Op::Abs).above(0.0) & all[2].map(Op::Abs).below(f64::INFINITY))
            .select(all[2], f64::NAN);
        let x = (all[5] - all[3] * all[0] - all[4] * all[1]) / pivot;
        vec![x, all[0], x]
    })?;
    let pivots = move_axis(b, &upper[0], 0, axis)?;
    Ok([move_axis(b, &x[0], 0, axis)?, b.reshape(&pivots, &shape[..axis + 1])?])
}
