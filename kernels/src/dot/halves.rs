//! Products of two `bf16` operands, on a CPU that does two of their multiply-adds in one lane.
//!
//! Each operand is packed as words of two neighbouring inner positions, and the plan treats a word as one position. The
//! instruction keeps the documented order, but flushes subnormals. So packing notes the least exponents, and a product that
//! could meet one starts again on the ordinary plan.

use std::cell::Cell;

use abaca_scalar::DType;
use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, OneLane, Simd, dispatch, dispatch_pairs, has_pairs};
use abaca_shape::{Loop, Loops};

use super::micro::{Block, Chain};
use super::plan::{Feed, Product};
use crate::leaf::{LINE, Plane, Step};
use crate::{Error, Result};

/// With fewer rows or columns, packing takes longer than the multiply-adds that it saves.
const LEAST_SIDE: usize = 6;
/// A `bf16` whose exponent field is `e` is a multiple of `2^(e - 134)`. If two fields add to this, their products and all sums of
/// those are multiples of `2^-126`, and so are never subnormal.
const LEAST_EXPONENTS: u16 = 2 * 134 - 126;

struct Paired;

impl Chain for Paired {
    type Elem = f32;

    #[inline(always)]
    fn step<S: Simd>(left: S::F32, right: S::F32, sum: S::F32) -> S::F32 {
        S::mul_add_pairs(left, right, sum)
    }
}

/// # Safety
/// As for [`Block`], whose operands are words.
unsafe fn multiply(block: &Block<'_>) {
    struct Multiply<'a, 'b>(&'a Block<'b>);

    impl Job for Multiply<'_, '_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self) {
            // SAFETY: only `multiply` makes the job, and asks for the same.
            unsafe { self.0.multiply::<S, Paired>() }
        }
    }
    dispatch_pairs(Multiply(block));
}

impl Product {
    /// The same product over words, if this CPU has the instruction and the product gains by it.
    pub fn paired(&self) -> Option<Box<Self>> {
        let ([rows, _, columns], Loop { extent, strides }) = (self.extents, self.inner.inner());
        let fits = self.readers.iter().all(|reader| reader.stored == DType::BF16)
            && self.working == DType::F32
            && self.run.is_none()
            && self.small.is_none()
            && self.feed != Feed::Transposed
            && extent >= 2
            && extent.is_multiple_of(2);
        (fits && rows.min(columns) >= LEAST_SIDE && has_pairs()).then_some(())?;
        let mut inner = self.inner.clone();
        inner.pop();
        let words = Loop { extent: extent / 2, strides: strides.map(|stride| stride.wrapping_mul(2)) };
        let inner: Loops<2> = inner.iter().copied().chain([words]).collect();
        Some(Box::new(Self {
            extents: [rows, inner.count(), columns],
            inner,
            block: self.block / 2,
            unpaired: Some(self.inner.clone()),
            multiply,
            feed: Feed::Packed,
            panel: 4 * LINE / size_of::<f32>(),
            packs_left: true,
            cycles: self.cycles / 2,
            batch: self.batch.clone(),
            rows: self.rows.clone(),
            columns: self.columns.clone(),
            small: None,
            ..*self
        }))
    }
}

/// The least magnitude, less one, that has been packed from each operand. Zeros wrap around, and so never count.
pub(super) struct Least([Cell<u16>; 2]);

impl Default for Least {
    fn default() -> Self {
        Self([u16::MAX, u16::MAX].map(Cell::new))
    }
}

impl Least {
    /// Packs each element of a plane with the one that is `partner` bytes on, which is added after it.
    ///
    /// # Safety
    /// As [`Plane`] says, for `bf16` and their partners at `from`, and for words at `to`.
    pub unsafe fn pack(&self, operand: usize, plane: Plane, partner: isize) {
        let least = &self.0[operand];
        least.set(least.get().min(dispatch(Packing(plane.upright(), partner))));
    }

    /// Fails if what has been packed could meet a subnormal.
    pub fn check(&self) -> Result<()> {
        let [left, right] = self.0.each_ref().map(|least| least.get() >> 7);
        match left.min(right) > 0 && left + right >= LEAST_EXPONENTS {
            true => Ok(()),
            false => Err(Error::operands("dot", "the halves are too small to be paired")),
        }
    }
}

/// Made only by [`Least::pack`], whose contract it leans on.
struct Packing(Plane, isize);

impl Job for Packing {
    type Output = u16;

    #[inline(always)]
    fn run<S: Simd>(self) -> u16 {
        let Self(plane @ Plane { extents: [_, len], from_strides: [_, along], .. }, partner) = self;
        // SAFETY: each reader is given a row's element that has as many more after it as the reader takes.
        unsafe {
            match (along, partner) {
                _ if len < S::F32::LANES || plane.to_strides[1] != 4 => {
                    self.rows(words::<OneLane<f32>>(along, partner))
                }
                (4, 2) => self.rows(
                    #[inline(always)]
                    |from| {
                        let words = S::F32::load(from.cast());
                        words.shift_left(16) | words.shift_right(16)
                    },
                ),
                (2, _) => self.rows(words::<S::F32>(2, partner)),
                _ => self.rows(words::<OneLane<f32>>(along, partner)),
            }
        }
    }
}

/// Reads a vector of words whose first elements are `along` apart.
///
/// # Safety
/// Wherever it is called, those elements and their partners are readable.
#[inline(always)]
unsafe fn words<V: Lanes<Elem = f32>>(along: isize, partner: isize) -> impl Fn(*const u8) -> V {
    #[inline(always)]
    move |from| {
        let mut words = [0.0; MAX_LANES];
        for (lane, word) in words[..V::LANES].iter_mut().enumerate() {
            let first = from.step(lane, along).cast::<u16>();
            // SAFETY: the lane's element and its partner are readable.
            let halves = unsafe { [first.read(), first.step(1, partner).read()] };
            *word = f32::from_bits(u32::from(halves[0]) << 16 | u32::from(halves[1]));
        }
        V::from_array(&words)
    }
}

impl Packing {
    /// Writes each row from vectors of words, and returns the least magnitude less one.
    ///
    /// # Safety
    /// As for [`Least::pack`]. Unless a vector has one lane, rows are contiguous at `to` and have a vector.
    #[inline(always)]
    unsafe fn rows<V: Lanes<Elem = f32>>(&self, read: impl Fn(*const u8) -> V) -> u16 {
        let Plane { extents: [rows, len], from, from_strides, to, to_strides } = self.0;
        let (magnitude, one) = (V::from_word(0x7fff_0000), V::from_word(0x1_0000));
        let mut least = [magnitude; 2];
        for row in 0..rows {
            let (from, to) = (from.step(row, from_strides[0]), to.step(row, to_strides[0]));
            // The last vector steps back over words that are done.
            for at in (0..len).step_by(V::LANES).map(|at| at.min(len - V::LANES)) {
                let words = read(from.step(at, from_strides[1]));
                // SAFETY: the vector is within the row.
                unsafe { words.store(to.step(at, to_strides[1]).cast()) };
                least[0] = least[0].min_bits(words.sub_bits(one) & magnitude);
                least[1] = least[1].min_bits(words.shift_left(16).sub_bits(one) & magnitude);
            }
        }
        let lanes = least[0].min_bits(least[1]).to_array();
        lanes[..V::LANES].iter().map(|lane| (lane.to_bits() >> 16) as u16).fold(u16::MAX, u16::min)
    }
}
