//! Solves a whole system: it chooses the method, factors, solves and checks.
//!
//! The matrix is factored in place, and is read again for the check. So it is held only once, and no
//! rank holds more than its share.
#![forbid(unsafe_code)]

use std::time::Instant;

use neardag::ErrorKind;

use crate::condition::Condition;
use crate::files::MatrixFile;
use crate::{
    Complex, Error, Grid, Home, Kernels, Op, Pivoting, Pivots, Reflectors, Sample, Scalar,
    TiledMatrix, checks,
};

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
        let (long, short) = (rows.max(cols) as f64, rows.min(cols) as f64);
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

impl Source<'_> {
    /// Makes `into` the matrix, or its adjoint.
    fn load<T: Scalar>(
        self,
        home: Home<'_>,
        op: Op,
        into: &mut TiledMatrix<T>,
    ) -> Result<(), Error> {
        let (rows, _) = op.apply((into.rows(), into.cols()));
        let conjugated = |value: T| if op == Op::Adjoint { value.conjugate() } else { value };
        let (name, fault) = match self {
            Self::Sample(sample) => {
                let entry = |(row, col)| conjugated(sample.entry(rows, row, col));
                return into.change(home, |row, col, _| entry(op.apply((row, col))));
            }
            Self::Function(entry, name) => {
                let entry = |(row, col)| conjugated(T::from_complex(entry(row, col)));
                into.change(home, |row, col, _| entry(op.apply((row, col))))?;
                (name, "is not finite")
            }
            Self::File(file, name) => {
                into.change(home, |_, _, _| T::default())?;
                into.add_entries(home, |add| {
                    let read =
                        file.ok_or("rank 0 has no file")?.for_each(&mut |row, col, value| {
                            let (row, col) = op.apply((row, col));
                            add(row, col, conjugated(T::from_complex(value)));
                        });
                    read.map_err(|cause| format!("{name}: {cause}"))
                })?;
                (name, "has entries with no finite sum")
            }
        };
        checks::non_finite(home, into)?.map_or(Ok(()), |[row, col]| {
            let (row, col) = op.apply((row + 1, col + 1));
            Err(Error::Input(format!("{name}: row {row}, column {col} {fault}")))
        })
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
    /// is not square.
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
    /// Why Cholesky was passed over for a square matrix, if it was.
    pub passed_over: Option<Error>,
    /// What the factorisation took.
    pub seconds: f64,
    /// See [`residual`](crate::residual).
    pub residual: f64,
    /// For a square matrix.
    pub log_abs_det: Option<f64>,
}

/// Is given each attempt to factor and solve, to run it: under a trace, for instance.
#[doc(hidden)]
pub type Watch<'a> = dyn FnMut(&mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> + 'a;

