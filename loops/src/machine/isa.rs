//! What an instruction set provides. Everything else about machine code is written once, over this trait.

use abaca_scalar::DType;

use super::allocate::Allocator;
use super::ir::{Access, Class, Machine, Reg};

pub type Register = u8;

/// The registers of each bank: general, vector and mask.
pub struct Registers {
    /// Those that hold values, in the order in which they are given out.
    pub free: [&'static [Register]; 3],
    /// A bit for each that a function must keep for its caller.
    pub kept: [u32; 3],
    /// One that any instruction may overwrite.
    pub scratch: [Register; 3],
    /// The general registers of the code's two arguments.
    pub frame: Register,
    pub pool: Register,
}

/// An address: a base, an index shifted left by some bits, and a displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Register,
    pub index: Option<(Register, u8)>,
    pub displacement: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Register(Register),
    Memory(Memory),
}

/// The last operand of an instruction on general registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Number(i64),
    Register(Register),
    /// A register shifted left by at most 3 bits, which can only be added.
    Shifted(Register, u8),
    Memory(Memory),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Integer {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// By a number under 64, or by the last 6 bits of a register.
    Shift(Shift),
    /// Signed or not, by a register that is not 0, nor -1 if it is signed.
    Divide(bool),
    /// These have one operand.
    CountOnes,
    LeadingZeros,
}

impl Integer {
    pub fn commutes(self) -> bool {
        !matches!(self, Self::Sub | Self::Shift(_) | Self::Divide(_))
    }
}

/// What the last comparison found. `Less` and `NotGreater` are signed, and `Unordered` is of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Equal,
    NotEqual,
    Below,
    NotBelow,
    Above,
    NotAbove,
    Less,
    NotGreater,
    Unordered,
}

/// The first lanes of a vector, each of `width` bytes. The others hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub lanes: u8,
    pub width: u8,
}

impl Form {
    pub fn bytes(self) -> usize {
        usize::from(self.lanes) * usize::from(self.width)
    }

    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.width == 8 { double } else { single }
    }

    /// A bit for each lane.
    pub fn all(self) -> u16 {
        u16::MAX >> (16 - self.lanes)
    }
}

/// An operation that some instruction set does in a step or two. Those that are `optional` are otherwise composed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basic {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    /// `x * y + z`, or with `true` `z - x * y`.
    MulAdd(bool),
    RoundEven,
    /// Optional: the first if it is less, or greater, and otherwise the second.
    LessOr,
    GreaterOr,
    /// Optional: as [`Op`](abaca_scalar::Op) has them.
    Min,
    Max,
    /// Optional: `x * 2^y`.
    Scale,

    And,
    Or,
    Xor,
    /// `!x & y`.
    AndNot,
    AddBits,
    SubBits,
    /// Optional on 8 bytes.
    MulBits,
    /// The 64-bit products of the lanes' lower halves.
    MulHalves,
    /// By a count from 1 to less than the width. It is not arithmetic.
    Shift(Shift, u8),
    /// By each lane of the second operand. From the width up it leaves only the fill. An arithmetic one is optional on
    /// 8 bytes.
    ShiftEach(Shift),

    Compare(Comparison),
    /// `[mask, yes, no]`.
    Select,
    /// `And`, `Or` and `Xor` of masks that have registers of their own.
    MaskAnd,
    MaskOr,
    MaskXor,
    MaskNot,

    /// The form has the wider type's width. It is optional, but between `f32` and `f64` and from 32-bit integers to
    /// wider types and `i32` to `f32`.
    Convert(DType, DType),
    /// A float whose magnitude is under `2^31`, to an `i32`.
    Truncate,
    /// This many first bytes of each lane, side by side.
    LowBytes(u8),
    /// Rounds `f32` to `f16`, which lie side by side, and widens such again.
    ToHalves,
    FromHalves,
    /// Drops this many first bytes, a power of two, of a vector that has less than twice as many that count.
    Skip(u8),
    /// Half a vector's bytes from each operand.
    Join,
    /// The same two for masks with registers of their own, whose halves have 8 lanes.
    MaskSkip,
    MaskJoin,
}

/// They are numbered as ARM numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shift {
    Left,
    Logical,
    Arithmetic,
}

