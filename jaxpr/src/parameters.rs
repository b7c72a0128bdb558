//! Reads types, literals and the values of parameters.

use std::str::FromStr;

use abaca_program::lower::SignedPadding;
use abaca_program::{ArrayType, Error, Result, ensure};
use abaca_scalar::{DType, Scalar};
use abaca_shape::Axes;

use crate::MAX_RANK;
use crate::syntax::value_text;

fn unreadable(what: &str, text: &str) -> Error {
    let shown: String = text.chars().take(80).collect();
    Error::invalid("read", format_args!("expected {what}, found `{shown}`"))
}

/// The element type of the keys of JAX's default generator.
pub(crate) const KEY: &str = "key<fry>";

/// `f32[2,3]`. A key is held as its 64 bits, and a complex number as two parts along a last axis. An error names `operation`.
pub(crate) fn array_type(operation: &str, text: &str) -> Result<ArrayType> {
    let (name, extents) = text.split_at(text.find('[').unwrap_or(0));
    if let Some(dtype) = crate::complex::part_dtype(name) {
        let shape = [&Python(extents).axes()?[..], &[2]].concat();
        return Ok(ArrayType { dtype, shape: abaca_shape::Shape::new(&shape)? });
    }
    let dtype = if name == KEY {
        Some(DType::U64)
    } else {
        DType::ALL.into_iter().find(|dtype| dtype.name() == name)
    };
    let dtype = dtype
        .ok_or_else(|| Error::invalid(operation, format_args!("element type `{name}` is not supported")))?;
    Ok(ArrayType { dtype, shape: abaca_shape::Shape::new(&Python(extents).axes()?)? })
}

/// Python's text for a value.
#[derive(Clone, Copy)]
pub(crate) struct Python<'t>(pub &'t str);

impl<'t> Python<'t> {
    pub fn is_none(self) -> bool {
        self.0 == "None"
    }

    /// The text without its double quotes, if it has any.
    pub fn string(self) -> &'t str {
        self.0.trim_matches('"')
    }

    /// `CLIP` for `GatherScatterMode.CLIP`.
    pub fn variant(self) -> &'t str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// `3` for `np.int64(3)`.
    fn bare(self) -> &'t str {
        let wrapped = self.0.strip_prefix("np.").and_then(|call| call.split_once('(')?.1.strip_suffix(')'));
        wrapped.unwrap_or(self.0)
    }

    pub fn number<T: FromStr>(self) -> Result<T> {
        self.bare().parse().map_err(|_| unreadable("an integer in range", self.0))
    }

    pub fn flag(self) -> Result<bool> {
        match self.0 {
            "True" | "np.True_" => Ok(true),
            "False" | "np.False_" => Ok(false),
            _ => Err(unreadable("`True` or `False`", self.0)),
        }
    }

    pub fn scalar(self, dtype: DType) -> Result<Scalar> {
        let text = self.bare();
        let value = if let Ok(flag) = self.flag() {
            Some(flag.into())
        } else if dtype.is_float() {
            text.parse::<f64>().ok().map(Scalar::from)
        } else {
            let exact = |value: &Scalar| {
                if dtype == DType::Bool { value.word() < 2 } else { value.convert(dtype).to_string() == text }
            };
            text.parse::<i64>()
                .map(Scalar::from)
                .or_else(|_| text.parse::<u64>().map(Scalar::from))
                .ok()
                .filter(exact)
        };
        value
            .map(|value: Scalar| value.convert(dtype))
            .ok_or_else(|| unreadable(&format!("a value of type {dtype}"), self.0))
    }

    /// The items of a tuple, a list or a call.
    pub fn items(self) -> Result<Vec<Self>> {
        let inside = self.0.split_once(['(', '[']).and_then(|(_, inside)| inside.strip_suffix([')', ']']));
        let (mut rest, mut items) = (inside.ok_or_else(|| unreadable("a tuple", self.0))?.trim(), Vec::new());
        while !rest.is_empty() {
            let item = value_text(rest, |rest| rest.starts_with(','));
            ensure!(!item.is_empty(), "read", "a tuple has an empty item");
            rest = rest[item.len()..].trim_start();
            rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
            items.push(Self(item));
        }
        Ok(items)
    }

    pub fn tuple<const N: usize>(self) -> Result<[Self; N]> {
        self.items()?.try_into().map_err(|_| unreadable(&format!("{N} items"), self.0))
    }

    pub fn numbers(self) -> Result<Vec<usize>> {
        self.items()?.into_iter().map(Self::number).collect()
    }

    /// One number for each of some axes.
    pub fn axes(self) -> Result<Axes> {
        let numbers = self.numbers()?;
        ensure!(numbers.len() <= MAX_RANK, "read", "an array may have at most {MAX_RANK} axes");
        Ok(numbers.into())
    }

    /// The axes in one field of a named tuple.
    pub fn field(self, name: &str) -> Result<Axes> {
        let value = self.items()?.into_iter().find_map(|item| item.0.strip_prefix(name)?.strip_prefix('='));
        Self(value.ok_or_else(|| unreadable(&format!("a field `{name}`"), self.0))?).axes()
    }

    /// `(low, high)` or `(low, high, interior)` for each axis.
    pub fn paddings(self) -> Result<Vec<SignedPadding>> {
        let padding = |item: Self| match &item.items()?[..] {
            [low, high, interior @ ..] => Ok(SignedPadding {
                low: low.number()?,
                high: high.number()?,
                interior: interior.first().map_or(Ok(0), |interior| interior.number())?,
            }),
            _ => Err(unreadable("a padding", item.0)),
        };
        self.items()?.into_iter().map(padding).collect()
    }
}
