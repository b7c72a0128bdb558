//! Functions: structured SSA over scalars, with loads and stores at affine addresses.

use abaca_scalar::{DType, Op, Scalar};
use smallvec::SmallVec;

/// An instruction of one function, and the scalar that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A number that is known to lie in `0..extent`: a loop's counter, or an index that was clamped or checked.
/// Addresses are made of these alone, which is what keeps every access in bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position(pub(crate) Value);

/// What an index outside `0..extent` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outside {
    /// It is moved to the nearest position.
    Clamps,
    /// It stops the function.
    Fails,
    /// A negative one counts from the end, and one that is still outside stops the function.
    WrapsOrFails,
}

impl Outside {
    /// The position of an integer or a `bool` in `0..extent`, which is not empty.
    ///
    /// # Errors
    /// If it has none.
    pub fn position(self, index: Scalar, extent: usize) -> crate::Result<usize> {
        let index: i128 =
            if index.dtype().is_signed() { index.to::<i64>().into() } else { index.word().into() };
        let moved = match self {
            Self::Clamps => index.clamp(0, extent as i128 - 1),
            Self::WrapsOrFails if index < 0 => index + extent as i128,
            _ => index,
        };
        usize::try_from(moved)
            .ok()
            .filter(|&position| position < extent)
            .ok_or(crate::Error::Index { index, extent })
    }
}

/// Whose memory a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The caller's, to read.
    Input,
    /// The caller's, to write before it is read.
    Output,
    /// The caller's, to read and overwrite.
    Updated,
    /// The function's own, for one run.
    Scratch,
    /// A frame of the [`Tape`](crate::Tape).
    Frame,
}

/// A byte in a buffer: a constant offset, and some positions each times a stride.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) base: Base,
    pub(crate) offset: isize,
}

/// The part of an address that neighbouring accesses share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Base {
    pub buffer: usize,
    pub terms: SmallVec<[(Value, isize); 2]>,
}

impl Address {
    /// The address this many bytes on.
    #[must_use]
    pub fn plus(&self, bytes: isize) -> Self {
        Self { base: self.base.clone(), offset: self.offset.saturating_add(bytes) }
    }

    /// The address `position * stride` bytes on.
    #[must_use]
    pub fn stepped(&self, position: Position, stride: isize) -> Self {
        let mut address = self.clone();
        address.base.terms.extend((stride != 0).then_some((position.0, stride)));
        address
    }
}

/// An address whose base is an index into [`Function::bases`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub base: u32,
    pub offset: isize,
}

/// An index into [`Function::blocks`]. The function's own is 0.
pub(crate) type BlockId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Constant(Scalar),
    Apply(Op),
    Load(Place),
    Store(Place),
    Position {
        extent: usize,
        outside: Outside,
    },
    /// The number of a loop's trip.
    Counter {
        extent: usize,
    },
    /// A loop's carry or a branch's result, which its control sets.
    Phi,
    /// Takes a frame of this many bytes from the tape, and gives where it is.
    Allocate(usize),
    /// The `u64` that stands for a frame that was just allocated.
    Handle,
    /// Where the frame of a handle is, or as many zeros if it has none of this size.
    Open(usize),
    /// An index into [`Function::controls`]. A loop's operands are its first carries, and a branch's is a position.
    Control(usize),
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub(crate) kind: Kind,
    pub operands: SmallVec<[Value; 4]>,
    pub dtype: DType,
    pub block: u32,
    /// Instructions of one group may share a vector, in the order of their ranks.
    pub group: u32,
    pub rank: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Control {
    pub flow: Flow,
    /// A loop's carries, which keep their last values after it, or a branch's results.
    pub phis: Vec<Value>,
    /// The loop's body or each arm, with the value that it gives each phi.
    pub bodies: Vec<(BlockId, Vec<Value>)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Flow {
    /// With no counter it runs while its last carry holds. With `frees`, each trip gives back its frames.
    Loop {
        counter: Option<(Value, usize)>,
        frees: bool,
    },
    Branch,
}

/// A procedure over buffers, whose every access is in bounds. A [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub(crate) instructions: Vec<Instruction>,
    /// Each block's instructions in order. Constants, counters and phis are in none.
    pub(crate) blocks: Vec<Vec<Value>>,
    pub(crate) controls: Vec<Control>,
    /// Each buffer, with its size in bytes.
    pub(crate) buffers: Vec<(Storage, usize)>,
    /// Each base, with the least and the greatest that its terms add up to.
    pub(crate) bases: Vec<(Base, [isize; 2])>,
}

