//! One benchmark, as data. Abaca and every peer build their work from this alone.
//!
//! The Rust peers compile this file too, so it depends on nothing but serde.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One benchmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The kind of work, such as `reduce`.
    pub family: String,
    /// The crate that does most of it.
    #[serde(rename = "crate")]
    pub package: String,
    /// What is computed.
    pub operation: Operation,
    /// Its operands.
    pub inputs: Vec<Input>,
    /// The axes that it runs along, in increasing order.
    pub axes: Vec<usize>,
    /// A number that some operations take. Each says what it means.
    pub size: usize,
    /// How Abaca runs it.
    pub mode: Mode,
    /// With more than 0, the results are the value and its gradients for this many leading inputs.
    pub gradients: usize,
    /// Decides the elements of the inputs.
    pub seed: u64,
    /// Stands for the list of inputs in the row's name.
    pub label: Option<String>,
    /// The curve of throughput against size, or the sweep, that it is a point of.
    pub series: Option<String>,
    /// Whether it is also timed on each back end and with fewer threads.
    pub varied: bool,
}

/// What a row computes. The words in brackets are its inputs, where it has more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "those without docs are NumPy's functions of the same names")]
pub enum Operation {
    Sum,
    Mean,
    Max,
    Argmax,
    Add,
    Multiply,
    Exp,
    Log,
    Sin,
    Sqrt,
    Tanh,
    Erf,
    /// A row-major copy of a view.
    Copy,
    Cumsum,
    /// (table, indices): rows of a table.
    Take,
    /// (rows, segments): adds rows into `size` segments.
    SegmentSum,
    Sort,
    Argsort,
    Matmul,
    /// (images, kernels): a convolution with stride `size`, padded by half the kernel.
    Conv,
    /// Over windows of 2 by 2.
    MaxPool,
    /// Over each window of `size` by `size`.
    Average,
    /// (x, y): `tanh(x * y + x)`, where `y` is first converted to the type of `x`.
    Mixed,
    /// Along the last axis.
    Softmax,
    /// (x, weight, bias), with an epsilon of 1e-5.
    LayerNorm,

    /// (w1, b1, w2, b2, x, labels): the cross-entropy of a network with one hidden layer of ReLUs.
    Mlp,
    /// (k1, k2, w, images, labels): the same of two convolutions of stride 2 with ReLUs, and a product.
    Convnet,
    /// (queries, keys, values): the mean square of scaled dot-product attention.
    Attention,
    /// (x, weight, bias): the mean square of the tanh form of GELU after a layer norm.
    NormGelu,
    /// Of a vector.
    Logsumexp,
    /// (w, h, xs): the mean square of `h` after `h = tanh(h @ w + x)` for each of `xs`.
    Recurrent,
    /// The sum of `x` after `size` steps of `x = sin(x) * x + x`, written as a loop of the host language.
    Chain,
    /// The sum of squares after `size` steps of Burgers' equation on a ring, in a `fori_loop`.
    Burgers,
    /// The sum of squares after one step of the `heat` example.
    Stencil,

    ReadNpy,
    WriteNpy,
    ReadSafetensors,
    WriteSafetensors,

    /// A new version of an array with its middle element changed, keeping the old one.
    SnapshotWrite,
    /// `size` scattered reads of a tree.
    TreeGet,
    /// `size` scattered writes to a tree that no snapshot shares.
    TreeSet,
    /// The greatest element of a tree, through its iterator.
    TreeIterate,
    /// A tree from a function of the index.
    TreeBuild,
    /// The sum of two trees.
    TreeAdd,
    /// A tree from a history of `size` writes.
    Replay,
    /// A buffer that is made, filled and dropped.
    Allocate,
    /// The plan of a broadcast.
    BroadcastPlan,
    /// The sums of two arrays, by walking the plan of their broadcast.
    BroadcastWalk,
    /// The plan of a reduction.
    FiberPlan,
    /// The layout of a slice.
    SliceLayout,
    /// The sum of a slice, with no tensor around it.
    SliceSum,
    SliceMean,
    SliceDot,
    SliceCumsum,
    /// A sum that is fed in chunks of `size` elements.
    StreamSum,
    /// The sum of a tree.
    TreeSum,
    /// `size` shares of work that does nothing.
    Share,
    /// Reads a jaxpr of `size` equations.
    ReadJaxpr,
    /// Derives the gradient of such a program.
    Differentiate,
    /// Batches such a program.
    Batch,
    /// Plans such a program for replay.
    Plan,
    /// `size` normal random numbers.
    Normal,
    /// (weights, gradients): one step of Adam.
    Adam,

    /// This and the next five are examples of `abaca-autograd`, at the size `size`.
    BlackScholes,
    Nbody,
    Heat,
    Mandelbrot,
    Pagerank,
    Kmeans,

    /// (x, values, columns): a sparse matrix times `x`, as a fold over rows of [uneven](uneven_offsets)
    /// length. With a gradient, the sum of its squares.
    FoldSegments,
    /// (x, bins): the sum in each of `size` bins. With a gradient, the sum of their squares.
    PermuteAdd,
    /// (x, bins): whether a bin has an element over 0.99.
    PermuteOr,
    /// (x, bins): each bin's sum as a `u8` that stops at 255.
    PermuteSaturating,
    /// (x, bins): the position of each bin's first greatest element.
    PermuteArgmax,
    /// `state * 0.999 + x` along one row.
    FoldRow,
    /// Sorts keys of `size` bits, by a stable split on each bit.
    RadixSort,
    /// (xs, ys): the `x` of each corner of the convex hull.
    Quickhull,
    /// The sum of `(x[i] - x[j])²` over all pairs.
    Pairwise,

