//! Solves a whole system: it chooses the method, scales, factors, solves and checks.
//!
//! The matrix is factored in place, and is read again for the check; so are the right-hand sides. Each
//! is therefore held only once, and no rank holds more than its share.
#![forbid(unsafe_code)]

mod condition;
mod load;
mod memory;
mod problem;
mod scaling;
mod solver;

#[doc(hidden)]
pub use self::memory::tile_for;
use self::problem::Matrices;
use self::solver::{Outcome, Solver};
use crate::files::MatrixFile;
use crate::{Complex, Error, Grid, Home, Kernels, Op, Pivoting, Sample, Scalar, TiledMatrix};

/// A [residual](crate::residual) passes below this, as in LAPACK's and HPL's own tests.
pub const RESIDUAL_LIMIT: f64 = 16.0;

/// A factorisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// For a Hermitian positive definite matrix.
    Cholesky,
    /// For a square one.
    Lu,
    /// For any. It gives the least squares of a tall system, and the least solution of a wide one.
    Qr,
}

impl Method {
    /// `cholesky`, `lu` or `qr`.
    pub fn name(self) -> &'static str {
        ["cholesky", "lu", "qr"][self as usize]
    }

    /// The floating-point operations that it takes by convention.
    pub fn operations<T: Scalar>(self, rows: usize, cols: usize) -> f64 {
        let long = rows.max(cols) as f64;
        let short = rows.min(cols) as f64;
        let of_lu = short * short * (long - short / 3.0) * if T::IS_COMPLEX { 4.0 } else { 1.0 };
        of_lu * [0.5, 1.0, 2.0][self as usize]
    }
}

/// Where a matrix comes from.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Source<'a> {
    /// A file, which only rank 0 need have, and its name for messages.
    File(Option<&'a MatrixFile>, &'a str),
    /// A seeded one.
    Sample(Sample),
    /// The entry in each row and column, and a name for messages.
    Function(&'a (dyn Fn(usize, usize) -> Complex<f64> + Sync), &'a str),
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(_, name) | Self::Function(_, name) => {
                f.debug_tuple("Source").field(name).finish()
            }
            Self::Sample(sample) => sample.fmt(f),
        }
    }
}

/// A system `A X = B`, and how to solve it. Every rank describes the same one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct System<'a> {
    /// `A`, with its rows and columns.
    matrix: (Source<'a>, usize, usize),
    /// `B`, with its columns. By default it is that of a known solution.
    pub rhs: Option<(Source<'a>, usize)>,
    /// By default: Cholesky if `A` is Hermitian to rounding and that succeeds; else LU; and QR if `A`
    /// is not square, or pivot growth spoils LU.
    pub method: Option<Method>,
    /// For LU.
    pub pivoting: Pivoting,
    /// The tile size.
    pub tile: usize,
}

/// A system's solution, and how it was found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Solution<T: Scalar> {
    /// `X` is its first rows, as many as `A` has columns.
    pub x: TiledMatrix<T>,
    /// The method that gave it.
    pub method: Method,
    /// For a square matrix, why the method before this one was passed over: Cholesky for LU, or LU for QR.
    pub passed_over: Option<Error>,
    /// What the factorisation took.
    pub seconds: f64,
    /// The scaled system's [`residual`](crate::residual). It is NaN if `X` is beyond the range of `T`.
    pub residual: f64,
    /// For a square matrix.
    pub log_abs_det: Option<f64>,
    /// An estimate of the condition number in the 1-norm, once rows and columns have been scaled as for
    /// the factorisation. If the matrix is not square, it is that of the factor `R`.
    pub condition: f64,
    /// About how many decimal digits are right in the largest entries of each column of `X`. It allows
    /// for the condition, the scaling and underflow, and is usually too low rather than too high.
    pub digits: f64,
}

/// Is given each attempt to factor and solve, to run it: under a trace, for instance.
#[doc(hidden)]
pub type Watch<'a> = dyn FnMut(&mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> + 'a;

/// [`System::solve_as`] for one type.
pub(crate) type Solve<T> =
    fn(&System<'_>, Home<'_>, Kernels<T>, &mut Watch<'_>) -> Result<Solution<T>, Error>;

impl<'a> System<'a> {
    /// A system that is solved by default, in tiles of `tile`.
    pub fn new(matrix: Source<'a>, rows: usize, cols: usize, tile: usize) -> Self {
        Self {
            matrix: (matrix, rows, cols),
            rhs: None,
            method: None,
            pivoting: Pivoting::Partial,
            tile,
        }
    }

    /// Solves it on the grid that suits its shape. Rows and columns of very different sizes are first
    /// scaled by powers of two.
    ///
    /// # Errors
    /// If a source cannot be read; the matrix does not suit the method; or it is singular to working
    /// precision, which is when it magnifies random right-hand sides by over 0.1 / ε under every
    /// scaling that is tried.
    pub fn solve<'h, T: Scalar>(
        &self,
        home: impl Into<Home<'h>>,
        kernels: Kernels<T>,
    ) -> Result<Solution<T>, Error> {
        self.solve_watched(home, kernels, &mut |attempt| attempt())
    }

    #[doc(hidden)]
    pub fn solve_watched<'h, T: Scalar>(
        &self,
        home: impl Into<Home<'h>>,
        kernels: Kernels<T>,
        watch: &mut Watch<'_>,
    ) -> Result<Solution<T>, Error> {
        T::solver()(self, home.into(), kernels, watch)
    }

    /// Reached through [`Solve`], so that it need not be compiled again in each crate that solves.
    pub(crate) fn solve_as<T: Scalar>(
        &self,
        home: Home<'_>,
        kernels: Kernels<T>,
        watch: &mut Watch<'_>,
    ) -> Result<Solution<T>, Error> {
        self.check_method()?;
        let home = Home { grid: self.grid(home), ..home };
        let mut matrices = Matrices::new(self, home, kernels)?;
        let Outcome {
            method, passed_over, seconds, residual, log_abs_det, condition, digits, ..
        } = Solver::new(self, home, T::EPSILON, &mut matrices, watch).solve()?;
        let x = matrices.x;
        Ok(Solution { x, method, passed_over, seconds, residual, log_abs_det, condition, digits })
    }

    fn check_method(&self) -> Result<(), Error> {
        let (_, rows, cols) = self.matrix;
        match self.method {
            Some(method) if method != Method::Qr && rows != cols => Err(Error::Shape(format!(
                "{} needs a square matrix, not {rows} x {cols}; use qr",
                method.name()
            ))),
            _ => Ok(()),
        }
    }

    /// What gives `A` from the stored matrix. A wide matrix is stored as its adjoint.
    fn op(&self) -> Op {
        let (_, rows, cols) = self.matrix;
        if rows < cols { Op::Adjoint } else { Op::Plain }
    }

    /// The rows of the stored matrix.
    fn long(&self) -> usize {
        self.matrix.1.max(self.matrix.2)
    }

    /// The columns of the stored matrix.
    fn short(&self) -> usize {
        self.matrix.1.min(self.matrix.2)
    }

    /// The number of right-hand sides.
    fn sides(&self) -> usize {
        self.rhs.map_or(1, |(_, sides)| sides)
    }

    fn grid(&self, home: Home<'_>) -> Grid {
        Grid::like(home.ranks(), self.long(), self.short())
    }
}
