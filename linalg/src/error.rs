//! What can go wrong in a routine.

/// Why a routine could not be submitted, or one of its tasks failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pivot of a Cholesky factorisation is not positive. A task returns this, so it comes from
    /// [`neardag::Error::downcast_ref`].
    #[error("the matrix is not positive definite: the pivot in row {} is not positive", row + 1)]
    NotPositiveDefinite {
        /// The pivot's row in the whole matrix, from zero. The message counts from one.
        row: usize,
    },
    /// The sizes or tile sizes of the arguments do not suit the routine.
    #[error("{0}")]
    Shape(String),
    /// The kernels that were asked for cannot be had.
    #[error("{0}")]
    Backend(String),
    /// The runtime refused memory, or a scope failed.
    #[error(transparent)]
    Runtime(#[from] neardag::Error),
}
