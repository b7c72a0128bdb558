//! The instructions for each step and each loop.
//!
//! The code is `extern "sysv64" fn(starts: rdi, rows: rsi, pool: rdx, positions: rcx) -> failed`. An
//! element is at `rax + index + displacement`: `rax` holds its operand's start, and operands that move
//! alike share an index register.

use abaca_loops::x86::encode::{
    Class, Code, NO_INDEX, Opcode, Operand, R11, RAX, RCX, RDI, RDX, RSI, RSP, Register, Target,
};
use abaca_loops::x86::symbols::{Binary, Comparison, Step};

use super::nest::{Access, Nest, Vector};

const INDEX_REGISTERS: [Register; 8] = [8, 9, 10, 3, 12, 13, 14, 15];
/// From this one on, the caller expects index registers to be kept.
const FIRST_SAVED: usize = 3;
/// With the word that notes a failure, spills fit one page of stack, which needs no probe.
const SPILL_BYTES: usize = 3840;
const FAILED: Operand = Operand::Memory(RSP, NO_INDEX, SPILL_BYTES as i32);

/// Where a value that has no register is.
pub enum Source {
    Constant(u64),
    Uniform(usize),
    Spill(usize, Class),
}

pub struct Assembler<'a> {
    target: Target,
    nest: &'a Nest<'a>,
    code: Code,
    pool: Vec<u64>,
    /// For each index register, its bytes for a position of the inner loop and of the outer one.
    strides: Vec<[i32; 2]>,
    /// Each operand's index register.
    indices: Vec<Register>,
    operand_in_rax: Option<usize>,
    lanes_in_mask: Option<u32>,
}

impl<'a> Assembler<'a> {
    pub fn new(target: Target, nest: &'a Nest<'a>) -> Option<Self> {
        let (mut strides, mut indices) = (Vec::new(), Vec::new());
        for (number, operand) in nest.operands.iter().enumerate() {
            let bytes = |stride: isize| i32::try_from(stride).ok()?.checked_mul(operand.dtype.size() as i32);
            let pair = [bytes(nest.along.strides[number])?, bytes(nest.outer.last()?.strides[number])?];
            let index = strides.iter().position(|old| *old == pair).unwrap_or(strides.len());
            strides.extend((index == strides.len() && pair != [0; 2]).then_some(pair));
            indices.push(if pair == [0; 2] { NO_INDEX } else { *INDEX_REGISTERS.get(index)? });
        }
        Some(Self {
            target,
            nest,
            code: Code::new(target),
            pool: Vec::new(),
            strides,
            indices,
            operand_in_rax: None,
            lanes_in_mask: None,
        })
    }

    pub fn finish(self) -> (Vec<u8>, Vec<u64>) {
        (self.code.bytes, self.pool)
    }

