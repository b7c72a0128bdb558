//! Array combinators over your own scalar functions, fused and differentiable.
//!
//! A closure is called once, on tensors that stand for one element each. What it does becomes a program,
//! which then runs as vector code on all threads. So the scalar language is [`Tensor`] itself: its
//! operators and functions, [`cond`](crate::cond), [`while_loop`](crate::while_loop),
//! [`Either`](crate::Either), and [`Tensor::get`] to read any array that the closure captures. An element
//! is any [`Parameters`]: a scalar, a small vector, a tuple or a struct.
//!
//! ```
//! use abaca_autograd::Tensor;
//!
//! let (x, y) = (Tensor::from([1.0, 2.0, 3.0]).tracked(), Tensor::from([4.0, 5.0, 6.0]));
//! // No array of products is made.
//! let dot = x.delay().zip_with(&y.delay(), |x, y| Ok(x * y))?.fold(Tensor::scalar(0.0), |sum, z| Ok(sum + z))?;
//! assert_eq!((dot.item()?, dot.backward()?.wrt(&x)?), (32.0, y));
//! # Ok::<(), abaca_autograd::Error>(())
//! ```
//!
//! Producers return a [`Delayed`] array, and consumers return tensors. Each consumer records and plans
//! its producers, and remembers the plan; inside [`compile`](crate::compile) even that is done once.

mod folds;
mod foreign;
mod lanes;
mod lookups;
mod permute;
mod producers;
mod segments;
mod stencil;

use abaca_program::{Emit, Primitive, Type, Var};
use abaca_scalar::Element;
use abaca_shape::Shape;

pub use self::foreign::{foreign, inspect};
pub use self::producers::{generate, linear_index, unravel_index};
pub use self::segments::Segments;
pub use self::stencil::{Edge, Neighbours};
use crate::error::{OrPanic, ensure};
use crate::parameters::refilled;
use crate::transform::{Traced, apply, trace};
use crate::{AnyTensor, Parameters, Recorder, Result, Tensor, Tensors};

/// A position in an array: an `i64` scalar for each axis.
pub type Position<const N: usize> = [Tensor<i64>; N];

/// An array whose elements, of type `E`, are computed where a consumer needs them.
#[derive(Clone)]
pub struct Delayed<E> {
    shape: Shape,
    /// Views whose shapes start with `shape`.
    sources: Traced<Vec<AnyTensor>>,
    /// From one element of each source to the array's element.
    element: Traced<E>,
}

impl<E> std::fmt::Debug for Delayed<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Delayed({})", self.shape)
    }
}

impl<T: Element> Tensor<T> {
    /// The tensor as an array of scalars, for the [combinators](crate::combinators).
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let squares = Tensor::from([1, 2, 3]).delay().map(|x| Ok(x.square()))?;
    /// assert_eq!(squares.compute()?, Tensor::from([1, 4, 9]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    #[track_caller]
    pub fn delay(&self) -> Delayed<Self> {
        Delayed::new(self, self.rank()).or_panic()
    }
}

impl<E: Parameters> Delayed<E> {
    /// The array over the first `rank` axes of every tensor in `value`. What axes a tensor has left are
    /// its element's: `[n, 3]` with a rank of 1 is `n` vectors.
    ///
    /// # Errors
    /// If there is no tensor, or they do not share that many axes.
    pub fn new(value: &E, rank: usize) -> Result<Self> {
        let tensors = value.tensors();
        let extents = tensors.first().and_then(|first| first.shape().get(..rank));
        let shared =
            extents.filter(|extents| tensors.iter().all(|tensor| tensor.shape().starts_with(extents)));
        let shapes = || tensors.iter().map(AnyTensor::shape).collect::<Vec<_>>();
        ensure!(shapes: shared.is_some(), "delay", "shapes {:?} do not share their first {rank} axes", shapes());
        let shape = Shape::new(shared.unwrap_or_default())?;
        Self::from_parts(shape, || Ok(tensors.clone()), |scalars| Ok(refilled(value.clone(), scalars)))
    }

