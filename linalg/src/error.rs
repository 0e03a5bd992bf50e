//! What can go wrong in a routine.

/// Why a routine could not be submitted, or one of its tasks failed. A task's error comes from
/// [`neardag::Error::downcast_ref`]. Rows and columns count from zero, and in messages from one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pivot of a Cholesky factorisation is not positive.
    #[error("the matrix is not positive definite: the pivot in row {} is not positive", row + 1)]
    NotPositiveDefinite {
        /// The pivot's row in the whole matrix.
        row: usize,
    },
    /// An entry is not the conjugate of its mirror image.
    #[error(
        "the matrix is not symmetric or Hermitian, and so not positive definite: row {0}, column {1} \
         is not the conjugate of row {1}, column {0}", row + 1, col + 1
    )]
    NotSymmetric {
        /// The entry's row.
        row: usize,
        /// The entry's column.
        col: usize,
    },
    /// A column has no pivot.
    #[error("the matrix is singular: column {} is zero, or depends on those before it", col + 1)]
    Singular {
        /// The first column that has none.
        col: usize,
    },
    /// A row has no pivot, in a system with fewer equations than unknowns.
    #[error("the matrix is singular: row {} is zero, or depends on those before it", row + 1)]
    DependentRow {
        /// The first row that has none.
        row: usize,
    },
    /// The entries of an LU factorisation have grown so much that it cannot be trusted.
    #[error("LU is unstable on this matrix, with a pivot growth of {growth:.1e}; use qr")]
    PivotGrowth {
        /// The largest entry of `U`, over that of the matrix.
        growth: f64,
    },
    /// The sizes, tile sizes or grids of the arguments do not suit the routine.
    #[error("{0}")]
    Shape(String),
    /// A matrix could not be read or is not finite, or a file's name gives no format.
    #[error("{0}")]
    Input(String),
    /// The kernels that were asked for cannot be had.
    #[error("{0}")]
    Backend(String),
    /// A rank has no memory for its copy of a matrix. Every rank gets this error, and nothing has been changed.
    #[error("{0}")]
    NoMemory(String),
    /// The runtime refused memory, or a scope failed.
    #[error(transparent)]
    Runtime(#[from] neardag::Error),
}

impl Error {
    /// For factors whose diagonal is not finite.
    pub(crate) fn not_finite() -> Self {
        Self::Input("the matrix has an entry that is not finite, or is too large to factor".into())
    }
}
