//! The machine code of a fused map: straight-line code for a few vectors, in two loops.
//!
//! For `y = exp(x * w[row])` on rows of 100 `f32`, in AVX2, a trip of the inner loop does 32 elements. Its four vectors
//! advance a step at a time, so that none waits for its own last step. A tail then does the last 4, and `w` is loaded
//! once for each row. Where 8-byte types meet 4-byte ones, each of their values is two vectors.

use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::List;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::executable::Executable;
use super::frame::Exit;
use super::ir::{Class, Control, Flow, Kind, Machine, Reg};
use super::isa::{Basic, Integer};
use super::memory::Address;
use super::narrow::{held, lane_bits};
use super::{Assembled, Target};

/// A step of what a map computes for one element. Its operands are earlier nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The element of the operand with this number.
    Input(usize),
    /// A number.
    Constant(Scalar),
    /// An operation.
    Apply(Op, List<usize, 3>),
}

/// For each operand, the offset in elements of each lane of one vector. An output's are consecutive.
pub type Vector = Vec<List<isize, 16>>;

/// What a map computes, and where.
pub struct Map<'a> {
    /// Every node.
    pub nodes: &'a [Node],
    /// The type of each.
    pub types: &'a [DType],
    /// The nodes in the order in which they are computed. An input is read at its first use.
    pub order: &'a [usize],
    /// The node of each output. They are the last operands, and are written as soon as they are computed.
    pub outputs: &'a [usize],
    /// The nodes to check for NaN, if strong zeros are computed as IEEE has it.
    pub checks: Option<&'a [bool]>,
    /// Inputs that are not read, each with how many bytes ahead it is prefetched.
    pub prefetches: &'a [(usize, usize)],
    /// Each operand's type, and its strides in elements for a trip of the outer and of the inner loop.
    pub operands: &'a [(DType, [isize; 2])],
    /// Whether there can be several rows.
    pub has_rows: bool,
    /// The vectors of an inner trip, and those of the tail, from where the trips end.
    pub vectors: [&'a [Vector]; 2],
    /// How many vectors advance together.
    pub copies: usize,
}

/// A map that is ready to run.
#[derive(Debug)]
pub struct MapCode {
    code: Assembled<Executable>,
    operands: usize,
}

impl Map<'_> {
    /// An input's lanes may be this many elements apart, as those of one entry of 3 by 3 matrices are.
    pub const SPREAD: usize = 9;

    /// How many lanes a vector of a map of these types has.
    pub fn lanes(target: Target, types: &[DType]) -> usize {
        let sizes = types.iter().filter(|&&dtype| dtype != DType::Bool).map(|&dtype| held(dtype).size());
        target.vector_bytes() / sizes.min().unwrap_or(4)
    }

    /// The bytes of its machine code for any instruction set, to be read. There are none if an operation has no vector
    /// code, or an operand's lanes are too far apart.
    pub fn machine_code(&self, target: Target) -> Option<Vec<u8>> {
        self.assemble(target).map(|code| code.bytes)
    }

    /// Its code for the active instruction set, if there is any and the system allows it.
    pub fn compile(&self) -> Option<MapCode> {
        let name = || {
            let ops = self
                .nodes
                .iter()
                .filter_map(|node| if let Node::Apply(op, _) = node { Some(op.name()) } else { None });
            format!("map({})", ops.collect::<Vec<_>>().join(" "))
        };
        Some(MapCode { code: self.assemble(Target::active()?)?.load(name)?, operands: self.operands.len() })
    }

    fn assemble(&self, target: Target) -> Option<Assembled<Vec<u8>>> {
        let (machine, words) = (Machine::new(target.isa()), self.operands.len());
        let narrowest = (target.vector_bytes() / Self::lanes(target, self.types)) as u8;
        let mut writer = Writer { map: self, machine, narrowest, counters: [None; 2] };
        let row = |writer: &mut Writer<'_>| {
            for (part, vectors) in
                self.vectors.into_iter().enumerate().filter(|(_, vectors)| !vectors.is_empty())
            {
                let body = |writer: &mut Writer<'_>| {
                    vectors.chunks(self.copies).try_for_each(|batch| writer.batch(batch))
                };
                match part {
                    0 => writer.repeat(words + 1, Some(1), body)?,
                    _ if self.vectors[0].is_empty() => body(writer)?,
                    _ => writer.repeat(words + 2, None, body)?,
                }
            }
            Some(())
        };
        if self.has_rows { writer.repeat(words, Some(0), row) } else { row(&mut writer) }?;
        let list = writer.machine.take_list();
        Assembled::new(&writer.machine, &list, words + 3)
    }
}

