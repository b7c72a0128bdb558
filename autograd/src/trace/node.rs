//! The tape: each tracked tensor owns the equation that made it.

use std::sync::Arc;

use abaca_program::derivative::Split;
use abaca_program::{List, Primitive, Type};
use smallvec::SmallVec;

use super::{AnyTensor, Level, Role, record};

/// One result of a node.
#[derive(Clone)]
pub(super) struct Track {
    pub node: Arc<Node>,
    pub result: u32,
}

/// An equation on a tape, or a leaf, which has one constant input and no primitive.
pub(super) struct Node {
    pub level: Level,
    /// When it was made, if a recording was open then. It keeps all its operands, for that to absorb it.
    pub born: Level,
    pub primitive: Option<Primitive>,
    pub split: Option<Arc<Split>>,
    pub inputs: SmallVec<[Input; 2]>,
    /// The values that its derivative reads, by their positions among its operands and results.
    pub kept: Vec<(usize, AnyTensor)>,
}

pub(super) enum Input {
    Tracked(Track),
    Constant(Type),
}

impl Node {
    pub fn leaf(level: Level, ty: Type) -> Self {
        Self {
            level,
            born: Level::default(),
            primitive: None,
            split: None,
            inputs: smallvec::smallvec![Input::Constant(ty)],
            kept: Vec::new(),
        }
    }

    /// The node of an equation, keeping the operands that `is_read` names.
    #[inline]
    pub fn new<'a>(
        level: Level,
        primitive: Primitive,
        operands: impl Iterator<Item = &'a AnyTensor>,
        is_read: impl Fn(usize) -> bool,
    ) -> Self {
        let keeps_all = record::is_any_open();
        let mut node = Self {
            level,
            born: if keeps_all { Level::open() } else { Level::default() },
            primitive: Some(primitive),
            split: None,
            inputs: SmallVec::new(),
            kept: Vec::new(),
        };
        for (position, operand) in operands.enumerate() {
            node.inputs.push(
                operand
                    .track_at(level)
                    .map_or_else(|| Input::Constant(operand.ty()), |track| Input::Tracked(track.clone())),
            );
            if keeps_all || is_read(position) {
                node.keep(position, operand);
            }
        }
        node
    }

    #[inline]
    pub fn keep(&mut self, position: usize, value: &AnyTensor) {
        if self.kept.is_empty() {
            self.kept.reserve_exact(2);
        }
        let mut tracks = SmallVec::new();
        for track in value.tracks.iter().take_while(|track| track.node.level < self.level) {
            tracks.push(track.clone());
        }
        self.kept.push((position, AnyTensor { base: value.base.clone(), tracks, role: Role::Trained }));
    }

    /// The primitive and its operands as they were given, if it has kept them all.
    pub fn equation(&self) -> Option<(Primitive, List<AnyTensor>)> {
        let primitive = self.primitive.clone().filter(|_| self.born != Level::default())?;
        let operand = |(input, (_, kept)): (&Input, &(usize, AnyTensor))| {
            let mut operand = kept.clone();
            if let Input::Tracked(track) = input {
                operand.tracks.push(track.clone());
            }
            operand
        };
        Some((primitive, self.inputs.iter().zip(&self.kept).map(operand).collect()))
    }

    pub fn sources(&self) -> impl DoubleEndedIterator<Item = &Track> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Tracked(track) => Some(track),
            Input::Constant(_) => None,
        })
    }

    fn release(&mut self, orphans: &mut SmallVec<[Arc<Self>; 4]>) {
        while let Some(input) = self.inputs.pop() {
            if let Input::Tracked(track) = input {
                orphans.push(track.node);
            }
        }
    }
}

impl Drop for Node {
    // The default would recurse once for each equation of the tape.
    #[inline]
    fn drop(&mut self) {
        let mut orphans = SmallVec::new();
        self.release(&mut orphans);
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                node.release(&mut orphans);
            }
        }
    }
}
