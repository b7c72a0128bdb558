//! The factorisations, the solve and the Fourier transform that all of linear algebra is composed of.

use crate::Axes;

/// An operation on each matrix of a batch. The matrices are the last two axes, and the operands' batches agree.
///
/// One with several factors packs them side by side. With `checked`, a pivot that is zero, not finite or, for
/// `Cholesky`, negative is an error; without it, that matrix's result is NaN. So is the result of `Qr`, `Eigh` or `Svd` for a
/// matrix that is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum MatrixOp {
    /// `[n, n] → [n, n]`: the upper `U` with `A = UᵀU`, from the upper triangle of `A`, or if it `symmetrises` from that of
    /// `A / 2 + Aᵀ / 2`, which saves a pass over the matrix.
    Cholesky { checked: bool, symmetrises: bool },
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
    /// Factorises the matrix whose real and imaginary parts are the operands. The result is laid out as the real
    /// operation's, with the imaginary parts below it. Phases of eigenvectors and singular vectors follow no rule.
    Complex(Factorisation),
    /// The discrete Fourier transform of each column, with no scale.
    Fourier(Fourier),
}

/// What [`MatrixOp::Complex`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are those of the real operations")]
pub enum Factorisation {
    /// The pivot is the first element of its column with the largest `|re| + |im|`.
    Lu,
    /// The diagonal of `R` is real.
    Qr,
    /// Of a Hermitian matrix, all of which is read.
    Eigh { vectors: bool },
    /// The vectors are the columns of `U` and `V`, in `A = UΣVᴴ`.
    Svd { vectors: bool },
}

impl Factorisation {
    /// The real operation whose result has the same layout.
    pub fn real(self) -> MatrixOp {
        match self {
            Self::Lu => MatrixOp::Lu,
            Self::Qr => MatrixOp::Qr,
            Self::Eigh { vectors } => MatrixOp::Eigh { vectors },
            Self::Svd { vectors } => MatrixOp::Svd { vectors },
        }
    }
}

/// What [`MatrixOp::Fourier`] takes and gives. A complex operand is two, and a complex result has its imaginary parts below
/// its real ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fourier {
    /// `([n, k], [n, k]) → [2n, k]`: `y[i] = Σ x[j] e^(-2πi ij / n)`.
    Complex,
    /// `[2h, k] → [2(h + 1), k]`: the first `h + 1` of those, for a real column.
    Real,
    /// `([h + 1, k], [h + 1, k]) → [2h, k]`: the transpose of `Real`, `x[j] = Re Σ y[i] e^(2πi ij / 2h)`.
    RealTransposed,
}

impl Fourier {
    /// The largest prime factor that a length may have.
    pub const LARGEST_PRIME: usize = 61;
    /// The greatest length of `Real` and of its transpose, which work on whole columns in the cache.
    pub const LONGEST_REAL: usize = 4096;

    /// Whether it takes sequences of this length.
    pub fn takes(self, len: usize) -> bool {
        let mut rest = len.max(1);
        for prime in 2..=Self::LARGEST_PRIME {
            while rest > 1 && rest.is_multiple_of(prime) {
                rest /= prime;
            }
        }
        let fits = self == Self::Complex || len.is_multiple_of(2) && len <= Self::LONGEST_REAL;
        len > 0 && rest == 1 && fits
    }

    /// The length of the sequences, given the operands' rows.
    pub fn length(self, rows: usize) -> usize {
        if self == Self::RealTransposed { rows.saturating_sub(1).saturating_mul(2) } else { rows }
    }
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
    #[inline]
    pub fn is_upper(self) -> bool {
        matches!(self, Self::Upper | Self::UnitUpper)
    }

    /// Whether the diagonal is taken to be 1.
    #[inline]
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
            Self::Complex(factorisation) => factorisation.real().name(),
            Self::Fourier(_) => "fft",
        }
    }

    /// For one that gives only values, the one that gives those same values and their vectors.
    pub fn with_vectors(self) -> Option<Self> {
        match self {
            Self::Eigh { vectors: false } => Some(Self::Eigh { vectors: true }),
            Self::Svd { vectors: false } => Some(Self::Svd { vectors: true }),
            Self::Complex(Factorisation::Eigh { vectors: false }) => {
                Some(Self::Complex(Factorisation::Eigh { vectors: true }))
            }
            Self::Complex(Factorisation::Svd { vectors: false }) => {
                Some(Self::Complex(Factorisation::Svd { vectors: true }))
            }
            _ => None,
        }
    }

    /// Whether a pivot can be an error.
    pub fn can_fail(self) -> bool {
        matches!(self, Self::Cholesky { checked: true, .. } | Self::Solve { checked: true, .. })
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
            (Self::Complex(_) | Self::Fourier(_), [imaginary]) if *imaginary != operands[0] => {
                return Err("the real and imaginary parts must have one shape");
            }
            (Self::Complex(factorisation), [_]) => {
                let real = factorisation.real().result(&operands[..1])?;
                [real[batch.len()].saturating_mul(2), real[batch.len() + 1]]
            }
            (Self::Fourier(kind), _) if !kind.takes(kind.length(m)) => {
                return Err("it does not take this length");
            }
            (Self::Fourier(Fourier::Complex), [_]) => [m.saturating_mul(2), n],
            (Self::Fourier(Fourier::Real), []) => [m + 2, n],
            (Self::Fourier(kind @ Fourier::RealTransposed), [_]) => [kind.length(m), n],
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
            Self::Complex(factorisation) => {
                return factorisation.real().work([m, n], columns).saturating_mul(4);
            }
            Self::Fourier(_) => (m.max(2).ilog2() as usize, 18),
        };
        [n, depth, sixths].into_iter().fold(m, usize::saturating_mul) / 6
    }
}
