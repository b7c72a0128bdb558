//! Seeded random arrays in random layouts, and a way to run a kernel on every machine we can mimic.

use std::sync::LazyLock;

use abaca_kernels::{DType, Element, Kernel, Layout, Monoid, Operand, Result, Shape, launch};
use abaca_scalar::{Backend, Scalar, with_element};
use abaca_storage::Buffer;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The byte in every gap between an array's elements.
const GAP: u8 = 0xa5;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn word(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.u64(..bound as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly the types that have tuned code.
    pub fn dtype(&mut self) -> DType {
        if self.one_in(2) { self.pick(&DType::ALL) } else { self.pick(&[DType::F32, DType::F32, DType::F64]) }
    }

    /// `rank` extents around the sizes where loops change, with at most `most` elements in all.
    pub fn extents(&mut self, rank: usize, most: usize) -> Vec<usize> {
        let sizes = [1, 2, 2, 3, 3, 4, 5, 7, 8, 10, 15, 16, 17, 32, 33, 49, 64, 100, 257, 600, 1100, 5000];
        let mut extents: Vec<usize> =
            (0..rank).map(|_| if self.one_in(60) { 0 } else { self.pick(&sizes) }).collect();
        while extents.iter().map(|&n| n.max(1)).product::<usize>() > most {
            let axis = self.below(rank);
            extents[axis] = extents[axis].div_ceil(3);
        }
        extents
    }

    /// Half the time row-major; otherwise transposed, reversed, stepped, offset and perhaps stretched.
    pub fn layout(&mut self, extents: &[usize], may_overlap: bool) -> Layout {
        if self.one_in(2) {
            return row_major(extents);
        }
        let mut order: Vec<usize> = (0..extents.len()).rev().collect();
        for i in 1..order.len() {
            if self.one_in(2) {
                order.swap(i, self.below(i));
            }
        }
        let (mut strides, mut offset, mut next) = (vec![0; extents.len()], self.below(3), 1);
        for axis in order {
            if may_overlap && self.one_in(10) {
                strides[axis] = self.below(2) as isize;
                continue;
            }
            next = next * self.pick(&[1, 1, 1, 1, 2]) + self.pick(&[0, 0, 0, 0, 0, 1]);
            strides[axis] = next as isize;
            if self.one_in(6) {
                strides[axis] *= -1;
                offset += next * extents[axis].saturating_sub(1);
            }
            next *= extents[axis].max(1);
        }
        Layout::new(Shape::new(extents).unwrap(), &strides, offset).unwrap()
    }

    /// A value that shows a change of order. Floats are near ±1, so that products stay finite.
    pub fn value(&mut self, dtype: DType, special_odds: usize) -> Scalar {
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 0.0, -0.0];
        match dtype {
            DType::Bool => (!self.one_in(special_odds.min(50))).into(),
            _ if !dtype.is_float() => Scalar::from_word(dtype, self.word() | 1),
            _ if self.one_in(special_odds) => Scalar::from_f64(dtype, self.pick(&specials)),
            _ => {
                let size = 1.0 + (self.word() as i64 as f64) / 2f64.powi(67);
                Scalar::from_f64(dtype, size * self.pick(&[1.0, -1.0]))
            }
        }
    }

    pub fn array(&mut self, dtype: DType, layout: Layout) -> Array {
        let odds = self.pick(&[1, 30, usize::MAX, usize::MAX, usize::MAX, usize::MAX]);
        Array::from_fn(dtype, layout, || self.value(dtype, odds))
    }

    pub fn input(&mut self, dtype: DType, extents: &[usize]) -> Array {
        let layout = self.layout(extents, true);
        self.array(dtype, layout)
    }

    pub fn output(&mut self, dtype: DType, extents: &[usize]) -> Array {
        let layout = self.layout(extents, false);
        self.array(dtype, layout)
    }
}

pub fn row_major(extents: &[usize]) -> Layout {
    Layout::contiguous(Shape::new(extents).unwrap())
}

pub struct Array {
    pub operand: Operand,
    pub buffer: Buffer,
}

