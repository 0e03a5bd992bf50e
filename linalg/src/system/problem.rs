//! A system's matrices, and the steps of a solve that depend on their scalar type.
//!
//! This module is compiled for each type, so it leaves all decisions to `solver`, which is compiled
//! once.

use super::description::System;
use super::method::Method;
use super::scaling::{Scaling, scale_within_range};
use crate::checks::{self, Norms};
use crate::entries::{Entries, Exponents};
use crate::kernels::Equation;
use crate::{
    Complex, Diagonal, Error, Home, Kernels, Op, Pivots, Reflectors, Sample, Scalar, Side,
    TiledMatrix, Triangle,
};

/// The number of random right-hand sides that judge a matrix. One alone could be nearly orthogonal
/// to the direction that matters.
pub(super) const PROBES: usize = 4;

/// Gives the entry in a row and a column.
pub(super) type Entry<'a> = dyn Fn(usize, usize) -> Complex<f64> + Sync + 'a;

/// What a scalar type can hold.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    pub(super) epsilon: f64,
    /// The exponents of the least subnormal number and of the greatest finite one.
    pub(super) least_exponent: f64,
    pub(super) greatest_exponent: f64,
}

impl Precision {
    /// The precision of `f64` or of `f32`, whichever has this epsilon.
    pub(super) fn with_epsilon(epsilon: f64) -> Self {
        if epsilon == f64::EPSILON {
            Self { epsilon, least_exponent: -1074.0, greatest_exponent: 1023.0 }
        } else {
            Self { epsilon, least_exponent: -149.0, greatest_exponent: 127.0 }
        }
    }

    /// The greatest exponent for a right-hand side. It leaves room for a condition of 1 / ε, and for sums.
    fn highest_side(self) -> f64 {
        self.greatest_exponent + self.epsilon.log2() - 16.0
    }
}

/// A system of any scalar type. Every rank makes the same calls.
pub(super) trait Problem {
    /// The stored matrix, or the factors that have replaced it.
    fn matrix(&mut self) -> &mut dyn Entries;

    /// The right-hand sides, or the solution that has replaced them.
    fn solution(&mut self) -> &mut dyn Entries;

    /// Reads the matrix from its source, and frees what else there is of its factors.
    fn load_matrix(&mut self) -> Result<(), Error>;

    /// The magnitudes on the diagonal.
    fn diagonal(&self) -> Result<Vec<f64>, Error>;

    fn norms(&mut self) -> Result<Norms, Error>;

    /// See [`checks::asymmetry`].
    fn asymmetry(&mut self, diagonal: &[f64]) -> Result<Option<(usize, usize)>, Error>;

    /// See [`checks::cancelled`].
    fn cancelled(&mut self) -> Result<Vec<f64>, Error>;

    /// Makes room for the factors, and loads the right-hand sides of the matrix, which has been given
    /// `scaling`. Returns the further power of two that each right-hand side has been given.
    fn prepare(&mut self, method: Method, scaling: &Scaling) -> Result<Exponents, Error>;

    /// Factors the matrix in place, by the method that was prepared.
    fn factor(&mut self) -> Result<(), Error>;

    /// Replaces the right-hand sides by the solution, with the factors.
    fn solve(&mut self) -> Result<(), Error>;

    /// Frees the rows below a least-squares solution.
    fn trim_solution(&mut self) -> Result<(), Error>;

    /// Gives every rank the solutions for some probes, with `op` of a square matrix that has the stored
    /// one's condition: the product of the factors without LU's row swaps, or `R` if it is tall.
    fn probe(&mut self, op: Op, probes: &Entry<'_>) -> Result<Vec<[Complex<f64>; PROBES]>, Error>;

    /// The solution's residual. The matrix must have been loaded again, and given `scaling`.
    fn residual(&mut self, scaling: &Scaling) -> Result<f64, Error>;
}

/// What a factorisation keeps beside the matrix.
enum Factors<T: Scalar> {
    Cholesky,
    Lu(Pivots),
    Qr(Reflectors<T>),
}

/// What [`Matrices::run`] submits.
enum SolveStage<'a, T: Scalar> {
    Factor,
    Solve,
    Probe(Op, &'a mut TiledMatrix<T>),
}

/// Right-hand sides that have been scaled.
struct ScaledSides<T: Scalar> {
    b: TiledMatrix<T>,
    /// The further power of two that each has been given.
    shifts: Exponents,
}

/// The [`Problem`] for the scalar type `T`.
pub(super) struct Matrices<'a, T: Scalar> {
    system: &'a System<'a>,
    home: Home<'a>,
    kernels: Kernels<T>,
    a: TiledMatrix<T>,
    factors: Factors<T>,
    /// The right-hand sides of a wide system, which are small beside its solution. Any other system's
    /// are solved in place, and read again for the residual.
    kept_sides: Option<TiledMatrix<T>>,
    pub(super) x: TiledMatrix<T>,
}

