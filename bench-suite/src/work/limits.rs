//! The machine's own limits: loops that do nothing but move bytes, or nothing but multiply and add.

use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use abaca_bench_rows::unchecked;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_storage::{Buffer, threads};
use anyhow::{Ok, Result};

use super::cost;
use crate::catalogue::{Family, array};
use crate::protocol::Work;
use crate::row::{Operation, Row, Type};

const LIMIT: Family = Family("limit", "machine");
/// Below this many bytes a row's time is that of a call, and no limit of the machine's.
pub(crate) const SMALLEST: u64 = 16 << 10;
/// Elements that a pass reads before it turns to writing.
const STRETCH: usize = 1024;
/// Chains of multiply-adds in flight: enough for two units with a latency of 5, and they fit 16 registers.
const CHAINS: usize = 12;

/// The row that reads so many bytes and writes so many.
pub(crate) fn pass(read: u64, written: u64) -> Row {
    LIMIT.row(Operation::Pass, [read, written].map(|bytes| array([bytes as usize / size_of::<f32>()])))
}

/// The row that does so many floating-point operations.
pub(crate) fn fma(flops: u64, dtype: Type) -> Row {
    LIMIT.row(Operation::Fma, [array([1]).of(dtype)]).sized(flops as usize)
}

/// The limits of a row: its traffic and, for a product, its arithmetic.
pub(crate) fn limits_of(row: &Row) -> Vec<Row> {
    let cost = cost(row);
    let arithmetic = (cost.flops > 0).then(|| fma(cost.flops, row.dtype()));
    let both = [pass(cost.read, cost.written)].into_iter().chain(arithmetic);
    both.filter(|_| cost.bytes() >= SMALLEST).collect()
}

/// A limit on one thread and on all of them.
pub(super) fn spell(row: &Row) -> Result<Vec<Work>> {
    let (flops, dtype) = (row.size, row.dtype());
    let shared = |shares: usize| match row.operation {
        Operation::Pass => passing(row.inputs[0].bytes() / shares, row.inputs[1].bytes() / shares, shares),
        _ => unchecked(move || {
            threads::run(shares, |_| match dtype {
                Type::F64 => dispatch(MultiplyAdds::<f64>(flops / shares, PhantomData)),
                _ => dispatch(MultiplyAdds::<f32>(flops / shares, PhantomData)),
            });
            Ok(())
        }),
    };
    [1, threads::available()].into_iter().map(shared).collect()
}

fn passing(read: usize, written: usize, shares: usize) -> Result<Work> {
    // Filled, because memory that was never written is one page of zeros many times over.
    let filled = |bytes: usize| {
        let mut buffer = Buffer::new(bytes / size_of::<f32>() * size_of::<f32>())?;
        buffer.as_mut_slice()?.fill(1.0f32);
        Ok(buffer)
    };
    let parts =
        (0..shares).map(|_| Ok((filled(read)?, Mutex::new(filled(written)?)))).collect::<Result<Vec<_>>>()?;
    unchecked(move || {
        threads::try_run(shares, |share| {
            let (source, target) = &parts[share];
            let mut target = target.lock().unwrap_or_else(PoisonError::into_inner);
            dispatch(Pass(source.as_slice()?, target.as_mut_slice()?));
            Ok(())
        })
    })
}

struct Pass<'a>(&'a [f32], &'a mut [f32]);

impl Job for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let Self(source, target) = self;
        if source.len() == target.len() {
            return target.copy_from_slice(source);
        }
        if source.len() == 2 * target.len() {
            let (left, right) = source.split_at(target.len());
            for ((sum, x), y) in target.iter_mut().zip(left).zip(right) {
                *sum = x + y;
            }
            return;
        }
        // Reads and writes alternate, so that memory serves both at once.
        let piece = target.len().div_ceil(source.len().div_ceil(STRETCH).max(1)).next_multiple_of(64).max(64);
        let (mut pieces, mut seen) = (target.chunks_mut(piece), [0u32; 64]);
        for stretch in source.chunks(STRETCH) {
            for line in stretch.as_chunks::<64>().0 {
                for (seen, x) in seen.iter_mut().zip(line) {
                    *seen ^= x.to_bits();
                }
            }
            if let Some(piece) = pieces.next() {
                piece.fill(1.0);
            }
        }
        black_box(seen);
    }
}

struct MultiplyAdds<T>(usize, PhantomData<T>);

impl<T: Real> Job for MultiplyAdds<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let one = black_box(<T::Vector<S>>::splat(T::one()));
        let mut chains = black_box([one; CHAINS]);
        for _ in 0..self.0.div_ceil(2 * CHAINS * <T::Vector<S>>::LANES) {
            for chain in &mut chains {
                *chain = chain.mul_add(one, one);
            }
        }
        for chain in chains {
            black_box(chain);
        }
    }
}