impl Array {
    pub fn from_fn(dtype: DType, layout: Layout, mut value: impl FnMut() -> Scalar) -> Self {
        let operand = Operand { dtype, layout };
        let mut buffer = Buffer::new(operand.bytes()).unwrap();
        buffer.bytes_mut().fill(GAP);
        for offset in operand.layout.offsets() {
            let bytes = &mut buffer.bytes_mut()[offset * dtype.size()..][..dtype.size()];
            with_element!(dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&value().to::<T>())));
        }
        Self { operand, buffer }
    }

    pub fn new<T: Element>(elements: &[T], extents: &[usize]) -> Self {
        Self {
            operand: Operand { dtype: T::DTYPE, layout: row_major(extents) },
            buffer: Buffer::from_slice(elements).unwrap(),
        }
    }

    pub fn operand(&self) -> Operand {
        self.operand.clone()
    }

    /// The elements of a view of the same buffer, in row-major order.
    pub fn values_at(&self, layout: &Layout) -> Vec<Scalar> {
        let (dtype, size) = (self.operand.dtype, self.operand.dtype.size());
        let value = |offset: usize| {
            let mut word = [0; 8];
            word[..size].copy_from_slice(&self.buffer.bytes()[offset * size..][..size]);
            Scalar::from_word(dtype, u64::from_le_bytes(word))
        };
        layout.offsets().map(value).collect()
    }

    pub fn values(&self) -> Vec<Scalar> {
        self.values_at(&self.operand.layout)
    }

    /// A copy of this array after a kernel has written it.
    pub fn written(&self, kernel: &dyn Kernel, inputs: &[&Array]) -> Result<Array> {
        let mut buffer = Buffer::from_slice(self.buffer.bytes()).unwrap();
        let inputs: Vec<&[u8]> = inputs.iter().map(|input| input.buffer.bytes()).collect();
        launch(kernel, &inputs, &mut [buffer.bytes_mut()]).map(|()| Array { operand: self.operand(), buffer })
    }

    /// Asserts that the elements are `expected`, and that nothing wrote between them.
    #[track_caller]
    pub fn assert_holds(mut self, expected: &[Scalar], context: &dyn std::fmt::Debug) {
        assert_same(&self.values(), expected, context);
        let size = self.operand.dtype.size();
        for offset in self.operand.layout.offsets() {
            self.buffer.bytes_mut()[offset * size..][..size].fill(GAP);
        }
        assert!(self.buffer.bytes().iter().all(|&byte| byte == GAP), "a gap was written by {context:?}");
    }
}

/// Asserts equal bits, with all NaNs alike.
#[track_caller]
pub fn assert_same(found: &[Scalar], expected: &[Scalar], context: &dyn std::fmt::Debug) {
    assert_eq!(found.len(), expected.len());
    for (index, (a, b)) in found.iter().zip(expected).enumerate() {
        let same = a == b || a.to::<f64>().is_nan() && b.to::<f64>().is_nan();
        assert!(same, "element {index} is {a:?}, not {b:?}, on {} for {context:?}", Backend::active());
    }
}

/// The meaning of a monoid on a type that is no half.
pub fn combine(monoid: Monoid, a: Scalar, b: Scalar) -> Scalar {
    match (monoid, a.dtype()) {
        (Monoid::Sum, DType::F32) => (a.to::<f32>() + b.to::<f32>()).into(),
        (Monoid::Sum, DType::F64) => (a.to::<f64>() + b.to::<f64>()).into(),
        (Monoid::Sum, dtype) => Scalar::from_word(dtype, a.word().wrapping_add(b.word())),
        (Monoid::Product, DType::F32) => (a.to::<f32>() * b.to::<f32>()).into(),
        (Monoid::Product, DType::F64) => (a.to::<f64>() * b.to::<f64>()).into(),
        (Monoid::Product, dtype) => Scalar::from_word(dtype, a.word().wrapping_mul(b.word())),
        _ if beats(monoid, b, a) => b,
        _ => a,
    }
}

/// Whether `challenger` is strictly less (for `Min`) or greater than `holder`. NaN beats every number.
pub fn beats(monoid: Monoid, challenger: Scalar, holder: Scalar) -> bool {
    let order = match holder.dtype() {
        dtype if dtype.is_float() => match (challenger.to::<f64>(), holder.to::<f64>()) {
            (a, b) if a.is_nan() || b.is_nan() => return !b.is_nan(),
            (a, b) => a.total_cmp(&b),
        },
        dtype if dtype.is_signed() => challenger.to::<i64>().cmp(&holder.to()),
        _ => challenger.word().cmp(&holder.word()),
    };
    if monoid == Monoid::Min { order.is_lt() } else { order.is_gt() }
}

pub fn computed(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// A monoid that the type has.
pub fn monoid_for(random: &mut Random, dtype: DType) -> Monoid {
    let monoids = [Monoid::Min, Monoid::Max, Monoid::Product, Monoid::Sum, Monoid::Sum, Monoid::Sum];
    random.pick(&monoids[..if dtype == DType::Bool { 2 } else { 6 }])
}

/// Runs `test` on each back end with one thread, and if `threaded` with 2, 3 and 7 too, and cut for 43.
pub fn everywhere(threaded: bool, test: impl Fn() + Sync) {
    static POOLS: LazyLock<[ThreadPool; 3]> =
        LazyLock::new(|| [2, 3, 7].map(|n| ThreadPoolBuilder::new().num_threads(n).build().unwrap()));
    // So that valgrind sees a use after free.
    abaca_storage::pool::set_limit(0);
    Backend::for_each(|_| {
        abaca_kernels::threads::with_limit(1, &test);
        if threaded {
            abaca_kernels::threads::simulate(43, &test);
            POOLS.iter().for_each(|pool| pool.install(|| abaca_kernels::threads::with_eager_helpers(&test)));
        }
    });
}

/// Asserts that the kernel which `plan` makes writes `expected` to `output`, everywhere.
pub fn check<K: Kernel>(
    plan: impl Fn() -> Result<K> + Sync,
    inputs: &[&Array],
    output: &Array,
    expected: &[Scalar],
) {
    let large = inputs.iter().chain([&output]).any(|array| array.operand.shape().count() > 8000);
    everywhere(large, || {
        let kernel = plan().unwrap();
        output.written(&kernel, inputs).unwrap().assert_holds(expected, &kernel);
    });
}
