//! What a fused loop computes for one element.

pub(super) use abaca_loops::map::Node;
use abaca_scalar::{DType, Op, Scalar};
use smallvec::SmallVec;

use crate::{Error, Result};

/// A value in a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term(pub(super) usize);

/// A function from some scalars to some scalars, with no branches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    pub(super) nodes: Vec<Node>,
    pub(super) types: Vec<DType>,
    pub(super) inputs: SmallVec<[usize; 4]>,
    pub(super) outputs: SmallVec<[usize; 2]>,
    /// Inputs that are only prefetched, and how many bytes ahead.
    pub(super) prefetches: Vec<(usize, usize)>,
}

impl Formula {
    /// Adds an input, after those that it has.
    pub fn input(&mut self, dtype: DType) -> Term {
        let node = self.push(Node::Input(self.inputs.len()), dtype);
        self.inputs.push(node);
        Term(node)
    }

    /// Adds an input that is not read. Machine code asks the cache for the memory `ahead` bytes past each
    /// of its elements, so that a loop that is busy with arithmetic fetches for the loops after it.
    pub fn prefetch(&mut self, dtype: DType, ahead: usize) {
        self.prefetches.push((self.inputs.len(), ahead));
        self.input(dtype);
    }

    /// Adds a constant.
    pub fn constant(&mut self, value: Scalar) -> Term {
        Term(self.push(Node::Constant(value), value.dtype()))
    }

    /// Adds an operation.
    ///
    /// # Errors
    /// If `op` does not take such operands, or one is not of this formula.
    pub fn apply(&mut self, op: Op, operands: &[Term]) -> Result<Term> {
        let types = operands.iter().map(|&term| self.dtype(term)).collect::<Result<SmallVec<[_; 3]>>>()?;
        let result = op
            .result(&types)
            .ok_or_else(|| Error::operands(op.name(), format_args!("it does not take {types:?}")))?;
        let dtype = types[types.len() - 1];
        let working = op.working_type(dtype);
        if working == dtype {
            return Ok(Term(
                self.push(Node::Apply(op, operands.iter().map(|term| term.0).collect()), result),
            ));
        }
        let widened: SmallVec<[_; 3]> = operands.iter().map(|&term| self.convert(term, working)).collect();
        let wide = self.apply(op, &widened)?;
        Ok(self.convert(wide, result))
    }

    /// Adds an output, after those that it has.
    ///
    /// # Errors
    /// If `term` is not of this formula.
    pub fn output(&mut self, term: Term) -> Result<()> {
        self.dtype(term).map(|_| self.outputs.push(term.0))
    }

    /// About how many cycles 16 elements take.
    pub fn cost(&self) -> usize {
        let cycles = |(node, dtype): (&Node, &DType)| match node {
            Node::Constant(_) => 0,
            Node::Input(_) => dtype.size().div_ceil(2),
            Node::Apply(op, _) => cycles(*op, *dtype) * dtype.size().div_ceil(4),
        };
        self.nodes.iter().zip(&self.types).map(cycles).sum::<usize>() + 2 * self.outputs.len()
    }

    fn dtype(&self, term: Term) -> Result<DType> {
        self.types.get(term.0).copied().ok_or_else(|| Error::operands("map", "a term is of another formula"))
    }

    fn convert(&mut self, term: Term, to: DType) -> Term {
        match self.nodes[term.0] {
            _ if self.types[term.0] == to => term,
            Node::Constant(value) => self.constant(value.convert(to)),
            _ => Term(self.push(Node::Apply(Op::Convert(to), [term.0].into_iter().collect()), to)),
        }
    }

    fn push(&mut self, node: Node, dtype: DType) -> usize {
        self.nodes.push(node);
        self.types.push(dtype);
        self.nodes.len() - 1
    }

    pub(super) fn operands(&self, node: usize) -> &[usize] {
        match &self.nodes[node] {
            Node::Apply(_, operands) => operands,
            _ => &[],
        }
    }
}

/// About how many cycles `op` takes for 64 bytes of results of type `dtype`.
pub fn cycles(op: Op, dtype: DType) -> usize {
    use Op::*;
    match op {
        Div | Rem if dtype.is_integer() => 100,
        Div | StrongDiv | Rem | Sqrt | Exp | Exp2 | Rsqrt | Expm1 => 6,
        Log | Log1p | Sin | Cos | Tanh | Sigmoid | Erf | Ndtr | Gaussian | CountOnes | LeadingZeros
        | TrailingZeros => 12,
        Pow | Threefry => 40,
        Cbrt | Log2 | Log10 | Tan | Asin | Acos | Atan | Atan2 | Sinh | Cosh | Asinh | Acosh | Atanh
        | Erfc | ErfInv | Lgamma | Digamma | BesselI0e | BesselI1e => 80,
        _ => 1,
    }
}