impl MapCode {
    /// Runs some rows, each of some trips and perhaps the tail. It gives up if a check meets a NaN, and says whether it
    /// finished.
    ///
    /// # Safety
    /// `start` gives each operand's address for the first row and trip. The elements of those vectors are readable, and
    /// the outputs' are writable and used by nothing else.
    #[inline]
    pub unsafe fn run(
        &self,
        start: impl Fn(usize) -> *mut u8,
        rows: usize,
        trips: usize,
        has_tail: bool,
    ) -> bool {
        // SAFETY: `compile` wrote code for the active target, whose words are the starts and then these three counts.
        unsafe {
            self.code.with_frame(|header, run| {
                let words = header.add(1).cast::<*mut u8>();
                (0..self.operands).for_each(|operand| words.add(operand).write(start(operand)));
                words.add(self.operands).cast::<[usize; 3]>().write([rows, trips, has_tail.into()]);
                run() == Exit::Done as u64
            })
        }
    }
}

/// The lanes of one node in one vector of the map: one register, or two if they are wider than the narrowest type.
#[derive(Clone)]
struct Value {
    parts: SmallVec<[Reg; 2]>,
    width: u8,
}

struct Writer<'a> {
    map: &'a Map<'a>,
    machine: Machine,
    narrowest: u8,
    /// The row and the trip.
    counters: [Option<Reg>; 2],
}

