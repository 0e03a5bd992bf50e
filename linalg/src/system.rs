//! Solves a whole system: it chooses the method, scales, factors, solves and checks.
//!
//! The matrix is factored in place, and is read again for the check; so are the right-hand sides. Each
//! is therefore held only once, and no rank holds more than its share.
#![forbid(unsafe_code)]

mod condition;
mod description;
pub(crate) mod memory;
mod method;
mod problem;
mod scaling;
mod solution;
mod solver;
mod source;

pub use self::description::System;
pub use self::memory::{tile_for, tile_for_devices};
pub use self::method::Method;
use self::problem::Matrices;
pub use self::solution::{RESIDUAL_LIMIT, Solution};
pub(crate) use self::solver::AttemptHook;
use self::solver::{SolveSummary, Solver};
pub use self::source::Source;
use crate::scalar::sealed::PerScalar;
use crate::{Complex, Error, Home, Kernels, Pivoting, Scalar};

/// [`System::solve_as`] for each scalar type.
///
/// A whole solver is large. Those in double precision are compiled once, here. The functions for
/// single precision are inlined, so that those solvers are compiled only in a crate that calls them.
struct Solvers;

impl PerScalar for Solvers {
    type Item<T: Scalar> =
        fn(&System<'_>, Home<'_>, Kernels<T>, &mut AttemptHook<'_>) -> Result<Solution<T>, Error>;

    #[inline]
    fn for_f32() -> Self::Item<f32> {
        |system, home, kernels, hook| system.solve_as(home, kernels, hook)
    }

    #[inline(never)]
    fn for_f64() -> Self::Item<f64> {
        |system, home, kernels, hook| system.solve_as(home, kernels, hook)
    }

    #[inline]
    fn for_c32() -> Self::Item<Complex<f32>> {
        |system, home, kernels, hook| system.solve_as(home, kernels, hook)
    }

    #[inline(never)]
    fn for_c64() -> Self::Item<Complex<f64>> {
        |system, home, kernels, hook| system.solve_as(home, kernels, hook)
    }
}

impl<'a> System<'a> {
    /// A system with the default right-hand side and method, in tiles of `tile`.
    pub fn new(matrix: Source<'a>, rows: usize, cols: usize, tile: usize) -> Self {
        Self { matrix, rows, cols, rhs: None, method: None, pivoting: Pivoting::Partial, tile }
    }

    /// Solves the system on the grid that suits its shape. Rows and columns of very different sizes
    /// are first scaled by powers of two.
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

    /// As [`solve`](Self::solve), but gives `hook` each attempt to factor and solve, for `hook` to
    /// run: under a trace, for instance.
    pub(crate) fn solve_watched<'h, T: Scalar>(
        &self,
        home: impl Into<Home<'h>>,
        kernels: Kernels<T>,
        hook: &mut AttemptHook<'_>,
    ) -> Result<Solution<T>, Error> {
        T::look_up::<Solvers>()(self, home.into(), kernels, hook)
    }

    /// Does the work of a solve. It is reached only through [`Solvers`], so that it need not be
    /// compiled again in each crate that solves.
    fn solve_as<T: Scalar>(
        &self,
        home: Home<'_>,
        kernels: Kernels<T>,
        hook: &mut AttemptHook<'_>,
    ) -> Result<Solution<T>, Error> {
        self.check_method()?;
        let home = Home { grid: self.grid(home), ..home };
        let mut matrices = Matrices::new(self, home, kernels)?;
        let SolveSummary {
            method,
            passed_over,
            seconds,
            residual,
            log_abs_det,
            condition,
            digits,
            ..
        } = Solver::new(self, home, T::EPSILON, &mut matrices, hook).solve()?;
        let x = matrices.x;
        Ok(Solution { x, method, passed_over, seconds, residual, log_abs_det, condition, digits })
    }
}