    /// The whole function. `part` 0 emits a unit of positions, and 1 those that are left at the end.
    pub fn loops(&mut self, unit: usize, mut part: impl FnMut(&mut Self, usize) -> Option<()>) -> Option<()> {
        use Operand::Register as R;
        const ADD: u8 = 0;
        const SUB: u8 = 5;
        const COMPARE: u8 = 7;
        let (extent, unit) = (i32::try_from(self.nest.along.extent).ok()?, unit as i32);
        let indices = &INDEX_REGISTERS[..self.strides.len()];
        let saved = indices.get(FIRST_SAVED..).unwrap_or_default();
        self.code.landing_pad();
        saved.iter().for_each(|&register| self.code.push_or_pop(0x50, register));
        self.code.bytes.extend([0x55, 0x48, 0x89, 0xe5]); // push rbp; mov rbp, rsp
        self.code.immediate(0x81, SUB, R(RSP), SPILL_BYTES as i32 + 8);
        self.code.bytes.extend([0x48, 0x83, 0xe4, 0xc0]); // and rsp, -64
        indices
            .iter()
            .map(|&index| R(index))
            .chain([FAILED])
            .for_each(|zeroed| self.code.immediate(0xc7, 0, zeroed, 0));

        let row = self.code.bytes.len();
        if extent >= unit {
            self.code.immediate(0x81, COMPARE, R(RCX), unit);
            let skip = self.code.jump_if(Code::BELOW, 0);
            let pass = self.label();
            part(self, 0)?;
            for (&index, strides) in indices.iter().zip(&self.strides).filter(|(_, strides)| strides[0] != 0)
            {
                self.code.immediate(0x81, ADD, R(index), strides[0].checked_mul(unit)?);
            }
            self.code.immediate(0x81, SUB, R(RCX), unit);
            self.code.immediate(0x81, COMPARE, R(RCX), unit);
            self.code.jump_if(Code::NOT_BELOW, pass);
            self.code.land(skip);
        }
        if extent % unit > 0 {
            self.code.immediate(0x81, COMPARE, R(RCX), 0);
            let skip = self.code.jump_if(Code::EQUAL, 0);
            self.label();
            part(self, 1)?;
            self.code.land(skip);
        }
        if self.nest.outer.last()?.extent > 1 {
            for (&index, strides) in indices.iter().zip(&self.strides) {
                self.code.immediate(
                    0x81,
                    ADD,
                    R(index),
                    strides[1].checked_sub(strides[0].checked_mul(extent - extent % unit)?)?,
                );
            }
            self.code.immediate(0xc7, 0, R(RCX), extent);
            self.code.immediate(0x81, SUB, R(RSI), 1);
            self.code.jump_if(Code::NOT_EQUAL, row);
        }

        self.code.integer(0x8b, RAX, FAILED);
        self.code.bytes.extend([0xc5, 0xf8, 0x77, 0xc9]); // vzeroupper; leave
        saved.iter().rev().for_each(|&register| self.code.push_or_pop(0x58, register));
        self.code.bytes.push(0xc3); // ret
        Some(())
    }

    /// A place that is reached from several others, so that nothing is known of the scratch registers.
    fn label(&mut self) -> usize {
        (self.operand_in_rax, self.lanes_in_mask) = (None, None);
        self.code.bytes.len()
    }