impl Writer<'_> {
    /// A loop whose trips are the word of this number.
    fn repeat(
        &mut self,
        word: usize,
        counter: Option<usize>,
        body: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let first = self.machine.fixed(Kind::Number(0), &[], Class::General);
        self.machine.open_scope(true);
        let (phi, number) = (self.machine.fixed(Kind::Phi, &[], Class::General), self.machine.controls.len());
        self.machine.controls.push(Control { flow: Flow::Given(word), phis: vec![phi] });
        counter.into_iter().for_each(|counter| self.counters[counter] = Some(phi));
        body(self)?;
        let next = self.machine.fixed(Kind::Integer(Integer::Add, Some(1)), &[phi], Class::General);
        self.machine.fixed(Kind::End(number, 0), &[next], Class::Effect);
        let list = self.machine.close_scope();
        self.machine.place_control(number, &[first], list);
        Some(())
    }

    /// Operands that move alike share an index.
    fn address(&mut self, operand: usize, offset: isize) -> Address {
        let ((dtype, strides), machine) = (self.map.operands[operand], &mut self.machine);
        let size = dtype.size() as i64;
        let moves = self.counters.into_iter().zip(strides).filter(|&(_, stride)| stride != 0);
        let terms: SmallVec<[_; 2]> = moves
            .filter_map(|(counter, stride)| {
                Some(machine.integer_with(Integer::Mul, counter?, stride as i64 * size))
            })
            .collect();
        let index =
            terms.into_iter().reduce(|row, trip| machine.pure(Kind::Sum(0), &[row, trip], Class::General));
        let start = machine.pure(Kind::Word(operand), &[], Class::General);
        machine.address(start, index.map(|index| (index, 1)), offset as i64 * size)
    }

    /// How many lanes each register of a value has.
    fn parts(&self, lanes: usize, width: u8) -> impl Iterator<Item = usize> + use<> {
        let most = self.machine.isa.vector_bytes() / usize::from(width);
        (0..lanes).step_by(most).map(move |first| most.min(lanes - first))
    }

    fn batch(&mut self, vectors: &[Vector]) -> Option<()> {
        let (map, mut values) = (self.map, vec![FxHashMap::<usize, Value>::default(); vectors.len()]);
        let first_output = map.operands.len() - map.outputs.len();
        for &(operand, ahead) in map.prefetches {
            let lines = vectors
                .iter()
                .map(|vector| vector[operand][0] * map.operands[operand].0.size() as isize / 64);
            for line in lines.collect::<SmallVec<[_; 4]>>().chunk_by(isize::eq) {
                let offset = (line[0] * 64 + ahead as isize) / map.operands[operand].0.size() as isize;
                let address = self.address(operand, offset);
                self.machine.prefetch(address);
            }
        }
        let leaves = map.outputs.iter().copied().filter(|&node| !matches!(map.nodes[node], Node::Apply(..)));
        let computed = map.order.iter().copied().filter(|&node| matches!(map.nodes[node], Node::Apply(..)));
        let mut done = SmallVec::<[usize; 2]>::new();
        for node in computed.chain(leaves) {
            if done.contains(&node) {
                continue;
            }
            let mut starts = SmallVec::<[usize; 4]>::new();
            for (vector, values) in vectors.iter().zip(&mut values) {
                starts.push(self.machine.listed());
                let value = self.value(node, vector, values)?;
                for output in (0..map.outputs.len()).filter(|&output| map.outputs[output] == node) {
                    self.store(first_output + output, vector, &value);
                }
            }
            self.machine.interleave(&starts);
            done.extend(map.outputs.contains(&node).then_some(node));
        }
        Some(())
    }

    fn store(&mut self, operand: usize, vector: &Vector, value: &Value) {
        let (mut offset, dtype) = (vector[operand][0], self.map.operands[operand].0);
        for (lanes, &part) in self.parts(vector[operand].len(), value.width).zip(&value.parts) {
            let address = self.address(operand, offset);
            self.machine.lanes(lanes, value.width).store(address, dtype, part);
            offset += lanes as isize;
        }
    }

    fn value(&mut self, node: usize, vector: &Vector, values: &mut FxHashMap<usize, Value>) -> Option<Value> {
        if let Some(known) = values.get(&node) {
            return Some(known.clone());
        }
        let (dtype, lanes) = (self.map.types[node], vector[0].len());
        let width = if dtype == DType::Bool { self.narrowest } else { held(dtype).size() as u8 };
        let mut value = match self.map.nodes[node] {
            Node::Input(operand) => {
                let parts = vector[operand].chunks(self.machine.isa.vector_bytes() / usize::from(width));
                Value {
                    parts: parts.map(|offsets| self.load(operand, offsets, width)).collect::<Option<_>>()?,
                    width,
                }
            }
            Node::Constant(number) => Value {
                parts: self
                    .parts(lanes, width)
                    .map(|_| self.machine.splat(lane_bits(number), width))
                    .collect(),
                width,
            },
            Node::Apply(op, ref operands) => {
                let operands = operands
                    .iter()
                    .map(|&operand| Some((self.map.types[operand], self.value(operand, vector, values)?)));
                let operands = operands.collect::<Option<SmallVec<[_; 3]>>>()?;
                self.apply(node, op, &operands, lanes)?
            }
        };
        if dtype == DType::Bool && !matches!(self.map.nodes[node], Node::Apply(..)) {
            value.parts[0] = self.machine.lanes(lanes, width).positives(value.parts[0]);
        }
        values.insert(node, value.clone());
        Some(value)
    }

    fn load(&mut self, operand: usize, offsets: &[isize], width: u8) -> Option<Reg> {
        let (low, high) = (*offsets.iter().min()?, *offsets.iter().max()?);
        let (dtype, span) = (self.map.operands[operand].0, high.abs_diff(low) + 1);
        let most = self.machine.isa.vector_bytes() / usize::from(width);
        // Only an input that is read in step with the output can be overwritten.
        let address = Address { is_constant: span != offsets.len(), ..self.address(operand, low) };
        if span == 1 {
            return Some(self.machine.lanes(offsets.len(), width).load_repeated(address, dtype));
        }
        (span <= Map::SPREAD * 16).then_some(())?;
        // Lanes that are far apart come from several loads, of which the last steps back to end with them.
        let (mut loads, len) = (SmallVec::<[(usize, Reg); 4]>::new(), span.min(most));
        let pick = |offset: &isize| {
            let first = (offset.abs_diff(low) / most * most).min(span - len);
            let known = loads.iter().position(|load| load.0 == first).unwrap_or(loads.len());
            if known == loads.len() {
                loads.push((
                    first,
                    self.machine.lanes(len, width).load(address.plus(first * dtype.size()), dtype),
                ));
            }
            (loads[known].1, offset.abs_diff(low) - first)
        };
        let picks: SmallVec<[_; 16]> = offsets.iter().map(pick).collect();
        Some(self.machine.picked(picks.into_iter(), width))
    }

    fn apply(&mut self, node: usize, op: Op, operands: &[(DType, Value)], lanes: usize) -> Option<Value> {
        let (result, (dtype, last)) = (self.map.types[node], &operands[operands.len() - 1]);
        let op = op.ieee().filter(|_| self.map.checks.is_some()).unwrap_or(op);
        let narrow = if result == DType::Bool { last.width } else { held(result).size() as u8 };
        let width = if *dtype == DType::Bool { narrow } else { narrow.max(last.width) };
        let operands: SmallVec<[_; 3]> =
            operands.iter().map(|(dtype, value)| self.resized(*dtype, value, width, lanes)).collect();
        let mut parts = SmallVec::new();
        for (part, lanes) in self.parts(lanes, width).enumerate() {
            let operands: SmallVec<[_; 3]> = operands.iter().map(|parts| parts[part]).collect();
            let mut lanes = self.machine.lanes(lanes, width);
            parts.push(lanes.inline(op, *dtype, &operands)?);
            if self.map.checks.is_some_and(|checks| checks[node]) {
                lanes.check_nan(parts[part], lanes.form.all());
            }
        }
        if narrow < width && parts.len() > 1 {
            parts = smallvec![self.machine.lanes(lanes, narrow).basic(Basic::Join, &parts)];
        }
        Some(Value { parts, width: narrow })
    }

    /// The registers of a value for an operation of this width. Numbers are only cut in two, and masks change width.
    fn resized(&mut self, dtype: DType, value: &Value, width: u8, lanes: usize) -> SmallVec<[Reg; 2]> {
        if value.width == width {
            return value.parts.clone();
        }
        let (has_own, half) =
            (dtype == DType::Bool && self.machine.isa.has_masks(), self.machine.isa.vector_bytes() / 2);
        let (from, to) = if width == 8 { (DType::I32, DType::I64) } else { (DType::I64, DType::I32) };
        let mut parts = value.parts.clone();
        if width == 8 && lanes * 4 > half {
            let skip = if has_own { Basic::MaskSkip } else { Basic::Skip(half as u8) };
            parts.push(self.machine.lanes(lanes, 4).basic(skip, &[parts[0]]));
        }
        if dtype == DType::Bool && !has_own {
            for (part, lanes) in parts.iter_mut().zip(self.parts(lanes, 8)) {
                *part = self.machine.lanes(lanes, 8).apply(Op::Convert(to), from, &[*part]);
            }
        }
        if width == 4 && parts.len() > 1 {
            let join = if has_own { Basic::MaskJoin } else { Basic::Join };
            parts = smallvec![self.machine.lanes(lanes, 4).basic(join, &parts)];
        }
        parts
    }
}