    /// The array of rank 0 whose element is `value`.
    ///
    /// # Errors
    /// If recordings nest too deep.
    pub fn unit(value: &E) -> Result<Self> {
        Self::from_parts(Shape::scalar(), || Ok(Vec::new()), |_| Ok(value.clone()))
    }

    fn from_parts(
        shape: Shape,
        sources: impl FnOnce() -> Result<Vec<AnyTensor>>,
        element: impl FnOnce(Vec<AnyTensor>) -> Result<E>,
    ) -> Result<Self> {
        Self::over(shape, trace(&(), |()| sources())?, element)
    }

    fn over(
        shape: Shape,
        sources: Traced<Vec<AnyTensor>>,
        element: impl FnOnce(Vec<AnyTensor>) -> Result<E>,
    ) -> Result<Self> {
        let element = Recorder::repeating("map")
            .trace(&lanes::like_elements(&sources.result, shape.rank())?, element)?;
        Ok(Self { shape, sources, element })
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, as tensors whose shapes start with the array's.
    ///
    /// # Errors
    /// If an element fails, as for an index out of range, or memory runs out.
    pub fn compute(&self) -> Result<E> {
        let count = |ty: &Type| ty.as_array().map_or(usize::MAX, |array| array.shape.count());
        let widest = self.element.program.types().iter().map(count).max().unwrap_or(1);
        let is_flat = self.element.program.depth() == 0;
        if is_flat && widest.saturating_mul(self.shape.count()) <= UNFUSED {
            self.elements()
        } else {
            self.consume(Ok)
        }
    }

    /// What `consumer` makes of [`compute`](Self::compute)'s tensors, fused with their producers: with
    /// `|x| x.sum([1])`, no more than a few rows of `x` ever exist. The closure is recorded.
    ///
    /// # Errors
    /// As for `compute`, or those of `consumer`.
    pub fn consume<R: Parameters>(&self, consumer: impl FnOnce(E) -> Result<R>) -> Result<R> {
        planned(|| consumer(self.elements()?))
    }

    /// The elements, within a recording.
    fn elements(&self) -> Result<E> {
        lanes::each(&self.element, self.sources.replay()?, &self.shape)
    }

    /// The element at a position, within a recording.
    fn element_at(&self, position: &[Tensor<i64>]) -> Result<E> {
        self.element_in(&self.sources.replay()?, position)
    }

    /// The same, given the sources. A loop replays them once, outside, so that no step's cotangent is a whole source.
    fn element_in(&self, sources: &[AnyTensor], position: &[Tensor<i64>]) -> Result<E> {
        ensure!(
            shapes: position.len() == self.shape.rank(),
            "index",
            "{} indices do not fit shape {}",
            position.len(),
            self.shape
        );
        let indices: Vec<_> = position.iter().map(|index| index.as_any().clone()).collect();
        let read = |source: &AnyTensor| Tensors.gather(source, 0, &indices, abaca_shape::Bounds::Strict);
        self.element.call(if indices.is_empty() {
            sources.to_vec()
        } else {
            sources.iter().map(read).collect::<Result<_>>()?
        })
    }
}

/// On no more elements than this, an operation by itself takes less time than recording it for a plan.
const UNFUSED: usize = 4096;
/// Lookups that touch no more than this part of an array leave its cotangent sparse.
const SPARSE_PART: usize = 256;

/// Records `work` and runs it as one fused call.
fn planned<R: Parameters>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let Traced { program, captured, result } = trace(&(), |()| work())?;
    let program = program.pruned()?;
    let count = |var: &Var| program.type_of(*var).as_array().map_or(usize::MAX, |array| array.shape.count());
    let computed = program.equations().iter().flat_map(|equation| &equation.results).map(count);
    let (largest_input, largest) = (program.inputs().iter().map(count).max(), computed.max().unwrap_or(0));
    // A plan's results are dense, so a few lookups are left to the equations themselves.
    if largest_input > Some(largest.saturating_mul(SPARSE_PART)) && !lanes::has_loop(&program) {
        return Ok(refilled(result, program.eval(&mut Tensors, captured)?));
    }
    apply(&Primitive::call(program), captured, (), result)
}