    /// Does a step for one vector.
    pub fn step(
        &mut self,
        step: Step,
        result: Register,
        [a, b, c]: [Register; 3],
        vector: &Vector,
    ) -> Option<()> {
        use Operand::Register as R;
        let (Target { avx512, double }, code) = (self.target, &mut self.code);
        let by_width = |single: u8, wide: u8| if double { wide } else { single };
        match step {
            Step::Constant(_) | Step::Uniform(_) => unreachable!("constants are fetched where they are used"),
            Step::Load(operand) => self.load(operand, &vector[operand], result)?,
            Step::Store(operand, _) => self.store(operand, &vector[operand], a)?,
            Step::Prefetch(operand, ahead) => {
                let (Access::Run(offset, _) | Access::Repeat(offset) | Access::Scattered(offset, _)) =
                    vector[operand];
                let ahead = isize::try_from(ahead / self.nest.operands[operand].dtype.size()).ok()?;
                let line = self.element(operand, offset.checked_add(ahead)?)?;
                self.code.prefetch(line);
            }
            Step::Guard(_) => {
                code.vex(
                    if avx512 { Opcode(1, 0, 0x93) } else { code.floats(0x50) },
                    false,
                    !avx512,
                    R11,
                    0,
                    R(a),
                ); // kmovw, vmovmskps
                if let Some(&Access::Run(_, lanes)) = vector.last()
                    && lanes < self.target.lanes()
                {
                    // The idle lanes hold zeros, and so may well hold NaN by now.
                    code.immediate(0x81, 4, R(R11), (1 << lanes) - 1); // and
                }
                code.integer(0x09, R11, FAILED); // or
            }
            Step::Masks(binary, ..) if avx512 => code.vex(
                Opcode(1, 0, if binary == Binary::And { 0x41 } else { 0x45 }),
                false,
                true,
                result,
                a,
                R(b),
            ),
            Step::Not(_) => code.vex(Opcode(1, 0, 0x44), false, false, result, 0, R(a)),
            Step::Binary(binary, ..) | Step::Masks(binary, ..) => {
                let opcode = match binary {
                    Binary::AddBits => Opcode(1, 1, by_width(0xfe, 0xd4)),
                    Binary::SubBits => Opcode(1, 1, by_width(0xfa, 0xfb)),
                    Binary::Scale => Opcode(2, 1, 0x2c),
                    _ => code.floats(binary as u8),
                };
                code.vector(opcode, result, a, R(b), 0);
            }
            Step::MulAdd(.., is_negated) => {
                if ![a, b, c].contains(&result) {
                    code.vector(code.floats(0x28), result, 0, R(a), 0); // vmovaps
                }
                // `vfmadd231` overwrites the addend, and `vfmadd213` a factor. Each `vfnmadd` is 4 later.
                let (opcode, x, y) =
                    if result == c { (0xb8, a, b) } else { (0xa8, if result == b { a } else { b }, c) };
                code.sized(Opcode(2, 1, opcode + 4 * u8::from(is_negated)), double, result, x, R(y), 0);
            }
            Step::Sqrt(_) => code.vector(code.floats(0x51), result, 0, R(a), 0),
            Step::Round(_) => code.with_byte(Opcode(3, 1, by_width(0x08, 0x09)), result, 0, a, 0x08),
            Step::Shift(_, count, left) => {
                code.with_byte(Opcode(1, 1, by_width(0x72, 0x73)), if left { 6 } else { 2 }, result, a, count)
            }
            Step::Compare(Comparison::EqualBits, ..) => {
                code.vector(Opcode(by_width(1, 2), 1, by_width(0x76, 0x29)), result, a, R(b), 0)
            }
            Step::Compare(Comparison::GreaterBits, ..) => {
                code.vector(Opcode(by_width(1, 2), 1, by_width(0x66, 0x37)), result, a, R(b), 0)
            }
            Step::Compare(comparison, ..) => {
                code.with_byte(code.floats(0xc2), result, a, b, comparison as u8)
            }
            Step::Select(..) if avx512 => code.vector(Opcode(2, 1, 0x65), result, c, R(b), a),
            Step::Select(..) => code.with_byte(Opcode(3, 1, by_width(0x4a, 0x4b)), result, c, b, a << 4),
        }
        Some(())
    }

    fn load(&mut self, operand: usize, access: &Access, result: Register) -> Option<()> {
        let widen = Opcode(2, 1, 0x31 + u8::from(self.target.double)); // vpmovzxbd, vpmovzxbq
        match *access {
            Access::Run(offset, lanes) if self.nest.operands[operand].dtype.size() == 1 => {
                let mut source = self.element(operand, offset)?;
                if !self.target.avx512 && lanes < self.target.lanes() {
                    for lane in 0..lanes {
                        let byte = self.element(operand, offset + lane as isize)?;
                        self.code.vex(Opcode(3, 1, 0x20), false, false, result, result, byte); // vpinsrb
                        self.code.bytes.push(lane as u8);
                    }
                    source = Operand::Register(result);
                }
                let mask = if self.target.avx512 { self.mask((1 << lanes) - 1, false) } else { 0 };
                self.code.sized(widen, false, result, 0, source, mask);
            }
            Access::Run(offset, lanes) => {
                self.masked_move(operand, offset, (1 << lanes) - 1, result, false)?
            }
            Access::Repeat(offset) => {
                let element = self.element(operand, offset)?;
                self.broadcast(result, element);
            }
            Access::Scattered(offset, ref lanes) => {
                self.masked_move(
                    operand,
                    offset,
                    lanes.iter().fold(0, |mask, lane| mask | 1 << lane),
                    result,
                    false,
                )?;
                let words = 1 + u32::from(self.target.double);
                let indices = self.table(
                    lanes.iter().flat_map(|&lane| (0..words).map(move |word| u32::from(lane) * words + word)),
                );
                self.code.vector(self.code.floats(0x10), self.target.scratch(), 0, indices, 0);
                self.code.sized(
                    Opcode(2, 1, 0x16),
                    false,
                    result,
                    self.target.scratch(),
                    Operand::Register(result),
                    0,
                ); // vpermps
            }
        }
        Some(())
    }

