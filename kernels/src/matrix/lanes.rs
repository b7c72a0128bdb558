//! Small matrices a vector at a time, one in each lane.

use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Lanes, Real, Simd};
use abaca_scalar::{DType, Element};
use abaca_shape::{Layout, MatrixOp};

use super::small::{self, Arithmetic};
use super::{Matrices, jacobi, last_two};
use crate::bundle::{Bundle, Route, Scratch};
use crate::{Bases, Result};

/// With this many right sides, those fill the lanes of a solve, and nothing need be transposed.
const MANY_COLUMNS: usize = 8;
/// Up to this side, one matrix costs less in a lane of its own than to cut into parts.
const TINY: usize = 8;

/// Where the elements of each operand's matrix go, and then those of the result's.
#[derive(Debug)]
pub(super) struct Plan(Vec<Runs>);

/// A matrix as runs of `len` elements, which lie `steps[0]` apart.
#[derive(Debug)]
struct Runs {
    steps: [isize; 2],
    len: usize,
    places: Vec<u32>,
}

impl Runs {
    /// For a row-major scratch whose rows are `pitch` apart, from `first` on. Runs follow the layout's shorter stride.
    fn new(layout: &Layout, first: usize, pitch: usize) -> Self {
        let (mut extents, mut steps, mut moves) =
            (last_two(layout.shape()), last_two(layout.strides()), [pitch, 1]);
        if extents[1] == 1 || extents[0] > 1 && steps[0] == 1 {
            [&mut extents, &mut moves].into_iter().for_each(|pair| pair.reverse());
            steps.reverse();
        }
        let place = |i: usize| (first + i / extents[1] * moves[0] + i % extents[1] * moves[1]) as u32;
        let places: Vec<_> = (0..extents[0] * extents[1]).map(place).collect();
        let len = if steps[0] == steps[1] * extents[1] as isize { places.len() } else { extents[1] };
        Self { steps, len, places }
    }

    /// # Safety
    /// As for [`Bundle::carry`], with one group of matrices of this layout.
    #[inline(always)]
    unsafe fn carry<V: Lanes, const READS: bool>(&self, bundle: Bundle<V::Elem>, scratch: &mut [V]) {
        let ([between, step], mut offset, mut rest) = (self.steps, 0, &self.places[..]);
        while let Some((places, later)) = rest.split_at_checked(self.len) {
            // SAFETY: the runs make up the layout, and the caller promises their places.
            unsafe { bundle.carry::<V, READS>(Route { offset, step, places, pitch: 0 }, scratch) };
            (offset, rest) = (offset + between, later);
        }
    }
}

impl Plan {
    /// The plan, if lanes suit these matrices. Only for `Eigh`, `Qr` and `Svd` does that change a bit, and there the extents alone decide.
    pub fn new(op: MatrixOp, layouts: &[&Layout], count: usize) -> Option<Self> {
        let ([m, n], [rows, columns]) = (last_two(layouts[0].shape()), last_two(layouts.last()?.shape()));
        let is_apart = !matches!(op, MatrixOp::Cholesky { .. } | MatrixOp::Lu);
        let suits = match op {
            MatrixOp::Eigh { .. } => n <= jacobi::SIDE,
            MatrixOp::Svd { .. } => n <= jacobi::SIDE && small::takes(MatrixOp::Qr, [m, n]),
            MatrixOp::Qr => small::takes(op, [m, n]),
            MatrixOp::Solve { .. } if columns >= MANY_COLUMNS => false,
            _ => small::takes(op, [m, n]) && (count > 1 || m.max(n) <= TINY),
        };
        // The scratch holds the result, and then the matrix that is not worked on in place, if there is one.
        let runs = |(i, layout): (usize, &&Layout)| match i == 0 && is_apart {
            true => Runs::new(layout, rows * columns, n),
            false => Runs::new(layout, 0, columns),
        };
        (suits && rows * columns > 0).then(|| Self(layouts.iter().enumerate().map(runs).collect()))
    }
}

pub(super) struct Vectors<V>(PhantomData<V>);

impl<V> Vectors<V> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

macro_rules! inlined {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(&mut self, $($parameter: $type),*) -> $result { $body }
    )*};
}

impl<V: Lanes> Arithmetic for Vectors<V> {
    type Value = V;
    type Mask = V::Mask;

    #[inline(always)]
    fn dtype(&self) -> DType {
        V::Elem::DTYPE
    }

