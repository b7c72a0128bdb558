//! JAX's default generator. A key is a `u64` whose low half is JAX's first word.

use abaca_program::formula::Term;
use abaca_program::{Atom, Builder, Emit, Result, Type, ensure, lower};
use abaca_scalar::{DType, Op};
use abaca_shape::Axes;

use crate::bind::{Bind, Lowered};

fn swap_halves(x: Term<'_>) -> Term<'_> {
    x.zip(Op::ShiftLeft, 32.0) | x.zip(Op::ShiftRightLogical, 32.0)
}

fn widen(x: Term<'_>) -> Term<'_> {
    x.map(Op::Convert(x.dtype().unsigned())).map(Op::Convert(DType::U64))
}

fn join<'f>(low: Term<'f>, high: Term<'f>) -> Term<'f> {
    widen(low) | widen(high).zip(Op::ShiftLeft, 32.0)
}

fn halves(x: Term<'_>) -> [Atom; 2] {
    [x, x.zip(Op::ShiftRightLogical, 32.0)].map(|half| half.map(Op::Convert(DType::U32)).atom)
}

/// Keys of this shape, from their two words along a last axis.
fn wrap(b: &mut Builder, words: &Atom, shape: &[usize]) -> Result<Atom> {
    let words = lower::split(b, words, shape.len(), &[1, 1])?;
    let key = b.formula(|f| join(f.term(words[0]), f.term(words[1])).atom)?;
    b.reshape(&key, shape)
}

pub(crate) fn unwrap(b: &mut Builder, key: Atom) -> Result<Atom> {
    let words = b.formula(|f| halves(f.term(key)))?;
    lower::stack(b, &words, b.shape(&key).rank())
}

/// Keys of this shape, from a new input that holds their words.
pub(crate) fn key_input(b: &mut Builder, shape: &[usize]) -> Result<Atom> {
    let words = b.input(Type::array(DType::U32, &[shape, &[2]].concat())?);
    wrap(b, &words, shape)
}

impl Bind<'_> {
    pub(crate) fn random(&self, b: &mut Builder) -> Lowered {
        let result = match (self.name, self.operands) {
            ("random_seed", &[seed]) => b.formula(|f| swap_halves(widen(f.term(seed))).atom)?,
            ("random_clone", &[key]) => key,
            ("random_fold_in", &[key, data]) => {
                b.formula(|f| f.term(key).zip(Op::Threefry, swap_halves(widen(f.term(data)))).atom)?
            }
            ("random_split", &[key]) => self.stream(b, key)?,
            ("random_bits", &[key]) => {
                let (bits, dtype) = (self.stream(b, key)?, self.result()?.dtype);
                b.formula(|f| {
                    let (bits, swapped) = (f.term(bits), swap_halves(f.term(bits)));
                    if dtype == DType::U64 {
                        swapped.atom
                    } else {
                        bits.zip(Op::Xor, swapped).map(Op::Convert(dtype)).atom
                    }
                })?
            }
            ("random_wrap", [words]) => wrap(b, words, &self.result()?.shape)?,
            ("random_unwrap", &[key]) => unwrap(b, key)?,
            ("threefry2x32", _) => {
                let words = self.exactly::<4>()?;
                return b.formula(|f| {
                    let [k0, k1, x0, x1] = words.map(|word| f.term(word));
                    Some(halves(join(k0, k1).zip(Op::Threefry, join(x0, x1))).to_vec())
                });
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    /// For each key, 64 bits at each position of the parameter `shape`.
    fn stream(&self, b: &mut Builder, keys: Atom) -> Result<Atom> {
        let (shape, rank) = (&self.result()?.shape, b.shape(&keys).rank());
        ensure!(rank <= shape.rank(), self.name, "the result has fewer axes than the keys");
        let counters = b.iota(DType::U64, shape[rank..].iter().product(), 0, 1)?;
        let counters = b.reshape(&counters, &[&vec![1; rank][..], &shape[rank..]].concat())?;
        let keys = lower::expand_dims(b, &keys, &(rank..shape.rank()).collect::<Axes>())?;
        b.formula(|f| f.term(keys).zip(Op::Threefry, swap_halves(f.term(counters))).atom)
    }
}
