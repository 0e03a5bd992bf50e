//! Factors that are kept in tiles, to solve with many times; and least squares, which also leaves its matrix as it is.
#![forbid(unsafe_code)]

use super::run::{InPlace, all_have, cause_on_every_rank, load, store};
use super::stored::{Storage, Stored, StoredMut};
use crate::system::Method;
use crate::{
    Error, Home, Kernels, Op, Pivoting, Pivots, Reflectors, Scalar, TiledMatrix, Triangle,
    cholesky, cholesky_solve, least_squares, lu, lu_solve, qr, qr_solve,
};

/// A factored copy of a matrix; see [`InPlace::factor`].
#[derive(Debug)]
pub struct Factors<T: Scalar> {
    kernels: Kernels<T>,
    matrix: TiledMatrix<T>,
    rest: Rest<T>,
}

/// What a method keeps beside the matrix.
#[derive(Debug)]
enum Rest<T: Scalar> {
    Cholesky,
    Lu(Pivots),
    Qr(Reflectors<T>),
}

impl InPlace<'_> {
    /// Factors a copy of `a`, for [`solve`](Self::solve). Cholesky reads only the lower triangle. LU takes a square matrix, and QR one that is not wide.
    ///
    /// # Errors
    /// If the matrix does not have that shape, is not positive definite, or has a pivot that is exactly zero.
    pub fn factor<T: Scalar>(self, method: Method, a: Stored<'_, T>) -> Result<Factors<T>, Error> {
        let Storage { rows, cols, .. } = a.storage;
        if rows < cols || rows > cols && method != Method::Qr {
            return Err(Error::Shape(format!(
                "{} cannot solve with a {rows} x {cols} matrix; use least squares",
                method.name()
            )));
        }
        let (home, tile, kernels) = self.plan(&[a.storage])?;
        let mut matrix =
            load(home, (a, (method == Method::Cholesky).then_some(Triangle::Lower)), tile)?;
        let mut rest = match method {
            Method::Cholesky => Ok(Rest::Cholesky),
            Method::Lu => Ok(Rest::Lu(Pivots::of(&matrix))),
            Method::Qr => Reflectors::of(home, &matrix).map(Rest::Qr),
        };
        let own = all_have(home, &mut rest)?;
        let factored = home.scope(|s, _| match own {
            Rest::Cholesky => cholesky(kernels, &matrix.lend(s)),
            Rest::Lu(pivots) => lu(kernels, Pivoting::Partial, &matrix.lend(s), &pivots.lend(s)),
            Rest::Qr(reflectors) => qr(kernels, &matrix.lend(s), &reflectors.lend(s)),
        });
        factored.map_err(|error| cause_on_every_rank(home, error))?;
        let sizes = matrix.diagonal_sizes(home)?;
        if let Some(col) = sizes.iter().position(|&size| size == 0.0) {
            return Err(Error::Singular { col });
        }
        if !sizes.iter().all(|size| size.is_finite()) {
            return Err(Error::not_finite());
        }
        Ok(Factors { kernels, matrix, rest: rest? })
    }

    /// Solves `A X = B`, or for a tall matrix minimises `‖A X − B‖`. `X` replaces the first rows of `b`.
    ///
    /// # Errors
    /// If `b` has another number of rows, or is on other ranks than the factors.
    pub fn solve<T: Scalar>(
        self,
        factors: &mut Factors<T>,
        b: &mut StoredMut<'_, T>,
    ) -> Result<(), Error> {
        let Factors { kernels, matrix, rest } = factors;
        let (home, tile, _) = self.tile(matrix.tile_size()).plan::<T>(&[b.storage])?;
        let home = Home { grid: matrix.grid(), ..home };
        let mut x = load(home, (b.as_stored(), None), tile)?;
        home.scope(|s, _| {
            let [a, x] = [matrix.lend(s), x.lend(s)];
            match rest {
                Rest::Cholesky => cholesky_solve(*kernels, &a, &x),
                Rest::Lu(pivots) => lu_solve(*kernels, &a, &pivots.lend(s), &x),
                Rest::Qr(reflectors) => qr_solve(*kernels, Op::Plain, &a, &reflectors.lend(s), &x),
            }
        })?;
        store(home, &mut x, None, b)
    }

    /// As [`least_squares`], which leaves the solution in `x`, and returns the rank.
    ///
    /// # Errors
    /// As [`least_squares`].
    pub fn least_squares<T: Scalar>(
        self,
        a: Stored<'_, T>,
        b: Stored<'_, T>,
        tolerance: Option<f64>,
        x: &mut StoredMut<'_, T>,
    ) -> Result<usize, Error> {
        if (x.storage.rows, x.storage.cols) != (a.storage.cols, b.storage.cols) {
            return Err(Error::Shape(format!(
                "a matrix of {} and right-hand sides of {} have no solution of {}",
                a.storage, b.storage, x.storage
            )));
        }
        let (home, tile, kernels) = self.plan(&[a.storage, b.storage, x.storage])?;
        let [a, b] = [load(home, (a, None), tile)?, load(home, (b, None), tile)?];
        let mut solution = least_squares(home, kernels, a, b, tolerance)?;
        store(home, &mut solution.x, None, x)?;
        Ok(solution.rank)
    }
}
