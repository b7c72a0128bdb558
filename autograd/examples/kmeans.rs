//! Lloyd's k-means in the plane: a `fold` finds each point's nearest centre, and `permute` adds them up.

mod support;

use abaca_autograd::combinators::{Delayed, generate};
use abaca_autograd::{Maybe, Result, Tensor, compile, fori_loop};
use rayon::prelude::*;
use support::{Race, uniform};

const STEPS: usize = 10;
const CLUSTERS: usize = 32;

type Points = (Tensor<f32>, Tensor<f32>);

fn step(points: &Points, centres: Points) -> Result<Points> {
    let numbers = generate([CLUSTERS], |[number]| Ok(number.astype::<i32>()))?;
    let centres = Delayed::new(&centres, 1)?.zip_with(&numbers, |centre, number| Ok((centre, number)))?;
    let points = Delayed::new(points, 1)?;
    let distances = points
        .replicate(1, 1)?
        .zip_with(&centres, |(x, y), ((u, v), number)| Ok(((x - u).square() + (y - v).square(), number)))?;
    let (_, nearest) =
        distances.fold((Tensor::highest(), Tensor::scalar(0)), |(least, winner), (distance, number)| {
            let is_nearer = distance.less(&least)?;
            Ok((is_nearer.select(distance, least)?, is_nearer.select(number, winner)?))
        })?;

    let zeros = Tensor::<f32>::zeros([CLUSTERS]);
    let (x, y, count) = points.map(|(x, y)| Ok((x, y, Tensor::scalar(1.0))))?.permute(
        &(zeros.clone(), zeros.clone(), zeros),
        |[point]| Ok(Maybe::right(&(), [nearest.get(point)?.astype()])),
        |sum, point| Ok((sum.0 + point.0, sum.1 + point.1, sum.2 + point.2)),
    )?;
    Ok((x / &count, y / count))
}

fn plain_step(points: &[[f32; 2]], centres: Vec<[f32; 2]>) -> Vec<[f32; 2]> {
    let add = |mut sums: [[f64; 3]; CLUSTERS], &[x, y]: &[f32; 2]| {
        let distances = centres.iter().map(|[u, v]| (x - u) * (x - u) + (y - v) * (y - v)).enumerate();
        let (nearest, _) =
            distances.fold((0, f32::INFINITY), |best, next| if next.1 < best.1 { next } else { best });
        sums[nearest] =
            [sums[nearest][0] + f64::from(x), sums[nearest][1] + f64::from(y), sums[nearest][2] + 1.0];
        sums
    };
    let parts: Vec<_> =
        points.par_chunks(4096).map(|chunk| chunk.iter().fold([[0.0; 3]; CLUSTERS], add)).collect();
    let total =
        |cluster: usize, field: usize| parts.iter().map(|part| part[cluster][field]).sum::<f64>() as f32;
    (0..CLUSTERS).map(|cluster| [0, 1].map(|field| total(cluster, field) / total(cluster, 2))).collect()
}

/// The job at a size, both ways.
pub fn race(count: usize) -> Result<Race<f32>> {
    let (x, y) = (uniform(0, count, 0.0, 1.0), uniform(1, count, 0.0, 1.0));
    let (rows, points): (Vec<_>, Points) =
        (x.iter().zip(&y).map(|(&x, &y)| [x, y]).collect(), (x.into(), y.into()));
    let compiled = compile(|points: &Points| {
        let first = (points.0.narrow(0, 0, CLUSTERS)?, points.1.narrow(0, 0, CLUSTERS)?);
        let (x, y) = fori_loop(STEPS, first, |_, centres| step(points, centres))?;
        Tensor::stack(&[x, y], 1)
    });
    let plain = move || {
        (0..STEPS).fold(rows[..CLUSTERS].to_vec(), |centres, _| plain_step(&rows, centres)).into_flattened()
    };
    Ok(Race { abaca: Box::new(move || compiled.call(&points)), plain: Box::new(plain) })
}

fn main() -> Result<()> {
    println!("the first centre: {:?}", &race(200_000)?.show()?[..2]);
    Ok(())
}

#[test]
fn agrees_with_the_plain_loop() {
    assert!(race(1001).unwrap().difference().unwrap() < 1e-6);
}
