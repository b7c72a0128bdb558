//! Random numbers from a counter.

use std::f64::consts::TAU;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use abaca_program::{Emit, Primitive};
use abaca_scalar::{DType, Element, Op};
use abaca_shape::Shape;

use crate::error::{OrPanic, ensure};
use crate::parameters::{Place, Visit, VisitMut};
use crate::tensor::{Float, Integer};
use crate::trace::Level;
use crate::{AnyTensor, Parameters, Result, Tensor, Tensors};

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether any generator has been made.
pub(crate) fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// A generator: Threefry-2x32 of a key and a counter. Number `i` depends on those alone, so every thread
/// count and CPU draws the same.
///
/// Its state is in tensors. Pass it to a compiled step and return it, and each call draws new numbers.
/// To draw from a borrowed one in a loop's body, a `vmap` or a compiled function is an error.
///
/// ```
/// use abaca_autograd::{Rng, Tensor};
///
/// let (mut rng, mut again) = (Rng::new(7), Rng::new(7));
/// let noise = Tensor::<f32>::randn(&mut rng, [2, 3]);
/// assert_eq!(noise, again.normal([2, 3])?);
/// assert_ne!(noise, again.normal([2, 3])?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Debug)]
pub struct Rng {
    key: Tensor<u64>,
    counter: Tensor<u64>,
    /// When this value was made or cloned. A recording that opened later only borrows it.
    made: Level,
}

impl Clone for Rng {
    fn clone(&self) -> Self {
        Self::from_state(self.key.clone(), self.counter.clone())
    }
}

impl Parameters for Rng {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        self.key.visit(place.field("key"), visit);
        self.counter.visit(place.field("counter"), visit);
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.key.visit_mut(place.field("key"), visit);
        self.counter.visit_mut(place.field("counter"), visit);
    }
}

impl Rng {
    /// The generator with this seed.
    pub fn new(seed: u64) -> Self {
        Self::from_state(Tensor::scalar(seed), Tensor::scalar(0))
    }

    fn from_state(key: Tensor<u64>, counter: Tensor<u64>) -> Self {
        if !is_in_use() {
            IS_IN_USE.store(true, Relaxed);
        }
        Self { key, counter, made: Level::open() }
    }

    /// A generator whose numbers are independent of this one's.
    pub fn fork(&mut self) -> Self {
        Self::from_state(self.bits([]).or_panic(), Tensor::scalar(0))
    }

