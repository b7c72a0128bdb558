//! The radices, orders and roots of unity of a transform, which its length alone fixes.

use std::f64::consts::FRAC_PI_2;
use std::sync::{Arc, OnceLock};

use abaca_scalar::lanes::MAX_LANES;
use abaca_scalar::{Backend, DType, Op};
use abaca_shape::Fourier;
use abaca_storage::{Buffer, Cache};

use crate::Result;

/// A longer complex sequence takes two passes, so that a vector of sequences stays in the L2 cache.
const LONGEST_PASS: usize = 1024;

/// A pass takes as long to start as this many vectors of elements do.
const PASS_VECTORS: usize = 24;

static TABLES: Cache<(Fourier, usize, DType), Tables> = Cache::new(32 << 20);

/// Drops the tables that Fourier transforms keep.
pub fn free_twiddles() {
    TABLES.clear();
}

/// A complex transform within the scratch, where element `i` is vectors `2i` and `2i + 1`.
pub(super) struct Stages {
    pub len: usize,
    pub radices: Vec<usize>,
    /// For each stage: the radix's own roots, and then each butterfly's twiddle factors.
    pub twiddles: Buffer,
    /// The vector at which each element starts, with its digits reversed, and the one at which it ends.
    pub reversed: Vec<u32>,
    pub natural: Vec<u32>,
    split: OnceLock<Box<Split>>,
}

/// The same stages as two passes over one sequence.
pub(super) struct Split {
    pub first: Stages,
    pub second: Stages,
    /// For each 16 positions of the first pass's results, each twiddle factor of the second: 16 real parts and 16 imaginary ones.
    pub twiddles: Buffer,
}

pub(super) enum Tables {
    Short(Stages),
    /// Element `i` of the first pass's sequence `j` turns by root `ij`, which is the product of those of `j % 16` in `fine`
    /// and `j / 16` in `coarse`. A row of `fine` is 16 real parts and then 16 imaginary ones.
    Long {
        first: Stages,
        second: Stages,
        fine: Buffer,
        coarse: Buffer,
    },
    /// A transform of half the length. `untangling` holds `-i / 2` times each root, the real parts first, and `reals` each real element's vector.
    Real {
        half: Stages,
        untangling: Buffer,
        reals: Vec<u32>,
    },
}

/// `e^(-2πi k / n)`. Exact symmetries bring the angle under π / 4.
fn root(k: usize, n: usize) -> [f64; 2] {
    let (k, n) = ((k % n) as i128, n as i128);
    let quarters = (8 * k + n) / (2 * n);
    let angle = (4 * k - quarters * n) as f64 / n as f64 * FRAC_PI_2;
    let [cos, sin] = [Op::Cos, Op::Sin].map(|op| op.apply(&[angle.into()]).to::<f64>());
    [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quarters as usize % 4]
}

fn rounded(dtype: DType, numbers: impl Iterator<Item = f64>) -> Buffer {
    match dtype {
        DType::F32 => Buffer::from_vec(numbers.map(|x| x as f32).collect()),
        _ => Buffer::from_vec(numbers.collect()),
    }
}

/// The odd prime factors, from the largest down, and then a two, if there is one over, and fours.
fn radices(mut len: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    for radix in [4, 2].into_iter().chain(3..=Fourier::LARGEST_PRIME) {
        while len.is_multiple_of(radix) {
            radices.push(radix);
            len /= radix;
        }
    }
    radices.reverse();
    radices
}

impl Stages {
    fn new(len: usize, dtype: DType) -> Self {
        Self::of(radices(len), dtype)
    }

    fn of(radices: Vec<usize>, dtype: DType) -> Self {
        let (len, mut roots, mut reversed, mut span) = (radices.iter().product(), Vec::new(), vec![0], 1);
        for &radix in &radices {
            roots.extend((0..radix).map(|k| root(k, radix)));
            roots.extend((0..span).flat_map(|j| (1..radix).map(move |k| root(j * k, span * radix))));
            let digits = |&place: &u32| (0..radix).map(move |k| place + (2 * k * span) as u32);
            (reversed, span) = (reversed.iter().flat_map(digits).collect(), span * radix);
        }
        let (twiddles, natural) =
            (rounded(dtype, roots.into_iter().flatten()), (0..len as u32).map(|i| 2 * i));
        Self { len, radices, twiddles, reversed, natural: natural.collect(), split: OnceLock::new() }
    }

