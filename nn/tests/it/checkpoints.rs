//! Saving, killing and resuming.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use abaca_autograd::files::safetensors;
use abaca_autograd::{Parameters, Result, Rng, Tensor, bf16, value_and_grad};
use abaca_nn::{Adam, AdamW, BatchNorm, Lbfgs, Linear, Optimizer, Rule, Training, checkpoint, fingerprint};

use crate::models::{Sizes, TINY};
use crate::with_threads;
use crate::{assert_fails, process};

/// `TINY` after three steps, as the first release saved it. Never write it again.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-1.safetensors");
/// `halves` after three steps, the first with its bias frozen, as release 0.2.0 saved it. Never write it again.
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-2.safetensors");

type Halves<R> = Training<(Linear<bf16>, BatchNorm<bf16>), R>;

fn halves<R: Rule + Default>() -> Result<Halves<R>> {
    let mut rng = Rng::new(0);
    let model = (Linear::new(&mut rng, 2, 2)?, BatchNorm::new(2));
    Ok(Training { optimizer: Optimizer::new(&model, R::default(), 1e-3)?, model, rng })
}

fn train(run: Halves<Adam>, steps: usize) -> Result<Halves<Adam>> {
    let step = |run: Halves<Adam>, _| {
        run.step(|(linear, norm), rng| {
            Ok(norm.train(&linear.forward(&rng.normal([4, 2])?)?)?.exp().mean_all())
        })
    };
    (0..steps).try_fold(run, |run, number| Ok(step(run, number)?.0))
}

/// Each weight's count of steps.
fn counts(run: &impl Parameters) -> Result<Vec<u64>> {
    let is_count = |name: &str| name.starts_with("optimizer.state.") && name.ends_with(".steps");
    run.named_tensors()
        .into_iter()
        .filter(|(name, _)| is_count(name))
        .map(|(_, count)| count.typed()?.item())
        .collect()
}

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
    let (mut tensors, saved) = (run.named_tensors(), safetensors::read(VERSION_1)?.tensors);
    tensors.retain(|(name, _)| saved.contains_key(name));
    assert_eq!(format!("{:016x}", fingerprint(&tensors)?), "023553f505fa0d8d");
    assert_eq!((run.optimizer.steps()?, counts(&run)?), (3, vec![3; 6]));
    // The file's last bits are those of release 0.1.0's batch norm.
    let (resumed, unbroken) = (TINY.train(run.clone(), 8)?.model, TINY.train(TINY.start()?, 8)?.model);
    assert!(resumed.output.weight.allclose(&unbroken.output.weight, 0.0, 1e-6)?);
    let model =
        checkpoint::read(VERSION_1)?.within("model").load(&mut Rng::new(0), |rng| TINY.network(rng))?;
    assert_eq!(fingerprint(&model)?, fingerprint(&run.model)?);
    Ok(())
}

#[test]
fn a_version_1_file_of_halves_resumes_from_its_weights() -> Result<()> {
    let (folder, mut old) = (tempfile::tempdir().unwrap(), safetensors::read(VERSION_2)?);
    old.tensors.retain(|name, _| {
        name == "optimizer.steps" || !name.ends_with("steps") && !name.ends_with("f32_copy")
    });
    old.metadata = safetensors::read(VERSION_1)?.metadata;
    safetensors::write(folder.path().join("old"), &old)?;
    let mut resumed = [halves()?, train(halves()?, 7)?];
    resumed.iter_mut().try_for_each(|run| checkpoint::load(folder.path().join("old"), run))?;
    assert_eq!(resumed[0].model.0.weight, old.tensors["model.0.weight"].clone().typed()?);
    let [fresh, used] = resumed.map(|run| train(run, 2));
    assert_eq!((counts(&fresh.clone()?)?, fingerprint(&fresh?)?), (vec![5; 4], fingerprint(&used?)?));
    Ok(())
}

#[test]
fn opens_version_2() -> Result<()> {
    let (mut run, folder) = (halves::<Adam>()?, tempfile::tempdir().unwrap());
    checkpoint::load(VERSION_2, &mut run)?;
    assert_eq!(
        (counts(&run)?, format!("{:016x}", fingerprint(&run)?)),
        (vec![2, 3, 3, 3], "d2b6558057958e85".into())
    );
    checkpoint::save(folder.path().join("again"), &run)?;
    assert!(fs::read(folder.path().join("again")).unwrap() == fs::read(VERSION_2).unwrap());
    Ok(())
}

#[test]
fn halves_resume_to_the_bits_of_a_run_that_never_stopped() -> Result<()> {
    let (mut resumed, folder) = (halves()?, tempfile::tempdir().unwrap());
    checkpoint::save(folder.path().join("run"), &train(halves()?, 3)?)?;
    checkpoint::load(folder.path().join("run"), &mut resumed)?;
    assert_eq!(fingerprint(&train(resumed, 3)?)?, fingerprint(&train(halves()?, 6)?)?);
    Ok(())
}

#[test]
fn another_rules_state_is_refused_wherever_the_optimiser_is() -> Result<()> {
    let mut run = halves::<AdamW>()?;
    let (before, whole) = (fingerprint(&run)?, checkpoint::read(VERSION_2)?);
    assert_fails(whole.clone().load_into(&mut run), &["`optimizer.rule` is Adam,", "is AdamW"]);
    assert_fails(whole.clone().within("optimizer").load_into(&mut run.optimizer), &["`rule` is Adam,"]);
    assert_eq!(fingerprint(&run)?, before);
    whole.within("model").load_into(&mut run.model)
}

#[test]
fn no_damaged_byte_loads_as_another_state() -> Result<()> {
    let (whole, folder, mut run) =
        (fs::read(VERSION_2).unwrap(), tempfile::tempdir().unwrap(), halves::<Adam>()?);
    let (path, before) = (folder.path().join("damaged"), fingerprint(&run)?);
    let data = 8 + usize::from(u16::from_le_bytes([whole[0], whole[1]]));
    for at in (0..data).step_by(13).chain(data..whole.len()) {
        let mut bytes = whole.clone();
        bytes[at] = if at >= data && bytes[at] != 0 { 0 } else { bytes[at] ^ 1 };
        fs::write(&path, bytes).unwrap();
        let result = checkpoint::load(&path, &mut run);
        assert!(result.is_err(), "byte {at}");
        assert_fails(result, if at >= data { &["damaged", "checksum"] } else { &["damaged"] });
        assert_eq!(fingerprint(&run)?, before);
    }
    Ok(())
}

#[test]
fn refuses_other_files() -> Result<()> {
    let (folder, mut run) = (tempfile::tempdir().unwrap(), TINY.start()?);
    let path = folder.path().join("odd.safetensors");
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors"]);
    let mut contents = safetensors::read(VERSION_1)?;
    contents.metadata.insert("version".into(), "3".into());
    safetensors::write(&path, &contents)?;
    assert_fails(checkpoint::load(&path, &mut run), &["odd.safetensors", "version 3"]);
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
