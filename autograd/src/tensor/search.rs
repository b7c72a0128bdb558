//! Looking values up in a sorted vector.

use super::{Float, Number, Tensor};
use crate::Result;
use crate::error::ensure;

impl<T: Number> Tensor<T> {
    /// How many elements of this sorted vector come before each value, by halving. NaN is last, as in a sort.
    fn count_before(&self, values: &Self, counts_equal: bool) -> Result<Tensor<i64>> {
        ensure!(shapes: self.rank() == 1, "searchsorted", "shape {:?} is not a vector's", self.shape());
        let (mut count, mut len) = (Tensor::<i64>::try_full(values.shape(), 0)?, self.size());
        let is_last = values.not_equal(values)?;
        while len > 0 {
            // The count lies in a range of `len + 1`, and either answer leaves it in one of `len / 2 + 1`.
            let step = len.div_ceil(2) as i64;
            let probe = self.get(&(&count + (step - 1)))?;
            let is_before = match counts_equal {
                true => probe.less_equal(values)? | &is_last,
                false => probe.less(values)? | (&is_last & probe.equal(&probe)?),
            };
            (count, len) = (is_before.select(&count + step, &count)?, len / 2);
        }
        Ok(count)
    }

    /// For each value, the first position in this sorted vector at which it would keep the order.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([1, 3, 3, 8]).searchsorted(&Tensor::from([0, 3, 9]))?.to_vec()?, [0, 1, 4]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this does not have one axis.
    #[doc(alias = "bucketize")]
    pub fn searchsorted(&self, values: &Self) -> Result<Tensor<i64>> {
        self.count_before(values, false)
    }

    /// [`searchsorted`](Self::searchsorted), with the last such position.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([1, 3, 3, 8]).searchsorted_right(&Tensor::from([0, 3, 9]))?.to_vec()?, [0, 3, 4]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this does not have one axis.
    #[doc(alias = "digitize")]
    pub fn searchsorted_right(&self, values: &Self) -> Result<Tensor<i64>> {
        self.count_before(values, true)
    }
}

impl<T: Float> Tensor<T> {
    /// The value at each element of the broken line through some points, whose `knots` rise. Beyond the ends it is level.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let (knots, values) = (Tensor::from([0.0, 1.0, 3.0]), Tensor::from([0.0, 10.0, 0.0]));
    /// assert_eq!(Tensor::from([-1.0, 0.5, 2.5]).interp(&knots, &values)?.to_vec()?, [0.0, 5.0, 2.5]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the knots and the values are not two vectors of one length, or are empty.
    pub fn interp(&self, knots: &Self, values: &Self) -> Result<Self> {
        let fits = knots.rank() == 1 && knots.shape() == values.shape() && knots.size() > 0;
        ensure!(shapes: fits, "interp", "shapes {:?} and {:?} are not those of some points", knots.shape(), values.shape());
        let count = knots.searchsorted_right(self)?;
        let (left, right) = ((&count - 1).maximum(0)?, count.minimum(knots.size() as i64 - 1)?);
        let (start, base, is_beyond) = (knots.get(&left)?, values.get(&left)?, left.equal(&right)?);
        let share =
            is_beyond.select(0.0, self - &start)? / is_beyond.select(1.0, knots.get(&right)? - start)?;
        self.is_nan().select(self, (values.get(&right)? - &base) * share + base)
    }
}
