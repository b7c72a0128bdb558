//! An array whose element type is known at run time.

use std::sync::{Arc, OnceLock};

use abaca_kernels::{Operand, Source, Target, copy};
use abaca_program::ArrayType;
use abaca_scalar::{DType, Element, Scalar};
use abaca_shape::{Layout, Shape};
use abaca_storage::{Buffer, SharedBuffer, Tree};

use crate::error::ensure;
use crate::{Error, Result, SharedLayout};

/// A strided view of shared memory. A clone copies no element.
#[derive(Clone, Debug)]
pub struct Array {
    dtype: DType,
    layout: SharedLayout,
    storage: Storage,
}

#[derive(Clone, Debug)]
enum Storage {
    /// Eight bytes or fewer need no allocation.
    Word(u64),
    Dense(SharedBuffer),
    Paged(Arc<Paged>),
}

impl Storage {
    #[inline(always)]
    fn written<E: From<abaca_storage::Error>>(
        bytes: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut word = 0;
        if bytes <= size_of_val(&word) {
            write(bytemuck::bytes_of_mut(&mut word))?;
            return Ok(Self::Word(word));
        }
        SharedBuffer::written(bytes, write).map(Self::Dense)
    }
}

/// A tree of pages, and its dense copy once something has needed one.
#[derive(Debug)]
struct Paged {
    tree: Tree,
    dense: OnceLock<SharedBuffer>,
}

impl Paged {
    fn dense(&self) -> Result<&SharedBuffer> {
        match self.dense.get() {
            Some(buffer) => Ok(buffer),
            None => self
                .tree
                .to_buffer()
                .map(|buffer| self.dense.get_or_init(|| buffer.into()))
                .map_err(Into::into),
        }
    }
}

impl Array {
    /// The array that `layout` describes in a buffer.
    ///
    /// # Errors
    /// If the layout reaches past the buffer's end.
    pub fn new(dtype: DType, layout: Layout, buffer: impl Into<SharedBuffer>) -> Result<Self> {
        Self { dtype, layout: SharedLayout::Scalar, storage: Storage::Dense(buffer.into()) }
            .with_layout(layout)
    }

    /// A row-major array whose elements are unspecified until [`bytes_mut`](Self::bytes_mut) writes them.
    ///
    /// # Errors
    /// If there is not that much memory.
    #[inline]
    pub fn allocate(dtype: DType, shape: Shape) -> Result<Self> {
        Self::written(dtype, Layout::contiguous(shape).into(), |_| Ok(()))
    }

    /// Room for an array that will be [`retyped`](Self::retyped) once it is written.
    #[inline]
    pub(crate) fn blank(bytes: usize) -> Result<Self> {
        let storage = Storage::written(bytes, |_| Ok::<_, Error>(()))?;
        Ok(Self { dtype: DType::U8, layout: SharedLayout::Scalar, storage })
    }

