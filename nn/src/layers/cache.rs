//! What attention remembers while decoding.

use abaca_autograd::{Error, Float, Indices, Integer, Parameters, Result, Tensor};

use crate::ensure;

/// A mask of more elements is a view.
const MOST_STORED_MASK: usize = 1 << 16;

/// The keys and values of the positions so far, in memory of a fixed capacity.
///
/// Its length is a tensor, so one compiled step serves every position. Pass it to that step by value, and
/// it is updated in place. Its rows share one length until [`truncate`](Self::truncate) gives each its own.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::KeyValueCache;
///
/// // Two prompts of 3 and 1 tokens, padded to 4.
/// let padded = Tensor::<f32>::ones([2, 1, 4, 8]);
/// let (cache, _) = KeyValueCache::new([2, 1, 4, 8])?.append(&padded, &padded)?;
/// let cache = cache.truncate(&Tensor::from([3, 1]))?.grow(16)?.reorder(&Tensor::from([1, 0, 0]))?;
/// assert_eq!(cache.next_positions(2)?, Tensor::from([[1, 2], [3, 4], [3, 4]]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
pub struct KeyValueCache<T = f32> {
    keys: Tensor<T>,
    values: Tensor<T>,
    len: Tensor<i64>,
}

impl<T: Float> KeyValueCache<T> {
    /// An empty cache, of shape `[batch, heads, capacity, width of a head]`.
    ///
    /// # Errors
    /// If it is too large.
    pub fn new(shape: [usize; 4]) -> Result<Self> {
        let zeros = Tensor::try_full(shape, T::default())?;
        Ok(Self { keys: zeros.clone(), values: zeros, len: Tensor::scalar(0) })
    }

    /// How many positions it holds: a scalar, or `[batch]` once each row has its own length.
    pub fn lengths(&self) -> &Tensor<i64> {
        &self.len
    }

    /// How many positions a row has room for.
    pub fn capacity(&self) -> usize {
        self.keys.shape()[2]
    }

    /// The positions that the next `count` items will have: `[count]`, or `[batch, count]` once each row has its own
    /// length.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn next_positions(&self, count: usize) -> Result<Tensor<i64>> {
        Ok(Tensor::arange(count)? + self.len.expand_dims(-1)?)
    }

    /// Adds keys and values of shape `[batch, heads, count, width]` after each row's own. Returns the cache, and the
    /// causal mask of the new positions over all of it.
    ///
    /// # Errors
    /// If they do not fit, or a row is full.
    pub fn append(self, keys: &Tensor<T>, values: &Tensor<T>) -> Result<(Self, Tensor<bool>)> {
        let ([batch, heads, capacity, _], count) = (self.keys.dims()?, keys.extent(2)?);
        let mut positions = self.next_positions(count)?;
        let at = if self.len.rank() == 0 {
            (&positions).at().axis(2)
        } else {
            positions = positions.expand_dims(1)?;
            let rows = Tensor::<i64>::arange(batch)?.reshape([batch, 1, 1])?;
            (&rows, &Tensor::<i64>::arange(heads)?.expand_dims(-1)?, &positions).at()
        };
        let mask = if count > 1 && count.saturating_mul(capacity) > MOST_STORED_MASK {
            // Each row is the one before it, moved by one. So all are windows of one line.
            let last = (&self.len + (count - 1) as i64).expand_dims(-1)?;
            let last = if self.len.rank() == 0 { last } else { last.expand_dims(1)? };
            Tensor::arange(capacity + count - 1)?.less_equal(last)?.windows(-1, capacity, 1)?.flip([-2])?
        } else {
            Tensor::arange(capacity)?.less_equal(positions.expand_dims(-1)?)?
        };
        let (keys, values) = (self.keys.set(at.clone(), keys)?, self.values.set(at, values)?);
        Ok((Self { keys, values, len: self.len + count as i64 }, mask))
    }

    /// Forgets the positions from these lengths on: one for all rows, or `[batch]`. A shorter row stays as it is.
    /// Nothing is copied.
    ///
    /// # Errors
    /// If the lengths have another shape, or one is negative.
    pub fn truncate<I: Integer>(self, lengths: &Tensor<I>) -> Result<Self> {
        let (shape, batch) = (lengths.shape(), self.keys.extent(0)?);
        ensure!(shapes: shape.is_empty() || shape == [batch], "truncate", "lengths of shape {shape:?} do not fit {batch} rows");
        // A lookup refuses a negative length in a compiled function too.
        let shorter = lengths.astype::<i64>().minimum(&self.len)?.astype::<u64>();
        let len = Tensor::arange(self.capacity() + 1)?.get(shorter);
        let negative = |error| match error {
            Error::Index { .. } => Error::invalid("truncate", "a length is negative"),
            other => other,
        };
        Ok(Self { len: len.map_err(negative)?, ..self })
    }

    /// The same contents with room for at least `capacity` positions. A compiled step is recorded again for each
    /// capacity, so double it.
    ///
    /// # Errors
    /// If it is too large.
    pub fn grow(self, capacity: usize) -> Result<Self> {
        let widths = [(0, 0), (0, 0), (0, capacity.saturating_sub(self.capacity())), (0, 0)];
        if widths[2].1 == 0 {
            return Ok(self);
        }
        Ok(Self { keys: self.keys.pad(widths, 0.0)?, values: self.values.pad(widths, 0.0)?, len: self.len })
    }

    /// The cache of these rows, which may repeat or be left out, as a beam search needs.
    ///
    /// # Errors
    /// If `rows` is not a vector, or names a row that is not there.
    pub fn reorder<I: Integer>(&self, rows: &Tensor<I>) -> Result<Self> {
        let ([_], rows) = (rows.dims()?, rows.astype::<u64>());
        let len = if self.len.rank() == 0 { self.len.clone() } else { self.len.get(&rows)? };
        Ok(Self { keys: self.keys.get(&rows)?, values: self.values.get(rows)?, len })
    }

    /// All the keys. Past a row's length they are zeros, or what was truncated.
    pub fn keys(&self) -> &Tensor<T> {
        &self.keys
    }

    /// All the values, likewise.
    pub fn values(&self) -> &Tensor<T> {
        &self.values
    }
}
