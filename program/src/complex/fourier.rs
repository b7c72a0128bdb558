//! Fourier transforms along any axes, of any length, with NumPy's signs and scales.
//!
//! The primitive takes lengths whose prime factors are small. Another is a convolution with a chirp (Bluestein), through
//! transforms of a length that it does take, so every length costs `n log n`.

use std::f64::consts::PI;

use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Axes, Fourier, MatrixOp};

use super::{Complexes, Number, ending};
use crate::error::ensure;
use crate::lower::expand_dims;
use crate::{Atom, Emit, Primitive, Result};

/// The transform along each axis, or its inverse.
///
/// # Errors
/// If an axis is missing or empty, or the parts are not `f32` or `f64`.
pub fn fft(c: &mut Complexes<'_>, z: Number, axes: &[usize], inverse: bool) -> Result<Number> {
    let count: f64 =
        lengths(c, if inverse { "ifft" } else { "fft" }, z, axes)?.iter().map(|&len| len as f64).product();
    let z = axes.iter().rev().try_fold(z, |z, &axis| unscaled(c, z, axis, inverse))?;
    if inverse { c.map_with(Op::Mul, &z, count.recip()) } else { Ok(z) }
}

/// The transform of real numbers, with only the first `n / 2 + 1` terms along the last of the axes.
///
/// # Errors
/// As for [`fft`], or if there is no axis.
pub fn rfft(c: &mut Complexes<'_>, x: Atom, axes: &[usize]) -> Result<Number> {
    let lengths = lengths(c, "rfft", x.into(), axes)?;
    ensure!(shapes: !axes.is_empty(), "rfft", "it needs an axis");
    let (len, (others, axis)) = (lengths[axes.len() - 1], (&axes[..axes.len() - 1], axes[axes.len() - 1]));
    let half = if Fourier::Real.takes(len) {
        primitive(c, Fourier::Real, &[x], axis)?
    } else {
        let whole = unscaled(c, x.into(), axis, false)?;
        c.narrow(&whole, axis, 0, len / 2 + 1)?
    };
    fft(c, half, others, false)
}

/// The inverse of [`rfft`], for a last axis that had `len` elements.
///
/// # Errors
/// As for [`rfft`], or if that axis does not now have `len / 2 + 1`.
pub fn irfft(c: &mut Complexes<'_>, z: Number, axes: &[usize], len: usize) -> Result<Atom> {
    let (mut lengths, terms) = (lengths(c, "irfft", z, axes)?, len / 2 + 1);
    ensure!(shapes: len > 0 && lengths.pop() == Some(terms), "irfft", "{len} real numbers have {terms} terms, but the shape is {}", c.shape(&z));
    let (others, axis, dtype) = (&axes[..axes.len() - 1], axes[axes.len() - 1], c.dtype(&z));
    // Each term but the real ones at the ends stands for its conjugate too.
    let (numbers, count) = (
        c.0.iota(DType::I64, terms, axis, c.shape(&z).rank())?,
        lengths.iter().fold(len as f64, |count, &len| count * len as f64),
    );
    let weights = c.0.formula(|f| {
        let (k, [one, two]) = (
            f.term(numbers),
            [1.0, 2.0].map(|weight| f.term(Atom::Literal(Scalar::from_f64(dtype, weight / count)))),
        );
        (k.equals(0.0) | (k + k).equals(len as f64)).select(one, two).atom
    })?;
    let z = c.map(Op::Mul, &[&z, &weights.into()])?;
    let z = others.iter().rev().try_fold(z, |z, &axis| unscaled(c, z, axis, true))?;
    if Fourier::RealTransposed.takes(len) {
        let parts = c.parts(z)?;
        return Ok(primitive(c, Fourier::RealTransposed, &parts, axis)?.re);
    }
    let whole = padded(c, z, axis, len)?;
    Ok(unscaled(c, whole, axis, true)?.re)
}

fn lengths(c: &Complexes<'_>, operation: &str, z: Number, axes: &[usize]) -> Result<Axes> {
    ensure!(types: matches!(c.dtype(&z), DType::F32 | DType::F64), operation, "it takes f32 or f64");
    let lengths = axes.iter().map(|&axis| c.extent(operation, &z, axis)).collect::<Result<Axes>>()?;
    ensure!(shapes: !lengths.contains(&0), operation, "an axis to transform is empty, in shape {}", c.shape(&z));
    Ok(lengths)
}

