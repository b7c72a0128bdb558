//! Complex numbers. A variable holds its parts along a last axis of two, so loops, calls and files need no more than that.
//! An equation takes them apart and puts them together, which cancels between neighbours.

use std::sync::Arc;

use abaca_program::complex::{Complexes, Number, fourier};
use abaca_program::{ArrayType, Atom, Builder, Emit, Error, Program, Result, ensure};
use abaca_scalar::{DType, Scalar};
use abaca_shape::Shape;

use crate::bind::Bind;
use crate::parameters::Python;

/// The type of the parts, if a type such as `c64[3]` is complex.
pub(crate) fn part_dtype(text: &str) -> Option<DType> {
    match text.split('[').next() {
        Some("c64") => Some(DType::F32),
        Some("c128") => Some(DType::F64),
        _ => None,
    }
}

/// The parts of a literal such as `(1-2.5e-3j)` or `1j`.
fn parts(text: &str, dtype: DType) -> Result<[Scalar; 2]> {
    let text = text.trim_matches(['(', ')']);
    let (re, im) = text.strip_suffix('j').map_or((text, "0"), |both| {
        let is_sign = |&(at, _): &(usize, &str)| at > 0 && !both[..at].ends_with('e');
        both.rmatch_indices(['+', '-']).find(is_sign).map_or(("0", both), |(at, _)| both.split_at(at))
    });
    Ok([Python(re).scalar(dtype)?, Python(im).scalar(dtype)?])
}

pub(crate) fn literal(b: &mut Builder, text: &str, dtype: DType) -> Result<Atom> {
    Complexes(b).interleaved(parts(text, dtype)?.map(Atom::Literal).into())
}

/// A complex literal whose imaginary part is zero.
pub(crate) fn real_literal(text: &str, dtype: DType) -> Result<Scalar> {
    let [re, im] = parts(text, dtype)?;
    ensure!(!im.to::<bool>(), "read", "the parameter `{text}` must be a real number");
    Ok(re)
}

/// JAX's cotangent of a complex number is the conjugate of that of its parts. So a reverse rule gets conjugates from `first`
/// on, and its results are conjugated. The marks say which inputs and outputs are complex.
pub(crate) fn conjugated(
    rule: &Arc<Program>,
    first: usize,
    [inputs, outputs]: [&[bool]; 2],
) -> Result<Arc<Program>> {
    let flipped = |b: &mut Builder, atoms: &[Atom], marks: &[bool]| {
        let c = &mut Complexes(b);
        let mut flip =
            |both| c.deinterleaved(both).and_then(|z| c.conjugate(&z)).and_then(|z| c.interleaved(z));
        atoms
            .iter()
            .zip(marks)
            .map(|(&x, &is_complex)| if is_complex { flip(x) } else { Ok(x) })
            .collect::<Result<Vec<_>>>()
    };
    Builder::build(&rule.input_types(), |b, all| {
        let first = first.min(inputs.len());
        let (values, cotangents) = all.split_at(all.len() - inputs.len() + first);
        let cotangents = flipped(b, cotangents, &inputs[first..])?;
        let results = rule.eval(&mut b.forwarding(), [values, &cotangents].concat())?;
        flipped(b, &results, outputs)
    })?
    .pruned()
}

impl Bind<'_> {
    /// Lowers an equation that has a complex operand or result, and that holds no program or only an operator.
    pub(crate) fn complex(&self, b: &mut Builder) -> Result<Vec<Atom>> {
        let (c, [complex_operands, complex_results]) = (&mut Complexes(b), self.is_complex);
        let makes_complex =
            ["complex", "conj", "convert_element_type", "dot_general", "empty", "empty2", "fft", "iota"]
                .contains(&self.name);
        ensure!(
            makes_complex || complex_operands.contains(&true),
            self.name,
            "it gives no complex numbers for real ones"
        );
        let mut operands = Vec::new();
        for (&x, &is_complex) in self.operands.iter().zip(complex_operands) {
            operands.push(if is_complex { c.deinterleaved(x)? } else { x.into() });
        }
        let of_parts = |(ty, &is_complex): (&ArrayType, &bool)| {
            Ok(ArrayType {
                dtype: ty.dtype,
                shape: Shape::new(&ty.shape[..ty.shape.rank() - usize::from(is_complex)])?,
            })
        };
        let types = self.types.iter().zip(complex_results).map(of_parts).collect::<Result<Vec<_>>>()?;
        let results = match (self.name, &operands[..]) {
            ("complex", &[Number { re, im: None }, Number { re: im, im: None }]) => {
                let shape = &self.result().map(|_| &types[types.len() - 1])?.shape;
                vec![[c.0.broadcast(&re, shape)?, c.0.broadcast(&im, shape)?].into()]
            }
            ("real", [z]) => vec![z.re.into()],
            ("imag", &[z]) => vec![c.parts(z)?[1].into()],
            ("conj", [z]) => {
                self.ignore(&["input_dtype"]);
                vec![c.conjugate(z)?]
            }
            ("convert_element_type", [z]) if complex_results == [false] && types[0].dtype.is_float() => {
                vec![c.convert(&z.re.into(), types[0].dtype)?]
            }
            ("fft", &[z]) => vec![self.fft(c, z)?],
            _ => match self.factors(c, &operands)? {
                Some(results) => results,
                None => self.as_if_real(c, operands, &types)?,
            },
        };
        ensure!(
            results.len() == types.len(),
            self.name,
            "it gives {} results, but the text has {}",
            results.len(),
            types.len()
        );
        let mut atoms = Vec::new();
        for (z, &is_complex) in results.into_iter().zip(complex_results) {
            ensure!(
                is_complex || z.im.is_none(),
                self.name,
                "it gives a complex result, but the text says otherwise"
            );
            atoms.push(if is_complex { c.interleaved(z)? } else { z.re });
        }
        Ok(atoms)
    }

    /// Lowers the same equation on real arrays, and applies what comes of that to the complex ones.
    fn as_if_real(
        &self,
        c: &mut Complexes<'_>,
        operands: Vec<Number>,
        types: &[ArrayType],
    ) -> Result<Vec<Number>> {
        let is_plain = self.programs.iter().all(|(key, _)| *key == "update_jaxpr");
        ensure!(is_plain, self.name, "an operator on complex numbers is not supported");
        let program =
            Builder::build(&operands.iter().map(|z| c.type_of(z)).collect::<Vec<_>>(), |b, operands| {
                Bind { operands, types, programs: self.programs.clone(), rule_fault: None, ..*self }.real(b)
            })?;
        program.eval(c, operands)
    }

    fn fft(&self, c: &mut Complexes<'_>, z: Number) -> Result<Number> {
        let (lengths, rank) = (self.get("fft_lengths")?.axes()?, c.shape(&z).rank());
        let first = rank
            .checked_sub(lengths.len())
            .ok_or_else(|| Error::invalid(self.name, "it has too many lengths"))?;
        let axes = Vec::from_iter(first..rank);
        match self.get("fft_type")?.variant() {
            "0" | "FFT" => fourier::fft(c, z, &axes, false),
            "1" | "IFFT" => fourier::fft(c, z, &axes, true),
            "2" | "RFFT" if z.im.is_none() => fourier::rfft(c, z.re, &axes),
            "3" | "IRFFT" => {
                fourier::irfft(c, z, &axes, lengths.last().copied().unwrap_or(0)).map(Number::from)
            }
            kind => Err(self.unsupported("fft_type", kind)),
        }
    }
}