impl<'a, T: Scalar> Matrices<'a, T> {
    pub(super) fn new(
        system: &'a System<'a>,
        home: Home<'a>,
        kernels: Kernels<T>,
    ) -> Result<Self, Error> {
        let a = TiledMatrix::zeros(home, system.long(), system.short(), system.tile)?;
        let x = TiledMatrix::zeros(home, 0, 0, system.tile)?;
        Ok(Self { system, home, kernels, a, factors: Factors::Cholesky, kept_sides: None, x })
    }

    fn zeros(&self, rows: usize, cols: usize) -> Result<TiledMatrix<T>, Error> {
        TiledMatrix::zeros(self.home, rows, cols, self.system.tile)
    }

    /// Loads the right-hand sides, or makes those of the known solution, for a matrix with
    /// `scaling`.
    fn sides(&mut self, scaling: &Scaling) -> Result<ScaledSides<T>, Error> {
        let Self { system, home, kernels, .. } = *self;
        let System { rows, cols, .. } = *system;
        let op = system.op();
        let highest = Precision::with_epsilon(T::EPSILON).highest_side();
        let mut b = self.zeros(rows, system.sides())?;
        if let Some((source, _)) = system.rhs {
            source.load(home, Op::Plain, &mut b)?;
            let shifts = scale_within_range(home, &mut b, scaling.equations(op), highest)?;
            return Ok(ScaledSides { b, shifts });
        }
        let mut known = Sample::Solution.matrix(home, cols, 1, system.tile)?;
        let shifts =
            scale_within_range(home, &mut known, &scaling.unknowns(op).negated(), highest)?;
        checks::add_product(home, kernels, 1.0, (op, &mut self.a), &mut known, &mut b)?;
        Ok(ScaledSides { b, shifts })
    }

    /// The first `rows` of `from`, with zeros below if it has fewer.
    fn resized(
        home: Home<'_>,
        from: &mut TiledMatrix<T>,
        rows: usize,
    ) -> Result<TiledMatrix<T>, Error> {
        let cols = from.cols();
        let common = rows.min(from.rows());
        let mut to = TiledMatrix::zeros(home, rows, cols, from.tile_size())?;
        home.scope(|s, _| {
            crate::copy(&from.lend(s).corner(common, cols), &to.lend(s).corner(common, cols))
        })?;
        Ok(to)
    }

    /// Runs one step in a scope of its own.
    fn run(&mut self, step: SolveStage<'_, T>) -> Result<(), Error> {
        let Self { system, home, kernels, ref mut a, ref mut factors, ref mut x, .. } = *self;
        home.scope(|s, _| {
            let a = a.lend(s);
            match (step, factors) {
                (SolveStage::Factor, Factors::Cholesky) => crate::cholesky(kernels, &a),
                (SolveStage::Factor, Factors::Lu(pivots)) => {
                    crate::lu(kernels, system.pivoting, &a, &pivots.lend(s))
                }
                (SolveStage::Factor, Factors::Qr(q)) => crate::qr(kernels, &a, &q.lend(s)),
                (SolveStage::Solve, Factors::Cholesky) => {
                    crate::cholesky_solve(kernels, &a, &x.lend(s))
                }
                (SolveStage::Solve, Factors::Lu(pivots)) => {
                    crate::lu_solve(kernels, &a, &pivots.lend(s), &x.lend(s))
                }
                (SolveStage::Solve, Factors::Qr(q)) => {
                    crate::qr_solve(kernels, system.op(), &a, &q.lend(s), &x.lend(s))
                }
                (SolveStage::Probe(_, probes), Factors::Cholesky) => {
                    crate::cholesky_solve(kernels, &a, &probes.lend(s))
                }
                (SolveStage::Probe(op, probes), Factors::Lu(_)) => {
                    let probes = probes.lend(s);
                    let mut triangles = [Equation::WITH_L, Equation::WITH_U];
                    if op != Op::Plain {
                        triangles.reverse();
                    }
                    for Equation { triangle, diagonal, .. } in triangles {
                        crate::trsm(kernels, Side::Left, (triangle, diagonal), (op, &a), &probes)?;
                    }
                    Ok(())
                }
                (SolveStage::Probe(op, probes), Factors::Qr(q)) if a.rows() == a.cols() => {
                    crate::qr_solve(kernels, op, &a, &q.lend(s), &probes.lend(s))
                }
                (SolveStage::Probe(op, probes), Factors::Qr(_)) => {
                    let r = a.corner(a.cols(), a.cols());
                    let upper = (Triangle::Upper, Diagonal::Stored);
                    crate::trsm(kernels, Side::Left, upper, (op, &r), &probes.lend(s))
                }
            }
        })
    }
}

