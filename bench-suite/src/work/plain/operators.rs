//! The rows of users' operators, on one thread.

use abaca_bench_rows::row::uneven_offsets;
use abaca_bench_rows::{Operation, Result, Row, Work, not_here};

use super::{giving, widened};

pub(super) fn work(row: &Row, mut inputs: Vec<Vec<f32>>) -> Result<Work> {
    let (size, has_gradient) = (row.size, row.gradients > 0);
    let positions: Vec<usize> = inputs[inputs.len() - 1].iter().map(|&position| position as usize).collect();
    let (x, squares) = (inputs.remove(0), |y: &[f32]| vec![y.iter().map(|y| y * y).sum()]);
    match row.operation {
        Operation::FoldSegments => {
            let (offsets, values) = (uneven_offsets(x.len()), inputs.remove(0));
            giving(move || {
                let rows = || {
                    offsets.windows(2).map(|ends| values[ends[0]..ends[1]].iter().zip(&positions[ends[0]..]))
                };
                let y: Vec<f32> =
                    rows().map(|row| row.map(|(value, &column)| value * x[column]).sum()).collect();
                if !has_gradient {
                    return vec![y];
                }
                let mut gradient = vec![0.0; x.len()];
                for (row, y) in rows().zip(&y) {
                    row.for_each(|(value, &column)| gradient[column] += 2.0 * y * value);
                }
                vec![squares(&y), gradient]
            })
        }
        Operation::PermuteAdd => giving(move || {
            let y = binned(x.iter(), vec![0.0; size], &positions, |sum, x| sum + x);
            if has_gradient {
                vec![squares(&y), positions.iter().map(|&bin| 2.0 * y[bin]).collect()]
            } else {
                vec![y]
            }
        }),
        Operation::PermuteOr => {
            giving(move || vec![binned(x.iter(), vec![false; size], &positions, |any, &x| any | (x > 0.99))])
        }
        Operation::PermuteSaturating => giving(move || {
            vec![binned(x.iter(), vec![0u8; size], &positions, |sum, &x| sum.saturating_add(x as u8))]
        }),
        Operation::PermuteArgmax => giving(move || {
            let greater = |old: (f32, i32), new: (f32, i32)| if new.0 > old.0 { new } else { old };
            let pairs = binned(x.iter().copied().zip(0..), vec![(f32::MIN, -1); size], &positions, greater);
            vec![pairs.into_iter().map(|(_, position)| position).collect()]
        }),
        Operation::FoldRow => giving(move || vec![vec![x.iter().fold(0.0f32, |state, x| state * 0.999 + x)]]),
        Operation::RadixSort => giving(move || {
            vec![(0..size).fold(positions.iter().map(|&key| key as u32).collect(), split_by_bit)]
        }),
        Operation::Pairwise => giving(move || {
            let sums =
                |own: &f32| x.iter().fold((0.0, 0.0), |(s, g), x| (s + (own - x) * (own - x), g + (own - x)));
            let (squares, gradient): (Vec<f32>, _) =
                x.iter().map(sums).map(|(s, g): (f32, f32)| (s, 4.0 * g)).unzip();
            vec![vec![squares.iter().sum()], gradient]
        }),
        Operation::Quickhull => {
            let points: Vec<Point> = widened(x).into_iter().zip(widened(inputs.remove(0))).collect();
            giving(move || vec![hull(&points)])
        }
        _ => Err(not_here(row)),
    }
}

fn binned<E, S: Copy>(
    elements: impl Iterator<Item = E>,
    mut cells: Vec<S>,
    bins: &[usize],
    combine: impl Fn(S, E) -> S,
) -> Vec<S> {
    elements.zip(bins).for_each(|(element, &bin)| cells[bin] = combine(cells[bin], element));
    cells
}

fn split_by_bit(keys: Vec<u32>, bit: usize) -> Vec<u32> {
    let flag = |key: u32| (key >> bit & 1) as usize;
    let mut next = [0, keys.len() - keys.iter().map(|&key| flag(key)).sum::<usize>()];
    let mut split = vec![0; keys.len()];
    for key in keys {
        split[next[flag(key)]] = key;
        next[flag(key)] += 1;
    }
    split
}

type Point = (f64, f64);

fn area([from, to]: [Point; 2], point: Point) -> f64 {
    (to.0 - from.0) * (point.1 - from.1) - (to.1 - from.1) * (point.0 - from.0)
}

fn first_greatest(points: &[Point], key: impl Fn(Point) -> f64) -> Option<Point> {
    let keyed = points.iter().map(|&point| (key(point), point));
    keyed.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, point)| point)
}

fn hull(points: &[Point]) -> Vec<f64> {
    let mut corners = Vec::new();
    if let Some((left, right)) =
        first_greatest(points, |point| -point.0).zip(first_greatest(points, |point| point.0))
    {
        add_corners([left, right], points, &mut corners);
        add_corners([right, left], points, &mut corners);
    }
    corners
}

fn add_corners(edge: [Point; 2], points: &[Point], corners: &mut Vec<f64>) {
    let outside: Vec<_> = points.iter().copied().filter(|&point| area(edge, point) > 0.0).collect();
    let Some(farthest) = first_greatest(&outside, |point| area(edge, point)) else {
        return corners.push(edge[0].0);
    };
    add_corners([edge[0], farthest], &outside, corners);
    add_corners([farthest, edge[1]], &outside, corners);
}
