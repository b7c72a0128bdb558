//! The generator.

use abaca_autograd::{Result, Rng, Tensor, bf16, vmap};

use crate::oracle::{T, assert_fails};

const DRAWS: usize = 40_000;

/// The mean is within five standard errors of `expected`.
#[track_caller]
fn assert_mean(x: &T, expected: f64) {
    let (mean, deviation) = (x.mean_all().item().unwrap(), x.std([0]).unwrap().item().unwrap());
    assert!((mean - expected).abs() < 5.0 * deviation / (x.size() as f64).sqrt(), "{mean} is not {expected}");
}

#[test]
fn the_first_word_is_the_published_one_for_a_zero_key_and_counter() -> Result<()> {
    assert_eq!(Rng::new(0).bits([])?.item()?, 0x99ba_4efe_6b20_0159);
    Ok(())
}

#[test]
fn a_stream_does_not_depend_on_how_it_is_cut() -> Result<()> {
    let mut rng = Rng::new(5);
    assert_eq!(
        Tensor::concatenate(&[rng.bits([3])?, rng.bits([2, 2])?.flatten()], 0)?,
        Rng::new(5).bits([7])?
    );
    Ok(())
}

#[test]
fn distributions_have_their_moments() -> Result<()> {
    let mut rng = Rng::new(1);
    for x in [rng.normal::<f64>([DRAWS])?, rng.normal::<f32>([DRAWS])?.astype()] {
        [(1, 0.0), (2, 1.0), (4, 3.0)]
            .into_iter()
            .for_each(|(power, moment)| assert_mean(&x.powi(power).unwrap(), moment));
    }
    assert_mean(&rng.uniform::<f32>([DRAWS])?.astype::<f64>().square(), 1.0 / 3.0);
    assert!(rng.uniform::<bf16>([DRAWS])?.less(1.0)?.all_true()?);
    assert_mean(&rng.bernoulli(0.2, [DRAWS])?.astype(), 0.2);
    let dice = rng.integers(-3i8..3, [DRAWS])?;
    assert_eq!((dice.min_all()?.item()?, dice.max_all()?.item()?), (-3, 2));
    assert_mean(&dice.astype(), -0.5);
    assert_mean(&rng.categorical(&T::from([0.1, 0.0, 0.9]).log().broadcast_to([DRAWS, 3])?)?.astype(), 1.8);
    assert_fails(rng.bernoulli(1.5, []), &["1.5"]);
    assert_fails(rng.integers(1..1, []), &["empty"]);
    Ok(())
}

#[test]
fn a_shuffle_keeps_every_row() -> Result<()> {
    let rows = Tensor::<i32>::arange(100)?;
    let shuffled = Rng::new(2).shuffle(&rows)?;
    assert!(shuffled != rows && shuffled.sort(0)? == rows);
    Ok(())
}

#[test]
fn split_generators_are_rows_for_vmap() -> Result<()> {
    let draws = vmap(|rng: &Rng| rng.clone().bits([2])).call(Rng::new(3).split(2)?)?;
    let mut parent = Rng::new(3);
    assert_eq!(draws.unstack(0)?, [parent.fork().bits([2])?, parent.fork().bits([2])?]);
    Ok(())
}