impl<T: Scalar> Problem for Matrices<'_, T> {
    fn matrix(&mut self) -> &mut dyn Entries {
        &mut self.a
    }

    fn solution(&mut self) -> &mut dyn Entries {
        &mut self.x
    }

    fn load_matrix(&mut self) -> Result<(), Error> {
        self.factors = Factors::Cholesky;
        self.system.matrix.load(self.home, self.system.op(), &mut self.a)
    }

    fn diagonal(&self) -> Result<Vec<f64>, Error> {
        checks::diagonal(self.home, &self.a)
    }

    fn norms(&mut self) -> Result<Norms, Error> {
        checks::norms(self.home, &mut self.a)
    }

    fn asymmetry(&mut self, diagonal: &[f64]) -> Result<Option<(usize, usize)>, Error> {
        checks::asymmetry(self.home, &mut self.a, diagonal)
    }

    fn cancelled(&mut self) -> Result<Vec<f64>, Error> {
        checks::cancelled(self.home, &mut self.a)
    }

    fn prepare(&mut self, method: Method, scaling: &Scaling) -> Result<Exponents, Error> {
        // What an earlier attempt left goes first, so that two solutions are never held.
        self.x = self.zeros(0, 0)?;
        self.kept_sides = None;
        let ScaledSides { mut b, shifts } = self.sides(scaling)?;
        if self.system.op() == Op::Plain {
            self.x = b;
        } else {
            self.x = Self::resized(self.home, &mut b, self.a.rows())?;
            self.kept_sides = Some(b);
        }
        self.factors = match method {
            Method::Cholesky => Factors::Cholesky,
            Method::Lu => Factors::Lu(Pivots::of(&self.a)),
            Method::Qr => Factors::Qr(Reflectors::of(self.home, &self.a)?),
        };
        Ok(shifts)
    }

    fn factor(&mut self) -> Result<(), Error> {
        self.run(SolveStage::Factor)
    }

    fn solve(&mut self) -> Result<(), Error> {
        self.run(SolveStage::Solve)
    }

    fn trim_solution(&mut self) -> Result<(), Error> {
        let unknowns = self.system.cols;
        if self.x.rows() > unknowns {
            self.x = Self::resized(self.home, &mut self.x, unknowns)?;
        }
        Ok(())
    }

    fn probe(&mut self, op: Op, probes: &Entry<'_>) -> Result<Vec<[Complex<f64>; PROBES]>, Error> {
        let order = self.a.cols();
        let mut solved = self.zeros(order, PROBES)?;
        solved.change(self.home, |row, col, _| T::from_complex(probes(row, col)))?;
        self.run(SolveStage::Probe(op, &mut solved))?;
        let mut own = Vec::new();
        for ((row, col), value) in solved.entries() {
            let Complex { re, im } = value.to_complex();
            own.extend([(row * PROBES + col) as f64, re, im]);
        }
        gather_probes(self.home, own, order)
    }

    fn residual(&mut self, scaling: &Scaling) -> Result<f64, Error> {
        let mut b = match self.kept_sides.take() {
            Some(kept) => kept,
            None => self.sides(scaling)?.b,
        };
        checks::residual(self.home, (self.system.op(), &mut self.a), &mut self.x, &mut b)
    }
}

/// Puts together every rank's entries, each of which is its index and then its two parts.
fn gather_probes(
    home: Home<'_>,
    own: Vec<f64>,
    order: usize,
) -> Result<Vec<[Complex<f64>; PROBES]>, Error> {
    let mut rows = vec![[Complex::ZERO; PROBES]; order];
    for entries in home.all_gather(own)? {
        for &[index, re, im] in entries.as_chunks().0 {
            rows.as_flattened_mut()[index as usize] = Complex::new(re, im);
        }
    }
    Ok(rows)
}