    /// A new array that `write` fills before anything can share it, which spares an atomic check. The
    /// layout must fill its buffer from offset 0.
    #[inline]
    pub(crate) fn written(
        dtype: DType,
        layout: SharedLayout,
        write: impl FnOnce(Target<'_>) -> abaca_kernels::Result<()>,
    ) -> Result<Self> {
        let bytes = layout.shape().count().saturating_mul(dtype.size());
        let storage = Storage::written(bytes, |bytes| Ok::<_, Error>(write(Target(dtype, &layout, bytes))?))?;
        Ok(Self { dtype, layout, storage })
    }

    /// [`written`](Self::written) for a direct call, which is given just the elements' bytes and may decline.
    #[inline(always)]
    pub(crate) fn filled(
        dtype: DType,
        layout: SharedLayout,
        count: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Option<Self> {
        struct Declined;
        impl From<abaca_storage::Error> for Declined {
            #[inline]
            fn from(_: abaca_storage::Error) -> Self {
                Self
            }
        }
        let len = count * dtype.size();
        let storage = Storage::written(
            len,
            #[inline(always)]
            |bytes| fill(&mut bytes[..len]).ok_or(Declined),
        )
        .ok()?;
        Some(Self { dtype, layout, storage })
    }

    /// The bytes of the first `count` elements from its offset, unless it is a tree.
    #[inline(always)]
    pub(crate) fn dense_bytes(&self, count: usize) -> Option<&[u8]> {
        let bytes = match &self.storage {
            Storage::Word(word) => bytemuck::bytes_of(word),
            Storage::Dense(buffer) => buffer.bytes(),
            Storage::Paged(_) => return None,
        };
        bytes.get(self.layout.offset().wrapping_mul(self.dtype.size())..)?.get(..count * self.dtype.size())
    }

    /// Adopts a vector of elements in row-major order.
    ///
    /// # Errors
    /// If the shape has another number of elements.
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: Shape) -> Result<Self> {
        ensure!(
            shapes: elements.len() == shape.count(),
            "from_vec",
            "{} elements do not fill shape {shape}",
            elements.len()
        );
        Self::new(T::DTYPE, Layout::contiguous(shape), Buffer::from_vec(elements))
    }

    /// Copies the bytes of elements in row-major order.
    ///
    /// # Errors
    /// If they do not fill the shape, or memory runs out.
    pub fn from_bytes(dtype: DType, bytes: &[u8], shape: Shape) -> Result<Self> {
        let count = bytes.len() / dtype.size();
        ensure!(shapes: count == shape.count(), "from_slice", "{count} elements do not fill shape {shape}");
        Self::new(dtype, Layout::contiguous(shape), Buffer::from_slice(bytes)?)
    }

    /// The array of rank 0 with this element.
    #[inline]
    pub fn scalar(value: Scalar) -> Self {
        Self { dtype: value.dtype(), layout: SharedLayout::Scalar, storage: Storage::Word(value.word()) }
    }

    /// An array whose elements are all `value`, in no memory.
    ///
    /// # Errors
    /// None for a shape that exists.
    pub fn full(value: Scalar, shape: &Shape) -> Result<Self> {
        let scalar = Self::scalar(value);
        let layout = scalar.layout.broadcast(shape)?;
        Ok(scalar.view(layout))
    }

    /// The row-major array whose elements are a tree's.
    ///
    /// # Errors
    /// If the shape has another number of elements.
    pub fn from_tree(tree: Tree, shape: Shape) -> Result<Self> {
        ensure!(
            shapes: tree.len() == shape.count(),
            "from_tree",
            "{} elements do not fill shape {shape}",
            tree.len()
        );
        let (dtype, paged) = (tree.dtype(), Paged { tree, dense: OnceLock::new() });
        Ok(Self { dtype, layout: Layout::contiguous(shape).into(), storage: Storage::Paged(paged.into()) })
    }

    /// The tree that the layout indexes, if the array is stored as one.
    #[inline]
    pub fn tree(&self) -> Option<&Tree> {
        match &self.storage {
            Storage::Paged(paged) => Some(&paged.tree),
            _ => None,
        }
    }

    /// The row-major elements as a tree, if that takes no copy.
    pub(crate) fn as_tree(&self) -> Result<Option<Tree>> {
        let (span, count) = (self.layout.span(), self.shape().count());
        Ok(match &self.storage {
            _ if span.len() == 1 => Some(Tree::filled(self.element_at(span.start)?, count)?),
            _ if !self.layout.is_contiguous() => None,
            Storage::Dense(buffer) => Some(Tree::borrow(self.dtype, buffer.clone(), span)?),
            _ => self.tree().filter(|tree| tree.len() == count).cloned(),
        })
    }

    /// The type of each element.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    /// Where each element is in [`bytes`](Self::bytes).
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The layout, for a result to share.
    #[inline]
    pub(crate) fn shared_layout(&self) -> SharedLayout {
        self.layout.clone()
    }

    /// The element type and shape.
    #[inline]
    pub fn ty(&self) -> ArrayType {
        ArrayType { dtype: self.dtype, shape: self.shape().clone() }
    }

    /// How a kernel is told about this array.
    #[inline]
    pub fn operand(&self) -> Operand {
        Operand { dtype: self.dtype, layout: self.layout().clone() }
    }

    /// The whole buffer that the layout indexes.
    ///
    /// # Errors
    /// If the array is a tree, which this makes dense once, and there is no memory for that.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        Ok(match &self.storage {
            Storage::Word(word) => bytemuck::bytes_of(word),
            Storage::Dense(buffer) => buffer.bytes(),
            Storage::Paged(paged) => paged.dense()?.bytes(),
        })
    }

    /// The buffer from the first element on.
    #[inline]
    pub(crate) fn bytes_from_first(&self) -> Result<&[u8]> {
        Ok(self.bytes()?.get(self.layout.offset().saturating_mul(self.dtype.size())..).unwrap_or_default())
    }

    /// The whole buffer, if nothing else holds it.
    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.target().map(|target| target.2)
    }

    /// The array as a kernel reads it.
    ///
    /// # Errors
    /// As for [`bytes`](Self::bytes).
    #[inline]
    pub fn source(&self) -> Result<Source<'_>> {
        Ok(Source::Array(self.dtype, &self.layout, self.bytes()?))
    }

    /// The array as a kernel writes it, if nothing else holds its buffer.
    #[inline]
    pub fn target(&mut self) -> Option<Target<'_>> {
        let bytes = match &mut self.storage {
            Storage::Word(word) => bytemuck::bytes_of_mut(word),
            Storage::Dense(buffer) => buffer.get_mut()?.bytes_mut(),
            Storage::Paged(_) => return None,
        };
        Some(Target(self.dtype, &self.layout, bytes))
    }

    /// [`target`](Self::target) for an array that was just allocated.
    ///
    /// # Panics
    /// If something else holds its buffer.
    #[inline]
    pub fn fresh(&mut self) -> Target<'_> {
        self.target().expect("nothing else holds a new array")
    }

    /// Whether a result can take this array's place: it alone holds its buffer, and fills it.
    #[inline]
    pub fn is_reusable(&self) -> bool {
        let Storage::Dense(buffer) = &self.storage else { return false };
        buffer.is_unique()
            && self.shape().count().saturating_mul(self.dtype.size()) == buffer.len()
            && self.layout.has_no_overlap()
    }

    /// Takes the buffer, if nothing else holds it. Otherwise gives the array back.
    #[allow(clippy::missing_errors_doc, reason = "the error is the array itself")]
    pub fn try_into_buffer(self) -> Result<(Layout, Buffer), Self> {
        match self.storage {
            Storage::Dense(buffer) => match buffer.try_unwrap() {
                Ok(buffer) => Ok(((*self.layout).clone(), buffer)),
                Err(buffer) => Err(Self { storage: Storage::Dense(buffer), ..self }),
            },
            _ => Err(self),
        }
    }

    /// A buffer of just the elements, in row-major order. It is this array's own if that can be.
    pub fn into_buffer(self) -> Result<Buffer> {
        let array = self.into_contiguous()?;
        let array = if array.is_reusable() { array.try_into_buffer() } else { Err(array) };
        array
            .map(|(_, buffer)| buffer)
            .or_else(|array| Ok(Buffer::from_slice(array.contiguous_bytes()?.unwrap_or_default())?))
    }

    /// Another view of the same buffer.
    ///
    /// # Errors
    /// If the layout reaches past the buffer's end.
    pub fn with_layout(self, layout: Layout) -> Result<Self> {
        let (needed, held) = (layout.span().end.saturating_mul(self.dtype.size()), self.bytes()?.len());
        ensure!(
            shapes: needed <= held,
            "array",
            "shape {} needs {needed} bytes, but the buffer has {held}",
            layout.shape()
        );
        Ok(self.view(layout))
    }

    /// A view whose layout was made from this array's.
    #[inline]
    pub fn view(self, layout: Layout) -> Self {
        Self { layout: layout.into(), ..self }
    }

    /// The same buffer, which a kernel has filled with elements of another type.
    #[inline]
    pub(crate) fn retyped(&self, dtype: DType, layout: SharedLayout) -> Self {
        Self { dtype, layout, storage: self.storage.clone() }
    }

    /// [`retyped`](Self::retyped), which leaves this array no buffer.
    #[inline]
    pub(crate) fn take_as(&mut self, dtype: DType, layout: SharedLayout) -> Self {
        Self { dtype, layout, storage: std::mem::replace(&mut self.storage, Storage::Word(0)) }
    }

    /// Another [`view`](Self::view), beside this one.
    #[inline]
    pub(crate) fn sharing(&self, layout: Layout) -> Self {
        Self { dtype: self.dtype, layout: layout.into(), storage: self.storage.clone() }
    }

    /// Lets go of a tree that has been made dense, so that the dense copy can be updated in place.
    pub(crate) fn settle(&mut self) {
        if let Storage::Paged(paged) = &self.storage
            && let Some(dense) = paged.dense.get()
        {
            self.storage = Storage::Dense(dense.clone());
        }
    }

    /// A row-major copy.
    ///
    /// # Errors
    /// If there is not that much memory.
    pub fn copied(&self) -> Result<Self> {
        let mut result = Self::allocate(self.dtype, self.shape().clone())?;
        copy(self.source()?, result.fresh())?;
        Ok(result)
    }

    /// The array with its elements side by side in row-major order. It is copied only if they are not.
    ///
    /// # Errors
    /// If there is no memory for a copy.
    pub fn into_contiguous(self) -> Result<Self> {
        match &self.storage {
            _ if !self.layout.is_contiguous() => self.copied(),
            Storage::Paged(paged) => Ok(Self { storage: Storage::Dense(paged.dense()?.clone()), ..self }),
            _ => Ok(self),
        }
    }

    /// The bytes of the elements, if they are side by side in row-major order.
    ///
    /// # Errors
    /// As for [`bytes`](Self::bytes).
    pub fn contiguous_bytes(&self) -> Result<Option<&[u8]>> {
        let (span, size) = (self.layout.span(), self.dtype.size());
        self.layout
            .is_contiguous()
            .then(|| Ok(&self.bytes()?[span.start * size..span.end * size]))
            .transpose()
    }

    /// What tells its memory from any other's, unless the elements are held in place.
    pub fn address(&self) -> Option<usize> {
        match &self.storage {
            Storage::Word(_) => None,
            Storage::Dense(buffer) => Some(std::ptr::from_ref::<Buffer>(buffer).addr()),
            Storage::Paged(paged) => Some(Arc::as_ptr(paged).addr()),
        }
    }

    /// The element at an offset that the layout gives.
    ///
    /// # Errors
    /// If it is past the end of a tree.
    ///
    /// # Panics
    /// If it is past the end of a buffer.
    pub fn element_at(&self, offset: usize) -> Result<Scalar> {
        if let Some(tree) = self.tree() {
            return Ok(tree.get(offset)?);
        }
        let (mut word, size) = ([0; 8], self.dtype.size());
        word[..size].copy_from_slice(&self.bytes()?[offset * size..][..size]);
        Ok(Scalar::from_word(self.dtype, u64::from_le_bytes(word)))
    }

    /// The one element of an array that has one.
    ///
    /// # Errors
    /// If it has another number.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(
            shapes: self.shape().count() == 1,
            "item",
            "shape {} does not have exactly one element",
            self.shape()
        );
        self.element_at(self.layout.offset())
    }
}
