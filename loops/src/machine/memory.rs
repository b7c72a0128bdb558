//! Addresses, and loads and stores of any number of lanes.

use abaca_scalar::{DType, Op};
use smallvec::SmallVec;

use super::ir::{Access, Class, Kind, Machine, Reading, Reg};
use super::isa::{Basic, Form, Integer};
use super::narrow::is_narrow;
use super::operations::Lanes;

/// A pointer, an index that is shifted left by some bits, and a displacement.
#[derive(Clone, Copy)]
pub struct Address {
    pub pointer: Reg,
    pub index: Option<(Reg, u8)>,
    pub displacement: i32,
    /// Whether nothing writes there, so that a load may be shared and leave its loop.
    pub is_constant: bool,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { displacement: self.displacement + bytes as i32, ..self }
    }
}

impl Machine {
    /// `pointer + index * stride + displacement`.
    pub fn address(&mut self, mut pointer: Reg, index: Option<(Reg, i64)>, displacement: i64) -> Address {
        // There is room for the pieces of a vector.
        let displacement = i32::try_from(displacement)
            .ok()
            .filter(|near| near.unsigned_abs() < 1 << 30)
            .unwrap_or_else(|| {
                pointer = self.integer_with(Integer::Add, pointer, displacement);
                0
            });
        let mut index = index.map(|(position, stride)| match stride {
            1 | 2 | 4 | 8 => (position, stride.ilog2() as u8),
            _ => (self.integer_with(Integer::Mul, position, stride), 0),
        });
        if let Some((index, shift)) = index.take_if(|_| !self.isa.has_indices()) {
            pointer = self.pure(Kind::Sum(shift), &[pointer, index], Class::General);
        }
        Address { pointer, index, displacement, is_constant: false }
    }

    fn access(address: Address, bytes: usize, reading: Reading) -> (Access, SmallVec<[Reg; 3]>) {
        let Address { pointer, index, displacement, .. } = address;
        let access = Access { bytes: bytes as u8, reading, shift: index.map(|index| index.1), displacement };
        (access, [pointer].into_iter().chain(index.map(|index| index.0)).collect())
    }

    fn read(&mut self, address: Address, bytes: usize, reading: Reading, form: Form) -> Reg {
        let (access, operands) = Self::access(address, bytes, reading);
        let add = if address.is_constant { Self::pure } else { Self::fixed };
        add(self, Kind::Load(access), &operands, self.isa.class(form.bytes()))
    }

    /// Loads an integer or a `bool` into a general register.
    pub fn load_integer(&mut self, address: Address, dtype: DType) -> Reg {
        let (access, operands) = Self::access(address, dtype.size(), Reading::Plain);
        let add = if address.is_constant { Self::pure } else { Self::fixed };
        let loaded = add(self, Kind::LoadInteger(access, dtype), &operands, Class::General);
        if dtype == DType::Bool { self.is_nonzero(loaded) } else { loaded }
    }

    /// Stores the first bytes of a register.
    pub fn store(&mut self, address: Address, bytes: usize, value: Reg) {
        let (access, mut operands) = Self::access(address, bytes, Reading::Plain);
        operands.insert(0, value);
        self.fixed(Kind::Store(access), &operands, Class::Effect);
    }

    pub fn prefetch(&mut self, address: Address) {
        let (access, operands) = Self::access(address, 0, Reading::Plain);
        self.fixed(Kind::Prefetch(access), &operands, Class::Effect);
    }

    /// A vector whose lane `i` is that lane of the `i`th register.
    pub fn picked(&mut self, picks: impl Iterator<Item = (Reg, usize)>, width: u8) -> Reg {
        let (mut words, per_lane) = ([None; 16], usize::from(width / 4));
        let sources = picks
            .flat_map(|(reg, lane)| (0..per_lane).map(move |word| (reg, (lane * per_lane + word) as u8)));
        words.iter_mut().zip(sources).for_each(|(word, source)| *word = Some(source));
        self.isa.shuffle(self, words)
    }
}

impl Lanes<'_> {
    /// Loads elements that lie side by side. A `bool` comes as an integer as wide as a lane.
    pub fn load(&mut self, address: Address, dtype: DType) -> Reg {
        let (form, lanes, size) = (self.form, usize::from(self.form.lanes), dtype.size());
        let reading = match dtype {
            DType::F16 => Reading::Halves,
            _ if size < 4 => Reading::Widened(size as u8, form.width),
            _ => Reading::Plain,
        };
        if lanes.is_power_of_two() || self.machine.isa.has_masks() {
            let loaded = self.machine.read(address, lanes * size, reading, form);
            return if is_narrow(dtype) { self.extended(dtype, loaded) } else { loaded };
        }
        // Two loads that overlap have all the lanes, and read nothing past them.
        let half = 1 << lanes.ilog2();
        let [low, high] =
            [0, lanes - half].map(|first| self.with_lanes(half).load(address.plus(first * size), dtype));
        let pick = |lane: usize| if lane < half { (low, lane) } else { (high, lane + half - lanes) };
        self.machine.picked((0..lanes).map(pick), form.width)
    }

    /// Loads one element into every lane.
    pub fn load_repeated(&mut self, address: Address, dtype: DType) -> Reg {
        if dtype.size() >= 4 && self.form.lanes > 1 {
            return self.machine.read(address, dtype.size(), Reading::Repeated, self.form);
        }
        let one = self.with_lanes(1).load(address, dtype);
        self.machine.picked((0..self.form.lanes).map(|_| (one, 0)), self.form.width)
    }

    /// Stores the lanes side by side. A `bool` is given as a mask.
    pub fn store(&mut self, address: Address, dtype: DType, mut value: Reg) {
        if dtype == DType::Bool {
            value = self.apply(Op::Convert(self.form.by_width(DType::I32, DType::I64)), dtype, &[value]);
        }
        if dtype.size() < 4 {
            value = self.packed(dtype, value);
        }
        // A masked store is slow on AMD's CPUs that lack mask registers, so there the bytes go in pieces.
        let (mut stored, bytes) = (0, usize::from(self.form.lanes) * dtype.size());
        while stored < bytes {
            let piece = if self.machine.isa.has_masks() { bytes } else { 1 << (bytes - stored).ilog2() };
            self.machine.store(address.plus(stored), piece, value);
            stored += piece;
            if stored < bytes {
                value = self.basic(Basic::Skip(piece as u8), &[value]);
            }
        }
    }
}
