//! Reading and writing arrays by index.

use abaca_program::ArrayType;
use abaca_scalar::{DType, Scalar};
use abaca_shape::Axes;

use crate::{Array, Result};

/// An array that is read one element at a time.
pub(crate) struct Elements<'a> {
    array: &'a Array,
    bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    pub fn new(array: &'a Array) -> Result<Self> {
        Ok(Self { array, bytes: array.bytes()? })
    }

    pub fn dtype(&self) -> DType {
        self.array.dtype()
    }

    pub fn shape(&self) -> &'a [usize] {
        self.array.shape()
    }

    fn read(&self, index: impl Iterator<Item = usize>) -> Scalar {
        let (layout, size) = (self.array.layout(), self.dtype().size());
        let offset = index
            .zip(layout.strides())
            .fold(layout.offset(), |offset, (at, stride)| offset.wrapping_add_signed(at as isize * stride));
        let word = self.bytes[offset * size..][..size]
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u64::from(byte));
        Scalar::from_word(self.dtype(), word)
    }

    pub fn at(&self, index: &[usize]) -> Scalar {
        self.read(index.iter().copied())
    }

    /// The element that a broadcast puts at `index`.
    pub fn stretched(&self, index: &[usize]) -> Scalar {
        self.read(index.iter().zip(self.shape()).map(|(&at, &extent)| if extent == 1 { 0 } else { at }))
    }
}

/// Every index of a shape, in row-major order.
pub(crate) fn indices(shape: &[usize]) -> impl Iterator<Item = Axes> {
    (0..shape.iter().product()).map(|mut position: usize| {
        let mut index = Axes::from_slice(shape);
        for at in index.iter_mut().rev() {
            (position, *at) = (position / *at, position % *at);
        }
        index
    })
}

/// The row-major position of an index.
pub(crate) fn position(shape: &[usize], index: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |position, (at, extent)| position * extent + at)
}

/// A row-major array that is being written.
pub(super) struct Written(pub Array);

impl Written {
    pub fn new(ty: &ArrayType) -> Result<Self> {
        Array::allocate(ty.dtype, ty.shape.clone()).map(Self)
    }

    pub fn get(&self, index: &[usize]) -> Result<Scalar> {
        Ok(Elements::new(&self.0)?.at(index))
    }

    pub fn set(&mut self, index: &[usize], value: Scalar) {
        let (at, dtype) = (position(self.0.shape(), index), self.0.dtype());
        self.0.fresh().2[at * dtype.size()..][..dtype.size()]
            .copy_from_slice(&value.convert(dtype).word().to_le_bytes()[..dtype.size()]);
    }
}

/// The array whose element at each index `element` gives, converted to the array's type.
pub(super) fn tabulate(ty: &ArrayType, mut element: impl FnMut(&[usize]) -> Result<Scalar>) -> Result<Array> {
    let mut result = Written::new(ty)?;
    for index in indices(&ty.shape) {
        result.set(&index, element(&index)?);
    }
    Ok(result.0)
}

/// Collects items whose number is known, or says that there is no memory for them.
pub(super) fn collected<T>(len: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len)
        .map_err(|_| abaca_storage::Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    list.extend(items);
    Ok(list)
}