fn primitive(c: &mut Complexes<'_>, kind: Fourier, parts: &[Atom], axis: usize) -> Result<Number> {
    let mut shape = Axes::from_slice(&c.0.shape(&parts[0]));
    let matrices = ending(&shape, shape.len() - axis - 1, &[shape[axis + 1..].iter().product()]);
    let parts = parts.iter().map(|part| c.0.reshape(part, &matrices)).collect::<Result<Vec<_>>>()?;
    let both = c.0.apply(Primitive::Matrix(MatrixOp::Fourier(kind)), &parts)?[0];
    let z = if kind == Fourier::RealTransposed { both.into() } else { c.unstacked(both, axis)? };
    shape[axis] = c.shape(&z)[axis];
    c.reshape(&z, &shape)
}

/// With its parts exchanged before and after, a transform turns the other way.
fn unscaled(c: &mut Complexes<'_>, z: Number, axis: usize, inverse: bool) -> Result<Number> {
    let exchanged = |[re, im]: [Atom; 2]| if inverse { [im, re] } else { [re, im] };
    let parts = exchanged(c.parts(z)?);
    let result = match Fourier::Complex.takes(c.shape(&z)[axis]) {
        true => primitive(c, Fourier::Complex, &parts, axis)?,
        false => by_chirp(c, parts.into(), axis)?,
    };
    Ok(exchanged(c.parts(result)?).into())
}

fn padded(c: &mut Complexes<'_>, z: Number, axis: usize, len: usize) -> Result<Number> {
    let mut rest = Axes::from_slice(&c.shape(&z));
    rest[axis] = len - rest[axis];
    let zeros = c.full(Scalar::zero(c.dtype(&z)), &rest)?;
    c.concat(&[z, zeros], axis)
}

/// As `2jk = j² + k² - (k - j)²`, the transform is `w (wx ⋆ w̄)`, with `w[j] = e^(-πi j² / n)`.
fn by_chirp(c: &mut Complexes<'_>, z: Number, axis: usize) -> Result<Number> {
    let (shape, dtype) = (c.shape(&z), c.dtype(&z));
    let n = shape[axis];
    ensure!(shapes: n < 1 << 30, "fft", "a length with a large prime factor must be under 2^30, not {n}");
    let len = [1, 3, 5, 9, 15]
        .map(|odd| odd * (2 * n - 1).div_ceil(odd).next_power_of_two())
        .into_iter()
        .fold(usize::MAX, usize::min);
    // The chirp goes round the circle both ways, with zeros in the middle. It stays in `f64` until it is used.
    let numbers = c.0.iota(DType::I64, len, 0, 1)?;
    let chirp: Number = c.0.formula(|f| {
        let j = f.term(numbers).zip(Op::Min, len as f64 - f.term(numbers));
        let half_turns = (j * j + n as f64).zip(Op::Rem, 2.0 * n as f64) - n as f64;
        let angle = half_turns.map(Op::Convert(DType::F64)) / n as f64 * -PI;
        [Op::Cos, Op::Sin].map(|op| j.below(n as f64).select(angle.map(op), 0.0).atom).into()
    })?;
    let filter = c.conjugate(&chirp)?;
    let filter = unscaled(c, filter, 0, false)?;
    let (filter, chirp) = (c.map_with(Op::Div, &filter, len as f64)?, c.narrow(&chirp, 0, 0, n)?);
    let mut along_axis = |line: Number| {
        let line = c.convert(&line, dtype)?;
        expand_dims(c, &line, &(0..shape.rank()).filter(|&other| other != axis).collect::<Axes>())
    };
    let (filter, chirp) = (along_axis(filter)?, along_axis(chirp)?);
    let z = c.map(Op::Mul, &[&z, &chirp])?;
    let z = padded(c, z, axis, len)?;
    let z = unscaled(c, z, axis, false)?;
    let z = c.map(Op::Mul, &[&z, &filter])?;
    let z = unscaled(c, z, axis, true)?;
    let z = c.narrow(&z, axis, 0, n)?;
    c.map(Op::Mul, &[&z, &chirp])
}

/// The cotangents of the primitive's operands, given that of its result.
pub(crate) fn transpose(c: &mut Complexes<'_>, kind: Fourier, cotangent: Atom) -> Result<Vec<Atom>> {
    let axis = c.0.shape(&cotangent).rank() - 2;
    let result = if kind == Fourier::RealTransposed {
        primitive(c, Fourier::Real, &[cotangent], axis)?
    } else {
        let z = c.unstacked(cotangent, axis)?;
        let parts = c.parts(z)?;
        if kind == Fourier::Real {
            primitive(c, Fourier::RealTransposed, &parts, axis)?
        } else {
            unscaled(c, z, axis, true)?
        }
    };
    Ok([Some(result.re), result.im].into_iter().flatten().collect())
}