    inlined! {
        fn constant(value: f64) -> V = V::constant(value);
        fn negate(x: V) -> V = -x;
        fn add(x: V, y: V) -> V = x + y;
        fn multiply(x: V, y: V) -> V = x * y;
        fn mul_add(x: V, y: V, z: V) -> V = x.mul_add(y, z);
        fn divide(x: V, y: V) -> V = x / y;
        fn sqrt(x: V) -> V = x.sqrt();
        fn abs(x: V) -> V = x.abs();
        fn equal(x: V, y: V) -> V::Mask = x.eq(y);
        fn less(x: V, y: V) -> V::Mask = x.lt(y);
        fn above(x: V, y: V) -> V::Mask = !x.le(y) & y.eq(y);
        fn select(mask: V::Mask, yes: V, no: V) -> V = V::select(mask, yes, no);
        fn may_hold(mask: V::Mask) -> bool = V::mask_bits(mask) != 0;
    }
}

/// Some matrices of a batch. To make one is to promise what [`Matrices::run_some`] asks. Those that
/// [reflect](reflects) are compiled apart, since their long code would slow the others'.
pub(super) struct Share<'a, T, const REFLECTS: bool> {
    pub kernel: &'a Matrices,
    pub plan: &'a Plan,
    pub bases: Bases<'a>,
    pub matrices: Range<usize>,
    pub element: PhantomData<T>,
}

impl<T: Real, const REFLECTS: bool> Job for Share<'_, T, REFLECTS> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Result<()> {
        let (Self { kernel, plan, bases, matrices, .. }, lanes) = (self, <T::Vector<S>>::LANES);
        let ([m, n], (result, operands)) =
            (last_two(kernel.inputs[0].shape()), plan.0.split_last().expect("it has a result"));
        let (len, mut batch) = (result.places.len(), kernel.batch.offsets(matrices.start));
        let room = if let MatrixOp::Svd { .. } = kernel.op { jacobi::svd_room([m, n]) } else { 0 };
        let mut scratch = Scratch::<T::Vector<S>>::new(len + m * n + room)?;
        let (scratch, room) = scratch.vectors().split_at_mut(len + m * n);
        let (mut first, spacings) = (matrices.start, kernel.batch.inner().strides);
        while first < matrices.end {
            let (offsets, count) =
                batch.next_run(lanes.min(matrices.end - first)).expect("the matrices are in the batch");
            for (input, runs) in operands.iter().enumerate() {
                let start = bases.get::<T>(input).wrapping_add(kernel.inputs[input].layout.offset());
                let bundle =
                    Bundle { start: start.wrapping_offset(offsets[input]), spacing: spacings[input], count };
                // SAFETY: these matrices are in the input's layout, and the runs' places are in the scratch.
                unsafe { runs.carry::<_, true>(bundle, scratch) };
            }
            let (packed, a) = scratch.split_at_mut(len);
            // For the sides of geometry, the loops unroll.
            let faults = match [m, n] {
                [3, 3] => apply::<_, REFLECTS>(kernel.op, [3, 3], &mut a[..9], packed, room),
                [4, 4] if !REFLECTS => apply::<_, REFLECTS>(kernel.op, [4, 4], &mut a[..16], packed, room),
                _ => apply::<_, REFLECTS>(kernel.op, [m, n], a, packed, room),
            };
            let lane =
                <T::Vector<S>>::mask_bits(<T::Vector<S>>::constant(0.0).le(faults)).trailing_zeros() as usize;
            if lane < count && kernel.op.can_fail() {
                return Err(kernel.bad_pivot(first + lane, faults.to_array()[lane].convert::<u64>() as usize));
            }
            let start = bases.get::<T>(operands.len()).wrapping_add(first * len);
            // SAFETY: the output is contiguous, and these matrices of it are this thread's alone.
            unsafe { result.carry::<_, false>(Bundle { start, spacing: len as isize, count }, scratch) };
            first += count;
        }
        Ok(())
    }
}

#[inline(always)]
pub(super) fn reflects(op: MatrixOp) -> bool {
    matches!(op, MatrixOp::Qr | MatrixOp::Svd { .. })
}

#[inline(always)]
fn apply<V: Lanes, const REFLECTS: bool>(
    op: MatrixOp,
    [m, n]: [usize; 2],
    a: &mut [V],
    packed: &mut [V],
    room: &mut [V],
) -> V {
    assert!(reflects(op) == REFLECTS);
    match op {
        MatrixOp::Svd { vectors } if REFLECTS => {
            jacobi::svd([m, n], if vectors { 1 + m + n } else { 1 }, a, packed, room)
        }
        _ if REFLECTS => return small::apply(&mut Vectors::new(), MatrixOp::Qr, [m, n], a, packed),
        MatrixOp::Eigh { vectors } => jacobi::eigh(n, if vectors { n + 1 } else { 1 }, a, packed),
        _ => return small::apply(&mut Vectors::new(), op, [m, n], a, packed),
    }
    V::constant(-1.0)
}
