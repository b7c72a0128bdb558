//! PageRank on a random graph: a sparse matrix times a vector, as a segmented `fold`.

mod support;

use abaca_autograd::combinators::Segments;
use abaca_autograd::{Result, Tensor, compile, fori_loop};
use rayon::prelude::*;
use support::Race;

const STEPS: usize = 20;
const DAMPING: f64 = 0.85;

/// For each page in turn, the pages that link to it; and each page's number of links out.
type Graph = (Segments, Tensor<u32>, Tensor<f64>);

fn ranks((incoming, sources, degrees): &Graph) -> Result<Tensor<f64>> {
    let pages = degrees.size();
    fori_loop(STEPS, Tensor::full([pages], 1.0 / pages as f64), |_, ranks| {
        let shares = ranks / degrees;
        let votes = sources.delay().map(|source| shares.get(source))?;
        let totals = votes.fold_segments(incoming, Tensor::scalar(0.0), |sum, vote| Ok(sum + vote))?;
        Ok(totals * DAMPING + (1.0 - DAMPING) / pages as f64)
    })
}

fn plain_ranks(starts: &[usize], sources: &[u32], degrees: &[f64]) -> Vec<f64> {
    let pages = degrees.len() as f64;
    (0..STEPS).fold(vec![1.0 / pages; degrees.len()], |ranks, _| {
        let shares: Vec<f64> = ranks.par_iter().zip(degrees).map(|(rank, degree)| rank / degree).collect();
        let total = |run: &[usize]| {
            sources[run[0]..run[1]].iter().map(|&source| shares[source as usize]).sum::<f64>()
        };
        starts.par_windows(2).map(|run| total(run) * DAMPING + (1.0 - DAMPING) / pages).collect()
    })
}

/// The job at a size, both ways.
pub fn race(pages: usize) -> Result<Race<f64>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let lengths: Vec<u32> = (0..pages).map(|_| rng.u32(..20)).collect();
    let starts: Vec<usize> = lengths.iter().fold(vec![0], |mut starts, &len| {
        starts.push(starts[starts.len() - 1] + len as usize);
        starts
    });
    let sources: Vec<u32> = (0..starts[pages]).map(|_| rng.u32(..pages as u32)).collect();
    let mut degrees = vec![0.0; pages];
    sources.iter().for_each(|&source| degrees[source as usize] += 1.0);

    let graph =
        (Segments::new(&lengths.into(), sources.len())?, sources.clone().into(), degrees.clone().into());
    let compiled = compile(ranks);
    Ok(Race {
        abaca: Box::new(move || compiled.call(&graph)),
        plain: Box::new(move || plain_ranks(&starts, &sources, &degrees)),
    })
}

fn main() -> Result<()> {
    let ranks = race(100_000)?.show()?;
    println!("the highest rank: {:e}", ranks.into_iter().fold(0.0, f64::max));
    Ok(())
}

#[test]
fn has_the_bits_of_the_plain_loop() {
    assert_eq!(race(1001).unwrap().difference().unwrap(), 0.0);
}
