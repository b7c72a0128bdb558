//! Combinators with the user's own operators.

use std::path::Path;

use abaca_autograd::combinators::{Delayed, Position, Segments, generate};
use abaca_autograd::{Maybe, Parameters, Result, Tensor};
use abaca_bench_rows::row::uneven_offsets;
use abaca_bench_rows::{Operation, Row, Work, anyhow, not_here};

use super::tensors::{Model, model};

type F = Tensor<f32>;

pub(super) fn work(row: &Row, folder: &Path) -> anyhow::Result<Work> {
    let (size, is_loss) = (row.size, row.gradients > 0);
    let finish = move |y: F| if is_loss { y.square().sum_all() } else { y };
    let function: Model<f32> = match row.operation {
        Operation::FoldSegments => {
            let lengths: Tensor<u32> = uneven_offsets(row.inputs[0].elements())
                .windows(2)
                .map(|ends| (ends[1] - ends[0]) as u32)
                .collect();
            let rows = Segments::new(&lengths, row.inputs[1].elements())?;
            Box::new(move |x, columns| {
                let terms =
                    x[1].delay().zip_with(&columns.delay(), |value, column| Ok(value * x[0].get(column)?))?;
                terms.fold_segments(&rows, F::scalar(0.0), |sum, term| Ok(sum + term)).map(finish)
            })
        }
        Operation::PermuteAdd => Box::new(move |x, bins| {
            binned(&x[0].delay(), &F::zeros([size]), bins, |sum, x| Ok(sum + x)).map(finish)
        }),
        Operation::PermuteOr => Box::new(move |x, bins| {
            let marks = x[0].delay().map(|x| x.greater(0.99))?;
            Ok(binned(&marks, &Tensor::full([size], false), bins, |a, b| Ok(a | b))?.astype())
        }),
        Operation::PermuteSaturating => Box::new(move |x, bins| {
            let bytes = x[0].delay().map(|x| Ok(x.astype::<u8>()))?;
            let add = |sum: Tensor<u8>, byte: Tensor<u8>| Ok(byte.minimum(!&sum)? + sum);
            Ok(binned(&bytes, &Tensor::zeros([size]), bins, add)?.astype())
        }),
        Operation::PermuteArgmax => Box::new(move |x, bins| {
            let pairs = generate([x[0].size()], |[i]| Ok((x[0].get(&i)?, i.astype::<i32>())))?;
            let greater = |old: (F, Tensor<i32>), new: (F, Tensor<i32>)| {
                let wins = new.0.greater(&old.0)?;
                Ok((wins.select(new.0, old.0)?, wins.select(new.1, old.1)?))
            };
            Ok(binned(&pairs, &(F::full([size], f32::MIN), Tensor::full([size], -1)), bins, greater)?
                .1
                .astype())
        }),
        Operation::FoldRow => {
            Box::new(|x, _| x[0].delay().fold(F::scalar(0.0), |state, x| Ok(state * 0.999 + x)))
        }
        Operation::RadixSort => {
            Box::new(move |_, keys| Ok((0..size as u32).try_fold(keys.astype(), split_by_bit)?.astype()))
        }
        Operation::Pairwise => Box::new(|x, _| {
            let terms = generate([x[0].size(); 2], |[i, j]| Ok((x[0].get(i)? - x[0].get(j)?).square()))?;
            terms.consume(|terms| Ok(terms.sum_all()))
        }),
        Operation::Quickhull => {
            return model(row, folder, Box::new(|x, _| hull(&(x[0].clone(), x[1].clone()))));
        }
        _ => return Err(not_here(row)),
    };
    model(row, folder, function)
}

fn binned<E: Parameters>(
    elements: &Delayed<E>,
    empty: &E,
    bins: &Tensor<i64>,
    combine: impl FnOnce(E, E) -> Result<E>,
) -> Result<E> {
    elements.permute(
        empty,
        |[i]: Position<1>| Maybe::when(&Tensor::scalar(true), || Ok([bins.get(i)?])),
        combine,
    )
}

/// The keys whose bit is clear, and then the others, each in their order.
fn split_by_bit(keys: Tensor<u32>, bit: u32) -> Result<Tensor<u32>> {
    let flags = keys.delay().map(|key| Ok(((key >> bit) & 1).astype::<i64>()))?;
    let (ones_before, ones) =
        flags.scan_left_with_total(Tensor::scalar(0i64), |count, flag| Ok(count + flag))?;
    let places = generate([keys.size()], |[i]| {
        let (is_set, before) = (((keys.get(&i)? >> bit) & 1).equal(1)?, ones_before.get(&i)?);
        is_set.select::<i64>(&before - &ones + keys.size() as i64, i - &before)
    })?;
    binned(&keys.delay(), &keys, &places.compute()?, |_, key| Ok(key))
}

type Points = (Tensor<f64>, Tensor<f64>);

/// Twice the area that a point spans with an edge: positive on its left.
fn area([from, to]: [&Points; 2], point: &Points) -> Tensor<f64> {
    (&to.0 - &from.0) * (&point.1 - &from.1) - (&to.1 - &from.1) * (&point.0 - &from.0)
}

fn point(points: &Points, index: Tensor<i64>) -> Result<Points> {
    Ok((points.0.get(&index)?, points.1.get(index)?))
}

fn hull(points: &Points) -> Result<Tensor<f64>> {
    let (left, right) = (point(points, points.0.argmin(0)?)?, point(points, points.0.argmax(0)?)?);
    let mut corners = Vec::new();
    for edge in [[&left, &right], [&right, &left]] {
        add_corners(edge, points, &mut corners)?;
    }
    Ok(corners.into())
}

/// Adds the corners from the start of an edge to just before its end.
fn add_corners(edge: [&Points; 2], points: &Points, corners: &mut Vec<f64>) -> Result<()> {
    let outside = Delayed::new(points, 1)?.filter(|point| area(edge, point).greater(0.0))?;
    if outside.0.size() == 0 {
        corners.push(edge[0].0.item()?);
        return Ok(());
    }
    let farthest =
        Delayed::new(&outside, 1)?.map(|point| Ok(area(edge, &point)))?.consume(|areas| areas.argmax(0))?;
    let farthest = point(&outside, farthest)?;
    add_corners([edge[0], &farthest], &outside, corners)?;
    add_corners([&farthest, edge[1]], &outside, corners)
}