    /// (damping and stiffness): the squared length of van der Pol's state after `size` Runge-Kutta steps of 0.01.
    Oscillator,
    /// (three weights, returns): twice the negative log-likelihood of GARCH(1, 1), less its constant.
    Garch,
    /// (two variances, positions): the same of a Kalman filter for a position and its velocity.
    Kalman,
    /// (a, b): the distance between two series by dynamic time warping.
    Warping,
    /// (mean anomalies, eccentricities): Kepler's equation by Newton's method, each until it converges.
    Kepler,
    /// The positions of some bodies after `size` steps of 0.001 by the semi-implicit Euler method.
    Orbits,

    Cholesky,
    /// (matrix, right-hand sides).
    Solve,
    /// Both factors, of which the sizes of `Q`'s elements are the result.
    Qr,
    /// Values and vectors, of which the values are the result.
    Eigh,
    /// The same.
    Svd,
    /// Of complex numbers that are given as pairs, and which each library holds in its own way. The real parts are the
    /// result.
    Fft,

    /// (source, target): a limit, which reads as many bytes as the one has and writes as many as the other.
    Pass,
    /// A limit: `size` floating-point operations in the input's type, as fused multiply-adds in registers.
    Fma,
}

/// How Abaca runs a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// As ordinary code.
    #[default]
    Eager,
    /// As ordinary code on tracked inputs, with no backward pass. Peers record it too.
    Taped,
    /// Under `compile`.
    Compiled,
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are the types of the same names")]
pub enum Type {
    F16,
    Bf16,
    F32,
    F64,
    I32,
    /// Positions, in whichever integer type a library likes best.
    Index,
}

/// An operand: NumPy's `stored[..., ::step].transpose(order)`, where `stored` is row-major.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The element type.
    pub dtype: Type,
    /// The shape in memory. Its last extent is a multiple of `step`.
    pub stored: Vec<usize>,
    /// The distance between the elements that are used.
    pub step: usize,
    /// The axis in memory of each axis of the operand.
    pub order: Vec<usize>,
    /// Its elements.
    pub fill: Fill,
}

/// How the elements of an input are drawn. Each is an `f32` before it is converted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// Uniformly, between two bounds.
    Between(f32, f32),
    /// Whole numbers from 0 and below a bound.
    Below(usize),
    /// A shuffle of different numbers, so that no two libraries can break a tie differently.
    Distinct,
    /// A symmetric matrix whose diagonal outweighs the rest of its rows.
    PositiveDefinite,
}

impl Type {
    /// Bytes in one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::Index => 8,
        }
    }
}

impl Input {
    /// The shape of the operand.
    pub fn shape(&self) -> Vec<usize> {
        let step = |axis| if axis + 1 == self.stored.len() { self.step } else { 1 };
        self.order.iter().map(|&axis| self.stored[axis] / step(axis)).collect()
    }

    /// How many elements the operand has.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// Bytes in those elements.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }
}

impl Row {
    /// The type that it computes in.
    pub fn dtype(&self) -> Type {
        self.inputs.first().map_or(Type::F32, |input| input.dtype)
    }

    /// Its name within its family.
    pub fn name(&self) -> String {
        let inputs = || self.inputs.iter().map(Input::to_string).collect::<Vec<_>>().join(" ");
        let mut name = format!("{} {}", self.operation, self.label.clone().unwrap_or_else(inputs));
        if !self.axes.is_empty() {
            name += &format!(" over {}", commas(&self.axes));
        }
        if self.gradients > 0 {
            name += ", with gradient";
        }
        if self.mode != Mode::Eager {
            name += &format!(", {}", word(&self.mode));
        }
        name
    }

    /// The name that filters match, and that no other row has.
    pub fn id(&self) -> String {
        format!("{}/{}", self.family, self.name())
    }
}

/// Where each of `rows` rows of a sparse matrix starts, and then where they end. Lengths follow a power law, from 2
/// to 2,000.
pub fn uneven_offsets(rows: usize) -> Vec<usize> {
    let ends = (0..rows).scan(0, |end, row| {
        *end += 2000 / (1 + row * 617 % 1000);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// `count` positions all over an array of `len` elements.
pub fn scattered(count: usize, len: usize) -> Vec<usize> {
    (0..count).map(|step| step * 104_729 % len).collect()
}

/// The word that stands for a plain variant in JSON.
fn word(variant: &impl Serialize) -> String {
    serde_json::to_string(variant).unwrap_or_default().replace('"', "")
}

fn commas(numbers: &[usize]) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&word(self))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", word(&self.dtype), commas(&self.shape()))?;
        match self.order[..] {
            _ if self.order.is_sorted() => {}
            [1, 0] => f.write_str(".T")?,
            _ => write!(f, ".order({})", commas(&self.order))?,
        }
        if self.step > 1 { write!(f, ".step({})", self.step) } else { Ok(()) }
    }
}