/// `NotEqual`, `NotLess`, `Unordered` and `AboveBits` are optional.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    NotLess,
    LessOrEqual,
    /// Of a vector with itself.
    Unordered,
    EqualBits,
    /// As signed integers, and as unsigned ones.
    GreaterBits,
    AboveBits,
}

/// For each 32-bit word of a result, a register and one of its words, or nothing if any will do.
pub type Words = [Option<(Reg, u8)>; 16];

/// The bytes so far.
#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    /// Whether a jump may have to go further than a conditional one reaches.
    pub is_long: bool,
}

pub trait Isa: Sync {
    fn vector_bytes(&self) -> usize;
    fn registers(&self) -> &Registers;
    /// Whether masks have registers of their own, and a load or store can then have any number of lanes.
    fn has_masks(&self) -> bool {
        false
    }
    /// Whether an address can have both an index and a displacement.
    fn has_indices(&self) -> bool;
    /// The register that holds a result of this many bytes.
    fn class(&self, bytes: usize) -> Class;

    /// Adds an operation's instructions, unless it is optional and there are none.
    fn basic(&self, machine: &mut Machine, basic: Basic, form: Form, operands: &[Reg]) -> Option<Reg>;
    /// Builds a vector from words of others.
    fn shuffle(&self, machine: &mut Machine, words: Words) -> Reg;

    /// Writes an instruction that `basic` or `shuffle` added, and gives the register of its result.
    fn native(&self, a: &mut Allocator<'_>, reg: Reg) -> Register;
    /// Its number of bytes is a power of two, unless there are masks.
    fn load(&self, code: &mut Code, to: Register, class: Class, access: Access, from: Memory);
    fn store(&self, code: &mut Code, to: Memory, bytes: u8, from: Register);
    fn prefetch(&self, code: &mut Code, line: Memory);
    /// At most one of the two is in memory.
    fn copy(&self, code: &mut Code, class: Class, to: Location, from: Location);

    fn set(&self, code: &mut Code, to: Register, from: Source);
    /// `to` is not the register of `y`, unless it is that of `x` too.
    fn integer(&self, code: &mut Code, op: Integer, to: Register, x: Register, y: Source);
    fn compare(&self, code: &mut Code, x: Register, y: Source);
    /// It keeps the comparison, as `set` does.
    fn set_if(&self, code: &mut Code, condition: Condition, to: Register, from: Register);
    /// Sets a register to 1 if the comparison found this, and otherwise to 0.
    fn set_truth(&self, code: &mut Code, condition: Condition, to: Register);
    /// Compares the byte that a register points to with zero.
    fn compare_byte(&self, code: &mut Code, pointer: Register);
    /// The first lane of a vector, widened as its type has it. A mask gives 0 or 1.
    fn first_lane(&self, code: &mut Code, to: Register, vector: Register, dtype: DType);
    /// An integer of this type, widened. A register's is narrower than 64 bits.
    fn extend(&self, code: &mut Code, to: Register, from: Location, dtype: DType);
    fn store_integer(&self, code: &mut Code, to: Memory, bytes: u8, from: Register);
    fn to_vector(&self, code: &mut Code, vector: Register, from: Register);
    /// Finds `NotEqual` if a mask has any of these lanes.
    fn test(&self, code: &mut Code, mask: Register, lanes: u16, width: u8);
    /// Finds `Unordered` if the first lane is NaN.
    fn test_nan(&self, code: &mut Code, vector: Register, width: u8);

    /// The result lets `aim` give the jump its target.
    fn jump(&self, code: &mut Code, condition: Option<Condition>) -> usize;
    fn call(&self, code: &mut Code) -> usize;
    fn aim(&self, code: &mut Code, jump: usize, to: usize);
    /// The start and the end of the function, which saves the registers of each bank that have a bit. It returns the
    /// general scratch register.
    fn enter(&self, code: &mut Code, saved: [u32; 3]);
    fn leave(&self, code: &mut Code, saved: [u32; 3]);
    /// The middle of a subroutine: it calls a function with the frame as its argument, and keeps the frame and pool.
    fn call_out(&self, code: &mut Code, function: Memory);
    fn ret(&self, code: &mut Code);
}

/// The numbers of the bits that are set.
pub fn members(set: u32) -> impl DoubleEndedIterator<Item = Register> {
    (0..32).filter(move |register| set >> register & 1 == 1)
}
