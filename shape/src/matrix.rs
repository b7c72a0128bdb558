//! The factorisations and the solve that all of linear algebra is composed of.

use crate::Axes;

/// An operation on each matrix of a batch. The matrices are the last two axes, and the operands' batches agree.
///
/// One with several factors packs them side by side. With `checked`, a pivot that is zero, not finite or, for
/// `Cholesky`, negative is an error; without it, that matrix's result is NaN. So is the result of `Qr`, `Eigh` or `Svd` for a
/// matrix that is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum MatrixOp {
    /// `[n, n] → [n, n]`: the upper `U` with `A = UᵀU`, from the upper triangle of `A`.
    Cholesky { checked: bool },
    /// `([n, n], [n, k]) → [n, k]`: `X` with `AX = B`, from one triangle of `A`.
    Solve { triangle: Triangle, checked: bool },
    /// `[m, n] → [m, n + 2]`: `L` below `U`, with `PA = LU`; the row of `A` that each row of `PA` is; and the row
    /// that each was swapped with. The pivot is the first largest element of its column.
    Lu,
    /// `[m, n] → [n, m + n]` for `m ≥ n`: `[Qᵀ Rᵀ]`, by Householder reflections with LAPACK's signs.
    Qr,
    /// `[n, n] → [n, 1 + n]`: rising eigenvalues, from the upper triangle, and if asked each one's vector, whose
    /// first largest element is positive.
    Eigh { vectors: bool },
    /// `[m, n] → [n, 1 + m + n]` for `m ≥ n`: falling singular values, and if asked each one's left and right vectors.
    /// The first largest element of the right one is positive.
    Svd { vectors: bool },
}

/// The part of a square matrix that a solve reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal and what is below it.
    Lower,
    /// The diagonal and what is above it.
    Upper,
    /// What is below the diagonal, which is taken to be 1.
    UnitLower,
    /// What is above the diagonal, which is taken to be 1.
    UnitUpper,
}

impl Triangle {
    /// Whether it is above the diagonal.
    pub fn is_upper(self) -> bool {
        matches!(self, Self::Upper | Self::UnitUpper)
    }

    /// Whether the diagonal is taken to be 1.
    pub fn is_unit(self) -> bool {
        matches!(self, Self::UnitLower | Self::UnitUpper)
    }

    /// The same elements of the transposed matrix.
    pub fn transposed(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
            Self::UnitLower => Self::UnitUpper,
            Self::UnitUpper => Self::UnitLower,
        }
    }
}

impl MatrixOp {
    /// `Lu` numbers rows in its element type, and an `f32` counts exactly to here.
    pub const MOST_PIVOTED_ROWS: usize = 1 << 24;

    /// The name in printed programs and errors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky { .. } => "cholesky",
            Self::Solve { .. } => "solve",
            Self::Lu => "lu",
            Self::Qr => "qr",
            Self::Eigh { .. } => "eigh",
            Self::Svd { .. } => "svd",
        }
    }

    /// Whether a pivot can be an error.
    pub fn can_fail(self) -> bool {
        matches!(self, Self::Cholesky { checked: true } | Self::Solve { checked: true, .. })
    }

    /// The result's extents.
    ///
    /// # Errors
    /// The rule that the operands' extents break.
    pub fn result(self, operands: &[&[usize]]) -> Result<Axes, &'static str> {
        let Some((batch, &[m, n])) = operands.first().and_then(|a| a.split_last_chunk()) else {
            return Err("a matrix has at least two axes");
        };
        let matrix = match (self, &operands[1..]) {
            (Self::Cholesky { .. } | Self::Solve { .. } | Self::Eigh { .. }, _) if m != n => {
                return Err("the matrix must be square");
            }
            (Self::Qr | Self::Svd { .. }, _) if m < n => {
                return Err("the matrix must not be wider than tall");
            }
            (Self::Lu, _) if m > Self::MOST_PIVOTED_ROWS => return Err("the matrix has over 2^24 rows"),
            (Self::Solve { .. }, [b]) => match b.split_last_chunk() {
                Some((theirs, &[rows, columns])) if theirs == batch && rows == n => [n, columns],
                _ => return Err("the right side must have the matrix's batch and rows"),
            },
            (Self::Cholesky { .. }, []) => [n, n],
            (Self::Lu, []) => [m, n.saturating_add(2)],
            (Self::Qr, []) => [n, m.saturating_add(n)],
            (Self::Eigh { vectors: false } | Self::Svd { vectors: false }, []) => [n, 1],
            (Self::Eigh { .. }, []) => [n, n.saturating_add(1)],
            (Self::Svd { .. }, []) => [n, m.saturating_add(n).saturating_add(1)],
            _ => return Err("it does not take this many operands"),
        };
        Ok(batch.iter().copied().chain(matrix).collect())
    }

    /// About how many multiply-adds one `[m, n]` matrix takes, whose result has this many columns.
    pub fn work(self, [m, n]: [usize; 2], columns: usize) -> usize {
        let (depth, sixths) = match self {
            Self::Cholesky { .. } => (n, 1),
            Self::Solve { .. } => (columns, 3),
            Self::Lu => (m.min(n), 2),
            Self::Qr | Self::Eigh { vectors: false } | Self::Svd { vectors: false } => (n, 10),
            Self::Eigh { .. } | Self::Svd { .. } => (n, 50),
        };
        [n, depth, sixths].into_iter().fold(m, usize::saturating_mul) / 6
    }
}
