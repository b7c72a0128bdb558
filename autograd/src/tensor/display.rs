//! Prints tensors as NumPy prints arrays.

use std::fmt::{self, Formatter, Write};

use abaca_scalar::{DType, Element, Scalar};

use super::Tensor;
use crate::{AnyTensor, Array, Result};

/// Past this many elements, only so many at each end of an axis are shown.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// The positions that are shown along an axis, with `None` for those left out.
fn shown(array: &Array, axis: usize) -> Vec<Option<usize>> {
    let extent = array.shape()[axis];
    if array.shape().count() <= THRESHOLD || extent <= 2 * EDGE {
        return (0..extent).map(Some).collect();
    }
    (0..EDGE).map(Some).chain([None]).chain((extent - EDGE..extent).map(Some)).collect()
}

fn shown_elements(array: &Array) -> Result<Vec<Scalar>> {
    let mut offsets = vec![array.layout().offset()];
    for (axis, &stride) in array.layout().strides().iter().enumerate() {
        let positions = shown(array, axis);
        offsets = offsets
            .iter()
            .flat_map(|offset| {
                positions.iter().flatten().map(|&at| offset.wrapping_add_signed(at as isize * stride))
            })
            .collect();
    }
    offsets.into_iter().map(|offset| array.element_at(offset)).collect()
}

/// A finite float's fewest digits, up to `precision` after the point: before the point, after, exponent.
fn digits(value: Scalar, precision: usize, scientific: bool) -> [String; 3] {
    let split = |text: String| {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, ""));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        [whole, fraction.trim_end_matches('0'), exponent].map(str::to_owned)
    };
    let number = value.to::<f64>();
    let with =
        |places: usize| if scientific { format!("{number:.places$e}") } else { format!("{number:.places$}") };
    let reads_back =
        |text: &String| text.parse().is_ok_and(|read| Scalar::from_f64(value.dtype(), read) == value);
    split((0..precision).map(with).find(reads_back).unwrap_or_else(|| with(precision)))
}

/// Floats with their points in line, in scientific notation if their sizes ask for it.
fn floats(values: &[Scalar], precision: usize) -> Vec<String> {
    let sizes =
        || values.iter().map(|value| value.to::<f64>().abs()).filter(|size| size.is_finite() && *size > 0.0);
    let (least, greatest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let scientific = greatest >= 1e8 || least < 1e-4 || greatest / least > 1e3;
    let parts: Vec<_> = values
        .iter()
        .map(|&value| value.to::<f64>().is_finite().then(|| digits(value, precision, scientific)))
        .collect();
    let places = parts.iter().flatten().map(|[_, fraction, _]| fraction.len()).max().unwrap_or(0);
    let text = |(value, parts): (&Scalar, Option<[String; 3]>)| match parts {
        None => value.to::<f64>().to_string().to_lowercase(),
        Some([whole, fraction, exponent]) if scientific => {
            format!("{whole}.{fraction:0<places$}e{:+03}", exponent.parse().unwrap_or(0))
        }
        Some([whole, fraction, _]) => format!("{whole}.{fraction:places$}"),
    };
    values.iter().zip(parts).map(text).collect()
}

fn write_axis(out: &mut String, array: &Array, axis: usize, words: &mut impl Iterator<Item = String>) {
    let (inner, indent) = (array.shape().rank() - axis - 1, " ".repeat(axis + 1));
    out.push('[');
    for (count, position) in shown(array, axis).into_iter().enumerate() {
        let word = position.map_or(Some("...".to_owned()), |_| (inner == 0).then(|| words.next()).flatten());
        let column = out.len() - out.rfind('\n').map_or(0, |newline| newline + 1);
        if count > 0 && (inner > 0 || column + word.as_ref().map_or(0, String::len) + axis + 2 > LINE_WIDTH) {
            out.truncate(out.trim_end().len());
            out.extend(std::iter::repeat_n("\n", inner.max(1)).chain([&*indent]));
        } else if count > 0 {
            out.push(' ');
        }
        match word {
            Some(word) => out.push_str(&word),
            None => write_axis(out, array, axis + 1, words),
        }
    }
    out.push(']');
}

/// A precision, as in `{:.3}`, is the most digits after a float's point. A tensor that is being recorded
/// shows its type.
impl fmt::Display for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Ok(array) = self.array() else { return write!(f, "<{}>", self.ty()) };
        if array.shape().count() == 0 {
            return f.write_str("[]");
        }
        let values = shown_elements(array).map_err(|_| fmt::Error)?;
        let words = match (self.dtype(), f.precision()) {
            (dtype, Some(places)) if dtype.is_float() && array.shape().is_empty() => {
                return write!(f, "{:.places$}", values[0].to::<f64>());
            }
            _ if array.shape().is_empty() => return write!(f, "{}", values[0]),
            (dtype, precision) if dtype.is_float() => floats(&values, precision.unwrap_or(PRECISION)),
            _ => values.iter().map(ToString::to_string).collect(),
        };
        let width = if self.dtype() == DType::Bool {
            "false".len()
        } else {
            words.iter().map(String::len).max().unwrap_or(0)
        };
        let mut text = String::new();
        write_axis(&mut text, array, 0, &mut words.iter().map(|word| format!("{word:>width$}")));
        f.write_str(&text)
    }
}

/// The type, then the elements.
impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.ty(), if self.is_tracked() { " (tracked)" } else { "" })?;
        f.write_char(if self.shape().rank() > 1 { '\n' } else { ' ' })?;
        fmt::Display::fmt(self, f)
    }
}

impl<T: Element> fmt::Display for Tensor<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.any, f)
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.any, f)
    }
}
