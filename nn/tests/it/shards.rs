//! Steps on shards, with threads standing for processes.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, Sender, channel};

use abaca_autograd::{Error, Parameters, Result, Rng, Tensor, f16};
use abaca_nn::loss::{cross_entropy, mse};
use abaca_nn::{
    Adam, BatchNorm, Dropout, Linear, Mode, Optimizer, Processes, Sgd, Shards, Training, fingerprint,
};

use crate::assert_fails;
use crate::models::{Batch, Network, Run, Sizes};

const SIZES: Sizes = Sizes { batch: 5, inputs: 30, hidden: 41 };

struct Wires {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
    sent: Cell<usize>,
}

impl Processes for Wires {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.to.len()
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        for &(rank, bytes) in sends {
            self.sent.set(self.sent.get() + bytes.len());
            let _ = self.to[rank].send(bytes.to_vec());
        }
        for (rank, bytes) in receives {
            bytes.copy_from_slice(
                &self.from[*rank].recv().map_err(|_| Error::invalid("wires", "one is cut"))?,
            );
        }
        Ok(())
    }
}

fn on_processes<R: Send>(count: usize, work: impl Fn(&Wires) -> R + Sync) -> Vec<R> {
    let mut all: Vec<_> =
        (0..count).map(|rank| Wires { rank, to: vec![], from: vec![], sent: Cell::new(0) }).collect();
    for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
        let (sender, receiver) = channel();
        all[from].to.push(sender);
        all[to].from.push(receiver);
    }
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = all.into_iter().map(|wires| scope.spawn(move || work(&wires))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn shards(count: usize) -> Shards<'static, Network, Batch> {
    Shards::new(count, |model: &mut Network, rng, (inputs, labels): &Batch| {
        let hidden = model.norm.train(&model.hidden.forward(inputs)?)?.relu();
        cross_entropy(&model.output.forward(&Dropout(0.25).forward(&hidden, &mut Mode::Train(rng))?)?, labels)
    })
}

fn data(shard: usize) -> Result<Batch> {
    let mut rng = Rng::new(shard as u64);
    Ok((rng.normal([SIZES.batch, SIZES.inputs])?, rng.integers(0..10, [SIZES.batch])?))
}

