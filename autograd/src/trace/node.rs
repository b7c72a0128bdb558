//! The tape: each tracked tensor owns the equation that made it.

use abaca_program::derivative::Split;
use abaca_program::{List, Primitive, Type};
use smallvec::SmallVec;
use triomphe::{Arc, UniqueArc};

use super::any::Base;
use super::{AnyTensor, Level, Role, record};
use crate::{Array, Value};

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
    pub split: Option<std::sync::Arc<Split>>,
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

    /// The node of an equation, keeping the operands that `is_read` names. It is filled where it stays, since it is large.
    #[inline(always)]
    pub fn new<'a>(
        level: Level,
        primitive: Primitive,
        operands: impl Iterator<Item = &'a AnyTensor>,
        is_read: impl Fn(usize) -> bool,
    ) -> UniqueArc<Self> {
        let keeps_all = record::is_any_open();
        let mut node = UniqueArc::new(Self {
            level,
            born: if keeps_all { Level::open() } else { Level::default() },
            primitive: Some(primitive),
            split: None,
            inputs: SmallVec::new(),
            kept: Vec::new(),
        });
        for (position, operand) in operands.enumerate() {
            match operand.track_at(level) {
                Some(track) => node.inputs.push(Input::Tracked(track.clone())),
                None => node.inputs.push(Input::Constant(operand.ty())),
            }
            if keeps_all || is_read(position) {
                node.keep(position, operand);
            }
        }
        node
    }

    #[inline]
    pub fn keep_array(&mut self, position: usize, array: &Array) {
        if self.kept.is_empty() {
            self.kept = Vec::with_capacity(2);
        }
        self.kept.extend(std::iter::once_with(|| (position, array.clone().into())));
    }

    #[inline]
    pub fn keep(&mut self, position: usize, value: &AnyTensor) {
        if let Base::Data(Value::Array(array)) = &value.base
            && value.tracks.first().is_none_or(|track| track.node.level >= self.level)
        {
            return self.keep_array(position, array);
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

    /// Lets go of its sources. Those that nothing else holds are listed.
    #[inline]
    fn release(&mut self, orphans: &mut Vec<UniqueArc<Self>>) {
        while let Some(input) = self.inputs.pop() {
            if let Input::Tracked(track) = input
                && let Some(orphan) = Arc::into_unique(track.node)
            {
                orphans.push(orphan);
            }
        }
    }
}

impl Drop for Node {
    // The default would recurse once for each equation of the tape.
    #[inline]
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.release(&mut orphans);
        while let Some(mut node) = orphans.pop() {
            node.release(&mut orphans);
        }
    }
}