    /// Its split, if transforming `count` sequences so, one after another, takes fewer vectors than having them in the lanes.
    pub fn split(&self, count: usize, dtype: DType) -> Option<&Split> {
        let sides = |cut: usize| {
            [&self.radices[..cut], &self.radices[cut..]].map(|own| own.iter().product::<usize>())
        };
        let vectors = |[a, b]: [usize; 2], lanes: usize| a * b.div_ceil(lanes) + b * a.div_ceil(lanes);
        let cut = (1..self.radices.len()).min_by_key(|&cut| vectors(sides(cut), MAX_LANES))?;
        let own = vectors(sides(cut), Backend::active().vector_bytes() / dtype.size()) + PASS_VECTORS;
        (count.saturating_mul(own) < self.len).then_some(())?;
        Some(self.split.get_or_init(|| {
            let [first, second] =
                [&self.radices[..cut], &self.radices[cut..]].map(|own| Self::of(own.into(), dtype));
            let mut numbers = Vec::new();
            for position in (0..first.len).step_by(MAX_LANES) {
                let mut span = first.len;
                for &radix in &second.radices {
                    for (j, k) in
                        (position..span).step_by(first.len).flat_map(|j| (1..radix).map(move |k| (j, k)))
                    {
                        let roots: [_; MAX_LANES] =
                            std::array::from_fn(|lane| root((j + lane) * k, span * radix));
                        numbers.extend([0, 1].into_iter().flat_map(|part| roots.map(|root| root[part])));
                    }
                    span *= radix;
                }
            }
            Box::new(Split { first, second, twiddles: rounded(dtype, numbers.into_iter()) })
        }))
    }

    /// With room for its split, whose lanes are not all used.
    fn bytes(&self) -> usize {
        3 * self.twiddles.len() + 8 * self.len
    }
}

impl Tables {
    pub fn of(kind: Fourier, len: usize, dtype: DType) -> Result<Arc<Self>> {
        TABLES.get_or_make((kind, len, dtype), |_| {
            let tables = Self::new(kind, len, dtype);
            let bytes = match &tables {
                Self::Short(stages) => stages.bytes(),
                Self::Long { first, second, fine, coarse } => {
                    first.bytes() + second.bytes() + fine.len() + coarse.len()
                }
                Self::Real { half, .. } => 2 * half.bytes(),
            };
            Ok((tables, bytes + size_of::<Self>()))
        })
    }

    fn new(kind: Fourier, len: usize, dtype: DType) -> Self {
        if kind != Fourier::Complex {
            let half = Stages::new(len / 2, dtype);
            let roots: Vec<_> = (0..=len / 4).map(|k| root(k, len)).collect();
            let turned =
                roots.iter().map(|root| root[1] / 2.0).chain(roots.iter().map(|root| -root[0] / 2.0));
            // The transpose's result comes with its parts exchanged.
            let reals = match kind {
                Fourier::Real => half.reversed.iter().flat_map(|&place| [place, place + 1]).collect(),
                _ => half.natural.iter().flat_map(|&place| [place + 1, place]).collect(),
            };
            return Self::Real { half, untangling: rounded(dtype, turned), reals };
        }
        if len <= LONGEST_PASS {
            return Self::Short(Stages::new(len, dtype));
        }
        let mut sides = [1, 1];
        for radix in radices(len) {
            sides[usize::from(sides[1] < sides[0])] *= radix;
        }
        let [first, second] = sides;
        let fine = (0..first).flat_map(|i| {
            let roots: [_; MAX_LANES] = std::array::from_fn(|j| root(i * j, len));
            [0, 1].into_iter().flat_map(move |part| roots.map(|root| root[part]))
        });
        let coarse =
            (0..second).step_by(MAX_LANES).flat_map(|j| (0..first).flat_map(move |i| root(i * j, len)));
        let (fine, coarse) = (rounded(dtype, fine), rounded(dtype, coarse));
        Self::Long { first: Stages::new(first, dtype), second: Stages::new(second, dtype), fine, coarse }
    }
}
