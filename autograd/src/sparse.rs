//! Sparse matrices, whose pattern is fixed and whose values have gradients.

use abaca_scalar::Element;

use crate::error::ensure;
use crate::{Float, Parameters, Result, Tensor};

/// A matrix in compressed sparse rows. Its [`values`](Self::values) are its one trainable tensor.
///
/// A product gathers, multiplies and adds each row's terms in the order of their columns, as a scatter does.
///
/// ```
/// use abaca_autograd::{Csr, Tensor, grad};
///
/// let a = Csr::from_triplets([2, 3], &[0, 1, 1], &[2, 0, 1], &Tensor::from([1.0, 2.0, 3.0]))?;
/// let x = Tensor::from([10.0, 20.0, 30.0]);
/// assert_eq!(a.matmul(&x)?.to_vec()?, [30.0, 80.0]);
/// assert_eq!(grad(|a: &Csr<f64>| Ok(a.matmul(&x)?.sum_all())).call(&a)?.values().to_vec()?, [30.0, 10.0, 20.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
#[doc(alias("csr_matrix", "sparse", "BCSR"))]
pub struct Csr<T: Float> {
    values: Tensor<T>,
    /// It is a constant, since a gradient has zeros in place of integers and would lose it.
    #[abaca(constant)]
    pattern: std::sync::Arc<Pattern>,
}

/// As it is `Eq`, an `Arc` of it equals its clones at once.
#[derive(Debug, PartialEq, Eq)]
struct Pattern {
    shape: [usize; 2],
    /// Each value's row and column.
    rows: Indices,
    columns: Indices,
    starts: Vec<usize>,
}

#[derive(Debug)]
struct Indices(Tensor<i32>);

impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_slice() == other.0.as_slice()
    }
}

impl Eq for Indices {}

fn vector<U: Element>(elements: Vec<U>) -> Result<Tensor<U>> {
    let len = elements.len();
    Tensor::from_vec(elements, [len])
}

impl<T: Float> Csr<T> {
    /// The matrix with each value at its row and column. Values at one place add up. They keep their derivatives.
    ///
    /// # Errors
    /// If the three differ in length, a place is outside the shape, or an extent is over `i32::MAX`.
    #[doc(alias("coo", "sparse_coo_tensor"))]
    pub fn from_triplets(
        shape: [usize; 2],
        rows: &[usize],
        columns: &[usize],
        values: &Tensor<T>,
    ) -> Result<Self> {
        let (name, len) = ("from_triplets", rows.len());
        ensure!(shapes: columns.len() == len && values.shape() == [len], name, "there are {len} rows, {} columns and values of shape {:?}", columns.len(), values.shape());
        ensure!(shapes: shape.iter().all(|&extent| i32::try_from(extent).is_ok()), name, "shape {shape:?} has an extent over 2^31");
        let mut places: Vec<_> = (0..len).map(|i| (rows[i], columns[i], i)).collect();
        places.sort_unstable();
        let (mut kept, mut slots, mut starts) = (Vec::new(), vec![0; len], vec![0; shape[0] + 1]);
        for (row, column, i) in places {
            ensure!(
                row < shape[0] && column < shape[1],
                name,
                "place {i}, ({row}, {column}), is outside shape {shape:?}"
            );
            if kept.last() != Some(&(row as i32, column as i32)) {
                kept.push((row as i32, column as i32));
                starts[row + 1] += 1;
            }
            slots[i] = kept.len() as i64 - 1;
        }
        (0..shape[0]).for_each(|row| starts[row + 1] += starts[row]);
        let (values, (rows, columns)) =
            (values.segment_sum(&vector(slots)?, kept.len())?, kept.into_iter().unzip());
        let (rows, columns) = (Indices(vector(rows)?), Indices(vector(columns)?));
        Ok(Self { values, pattern: Pattern { shape, rows, columns, starts }.into() })
    }

    /// The rows and the columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape
    }

    /// The stored values, by row and then by column.
    #[doc(alias = "data")]
    pub fn values(&self) -> &Tensor<T> {
        &self.values
    }

    /// Each stored value's column.
    #[doc(alias("indices", "col_indices"))]
    pub fn columns(&self) -> &Tensor<i32> {
        &self.pattern.columns.0
    }

    /// Where each row's values start, and then where the last one's end.
    #[doc(alias("indptr", "crow_indices"))]
    pub fn row_starts(&self) -> &[usize] {
        &self.pattern.starts
    }

    /// The same pattern with other values.
    ///
    /// # Errors
    /// If their shape is not that of [`values`](Self::values).
    pub fn with_values(&self, values: Tensor<T>) -> Result<Self> {
        ensure!(shapes: values.shape() == self.values.shape(), "with_values", "expected shape {:?}, got {:?}", self.values.shape(), values.shape());
        Ok(Self { values, pattern: self.pattern.clone() })
    }

    /// The product with a dense vector, or with a tensor whose first axis is its rows.
    ///
    /// # Errors
    /// If that axis is not as long as this matrix is wide.
    #[doc(alias("spmv", "spmm", "dot"))]
    pub fn matmul(&self, dense: &Tensor<T>) -> Result<Tensor<T>> {
        self.product("matmul", dense, false)
    }

    /// [`matmul`](Self::matmul), by this matrix's transpose.
    ///
    /// # Errors
    /// If the first axis is not as long as this matrix is tall.
    #[doc(alias = "rmatvec")]
    pub fn transposed_matmul(&self, dense: &Tensor<T>) -> Result<Tensor<T>> {
        self.product("transposed_matmul", dense, true)
    }

    fn product(&self, operation: &str, dense: &Tensor<T>, is_transposed: bool) -> Result<Tensor<T>> {
        let Pattern { shape, rows, columns, .. } = &*self.pattern;
        let [(written, height), (read, width)] = if is_transposed {
            [(columns, shape[1]), (rows, shape[0])]
        } else {
            [(rows, shape[0]), (columns, shape[1])]
        };
        ensure!(shapes: dense.shape().first() == Some(&width), operation, "shapes {shape:?} and {:?} do not fit", dense.shape());
        let weights =
            self.values.reshape([&[self.values.size()], &vec![1; dense.rank() - 1][..]].concat())?;
        (dense.get(&read.0)? * weights).segment_sum(&written.0, height)
    }

    /// The matrix with its zeros.
    ///
    /// # Errors
    /// If memory runs out.
    #[doc(alias("toarray", "todense"))]
    pub fn to_dense(&self) -> Result<Tensor<T>> {
        let Pattern { shape: [height, width], rows, columns, .. } = &*self.pattern;
        let cells = rows.0.astype::<i64>() * *width as i64 + columns.0.astype::<i64>();
        self.values.segment_sum(&cells, height * width)?.reshape([*height, *width])
    }
}