    fn store(&mut self, operand: usize, access: &Access, register: Register) -> Option<()> {
        let &Access::Run(offset, lanes) = access else { return None };
        if self.nest.operands[operand].dtype.size() > 1 {
            return if self.target.avx512 || lanes == self.target.lanes() {
                self.masked_move(operand, offset, (1 << lanes) - 1, register, true)
            } else {
                self.store_in_pieces(operand, offset, lanes, register)
            };
        }
        if self.target.avx512 {
            let (element, mask) = (self.element(operand, offset)?, self.mask((1 << lanes) - 1, true));
            self.code.sized(
                Opcode(2, 2, 0x31 + u8::from(self.target.double)),
                false,
                register,
                0,
                element,
                mask,
            ); // vpmovdb, vpmovqb
            return Some(());
        }
        // The mask's bits are spread to bytes, which are stored in as few pieces as can be.
        let spread = self.table([0x0101_0101; 2].into_iter());
        self.code.vex(self.code.floats(0x50), false, true, R11, 0, Operand::Register(register)); // vmovmskps
        self.code.vex(Opcode(2, 3, 0xf5), true, false, R11, R11, spread); // pdep
        let mut stored = 0;
        for bytes in [8, 4, 2, 1].into_iter().filter(|bytes| lanes & bytes != 0) {
            let element = self.element(operand, offset + stored as isize)?;
            self.code.store_r11(element, bytes);
            self.code.bytes.extend([0x49, 0xc1, 0xeb, 8 * bytes as u8]); // shr r11, …
            stored += bytes;
        }
        Some(())
    }

    /// Stores fewer lanes than AVX2 has, without the masked store that is slow on AMD's CPUs.
    fn store_in_pieces(
        &mut self,
        operand: usize,
        offset: isize,
        lanes: usize,
        mut register: Register,
    ) -> Option<()> {
        let (double, scratch) = (u8::from(self.target.double), self.target.scratch());
        let (words, mut stored) = (lanes << double, 0);
        for piece in [4, 2, 1].into_iter().filter(|piece| words & piece != 0) {
            if stored == 4 {
                // vextractf128
                self.code.with_byte(Opcode(3, 1, 0x19), register, 0, scratch, 1);
                register = scratch;
            }
            let element = self.element(operand, offset + (stored >> double) as isize)?;
            // vextractps, vmovlps, vmovups
            let opcode = [Opcode(3, 1, 0x17), Opcode(1, 0, 0x13), Opcode(1, 0, 0x11)][piece / 2];
            self.code.vex(opcode, false, false, register, 0, element);
            self.code.bytes.extend((piece == 1).then_some(stored as u8 % 4));
            stored += piece;
        }
        Some(())
    }

    /// Loads or stores the lanes whose bits are set. On AVX2 a store has them all.
    fn masked_move(
        &mut self,
        operand: usize,
        offset: isize,
        lanes: u32,
        register: Register,
        stores: bool,
    ) -> Option<()> {
        let (element, mask) = (self.element(operand, offset)?, self.mask(lanes, stores));
        if mask == 0 || self.target.avx512 {
            self.code.vector(self.code.floats(0x10 + u8::from(stores)), register, 0, element, mask); // vmovups
        } else {
            let opcode = 0x2c + u8::from(self.target.double); // vmaskmovps
            self.code.vector(Opcode(2, 1, opcode), register, mask, element, 0);
        }
        Some(())
    }