/// What a task failed with, on every rank. Only its own has that at first.
fn cause(home: Home<'_>, error: Error) -> Error {
    let own = match &error {
        Error::Runtime(failure) if failure.kind() == ErrorKind::Failed => {
            match failure.downcast_ref() {
                Some(&Error::NotPositiveDefinite { row }) => vec![[row, 0]],
                Some(&Error::Singular { col }) => vec![[col, 1]],
                _ => Vec::new(),
            }
        }
        _ => return error,
    };
    match home.all_gather(own).map(|all| all.into_iter().flatten().min()) {
        Ok(Some([row, 0])) => Error::NotPositiveDefinite { row },
        Ok(Some([col, _])) => Error::Singular { col },
        _ => error,
    }
}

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

    /// Solves it on the grid that suits its shape.
    ///
    /// # Errors
    /// If a source cannot be read; the matrix does not suit the method; or it is singular to working
    /// precision, which is when its condition, with rows and columns scaled, is estimated over 0.1 / ε.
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
        let (home, (source, rows, cols), tile) = (home.into(), self.matrix, self.tile);
        if let Some(method) = self.method.filter(|&method| method != Method::Qr && rows != cols) {
            return Err(Error::Shape(format!(
                "{} needs a square matrix, not {rows} x {cols}; use qr",
                method.name()
            )));
        }
        // A wide matrix is stored as its adjoint.
        let (op, long, short) =
            (if rows < cols { Op::Adjoint } else { Op::Plain }, rows.max(cols), rows.min(cols));
        let home = Home { grid: Grid::like(home.ranks(), long, short), ..home };
        let mut a = TiledMatrix::zeros(home, long, short, tile)?;
        source.load(home, op, &mut a)?;
        let mut b = self.right_hand_side(home, kernels, (op, &mut a))?;
        let (mut method, mut passed_over) =
            (self.method.unwrap_or(if rows == cols { Method::Cholesky } else { Method::Qr }), None);
        let (mut x, seconds, pivots) = loop {
            let attempt = self
                .attempt(home, kernels, method, (op, &mut a), &mut b, watch)
                .map_err(|error| cause(home, error));
            let refusal = match attempt {
                Ok(solved) => break solved,
                Err(Error::Singular { col }) if op == Op::Adjoint => {
                    return Err(Error::DependentRow { row: col });
                }
                Err(error) if self.method.is_some() || method != Method::Cholesky => {
                    return Err(error);
                }
                Err(error @ Error::NotSymmetric { .. }) => error,
                Err(error @ Error::NotPositiveDefinite { .. }) => {
                    source.load(home, op, &mut a).map(|()| error)?
                }
                Err(error) => return Err(error),
            };
            (method, passed_over) = (Method::Lu, Some(refusal));
        };
        source.load(home, op, &mut a)?;
        let residual = checks::residual(home, (op, &mut a), &mut x, &mut b)?;
        let log_abs_det = (rows == cols).then(|| pivots.iter().map(|pivot| pivot.ln()).sum());
        Ok(Solution { x, method, passed_over, seconds, residual, log_abs_det })
    }

    fn right_hand_side<T: Scalar>(
        &self,
        home: Home<'_>,
        kernels: Kernels<T>,
        (op, a): (Op, &mut TiledMatrix<T>),
    ) -> Result<TiledMatrix<T>, Error> {
        let (_, rows, cols) = self.matrix;
        let mut b = TiledMatrix::zeros(home, rows, self.rhs.map_or(1, |right| right.1), self.tile)?;
        if let Some((source, _)) = self.rhs {
            source.load(home, Op::Plain, &mut b)?;
        } else {
            let (mut known, one) =
                (Sample::Solution.matrix(home, cols, 1, self.tile)?, T::from_f64(1.0));
            home.scope(|s, _| {
                crate::gemm(
                    kernels,
                    one,
                    (op, &a.lend(s)),
                    (Op::Plain, &known.lend(s)),
                    one,
                    &b.lend(s),
                )
            })?;
        }
        Ok(b)
    }

    /// Gives the solution, the seconds that the factorisation took, and the sizes of the pivots.
    fn attempt<T: Scalar>(
        &self,
        home: Home<'_>,
        kernels: Kernels<T>,
        method: Method,
        (op, a): (Op, &mut TiledMatrix<T>),
        b: &mut TiledMatrix<T>,
        watch: &mut Watch<'_>,
    ) -> Result<(TiledMatrix<T>, f64, Vec<f64>), Error> {
        let scales = if method == Method::Qr {
            checks::column_sizes(home, a, a.rows())
        } else {
            checks::diagonal(home, a)
        }?;
        if method == Method::Cholesky
            && let Some((row, col)) = checks::asymmetry(home, a, &scales)?
        {
            return Err(Error::NotSymmetric { row, col });
        }
        let mut x = TiledMatrix::zeros(home, a.rows(), b.cols(), self.tile)?;
        home.scope(|s, _| {
            let b = b.lend(s);
            crate::copy(&b, &x.lend(s).corner(b.rows(), b.cols()))
        })?;
        let (mut pivots, mut seconds) = (Pivots::of(a), 0.0);
        let mut reflectors = (method == Method::Qr).then(|| Reflectors::of(home, a)).transpose()?;
        let condition = Condition::before(home, (op, a), method != Method::Qr)?;
        let solve = |a: &mut TiledMatrix<T>,
                     pivots: &mut Pivots,
                     reflectors: &mut Option<Reflectors<T>>,
                     x: &mut TiledMatrix<T>| {
            home.scope(|s, _| match reflectors {
                Some(reflectors) => {
                    crate::qr_solve(kernels, op, &a.lend(s), &reflectors.lend(s), &x.lend(s))
                }
                None if method == Method::Lu => {
                    crate::lu_solve(kernels, &a.lend(s), &pivots.lend(s), &x.lend(s))
                }
                None => crate::cholesky_solve(kernels, &a.lend(s), &x.lend(s)),
            })
        };
        watch(&mut || {
            let start = Instant::now();
            home.scope(|s, _| match &mut reflectors {
                Some(reflectors) => crate::qr(kernels, &a.lend(s), &reflectors.lend(s)),
                None if method == Method::Lu => {
                    crate::lu(kernels, self.pivoting, &a.lend(s), &pivots.lend(s))
                }
                None => crate::cholesky(kernels, &a.lend(s)),
            })?;
            seconds = start.elapsed().as_secs_f64();
            solve(a, &mut pivots, &mut reflectors, &mut x)
        })?;
        let mut sizes = checks::diagonal(home, a)?;
        (method == Method::Cholesky).then(|| sizes.iter_mut().for_each(|size| *size *= *size));
        if !condition
            .is_singular(home, a, |a, probes| solve(a, &mut pivots, &mut reflectors, probes))?
        {
            return Ok((x, seconds, sizes));
        }
        // The column to name is the one whose pivot has lost most of what it started from.
        let scales = if method == Method::Lu { checks::cancelled(home, a)? } else { scales };
        let kept = |&at: &usize| {
            if sizes[at] > 0.0 {
                (sizes[at] / scales[at]).max(a.rows() as f64 * T::EPSILON)
            } else {
                0.0
            }
        };
        let at = (0..sizes.len()).min_by(|a, b| kept(a).total_cmp(&kept(b))).unwrap_or(0);
        Err(if method == Method::Cholesky {
            Error::NotPositiveDefinite { row: at }
        } else {
            Error::Singular { col: at }
        })
    }
}
