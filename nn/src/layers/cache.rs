//! What attention remembers while decoding.

use abaca_autograd::{Float, Indices, Parameters, Result, Tensor};

/// The keys and values of the positions so far, in memory of a fixed size.
///
/// Its length is a tensor, so one compiled step serves every position. Pass it to that step by value, and
/// it is updated in place.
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

    /// The positions that the next `count` items will have.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn next_positions(&self, count: usize) -> Result<Tensor<i64>> {
        Ok(Tensor::arange(count)? + &self.len)
    }

    /// Adds keys and values of shape `[batch, heads, count, width]`. Returns the cache, and the causal mask
    /// of the new positions over all of it.
    ///
    /// # Errors
    /// If they do not fit, or the cache is full.
    pub fn append(self, keys: &Tensor<T>, values: &Tensor<T>) -> Result<(Self, Tensor<bool>)> {
        let (count, capacity) = (keys.extent(2)?, self.keys.extent(2)?);
        let positions = self.next_positions(count)?;
        let mask = Tensor::arange(capacity)?.less_equal(positions.expand_dims(-1)?)?;
        let at = positions.at().axis(2);
        let (keys, values) = (self.keys.set(at.clone(), keys)?, self.values.set(at, values)?);
        Ok((Self { keys, values, len: self.len + count as i64 }, mask))
    }

    /// All the keys, with zeros for the positions to come.
    pub fn keys(&self) -> &Tensor<T> {
        &self.keys
    }

    /// All the values, with zeros for the positions to come.
    pub fn values(&self) -> &Tensor<T> {
        &self.values
    }
}