    /// Puts `lanes` in the register that is kept for that, and names it: 0 if no mask is needed.
    fn mask(&mut self, lanes: u32, stores: bool) -> u8 {
        /// Clears the lanes that a load leaves out.
        const ZEROING: u8 = 0x80;
        let (target, register) = (self.target, self.target.lane_mask());
        if lanes == (1 << target.lanes()) - 1 {
            return 0;
        }
        if self.lanes_in_mask.replace(lanes) != Some(lanes) {
            if target.avx512 {
                let bits = self.constant(lanes.into());
                self.code.vex(Opcode(1, 0, 0x90), false, false, register, 0, bits); // kmovw
            } else {
                let words = self.table(
                    (0..8).map(|word| (lanes >> (word >> u8::from(target.double)) & 1).wrapping_neg()),
                );
                self.code.vector(self.code.floats(0x10), register, 0, words, 0);
            }
        }
        if target.avx512 && !stores { register | ZEROING } else { register }
    }

    pub fn fetch(&mut self, register: Register, source: Source) -> Option<()> {
        let scalar = match source {
            Source::Spill(spill, class) => return self.stack(register, spill, class, false),
            Source::Uniform(operand) => self.element(operand, 0)?,
            Source::Constant(word) => self.constant(word),
        };
        self.broadcast(register, scalar);
        Some(())
    }

    /// Saves or restores a register, unless the stack has no room.
    pub fn stack(&mut self, register: Register, spill: usize, class: Class, stores: bool) -> Option<()> {
        let offset = spill * (32 << u8::from(self.target.avx512));
        let memory = Operand::Memory(RSP, NO_INDEX, offset as i32);
        match class {
            Class::Vector => {
                self.code.vector(self.code.floats(0x10 + u8::from(stores)), register, 0, memory, 0)
            }
            Class::Mask => {
                self.code.vex(Opcode(1, 0, 0x90 + u8::from(stores)), false, false, register, 0, memory)
            }
        }
        (offset < SPILL_BYTES).then_some(())
    }

    fn broadcast(&mut self, register: Register, scalar: Operand) {
        self.code.vector(Opcode(2, 1, 0x18 + u8::from(self.target.double)), register, 0, scalar, 0);
    }

    /// The address of an element, by its offset from the loops' position.
    fn element(&mut self, operand: usize, offset: isize) -> Option<Operand> {
        if self.operand_in_rax.replace(operand) != Some(operand) {
            self.code.integer(0x8b, RAX, Operand::Memory(RDI, NO_INDEX, 8 * operand as i32)); // mov
        }
        let array = &self.nest.operands[operand];
        let bytes =
            (array.layout.offset() as isize).checked_add(offset)?.checked_mul(array.dtype.size() as isize)?;
        Some(Operand::Memory(RAX, self.indices[operand], bytes.try_into().ok()?))
    }

    fn constant(&mut self, word: u64) -> Operand {
        self.pooled(&[word])
    }

    /// A vector of 32-bit words, with zeros after these.
    fn table(&mut self, words: impl Iterator<Item = u32>) -> Operand {
        let mut vector = [0; 16];
        vector.iter_mut().zip(words).for_each(|(slot, word)| *slot = word);
        self.pooled(&bytemuck::cast::<_, [u64; 8]>(vector))
    }

    fn pooled(&mut self, words: &[u64]) -> Operand {
        let index = self.pool.windows(words.len()).position(|old| old == words).unwrap_or_else(|| {
            self.pool.resize(self.pool.len().next_multiple_of(words.len()), 0);
            self.pool.extend(words);
            self.pool.len() - words.len()
        });
        Operand::Memory(RDX, NO_INDEX, 8 * index as i32)
    }
}
