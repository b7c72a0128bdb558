//! Every kernel on fixed inputs, and a training run, with their committed fingerprints.

use abaca_autograd::{
    AnyTensor, Complex, DType, Op, Parameters, Result, Rng, Sliding, Tensor, Tensors, compile,
};
use abaca_program::{Emit, Primitive, Reduction};
use abaca_scalar::Monoid;
use abaca_shape::Bounds;

use crate::models::Sizes;

/// Some work, and the fingerprint of its results. A release that changes one says so in the changelog.
pub type Sweep = (fn() -> Result<Vec<AnyTensor>>, u64);

pub const KERNELS: [Sweep; 12] = [
    (maps, 0xfa07_52b7_c50e_1022),
    (multiply_adds, 0xc38a_644b_442d_aa42),
    (arrays, 0x431a_d174_3024_406f),
    (fused, 0xfb3d_7480_6f91_7207),
    (matrices::<f32>, 0x1684_be76_c49d_cf17),
    (matrices::<f64>, 0xb343_f1ca_c893_fbf6),
    (algebra::<f32>, 0xe3e0_07c1_d65e_8d3c),
    (algebra::<f64>, 0x99ae_6d8f_200b_7abd),
    (spectra::<f32>, 0x0049_7997_2976_8c77),
    (spectra::<f64>, 0x961a_b068_b051_dce1),
    (tiny_factors::<f32>, 0x9fe5_187a_1b0d_7ac4),
    (tiny_factors::<f64>, 0x80f8_18ce_07bb_40ea),
];

pub const TRAINING: Sweep = (|| Ok(THREADED.train(THREADED.start()?, 3)?.tensors()), 0x166e_5e1c_9f8f_0575);

/// Large enough that products, maps and sums are split among threads, and odd so that they split unevenly.
const THREADED: Sizes = Sizes { batch: 131, inputs: 301, hidden: 523 };

const MONOIDS: [Monoid; 4] = [Monoid::Sum, Monoid::Product, Monoid::Min, Monoid::Max];

fn normal(seed: u64, shape: &[usize], dtype: DType) -> Result<AnyTensor> {
    (Rng::new(seed).normal::<f64>(shape)? * 3.0).into_any().convert(dtype)
}

fn maps() -> Result<Vec<AnyTensor>> {
    let specials =
        Tensor::from([0.0, -0.0, 1.0, -1.0, 0.5, 1e-40, 1e-310, 90.0, -100.0, 1e12, f64::INFINITY, f64::NAN]);
    let mut results = Vec::new();
    for dtype in
        [DType::Bool, DType::I8, DType::I32, DType::U64, DType::F16, DType::BF16, DType::F32, DType::F64]
    {
        let column =
            |seed| Tensors.concat(&[specials.as_any().convert(dtype)?, normal(seed, &[201], dtype)?], 0);
        let (x, y) = (column(0)?, column(1)?.zip(Op::Max, -2.0)?);
        let operands = [&x.zip(Op::Lt, &y)?, &x, &y];
        for op in Op::PLAIN.iter().copied().chain(DType::ALL.map(Op::Convert)) {
            let operands = if op.arity() == 1 { &operands[1..2] } else { &operands[3 - op.arity()..] };
            if op.result(&operands.iter().map(|x| x.dtype()).collect::<Vec<_>>()).is_some() {
                results.push(Tensors.map(op, operands)?);
            }
        }
    }
    Ok(results)
}

fn multiply_adds() -> Result<Vec<AnyTensor>> {
    let sum = |dtype| {
        let [x, y, z] = [12, 13, 14].map(|seed| normal(seed, &[213], dtype));
        Tensors.map(Op::MulAdd, &[&x?, &y?, &z?])
    };
    [DType::F16, DType::BF16, DType::F32, DType::F64].into_iter().map(sum).collect()
}

