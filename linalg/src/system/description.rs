//! Describes a system, and the shape in which its matrix is stored.

use super::method::Method;
use super::source::Source;
use crate::{Error, Grid, Home, Op, Pivoting};

/// A system `A X = B`, and how to solve it. Every rank describes the same one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct System<'a> {
    /// Where `A` comes from.
    pub(super) matrix: Source<'a>,
    /// The rows of `A`.
    pub(super) rows: usize,
    /// The columns of `A`.
    pub(super) cols: usize,
    /// `B`, with its columns. By default it is `A` times a known solution.
    pub rhs: Option<(Source<'a>, usize)>,
    /// The factorisation. By default it is Cholesky if `A` is Hermitian to rounding and that
    /// succeeds; else LU; and QR if `A` is not square, or pivot growth spoils LU.
    pub method: Option<Method>,
    /// How LU chooses its pivots.
    pub pivoting: Pivoting,
    /// The tile size.
    pub tile: usize,
}

impl System<'_> {
    /// Refuses a method that needs a square matrix, if the matrix is not square.
    pub(super) fn check_method(&self) -> Result<(), Error> {
        let Self { rows, cols, .. } = *self;
        match self.method {
            Some(method) if method != Method::Qr && rows != cols => Err(Error::Shape(format!(
                "{} needs a square matrix, not {rows} x {cols}; use qr",
                method.name()
            ))),
            _ => Ok(()),
        }
    }

    /// What gives `A` from the stored matrix. A wide matrix is stored as its adjoint.
    pub(super) fn op(&self) -> Op {
        let Self { rows, cols, .. } = *self;
        if rows < cols { Op::Adjoint } else { Op::Plain }
    }

    /// The rows of the stored matrix.
    pub(super) fn long(&self) -> usize {
        self.rows.max(self.cols)
    }

    /// The columns of the stored matrix.
    pub(super) fn short(&self) -> usize {
        self.rows.min(self.cols)
    }

    /// The number of right-hand sides.
    pub(super) fn sides(&self) -> usize {
        self.rhs.map_or(1, |(_, sides)| sides)
    }

    /// The grid of the ranks of `home` that suits the stored matrix.
    pub(super) fn grid(&self, home: Home<'_>) -> Grid {
        Grid::like(home.ranks(), self.long(), self.short())
    }
}