#[test]
fn any_number_of_processes_gives_the_bits_of_one_and_sends_what_a_ring_does() -> Result<()> {
    let bytes = 4.0 * (SIZES.start()?.model.parameter_count() + 2 * SIZES.hidden) as f64;
    for count in [8, 11] {
        let (mut alone, mut step) = (SIZES.start()?, shards(count));
        let losses = [step.step(&mut alone, data)?, step.step(&mut alone, data)?];
        for processes in [2, 3, 4, 7, 8] {
            let work = |wires: &Wires| {
                let (mut run, mut step) = (SIZES.start()?, shards(count));
                let losses =
                    [step.step_among(wires, &mut run, data)?, step.step_among(wires, &mut run, data)?];
                Ok::<_, Error>((losses, fingerprint(&run)?, wires.sent.get() / 2))
            };
            for result in on_processes(processes, work) {
                let (found, state, sent) = result?;
                assert_eq!((found, state), (losses, fingerprint(&alone)?), "{processes} of {count}");
                let ring = 2.0 * bytes * (processes - 1) as f64 / processes as f64;
                assert!(
                    !processes.is_power_of_two() || sent as f64 <= 1.1 * ring,
                    "{sent} bytes, and a ring {ring}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn shards_give_the_step_of_the_whole_batch() -> Result<()> {
    let mut rng = Rng::new(0);
    let (model, x) = (Linear::<f64>::new(&mut rng, 3, 3)?, rng.normal([5, 4, 3])?);
    let mut sharded = Training { optimizer: Optimizer::new(&model, Sgd::default(), 0.5)?, model, rng };
    let loss = |model: &mut Linear<f64>, _: &mut Rng, x: &Tensor<f64>| mse(&model.forward(x)?, x);
    let (whole, expected) = sharded.clone().step(|model, rng| loss(model, rng, &x))?;
    assert!(
        (Shards::new(5, loss).step(&mut sharded, |shard| x.get(shard))? - expected.item()?).abs() < 1e-14
    );
    assert!(sharded.model.weight.allclose(&whole.model.weight, 1e-14, 0.0)?);
    Ok(())
}

#[test]
fn statistics_are_means_and_what_is_frozen_is_neither_sent_nor_rounded() {
    let work = |wires: &Wires| {
        let mut model =
            (BatchNorm::<f16> { momentum: 1.0, ..BatchNorm::new(1) }, Rng::new(0).normal::<f32>([1000])?);
        model.freeze(|name| name == "1");
        let (frozen, optimizer) = (model.1.clone(), Optimizer::new(&model, Adam::default(), 0.1)?);
        let mut run = Training { model, optimizer, rng: Rng::new(0) };
        let mut step = Shards::new(3, |(norm, _): &mut (BatchNorm<f16>, Tensor<f32>), _, x: &Tensor<f16>| {
            Ok(norm.train(x)?.sum_all())
        });
        step.step_among(wires, &mut run, |shard| Ok(Tensor::full([2, 1], [1.0, 2.0, 6.0][shard]).astype()))?;
        let (norm, after) = run.model;
        assert_eq!(
            (norm.running_mean.item()?.to_f32(), norm.num_batches_tracked.item()?, after),
            (3.0, 1, frozen)
        );
        assert!(wires.sent.get() < 200);
        Ok::<_, Error>(())
    };
    assert_eq!(on_processes(2, work), [Ok(()), Ok(())]);
}

#[test]
fn each_shard_of_each_step_draws_its_own_noise() -> Result<()> {
    let model = Tensor::<f64>::zeros([4]);
    let mut run =
        Training { optimizer: Optimizer::new(&model, Sgd::default(), 1.0)?, model, rng: Rng::new(0) };
    let mut step = Shards::new(2, |model: &mut Tensor<f64>, rng, cell: &Tensor<i64>| {
        Ok(model.get(cell)? * rng.normal([])?)
    });
    for first in [0, 2] {
        step.step(&mut run, |shard| Ok(Tensor::scalar(first + shard as i64)))?;
    }
    let drawn = run.model.to_vec()?;
    assert!((0..4).all(|cell| !drawn[..cell].contains(&drawn[cell])), "{drawn:?}");
    Ok(())
}

#[test]
fn processes_that_disagree_are_all_refused_and_keep_their_state() {
    type Change = fn(&mut Run, &mut usize);
    for (change, words) in [
        ((|_, count| *count = 4) as Change, "number of shards"),
        (|run, _| run.model.norm.momentum = 0.2, "settings"),
        (|run, _| run.optimizer.rate *= 2.0, "learning rate"),
        (|run, _| run.rng = Rng::new(9), "generator"),
        (|run, _| run.model.output.weight += 1e-6, "weights"),
    ] {
        on_processes(3, |wires| {
            let (mut run, mut count) = (SIZES.start().unwrap(), 3);
            if wires.rank == 1 {
                change(&mut run, &mut count);
            }
            let before = fingerprint(&run);
            assert_fails(shards(count).step_among(wires, &mut run, data), &["disagree", words]);
            assert_eq!(fingerprint(&run), before);
        });
    }
    on_processes(3, |wires| {
        assert_fails(
            shards(2).step_among(wires, &mut SIZES.start().unwrap(), data),
            &["3 processes", "2 shards"],
        )
    });
}

#[test]
fn a_bad_shard_fails_the_step_everywhere_and_the_run_goes_on() -> Result<()> {
    let mut alone = SIZES.start()?;
    shards(4).step(&mut alone, data)?;
    let work = |wires: &Wires| {
        let (mut run, mut step) = (SIZES.start()?, shards(4));
        let mislabelled =
            |shard| data(shard).map(|(inputs, labels)| (inputs, labels + if shard == 3 { 10 } else { 0 }));
        assert_fails(
            step.step_among(wires, &mut run, mislabelled),
            &[["failed on process 1", "out of range"][wires.rank]],
        );
        step.step_among(wires, &mut run, data)?;
        fingerprint(&run)
    };
    assert_eq!(on_processes(2, work), vec![fingerprint(&alone); 2]);
    Ok(())
}
