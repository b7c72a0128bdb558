//! Shuffled batches.

use abaca_autograd::{Result, Rng, Tensor};

use crate::ensure;

/// Deals the rows of a data set into batches, in a new order each epoch.
///
/// A batch depends only on the seed and the number of its step, so a resumed run needs no state for it.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::Batches;
///
/// let data = Tensor::<f32>::zeros([10, 3]);
/// let mut batches = Batches::new(10, 4, 0)?;
/// assert_eq!(batches.per_epoch(), 3);
/// assert_eq!(data.get(batches.rows(0)?)?.shape(), [4, 3]);
/// assert_eq!(data.get(batches.rows(2)?)?.shape(), [2, 3]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batches {
    len: usize,
    size: usize,
    per_epoch: usize,
    /// Epoch `e` is shuffled by the generator `key + e`.
    key: u64,
    shuffled: Option<(usize, Tensor<i64>)>,
}

impl Batches {
    /// Batches of `size` out of `len` rows. The last of an epoch has what is left.
    ///
    /// # Errors
    /// If either is 0.
    pub fn new(len: usize, size: usize, seed: u64) -> Result<Self> {
        ensure!(len > 0 && size > 0, "batches", "cannot deal {len} rows into batches of {size}");
        // Hashed, so that neighbouring seeds share no epoch.
        let key = Rng::new(seed).bits([])?.item()?;
        Ok(Self { len, size, per_epoch: len.div_ceil(size), key, shuffled: None })
    }

    /// Leaves out a last batch that is short, so that a compiled step sees one shape.
    ///
    /// # Errors
    /// If there is no whole batch.
    pub fn drop_last(self) -> Result<Self> {
        let Self { len, size, .. } = self;
        ensure!(len >= size, "batches", "{len} rows do not fill a batch of {size}");
        Ok(Self { per_epoch: len / size, ..self })
    }

    /// How many steps an epoch has.
    pub fn per_epoch(&self) -> usize {
        self.per_epoch
    }

    /// The positions of the rows for a step, counted from 0 across epochs.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn rows(&mut self, step: usize) -> Result<Tensor<i64>> {
        let (epoch, start) = (step / self.per_epoch, step % self.per_epoch * self.size);
        let (_, order) = match &mut self.shuffled {
            Some(shuffled) if shuffled.0 == epoch => shuffled,
            stale => {
                stale.insert((epoch, Rng::new(self.key.wrapping_add(epoch as u64)).permutation(self.len)?))
            }
        };
        order.narrow(0, start, self.size.min(self.len - start))
    }
}