    /// `count` independent generators as the rows of one, to pass through `vmap` or `scan`.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn split(&mut self, count: usize) -> Result<Self> {
        let counters = Tensor::try_full([count], 0)?;
        Ok(Self::from_state(self.bits([count])?, counters))
    }

    /// 64 random bits in each element.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn bits(&mut self, shape: impl AsRef<[usize]>) -> Result<Tensor<u64>> {
        self.draw(shape.as_ref()).map(Tensor::wrap)
    }

    fn draw(&mut self, shape: &[usize]) -> Result<AnyTensor> {
        ensure!(self.key.rank() == 0, "random", "a split generator is used one row at a time");
        let len = Shape::new(shape)?.count();
        let counters = Tensors
            .one(Primitive::Iota { dtype: DType::U64, len }, &[])?
            .into_zip(Op::Add, self.counter.as_any())?;
        let bits = self.key.as_any().drawn_from(self.made).into_zip(Op::Threefry, counters)?;
        self.counter += len as u64;
        Tensors.reshape(&bits, shape)
    }

    /// Floats that are uniform in `[0, 1)`.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn uniform<T: Float>(&mut self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        unit(self.draw(shape.as_ref())?, T::DTYPE).map(Tensor::wrap)
    }

    /// Floats with mean 0 and variance 1.
    ///
    /// # Errors
    /// If the shape is too large.
    pub fn normal<T: Float>(&mut self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.box_muller(shape.as_ref(), T::DTYPE).map(Tensor::wrap)
    }

    fn box_muller(&mut self, shape: &[usize], dtype: DType) -> Result<AnyTensor> {
        let bits = self.draw(shape)?;
        // One draw has the bits for two `f32`s.
        let (working, more) = match dtype {
            DType::F64 => (dtype, self.draw(shape)?),
            _ => (DType::F32, bits.zip(Op::ShiftLeft, AnyTensor::scalar(32u64))?),
        };
        let above_zero = unit(bits, working)?.into_map(Op::Neg)?.into_zip(Op::Add, 1.0)?;
        let radius = above_zero.into_map(Op::Log)?.into_zip(Op::Mul, -2.0)?.into_map(Op::Sqrt)?;
        radius
            .into_zip(Op::Mul, unit(more, working)?.into_zip(Op::Mul, TAU)?.into_map(Op::Cos)?)?
            .convert(dtype)
    }

    /// Flags that each hold with this probability.
    ///
    /// # Errors
    /// If the probability is not in `0..=1`, or the shape is too large.
    pub fn bernoulli(&mut self, probability: f64, shape: impl AsRef<[usize]>) -> Result<Tensor<bool>> {
        ensure!((0.0..=1.0).contains(&probability), "bernoulli", "{probability} is not a probability");
        let bits = self.bits(shape)?;
        if probability == 1.0 {
            Tensor::try_full(bits.shape(), true)
        } else {
            bits.less((probability * u64::MAX as f64) as u64)
        }
    }

    /// Integers that are uniform in a range. The bias is at most the range's length over 2⁶⁴.
    ///
    /// # Errors
    /// If the range is empty, or the shape is too large.
    pub fn integers<T: Integer>(
        &mut self,
        range: std::ops::Range<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Tensor<T>> {
        ensure!(!range.is_empty(), "integers", "the range {range:?} is empty");
        let [start, end] = [range.start, range.end].map(|end| abaca_scalar::Scalar::from(end).to::<u64>());
        Ok((self.bits(shape)? % end.wrapping_sub(start) + start).astype())
    }

    /// The numbers `0..len` in a random order.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn permutation(&mut self, len: usize) -> Result<Tensor<i64>> {
        self.bits([len])?.argsort(0)
    }

    /// The rows of a tensor in a random order.
    ///
    /// # Errors
    /// If it has no axis.
    pub fn shuffle<T: Element>(&mut self, x: &Tensor<T>) -> Result<Tensor<T>> {
        x.take(&self.permutation(Tensors.extent("shuffle", x.as_any(), 0)?)?, 0)
    }

    /// Positions along the last axis, drawn with probabilities in proportion to `exp(logits)`.
    ///
    /// # Errors
    /// If there is no such axis, or it is empty.
    pub fn categorical<T: Float>(&mut self, logits: &Tensor<T>) -> Result<Tensor<i64>> {
        let exponential = -(1.0 - self.uniform::<f64>(logits.shape())?).log();
        (logits.astype::<f64>() - exponential.maximum(f64::MIN_POSITIVE)?.log()).argmax(-1)
    }
}

/// The top bits of each word as a fraction, with as many of them as `dtype` holds exactly.
fn unit(bits: AnyTensor, dtype: DType) -> Result<AnyTensor> {
    let (digits, integer) = match dtype {
        DType::F64 => (f64::MANTISSA_DIGITS, DType::I64),
        DType::F16 => (abaca_scalar::f16::MANTISSA_DIGITS, DType::I32),
        DType::BF16 => (abaca_scalar::bf16::MANTISSA_DIGITS, DType::I32),
        _ => (f32::MANTISSA_DIGITS, DType::I32),
    };
    let top = bits.into_zip(Op::ShiftRightLogical, AnyTensor::scalar(u64::from(64 - digits)))?;
    top.convert(integer)?.convert(dtype)?.into_zip(Op::Mul, ((1u64 << digits) as f64).recip())
}

impl<T: Float> Tensor<T> {
    /// Floats that are uniform in `[0, 1)`.
    ///
    /// ```
    /// # use abaca_autograd::{Rng, Tensor};
    /// let x = Tensor::<f64>::rand(&mut Rng::new(0), [10_000]);
    /// assert!((x.mean_all().item()? - 0.5).abs() < 0.02);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Panics
    /// Where [`Rng::uniform`] fails.
    #[doc(alias("random", "uniform"))]
    #[track_caller]
    pub fn rand(rng: &mut Rng, shape: impl AsRef<[usize]>) -> Self {
        rng.uniform(shape).or_panic()
    }

    /// Floats with mean 0 and variance 1.
    ///
    /// ```
    /// # use abaca_autograd::{Rng, Tensor};
    /// let x = Tensor::<f64>::randn(&mut Rng::new(0), [10_000]);
    /// assert!((x.var(0)?.item()? - 1.0).abs() < 0.05);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Panics
    /// Where [`Rng::normal`] fails.
    #[doc(alias("normal", "standard_normal"))]
    #[track_caller]
    pub fn randn(rng: &mut Rng, shape: impl AsRef<[usize]>) -> Self {
        rng.normal(shape).or_panic()
    }
}