fn arrays() -> Result<Vec<AnyTensor>> {
    let mut results = Vec::new();
    for dtype in [DType::I32, DType::BF16, DType::F32, DType::F64] {
        let x = normal(2, &[5, 301, 3], dtype)?;
        let folds = MONOIDS.map(Reduction::Fold).into_iter().chain([Reduction::ArgMin, Reduction::ArgMax]);
        for (reduction, axes) in
            folds.flat_map(|fold| [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]].map(|axes| (fold, axes)))
        {
            results.push(Tensors.reduce(reduction, &x, axes)?);
        }
        let index = [Rng::new(3).integers::<i32>(-2..9, [301])?.into_any()];
        for monoid in MONOIDS {
            results.push(Tensors.one(Primitive::Cumulative { monoid, axis: 1 }, &[&x])?);
            results.push(Tensors.scatter(
                normal(4, &[5, 7, 3], dtype)?,
                &x,
                1,
                &index,
                Bounds::Drop,
                Some(monoid),
            )?);
        }
        results.extend([
            Tensors.gather(&x, 1, &index, Bounds::Check)?,
            Tensors.one(Primitive::Argsort(1), &[&x])?,
            Tensors.one(Primitive::Sort(1), &[&x])?,
        ]);
        for (rows, inner, columns) in [(1, 300, 37), (37, 300, 1), (19, 530, 35)] {
            let (a, b) = (normal(5, &[rows, inner], dtype)?, normal(6, &[inner, columns], dtype)?);
            results.push(Tensors.one(Primitive::Dot { batch: 0, inner: 1 }, &[&a, &b])?);
        }
    }
    Ok(results)
}

fn matrices<T: abaca_autograd::Float>() -> Result<Vec<AnyTensor>> {
    let tall = normal(8, &[2, 53, 37], T::DTYPE)?.typed::<T>()?;
    let (gram, (q, r), (u, s, vt)) = (tall.mt()?.matmul(&tall)?, tall.qr()?, tall.svd()?);
    let (w, v) = gram.eigh()?;
    Ok([gram.cholesky()?, (&gram + &r).solve(&tall.mt()?)?, q, r, u, s, vt, w, v]
        .map(Tensor::into_any)
        .into())
}

/// Matrices in lanes, matrices of several blocks, complex ones, and transforms of each kind of length.
fn algebra<T: abaca_autograd::Float>() -> Result<Vec<AnyTensor>> {
    let mut results = Vec::new();
    for shape in [[19, 3, 3], [5, 12, 12], [1, 270, 270]] {
        let a = normal(9, &shape, T::DTYPE)?.typed::<T>()?;
        let factor = (a.matmul(&a.mt()?)? + Tensor::eye(shape[1])?).cholesky()?;
        results.extend((factor, a.solve(&a.narrow(2, 0, 2)?)?, a.eigh()?).tensors());
    }
    let complex = |shape: &[usize]| {
        Complex::<T>::new(normal(10, shape, T::DTYPE)?.typed()?, normal(11, shape, T::DTYPE)?.typed()?)
    };
    let z = complex(&[21, 21])?;
    results.extend((z.inv()?, z.qr()?, z.eigh()?, z.svd()?, z.sqrt() / z.log()).tensors());
    for len in [840, 67, 1430] {
        let z = complex(&[3, len])?;
        results.extend(
            (z.fft([0, 1])?, z.real().rfft(1)?, z.narrow(1, 0, len / 2 + 1)?.irfft(1, len)?).tensors(),
        );
    }
    Ok(results)
}

/// Tiny matrices, whose QR and SVD run in lanes.
fn tiny_factors<T: abaca_autograd::Float>() -> Result<Vec<AnyTensor>> {
    let factors = |shape: [usize; 3]| {
        let a = normal(17, &shape, T::DTYPE)?.typed::<T>()?;
        Ok((a.qr()?, a.svd()?).tensors())
    };
    Ok([[19, 3, 3], [5, 12, 6]].into_iter().map(factors).collect::<Result<Vec<_>>>()?.concat())
}

/// A lone transform, whose lanes hold its own parts, and a complex matrix's values without their vectors.
fn spectra<T: abaca_autograd::Float>() -> Result<Vec<AnyTensor>> {
    let complex = |shape: &[usize]| {
        Complex::<T>::new(normal(15, shape, T::DTYPE)?.typed()?, normal(16, shape, T::DTYPE)?.typed()?)
    };
    let z = complex(&[21, 21])?;
    Ok((complex(&[1024])?.fft(0)?, complex(&[840])?.fft(0)?, z.eigvalsh()?, z.svdvals()?).tensors())
}

fn fused() -> Result<Vec<AnyTensor>> {
    let loss = |(image, kernel): &(Tensor<f32>, Tensor<f32>)| {
        let features =
            image.conv(kernel, &Sliding::new().same())?.gelu().max_pool([2, 2], &Sliding::new())?;
        Ok((features.softmax(-1)? * features.sin()).sum_all())
    };
    let rng = &mut Rng::new(7);
    let arguments = (Tensor::randn(rng, [4, 3, 20, 20]), Tensor::randn(rng, [16, 3, 3, 3]));
    let (image, kernel) = compile(abaca_autograd::grad(loss)).call(&arguments)?;
    Ok(vec![image.into_any(), kernel.into_any()])
}