impl std::ops::Index<Value> for Function {
    type Output = Instruction;

    #[inline]
    fn index(&self, value: Value) -> &Instruction {
        &self.instructions[value.index()]
    }
}

impl Function {
    /// The buffers that the caller passes, in order, each with its size in bytes.
    pub fn parameters(&self) -> impl Iterator<Item = (Storage, usize)> {
        self.buffers
            .iter()
            .copied()
            .filter(|(storage, _)| !matches!(storage, Storage::Scratch | Storage::Frame))
    }

    /// The number of instructions.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    pub(crate) fn base(&self, place: Place) -> &Base {
        &self.bases[place.base as usize].0
    }

    pub(crate) fn storage(&self, place: Place) -> Storage {
        self.buffers[self.base(place).buffer].0
    }

    /// Whether this many bytes from a place are in its buffer, whatever its positions are.
    pub(crate) fn is_in_bounds(&self, place: Place, bytes: usize) -> bool {
        let (base, [least, greatest]) = &self.bases[place.base as usize];
        let (start, end) = (place.offset as i128 + *least as i128, place.offset as i128 + *greatest as i128);
        start >= 0 && end + bytes as i128 <= self.buffers[base.buffer].1 as i128
    }

    /// The place that a value is loaded from, if nothing can write there.
    pub(crate) fn constant_load(&self, value: Value) -> Option<Place> {
        match self[value].kind {
            Kind::Load(place) if self.storage(place) == Storage::Input => Some(place),
            _ => None,
        }
    }

    /// An instruction's operands and the positions in its address.
    pub(crate) fn reads(&self, value: Value) -> impl Iterator<Item = Value> {
        let terms = match self[value].kind {
            Kind::Load(place) | Kind::Store(place) => &self.base(place).terms[..],
            _ => &[],
        };
        self[value].operands.iter().copied().chain(terms.iter().map(|term| term.0))
    }

    /// Drops the instructions, carries and results that no store, check or loop's condition depends on.
    pub(crate) fn prune(&mut self) {
        let mut sources = vec![SmallVec::<[Value; 2]>::new(); self.instructions.len()];
        let mut pending = Vec::new();
        for &value in self.blocks.iter().flatten() {
            match self[value].kind {
                Kind::Store(_) | Kind::Position { outside: Outside::Fails | Outside::WrapsOrFails, .. } => {
                    pending.push(value);
                }
                Kind::Control(index) => {
                    let Control { flow, phis, bodies } = &self.controls[index];
                    for (number, phi) in phis.iter().enumerate() {
                        sources[phi.index()].extend(bodies.iter().map(|(_, given)| given[number]));
                    }
                    if let Flow::Loop { counter, .. } = flow {
                        phis.iter()
                            .zip(&self[value].operands)
                            .for_each(|(phi, &first)| sources[phi.index()].push(first));
                        pending.extend(phis.last().filter(|_| counter.is_none()));
                    } else {
                        pending.extend(&self[value].operands);
                    }
                }
                _ => {}
            }
        }
        let mut is_live = vec![false; self.instructions.len()];
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_live[value.index()], true) {
                pending.extend(self.reads(value).chain(sources[value.index()].iter().copied()));
            }
        }
        let Self { instructions, blocks, controls, .. } = self;
        for block in blocks {
            block.retain(|value| {
                let Instruction { kind: Kind::Control(index), operands, .. } =
                    &mut instructions[value.index()]
                else {
                    return is_live[value.index()];
                };
                let Control { flow, phis, bodies } = &mut controls[*index];
                let kept = |values: &[Value]| -> Vec<Value> {
                    values
                        .iter()
                        .zip(&*phis)
                        .filter(|(_, phi)| is_live[phi.index()])
                        .map(|(&value, _)| value)
                        .collect()
                };
                if matches!(flow, Flow::Loop { .. }) {
                    *operands = kept(operands).into();
                }
                bodies.iter_mut().for_each(|(_, given)| *given = kept(given));
                *phis = kept(phis);
                true
            });
        }
    }
}
