//! The compiler's form of a program: one graph, with calls inlined and views folded into their readers.

use std::sync::Arc;

use abaca_kernels::machine::Assemble;
use abaca_kernels::{Operand, Reduction};
use abaca_program::{ConvAxis, Primitive};
use abaca_scalar::lanes::MAX_LANES;
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Bounds, Layout, MatrixOp, Shape};
use smallvec::SmallVec;

use crate::Array;

/// An index into [`Graph::nodes`]. A node comes after those that it reads.
pub type NodeId = usize;
/// The program's top level, which is 0, a loop's body or a branch's arm. Inner scopes have greater numbers.
pub type ScopeId = usize;

/// Some elements of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub node: NodeId,
    pub layout: Layout,
}

/// An array. Its elements are row-major: one that is better stored otherwise is a node with its
/// axes in that order, under a transposing view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    pub operands: SmallVec<[View; 2]>,
    pub dtype: DType,
    pub shape: Shape,
    pub scope: ScopeId,
}

/// What a node computes. Axes are counted from the last, so they hold when the first are cut into blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The program's argument of this number.
    Argument(usize),
    Literal(Scalar),
    /// An index into [`Graph::constants`].
    Constant(usize),
    /// A loop's carry or row, by its number among the carries and then the rows.
    Parameter(usize),
    /// An index into [`Graph::controls`].
    Control(usize),
    /// A result of a control, by number.
    Result(NodeId, usize),

    Copy,
    /// Operands have the node's shape.
    Map(Op),
    /// Reduces this many last axes.
    Reduce(Reduction, usize),
    /// Along the axis that has this many after it.
    Cumulative(Monoid, usize),
    Sort(usize),
    Argsort(usize),
    /// An operand may be of a narrower type, and a third has the factors of the second.
    Dot {
        inner: usize,
        columns: usize,
    },
    /// A convolution whose node stores the result's axes in this order.
    Depthwise(Arc<[ConvAxis]>, Arc<[usize]>),
    Matrix(MatrixOp),
    /// This many axes follow the indexed ones.
    Gather(Bounds, usize),
    Scatter(Bounds, usize, Option<Monoid>),
    /// A scatter of a table's rows, with the bounds of their gather and its own. The operands are the target, the table, the
    /// scatter's indices and the gather's.
    GatherScatter([Bounds; 2], Option<Monoid>),
    /// Copies each operand to its part of the node, in order.
    Assemble(Arc<[Layout]>),
}

/// An equation with several results, or with scopes of its own.
#[derive(Debug)]
pub struct Control {
    pub flow: Flow,
    /// A loop's first carries and then where its rows start, a branch's index, or the host's operands.
    pub operands: Vec<View>,
    pub results: Vec<NodeId>,
    /// Each inner scope, with its own distinct node for each result.
    pub bodies: Vec<(ScopeId, Vec<NodeId>)>,
}

#[derive(Debug)]
pub enum Flow {
    /// The first `carries` results are carried and the others stacked. With no `trips`, the last carry
    /// says whether to go on.
    Loop {
        parameters: Vec<NodeId>,
        carries: usize,
        trips: Option<usize>,
        reverse: bool,
    },
    Branch,
    /// An operation on stacks, with its frame's index in [`Graph::layouts`]; attention; or a user's kernel.
    Host(Primitive, u32),
}

#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub controls: Vec<Control>,
    /// Each is contiguous.
    pub constants: Vec<Array>,
    pub folded: super::folded::Folded,
    /// For each scope after the first, the node of its control.
    pub owners: Vec<NodeId>,
    /// The types of each kind of frame.
    pub layouts: Vec<Arc<[abaca_program::Type]>>,
    /// The nodes that stand for stacks: each is the `u64` of a frame on the run's tape.
    pub stacks: rustc_hash::FxHashSet<NodeId>,
    /// The nodes that the program returns.
    pub outputs: Vec<NodeId>,
}

impl Node {
    pub fn bytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.size())
    }

    pub fn is_elementwise(&self) -> bool {
        matches!(self.kind, Kind::Copy | Kind::Map(_))
    }

    /// Whether an operand is read about as quickly from a box of a larger array.
    pub fn takes_any_layout(&self, operand: usize) -> bool {
        matches!(self.kind, Kind::Copy | Kind::Map(_) | Kind::Reduce(..) | Kind::Assemble(_))
            || matches!(self.kind, Kind::Dot { .. }) && operand == 0
    }

    /// Whether its elements are there before its scope starts.
    pub fn is_given(&self) -> bool {
        matches!(self.kind, Kind::Argument(_) | Kind::Literal(_) | Kind::Constant(_) | Kind::Parameter(..))
    }
}

impl Graph {
    /// All of a node, in its own shape.
    pub fn whole(&self, node: NodeId) -> View {
        View { node, layout: Layout::contiguous(self.nodes[node].shape.clone()) }
    }

    /// Whether a view is all of its node's elements, in order.
    pub fn is_whole(&self, view: &View) -> bool {
        view.layout.shape().count() == self.nodes[view.node].shape.count() && view.layout.is_contiguous()
    }

    /// The pieces of an assembly that the map that computes them could write there: the largest, and any of its shape.
    pub fn computed_pieces<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a View, &'a Layout)> {
        let parts = match &node.kind {
            Kind::Assemble(parts) if parts.len() > 1 => &parts[..],
            _ => &[],
        };
        let pieces = node.operands.iter().zip(parts).filter(move |(view, part)| {
            let (source, row) = (&self.nodes[view.node], part.loops().inner());
            source.is_elementwise()
                && source.scope == node.scope
                && self.is_whole(view)
                && row.strides == [1]
                && row.extent >= MAX_LANES
        });
        let largest = pieces.clone().map(|(_, part)| part.shape()).max_by_key(|shape| shape.count());
        let largest = largest.filter(|_| Assemble::are_apart(parts.iter()));
        pieces.filter(move |(_, part)| Some(part.shape()) == largest)
    }

    pub fn dtype(&self, view: &View) -> DType {
        self.nodes[view.node].dtype
    }

    pub fn operand(&self, view: &View) -> Operand {
        Operand { dtype: self.dtype(view), layout: view.layout.clone() }
    }

    pub fn literal(&self, view: &View) -> Option<Scalar> {
        if let Kind::Literal(value) = self.nodes[view.node].kind { Some(value) } else { None }
    }

    pub fn constant_bytes(&self, index: usize) -> &[u8] {
        self.constants[index].contiguous_bytes().ok().flatten().expect("a constant is dense and contiguous")
    }

    /// The control of a node whose kind is `Control`.
    pub fn control(&self, node: NodeId) -> &Control {
        let Kind::Control(index) = self.nodes[node].kind else { unreachable!("only controls have results") };
        &self.controls[index]
    }

    /// The node whose step computes `node`.
    pub fn maker(&self, node: NodeId) -> NodeId {
        if let Kind::Result(control, _) = self.nodes[node].kind { control } else { node }
    }
}
