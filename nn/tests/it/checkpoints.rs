//! Saving, killing and resuming.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use abaca_autograd::files::safetensors;
use abaca_autograd::{Result, Rng, Tensor, value_and_grad};
use abaca_nn::{Lbfgs, checkpoint, fingerprint};

use crate::models::{Sizes, TINY, with_threads};
use crate::{assert_fails, process};

/// `TINY` after three steps, as the first release saved it. Never write it again.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-1.safetensors");

#[test]
fn a_run_resumed_on_other_threads_ends_as_one_that_never_stopped() -> Result<()> {
    let (sizes, folder) = (Sizes { batch: 64, inputs: 200, hidden: 300 }, tempfile::tempdir().unwrap());
    let path = folder.path().join("run.safetensors");
    let unbroken = with_threads(2, || sizes.train(sizes.start()?, 8))?;
    with_threads(1, || checkpoint::save(&path, &sizes.train(sizes.start()?, 4)?))?;
    let mut resumed = sizes.start()?;
    checkpoint::load(&path, &mut resumed)?;
    assert_eq!(fingerprint(&with_threads(3, || sizes.train(resumed, 8))?)?, fingerprint(&unbroken)?);
    Ok(())
}

#[test]
fn lbfgs_resumes_with_its_history() -> Result<()> {
    let (objective, folder) =
        (value_and_grad(|x: &Tensor<f32>| Ok(x.cosh().square().sum_all())), tempfile::tempdir().unwrap());
    let start = || {
        let x = Tensor::from([1.0, -2.0, 0.5]);
        let mut optimizer = Lbfgs::new(&x, 4);
        optimizer.max_iterations = 3;
        (x, optimizer)
    };
    let step = |(x, optimizer): &mut (_, Lbfgs)| optimizer.step(x, |x| objective.call(x));
    let (mut unbroken, mut resumed, path) = (start(), start(), folder.path().join("run.safetensors"));
    step(&mut unbroken)?;
    checkpoint::save(&path, &unbroken)?;
    checkpoint::load(&path, &mut resumed)?;
    assert_eq!(step(&mut resumed)?, step(&mut unbroken)?);
    assert_eq!(fingerprint(&resumed)?, fingerprint(&unbroken)?);
    Ok(())
}

#[test]
fn opens_version_1() -> Result<()> {
    let mut run = TINY.start()?;
    checkpoint::load(VERSION_1, &mut run)?;
    assert_eq!(format!("{:016x}", fingerprint(&run)?), "023553f505fa0d8d");
    assert_eq!(run.optimizer.steps()?, 3);
    let model =
        checkpoint::read(VERSION_1)?.within("model").load(&mut Rng::new(0), |rng| TINY.network(rng))?;
    assert_eq!(fingerprint(&model)?, fingerprint(&run.model)?);
    Ok(())
}

#[test]
fn refuses_other_files() -> Result<()> {
    let (folder, mut run) = (tempfile::tempdir().unwrap(), TINY.start()?);
    let path = folder.path().join("odd.safetensors");
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors"]);
    let mut contents = safetensors::read(VERSION_1)?;
    contents.metadata.insert("version".into(), "2".into());
    safetensors::write(&path, &contents)?;
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors", "version 2"]);
    contents.metadata.clear();
    safetensors::write(&path, &contents)?;
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors", "not a checkpoint"]);
    fs::write(&path, &fs::read(VERSION_1).unwrap()[..1000]).unwrap();
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors", "cut short"]);
    Ok(())
}

#[test]
fn a_save_that_is_killed_leaves_a_whole_file() -> Result<()> {
    let state = |round: u32| Tensor::full([1 << 20], round);
    if let Some(path) = process::argument() {
        return (0..1000).try_for_each(|round| checkpoint::save(&path, &state(round)));
    }
    let folder = tempfile::tempdir().unwrap();
    for delay in [0, 1, 2, 3, 5, 8, 13] {
        let path = folder.path().join(format!("{delay}.safetensors"));
        let mut saver = process::rerun(&path).stdout(Stdio::null()).spawn().unwrap();
        while !path.exists() && saver.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_millis(delay));
        saver.kill().and_then(|()| saver.wait()).unwrap();
        let mut found = state(u32::MAX);
        checkpoint::load(&path, &mut found)?;
        assert_eq!(found.min_all()?, found.max_all()?);
    }
    Ok(())
}
